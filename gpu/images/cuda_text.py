"""CUDA text that the image kernels share. Sizes are constants, so that index sums fold away."""

from __future__ import annotations

from typing import Any

from .specs import Axis

INDEX_SOURCE = r"""
__device__ constexpr index_t pieces(index_t count, index_t each) {
  return (count + each - 1) / each;
}

// Removes the fastest digit of a mixed-radix number, and gives it.
template <index_t RADIX, typename Number> __device__ inline Number take(Number& number) {
  Number digit = number % (Number)RADIX;
  number /= (Number)RADIX;
  return digit;
}
"""
AXES_SOURCE = (
    INDEX_SOURCE
    + r"""
template <int SIZE, int TAPS, int STRIDE, int PADDING, int DILATION, int STEPS> struct Axis {
  static constexpr index_t size = SIZE, stride = STRIDE, padding = PADDING, dilation = DILATION;
  static constexpr index_t taps = TAPS, steps = STEPS;
};
using Down = Axis<DOWN>;
using Across = Axis<ACROSS>;
"""
)
REDUCE_SOURCE = r"""
// Combines the values of each WIDTH adjacent threads in a fixed order, and gives all the result.
// The whole block, of at most 256 threads, must call it.
template <int WIDTH, typename V, typename F> __device__ V across_lanes(V value, F combine) {
  __shared__ V values[256];
  const int lane = threadIdx.x % WIDTH;
  __syncthreads();
  values[threadIdx.x] = value;
  __syncthreads();
  for (int half = WIDTH / 2; half; half /= 2) {
    if (lane < half) values[threadIdx.x] = combine(values[threadIdx.x], values[threadIdx.x + half]);
    __syncthreads();
  }
  return values[threadIdx.x - lane];
}
struct Add {
  template <typename V> __device__ V operator()(V a, V b) const { return a + b; }
};
"""


def axes_defines(down: Axis, across: Axis) -> dict[str, Any]:
    return {
        name: ", ".join(map(str, (*axis, axis.steps)))
        for name, axis in (("DOWN", down), ("ACROSS", across))
    }


def number_type(count: int) -> str:
    """For numbering this many cells. Division is several times quicker in 32 bits."""
    return "unsigned" if count < 2**31 else "unsigned long long"


# What a kernel is compiled with when nobody names a problem.
SAMPLE_AXES = axes_defines(Axis(9, 3, 2, 1), Axis(7, 2, 1, 0))
