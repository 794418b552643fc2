"""Products of one block of rows, in native code.

Each is followed by other work on the same block, during which the memory would be idle. So the
dense ones fetch a share of the next block as they go: `pace` cells of `ahead` for each step.
"""

from __future__ import annotations

from typing import NamedTuple

from ..native.functions import native
from ..native.language import (
    Array,
    Constant,
    any_of,
    fma,
    lanes_of,
    load,
    prefetch,
    real,
    registers,
    rolled,
    scratch,
    splat,
    store,
    sum_of,
    unrolled,
    width_of,
)
from ..tuned.tiles import Rows, Tile, View, add_terms, rows_from, view_from, write_sums

ROWS_OF_DOTS = 4
_BITS_OF_LINE = 512
#: Where at most one cell in this many is not zero, as in a matrix that marks each row's cluster.
_ZEROS_WORTH_SKIPPING = 8
_SAMPLED_ROWS, _MOST_FETCHED = 4, 128


class Tiling(NamedTuple):
    """A tile's cells are summed in registers."""

    height: Constant
    width: Constant
    pace: Constant


@native
def _fetch(ahead: Array, pace: Constant) -> Array:
    for at in unrolled(0, pace, _BITS_OF_LINE // width_of(ahead)):
        prefetch(ahead, at)
    return ahead + pace


@native
def _dots(
    out: Array, A: Rows, v: Array, cols: int, height: Constant, ahead: Array, pace: Constant
) -> Array:
    L, sums = lanes_of(v), registers(height, v)
    for j in rolled(0, cols - cols % L, L):
        ahead = _fetch(ahead, pace)
        for i in unrolled(height):
            sums[i] = fma(load(A.cells, i * A.down + j, L), load(v, j, L), sums[i])
    if cols % L:
        last = cols - cols % L
        ahead = _fetch(ahead, pace)
        for i in unrolled(height):
            cells = load(A.cells, i * A.down + last, L, cols % L)
            sums[i] = fma(cells, load(v, last, L, cols % L), sums[i])
    for i in unrolled(height):
        out[i] = sum_of(sums[i])
    return ahead


@native
def times_column(
    out: Array, A: Rows, v: Array, rows: int, cols: int, ahead: Array, pace: Constant
) -> None:
    whole = rows - rows % ROWS_OF_DOTS
    for i in rolled(0, whole, ROWS_OF_DOTS):
        ahead = _dots(out + i, rows_from(A, i, 0), v, cols, ROWS_OF_DOTS, ahead, pace)
    for i in rolled(whole, rows):
        _dots(out + i, rows_from(A, i, 0), v, cols, 1, ahead, 0)


@native
def _tile(
    C: Rows, A: View, B: Rows, depth: int, adds: Constant, ahead: Array, tiling: Tiling
) -> Array:
    """A C that is added to has its rows padded to whole vectors."""
    L, height = lanes_of(B.cells), tiling.height
    vectors = (tiling.width + L - 1) // L
    sums = registers(height * vectors, B.cells)
    for k in rolled(depth):
        ahead = _fetch(ahead, tiling.pace)
        add_terms(sums, Tile(height, vectors, height, tiling.width), A, B, k)
    write_sums(sums, Tile(height, vectors, height, vectors * L if adds else tiling.width), C, adds)
    return ahead


@native
def _row_of_tiles(
    C: Rows, A: View, B: Rows, depth: int, cols: Constant, adds: Constant,
    ahead: Array, tiling: Tiling,
) -> Array:  # fmt: skip
    whole = cols - cols % tiling.width
    if whole:
        for j in rolled(0, whole, tiling.width):
            ahead = _tile(rows_from(C, 0, j), A, rows_from(B, 0, j), depth, adds, ahead, tiling)
    if whole < cols:
        rest = Tiling(tiling.height, cols - whole, tiling.pace)
        ahead = _tile(rows_from(C, 0, whole), A, rows_from(B, 0, whole), depth, adds, ahead, rest)
    return ahead


@native
def times_matrix(
    out: Array, a: Rows, b: Array, rows: int, depth: int, cols: Constant,
    ahead: Array, tiling: Tiling,
) -> None:  # fmt: skip
    A, B, C = View(a.cells, a.down, 1), Rows(b, cols), Rows(out, cols)
    whole, one_row = rows - rows % tiling.height, Tiling(1, tiling.width, 0)
    for i in rolled(0, whole, tiling.height):
        band, factor = rows_from(C, i, 0), view_from(A, i, 0)
        ahead = _row_of_tiles(band, factor, B, depth, cols, False, ahead, tiling)
    for i in rolled(whole, rows):
        _row_of_tiles(rows_from(C, i, 0), view_from(A, i, 0), B, depth, cols, False, ahead, one_row)


@native
def _is_mostly_zeros(A: Rows, rows: int, cols: Constant) -> bool:
    L = lanes_of(A.cells)
    counts = splat(real(0), L)
    # A sample is enough, since either way gives the product.
    for i in rolled(min(rows, _SAMPLED_ROWS)):
        for j in rolled(0, cols, L):
            counts += load(A.cells, i * A.down + j, L, cols - j) != 0
    return sum_of(counts) * _ZEROS_WORTH_SKIPPING <= min(rows, _SAMPLED_ROWS) * cols


@native
def _add_scaled_rows(C: Rows, a: Array, a_cols: Constant, b: Array, b_cols: Constant) -> None:
    """The outer product of two rows, for the cells of `a` that are not zero."""
    L = lanes_of(b)
    places, count = scratch(a_cols, 0), 0
    for j in rolled(a_cols):
        places[count] = j
        count += a[j] != 0
    for n in rolled(count):
        target, factor = C.cells + places[n] * C.down, a[places[n]]
        for j in rolled(0, b_cols - b_cols % L, L):
            store(target, j, fma(factor, load(b, j, L), load(target, j, L)))
        for last in unrolled(b_cols - b_cols % L, b_cols, L):
            store(target, last, fma(factor, load(b, last, L, b_cols % L), load(target, last, L)))


@native
def add_cross_product(
    C: Rows, a: Rows, a_cols: Constant, B: Rows, b_cols: Constant, rows: int,
    ahead: Array, tiling: Tiling,
) -> None:  # fmt: skip
    """Add `t(a) %*% B` to C, whose rows are padded to whole vectors."""
    if a_cols >= _ZEROS_WORTH_SKIPPING and _is_mostly_zeros(a, rows, a_cols):
        for i in rolled(rows):
            ahead = _fetch(ahead, min(b_cols // 2, _MOST_FETCHED) if tiling.pace else 0)
            _add_scaled_rows(C, a.cells + i * a.down, a_cols, B.cells + i * B.down, b_cols)
        return
    A, whole = View(a.cells, 1, a.down), a_cols - a_cols % tiling.height
    for i in rolled(0, whole, tiling.height):
        band, factor = rows_from(C, i, 0), view_from(A, i, 0)
        ahead = _row_of_tiles(band, factor, B, rows, b_cols, True, ahead, tiling)
    if whole < a_cols:
        last, rest = rows_from(C, whole, 0), Tiling(a_cols - whole, tiling.width, tiling.pace)
        _row_of_tiles(last, view_from(A, whole, 0), B, rows, b_cols, True, ahead, rest)


@native
def has_nan(cells: Array, count: int) -> bool:
    L = lanes_of(cells)
    found = splat(False, L)
    for at in rolled(0, count - count % L, L):
        found |= load(cells, at, L) != load(cells, at, L)
    rest = load(cells, count - count % L, L, count % L)
    return any_of(found | (rest != rest))
