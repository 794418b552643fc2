"""Matrix products and the transpose, and the parts of a product that is masked."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...lang.errors import Fault
from ...lang.types import FEWEST_CELLS_TO_MASK, Shape, size_text
from ..host_memory import require_bytes, require_matrix
from ..registry import builtin
from ..session import Session
from ..shapes import Shaped
from ..sparse_cells import cells_at
from ..sparsity import all_finite, csr, dense, row_numbers, settle, with_values, worth_sparse
from ..tuned import copying, dense_products, sparse_pairs, sparse_products
from ..values import Dense, Matrix, Sparse, is_sparse

_CELLS_IN_CACHE = 2**16
# Up to here, reading all cells is quicker than picking some.
_FEW_CELLS = 8192
_NARROW, _CHEAP_TO_TURN = 32, 2**21
_FEW_TERMS = 2**15


def product_shape(A: Shaped, B: Shaped, transpose_a: bool, transpose_b: bool) -> Shape:
    left = A.shape[::-1] if transpose_a else A.shape
    right = B.shape[::-1] if transpose_b else B.shape
    if left[1] != right[0]:
        raise Fault(
            f"cannot multiply a {size_text(left)} matrix by a {size_text(right)} matrix",
            f"%*% has {left[1]} columns on its left, and needs as many rows on its right",
        )
    return left[0], right[1]


_FACTORS = "matrix A, matrix B, boolean transpose_a = FALSE, boolean transpose_b = FALSE"


@builtin(
    f"%*%({_FACTORS}) -> matrix",
    shape=product_shape,
    fresh=True,
    example="X %*% A",
    gradient="""
        if (transpose_a) A = t(A)
        if (transpose_b) B = t(B)
        dA = g %*% t(B); dB = t(A) %*% g
        if (transpose_a) dA = t(dA)
        if (transpose_b) dB = t(dB)
    """,
)
def product(session: Session, A: Dense, B: Dense, transpose_a: bool, transpose_b: bool) -> Dense:
    """The matrix product, to which a zero adds nothing even against NaN or Infinity. A chain of
    products is computed in its cheapest order."""
    A, B = A.T if transpose_a else A, B.T if transpose_b else B
    if len(A) * (B.size or B.shape[1]) <= _FEW_TERMS:
        result = A.dot(B)  # which costs less to call than `@`
    else:
        require_matrix(A.shape[0], B.shape[1], itemsize=A.itemsize)
        tuned = dense_products.product(session, A, B)
        result = A @ B if tuned is None else tuned
    return _past_zeros(A, B) if _looks_spoilt(result) else result


def _looks_spoilt(result: Dense) -> bool:
    """NaN or Infinity in a factor fills a whole row or column, so the first of each tells."""
    if result.size <= _FEW_CELLS:
        cells = result.ravel("K")
        return not math.isfinite(cells.dot(cells))
    # A longer dot product would wake BLAS's threads.
    return not math.isfinite(np.add.reduce(result[0]) + np.add.reduce(result[:, 0]))


def _past_zeros(A: Dense, B: Dense) -> Dense:
    """The product without its terms that have a zero, so that `P %*% X` can pick rows with NaN."""
    odd_a, odd_b = ~np.isfinite(A), ~np.isfinite(B)
    signs_a, signs_b = np.nan_to_num(np.sign(A)), np.nan_to_num(np.sign(B))
    # Count the terms that are not finite, and add up their signs, in which NaN has none.
    terms = odd_a @ (B != 0).astype(B.dtype) + abs(signs_a) @ odd_b
    balance = (odd_a * signs_a) @ signs_b + signs_a @ (odd_b * signs_b)
    result = np.where(odd_a, 0, A) @ np.where(odd_b, 0, B)
    result[terms + balance > 0] += np.inf
    result[terms - balance > 0] -= np.inf
    return result


@product.sparse
def sparse_product(
    session: Session, A: Matrix, B: Matrix, transpose_a: bool, transpose_b: bool
) -> Matrix:
    if is_sparse(A) and is_sparse(B):
        return _of_sparse_factors(session, A, B, transpose_a, transpose_b)
    result = _with_dense_factor(session, A, B, transpose_a, transpose_b)
    return _of_sparse_factors(session, A, B, transpose_a, transpose_b) if result is None else result


def _of_sparse_factors(
    session: Session, A: Matrix, B: Matrix, transpose_a: bool, transpose_b: bool
) -> Matrix:
    A, B = csr(A.T if transpose_a else A), csr(B.T if transpose_b else B)
    _require_sparse_product(A, B)
    result = sparse_pairs.product(session, A, B)
    return settle(A @ B) if result is None else result


def _with_dense_factor(
    session: Session, A: Matrix, B: Matrix, transpose_a: bool, transpose_b: bool
) -> Dense | None:
    """The dense product, unless the zeros of the dense factor should be skipped too."""
    rows, cols = product_shape(A, B, transpose_a, transpose_b)
    if on_left := is_sparse(A):
        S, transposed, D = A, transpose_a, B.T if transpose_b else B
    else:
        S, transposed, D = B, not transpose_b, A if transpose_a else A.T
    if worth_sparse(rows, cols, 10 * S.nnz * D.shape[1]) and S.nnz < D.size:
        return None  # most of the result's rows or columns are empty
    require_matrix(rows, cols, itemsize=D.itemsize)
    result = sparse_products.product(session, S, transposed, D)
    if result is None:
        result = (S.T if transposed else S) @ D
    if _looks_spoilt(result) and not all_finite(S):
        return None
    return result if on_left else result.T


def _require_sparse_product(A: Sparse, B: Sparse) -> None:
    rows, cols = A.shape[0], B.shape[1]
    if rows * cols > 2**28:
        pairs = A.count_nonzero(axis=0).astype(float) @ B.count_nonzero(axis=1)
        non_zeros = int(-rows * cols * np.expm1(-pairs / (rows * cols)))
        require_bytes(12 * non_zeros, f"a {rows}x{cols} product of about {non_zeros} non-zeros")


@builtin(
    "t(matrix X) -> matrix", shape=lambda X: X.shape[::-1], example="t(X)", gradient="dX = t(g)"
)
def transpose(session: Session, X: Dense) -> Dense:
    """The transpose."""
    # In a view of a narrow matrix, every later pass would run along a few cells at a time.
    is_narrow = 1 < X.shape[1] <= _NARROW and X.size <= _CHEAP_TO_TURN and X.flags.c_contiguous
    turned = copying.joined(session, [X.T], 0, X.T.shape) if is_narrow else None
    return X.T if turned is None else turned


@transpose.sparse
def _(X: Sparse) -> Matrix:
    return settle(X.T.tocsr())


@builtin(
    f"@aggregate_product(string name, {_FACTORS}) -> matrix|double",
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


@builtin(f"@can_mask(matrix W, {_FACTORS}, matrix|double... others) -> boolean")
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


@builtin(f"@masked_product(matrix W, {_FACTORS}) -> matrix", fresh=True)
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
