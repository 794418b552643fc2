"""Cell-wise functions on sparse matrices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .session import Session
from .shapes import broadcast
from .sparsity import all_finite, dense, row_numbers, scipy_sparse, with_values
from .tuned import patterns
from .values import Dense, Matrix, Sparse, is_sparse


def sparse_cellwise(
    session: Session, function: Callable[..., Any], operands: Sequence[Any]
) -> Matrix:
    """`function` at the non-zeros alone, or `NotImplemented` if it is not zero elsewhere."""
    shape = broadcast(*operands)
    operands = [dense(X) if is_sparse(X) and X.shape != shape else X for X in operands]
    sparse = [X for X in operands if is_sparse(X)]
    if not sparse or not _keeps_zeros(function, operands):
        return NotImplemented
    if function is np.multiply and len(sparse) == 2 and all(map(all_finite, sparse)):
        pattern = min(sparse, key=lambda S: S.nnz)
    else:
        pattern = _union(session, sparse)
    values = function(*(cells_at(session, pattern, X) for X in operands))
    return with_values(pattern, values.astype(sparse[0].dtype, copy=False))


def _keeps_zeros(function: Callable[..., Any], operands: Sequence[Any]) -> bool:
    others = [X for X in operands if type(X) is np.ndarray]
    if function is np.multiply and others:
        return all_finite(others[0])
    if len({X.shape for X in others if X.size > 1}) > 1:
        return False  # a row beside a column would stretch to the dense size
    zero = np.zeros((1, 1))
    return not np.any(function(*(zero if is_sparse(X) else X for X in operands)))


def _same_pattern(A: Sparse, B: Sparse) -> bool:
    pairs = (A.indptr, B.indptr), (A.indices, B.indices)
    return all(a is b or np.array_equal(a, b) for a, b in pairs)


def _marked(S: Sparse, mark: int) -> Sparse:
    return scipy_sparse().csr_array((np.full(S.nnz, mark, np.int8), S.indices, S.indptr), S.shape)


def _union(session: Session, matrices: Sequence[Sparse]) -> Sparse:
    pattern = matrices[0]
    for S in matrices[1:]:
        if not _same_pattern(pattern, S):
            united = patterns.union(session, pattern, S)
            pattern = _marked(pattern, 1) + _marked(S, 1) if united is None else united
    return pattern


def cells_at(session: Session, pattern: Sparse, X: Matrix | float) -> Dense | float:
    """The cells of `X`, stretched to the pattern's shape, where the pattern has non-zeros."""
    if isinstance(X, float):
        return X
    if is_sparse(X) and X.shape == pattern.shape:
        if _same_pattern(pattern, X):
            return X.data
        if (found := patterns.cells_at(session, pattern, X)) is not None:
            return found
        marks = (_marked(pattern, 1) + _marked(X, 2)).data
        values = np.zeros(pattern.nnz, X.dtype)
        values[marks[marks != 2] == 3] = X.data[marks[marks != 1] == 3]
        return values
    X = dense(X)
    if X.size == 1:
        return np.broadcast_to(X[0], pattern.nnz)
    if X.shape[1] == 1:
        return np.repeat(X, np.diff(pattern.indptr))
    return X.take(pattern.indices) if len(X) == 1 else X[row_numbers(pattern), pattern.indices]
