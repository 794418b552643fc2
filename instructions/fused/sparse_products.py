"""Products of one block of compressed rows, in native code."""

from __future__ import annotations

from ..native.functions import native
from ..native.language import (
    Array,
    Constant,
    fma,
    iota,
    lanes_of,
    load,
    real,
    rolled,
    scratch,
    splat,
    store,
    sum_of,
    unrolled,
    where,
)

#: Rows with fewer cells than this, on average, are short.
SHORT_ROW = 10
_LANES, _WINDOW = 16, 1024


@native
def _dot(first: int, stop: int, columns: Array, values: Array, v: Array) -> float:
    total = 0.0
    for at in rolled(first, stop):
        total += values[at] * v[columns[at]]
    return total


@native
def sparse_times_column(
    out: Array, starts: Array, columns: Array, values: Array, v: Array, rows: int, are_short: bool
) -> None:
    """A wrong guess of where a short row ends costs the processor more than the row. So the terms
    of many rows are formed in one loop, and each row's are then added up under a mask."""
    terms = scratch(_WINDOW + _LANES, real(0))
    i = 0
    while i < rows:
        first = starts[i]
        stop = min(starts[rows], first + _WINDOW)
        if not are_short or starts[i + 1] > stop:
            out[i] = _dot(first, starts[i + 1], columns, values, v)
            i += 1
            continue
        for at in range(first, stop):
            terms[at - first] = values[at] * v[columns[at]]
        while i < rows and starts[i + 1] <= stop:
            row, count = terms + (starts[i] - first), starts[i + 1] - starts[i]
            sums = where(iota(_LANES) < count, load(row, 0, _LANES), 0)
            for at in rolled(_LANES, count, _LANES):
                sums += where(iota(_LANES) < count - at, load(row, at, _LANES), 0)
            out[i] = sum_of(sums)
            i += 1


@native
def sparse_times_matrix(
    out: Array, starts: Array, columns: Array, values: Array, b: Array, rows: int, cols: Constant
) -> None:
    L = lanes_of(values)
    vectors = (cols + L - 1) // L
    sums = scratch(vectors, splat(real(0), L))
    for i in rolled(rows):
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
