"""What the kernels on compressed rows share."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..allocation import LONGEST_SIDE
from ..native.functions import native
from ..native.language import (
    Array,
    Constant,
    MaybeConstant,
    fma,
    lanes_of,
    load,
    registers,
    rolled,
    store,
    unrolled,
)
from ..values import Dense, Sparse
from .tiles import Rows, store_some


class Compressed(NamedTuple):
    """The stored values, their columns, and where each row starts among them."""

    values: Array
    columns: Array
    starts: Array


class Pattern(NamedTuple):
    """The same without the values."""

    columns: Array
    starts: Array


class Panel(NamedTuple):
    """Adjacent columns of a dense matrix. Only the last of their vectors may be partly filled."""

    vectors: Constant
    cols: MaybeConstant


def arrays_of(S: Sparse) -> Compressed:
    contiguous = np.ascontiguousarray
    return Compressed(contiguous(S.data), contiguous(S.indices), contiguous(S.indptr))


def pattern_of(S: Sparse) -> Pattern:
    return Pattern(np.ascontiguousarray(S.indices), np.ascontiguousarray(S.indptr))


def starts_from(counts: Dense) -> Dense:
    """Where rows start, in the narrowest type that SciPy takes, from 0 and each row's count."""
    starts = np.cumsum(counts, dtype=np.int64)
    return starts.astype(np.int32) if starts[-1] <= LONGEST_SIDE else starts


@native
def _row_at(work: int, rows: int, starts: Array) -> int:
    low, high = 0, rows
    while low < high:
        middle = (low + high) // 2
        if starts[middle] + middle < work:
            low = middle + 1
        else:
            high = middle
    return low


@native
def row_share(part: int, parts: int, rows: int, starts: Array) -> tuple[int, int]:
    """A part's rows. Parts have about equally many rows and stored cells together."""
    work = starts[rows] + rows
    first = _row_at(work * part // parts, rows, starts)
    return first, _row_at(work * (part + 1) // parts, rows, starts)


@native
def row_times_column(S: Compressed, row: int, x: Array) -> float:
    total = 0.0
    for at in rolled(S.starts[row], S.starts[row + 1]):
        total += S.values[at] * x[S.columns[at]]
    return total


@native
def gather_rows(S: Compressed, first: int, stop: int, D: Rows, panel: Panel, y: Array) -> None:
    """Set y to the sum of some stored cells, each times the row of D that its column names."""
    step, sums = lanes_of(y), registers(panel.vectors, y)
    for at in rolled(first, stop):
        row = D.cells + S.columns[at] * D.down
        for j in unrolled(panel.vectors):
            wanted = panel.cols - j * step if j == panel.vectors - 1 else step
            sums[j] = fma(S.values[at], load(row, j * step, step, wanted), sums[j])
    for j in unrolled(panel.vectors):
        store_some(y, j * step, sums[j], panel.cols - j * step)


@native
def scatter_row(S: Compressed, row: int, d: Array, panel: Panel, Y: Rows) -> None:
    """Add d times each stored cell of a row to the row of Y that its column names. Y is padded."""
    step, factors = lanes_of(Y.cells), registers(panel.vectors, Y.cells)
    for j in unrolled(panel.vectors):
        factors[j] = load(d, j * step, step, panel.cols - j * step)
    for at in rolled(S.starts[row], S.starts[row + 1]):
        value, y = S.values[at], Y.cells + S.columns[at] * Y.down
        for j in unrolled(panel.vectors):
            store(y, j * step, fma(value, factors[j], load(y, j * step, step)))
