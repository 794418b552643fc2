"""Matrix products and the transpose."""

from __future__ import annotations

import math

import numpy as np

from ...lang.errors import Fault
from ...lang.types import Shape, size_text
from ..host_memory import require_bytes, require_matrix
from ..registry import builtin
from ..session import Session
from ..shapes import Shaped
from ..sparsity import all_finite, csr, settle, worth_sparse
from ..tuned import copying, dense_products, sparse_pairs, sparse_products
from ..values import Dense, Matrix, Sparse, is_sparse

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


FACTORS = "matrix A, matrix B, boolean transpose_a = FALSE, boolean transpose_b = FALSE"


@builtin(
    f"%*%({FACTORS}) -> matrix",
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
