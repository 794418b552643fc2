"""A large dense matrix, or its transpose, times a vector.

Memory sets the pace, so each thread reads whole rows of its own, and asks for them early. For a
transpose, BLAS would give each thread a strip of every row.
"""

from __future__ import annotations

import numpy as np

from ..native.functions import native, parts_for, share
from ..native.language import (
    Array,
    fma,
    lanes_of,
    load,
    prefetch,
    registers,
    rolled,
    scratch,
    store,
    sum_of,
    unrolled,
)
from ..session import Session
from ..values import Dense
from .tiles import Rows, aligned, as_rows, lanes, round_up, zeros_like

#: How many rows go together.
_ROWS = 4
_ROWS_FOR_OWN_SUMS = 64
_FEWEST_CELLS = 2**18
# Longer rows are long enough for BLAS's strips, and too long to ask for early.
_COLUMNS = range(8, 2**11)
_NANOSECONDS_OF_CELL = 0.5


@native
def _ask_early(X: Rows, top: int, col: int) -> None:
    """The rows after the next are asked for in the order of memory, as fast as these are read."""
    start = (top + 2 * _ROWS) * X.down
    prefetch(X.cells, start + col * _ROWS)
    prefetch(X.cells, start + (col + lanes_of(X.cells) // 2) * _ROWS)


@native
def _dots(part: int, parts: int, rows: int, cols: int, X: Rows, v: Array, y: Array) -> None:
    first, last = share(part, parts, rows)
    width = lanes_of(v)
    for top in rolled(first, last, _ROWS):
        sums = registers(_ROWS, v)
        for col in rolled(0, cols, width):
            _ask_early(X, top, col)
            factors = load(v, col, width, cols - col)
            for i in unrolled(_ROWS):
                cells = load(X.cells + min(top + i, last - 1) * X.down, col, width, cols - col)
                sums[i] = fma(cells, factors, sums[i])
        for i in unrolled(_ROWS):
            y[min(top + i, last - 1)] = sum_of(sums[i])


@native
def _weighted_rows(
    part: int, parts: int, rows: int, cols: int, X: Rows, v: Array, sums: Array
) -> None:
    first, last = share(part, parts, rows)
    width, weights = lanes_of(v), scratch(_ROWS, v)
    y = sums + part * ((cols + width - 1) // width * width)
    for col in rolled(0, cols, width):
        store(y, col, zeros_like(v))
    for top in rolled(first, last, _ROWS):
        for i in unrolled(_ROWS):
            weights[i] = v[min(top + i, last - 1)]
        for col in rolled(0, cols, width):
            _ask_early(X, top, col)
            total = load(y, col, width)
            for i in unrolled(_ROWS):
                if top + i < last:
                    cells = load(X.cells + (top + i) * X.down, col, width, cols - col)
                    total = fma(cells, weights[i], total)
            store(y, col, total)


def product(session: Session, A: Dense, v: Dense) -> Dense | None:
    """A times the flat v, as a flat vector."""
    is_turned = A.strides[1] != A.itemsize
    X, kernel = (A.T, _weighted_rows) if is_turned else (A, _dots)
    (rows, cols), time = X.shape, X.size * _NANOSECONDS_OF_CELL
    if X.size < _FEWEST_CELLS or cols not in _COLUMNS or rows < _ROWS_FOR_OWN_SUMS:
        return None
    if X.strides[1] != X.itemsize or not session.native.pays(kernel, time / 4):
        return None
    parts, stride = parts_for(time, rows // _ROWS_FOR_OWN_SUMS), round_up(cols, lanes(X.dtype))
    y = aligned(parts * stride, X.dtype) if is_turned else np.empty(rows, X.dtype)
    kernel.parallel(session.threads, parts, rows, cols, *as_rows(X), np.ascontiguousarray(v), y)
    return y.reshape(parts, stride)[:, :cols].sum(axis=0) if is_turned else y
