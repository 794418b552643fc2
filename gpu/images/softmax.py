"""Softmax of each row."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..array import DeviceArray
from ..kernels import THREADS, Kernel
from ..sizes import pieces
from .cuda_text import REDUCE_SOURCE

if TYPE_CHECKING:
    from ..context import GPUContext

_SOFTMAX = Kernel(
    "softmax",
    REDUCE_SOURCE
    + r"""
// LANES threads share a row. A NaN need not win the maximum: it reaches every cell by the sum.
KERNEL softmax(T* p, const T* scores, index_t rows, index_t cols) {
  const index_t row = (blockIdx.x * (index_t)blockDim.x + threadIdx.x) / LANES;
  const index_t first = row * cols + threadIdx.x % LANES, end = row < rows ? (row + 1) * cols : 0;
  T top = -INFINITY, sum = 0;
  for (index_t i = first; i < end; i += LANES) top = fmax(top, scores[i]);
  top = across_lanes<LANES>(top, [](T a, T b) { return fmax(a, b); });
  for (index_t i = first; i < end; i += LANES) sum += p[i] = exp(scores[i] - top);
  sum = across_lanes<LANES>(sum, Add());
  for (index_t i = first; i < end; i += LANES) p[i] /= sum;
}
""",
    LANES=32,
)


def softmax(gpu: GPUContext, scores: DeviceArray) -> DeviceArray:
    rows, cols = scores.shape
    lanes = 4 if cols <= 32 else 32 if cols <= 1024 else THREADS
    p, blocks = gpu.empty(scores.shape), pieces(rows * lanes, THREADS)
    gpu.kernel(_SOFTMAX, LANES=lanes)(blocks, THREADS, p, scores, rows, cols)
    return p
