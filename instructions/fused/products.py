"""Products of one block of rows, in native code.

Each is followed by other work on the same block, during which the memory would be idle. So the
dense ones fetch a share of the next block as they go: `pace` cells of `ahead` for each step.
"""

from __future__ import annotations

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
    rolled,
    scratch,
    splat,
    store,
    sum_of,
    unrolled,
    width_of,
)

ROWS_OF_DOTS = 4
_BITS_OF_LINE = 512
#: Where at most one cell in this many is not zero, as in a matrix that marks each row's cluster.
_ZEROS_WORTH_SKIPPING = 8
_SAMPLED_ROWS, _MOST_FETCHED = 4, 128


@native
def _fetch(ahead: Array, pace: Constant) -> Array:
    for at in unrolled(0, pace, _BITS_OF_LINE // width_of(ahead)):
        prefetch(ahead, at)
    return ahead + pace


@native
def _dots(
    out: Array, a: Array, down: int, v: Array, cols: int, height: Constant,
    ahead: Array, pace: Constant,
) -> Array:  # fmt: skip
    L = lanes_of(a)
    sums = scratch(height, splat(real(0), L))
    for i in unrolled(height):
        sums[i] = 0
    for j in rolled(0, cols - cols % L, L):
        ahead = _fetch(ahead, pace)
        for i in unrolled(height):
            sums[i] = fma(load(a, i * down + j, L), load(v, j, L), sums[i])
    if cols % L:
        last = cols - cols % L
        ahead = _fetch(ahead, pace)
        for i in unrolled(height):
            cells = load(a, i * down + last, L, cols % L)
            sums[i] = fma(cells, load(v, last, L, cols % L), sums[i])
    for i in unrolled(height):
        out[i] = sum_of(sums[i])
    return ahead


@native
def times_column(
    out: Array, a: Array, down: int, v: Array, rows: int, cols: int,
    ahead: Array, pace: Constant,
) -> None:  # fmt: skip
    whole = rows - rows % ROWS_OF_DOTS
    for i in rolled(0, whole, ROWS_OF_DOTS):
        ahead = _dots(out + i, a + i * down, down, v, cols, ROWS_OF_DOTS, ahead, pace)
    for i in rolled(whole, rows):
        _dots(out + i, a + i * down, down, v, cols, 1, ahead, 0)


@native
def _tile(
    out: Array, out_down: int, a: Array, down: int, across: int, b: Array, b_down: int,
    depth: int, height: Constant, width: Constant, adds: Constant, ahead: Array, pace: Constant,
) -> Array:  # fmt: skip
    """`height` by `width` cells of a product, which are summed in registers."""
    L = lanes_of(a)
    vectors = (width + L - 1) // L
    sums = scratch(height * vectors, splat(real(0), L))
    for n in unrolled(height * vectors):
        sums[n] = 0
    for p in rolled(depth):
        ahead = _fetch(ahead, pace)
        for i in unrolled(height):
            for n in unrolled(vectors):
                cells = load(b, p * b_down + n * L, L, width - n * L)
                sums[i * vectors + n] = fma(a[i * down + p * across], cells, sums[i * vectors + n])
    for i in unrolled(height):
        for n in unrolled(vectors):
            at = i * out_down + n * L
            if adds:
                store(out, at, load(out, at, L) + sums[i * vectors + n])
            else:
                store(out, at, sums[i * vectors + n], width - n * L)
    return ahead


@native
def _panels(
    out: Array, out_down: int, a: Array, down: int, across: int, b: Array, b_down: int,
    depth: int, cols: Constant, height: Constant, width: Constant, adds: Constant,
    ahead: Array, pace: Constant,
) -> Array:  # fmt: skip
    whole = cols - cols % width
    if whole:
        for j in rolled(0, whole, width):
            ahead = _tile(
                out + j, out_down, a, down, across, b + j, b_down,
                depth, height, width, adds, ahead, pace,
            )  # fmt: skip
    if whole < cols:
        ahead = _tile(
            out + whole, out_down, a, down, across, b + whole, b_down,
            depth, height, cols - whole, adds, ahead, pace,
        )  # fmt: skip
    return ahead


@native
def times_matrix(
    out: Array, a: Array, down: int, b: Array, rows: int, depth: int, cols: Constant,
    height: Constant, width: Constant, ahead: Array, pace: Constant,
) -> None:  # fmt: skip
    whole = rows - rows % height
    for i in rolled(0, whole, height):
        ahead = _panels(
            out + i * cols, cols, a + i * down, down, 1, b, cols,
            depth, cols, height, width, False, ahead, pace,
        )  # fmt: skip
    for i in rolled(whole, rows):
        _panels(
            out + i * cols, cols, a + i * down, down, 1, b, cols,
            depth, cols, 1, width, False, ahead, 0,
        )  # fmt: skip


@native
def _is_mostly_zeros(a: Array, down: int, rows: int, cols: Constant) -> bool:
    L = lanes_of(a)
    counts = splat(real(0), L)
    # A sample is enough, since either way gives the product.
    for i in rolled(min(rows, _SAMPLED_ROWS)):
        for j in rolled(0, cols, L):
            counts += load(a, i * down + j, L, cols - j) != 0
    return sum_of(counts) * _ZEROS_WORTH_SKIPPING <= min(rows, _SAMPLED_ROWS) * cols


@native
def _add_scaled_rows(
    sums: Array, padded: int, a: Array, a_cols: Constant, b: Array, b_cols: Constant
) -> None:
    """The outer product of two rows, for the cells of `a` that are not zero."""
    L = lanes_of(b)
    places, count = scratch(a_cols, 0), 0
    for j in rolled(a_cols):
        places[count] = j
        count += a[j] != 0
    for n in rolled(count):
        target, factor = sums + places[n] * padded, a[places[n]]
        for j in rolled(0, b_cols - b_cols % L, L):
            store(target, j, fma(factor, load(b, j, L), load(target, j, L)))
        for last in unrolled(b_cols - b_cols % L, b_cols, L):
            store(target, last, fma(factor, load(b, last, L, b_cols % L), load(target, last, L)))


@native
def add_cross_product(
    sums: Array, padded: int, a: Array, a_down: int, a_cols: Constant, b: Array, b_down: int,
    b_cols: Constant, rows: int, height: Constant, width: Constant, ahead: Array, pace: Constant,
) -> None:  # fmt: skip
    """Add `t(a) %*% b` to `sums`, whose rows are padded to whole vectors."""
    if a_cols >= _ZEROS_WORTH_SKIPPING and _is_mostly_zeros(a, a_down, rows, a_cols):
        for i in rolled(rows):
            ahead = _fetch(ahead, min(b_cols // 2, _MOST_FETCHED) if pace else 0)
            _add_scaled_rows(sums, padded, a + i * a_down, a_cols, b + i * b_down, b_cols)
        return
    whole = a_cols - a_cols % height
    for i in rolled(0, whole, height):
        ahead = _panels(
            sums + i * padded, padded, a + i, 1, a_down, b, b_down,
            rows, b_cols, height, width, True, ahead, pace,
        )  # fmt: skip
    if whole < a_cols:
        _panels(
            sums + whole * padded, padded, a + whole, 1, a_down, b, b_down,
            rows, b_cols, a_cols - whole, width, True, ahead, pace,
        )  # fmt: skip


@native
def has_nan(cells: Array, count: int) -> bool:
    L = lanes_of(cells)
    found = splat(False, L)
    for at in rolled(0, count - count % L, L):
        found |= load(cells, at, L) != load(cells, at, L)
    rest = load(cells, count - count % L, L, count % L)
    return any_of(found | (rest != rest))
