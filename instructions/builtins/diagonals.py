"""The diagonal of a matrix, and the triangles on either side of it."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...lang.errors import Fault
from ...lang.types import Shape, size_text
from ..allocation import from_cells, require_room
from ..registry import builtin
from ..shapes import Shaped
from ..sparsity import row_numbers, with_values, worth_sparse
from ..values import Dense, Matrix, Sparse

# A smaller diagonal matrix is usually added to a dense one, and not worth loading SciPy for.
_LARGEST_DENSE_DIAGONAL = 1024


def is_sparse_diagonal(size: int) -> bool:
    return size > _LARGEST_DENSE_DIAGONAL and worth_sparse(size, size, size)


def _diag_shape(X: Shaped) -> Shape:
    rows, cols = X.shape
    if cols not in (1, rows):
        raise Fault(
            f"diag needs a column or a square matrix, but is given a {size_text(X.shape)} matrix",
            "turn a row into a column with t()" if rows == 1 else None,
        )
    return rows, rows if cols == 1 else 1


@builtin(
    "diag(matrix X) -> matrix",
    shape=_diag_shape,
    fresh=True,
    example="diag(x)",
    gradient="dX = diag(g)",
)
def diag(X: Dense) -> Matrix:
    """The square matrix with a column on its diagonal, or the diagonal of a square matrix."""
    size = len(X)
    if X.shape[1] != 1:
        return X.diagonal().copy()[:, None]
    if is_sparse_diagonal(size):
        return from_cells((size, size), np.arange(size), np.arange(size), X[:, 0])
    require_room(np, (size, size), X.dtype)
    return np.diag(X[:, 0])


@diag.sparse
def _(X: Sparse) -> Dense:
    return X.diagonal()[:, None]


def _declare_triangle(side: str, where: str) -> None:
    def inside(rows: Dense, cols: Dense, diagonal: bool) -> Dense:
        far, near = (rows, cols) if side == "lower" else (cols, rows)
        return far >= near if diagonal else far > near

    @builtin(
        f"{side}.tri(matrix target, boolean diag = FALSE, boolean values = FALSE) -> matrix",
        doc=f"Ones {where} the diagonal, or with `values` the cells there, and zeros elsewhere. "
        "With `diag` the diagonal is included.",
        shape=lambda target: target.shape,
        fresh=True,
        example=f"{side}.tri(target=X, diag=TRUE, values=TRUE)",
        gradient=f"if (values) dtarget = {side}.tri(g, diag, TRUE) else dtarget = zeros_like(g)",
    )
    def triangle(xp: Any, target: Dense, diagonal: bool, values: bool) -> Dense:
        mask = inside(xp.arange(len(target))[:, None], xp.arange(target.shape[1]), diagonal)
        return xp.where(mask, target, target.dtype.type(0)) if values else mask

    @triangle.sparse
    def _(target: Sparse, diagonal: bool, values: bool) -> Matrix:
        if not values:
            return NotImplemented
        kept = inside(row_numbers(target), target.indices, diagonal)
        return with_values(target, np.where(kept, target.data, 0))


_declare_triangle("lower", "below")
_declare_triangle("upper", "above")
