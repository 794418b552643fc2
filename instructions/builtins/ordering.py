"""Rows and columns sorted, moved and dropped."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...lang.errors import Fault, count_of
from ...lang.types import Shape, size_text
from ..allocation import filled
from ..registry import builtin
from ..session import Session
from ..shapes import Shaped, same_shape
from ..sorting import stable_order
from ..sparsity import dense, settle, used_columns
from ..tuned import copying
from ..values import Dense, Matrix, Sparse, is_sparse


@builtin(
    "rev(matrix X) -> matrix",
    shape=same_shape,
    fresh=True,
    example="rev(X)",
    gradient="dX = rev(g)",
)
def rev(xp: Any, X: Dense) -> Dense:
    """The rows in reverse order."""
    # BLAS cannot read a view that runs backwards.
    return X[::-1].copy()


@rev.sparse
def _(session: Session, X: Sparse) -> Matrix:
    return _take(session, X, np.arange(X.shape[0])[::-1], 0)


@builtin(
    "roll(matrix X, int shift) -> matrix",
    shape=same_shape,
    example="roll(X, 2)",
    gradient="dX = roll(g, -shift)",
)
def roll(xp: Any, X: Dense, shift: int) -> Dense:
    """The rows moved down by `shift`. Those that fall off the end come back at the top."""
    return xp.roll(X, shift % len(X), axis=0) if X.size else X


@roll.sparse
def _(session: Session, X: Sparse, shift: int) -> Matrix:
    return _take(session, X, np.roll(np.arange(X.shape[0]), shift % X.shape[0]), 0)


def _ordered_shape(target: Shaped, index_return: bool) -> Shape:
    return (target.shape[0], 1) if index_return else target.shape


@builtin(
    "order(matrix target, matrix|int by = 1, boolean decreasing = FALSE, "
    "boolean index.return = FALSE) -> matrix",
    shape=_ordered_shape,
    fresh=True,
    example="order(target=X, by=2, decreasing=TRUE)",
    gradient="""
        dtarget = zeros_like(target)
        if (!index.return) {
          dtarget = scatter(g, nrow(g), ncol(g), rows=order(target, by, decreasing, TRUE))
        }
    """,
)
def order(
    session: Session, target: Matrix, by: Matrix | int, decreasing: bool, index_return: bool
) -> Matrix:
    """The rows sorted by a column or by a vector of columns, or their numbers in that order.

    Rows with equal keys keep their order in both directions. NaN is the largest value.
    """
    columns = key_columns(by, target.shape[1])
    if target.shape[1] == 1 and not index_return:
        ascending = np.sort(target, axis=0)
        return ascending[::-1].copy() if decreasing else ascending
    keys = dense(target[:, columns]).T
    if decreasing:
        # Sorted from the far end and read backwards, equal keys stay in their order.
        rows = len(keys[0]) - 1 - stable_order(keys[:, ::-1])[::-1]
    else:
        rows = stable_order(keys)
    return rows[:, None] + 1 if index_return else _take(session, target, rows, 0)


order.sparse(order.kernel)


def key_columns(by: Matrix | int, width: int) -> list[int]:
    numbers = [by] if isinstance(by, int) else dense(by).ravel().tolist()
    if not numbers:
        raise Fault("order is given no column to sort by")
    for number in numbers:
        if not 1 <= number < width + 1:
            raise Fault(
                f"order cannot sort by column {number:g} "
                f"of a matrix with {count_of(width, 'column')}"
            )
    return [int(number) - 1 for number in numbers]


def margin_axis(margin: str) -> int:
    if margin not in ("rows", "cols"):
        raise Fault(f'the margin of removeEmpty must be "rows" or "cols", not "{margin}"')
    return int(margin == "cols")


def require_selection(target: Shaped, margin: str, select: Shaped | None) -> None:
    length = target.shape[margin_axis(margin)]
    if select is not None and select.shape not in ((length, 1), (1, length)):
        raise Fault(
            f"removeEmpty needs one value in select for each of the {length} {margin} of its "
            f"{size_text(target.shape)} target, but select is {size_text(select.shape)}"
        )


@builtin(
    "removeEmpty(matrix target, string margin, matrix select = none, "
    "boolean empty.return = TRUE) -> matrix",
    shape=require_selection,
    example='removeEmpty(target=X, margin="rows", select=g > 2)',
    gradient="""
        dselect = 0
        if (margin == "cols") { target = t(target); g = t(g) }
        if (exists(select)) used = matrix(select, nrow(target), 1) else used = rowSums(target != 0)
        kept = removeEmpty(seq(1, nrow(target)), "rows", used, FALSE)
        dtarget = zeros_like(target)
        if (nrow(kept) > 0) dtarget = scatter(g, nrow(target), ncol(target), rows=kept)
        if (margin == "cols") dtarget = t(dtarget)
    """,
)
def remove_empty(
    session: Session, target: Matrix, margin: str, select: Matrix | None, empty_return: bool
) -> Matrix:
    """The `"rows"` or `"cols"` that hold a non-zero, or those for which `select` is not zero.

    If none stays, the result is one of zeros, unless `empty.return` is FALSE.
    """
    axis = margin_axis(margin)
    kept = _used(target, axis) if select is None else np.flatnonzero(dense(select) != 0)
    if len(kept) == 0:
        shape = (
            (target.shape[0], int(empty_return)) if axis else (int(empty_return), target.shape[1])
        )
        return filled(np, 0, shape, target.dtype)
    return target if len(kept) == target.shape[axis] else _take(session, target, kept, axis)


remove_empty.sparse(remove_empty.kernel)


def _used(X: Matrix, axis: int) -> Dense:
    if not is_sparse(X):
        return np.flatnonzero((X != 0).any(axis=1 - axis))
    return used_columns(X) if axis else np.flatnonzero(np.diff(X.indptr))


def _take(session: Session, X: Matrix, lines: Dense, axis: int) -> Matrix:
    if is_sparse(X):
        return settle(X[:, lines] if axis else X[lines])
    if axis == 0 and (rows := copying.rows_of(session, X, lines)) is not None:
        return rows
    # `take` is the quicker, but first copies any matrix that is not laid out by row.
    if X.flags.c_contiguous:
        return X.take(lines, axis)
    return X[:, lines] if axis else X[lines]
