"""Contingency tables, which scripts also use to scatter, gather and one-hot encode."""

from __future__ import annotations

import numpy as np

from ...lang.errors import Fault
from ...lang.gradients.rules import FLAT
from ...lang.types import Shape, size_text
from ..allocation import checked_shape, from_cells
from ..registry import builtin
from ..session import Session
from ..shapes import Shaped
from ..spelling import double_text
from ..tuned import tables as tuned
from ..values import Dense, Matrix

_PAIRS = "matrix A, matrix|double B"
_GRADIENT = """
dA = 0; dB = 0
row = floor(matrix(A, length(A), 1)); col = floor(matrix(B, length(A), 1))
inside = row <= nrow(g) & col <= ncol(g)
cells = matrix(g, length(g), 1)
dweights = cells[ifelse(inside, (row - 1) * ncol(g) + col, 1), ] * inside
if (has_kind(weights, NUMBER)) dweights = sum(dweights)
else dweights = matrix(dweights, nrow(weights), ncol(weights))
"""


def _require_paired(A: Shaped, *others: object) -> None:
    """A row pairs with a column of its length."""
    for other in others:
        shape = getattr(other, "shape", A.shape)
        if shape != A.shape and not (1 in shape and shape[::-1] == A.shape):
            raise Fault(
                f"table pairs its inputs cell by cell, but one is {size_text(A.shape)} "
                f"and another is {size_text(shape)}"
            )


def _given_shape(A: Shaped, B: object, weights: object, odim1: int, odim2: int) -> Shape | None:
    _require_paired(A, B, weights)
    return None if -1 in (odim1, odim2) else checked_shape("table", odim1, odim2)


@builtin(
    f"table({_PAIRS}, matrix|double weights = 1) -> matrix",
    aliases=("ctable",),
    shape=_require_paired,
    fresh=True,
    example="table(g, h, x)",
    gradient=_GRADIENT,
)
def table(session: Session, A: Dense, B: Dense | float, weights: Dense | float) -> Matrix:
    """Cell (i, j) counts the places where `A` is i and `B` is j, or adds up `weights` there.

    Fractions are cut off, and a place with NaN in any input is skipped.
    """
    return _tabulate(session, A, B, weights, -1, -1)


@builtin(
    f"table({_PAIRS}, int odim1, int odim2) -> matrix",
    aliases=("ctable",),
    shape=lambda A, B, odim1, odim2: _given_shape(A, B, 1, odim1, odim2),
    fresh=True,
    example="table(g, h, 3, 5)",
    gradient=FLAT,
)
def sized_table(session: Session, A: Dense, B: Dense | float, rows: int, cols: int) -> Matrix:
    """A table of counts with the given shape. Pairs outside it are dropped."""
    return _tabulate(session, A, B, 1.0, rows, cols)


@builtin(
    f"table({_PAIRS}, matrix|double weights, int odim1, int odim2, "
    "boolean emptyBlocks = TRUE) -> matrix",
    aliases=("ctable",),
    shape=_given_shape,
    fresh=True,
    example="table(g, h, x, 3, 5)",
    gradient=_GRADIENT,
)
def sized_weighted_table(
    session: Session,
    A: Dense,
    B: Dense | float,
    weights: Dense | float,
    rows: int,
    cols: int,
    empty_blocks: bool,
) -> Matrix:
    """A table of sums with the given shape. `emptyBlocks` is for Spark, and is ignored."""
    return _tabulate(session, A, B, weights, rows, cols)


def _tabulate(
    session: Session, A: Dense, B: Dense | float, weights: Dense | float, rows: int, cols: int
) -> Matrix:
    """With a size of -1, the largest indices set the shape."""
    if (made := tuned.table(session, A, B, weights, rows, cols)) is not None:
        return made
    row, col, amounts = (np.broadcast_to(np.ravel(cells), A.size) for cells in (A, B, weights))
    if np.isnan(np.sum(A) + np.sum(B) + np.sum(weights)):
        known = ~(np.isnan(row) | np.isnan(col) | np.isnan(amounts))
        row, col, amounts = row[known], col[known], amounts[known]
    last_row, last_col = largest_index(row, "first"), largest_index(col, "second")
    shape = checked_shape("table", *((last_row, last_col) if -1 in (rows, cols) else (rows, cols)))
    if last_row > shape[0] or last_col > shape[1]:
        inside = (row < shape[0] + 1) & (col < shape[1] + 1)
        row, col, amounts = row[inside], col[inside], amounts[inside]
    places = row.astype(np.int32) - 1, col.astype(np.int32) - 1
    return from_cells(shape, *places, amounts.astype(A.dtype))


def largest_index(indices: Dense, which: str) -> int:
    lowest, highest = float(indices.min(initial=1)), float(indices.max(initial=0))
    if lowest < 1 or highest == np.inf:
        raise Fault(
            f"table needs indices from 1 up, but its {which} argument holds "
            + double_text(lowest if lowest < 1 else highest),
            "add 1 to labels that start at 0" if lowest == 0 else None,
        )
    return int(highest)
