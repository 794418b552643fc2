"""Pooling. These are our own kernels because cuDNN does not say where a tie's gradient goes."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ..array import DeviceArray
from ..kernels import Kernel
from .cuda_text import AXES_SOURCE, SAMPLE_AXES, axes_defines, number_type
from .specs import PoolingSpec

if TYPE_CHECKING:
    from ..context import GPUContext

_POOL = Kernel(
    "pool",
    AXES_SOURCE
    + r"""
// The cells of the image under the window at one step.
template <typename A> struct Cells {
  int first, end;
  __device__ Cells(index_t step) {
    const index_t start = step * A::stride - A::padding;
    first = A::padding && start < 0 ? 0 : start;
    end = A::padding && start + A::taps > A::size ? A::size : start + A::taps;
  }
};

// Writes one of these: `y`; the place in its plane of each window's first maximum, or -1 for none;
// or, where windows do not overlap, the cells of `dx` under them.
KERNEL pool(T* __restrict__ y, index_t* __restrict__ winners, T* __restrict__ dx,
            const T* __restrict__ x, const T* __restrict__ dy, index_t count) {
  FOR_EACH(i, count) {
    const T slope = dx ? dy[i] : T(0);
    NUMBER plane = i;
    const Cells<Across> across(take<Across::steps>(plane));
    const Cells<Down> down(take<Down::steps>(plane));
    const T* image = x + plane * Down::size * Across::size;
    T value = MAXIMUM ? -INFINITY : 0;
    index_t winner = -1;
    for (int r = 0; r < down.end - down.first; ++r) {
      for (int s = 0; s < across.end - across.first; ++s) {
        const index_t at = (down.first + r) * Across::size + across.first + s;
        const T cell = image[at];
        if (!MAXIMUM) {
          value += cell;
        } else if (winner < 0 || (!(cell <= value) && value == value)) {
          value = cell;
          winner = at;
        }
      }
    }
    if (y) y[i] = MAXIMUM ? value : value / T(Down::taps * Across::taps);
    if (winners) winners[i] = winner;
    for (int r = 0; dx && r < down.end - down.first; ++r) {
      for (int s = 0; s < across.end - across.first; ++s) {
        const index_t at = (down.first + r) * Across::size + across.first + s;
        dx[plane * Down::size * Across::size + at] = at == winner ? slope : T(0);
      }
    }
  }
}
""",
    **SAMPLE_AXES,
    MAXIMUM=True,
    NUMBER="unsigned",
)
_UNPOOL = Kernel(
    "unpool",
    AXES_SOURCE
    + r"""
// The steps at which the window covers one cell.
template <typename A> struct Steps {
  unsigned first, end;
  __device__ Steps(index_t cell) {
    const unsigned padded = cell + A::padding;
    first = padded < A::taps ? 0 : (padded - (unsigned)A::taps) / (unsigned)A::stride + 1;
    end = padded / (unsigned)A::stride + 1;
    if (end > A::steps) end = A::steps;
  }
};

KERNEL unpool(T* __restrict__ dx, const T* __restrict__ dy, const index_t* __restrict__ winners,
              index_t count) {
  FOR_EACH(i, count) {
    NUMBER plane = i;
    const index_t column = take<Across::size>(plane), row = take<Down::size>(plane);
    const Steps<Across> across(column);
    const Steps<Down> down(row);
    T sum = 0;
    for (unsigned p = down.first; p < down.end; ++p) {
      for (unsigned q = across.first; q < across.end; ++q) {
        const index_t window = (plane * Down::steps + p) * Across::steps + q;
        if (!MAXIMUM || winners[window] == row * Across::size + column) sum += dy[window];
      }
    }
    dx[i] = MAXIMUM ? sum : sum / T(Down::taps * Across::taps);
  }
}
""",
    **SAMPLE_AXES,
    MAXIMUM=True,
    NUMBER="unsigned",
)


def forward(gpu: GPUContext, spec: PoolingSpec, x: DeviceArray) -> DeviceArray:
    y = gpu.empty((spec.output_shape[0], math.prod(spec.output_shape[1:])))
    gpu.kernel(_POOL, **_defines(spec)).over(y.size, y, None, None, x, None, y.size)
    return y


def max_backward(
    gpu: GPUContext, spec: PoolingSpec, x: DeviceArray, dy: DeviceArray
) -> DeviceArray:
    if all(axis.stride >= axis.taps for axis in spec.axes):
        covers = all(
            a.stride == a.taps and a.steps * a.taps >= a.size + a.padding for a in spec.axes
        )
        dx = gpu.empty(x.shape) if covers else gpu.zeros(x.shape)
        gpu.kernel(_POOL, **_defines(spec)).over(dy.size, None, None, dx, x, dy, dy.size)
        return dx
    with gpu.empty(dy.shape, np.int64, "workspace") as winners:
        gpu.kernel(_POOL, **_defines(spec)).over(dy.size, None, winners, None, x, None, dy.size)
        return _unpool(gpu, spec, dy, winners)


def avg_backward(gpu: GPUContext, spec: PoolingSpec, dy: DeviceArray) -> DeviceArray:
    return _unpool(gpu, spec, dy, None)


def _unpool(
    gpu: GPUContext, spec: PoolingSpec, dy: DeviceArray, winners: DeviceArray | None
) -> DeviceArray:
    dx = gpu.empty((spec.input_shape[0], math.prod(spec.input_shape[1:])))
    gpu.kernel(_UNPOOL, **_defines(spec)).over(dx.size, dx, dy, winners, dx.size)
    return dx


def _defines(spec: PoolingSpec) -> dict[str, Any]:
    number = number_type(max(map(math.prod, (spec.input_shape, spec.output_shape))))
    return {**axes_defines(*spec.axes), "MAXIMUM": spec.mode == "max", "NUMBER": number}
