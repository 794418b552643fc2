"""Follows one round through the IR, into its calls, its branches and its inner loops."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from ...gpu.errors import NotCapturable
from ...instructions.session import Site
from ...instructions.values import kind_of, type_of
from ...lang import ir
from ...lang.errors import Caller, DMLError, Fault, Span
from ...lang.fusion.regions import Region, chooses_mask, split_into_regions
from ...lang.misfits import CONDITION, operand_notes
from ...lang.types import Kind, Type
from .. import calls
from .builtins import Builtins
from .plans import Plans
from .recording import Recorder
from .symbols import Symbol, Traced, value_of

if TYPE_CHECKING:
    from ..program import Program

MOST_STATEMENTS = 6000
_DEEPEST_CALL = 24
_LONGEST_INNER_LOOP = 600


class LoopEnded(Exception):
    """The condition of the loop itself does not hold, so there is no round to record."""


class _Frame(NamedTuple):
    function: ir.Function
    values: dict[ir.Value, Traced]
    reads: Counter[ir.Value]
    #: The calls that lead here from the round's own function, the innermost first.
    callers: list[Caller]

    def get(self, values: Sequence[ir.Value]) -> list[Traced]:
        return [each.type.constant if each.literal else self.values[each] for each in values]

    def set(self, values: Sequence[ir.Value], given: Sequence[Traced]) -> None:
        self.values.update(zip(values, given, strict=False))

    def release(self, values: Sequence[ir.Value]) -> None:
        for value in values:
            self.values.pop(value, None)


class Tracer:
    def __init__(
        self, program: Program, recorder: Recorder, builtins: Builtins, plans: Plans
    ) -> None:
        self._program, self._recorder, self._builtins = program, recorder, builtins
        self._plans = plans
        self._reads: dict[ir.Function, Counter[ir.Value]] = {}
        self._statements_left = MOST_STATEMENTS
        #: How many calls the loop itself is inlined in. The frame that runs it reports those.
        self._outer_calls = 0
        self.inner_loops: set[ir.Loop] = set()

    def round(
        self, function: ir.Function, loop: ir.Loop | None, given: dict[ir.Value, Traced]
    ) -> list[Traced]:
        """What a loop carries on from one round. Without a loop, the function's results."""
        frame = self._frame(function, given, [])
        if loop is None:
            self._block(frame, function.body)
            return frame.get(function.results)
        self._outer_calls = len(loop.span.callers())
        if isinstance(loop, ir.While) and not self._goes_on(frame, loop):
            raise LoopEnded
        self._block(frame, loop.body)
        return frame.get([phi.inputs[1] for phi in loop.phis])

    def _frame(
        self, function: ir.Function, given: dict[ir.Value, Traced], callers: list[Caller]
    ) -> _Frame:
        if function not in self._reads:
            self._reads[function] = ir.read_counts(function)
        return _Frame(function, given, self._reads[function], callers)

    def _block(self, frame: _Frame, block: ir.Block) -> None:
        self._statements_left -= len(block.statements) + 1
        if self._statements_left < 0:
            raise NotCapturable(f"a round has over {MOST_STATEMENTS} instructions")
        for part in split_into_regions(block.statements, frame.reads, lambda _: False):
            if not isinstance(part, Region):
                self._statement(frame, part)
            elif not self._fuse(frame, part):
                self._around_masks(frame, part.statements)

    def _around_masks(self, frame: _Frame, statements: Sequence[ir.Statement]) -> None:
        has_masks = any(map(chooses_mask, statements))
        for part in split_into_regions(statements, frame.reads, chooses_mask):
            if not isinstance(part, Region):
                self._statement(frame, part)
            elif not (has_masks and self._fuse(frame, part)):
                for statement in part.statements:
                    self._statement(frame, statement)

    def _fuse(self, frame: _Frame, region: Region) -> bool:
        """Record a region by its plan, if it has one."""
        inputs = frame.get(region.inputs)
        planned = self._plans.of(region, inputs)
        if planned is None:
            return False
        operations, steps = planned
        frame.release(region.last_read())
        values = {**dict(enumerate(inputs)), **operations.literals}
        reads = Counter(slot for s, _ in steps for each in s.operations for slot in each.arguments)
        reads.update(operations.outputs)
        del inputs
        for step, kernel in steps:
            self._enter(step.operations[-1].origin)
            made = NotImplemented
            if kernel is not None:
                operands = [self._recorder.on_device(values[slot]) for slot in step.inputs]
                made = self._recorder.launch(kernel, operands)
            if made is not NotImplemented:
                values.update(zip(step.outputs, made, strict=True))
            for each in step.operations:
                if made is NotImplemented:
                    self._enter(each.origin)
                    arguments = map(values.__getitem__, each.arguments)
                    values[each.result] = self._builtins.call(each.builtin.name, *arguments)
                reads.subtract(each.arguments)
            values = {slot: value for slot, value in values.items() if reads[slot] > 0}
        frame.set(region.outputs, [values[slot] for slot in operations.outputs])
        return True

    def _enter(self, statement: ir.Statement) -> None:
        what = f"{statement.name} at " if isinstance(statement, ir.Apply) else ""
        self._recorder.title = f"{what}{statement.span}"

    def _statement(self, frame: _Frame, statement: ir.Statement) -> None:
        self._enter(statement)
        operands = frame.get(statement.operands)
        if isinstance(statement, ir.Loop):
            self.inner_loops.add(statement)
        match statement:
            case ir.Apply():
                wanted = [frame.reads[result] > 0 for result in statement.results]
                follows = partial(self._program.follows, frame.function, statement)
                site = Site(statement.names, wanted, follows)
                self._recorder.blame = partial(self._blame, frame.callers, statement, operands)
                frame.set(statement.results, self._builtins.apply(statement.forms, site, operands))
            case ir.Call():
                frame.set(statement.results, self._call(frame, statement, operands))
            case ir.Fit(kind=kind, function=name, variable=variable, is_result=is_result):
                frame.set(
                    statement.results, [self._fit(operands[0], kind, name, variable, is_result)]
                )
            case ir.RequireSet() if operands[0] is not None:
                pass
            case ir.If():
                side = 0 if self._holds(operands[0]) else 1
                self._block(frame, statement.blocks[side])
                self._pass(frame, statement.phis, side)
            case ir.While():
                self._pass(frame, statement.phis, 0)
                while self._goes_on(frame, statement):
                    self._block(frame, statement.body)
                    self._pass(frame, statement.phis, 1)
            case ir.For(parallel=None):
                self._for(frame, statement, operands)
            case ir.For():
                raise NotCapturable("it holds a parfor")
            case _:
                raise NotCapturable("it is decided at run time what is called or read there")
        frame.release(statement.released)

    def _pass(self, frame: _Frame, phis: Sequence[ir.Phi], side: int) -> None:
        frame.set([phi.value for phi in phis], frame.get([phi.inputs[side] for phi in phis]))

    def _holds(self, condition: Traced) -> bool:
        calls.number(CONDITION, value_of(condition))
        return self._recorder.truth(condition)

    def _goes_on(self, frame: _Frame, loop: ir.While) -> bool:
        self._block(frame, loop.test)
        return self._holds(*frame.get([loop.condition]))

    def _for(self, frame: _Frame, loop: ir.For, bounds: Sequence[Traced]) -> None:
        """Only the number of rounds must stay the same, and not where they start."""
        recorder = self._recorder
        steps = calls.steps(*map(value_of, bounds))
        if len(steps) > _LONGEST_INNER_LOOP:
            raise NotCapturable("its inner loop is long")
        counters: list[Traced] = list(steps)
        if any(type(bound) is Symbol for bound in bounds):
            listed = ", ".join(f"{{{place}}}" for place in range(len(bounds)))
            found = recorder.compute(steps, f"{recorder.refer(calls.steps)}({listed})", *bounds)
            recorder.require("len({0}) == {1}", found, len(steps))
            counters = [recorder.compute(n, "{0}[{1}]", found, k) for k, n in enumerate(steps)]
        self._pass(frame, loop.phis, 0)
        for counter in counters:
            frame.values[loop.variable] = counter
            self._block(frame, loop.body)
            self._pass(frame, loop.phis, 1)

    def _call(self, frame: _Frame, call: ir.Call, operands: Sequence[Traced]) -> list[Traced]:
        if len(frame.callers) > _DEEPEST_CALL:
            raise NotCapturable("its calls nest deeply")
        callee, declared = self._program.function_of(call.callee), call.callee
        arguments = [
            self._fit(operand, each.accepts, callee.name, each.name, False)
            for operand, each in zip(operands, declared.parameters, strict=True)
        ]
        callers = [Caller(callee.name, call.span), *call.span.callers(), *frame.callers]
        inner = self._frame(callee, dict(zip(callee.parameters, arguments, strict=True)), callers)
        self._block(inner, callee.body)
        results = [
            self._fit(result, each.kind, callee.name, each.name, True)
            for result, each in zip(inner.get(callee.results), declared.node.results, strict=True)
        ]
        if any(r is None and frame.reads[v] for r, v in zip(results, call.results, strict=False)):
            raise NotCapturable("a result is not assigned")
        return results

    def _fit(self, traced: Traced, kind: Kind, name: str, variable: str, is_result: bool) -> Traced:
        if traced is None or kind_of(traced).within(kind):
            return traced
        convert = calls.conversion(kind, name, variable, is_result=is_result)
        value = convert(value_of(traced))
        if type(traced) is not Symbol:
            return value
        if kind == Kind.DOUBLE and kind_of(traced).within(Kind.NUMBER):
            return self._builtins.call("as.double", traced)
        return self._recorder.compute(value, f"{self._recorder.refer(convert)}({{0}})", traced)

    def _blame(
        self, callers: list[Caller], statement: ir.Apply, operands: Sequence[Traced]
    ) -> partial[DMLError]:
        """What gives a fault the place and the notes that it would have had as an instruction."""
        types = [type_of(each.value if type(each) is Symbol else each) for each in operands]
        shapes_only = [Type(each.kind, each.shape) for each in types]
        chain = [*statement.span.callers(), *callers]
        notes = [
            *operand_notes(statement.labels, shapes_only),
            *(f"in {f}(), called from {at}" for f, at in chain[: len(chain) - self._outer_calls]),
        ]
        return partial(_located, statement.span, tuple(notes))


def _located(span: Span, notes: tuple[str, ...], fault: Fault) -> DMLError:
    return DMLError(replace(fault.at(span).diagnostic, notes=notes))
