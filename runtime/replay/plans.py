"""The fusion plans of one loop's regions, which its traces and its unrolled rounds share."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ...instructions.registry import builtin_table
from ...instructions.values import kind_of
from ...lang.errors import Fault
from ...lang.fusion.groups import Form
from ...lang.fusion.operations import Operations
from ...lang.fusion.planner import Step, plan
from ...lang.fusion.regions import Region
from ...lang.fusion.targets import FusedKernel, Target
from ...lang.types import Kind
from .symbols import Traced


class Planned(NamedTuple):
    operations: Operations
    steps: list[tuple[Step, FusedKernel | None]]


class Plans:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._known: dict[Hashable, Planned | None] = {}

    def of(self, region: Region, inputs: Sequence[Traced]) -> Planned | None:
        """None if the calls are to be recorded one by one."""
        if not all(kind_of(each).within(Kind.MATRIX | Kind.NUMBER) for each in inputs):
            return None
        forms = [Form(getattr(each, "shape", None), hasattr(each, "nnz")) for each in inputs]
        if all(form.shape in (None, (1, 1)) for form in forms):
            return None  # which the host may be able to compute
        key = region.statements[0], len(region.statements), *forms
        if key not in self._known:
            self._known[key] = self._plan(region, forms)
        return self._known[key]

    def _plan(self, region: Region, forms: list[Form]) -> Planned | None:
        try:
            operations = Operations(region, forms, builtin_table())
        except Fault:
            return None
        steps = plan(operations, self._target)
        kernels = [self._target.kernel(step.groups) if step.groups else None for step in steps]
        return Planned(operations, list(zip(steps, kernels, strict=True)))
