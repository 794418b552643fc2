"""Aggregates of dense and sparse matrices, over all cells or along an axis.

`axis` is NumPy's: 0 gives a value for each column, 1 for each row, and None one for the whole.
Results are flat. A sparse matrix's zeros count like any other cell, and it never goes dense.
"""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np

from .sparsity import row_numbers
from .values import Dense, Matrix, Sparse, is_sparse

Axis: TypeAlias = int | None

# NumPy starts its inner loop afresh for each row, which is most of the cost of short rows.
_SHORT_ROW = 32
_MANY_ROWS = 256
_CELLS_IN_CACHE = 2**15
# With a few more bits, a sum nearly always rounds as SystemDS's compensated one does, whatever the
# order of its terms. Scores that should tie then do, and a decision tree makes the same splits.
# Only x86 has such a type in hardware, and it is too slow for large matrices.
_WIDE = np.longdouble if np.finfo(np.longdouble).nmant == 63 else np.float64
MOST_CELLS_ADDED_WIDE = 2**13
# NumPy adds terms that are not adjacent one by one. Of a million in single precision, that would
# leave two right digits.
_LONGEST_SINGLE_RUN = 2**13


def cells_per_result(X: Matrix, axis: Axis) -> int:
    return X.shape[0] * X.shape[1] if axis is None else X.shape[axis]


def total(xp: Any, X: Matrix, axis: Axis) -> Any:
    if is_sparse(X):
        return _sum_of_stored(X, X.data, axis)
    if xp is np and X.size <= MOST_CELLS_ADDED_WIDE:
        return np.add.reduce(X, axis, _WIDE).astype(X.dtype)
    if xp is np and axis is not None and X.itemsize < 8 and X.shape[axis] > _LONGEST_SINGLE_RUN:
        return _long_sums(X.T if axis else X)
    if axis is not None and (_has_short_rows(xp, X) or _has_short_columns(xp, X)):
        return np.einsum("ij->i" if axis else "ij->j", X)
    return X.sum(axis=axis)


def _long_sums(X: Dense) -> Dense:
    """Of each column in single precision: pairwise, or in runs whose sums are added as doubles."""
    if X.strides[0] == X.itemsize:
        return X.sum(axis=0)
    runs = (X[top : top + _LONGEST_SINGLE_RUN] for top in range(0, len(X), _LONGEST_SINGLE_RUN))
    return np.sum([total(np, run, 0) for run in runs], 0, np.float64).astype(X.dtype)


def mean(xp: Any, X: Matrix, axis: Axis) -> Any:
    return total(xp, X, axis) / cells_per_result(X, axis)


def product(xp: Any, X: Matrix, axis: Axis) -> Any:
    """Zero if any cell is, even beside NaN or after the others have overflowed."""
    if is_sparse(X):
        stored = _fold_stored(np.multiply, X, X.data, axis, 1.0)
        return np.where(_zeros(X, axis) > 0, 0.0, stored)
    return xp.where((X == 0).any(axis=axis), X.dtype.type(0), X.prod(axis=axis))


def largest(xp: Any, X: Matrix, axis: Axis) -> Any:
    return _extreme(xp, X, axis, np.maximum, -np.inf)


def smallest(xp: Any, X: Matrix, axis: Axis) -> Any:
    return _extreme(xp, X, axis, np.minimum, np.inf)


def variance(xp: Any, X: Matrix, axis: Axis) -> Any:
    """With divisor n - 1, from two passes so that a large mean costs no digits."""
    centre = mean(xp, X, axis)
    if is_sparse(X):
        offsets = X.data - (centre if axis is None else centre[_lines(X, axis)])
        squares = _sum_of_stored(X, offsets * offsets, axis)
        squares = squares + _zeros(X, axis) * centre * centre
    elif xp is np and X.size > _CELLS_IN_CACHE:
        squares = _squares_by_slabs(X, centre, axis)
    else:
        offsets = X - (centre[:, None] if axis == 1 else centre)
        offsets *= offsets
        squares = total(xp, offsets, axis)
    count = cells_per_result(X, axis)
    return squares / (count - 1 if count > 1 else count)


