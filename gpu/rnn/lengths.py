"""The lengths of a batch's sequences as the kernels take them: 32-bit integers on the device."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from ..array import DeviceArray
from ..kernels import Kernel

if TYPE_CHECKING:
    from ..context import GPUContext

#: On the host, or from `whole_lengths`.
Lengths: TypeAlias = Sequence[int] | DeviceArray

_WHOLE_LENGTHS = Kernel(
    "whole_lengths",
    r"""
KERNEL whole_lengths(int* to, const T* from, int steps, index_t count) {
  FOR_EACH(i, count) to[i] = from[i] >= 1 && from[i] <= steps ? (int)from[i] : steps;
}
""",
)


def whole_lengths(gpu: GPUContext, lengths: DeviceArray, steps: int) -> DeviceArray:
    """For a graph, which reports a wrong length only later. Until then that one does no harm."""
    made = gpu.empty(lengths.shape, np.int32)
    gpu.kernel(_WHOLE_LENGTHS).over(made.size, made, lengths, steps, made.size)
    return made


def own_lengths(gpu: GPUContext, lengths: Lengths, kind: str, stack: ExitStack) -> DeviceArray:
    """What has to be allocated for them is put on the stack."""
    if isinstance(lengths, DeviceArray):
        return lengths
    made = stack.enter_context(gpu.empty((len(lengths),), np.int32, kind))
    gpu.memory.upload(made.address, np.array(lengths, np.int32))
    return made
