"""Linear systems and decompositions, on LAPACK."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...lang.errors import Fault
from ...lang.types import Shape, size_text
from ..registry import builtin
from ..session import Session
from ..shapes import Shaped, require_square, square_shape
from ..sparsity import all_finite
from ..values import Dense

# Products such as t(X) %*% W %*% X are symmetric only up to rounding.
_ROUNDING_PER_ROW = 10
CHOLESKY_ASYMMETRY = 1e-6


def _scipy_linalg() -> Any:
    import scipy.linalg

    return scipy.linalg


def _square(name: str) -> Callable[[Shaped], Shape]:
    return lambda A: square_shape(name, A)


def _require_finite(name: str, A: Dense) -> None:
    if not all_finite(A):
        raise Fault(f"{name} is given a {size_text(A.shape)} matrix that holds NaN or Infinity")


def is_symmetric(A: Dense, tolerance: float = 0.0) -> bool:
    tolerance = max(tolerance, _ROUNDING_PER_ROW * len(A) * float(np.finfo(A.dtype).eps))
    return not A.size or bool(abs(A - A.T).max() <= tolerance * abs(A).max())


def _solve_by_qr(name: str, A: Dense, b: Dense) -> Dense:
    Q, R = np.linalg.qr(A)
    if not R.diagonal().all():
        raise Fault(
            f"{name} is given a singular {size_text(A.shape)} matrix",
            "its columns depend on each other: drop some, or add a small value to the diagonal",
        )
    return np.linalg.solve(R, Q.T @ b)


def _solve_square(session: Session, name: str, A: Dense, b: Dense) -> Dense:
    if not all_finite(A):
        return np.full(b.shape, np.nan)
    try:
        return np.linalg.solve(A, b)
    except np.linalg.LinAlgError:
        # SystemDS solves by QR, whose rounding often gets past a singular matrix. Scripts count on
        # that where any one of the many solutions will do.
        solution = _solve_by_qr(name, A, b)
        session.warn(f"{name} is given a singular matrix, so its result is not reliable")
        return solution


def _solution_shape(A: Shaped, b: Shaped) -> Shape:
    if A.shape[0] != b.shape[0]:
        raise Fault(
            f"solve needs as many rows in b as in A, but A is {size_text(A.shape)} "
            f"and b is {size_text(b.shape)}"
        )
    if A.shape[0] < A.shape[1]:
        raise Fault(f"solve is given a {size_text(A.shape)} system: it has too few equations")
    return A.shape[1], b.shape[1]


@builtin(
    "solve(matrix A, matrix b) -> matrix",
    shape=_solution_shape,
    fresh=True,
    example="solve(A, x[1:ncol(A), ])",
    gradient="""
        if (nrow(A) == ncol(A)) {
          db = solve(t(A), g)
          dA = -(db %*% t(out))
        } else {
          y = solve(t(A) %*% A, g)
          db = A %*% y
          dA = (b - A %*% out) %*% t(y) - db %*% t(out)
        }
    """,
)
def solve(session: Session, A: Dense, b: Dense) -> Dense:
    """The x for which `A %*% x` is `b`. If `A` has more rows than columns, by least squares."""
    if A.shape[0] == A.shape[1]:
        return _solve_square(session, "solve", A, b)
    return _solve_by_qr("solve", A, b)


@builtin(
    "inv(matrix A) -> matrix",
    aliases=("inverse",),
    shape=_square("inv"),
    fresh=True,
    example="inv(A)",
    gradient="dA = -(t(out) %*% g %*% t(out))",
)
def inv(session: Session, A: Dense) -> Dense:
    """The inverse of a square matrix. A singular one gives an error or meaningless cells."""
    return _solve_square(session, "inv", A, np.eye(len(A), dtype=A.dtype))


@builtin(
    "det(matrix A) -> double",
    shape=lambda A: require_square("det", A),
    example="det(A)",
    gradient="""
        if (out != 0) {
          dA = g * out * t(inv(A))
        } else {
          [U, S, V] = svd(A)
          others = rowProds(ifelse(diag(matrix(1, nrow(A), 1)), 1, t(diag(S))))
          dA = g * det(U) * det(V) * (U %*% (others * t(V)))
        }
    """,
)
def det(A: Dense) -> float:
    """The determinant of a square matrix."""
    # NumPy's own goes through logarithms, and so misses whole numbers.
    return _scipy_linalg().det(A, check_finite=False)


@builtin(
    "cholesky(matrix A) -> matrix",
    shape=_square("cholesky"),
    fresh=True,
    example="cholesky(A)",
    gradient="""
        P = t(out) %*% g
        P = lower.tri(P, TRUE, TRUE) + t(lower.tri(P, FALSE, TRUE))
        undone = inv(out)
        dA = t(undone) %*% P %*% undone / 2
    """,
)
def cholesky(A: Dense) -> Dense:
    """The lower triangle L for which `L %*% t(L)` is the symmetric, positive definite `A`."""
    if not all_finite(A):
        return np.tril(np.full(A.shape, np.nan))
    if not is_symmetric(A, CHOLESKY_ASYMMETRY):
        raise Fault(f"cholesky is given a {size_text(A.shape)} matrix that is not symmetric")
    try:
        return np.linalg.cholesky(A.T)
    except np.linalg.LinAlgError:
        raise Fault(
            f"cholesky is given a {size_text(A.shape)} matrix that is not positive definite"
        ) from None


@builtin(
    "sqrtMatrixJava(matrix A) -> matrix",
    shape=_square("sqrtMatrixJava"),
    fresh=True,
    example="sqrtMatrixJava(A)",
    gradient="""
        [roots, V] = eigen((out + t(out)) / 2)
        dA = V %*% (t(V) %*% g %*% V / outer(roots, t(roots), "+")) %*% t(V)
    """,
)
def square_root(A: Dense) -> Dense:
    """The symmetric S for which `S %*% S` is the symmetric, positive definite `A`."""
    _require_finite("sqrtMatrixJava", A)
    values, vectors = np.linalg.eigh(A)
    if not is_symmetric(A) or (values < 0).any():
        raise Fault("sqrtMatrixJava needs a matrix that is symmetric and positive definite")
    return vectors * np.sqrt(values) @ vectors.T


@builtin(
    "eigen(matrix A) -> matrix values, matrix V",
    shape=lambda A: [(A.shape[0], 1), square_shape("eigen", A)],
    fresh=True,
    example="eigen(A)",
    gradient="""
        V = out2; inner = diag(g1)
        if (max(abs(A %*% V - V * t(out1))) > 1e-4 * max(abs(A))) {
          stop("eigen has no gradient where eigenvalues are complex")
        }
        if (exists(g2)) {
          gaps = ifelse(diag(matrix(1, nrow(A), 1)), Inf, -outer(out1, t(out1), "-"))
          turned = t(V) %*% g2
          inner = inner + (turned - t(V) %*% V * t(diag(turned))) / gaps
        }
        dA = solve(t(V), inner %*% t(V))
    """,
)
def eigen(session: Session, A: Dense) -> tuple[Dense, Dense]:
    """The eigenvalues in ascending order, and an eigenvector for each in the columns of `V`.

    A complex pair gives its real part twice, with the real and imaginary parts of one vector.
    """
    _require_finite("eigen", A)
    if is_symmetric(A):
        values, vectors = np.linalg.eigh(A)
        return values[:, None], vectors
    values, vectors = np.linalg.eig(A)
    if np.iscomplexobj(values):
        session.warn("eigen found complex eigenvalues, and gives only their real parts")
        values, vectors = values.real, np.where(values.imag < 0, -vectors.imag, vectors.real)
    ascending = np.argsort(values, kind="stable")
    return values[ascending, None], vectors[:, ascending]


def _svd_shapes(X: Shaped) -> list[Shape]:
    rank = min(X.shape)
    return [(X.shape[0], rank), (rank, rank), (X.shape[1], rank)]


@builtin(
    "svd(matrix X) -> matrix U, matrix S, matrix V",
    shape=_svd_shapes,
    fresh=True,
    example="svd(X)",
    gradient="""
        U = out1; s = diag(out2); V = out3
        gaps = ifelse(diag(matrix(1, nrow(s), 1)), Inf, -outer(s ^ 2, t(s ^ 2), "-"))
        dX = U %*% (diag(g2) * t(V))
        if (exists(g1)) {
          P = t(U) %*% g1
          dX = dX + (U %*% ((P - t(P)) / gaps * t(s)) + (g1 - U %*% P) / t(s)) %*% t(V)
        }
        if (exists(g3)) {
          Q = t(V) %*% g3
          dX = dX + U %*% (((Q - t(Q)) / gaps * s) %*% t(V) + t(g3 - V %*% Q) / s)
        }
    """,
)
def svd(X: Dense) -> tuple[Dense, Dense, Dense]:
    """The thin decomposition `U %*% S %*% t(V)`, where `S` is diagonal and descending."""
    _require_finite("svd", X)
    U, values, Vt = np.linalg.svd(X, full_matrices=False)
    return U, np.diag(values), Vt.T


@builtin(
    "lu(matrix A) -> matrix P, matrix L, matrix U",
    shape=lambda A: [square_shape("lu", A)] * 3,
    fresh=True,
    example="lu(A)",
    gradient="""
        # The permutation is flat, so g1 adds nothing.
        inner = lower.tri(t(out2) %*% g2, FALSE, TRUE) + upper.tri(g3 %*% t(out3), TRUE, TRUE)
        dA = t(out1) %*% t(solve(out3, t(solve(t(out2), inner))))
    """,
)
def lu(A: Dense) -> tuple[Dense, Dense, Dense]:
    """A permutation and two triangles, for which `P %*% A` is `L %*% U`."""
    _require_finite("lu", A)
    P, L, U = _scipy_linalg().lu(A, check_finite=False)
    if not U.diagonal().all():
        raise Fault(f"lu is given a singular {size_text(A.shape)} matrix")
    return P.T, L, U.copy()


@builtin(
    "qr(matrix X) -> matrix H, matrix R",
    shape=lambda X: [X.shape, X.shape],
    fresh=True,
    example="qr(X)",
    gradient="""
        if (nrow(X) < ncol(X)) stop("qr has no gradient for a matrix with more columns than rows")
        R = out2[1:ncol(X), ]; undone = inv(R)
        M = R %*% t(g2[1:ncol(X), ])
        M = lower.tri(M, TRUE, TRUE) + t(lower.tri(M, FALSE, TRUE))
        dX = X %*% (undone %*% M %*% t(undone))
    """,
)
def qr(xp: Any, X: Dense) -> tuple[Dense, Dense]:
    """Householder vectors in the columns of `H`, and the upper triangle `R` that they leave."""
    # LAPACK takes a pivot of zero as positive and SystemDS as negative, so factorise -X.
    packed, scales = xp.linalg.qr(0.0 - X, mode="raw")
    H, R = xp.tril(packed.T, -1), 0.0 - xp.triu(packed.T)
    steps = xp.arange(len(scales))
    # LAPACK skips a column with nothing below the diagonal. SystemDS reflects that one too.
    skipped = steps[scales == 0]
    R[skipped] = 0.0 - R[skipped]
    H[steps, steps] = 1
    H[:, steps] *= xp.where(scales == 0, 2, scales)
    return H + 0.0, R
