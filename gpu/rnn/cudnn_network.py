"""A network that cuDNN runs, in as few calls as its limits and our dropout allow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..array import DeviceArray
from ..nvidia.cudnn import MOST_ELEMENTS
from ..sizes import pieces
from .cudnn_stage import Stage
from .network import Matrices, Network, Seed, Weights
from .spec import RnnProblem, RnnSpec

if TYPE_CHECKING:
    from ..context import GPUContext


class CudnnNetwork(Network):
    """Chains of stages, one for each part of the batch. `method` may raise `NotSupported`."""

    keeps_arguments = False

    def __init__(
        self, gpu: GPUContext, problem: RnnProblem, lengths: Sequence[int] | None, method: str
    ) -> None:
        self.name = f"cudnn {method}"
        with self.acquiring() as stack:
            self._chains = [
                [
                    stack.enter_context(Stage(gpu, problem, layers, rows, lengths, method))
                    for layers in _layer_groups(problem.spec)
                ]
                for rows in _row_groups(problem)
            ]
        stages = [stage for chain in self._chains for stage in chain]
        self.workspace_bytes = max(stage.workspace_bytes for stage in stages)
        self.reserve_bytes = sum(stage.reserve_bytes for stage in stages)

    def forward(
        self,
        given: Matrices,
        weights: Weights,
        results: Matrices,
        seed: Seed,
        workspace: DeviceArray,
    ) -> None:
        for chain in self._chains:
            for below, stage in zip([None, *chain], chain, strict=False):
                stage.forward(below, given, weights, results, seed, workspace)

    def backward(
        self, given: Matrices, d_weights: Weights | None, results: Matrices, workspace: DeviceArray
    ) -> None:
        for chain in self._chains:
            for stage in reversed(chain):
                stage.backward(given, d_weights, results, workspace)


def _layer_groups(spec: RnnSpec) -> list[range]:
    """cuDNN overlaps the layers of one call, but our dropout has to come between them."""
    if spec.drops:
        return [range(layer, layer + 1) for layer in range(spec.layers)]
    return [range(spec.layers)]


def _row_groups(problem: RnnProblem) -> list[range]:
    """The batch in parts whose largest tensor is within cuDNN's limit."""
    spec, batch = problem.spec, problem.batch
    widest = max(problem.steps, spec.layers) * max(spec.inputs, spec.gates * spec.outputs)
    parts = pieces(batch, max(MOST_ELEMENTS // widest, 1))
    return [range(batch * part // parts, batch * (part + 1) // parts) for part in range(parts)]
