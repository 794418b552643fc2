"""Products of dense matrices of which one side is short."""

from __future__ import annotations

import numpy as np

from ..native.functions import native, parts_for, share
from ..native.language import Array, Strided, lanes_of
from ..session import Session
from ..values import Dense
from .tiles import TILE_ROWS, lanes, multiply, panels, round_up

# Beyond this many columns, BLAS has enough work for each cell that it copies.
_NARROW = 64
# A factor or a result that is visited again and again must stay in a core's own cache.
_CELLS_IN_CACHE = 2**16
_CELLS_OF_SLAB = 2**12
_FEWEST_SLAB_ROWS = 32
_NANOSECONDS_OF_TERM = 0.05


@native
def _by_rows(
    part: int,
    parts: int,
    rows: int,
    cols: int,
    depth: int,
    A: Strided,
    a_row: int,
    a_step: int,
    B: Array,
    C: Array,
) -> None:
    first, last = share(part, parts, (rows + TILE_ROWS - 1) // TILE_ROWS)
    top, step = first * TILE_ROWS, 2 * lanes_of(C)
    height = min(last * TILE_ROWS, rows) - top
    a, c = A + top * a_row, C + top * cols
    multiply(height, cols, depth, a, a_row, a_step, B, step, depth * step, c, False)


@native
def _by_depth(
    part: int,
    parts: int,
    rows: int,
    cols: int,
    depth: int,
    slab: int,
    A: Strided,
    a_row: int,
    a_step: int,
    B: Strided,
    b_step: int,
    sums: Array,
) -> None:
    first, last = share(part, parts, depth)
    c, panel = sums + part * rows * cols, 2 * lanes_of(sums)
    for k in range(first, last, slab):
        a, b, count = A + k * a_step, B + k * b_step, min(slab, last - k)
        multiply(rows, cols, count, a, a_row, a_step, b, b_step, panel, c, k > first)


def product(session: Session, A: Dense, B: Dense) -> Dense | None:
    (rows, depth), cols = A.shape, B.shape[1]
    if min(rows, cols) < 2 or not depth or A.dtype != B.dtype:
        return None
    time = rows * cols * depth * _NANOSECONDS_OF_TERM
    if depth > max(rows, cols):
        suits = min(rows, cols) <= _NARROW and rows * cols <= _CELLS_IN_CACHE
        if suits and A.strides[0] == B.strides[1] == A.itemsize:
            return (
                _over_depth(session, A, B, time) if session.native.pays(_by_depth, time) else None
            )
    if rows < cols and rows <= _NARROW < cols and B.strides[0] == B.itemsize:
        turned = product(session, B.T, A.T)
        return None if turned is None else turned.T
    suits = cols <= _NARROW and B.size <= _CELLS_IN_CACHE and A.strides[1] == A.itemsize
    if not suits or not session.native.pays(_by_rows, time):
        return None
    C = np.empty((rows, cols), A.dtype)
    parts = parts_for(time)
    _by_rows.parallel(session.threads, parts, rows, cols, depth, A, *_strides(A), panels(B), C)
    return C


def _over_depth(session: Session, A: Dense, B: Dense, time: float) -> Dense:
    """`t(X) %*% Y`: each part adds up the products of its slabs of rows."""
    (rows, depth), cols, width = A.shape, B.shape[1], 2 * lanes(A.dtype)
    if _padded(cols, rows, width) < _padded(rows, cols, width):
        return np.ascontiguousarray(_over_depth(session, B.T, A.T, time).T)
    slab = max(_FEWEST_SLAB_ROWS, _CELLS_OF_SLAB // (rows + cols))
    parts = parts_for(time, most=max(1, min(depth // (4 * slab), 32)))
    sums = np.empty((parts, rows, cols), A.dtype)
    operands = A, *_strides(A), B, _strides(B)[0], sums
    _by_depth.parallel(session.threads, parts, rows, cols, depth, slab, *operands)
    return sums.sum(axis=0)


def _padded(rows: int, cols: int, width: int) -> int:
    return round_up(rows, TILE_ROWS) * round_up(cols, width)


def _strides(X: Dense) -> tuple[int, int]:
    return X.strides[0] // X.itemsize, X.strides[1] // X.itemsize
