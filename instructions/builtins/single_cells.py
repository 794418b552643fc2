"""Reading one cell as a scalar, for the optimiser."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...lang.types import WHOLE_RANGE, Scalar
from ..registry import builtin
from ..selection import Index
from ..session import Session
from ..sparsity import stored_in_row
from ..values import Sparse, Value, is_sparse


@builtin(
    "@cell(matrix X, number|scalars rows, number|scalars cols, boolean signed) -> double",
    reads_cells=False,
)
def matrix_cell(session: Session, X: Any, rows: Any, cols: Any, signed: bool) -> Scalar:
    """`as.scalar(X[rows, cols])`, which with `signed` may be the -0.0 of a dense matrix."""
    is_dense = type(X) is np.ndarray
    if (is_dense or is_sparse(X)) and type(rows) is not tuple and 1 <= rows <= X.shape[0]:
        column = 1 if type(cols) is tuple and X.shape[1] == 1 and cols == WHOLE_RANGE else cols
        if type(column) is not tuple and 1 <= column <= X.shape[1]:
            i, j = int(rows) - 1, int(column) - 1
            cell: float = X.item(i, j) if is_dense else _sparse_cell(X, i, j)
            return cell if signed else cell + 0.0
    return any_cell.kernel(session, X, rows, cols, signed)


def _sparse_cell(S: Sparse, row: int, column: int) -> float:
    stored = stored_in_row(S, row, column, column + 1)
    return float(S.data.item(stored.start)) if stored.start < stored.stop else 0.0


@builtin(
    "@cell(any X, any|scalars rows, any|scalars cols, boolean signed) -> scalar", reads_cells=False
)
def any_cell(session: Session, X: Value, rows: Index, cols: Index, signed: bool) -> Scalar:
    """The same of a frame."""
    return session.call("as.scalar", session.call("[]", X, rows, cols))
