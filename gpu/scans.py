"""Running aggregates down the columns of a matrix.

A thread takes a stretch of one column. The stretches' totals are scanned in the same way, and
give each stretch the value that it starts from.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from .array import DeviceArray
from .kernels import Kernel
from .sizes import pieces

if TYPE_CHECKING:
    from .context import GPUContext

_STRETCH = 32
_SOURCE = r"""
constexpr int AT_ONCE = 8;
KERNEL scan(T* out, T* totals, const T* carried, const T* cells, index_t down, index_t across,
            index_t rows, index_t cols, index_t stretch, index_t count) {
  FOR_EACH(i, count) {
    index_t first = i / cols * stretch, col = i % cols;
    index_t end = first + stretch < rows ? first + stretch : rows;
    T a = carried && first ? carried[i - cols] : T(NEUTRAL);
    for (index_t top = first; top < end; top += AT_ONCE) {
      T loaded[AT_ONCE];  // before any store, so that the loads wait together
#pragma unroll
      for (int k = 0; k < AT_ONCE; k++)
        loaded[k] = cells[min(top + k, end - 1) * down + col * across];
#pragma unroll
      for (int k = 0; k < AT_ONCE; k++) {
        if (top + k >= end) break;
        const T b = loaded[k];
        a = JOIN;
        if (out) out[(top + k) * cols + col] = a;
      }
    }
    if (totals) totals[i] = a;
  }
}
"""

SUM = Kernel("scan", _SOURCE, NEUTRAL="-0.0", JOIN="a + b")
PRODUCT = Kernel("scan", _SOURCE, NEUTRAL="1", JOIN="a * b")
MINIMUM = Kernel("scan", _SOURCE, NEUTRAL="INFINITY", JOIN="a != a || a < b ? a : b")
MAXIMUM = Kernel("scan", _SOURCE, NEUTRAL="-INFINITY", JOIN="a != a || a > b ? a : b")


def scan(gpu: GPUContext, kernel: Kernel, X: DeviceArray) -> DeviceArray:
    rows, cols = X.shape
    # The product of a stretch may overflow where the running product does not.
    stretch = max(rows, 1) if kernel is PRODUCT else _STRETCH
    stretches, launcher = pieces(rows, stretch), gpu.kernel(kernel, X.dtype)
    layout = *X.strides, rows, cols, stretch, stretches * cols
    carried = None
    if stretches > 1:
        totals = gpu.empty((stretches, cols), X.dtype)
        launcher.over(totals.size, None, totals, None, X, *layout)
        carried = scan(gpu, kernel, totals)
    out = gpu.empty(X.shape, X.dtype)
    launcher.over(stretches * cols, out, None, carried, X, *layout)
    return out
