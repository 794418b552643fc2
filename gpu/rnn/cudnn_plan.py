"""cuDNN's descriptors for a problem, kept between calls."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from ..array import DeviceArray
from ..nvidia.cudnn_rnn import RnnDescriptors, Spaces, Tensors
from .spec import RnnProblem

if TYPE_CHECKING:
    from ..context import GPUContext


class RnnPlan:
    """Descriptors that the plan cache and any number of pending passes share.

    The cache may close a plan at any time. The descriptors go when their last user has.
    """

    def __init__(self, gpu: GPUContext, problem: RnnProblem, method: str) -> None:
        with ExitStack() as stack:
            self._descriptors = stack.enter_context(RnnDescriptors(gpu, problem, method))
            if method != "standard":
                _rehearse(gpu, self._descriptors)
            stack.pop_all()
        self._users = 1

    @contextmanager
    def share(self) -> Iterator[RnnDescriptors]:
        self._users += 1
        try:
            yield self._descriptors
        finally:
            self.close()

    def close(self) -> None:
        self._users -= 1
        if not self._users:
            self._descriptors.close()


def plan_for(gpu: GPUContext, problem: RnnProblem, method: str) -> RnnPlan:
    return gpu.plans.get((problem, method), lambda: RnnPlan(gpu, problem, method))


def _rehearse(gpu: GPUContext, descriptors: RnnDescriptors) -> None:
    """Make every call once, on zeros, so that no refusal comes between a forward and a backward."""
    spec, batch, steps, _, training, _ = descriptors.problem
    calls = descriptors.full_batch
    with ExitStack() as stack:

        def zeros(*shape: int) -> DeviceArray:
            return stack.enter_context(gpu.zeros(shape, descriptors.dtype, "workspace"))

        def tensors(width: int) -> Tensors:
            return Tensors(zeros(steps, batch, width), None, None)

        def space(size: int) -> DeviceArray:
            return stack.enter_context(gpu.allocate(size, "workspace"))

        inputs, outputs = tensors(spec.inputs), tensors(spec.outputs)
        reserve = space(calls.reserve_bytes) if training else None
        spaces = Spaces(zeros(spec.weight_count), space(calls.workspace_bytes), reserve, None)
        calls.forward(inputs, outputs, spaces)
        if training:
            y = outputs.sequences
            calls.backward_data(inputs, y, tensors(spec.outputs), tensors(spec.inputs), spaces)
            calls.backward_weights(inputs, y, zeros(spec.weight_count), spaces)
