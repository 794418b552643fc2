"""Rows and cells in other places: sorted, reversed, rolled, and on or off a diagonal.

CuPy could do these, but it takes long to import, and a graph cannot hold its calls.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...gpu import copying, parts, reductions
from ...gpu.array import DeviceArray
from ...gpu.context import GPUContext
from ...gpu.kernels import Kernel
from ...gpu.scalars import Number, number_in
from ...gpu.sorting import sorted_by_key
from ..builtins import aggregates, diagonals, ordering
from ..values import Matrix
from .calling import traits

_COUNT_ROWS = Kernel(
    "count_rows",
    r"""
KERNEL count_rows(double* rows, index_t count) { FOR_EACH(i, count) rows[i] = i + 1; }
""",
)
_SORT_KEYS = Kernel(
    "sort_keys",
    r"""
// Half of the bits of a whole number that is ordered as the cell is. NaN is last, and -0 is 0.
KERNEL sort_keys(index_t* keys, const T* column, index_t down, const double* rows, index_t count,
                 int shift, bool decreasing) {
  FOR_EACH(i, count) {
    union { double cell; unsigned long long bits; } x = {column[index_t(rows[i] - 1) * down] + 0.0};
    auto key = x.cell != x.cell ? ~0ull : x.cell < 0 ? ~x.bits : x.bits | 1ull << 63;
    keys[i] = unsigned((decreasing ? ~key : key) >> shift);
  }
}
""",
)


@ordering.order.gpu
@traits(transposed=True, on_host=("by",), work=lambda target, *rest: 64 * target.shape[0])
def _(gpu: GPUContext, X: DeviceArray, by: Matrix | int, decreasing: bool, numbers: bool) -> Any:
    count, (down, across) = X.shape[0], X.strides
    columns = ordering.key_columns(by, X.shape[1])
    if not count:
        return NotImplemented
    rows = gpu.empty((count, 1), np.float64)
    gpu.kernel(_COUNT_ROWS).over(count, rows, count)
    for column in reversed(columns):
        for shift in (0, 32):
            keys, first = gpu.empty((count,), np.int64), X.view((1,), column * across)
            gpu.kernel(_SORT_KEYS).over(count, keys, first, down, rows, count, shift, decreasing)
            rows = sorted_by_key(gpu, keys, rows, range(2**32))[1]
    if numbers:
        return copying.converted(gpu, rows, gpu.dtype)
    return parts.take(gpu, X, rows, 0, (count, X.shape[1]))


def _copy(
    gpu: GPUContext,
    shape: tuple[int, ...],
    target: tuple[DeviceArray, int, int, int],
    source: tuple[DeviceArray, int, int, int],
) -> DeviceArray:
    """Each side is an array, the number of its first stored cell, and the two strides."""
    sides = [
        (array.address + first * array.dtype.itemsize, down, across, array.dtype)
        for array, first, down, across in (target, source)
    ]
    copying.copy_cells(gpu, shape, *sides)
    return target[0]


@ordering.rev.gpu
@traits(transposed=True)
def _(gpu: GPUContext, X: DeviceArray) -> DeviceArray:
    made, (down, across) = gpu.empty(X.shape), X.strides
    return _copy(
        gpu, X.shape, (made, 0, *made.strides), (X, (X.shape[0] - 1) * down, -down, across)
    )


@ordering.roll.gpu
@traits(transposed=True)
def _(gpu: GPUContext, X: DeviceArray, shift: int) -> DeviceArray:
    (rows, cols), made = X.shape, gpu.empty(X.shape)
    shift %= max(rows, 1)
    for count, to, start in ((rows - shift, shift, 0), (shift, 0, rows - shift)):
        _copy(gpu, (count, cols), (made, to * cols, cols, 1), (X, start * X.strides[0], *X.strides))
    return made


def _diagonal_of(gpu: GPUContext, X: DeviceArray) -> DeviceArray:
    size = X.shape[0]
    return _copy(gpu, (size, 1), (gpu.empty((size, 1)), 0, 1, 0), (X, 0, size + 1, 0))


@diagonals.diag.gpu
@traits(transposed=True)
def _(gpu: GPUContext, X: DeviceArray) -> Any:
    size = X.shape[0]
    if X.shape[1] != 1:
        return _diagonal_of(gpu, X)
    if diagonals.is_sparse_diagonal(size):
        return NotImplemented
    return _copy(gpu, X.shape, (gpu.zeros((size, size)), 0, size + 1, 0), (X, 0, 1, 0))


@aggregates.trace.gpu
@traits(transposed=True)
def _(gpu: GPUContext, X: DeviceArray) -> Number:
    return number_in(gpu, reductions.reduce(gpu, reductions.SUM, _diagonal_of(gpu, X), None))
