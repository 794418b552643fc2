"""Contingency tables that are dense, or that have at most one cell a row, as one-hot codes do."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..allocation import LONGEST_SIDE, checked_shape, require_sparse
from ..host_memory import require_matrix
from ..native.functions import native
from ..native.language import Array, rolled
from ..session import Session
from ..sparsity import from_rows, worth_sparse
from ..values import Dense, Matrix
from .compressed import Compressed

_NANOSECONDS_SAVED_ON_CALL, _NANOSECONDS_SAVED_ON_PAIR = 30_000, 12


class _Pairs(NamedTuple):
    """A step is 0 where one number stands for all."""

    total: int
    A: Array
    B: Array
    b_step: int
    weights: Array
    w_step: int


@native
def _pair(pairs: _Pairs, at: int) -> tuple[float, float, float]:
    return pairs.A[at], pairs.B[at * pairs.b_step], pairs.weights[at * pairs.w_step]


@native
def _survey(pairs: _Pairs, found: Array) -> bool:
    """Whether all are plain indices and numbers. If so, `found` gets the largest indices, and
    whether the rows rise."""
    last_row, last_col, rises = 0, 0, True
    for at in rolled(pairs.total):
        row, col, weight = _pair(pairs, at)
        if not (1 <= row < LONGEST_SIDE and 1 <= col < LONGEST_SIDE and weight == weight):
            return False
        rises &= int(row) > last_row
        last_row, last_col = max(last_row, int(row)), max(last_col, int(col))
    found[0], found[1], found[2] = last_row, last_col, rises
    return True


@native
def _cell(pairs: _Pairs, at: int) -> tuple[int, int, float]:
    """A pair's row and column from 0, and its weight."""
    row, col, weight = _pair(pairs, at)
    return int(row) - 1, int(col) - 1, weight


@native
def _add_up(pairs: _Pairs, rows: int, cols: int, sums: Array) -> None:
    for at in rolled(pairs.total):
        row, col, weight = _cell(pairs, at)
        if row < rows and col < cols:
            sums[row * cols + col] += weight


@native
def _compress(pairs: _Pairs, rows: int, cols: int, S: Compressed) -> int:
    stored, started = 0, 0
    for at in rolled(pairs.total):
        row, col, weight = _cell(pairs, at)
        if row < rows and col < cols and weight != 0:
            while started <= row:
                S.starts[started], started = stored, started + 1
            S.values[stored], S.columns[stored], stored = weight, col, stored + 1
    for row in range(started, rows + 1):
        S.starts[row] = stored
    return stored


def table(
    session: Session, A: Dense, B: Dense | float, weights: Dense | float, rows: int, cols: int
) -> Matrix | None:
    """With a size of -1, the largest indices set the shape."""
    saved = _NANOSECONDS_SAVED_ON_CALL + A.size * _NANOSECONDS_SAVED_ON_PAIR
    if not 0 < A.size <= LONGEST_SIDE or not session.native.pays(_survey, saved):
        return None
    pairs = _Pairs(A.size, A.ravel(), *_stepped(B), *_stepped(weights))
    if not _survey(*pairs, found := np.empty(3, np.int64)):
        return None
    last_row, last_col, rises = found.tolist()
    shape = checked_shape("table", *((last_row, last_col) if -1 in (rows, cols) else (rows, cols)))
    if not worth_sparse(*shape, A.size):
        require_matrix(*shape)
        _add_up(*pairs, *shape, sums := np.zeros(shape))
        return sums
    if not rises:
        return None
    require_sparse(shape, A.size)
    values, columns = np.empty(A.size, A.dtype), np.empty(A.size, np.int32)
    stored = _compress(*pairs, *shape, values, columns, starts := np.empty(shape[0] + 1, np.int32))
    return from_rows(shape, values[:stored], columns[:stored], starts)


def _stepped(cells: Dense | float) -> tuple[Dense, int]:
    """The cells row by row, and the step from one to the next, which is 0 for a number."""
    return (cells.ravel(), 1) if isinstance(cells, np.ndarray) else (np.array([cells]), 0)
