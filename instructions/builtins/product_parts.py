"""Aggregates and masked cells of a product, which the optimiser asks for so as not to form it."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...lang.types import FEWEST_CELLS_TO_MASK, Shape
from ..registry import builtin
from ..session import Session
from ..sparse_cells import cells_at
from ..sparsity import all_finite, csr, dense, row_numbers, with_values
from ..tuned import sparse_products
from ..values import Dense, Matrix, is_sparse
from .products import FACTORS, product_shape

_CELLS_IN_CACHE = 2**16


@builtin(
    f"@aggregate_product(string name, {FACTORS}) -> matrix|double",
    shape=product_shape,
    fresh=True,
    reads_cells=False,
)
def aggregate_product(
    session: Session, name: str, A: Matrix, B: Matrix, transpose_a: bool, transpose_b: bool
) -> Matrix | float:
    """`sum`, `rowSums`, `colSums`, `trace` or `diag` of a product. A large one is not formed."""
    call, (rows, cols) = session.call, product_shape(A, B, transpose_a, transpose_b)
    on_diagonal = name in ("trace", "diag")
    if rows * cols < FEWEST_CELLS_TO_MASK or (on_diagonal and rows != cols):
        return call(name, call("%*%", A, B, transpose_a, transpose_b))
    A = call("t", A) if transpose_a else A
    if on_diagonal:
        terms = call("*", A, B if transpose_b else call("t", B))
        return call("sum" if name == "trace" else "rowSums", terms)
    B = call("t", B) if transpose_b else B
    left = A if name == "rowSums" else call("colSums", A)
    right = B if name == "colSums" else call("rowSums", B)
    return call(name, call("%*%", left, right))


# The optimiser builds `W * f(A %*% B, ...)` out of the four below. Between them, a matrix is the
# column of its cells at the non-zeros of W, in row order.


@builtin(f"@can_mask(matrix W, {FACTORS}, matrix|double... others) -> boolean")
def can_mask(*_: Any) -> bool:
    """Whether W is sparse and large, the shapes fit, and no input would spread NaN."""
    return False


@builtin("@can_mask(any... operands) -> boolean", reads_cells=False)
def cannot_mask(*_: Any) -> bool:
    """With values of other kinds, the calls run as they are written."""
    return False


def fits_mask(shape: Shape, left: Shape, right: Shape, others: list[Shape]) -> bool:
    return (
        shape[0] * shape[1] >= FEWEST_CELLS_TO_MASK
        and left[1] == right[0]
        and (left[0], right[1]) == shape
        and all(rows in (1, shape[0]) and cols in (1, shape[1]) for rows, cols in others)
    )


@can_mask.sparse
def _(W: Matrix, A: Matrix, B: Matrix, transpose_a: bool, transpose_b: bool, *others: Any) -> bool:
    left, right = A.shape[:: -1 if transpose_a else 1], B.shape[:: -1 if transpose_b else 1]
    others = tuple(np.full((1, 1), X) if type(X) is float else X for X in others)
    return (
        is_sparse(W)
        and not (is_sparse(A) and is_sparse(B))
        and fits_mask(W.shape, left, right, [X.shape for X in others])
        and all(all_finite(X) for X in (A, B, *others))
    )


@builtin(f"@masked_product(matrix W, {FACTORS}) -> matrix", fresh=True)
def masked_product(
    session: Session, W: Matrix, A: Matrix, B: Matrix, transpose_a: bool, transpose_b: bool
) -> Dense:
    """The cells of a product at the non-zeros of W."""
    W = csr(W)
    U = np.ascontiguousarray(dense(A.T if transpose_a else A))
    V = np.ascontiguousarray(dense(B if transpose_b else B.T))
    if (cells := sparse_products.masked_product(session, W, U, V)) is not None:
        return cells[:, None]
    rows, cells = row_numbers(W), np.empty(W.nnz, U.dtype)
    step = max(256, _CELLS_IN_CACHE // max(1, U.shape[1]))
    for start in range(0, W.nnz, step):
        part = slice(start, start + step)
        np.einsum("ij,ij->i", U.take(rows[part], 0), V.take(W.indices[part], 0), out=cells[part])
    return cells[:, None]


@builtin("@masked_cells(matrix W, matrix X) -> matrix")
def masked_cells(session: Session, W: Matrix, X: Matrix) -> Dense:
    """The cells of X, or of the row or column X stretched, at the non-zeros of W."""
    return np.reshape(cells_at(session, csr(W), X), (-1, 1))


@builtin("@masked_cells(matrix W, number x) -> number", reads_cells=False)
def masked_number(W: Matrix, x: float) -> float:
    """A number is the same in all cells."""
    return x


@builtin("@unmask(matrix W, matrix cells) -> matrix")
def unmask(W: Matrix, cells: Dense) -> Matrix:
    """The matrix that has these cells at the non-zeros of W."""
    return with_values(csr(W), cells.ravel())


for _record in (masked_product, masked_cells, unmask):
    _record.sparse(_record.kernel)
