"""Moves a loop that has begun in Python into machine code, between two of its rounds."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ...instructions.builtins.indexing import assign, part
from ...instructions.fused import folds
from ...instructions.fused.c_expressions import VECTORISED
from ...instructions.native import maths
from ...instructions.native.functions import native_source
from ...instructions.registry import Builtin
from ...instructions.session import Site
from ...instructions.tuned import normal, uniform
from ...instructions.values import kind_of
from ...lang import ir
from ...lang.checker import check
from ...lang.errors import Fault
from ...lang.fusion.regions import chooses_mask
from ...lang.optimiser.editing import Copier, Substitution
from ...lang.optimiser.effects import name_of
from ...lang.types import PYTHON_TYPES, Kind, Shape, Type
from .. import calls
from ..calls import FailedAt
from ..host_kernels import on_host
from .small_matrices import MatrixTranslation
from .translation import NEXT_SEED, NO_STATEMENT, Translation

if TYPE_CHECKING:
    from ..session import RunSession

_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
_NAMES = vars(folds) | {name: getattr(maths, name) for name in VECTORISED}
_NAMES |= {"block_seeds": uniform.block_seeds}
_NAMES |= {"fill_uniform": uniform.fill, "fill_normal": normal.fill}


class NativeLoop:
    """A loop for inputs like these: its carried values, its captured ones, then its bounds.

    With the `shapes` of the matrices among them, it may compute with small ones. It raises
    `Untranslatable` if these inputs do not suit it.
    """

    def __init__(
        self, original: ir.Loop, inputs: Sequence[Any], shapes: Mapping[int, Shape] | None
    ) -> None:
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
        function = ir.Function("", loop.span, typed, body, [])
        _drop_masks(function)
        for statement in ir.walk(body):
            for value in ir.made_by(statement):
                value.type = Type(Kind(0))
        check(function, runs_for_sure=False)
        self._carried, self._typed = carried, typed
        self._translation = (
            Translation(loop, typed) if shapes is None else MatrixTranslation(loop, typed, shapes)
        )
        self._function = native_source(self._translation.source, "loop", _NAMES)
        self._places = max(
            [1, len(typed), *(len(s.operands) for s in self._translation.statements)]
        )
        #: The places of the inputs that it writes to.
        self.written = self._translation.written

    def run(self, session: RunSession, inputs: Sequence[Any]) -> tuple[list[Any], int]:
        """The carried values after the last round, and the work that was done."""
        numbers = _Numbers(self._places)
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
        replaced = {place: np.empty(shape) for place, shape in self._translation.replaced.items()}
        matrices += replaced.values()
        failures: list[BaseException] = []
        server = self._serve(session, inputs, numbers, failures)
        next(server)
        callback = _CALLBACK(server.send)  # type: ignore[attr-defined]
        address = ctypes.cast(callback, ctypes.c_void_p).value
        work = self._function(numbers.tags, numbers.ints, numbers.doubles, address, *matrices)
        if failures:
            raise failures.pop()
        carried = [
            replaced.get(place, value) if type(value) is np.ndarray else numbers.get(place)
            for place, value in enumerate(inputs[: self._carried])
        ]
        return carried, work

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
            texts = {
                v: given for v, given in zip(self._typed, inputs, strict=True) if type(given) is str
            }
            while True:
                asked = yield 0
                if session.check:
                    session.check()
                if asked == NEXT_SEED:
                    numbers.ints[0] = session.next_seed()
                elif asked != NO_STATEMENT:
                    statement = self._translation.statements[cast(int, asked)]
                    operands = [
                        texts[each]
                        if each in texts
                        else self._operand(each, place, numbers, inputs)
                        for place, each in enumerate(statement.operands)
                    ]
                    try:
                        result = _result(session, statement, operands)
                    except Fault as fault:
                        raise FailedAt(statement, operands) from fault
                    numbers.put(0, result)
                    if statement.results and statement.results[0].type.kind == Kind.STRING:
                        texts[statement.results[0]] = result
        except GeneratorExit:
            raise
        except BaseException as failure:
            failures.append(failure)
        yield 1

    def _operand(
        self, value: ir.Value, place: int, numbers: _Numbers, inputs: Sequence[Any]
    ) -> Any:
        if value in self._translation.matrices:
            return inputs[self._translation.matrices[value]]
        if value in self._translation.stand_ins:
            return np.full(self._translation.stand_ins[value], numbers.doubles[place])
        return value.type.constant if value.literal else numbers.get(place)


def _drop_masks(function: ir.Function) -> None:
    """Only a sparse matrix masks a product, and there is none here."""
    substitution = Substitution()
    for block in reversed(ir.blocks_of(function)):
        kept: list[ir.Statement] = []
        for statement in block.statements:
            if isinstance(statement, ir.If) and chooses_mask(statement):
                kept += statement.otherwise.statements
                for phi in statement.phis:
                    substitution.add(phi.value, phi.inputs[1])
            elif name_of(statement) != "@can_mask":
                kept.append(statement)
        block.statements = kept
    substitution.apply(function)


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
        case ir.Apply(results=[], forms=[form, *_]):  # print or stop
            site = Site(statement.names, (), lambda _: False)
            return on_host(cast(Builtin, form.signature), site)(session, *operands)
        case ir.Apply(name="[]" | "[]="):
            given = dict(zip(statement.names, operands, strict=True))
            X, indices = operands[0], (given.get("rows"), given.get("cols"))
            if statement.name == "[]":
                return part.kernel(X, *indices)
            return assign.kernel(X, operands[1], True, *indices)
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
