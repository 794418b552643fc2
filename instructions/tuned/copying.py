"""Dense matrices copied into new ones: joined, turned, or with chosen rows.

Much of the time of a large copy goes to the first touch of its pages, which threads can share.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...lang.types import Shape
from ..native.functions import native, parts_for, share
from ..native.language import Array, rolled
from ..session import Session
from ..values import Dense
from .tiles import Rows, View, as_rows, as_view

# A tile of this many rows and columns stays in the fastest cache while it is turned.
_SIDE = 32
_SHORT_ROW = 8
_FEWEST_CELLS = 2**13
_NANOSECONDS_OF_CELL = 1


@native
def _copy(part: int, parts: int, rows: int, cols: int, X: View, Y: Rows) -> None:
    first, last, start, stop = 0, rows, 0, cols
    if rows >= cols:
        first, last = share(part, parts, rows)
    else:
        start, stop = share(part, parts, cols)
    if X.across == 1 and cols > _SHORT_ROW:
        for row in rolled(first, last):
            for col in range(start, stop):
                Y.cells[row * Y.down + col] = X.cells[row * X.down + col]
        return
    for top in rolled(first, last, _SIDE):
        bottom = min(top + _SIDE, last)
        for left in rolled(start, stop, _SIDE):
            if cols <= _SHORT_ROW:
                for col in rolled(start, stop):
                    for row in rolled(top, bottom):
                        Y.cells[row * Y.down + col] = X.cells[row * X.down + col * X.across]
            else:
                for row in rolled(top, bottom):
                    for col in rolled(left, min(left + _SIDE, stop)):
                        Y.cells[row * Y.down + col] = X.cells[row * X.down + col * X.across]


@native
def _take(part: int, parts: int, rows: int, cols: int, X: Rows, chosen: Array, Y: Array) -> None:
    first, last = share(part, parts, rows)
    for row in rolled(first, last):
        source = X.cells + chosen[row] * X.down
        for col in range(cols):
            Y[row * cols + col] = source[col]


def joined(session: Session, pieces: Sequence[Dense], axis: int, shape: Shape) -> Dense | None:
    """The pieces one after the other along an axis, laid out by rows."""
    cells = shape[0] * shape[1]
    if cells < _FEWEST_CELLS * len(pieces) or not session.native.pays(_copy, cells):
        return None
    Y, start = np.empty(shape, session.dtype), 0
    for X in pieces:
        target, parts = Y[:, start:] if axis else Y[start:], parts_for(_time(X.size))
        _copy.parallel(session.threads, parts, *X.shape, *as_view(X), target, shape[1])
        start += X.shape[axis]
    return Y


def rows_of(session: Session, X: Dense, chosen: Dense) -> Dense | None:
    """The rows with these numbers, which count from 0 and are all in range."""
    cols = X.shape[1]
    cells = len(chosen) * cols
    if X.strides[1] != X.itemsize or cols <= _SHORT_ROW or cells < _FEWEST_CELLS:
        return None
    if not session.native.pays(_take, _time(cells) / 2):
        return None
    Y, places = np.empty((len(chosen), cols), X.dtype), np.ascontiguousarray(chosen)
    _take.parallel(session.threads, parts_for(_time(cells)), *Y.shape, *as_rows(X), places, Y)
    return Y


def _time(cells: int) -> float:
    return cells * _NANOSECONDS_OF_CELL
