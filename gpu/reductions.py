"""Aggregates of a matrix's rows, of its columns, or of all its cells.

Each line is dealt out to some threads, which leave partial states; these are reduced in the
same way until one is left. States are doubles, and the order is fixed, so results repeat.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from .array import DeviceArray
from .kernels import Kernel
from .sizes import WARP

if TYPE_CHECKING:
    from .context import GPUContext

_LONGEST_FOR_ONE_THREAD = 128
_CELLS_PER_THREAD = 64
_THREADS_PER_PROCESSOR = 2048

_SOURCE = r"""
struct State { double value, mark; };
__device__ inline State join(State a, State b) { return JOIN; }

KERNEL reduce(T* out, State* partial, const T* cells, const State* earlier, const T* centres,
              index_t lines, index_t length, index_t pieces, bool contiguous, double divisor) {
  FOR_EACH(i, lines * pieces) {
    index_t line = contiguous ? i / pieces : i % lines;
    index_t piece = contiguous ? i % pieces : i / lines;
    index_t first = contiguous ? line * length : line, step = contiguous ? 1 : lines;
    State a = {NEUTRAL, 0};
    if (cells) {
      double centre = centres ? centres[line] : 0;
#pragma unroll 8
      for (index_t at = piece; at < length; at += pieces) {
        double x = cells[first + at * step] - centre, position = at + 1;
        a = join(a, START);
      }
    } else {
      for (index_t at = piece; at < length; at += pieces) a = join(a, earlier[first + at * step]);
    }
    if (pieces > 1) partial[i] = a;
    else out[line] = FINISH;
  }
}
"""


def _reduction(neutral: str, join: str, start: str = "x, 0", finish: str = "a.value") -> Kernel:
    """`start` makes a state of a cell `x`, `join` one of `a` and `b`, `finish` a result of `a`."""
    return Kernel(
        "reduce", _SOURCE, NEUTRAL=neutral, START=f"(State{{{start}}})", JOIN=join, FINISH=finish
    )


_ADD = "(State{a.value + b.value, 0})"
_LAST_LARGEST = "(b.value > a.value || (b.value == a.value && b.mark > a.mark) ? b : a)"
_PLACE = "a.mark ? a.mark : 1"

SUM = _reduction("0", _ADD, finish="a.value / divisor")
SQUARES = _reduction("0", _ADD, "x * x, 0", "a.value / divisor")
#: Zero if any cell is, even beside NaN.
PRODUCT = _reduction(
    "1", "(State{a.value * b.value, a.mark + b.mark})", "x, double(x == 0)", "a.mark ? 0 : a.value"
)
MAXIMUM = _reduction("-INFINITY", "(a.value != a.value || a.value > b.value ? a : b)")
MINIMUM = _reduction("INFINITY", "(a.value != a.value || a.value < b.value ? a : b)")
#: The last position, from 1, of the extreme. NaN is passed over, and a line of it gives 1.
PLACE_OF_MAXIMUM = _reduction("-INFINITY", _LAST_LARGEST, "x, position", _PLACE)
PLACE_OF_MINIMUM = _reduction("-INFINITY", _LAST_LARGEST, "-x, position", _PLACE)


def cells_per_line(X: DeviceArray, axis: int | None) -> int:
    return X.size if axis is None else X.shape[axis]


def reduce(
    gpu: GPUContext,
    kernel: Kernel,
    X: DeviceArray,
    axis: int | None,
    divisor: float = 1,
    centres: DeviceArray | None = None,
) -> DeviceArray:
    """A row for `axis` 0, a column for 1, and 1x1 for None. `centres` are subtracted first."""
    shape = (X.shape[0] if axis == 1 else 1, X.shape[1] if axis == 0 else 1)
    lines, length = shape[0] * shape[1], cells_per_line(X, axis)
    contiguous = axis is None or (axis == 1) != X.transposed
    launcher, out = gpu.kernel(kernel), gpu.empty(shape)
    cells: DeviceArray | None = X
    earlier = None
    while True:
        pieces = _threads_per_line(gpu, lines, length, contiguous)
        partial = gpu.empty((lines * pieces, 2), np.float64, "workspace") if pieces > 1 else None
        buffers = out, partial, cells, earlier, centres
        launcher.over(lines * pieces, *buffers, lines, length, pieces, contiguous, divisor)
        if partial is None:
            return out
        cells, earlier, length = None, partial, pieces


def mean(gpu: GPUContext, X: DeviceArray, axis: int | None) -> DeviceArray:
    return reduce(gpu, SUM, X, axis, cells_per_line(X, axis))


def variance(gpu: GPUContext, X: DeviceArray, axis: int | None) -> DeviceArray:
    """With divisor n - 1, from two passes so that a large mean costs no digits."""
    return reduce(gpu, SQUARES, X, axis, max(cells_per_line(X, axis) - 1, 1), mean(gpu, X, axis))


def of_all(gpu: GPUContext, kernel: Kernel, X: DeviceArray) -> float:
    return reduce(gpu, kernel, X, None).to_host().item()


def all_finite(gpu: GPUContext, X: DeviceArray) -> bool:
    """False also if the sum overflows."""
    return math.isfinite(of_all(gpu, SUM, X))


def _threads_per_line(gpu: GPUContext, lines: int, length: int, contiguous: bool) -> int:
    if length <= _LONGEST_FOR_ONE_THREAD:
        return 1
    to_fill_card = gpu.driver.processors * _THREADS_PER_PROCESSOR // max(lines, 1)
    # Neighbouring threads read neighbouring cells only if they share a contiguous line.
    return min(max(to_fill_card, WARP if contiguous else 1), -(-length // _CELLS_PER_THREAD))
