"""When a matrix is kept sparse, and the ways between the two forms."""

from __future__ import annotations

import copy
from bisect import bisect_left
from typing import Any

import numpy as np

from ..lang.types import Shape
from .host_memory import require_matrix
from .values import Dense, Matrix, Sparse, is_sparse

# Above this share of non-zeros, dense kernels win although they touch every cell.
DENSEST = 0.1
# Below this many cells, SciPy's cost for a call outweighs what it saves.
FEWEST_CELLS = 16384
# A dense row up to this width is read as quickly as a sparse one, unless that is empty. So such
# a matrix is dense until its memory matters.
NARROW, _MOST_NARROW_CELLS = 16, 2**23


def scipy_sparse() -> Any:
    import scipy.sparse

    return scipy.sparse


def worth_sparse(rows: int, cols: int, non_zeros: float) -> bool:
    cells = rows * cols
    if cols <= NARROW and cells <= _MOST_NARROW_CELLS and 2 * non_zeros > rows:
        return False
    return cols > 1 and cells >= FEWEST_CELLS and non_zeros <= DENSEST * cells


def dense(X: Matrix) -> Dense:
    if not is_sparse(X):
        return X
    require_matrix(*X.shape, itemsize=X.dtype.itemsize, was_sparse=True)
    return X.toarray()


def csr(X: Matrix) -> Sparse:
    """Any matrix in compressed rows, sharing memory with it if it is so already."""
    array = scipy_sparse().csr_array
    return X if type(X) is array else array(X)


def settle(made: Matrix) -> Matrix:
    """A kernel's new matrix in the form that scripts hold.

    That is dense unless sparse is worth it, and else compressed rows that are sorted and have
    no repeated cell and no stored zero. `made` may be changed, unless it is in that form.
    """
    if isinstance(made, np.ndarray):
        return made
    S = csr(made)
    S.sum_duplicates()
    if not S.data.all():
        S.eliminate_zeros()
    return _in_best_form(S)


def _in_best_form(S: Sparse) -> Matrix:
    return S if worth_sparse(S.shape[0], S.shape[1], S.nnz) else dense(S)


def with_values(S: Sparse, values: Dense) -> Matrix:
    """The matrix that has `values` where `S` has its non-zeros."""
    if not values.all():
        # Dropping new zeros rewrites the indices, which `S` still needs.
        return from_rows(S.shape, values.copy(), S.indices.copy(), S.indptr.copy())
    made = copy.copy(S)
    made.data = values
    return _in_best_form(made)


def from_rows(shape: Shape, values: Dense, columns: Dense, starts: Dense) -> Matrix:
    """The matrix of new compressed rows that are sorted and repeat no cell."""
    made = scipy_sparse().csr_array((values, columns, starts), shape)
    made.has_canonical_format = True
    return settle(made)


def stored_in_row(S: Sparse, row: int, start: int, stop: int) -> slice:
    """Which of the stored cells lie in this row and these columns, from 0. SciPy is slow to say."""
    columns, first, last = S.indices, S.indptr.item(row), S.indptr.item(row + 1)
    first = bisect_left(columns, start, first, last)
    return slice(first, bisect_left(columns, stop, first, last))


def row_numbers(S: Sparse) -> Dense:
    """The row of each stored cell, from 0."""
    return np.repeat(np.arange(S.shape[0], dtype=S.indices.dtype), np.diff(S.indptr))


def used_columns(S: Sparse) -> Dense:
    """The columns that have a stored cell, from 0."""
    if S.shape[1] > S.nnz:
        return np.unique(S.indices)
    return np.flatnonzero(np.bincount(S.indices))


def all_finite(X: Matrix) -> bool:
    """Whether zeros may be skipped beside `X`: zero times NaN or infinity is NaN."""
    cells = X.data if is_sparse(X) else X
    return bool(np.isfinite(cells.sum()) or np.isfinite(cells).all())
