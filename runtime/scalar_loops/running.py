"""Moves a loop that has begun in Python into machine code, between two of its rounds."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ...instructions.builtins.indexing import assign
from ...instructions.native.functions import native_source
from ...instructions.values import kind_of
from ...lang import ir
from ...lang.checker import check
from ...lang.errors import Fault
from ...lang.optimiser.editing import Copier
from ...lang.types import PYTHON_TYPES, Kind, Type
from .. import calls
from ..calls import FailedAt
from .translation import MOST_OPERANDS, NO_STATEMENT, Translation

if TYPE_CHECKING:
    from ..session import RunSession

_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


class NativeLoop:
    """A loop for inputs like these: its carried values, its captured ones, then its bounds.

    Raises `Untranslatable` if they are not all numbers and matrices.
    """

    def __init__(self, original: ir.Loop, inputs: Sequence[Any]) -> None:
        typed = [
            ir.Value(Type(Kind(0)), maybe_unset=True)
            if each is None
            else ir.Value(Type(kind_of(each)))
            for each in inputs
        ]
        carried, captured = len(original.phis), ir.captured(original)
        copier = Copier(dict(zip(captured, typed[carried:], strict=False)))
        body = copier.block(ir.Block([original]))
        loop = cast(ir.Loop, body.statements[0])
        loop.operands = typed[carried + len(captured) :]
        for phi, initial in zip(loop.phis, typed, strict=False):
            phi.inputs[0] = initial
        for statement in ir.walk(body):
            for value in ir.made_by(statement):
                value.type = Type(Kind(0))
        check(ir.Function("", loop.span, typed, body, []), runs_for_sure=False)
        self._carried = carried
        self._translation = Translation(loop, typed)
        self._function = native_source(self._translation.source, "loop")
        #: The places of the inputs that it writes to.
        self.written = self._translation.written

    def run(self, session: RunSession, inputs: Sequence[Any]) -> list[Any]:
        """The carried values after the last round."""
        numbers = _Numbers(max(len(inputs), MOST_OPERANDS))
        matrices: list[Any] = []
        for place, value in enumerate(inputs):
            if type(value) is np.ndarray:
                matrices += [
                    value,
                    *value.shape,
                    *(each // value.itemsize for each in value.strides),
                ]
            else:
                numbers.put(place, value)
        failures: list[BaseException] = []
        server = self._serve(session, inputs, numbers, failures)
        next(server)
        callback = _CALLBACK(server.send)  # type: ignore[attr-defined]
        address = ctypes.cast(callback, ctypes.c_void_p).value
        if not self._function(numbers.tags, numbers.ints, numbers.doubles, address, *matrices):
            raise failures.pop()
        return [
            value if type(value) is np.ndarray else numbers.get(place)
            for place, value in enumerate(inputs[: self._carried])
        ]

    def _serve(
        self,
        session: RunSession,
        inputs: Sequence[Any],
        numbers: _Numbers,
        failures: list[BaseException],
    ) -> Iterator[int]:
        """Answers the code's calls. A generator resumes inside its `try`, so that no exception is
        lost, not even the Ctrl-C that Python raises before a function's first line."""
        try:
            while True:
                asked = yield 0
                if session.check:
                    session.check()
                if asked != NO_STATEMENT:
                    statement = self._translation.statements[cast(int, asked)]
                    operands = [
                        self._operand(each, numbers.get(place), inputs)
                        for place, each in enumerate(statement.operands)
                    ]
                    try:
                        numbers.put(0, _result(session, statement, operands))
                    except Fault as fault:
                        raise FailedAt(statement, operands) from fault
        except GeneratorExit:
            raise
        except BaseException as failure:
            failures.append(failure)
        yield 1

    def _operand(self, value: ir.Value, number: Any, inputs: Sequence[Any]) -> Any:
        if value in self._translation.matrices:
            return inputs[self._translation.matrices[value]]
        return value.type.constant if value.literal else number


def _result(session: RunSession, statement: ir.Statement, operands: list[Any]) -> Any:
    match statement:
        case ir.RequireSet():
            raise Fault(statement.message)
        case ir.For():
            calls.steps(*operands)
            return None
        case ir.Fit():
            names = statement.function, statement.variable
            return calls.conversion(statement.kind, *names, is_result=statement.is_result)(
                *operands
            )
        case ir.Apply(name="[]="):
            given = dict(zip(statement.names[3:], operands[3:], strict=True))
            X, value = operands[:2]
            return assign.kernel(X, float(value), True, given.get("rows"), given.get("cols"))
    return session.call(cast(ir.Apply, statement).name, *operands)


class _Numbers:
    def __init__(self, count: int) -> None:
        self.tags, self.ints = np.zeros((2, count), np.int64)
        self.doubles = np.zeros(count)

    def put(self, place: int, value: Any) -> None:
        kind = kind_of(value)
        self.tags[place] = kind if kind.within(Kind.NUMBER) else 0
        if self.tags[place]:
            (self.doubles if kind == Kind.DOUBLE else self.ints)[place] = value

    def get(self, place: int) -> Any:
        kind = Kind(self.tags.item(place))
        stored = self.doubles if kind == Kind.DOUBLE else self.ints
        return PYTHON_TYPES[kind](stored.item(place)) if kind else None
