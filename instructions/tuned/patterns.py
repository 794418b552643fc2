"""Lining up the stored cells of two sparse matrices of one shape."""

from __future__ import annotations

import numpy as np

from ..native.functions import native, parts_for
from ..native.language import Array, bits_of, cast, from_bits, rolled
from ..session import Session
from ..sparsity import scipy_sparse
from ..values import Dense, Sparse
from .compressed import Compressed, Pattern, arrays_of, pattern_of, row_share, starts_from

_NANOSECONDS_OF_CELL, _NANOSECONDS_SAVED_ON_CELL = 2, 10
_COUNTS = False


@native
def _unite(part: int, parts: int, rows: int, A: Pattern, B: Pattern, C: Pattern) -> None:
    """Count each row's columns into the next start, or list them from its own."""
    first, last = row_share(part, parts, rows, A.starts)
    for row in rolled(first, last):
        a, a_stop, b, b_stop = A.starts[row], A.starts[row + 1], B.starts[row], B.starts[row + 1]
        at = 0 if _COUNTS else C.starts[row]
        while a < a_stop and b < b_stop:
            left, right = A.columns[a], B.columns[b]
            if not _COUNTS:
                C.columns[at] = min(left, right)
            a, b, at = a + (left <= right), b + (right <= left), at + 1
        if _COUNTS:
            C.starts[row + 1] = at + a_stop - a + b_stop - b
        else:
            for rest in rolled(a, a_stop):
                C.columns[at + rest - a] = A.columns[rest]
            for rest in rolled(b, b_stop):
                C.columns[at + rest - b] = B.columns[rest]


@native
def _look_up(part: int, parts: int, rows: int, A: Pattern, B: Compressed, found: Array) -> None:
    first, last = row_share(part, parts, rows, A.starts)
    for row in rolled(first, last):
        a, a_stop, b, b_stop = A.starts[row], A.starts[row + 1], B.starts[row], B.starts[row + 1]
        while a < a_stop and b < b_stop:
            left, right, bits = A.columns[a], B.columns[b], bits_of(B.values[b])
            # A choice between floats would be a branch, which nothing could foresee.
            found[a] = from_bits(cast(bits & -int(left == right), bits))
            a, b = a + (left <= right), b + (right <= left)


def union(session: Session, A: Sparse, B: Sparse) -> Sparse | None:
    """A matrix that stores a cell wherever either does."""
    cells, rows = A.nnz + B.nnz, A.shape[0]
    if not session.native.pays(_unite, cells * _NANOSECONDS_SAVED_ON_CELL):
        return None
    run = session.threads, parts_for(cells * _NANOSECONDS_OF_CELL)
    operands, counts = (rows, *pattern_of(A), *pattern_of(B)), np.zeros(rows + 1, np.int64)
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
    operands = S.shape[0], *pattern_of(pattern), *arrays_of(S), found
    _look_up.parallel(session.threads, parts, *operands)
    return found
