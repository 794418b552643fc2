"""The gradient of indexing by a vector, on the GPU."""

from __future__ import annotations

from typing import Any

from ...gpu.array import DeviceArray
from ...gpu.context import GPUContext
from ...gpu.kernels import Kernel
from ..builtins.gradients import scatter
from ..selection import Index, select

# The forward pass has checked the indices, but a graph learns of that only after it has run.
_SCATTER = Kernel(
    "scatter",
    r"""
KERNEL scatter(T* to, index_t height, index_t width, const T* part, index_t count, index_t across,
               const T* rows, index_t top, const T* cols, index_t left) {
  FOR_EACH(i, count) {
    index_t down = i / across, along = i - down * across;
    index_t row = rows ? index_t(rows[down]) - 1 : top + down;
    index_t col = cols ? index_t(cols[along]) - 1 : left + along;
    if (0 <= row && row < height && 0 <= col && col < width)
      atomicAdd(&to[row * width + col], part[i]);
  }
}
""",
)


def _vector_or_start(index: Index, size: int, axis: str) -> tuple[DeviceArray | None, int]:
    if isinstance(index, DeviceArray):
        return index, 0
    chosen = select(index, size, axis)
    assert isinstance(chosen, slice)
    return None, chosen.start


@scatter.gpu
def _(gpu: GPUContext, part: DeviceArray, height: int, width: int, rows: Index, cols: Index) -> Any:
    if gpu.settings.deterministic:
        return NotImplemented  # the order of atomic sums differs from run to run
    total = gpu.zeros((height, width))
    places = *_vector_or_start(rows, height, "row"), *_vector_or_start(cols, width, "column")
    sizes = part.size, part.shape[1]
    gpu.kernel(_SCATTER).over(part.size, total, height, width, part, *sizes, *places)
    return total
