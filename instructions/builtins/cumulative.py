"""Running aggregates."""

from __future__ import annotations

from itertools import accumulate

import numpy as np

from ...lang.errors import Fault
from ...lang.types import Shape, size_text
from ..allocation import from_cells
from ..host_memory import require_bytes
from ..registry import builtin
from ..session import Session
from ..shapes import Shaped, same_shape
from ..sparsity import csr, dense, settle, used_columns, worth_sparse
from ..tuned import running as tuned
from ..values import Dense, Matrix, Sparse

# On its way into a sparse result, a cell is held twice and has three indices.
_BYTES_PER_CELL = 40
# A longer running sum in single precision would lose more than its last digit or two.
_MOST_TERMS_IN_SINGLE = 256


@builtin(
    "cumsum(matrix X) -> matrix",
    shape=same_shape,
    fresh=True,
    example="cumsum(X)",
    gradient="dX = rev(cumsum(rev(g)))",
)
def cumsum(session: Session, X: Dense) -> Dense:
    """Running sums down each column."""
    return _down_columns(session, np.add, X)


@builtin(
    "rowcumsum(matrix X) -> matrix",
    shape=same_shape,
    fresh=True,
    example="rowcumsum(X)",
    gradient="dX = t(rev(cumsum(rev(t(g)))))",
)
def rowcumsum(X: Dense) -> Dense:
    """Running sums along each row."""
    return _accumulated(np.add, X.T).T


@builtin(
    "cumprod(matrix X) -> matrix",
    shape=same_shape,
    fresh=True,
    example="cumprod(X)",
    gradient="""
        zero = X == 0; first_zero = zero & cumsum(zero) == 1
        dX = rev(cumsum(rev(g * out))) / (X + zero)
        dX = ifelse(first_zero, rev(cumsum(rev(g * cumprod(X + first_zero)))), dX)
    """,
)
def cumprod(session: Session, X: Dense) -> Dense:
    """Running products down each column."""
    return _down_columns(session, np.multiply, X)


_TO_LATEST_EXTREME = """
origin = cummax((X == out) * seq(1, nrow(X)))
dX = table(max(origin, 1), spread(t(seq(1, ncol(X))), X), g, nrow(X), ncol(X))
"""


@builtin(
    "cummin(matrix X) -> matrix",
    shape=same_shape,
    fresh=True,
    example="cummin(X)",
    gradient=_TO_LATEST_EXTREME,
)
def cummin(session: Session, X: Dense) -> Dense:
    """Running minima down each column."""
    return _down_columns(session, np.minimum, X)


@builtin(
    "cummax(matrix X) -> matrix",
    shape=same_shape,
    fresh=True,
    example="cummax(X)",
    gradient=_TO_LATEST_EXTREME,
)
def cummax(session: Session, X: Dense) -> Dense:
    """Running maxima down each column."""
    return _down_columns(session, np.maximum, X)


def _down_columns(session: Session, fold: np.ufunc, X: Dense) -> Dense:
    Y = None if _needs_doubles(fold, X) else tuned.down_columns(session, fold, X)
    return _accumulated(fold, X) if Y is None else Y


def _needs_doubles(fold: np.ufunc, X: Dense) -> bool:
    return fold is np.add and X.dtype != np.float64 and len(X) > _MOST_TERMS_IN_SINGLE


def _accumulated(fold: np.ufunc, X: Dense) -> Dense:
    working = np.float64 if _needs_doubles(fold, X) else X.dtype
    return fold.accumulate(X, axis=0, dtype=working).astype(X.dtype, copy=False)


def _down_used_columns(fold: np.ufunc, X: Sparse) -> Matrix:
    """A column of zeros stays so."""
    used = used_columns(X)
    cells = X.shape[0] * len(used)
    if not worth_sparse(X.shape[0], X.shape[1], cells):
        return NotImplemented
    require_bytes(_BYTES_PER_CELL * cells, f"filling in a sparse {size_text(X.shape)} matrix")
    running = _accumulated(fold, dense(X[:, used]))
    rows, cols = running.nonzero()
    return from_cells(X.shape, rows, used[cols], running[rows, cols])


cumsum.sparse(lambda X: _down_used_columns(np.add, X))
cumprod.sparse(lambda X: _down_used_columns(np.multiply, X))
cummin.sparse(lambda X: _down_used_columns(np.minimum, X))
cummax.sparse(lambda X: _down_used_columns(np.maximum, X))


@rowcumsum.sparse
def _(X: Sparse) -> Matrix:
    turned = _down_used_columns(np.add, csr(X.T))
    return turned if turned is NotImplemented else settle(turned.T)


def _recurrence_shape(X: Shaped) -> Shape:
    if X.shape[1] != 2:
        raise Fault(
            f"cumsumprod needs two columns, but is given a {size_text(X.shape)} matrix",
            "pass cbind(values, weights)",
        )
    return X.shape[0], 1


@builtin(
    "cumsumprod(matrix X) -> matrix",
    shape=_recurrence_shape,
    fresh=True,
    example="cumsumprod(cbind(x, y))",
    gradient="""
        total = rev(cumsumprod(rev(cbind(g, roll(X[, 2], -1)))))
        dX = cbind(total, total * roll(out, 1) * (seq(1, nrow(X)) > 1))
    """,
)
def cumsumprod(X: Dense) -> Dense:
    """Of the columns y and w, the z with `z[1] = y[1]` and `z[i] = y[i] + w[i] * z[i - 1]`."""
    if len(X) == 0:
        return np.zeros((0, 1))
    values, weights = X.T.tolist()
    later = zip(values[1:], weights[1:], strict=True)
    sums = accumulate(later, lambda last, row: row[0] + row[1] * last, initial=values[0])
    return np.fromiter(sums, X.dtype, len(X))[:, None]
