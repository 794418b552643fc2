"""Fused kernels beside a GPU: which device plans a region, and where each kernel then runs.

A kernel that is asked to run on the wrong side declines, and its calls are placed one by one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...gpu.context import GPUContext
from ...gpu.errors import GPUError, OutOfDeviceMemory
from ...instructions.gpu.calling import Deferred, Traits
from ...instructions.gpu.fused.target import GpuTarget
from ...instructions.values import is_sparse
from ...lang.fusion.groups import Group
from ...lang.fusion.targets import FusedKernel, Target
from .calls import as_fault
from .copies import MAY_BE_ON_DEVICE, Copies
from .costs import LARGE, Costs


class PlacedFusion:
    """The GPU's target, for matrices on either side."""

    def __init__(self, context: GPUContext, copies: Copies, costs: Costs, force: bool) -> None:
        self._context, self._copies, self._costs, self._force = context, copies, costs, force
        self._target = GpuTarget(context)
        self.most_groups, self.accepts = self._target.most_groups, self._target.accepts

    def target_for(self, operands: Sequence[Any], host_target: Callable[[], Target]) -> Target:
        on_host = MAY_BE_ON_DEVICE.isdisjoint(map(type, operands))
        is_small = on_host and sum(getattr(X, "size", 0) for X in operands) < LARGE
        return _SmallWork(host_target()) if is_small and not self._force else self

    def kernel(self, groups: Sequence[Group]) -> FusedKernel | None:
        run, context = self._target.kernel(groups), self._context
        if run is None or _dense_cells(groups) * context.dtype.itemsize > context.memory.limit:
            return None
        forms, traits = [form for group in groups for form in group.inputs], _traits(groups)

        def placed(session: Any, operands: list[Any]) -> Any:
            if any(
                hasattr(X, "nnz") != form.sparse for X, form in zip(operands, forms, strict=True)
            ):
                return NotImplemented
            if not (self._force or self._costs.prefer_gpu(operands, traits, LARGE)):
                return NotImplemented
            try:
                self._copies.next_operation()
                made = run(session, self._on_device(operands))
            except OutOfDeviceMemory:  # each call by itself needs less at a time
                return NotImplemented
            except GPUError as failure:
                raise as_fault(failure) from failure
            session.last_device = "gpu"
            return made

        return placed

    def _on_device(self, operands: list[Any]) -> list[Any]:
        for block in filter(None, map(self._copies.block_of, operands)):
            block.last_use = self._context.memory.clock  # pinned before any allocation
        computed = [X.result() if type(X) is Deferred else X for X in operands]
        return [
            self._copies.to_device(X) if type(X) is np.ndarray or is_sparse(X) else X
            for X in computed
        ]


class _SmallWork:
    """The host's target, which leaves a large result of small operands to the calls."""

    def __init__(self, target: Target) -> None:
        self._target, self.most_groups = target, target.most_groups

    def accepts(self, group: Group) -> bool:
        is_large = Costs().prefer_gpu((), _traits([group]), LARGE)
        return not is_large and self._target.accepts(group)

    def kernel(self, groups: Sequence[Group]) -> FusedKernel | None:
        return self._target.kernel(groups)


def _dense_cells(groups: Sequence[Group]) -> int:
    """Those that must be on the device at once."""
    inputs = [form.shape for group in groups for form in group.inputs if not form.sparse]
    outputs = [group.shape_of(place) for group in groups for place in group.outputs]
    return sum(math.prod(shape or ()) for shape in inputs + outputs)


def _traits(groups: Sequence[Group]) -> Traits:
    """What the groups cost beyond one pass over their inputs."""
    cells = work = 0
    for group in groups:
        cells += max(math.prod(node.shape or ()) for node in group.nodes)
        for node in group.nodes:
            if node.role.is_product and node.shape:
                work += math.prod(group.shape_of(node.operands[0]) or ()) * node.shape[1]
    return Traits(cells=lambda *_: cells, work=lambda *_: work)