def _squares_by_slabs(X: Dense, centre: Any, axis: Axis) -> Any:
    """The sums of the squared offsets from the centre, which never leave the cache."""
    if X.flags.f_contiguous and X.shape[1] > 1:
        X, axis = X.T, None if axis is None else 1 - axis
    step = max(1, _CELLS_IN_CACHE // X.shape[1])
    kept = {None: "", 0: "j", 1: "i"}[axis]
    sums = np.zeros(() if axis is None else X.shape[1 - axis])
    for top in range(0, len(X), step):
        rows = slice(top, top + step)
        offsets = X[rows] - (centre[rows, None] if axis == 1 else centre)
        sums[rows if axis == 1 else ...] += np.einsum(
            f"ij,ij->{kept}", offsets, offsets, dtype=float
        )
    return sums.astype(X.dtype)[()]


def deviation(xp: Any, X: Matrix, axis: Axis) -> Any:
    return xp.sqrt(variance(xp, X, axis))


def column_of_extreme(xp: Any, X: Dense, *, of_largest: bool) -> Dense:
    """For each row, the last column (from 1) with its extreme. A row of NaN gives 1."""
    if xp is not np:
        return _column_beside_nan(xp, X, of_largest)
    backwards = X[:, ::-1]
    found = X.shape[1] - (backwards.argmax(axis=1) if of_largest else backwards.argmin(axis=1))
    if len(X) == 1 and not math.isnan(X[0, found[0] - 1]):
        return found
    misled = np.isnan(X[np.arange(len(X)), found - 1])
    if misled.any():
        found[misled] = _column_beside_nan(np, X[misled], of_largest)
    return found


def sparse_column_of_extreme(S: Sparse, *, of_largest: bool) -> Dense:
    values = S.data if of_largest else -S.data
    rows = row_numbers(S)
    best = _fold_stored(np.fmax, S, values, 1, -np.inf)
    column = _fold_stored(np.maximum, S, (S.indices + 1.0) * (values == best[rows]), 1, 0.0)
    # The last zero of a row lies just before the unbroken run of stored cells that ends the row.
    in_last_run = S.shape[1] - S.indices == S.indptr[1:][rows] - np.arange(S.nnz)
    last_zero = S.shape[1] - np.bincount(rows[in_last_run], minlength=S.shape[0])
    return np.where((last_zero > 0) & ~(best > 0), last_zero, np.maximum(column, 1))


def _column_beside_nan(xp: Any, X: Dense, of_largest: bool) -> Dense:
    values = X if of_largest else -X
    best = xp.fmax(values, -np.inf).max(axis=1, keepdims=True)
    return ((values == best) * xp.arange(1, X.shape[1] + 1)).max(axis=1).clip(1, None)


def _has_short_rows(xp: Any, X: Dense) -> bool:
    return xp is np and len(X) >= _MANY_ROWS and 1 < X.shape[1] <= _SHORT_ROW


def _has_short_columns(xp: Any, X: Dense) -> bool:
    return xp is np and X.flags.f_contiguous and _has_short_rows(xp, X.T)


def _extreme(xp: Any, X: Matrix, axis: Axis, pick: np.ufunc, neutral: float) -> Any:
    if is_sparse(X):
        stored = _fold_stored(pick, X, X.data, axis, neutral)
        return np.where(_zeros(X, axis) > 0, pick(stored, 0.0), stored)
    if X.size == 0:
        return xp.full(() if axis is None else X.shape[1 - axis], neutral)
    if axis is not None and _has_short_columns(xp, X):
        return _extreme(xp, X.T, 1 - axis, pick, neutral)
    if axis is not None and _has_short_rows(xp, X):
        step = _CELLS_IN_CACHE // X.shape[1]
        slabs = (np.asfortranarray(X[top : top + step]) for top in range(0, len(X), step))
        picked = [pick.reduce(slab, axis) for slab in slabs]
        return np.concatenate(picked) if axis else pick.reduce(picked)
    return X.max(axis=axis) if pick is np.maximum else X.min(axis=axis)


def _lines(S: Sparse, axis: int) -> Dense:
    """For each stored cell, the result that it belongs to."""
    return row_numbers(S) if axis else S.indices


def _zeros(S: Sparse, axis: Axis) -> Any:
    if axis is None:
        return cells_per_result(S, axis) - S.nnz
    stored = np.diff(S.indptr) if axis else np.bincount(S.indices, minlength=S.shape[1])
    return S.shape[axis] - stored


def _sum_of_stored(S: Sparse, values: Dense, axis: Axis) -> Any:
    """Only a column's terms are added one by one, which single precision does not bear."""
    terms = values.astype(np.float64, copy=False) if axis == 0 else values
    return _fold_stored(np.add, S, terms, axis, 0.0).astype(values.dtype, copy=False)


def _fold_stored(fold: np.ufunc, S: Sparse, values: Dense, axis: Axis, neutral: float) -> Any:
    """Fold `values`, of which there is one for each stored cell."""
    if axis is None:
        return fold.reduce(values, initial=neutral)
    result = np.full(S.shape[1 - axis], neutral, values.dtype)
    if axis == 0:
        fold.at(result, S.indices, values)
    else:
        used = np.flatnonzero(np.diff(S.indptr))
        result[used] = fold.reduceat(values, S.indptr[used])
    return result
