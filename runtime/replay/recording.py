"""Writes a trace, and rehearses each of its steps as it is added."""

from __future__ import annotations

import itertools
import re
import struct
from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn

import numpy as np

from ...gpu.array import DeviceArray
from ...gpu.context import GPUContext
from ...gpu.errors import NotCapturable
from ...gpu.scalars import evaluate, number_in
from ...instructions.values import ListValue, Value, is_sparse
from ..lowering import Namespace
from ..placement.copies import Copies
from .symbols import (
    Formula,
    Layout,
    Leaf,
    Symbol,
    Traced,
    Where,
    carried_leaf,
    flattened,
    is_early,
    is_named,
    value_of,
)
from .traces import (
    ALARM_DOUBLES,
    REPORT_DOUBLES,
    REPORT_SLOT,
    Blame,
    Complaint,
    Slot,
    Step,
    StepSession,
    Trace,
    Work,
    clone,
    lent,
)

_LARGEST_FORMULA = 24
_CHECK_NUMBERS = itertools.count(1)


class Recorder:
    """One trace in the making.

    Host code is given as templates over `{0}`, `{1}` ..., in which `s` is the session.
    """

    def __init__(self, gpu: GPUContext, copies: Copies, session: StepSession) -> None:
        self.gpu, self._copies, self._session = gpu, copies, session
        #: What is being recorded, for messages.
        self.title = ""
        self.blame: Callable[[], Blame] = _blame_nothing
        self.draws_seeds = False
        self.report = Symbol(gpu.zeros((REPORT_DOUBLES,), np.float64), slot=REPORT_SLOT)
        self._namespace = Namespace()
        self._names = (f"h{number}" for number in itertools.count())
        self._slots = itertools.count(REPORT_SLOT + 1)
        self._heading: list[str] = []
        self._early: list[str] = []
        self._late: list[str] = []
        self._steps: list[Step] = []
        self._inputs: dict[int, int] = {}
        self._leaves = itertools.count()
        #: What is sent to the device, by its name and its `struct` code. A matrix has no code.
        self._sent: dict[tuple[str, str], Symbol] = {}
        self._fetched: list[str] = []
        self._printed: list[str] = []
        self._checks: dict[int, Complaint] = {}

    def inputs(self, role: str, layout: Layout, values: Sequence[Value]) -> list[Traced]:
        """Symbols for the leaves that are `carried`, and then for those that are `captured`."""
        symbols, names = [], []
        for leaf, value in zip(layout.leaves, values, strict=True):
            symbol, number = Symbol(value), next(self._leaves)
            if leaf.where is not Where.DEVICE:
                symbol.name = next(self._names)
                names.append(symbol.name)
            if leaf.where is not Where.HOST:
                symbol.leaf = number
            symbols.append(None if value is None else symbol)
        self._heading.append(f"[{', '.join(names)}] = {role}")
        return layout.nested(symbols)

    # On the host

    def refer(self, thing: Any) -> str:
        return self._namespace.refer(thing)

    def compute(self, value: Value, template: str, *operands: Traced) -> Symbol:
        """The symbol for an expression that has this value in the rehearsal."""
        symbol = Symbol(value, name=next(self._names))
        symbol.is_late = self._emit(f"{symbol.name} = {template}", operands)
        return symbol

    def require(self, template: str, *operands: Traced) -> None:
        self._emit(f"if not ({template}): return None", operands)

    def truth(self, condition: Traced) -> bool:
        """Whether a number is not zero, which from now on is guarded."""
        holds = bool(value_of(condition))
        if type(condition) is Symbol:
            self.require("{0}" if holds else "not {0}", condition)
        return holds

    def constant(self, traced: Traced) -> Value:
        """The value of a scalar, which from now on is guarded."""
        if type(traced) is not Symbol:
            return traced
        value = traced.value
        if type(value) is bool:
            return self.truth(traced)
        if not is_early(traced) or hasattr(value, "shape"):
            raise NotCapturable("it needs on the host what the GPU computes")
        if type(value) is float:  # 0.0 is not -0.0, and NaN is NaN
            self.require("{0}.hex() == {1}", traced, value.hex())
        else:
            self.require("{0} == {1}", traced, value)
        return value

    def print(self, lines: Symbol) -> None:
        self._printed.append(f"*{lines.name}, ")

    def _emit(self, template: str, operands: Sequence[Traced]) -> bool:
        line = template.format(*map(self._text, operands))
        is_late = not all(map(is_early, operands))
        (self._late if is_late else self._early).append(line)
        return is_late

    def _text(self, traced: Traced) -> str:
        if type(traced) is ListValue:
            items = "".join(f"{self._text(item)}, " for item in traced.items)
            return f"{self.refer(ListValue)}(({items}), {self.refer(traced.names)})"
        if type(traced) is not Symbol:
            return self.refer(traced)
        if not traced.name:
            self._fetch(traced)
        return traced.name

    def _fetch(self, symbol: Symbol) -> None:
        place = ALARM_DOUBLES + len(self._fetched)
        if hasattr(symbol.value, "shape"):
            raise NotCapturable("it needs a matrix on the host")
        if place == REPORT_DOUBLES:
            raise NotCapturable("it needs too many numbers on the host")
        gpu, (expressions, numbers) = self.gpu, self._flat_formula(symbol)

        def store(session: Any, operands: list[Any]) -> tuple[()]:
            evaluate(gpu, expressions, operands[1:], operands[0].view((1,), place))
            return ()

        self.launch(store, [self.report, *numbers])
        symbol.name, symbol.is_late = next(self._names), True
        self._fetched.append(symbol.name)
        if type(symbol.value) is bool:
            self._late.append(f"{symbol.name} = bool({symbol.name})")

    # On the device

    def launch(self, work: Work, operands: Sequence[Traced], *, overwrites: bool = False) -> Any:
        """A step's results, or `NotImplemented`. Symbols among the operands are `on_device`."""
        given = [value_of(each) for each in operands]
        if overwrites:
            given[0] = clone(self.gpu, given[0])
        made = work(self._session, given)
        if made is NotImplemented:
            return made
        if any(type(each) is np.ndarray or hasattr(each, "indptr") for each in made):
            raise NotCapturable("it gives a matrix on the host")
        results = [
            each if type(each) in (bool, int, type(None)) else Symbol(each, slot=next(self._slots))
            for each in made
        ]
        slots = ([_reference(each) for each in part] for part in (operands, results))
        self._steps.append(Step(work, next(slots), next(slots), overwrites, self.title))
        return results

    def on_device(self, traced: Traced, code: str = "d") -> Traced:
        """A matrix or a number as the operand of a step. `code` is "q" for an int of 64 bits."""
        if type(traced) is not Symbol:
            return traced
        if traced.slot is None and traced.leaf is not None:
            return self._input(traced)
        if is_early(traced):
            return self._send(traced, code)
        if code == "q" or (traced.slot is None and traced.formula is None):
            return self.constant(traced)
        return traced if traced.slot is not None else self._evaluated(traced)

    def formula(self, value: Value, expression: str, operands: Sequence[Traced]) -> Symbol:
        """The symbol for arithmetic on numbers, of which some are on the device."""
        size = 1
        for each in operands:
            if type(each) is Symbol and each.formula is not None and each.slot is None:
                if size + each.formula.size > _LARGEST_FORMULA:
                    self._evaluated(each)
                else:
                    size += each.formula.size
        symbol = Symbol(value)
        symbol.formula = Formula(expression, operands, size)
        return symbol

    def check(self, complaint: Complaint) -> int:
        """The number by which a check is to raise the alarm."""
        number = next(_CHECK_NUMBERS)
        self._checks[number] = complaint
        return number

    def _input(self, symbol: Symbol) -> Symbol:
        assert symbol.leaf is not None
        value = symbol.value
        if hasattr(value, "shape"):
            value = self._copies.on_device(value)
            value = lent(self.gpu, value) if type(value) is DeviceArray else value
        if symbol.leaf not in self._inputs:
            self._inputs[symbol.leaf] = next(self._slots)
        return Symbol(value, slot=self._inputs[symbol.leaf])

    def _send(self, symbol: Symbol, code: str) -> Symbol:
        value = symbol.value
        if hasattr(value, "shape") and type(value) is not np.ndarray:
            if is_sparse(value):
                raise NotCapturable("a sparse matrix changes from round to round")
            raise NotCapturable("it takes a matrix that is on the cluster, or not computed yet")
        key = symbol.name, "" if type(value) is np.ndarray else code
        if key not in self._sent:
            sent = self.gpu.upload(value) if type(value) is np.ndarray else value
            self._sent[key] = Symbol(sent, slot=next(self._slots))
        return self._sent[key]

    def _flat_formula(self, symbol: Symbol) -> tuple[list[str], list[Traced]]:
        """The arguments of `evaluate`."""
        numbers: list[Traced] = []
        formulas: list[tuple[str, list[tuple[bool, int]]]] = []

        def visit(traced: Traced) -> tuple[bool, int]:
            if type(traced) is not Symbol or traced.slot is not None or traced.formula is None:
                numbers.append(self.on_device(traced))
                return False, len(numbers) - 1
            formulas.append((traced.formula.expression, [*map(visit, traced.formula.operands)]))
            return True, len(formulas) - 1

        def spelt(expression: str, operands: list[tuple[bool, int]]) -> str:
            names = [f"x{place + is_formula * len(numbers)}" for is_formula, place in operands]
            return re.sub(r"\b[abc]\b", lambda found: names["abc".index(found[0])], expression)

        visit(symbol)
        return [spelt(*each) for each in formulas], numbers

    def _evaluated(self, symbol: Symbol) -> Symbol:
        gpu, (expressions, numbers) = self.gpu, self._flat_formula(symbol)

        def work(session: Any, operands: list[Any]) -> list[Any]:
            cell = gpu.empty((1, 1), np.float64)
            evaluate(gpu, expressions, operands, cell)
            return [number_in(gpu, cell)]

        symbol.slot = self.launch(work, numbers)[0].slot
        return symbol

    # The end

    def close(self) -> None:
        """Steps may refer to the recorder, which must not keep the rehearsal's matrices."""
        self.blame = _blame_nothing
        self._sent.clear()
        self.report.value.free()

    def finish(self, results: Sequence[Traced], wanted_on_host: Collection[int]) -> Trace:
        """`wanted_on_host` are the positions of results that are not to stay on the device."""
        leaves: list[Leaf] = []
        outputs: dict[int, int] = {}
        on_host = []
        for position, result in enumerate(results):
            for traced in flattened([result])[1]:
                leaf = carried_leaf(value_of(traced))
                if leaf.shape is None and not is_named(traced) and position not in wanted_on_host:
                    leaf = leaf._replace(where=Where.DEVICE)
                if leaf.where is Where.HOST:
                    if leaf.shape is not None and not is_named(traced):
                        raise NotCapturable("it carries a matrix that is not dense")
                    on_host.append(f"{self._text(traced)}, ")
                else:
                    symbol = self.on_device(traced)
                    outputs[len(leaves)] = symbol.slot
                    leaf = carried_leaf(symbol.value) if leaf.shape else leaf
                leaves.append(leaf)
        if self._checks and self.report.value.view((1,)).to_host().item():
            raise NotCapturable("an index is out of range")
        numbers = {key: each.slot or 0 for key, each in self._sent.items() if key[1]}
        matrices = {key: each.slot or 0 for key, each in self._sent.items() if not key[1]}
        return Trace(
            run=self._python(numbers, matrices, "".join(on_host)),
            steps=self._steps,
            inputs=self._inputs,
            numbers=struct.Struct("".join(code for _, code in numbers)),
            number_slots=list(numbers.values()),
            matrix_slots=list(matrices.values()),
            layout=Layout(flattened(results)[0], tuple(leaves)),
            outputs=outputs,
            fetches=len(self._fetched),
            checks=self._checks,
            waits=bool(self._fetched or (self._checks and self._printed)),
            draws_seeds=self.draws_seeds,
        )

    def _python(
        self, numbers: Collection[tuple[str, str]], matrices: Collection[tuple[str, str]], kept: str
    ) -> Callable[..., Any]:
        sent = ("".join(f"{name}, " for name, _ in each) for each in (numbers, matrices))
        lines = [
            "def run(s, launch, counter, carried, captured):",
            *self._heading,
            *self._early,
            f"[{', '.join(self._fetched)}] = launch(({next(sent)}), ({next(sent)}))",
            *self._late,
            f"return ({kept}), ({''.join(self._printed)})",
        ]
        exec(compile("\n ".join(lines), "<trace>", "exec"), self._namespace.globals)
        return self._namespace.globals["run"]


def _blame_nothing() -> NoReturn:
    raise NotCapturable("it checks cells outside any statement")


def _reference(traced: Traced) -> Any:
    if type(traced) is not Symbol:
        return traced
    assert traced.slot is not None
    return Slot(traced.slot)
