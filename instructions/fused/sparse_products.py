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
    sum_of,
    where,
)
from ..tuned.compressed import Compressed, Panel, gather_rows, row_times_column, scatter_row
from ..tuned.tiles import Rows

#: Rows with fewer cells than this, on average, are short.
SHORT_ROW = 10
_LANES, _WINDOW = 16, 1024


@native
def sparse_times_column(out: Array, S: Compressed, v: Array, rows: int, are_short: bool) -> None:
    """A wrong guess of where a short row ends costs the processor more than the row. So the terms
    of many rows are formed in one loop, and each row's are then added up under a mask."""
    terms, starts = scratch(_WINDOW + _LANES, real(0)), S.starts
    i = 0
    while i < rows:
        first = starts[i]
        stop = min(starts[rows], first + _WINDOW)
        if not are_short or starts[i + 1] > stop:
            out[i] = row_times_column(S, i, v)
            i += 1
            continue
        for at in range(first, stop):
            terms[at - first] = S.values[at] * v[S.columns[at]]
        while i < rows and starts[i + 1] <= stop:
            row, count = terms + (starts[i] - first), starts[i + 1] - starts[i]
            sums = where(iota(_LANES) < count, load(row, 0, _LANES), 0)
            for at in rolled(_LANES, count, _LANES):
                sums += where(iota(_LANES) < count - at, load(row, at, _LANES), 0)
            out[i] = sum_of(sums)
            i += 1


@native
def sparse_times_matrix(out: Array, S: Compressed, b: Array, rows: int, cols: Constant) -> None:
    panel = Panel((cols + lanes_of(b) - 1) // lanes_of(b), cols)
    for i in rolled(rows):
        gather_rows(S, S.starts[i], S.starts[i + 1], Rows(b, cols), panel, out + i * cols)


@native
def add_sparse_cross_product(
    sums: Array, padded: Constant, S: Compressed, B: Rows, rows: int, cols: Constant
) -> None:
    for i in rolled(rows):
        b = B.cells + i * B.down
        if cols > 1:
            scatter_row(S, i, b, Panel(padded // lanes_of(sums), cols), Rows(sums, padded))
        else:
            factor = b[0]
            for at in rolled(S.starts[i], S.starts[i + 1]):
                total = sums + S.columns[at]
                total[0] = fma(S.values[at], factor, total[0])
