"""A layer's steps in one launch, if its recurrent weights fit on a cluster's processors."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..array import DeviceArray
from ..kernels import Kernel
from ..nvidia import hopper
from .cell_text import LayerArguments, cell_defines
from .persistent_kernel import PERSISTENT
from .persistent_plans import CLUSTER_SIZES, Card, LaunchPlan, Tiles
from .spec import RnnProblem

if TYPE_CHECKING:
    from ..context import GPUContext

_FIRST_WITH_FETCHES = (8, 0)
_IDLE = Kernel("idle", "KERNEL idle(int unused) {}")


def card_of(gpu: GPUContext) -> Card:
    driver = gpu.driver
    at_once = [driver.processors * (driver.capability >= _FIRST_WITH_FETCHES)]
    for blocks in CLUSTER_SIZES[1:]:
        at_once.append(hopper.clusters_at_once(driver, gpu.kernel(_IDLE).function, blocks))
    return Card(tuple(at_once), driver.most_shared_bytes, driver.capability == hopper.CAPABILITY)


class PersistentSteps:
    scratch_cells = 0

    def __init__(self, gpu: GPUContext, problem: RnnProblem, plan: LaunchPlan) -> None:
        spec = problem.spec
        self.name = f"persistent ({plan})"
        self._grid = plan.clusters(problem.batch) * plan.blocks, spec.directions
        self._passes = []
        for backward in (False, True)[: 1 + problem.training]:
            tiles = Tiles(plan, spec.gates, spec.hidden, gpu.dtype.itemsize, backward)
            cell = cell_defines(spec, problem.stacked, backward)
            kernel = gpu.kernel(PERSISTENT, **cell, **tiles.defines)
            hopper.allow(gpu.driver, kernel.function, tiles.shared_bytes, plan.blocks)
            self._passes.append((kernel, tiles))

    def run(
        self,
        layer: LayerArguments,
        matrices: list[DeviceArray],
        scratch: DeviceArray,
        backward: bool,
    ) -> None:
        kernel, tiles = self._passes[backward]
        kernel(self._grid, tiles.threads, *layer, shared=tiles.shared_bytes)
