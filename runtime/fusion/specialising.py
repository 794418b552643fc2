"""Finds the plan for the operands that a region meets, or makes it once that pays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from numpy import ndarray

from ...instructions.registry import builtin_table
from ...instructions.values import kind_of
from ...lang.errors import Fault
from ...lang.fusion.groups import Form
from ...lang.fusion.regions import Region
from ...lang.types import Kind

if TYPE_CHECKING:
    from ...lang.fusion.operations import Operation
    from ...lang.fusion.planner import Step
    from ...lang.fusion.targets import FusedKernel, Target
    from ..engine import Engine
    from ..host_kernels import Instruction
    from ..session import RunSession
    from .plans import Plan

# Planning a call costs about as much as running it on this many cells.
_CELLS_WORTH_A_PLAN = 2**17
# Running a call on no cells at all costs about as much as this many.
_CELLS_OF_A_CALL = 2**10
_MOST_SHAPES = 64
_IN_USE = -1
_PLANS_ON_TRUST, _MOST_DOUBLINGS = 6, 5


def is_small(region: Region) -> bool:
    """Whether it is known not to be worth a plan when it runs once."""
    shapes = [each.type.shape for each in region.inputs if each.holds_memory]
    return sum(math.prod(shape or [math.inf]) for shape in shapes) < _CELLS_WORTH_A_PLAN


def _form(value: Any) -> Any:
    return type(value), getattr(value, "shape", None)


def _make_room(by_shapes: dict[Any, Any] | set[Any]) -> None:
    if len(by_shapes) >= _MOST_SHAPES:
        by_shapes.clear()


class Tally:
    """What one run has seen of a region. Whether a run uses a plan goes by this alone, because a
    kernel may round otherwise, and what ran before or beside a run must not change its bits."""

    def __init__(self) -> None:
        self.cells: dict[Any, int] = {}
        self.plans_used = 0


class Specialiser:
    """One region's plans, by the types and shapes of its inputs. Any thread may call it."""

    def __init__(self, region: Region, engine: Engine, repeats: bool) -> None:
        self._region, self._engine, self._repeats = region, engine, repeats
        self._plans: dict[Any, Plan | None] = {}
        self._too_small: set[Any] = set()

    def plan_for(self, session: RunSession, *inputs: Any) -> Plan | None:
        """None if the calls are to run as they are written."""
        key = tuple([each.shape if type(each) is ndarray else _form(each) for each in inputs])
        if key in self._too_small:
            return None
        tally = session.tallies.get(self) or session.tallies.setdefault(self, Tally())
        if tally.cells.get(key) != _IN_USE and not self._now_pays(tally, key, inputs):
            return None
        try:
            return self._plans[key]
        except KeyError:
            _make_room(self._plans)
            plan = self._plans[key] = self._plan(inputs)
            return plan

    def _now_pays(self, tally: Tally, key: Any, inputs: Sequence[Any]) -> bool:
        """Where shapes keep changing, as down a decision tree, a plan may be used only once."""
        _make_room(tally.cells)
        cells = max((math.prod(getattr(each, "shape", ())) for each in inputs), default=0)
        tally.cells[key] = seen = tally.cells.get(key, 0) + cells + _CELLS_OF_A_CALL
        doublings = min(max(0, tally.plans_used - _PLANS_ON_TRUST), _MOST_DOUBLINGS)
        engine = self._engine
        has_dear_calls = engine.placement or (
            engine.distribution and engine.distribution.holds_any(inputs)
        )
        at_once = engine.plans_at_once or (has_dear_calls and not doublings)
        if at_once or seen >= _CELLS_WORTH_A_PLAN << doublings:
            tally.cells[key] = _IN_USE
            tally.plans_used += 1
            return True
        if not self._repeats:
            _make_room(self._too_small)
            self._too_small.add(key)
        return False

    def _plan(self, inputs: Sequence[Any]) -> Plan | None:
        from ...lang.fusion.operations import Operations
        from ...lang.fusion.planner import plan
        from .plans import Plan

        if not all(kind_of(each).within(Kind.MATRIX | Kind.NUMBER) for each in inputs):
            return None
        forms = [Form(getattr(X, "shape", None) or None, hasattr(X, "nnz")) for X in inputs]
        try:
            operations = Operations(self._region, forms, builtin_table())
        except Fault:  # which the calls raise themselves, in their place
            return None
        target = self._engine.fusion_target(inputs)
        steps = [(step, self._kernel(target, step)) for step in plan(operations, target)]
        if all(kernel is None for _, kernel in steps):
            return None
        return Plan(operations, steps, self._instruction)

    def _instruction(self, operation: Operation) -> Instruction:
        lowering, statistics = self._engine.lowering, self._engine.statistics
        made = lowering.timed_by_name(operation.builtin.name, len(operation.arguments))
        return made if statistics is None else statistics.on_line(operation.origin.span, made)

    def _kernel(self, target: Target, step: Step) -> FusedKernel | None:
        kernel = target.kernel(step.groups) if step.groups else None
        if kernel is None or self._engine.statistics is None:
            return kernel
        names = [each.builtin.name for each in step.operations]
        name = names[0] if len(names) == 1 else f"fused {' '.join(dict.fromkeys(names))}"
        statistics = self._engine.statistics
        return statistics.on_line(step.operations[-1].origin.span, statistics.timed(name, kernel))
