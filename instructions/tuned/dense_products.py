"""Products of dense matrices that are narrow, or of middling size.

BLAS's threads work in lockstep, so all of them wait if one is woken late or loses its core. That
takes longer than such a product does. Here no part waits for another.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...gpu.sizes import pieces
from ..native.functions import native, parts_for, share
from ..native.language import Array, Constant, gather, iota, lanes_of, load, prefetch, rolled, store
from ..session import Session
from ..values import Dense
from . import vector_products
from .tiles import (
    TILE_ROWS,
    Rows,
    View,
    aligned,
    as_rows,
    as_view,
    lanes,
    multiply,
    round_up,
    rows_from,
    view_from,
)

# A block of the right factor, or a result that is added to again and again, stays in a core's own
# cache. So does a slab of both factors in its fastest one.
_CELLS_OF_BLOCK, _CELLS_OF_SLAB = 2**15, 2**12
_WIDEST_BLOCK = 64
_FEWEST_SLAB_ROWS = 32
_MOST_SUMS = 32
_ROWS_AHEAD = 8
_PARTS_OF_THREAD = 4
_NANOSECONDS_OF_TERM = 0.05
# BLAS has less to prepare for a shorter product, and is quicker on a longer one that is wide.
_SHORTEST, _LONGEST = 20e3, 3e6


class _Sizes(NamedTuple):
    rows: int
    cols: int
    depth: int


@native
def _place(k: int, col: int, depth: int, panel: Constant) -> int:
    return (col // panel * depth + k) * panel + col % panel


@native
def _pack(depth: int, cols: int, B: View, block: Array) -> None:
    """As `panels`."""
    width = lanes_of(block)
    if B.across == 1:
        for k in rolled(depth):
            for left in rolled(0, cols, width):
                prefetch(B.cells, (k + _ROWS_AHEAD) * B.down + left)
                cells = load(B.cells, k * B.down + left, width, cols - left)
                store(block, _place(k, left, depth, 2 * width), cells)
        return
    for left in rolled(0, cols, width):
        starts = min(iota(width) + left, cols - 1) * B.across
        for k in rolled(depth):
            store(block, _place(k, left, depth, 2 * width), gather(B.cells + k * B.down, starts))


@native
def _by_blocks(
    part: int, parts: int, seat: int, sizes: _Sizes, across: int,
    A: View, B: View, C: Array, blocks: Array,
) -> None:  # fmt: skip
    """Each part has a rectangle of the result, and `across` of them lie side by side."""
    rows, cols, depth = sizes.rows, sizes.cols, sizes.depth
    panel, block = 2 * lanes_of(C), blocks + seat * _CELLS_OF_BLOCK
    above, below = share(part // across, parts // across, (rows + TILE_ROWS - 1) // TILE_ROWS)
    first, last = share(part % across, across, (cols + panel - 1) // panel)
    top, bottom = above * TILE_ROWS, min(below * TILE_ROWS, rows)
    most = _CELLS_OF_BLOCK // min((cols + panel - 1) // panel * panel, _WIDEST_BLOCK)
    for left in rolled(first * panel, last * panel, _WIDEST_BLOCK):
        width = min(left + _WIDEST_BLOCK, last * panel, cols) - left
        for k in rolled(0, depth, most):
            count = min(most, depth - k)
            _pack(count, width, view_from(B, k, left), block)
            a, c = view_from(A, top, k), rows_from(Rows(C, cols), top, left)
            multiply(True, bottom - top, width, count, a, Rows(block, 0), c, k > 0)


@native
def _by_depth(
    part: int, parts: int, sizes: _Sizes, slab: int, A: View, B: Rows, sums: Array
) -> None:
    first, last = share(part, parts, sizes.depth)
    C = Rows(sums + part * sizes.rows * sizes.cols, sizes.cols)
    for k in range(first, last, slab):
        a, b = view_from(A, 0, k), rows_from(B, k, 0)
        multiply(False, sizes.rows, sizes.cols, min(slab, last - k), a, b, C, k > first)


def product(session: Session, A: Dense, B: Dense) -> Dense | None:
    (rows, depth), cols = A.shape, B.shape[1]
    if A.dtype != B.dtype or not A.size or not B.size:
        return None
    if 1 in (rows, cols):
        X, v = (A, B[:, 0]) if cols == 1 else (B.T, A[0])
        y = vector_products.product(session, X, v)
        return None if y is None else y.reshape(rows, cols)
    time = rows * cols * (depth + 8) * _NANOSECONDS_OF_TERM
    is_narrow = min(rows, cols, depth) <= _WIDEST_BLOCK // 2 or max(rows, cols) <= 2 * _WIDEST_BLOCK
    if time < _SHORTEST or (time > _LONGEST and not is_narrow):
        return None
    is_deep = depth > max(rows, cols) and rows * cols <= _CELLS_OF_BLOCK
    if is_deep and _by_row(B) and (_by_row(A.T) or rows <= 2 * TILE_ROWS):
        pays = session.native.pays(_by_depth, time / 4)
        return _over_depth(session, A, B, time) if pays else None
    if not session.native.pays(_by_blocks, time / 4):
        return None
    if rows <= _WIDEST_BLOCK < cols and _by_row(B.T):
        return _over_blocks(session, B.T, A.T, time).T
    return _over_blocks(session, A, B, time)


def _over_blocks(session: Session, A: Dense, B: Dense, time: float) -> Dense:
    (rows, depth), cols = A.shape, B.shape[1]
    # A cell's terms are added in one order however the parts are cut.
    parts = parts_for(time, most=_PARTS_OF_THREAD * session.threads)
    across = min(parts, pieces(cols, _WIDEST_BLOCK // 2))
    down = max(1, min(parts // across, rows // (4 * TILE_ROWS)))
    threads = min(session.threads, down * across)
    C, blocks = np.empty((rows, cols), A.dtype), aligned(threads * _CELLS_OF_BLOCK, A.dtype)
    operands = *as_view(A), *as_view(B), C, blocks
    _by_blocks.parallel(threads, down * across, rows, cols, depth, across, *operands)
    return C


def _over_depth(session: Session, A: Dense, B: Dense, time: float) -> Dense:
    """`t(X) %*% Y`: each part adds up the products of its slabs of rows."""
    (rows, depth), cols, width = A.shape, B.shape[1], 2 * lanes(A.dtype)
    if _by_row(A.T) and _padded(cols, rows, width) < _padded(rows, cols, width):
        return np.ascontiguousarray(_over_depth(session, B.T, A.T, time).T)
    slab = max(_FEWEST_SLAB_ROWS, _CELLS_OF_SLAB // (rows + cols))
    parts = parts_for(time, most=max(1, min(depth // (4 * slab), _MOST_SUMS)))
    sums = np.empty((parts, rows, cols), A.dtype)
    operands = *as_view(A), *as_rows(B), sums
    _by_depth.parallel(session.threads, parts, rows, cols, depth, slab, *operands)
    return sums.sum(axis=0)


def _padded(rows: int, cols: int, width: int) -> int:
    return round_up(rows, TILE_ROWS) * round_up(cols, width)


def _by_row(X: Dense) -> bool:
    return X.strides[1] == X.itemsize
