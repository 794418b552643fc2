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


@native
def _fetch(ahead: Array, pace: Constant) -> Array:
    for at in unrolled(0, pace, _BITS_OF_LINE // width_of(ahead)):
        prefetch(ahead, at)
    return ahead + pace


@native
def _dots(
    out: Array, a: Array, down: int, v: Array, cols: Constant, height: Constant,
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
    for last in unrolled(cols - cols % L, cols, L):
        ahead = _fetch(ahead, pace)
        for i in unrolled(height):
            cells = load(a, i * down + last, L, cols % L)
            sums[i] = fma(cells, load(v, last, L, cols % L), sums[i])
    for i in unrolled(height):
        out[i] = sum_of(sums[i])
    return ahead


@native
def times_column(
    out: Array, a: Array, down: int, v: Array, rows: int, cols: Constant,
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
def add_cross_product(
    sums: Array, padded: int, a: Array, a_down: int, a_cols: Constant, b: Array, b_down: int,
    b_cols: Constant, rows: int, height: Constant, width: Constant, ahead: Array, pace: Constant,
) -> None:  # fmt: skip
    """Add `t(a) %*% b` to `sums`, whose rows are padded to whole vectors."""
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


@native(reorders=True)
def sparse_times(
    out: Array, starts: Array, columns: Array, values: Array, b: Array, rows: int, cols: Constant
) -> None:
    L = lanes_of(values)
    vectors = (cols + L - 1) // L
    sums = scratch(vectors, splat(real(0), L))
    for i in rolled(rows):
        if cols == 1:
            total = real(0)
            for at in rolled(starts[i], starts[i + 1]):
                total += values[at] * b[columns[at]]
            out[i] = total
            continue
        for n in unrolled(vectors):
            sums[n] = 0
        for at in rolled(starts[i], starts[i + 1]):
            for n in unrolled(vectors):
                cells = load(b, columns[at] * cols + n * L, L, cols - n * L)
                sums[n] = fma(values[at], cells, sums[n])
        for n in unrolled(vectors):
            store(out, i * cols + n * L, sums[n], cols - n * L)


@native
def add_sparse_cross_product(
    sums: Array, padded: Constant, starts: Array, columns: Array, values: Array,
    b: Array, b_down: int, rows: int, cols: Constant,
) -> None:  # fmt: skip
    L = lanes_of(sums)
    row = scratch(max(padded // L, 1), splat(real(0), L))
    for i in rolled(rows):
        factor = b[i * b_down]
        for n in unrolled(padded // L):
            row[n] = load(b, i * b_down + n * L, L, cols - n * L)
        for at in rolled(starts[i], starts[i + 1]):
            target, value = sums + columns[at] * padded, values[at]
            if cols == 1:
                target[0] = fma(value, factor, target[0])
            for n in unrolled(padded // L):
                store(target, n * L, fma(value, row[n], load(target, n * L, L)))


@native
def has_nan(cells: Array, count: int) -> bool:
    L = lanes_of(cells)
    found = splat(False, L)
    for at in rolled(0, count - count % L, L):
        found |= load(cells, at, L) != load(cells, at, L)
    rest = load(cells, count - count % L, L, count % L)
    return any_of(found | (rest != rest))
