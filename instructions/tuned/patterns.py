"""Lining up the stored cells of two sparse matrices of one shape."""

from __future__ import annotations

import numpy as np

from ..native.functions import native, parts_for
from ..native.language import Array, bits_of, cast, from_bits, rolled
from ..session import Session
from ..sparsity import scipy_sparse
from ..values import Dense, Sparse
from .compressed import arrays_of, row_share, starts_from

_NANOSECONDS_OF_CELL, _NANOSECONDS_SAVED_ON_CELL = 2, 10
_COUNTS = False


@native
def _unite(
    part: int,
    parts: int,
    rows: int,
    a_columns: Array,
    a_starts: Array,
    b_columns: Array,
    b_starts: Array,
    columns: Array,
    starts: Array,
) -> None:
    """Count each row's columns into the next start, or list them from its own."""
    first, last = row_share(part, parts, rows, a_starts)
    for row in rolled(first, last):
        a, a_stop, b, b_stop = a_starts[row], a_starts[row + 1], b_starts[row], b_starts[row + 1]
        at = 0 if _COUNTS else starts[row]
        while a < a_stop and b < b_stop:
            left, right = a_columns[a], b_columns[b]
            if not _COUNTS:
                columns[at] = min(left, right)
            a, b, at = a + (left <= right), b + (right <= left), at + 1
        if _COUNTS:
            starts[row + 1] = at + a_stop - a + b_stop - b
        else:
            for rest in rolled(a, a_stop):
                columns[at + rest - a] = a_columns[rest]
            for rest in rolled(b, b_stop):
                columns[at + rest - b] = b_columns[rest]


@native
def _look_up(
    part: int,
    parts: int,
    rows: int,
    wanted: Array,
    wanted_starts: Array,
    values: Array,
    columns: Array,
    starts: Array,
    found: Array,
) -> None:
    first, last = row_share(part, parts, rows, wanted_starts)
    for row in rolled(first, last):
        a, a_stop, b, b_stop = (
            wanted_starts[row],
            wanted_starts[row + 1],
            starts[row],
            starts[row + 1],
        )
        while a < a_stop and b < b_stop:
            left, right, bits = wanted[a], columns[b], bits_of(values[b])
            # A choice between floats would be a branch, which nothing could foresee.
            found[a] = from_bits(cast(bits & -int(left == right), bits))
            a, b = a + (left <= right), b + (right <= left)


def union(session: Session, A: Sparse, B: Sparse) -> Sparse | None:
    """A matrix that stores a cell wherever either does."""
    cells, rows = A.nnz + B.nnz, A.shape[0]
    if not session.native.pays(_unite, cells * _NANOSECONDS_SAVED_ON_CELL):
        return None
    run = session.threads, parts_for(cells * _NANOSECONDS_OF_CELL)
    operands, counts = (rows, *arrays_of(A)[1:], *arrays_of(B)[1:]), np.zeros(rows + 1, np.int64)
    _unite.where(_COUNTS=True).parallel(*run, *operands, counts, counts)
    starts = starts_from(counts)
    columns = np.empty(starts[-1], starts.dtype)
    _unite.parallel(*run, *operands, columns, starts)
    return scipy_sparse().csr_array((np.ones(len(columns), np.int8), columns, starts), A.shape)


def cells_at(session: Session, pattern: Sparse, S: Sparse) -> Dense | None:
    """The cells of S where the pattern stores one."""
    cells = pattern.nnz + S.nnz
    if not session.native.pays(_look_up, cells * _NANOSECONDS_SAVED_ON_CELL):
        return None
    found, parts = np.zeros(pattern.nnz, S.dtype), parts_for(cells * _NANOSECONDS_OF_CELL)
    operands = S.shape[0], *arrays_of(pattern)[1:], *arrays_of(S), found
    _look_up.parallel(session.threads, parts, *operands)
    return found
