"""Dense matrix products."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .array import DeviceArray
from .copying import converted
from .errors import GPUError
from .kernels import Kernel

if TYPE_CHECKING:
    from .context import GPUContext


_SKIP_ZEROS = Kernel(
    "skip_zeros",
    r"""
// Sums each cell that came out as NaN again, without the terms that have a zero.
KERNEL skip_zeros(T* out, const T* a, index_t a_down, index_t a_across, const T* b, index_t b_down,
                  index_t b_across, index_t inner, index_t cols, index_t count) {
  FOR_EACH(i, count) {
    if (out[i] == out[i]) continue;
    const T *row = a + i / cols * a_down, *col = b + i % cols * b_across;
    T sum = 0;
    for (index_t k = 0; k < inner && sum == sum; k++) {
      const T x = row[k * a_across], y = col[k * b_down];
      if (x != 0 && y != 0) sum += x * y;
    }
    out[i] = sum;
  }
}
""",
)


def product_past_zeros(gpu: GPUContext, a: DeviceArray, b: DeviceArray) -> DeviceArray:
    """`a @ b`, to which a zero adds nothing, even against NaN or infinity. Nothing waits."""
    out = matmul(gpu, a, b)
    if out.size and a.size:
        factors = a, *a.strides, b, *b.strides
        gpu.kernel(_SKIP_ZEROS).over(out.size, out, *factors, *b.shape, out.size)
    return out


def matmul(
    gpu: GPUContext,
    a: DeviceArray,
    b: DeviceArray,
    out: DeviceArray | None = None,
    alpha: float = 1.0,
    beta: float = 0.0,
) -> DeviceArray:
    """`alpha * a @ b + beta * out` at the context's precision. Transposed views cost nothing."""
    (m, k), (inner, n) = a.shape, b.shape
    if out is None:
        out, beta = gpu.empty((m, n), a.dtype), 0.0
    if k != inner or out.shape != (m, n) or out.transposed or not a.dtype == b.dtype == out.dtype:
        raise GPUError(f"cannot multiply {a} by {b} into {out}")
    out.written()
    if k == 0 and beta == 0:
        gpu.zero(out)
    elif m and n:
        # A product with a vector is bound by memory, so rounding it would gain nothing.
        narrow = gpu.narrows and m > 1 and n > 1
        if narrow and a.dtype == gpu.dtype:
            a, b = converted(gpu, a, gpu.narrow_dtype), converted(gpu, b, gpu.narrow_dtype)
        left, right = (a.address, a.transposed), (b.address, b.transposed)
        gpu.cublas.gemm((m, k, n), left, right, out.address, a.dtype, alpha, beta, narrow)
    return out
