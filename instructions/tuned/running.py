"""Running aggregates down the columns of a matrix, which NumPy walks one column at a time."""

from __future__ import annotations

import numpy as np

from ..native.functions import native
from ..native.language import Array, Lanes, rolled, where
from ..session import Session
from ..values import Dense

_NANOSECONDS_SAVED_ON_CELL = 2


@native
def _add(before: Lanes, cell: Lanes) -> Lanes:
    return before + cell


@native
def _multiply(before: Lanes, cell: Lanes) -> Lanes:
    return before * cell


@native
def _minimum(before: Lanes, cell: Lanes) -> Lanes:
    return where(before != before, before, min(before, cell))


@native
def _maximum(before: Lanes, cell: Lanes) -> Lanes:
    return where(before != before, before, max(before, cell))


_FOLDS = {"add": _add, "multiply": _multiply, "minimum": _minimum, "maximum": _maximum}
_FOLD = _add


@native
def _down(rows: int, cols: int, X: Array, Y: Array) -> None:
    for col in range(cols):
        Y[col] = X[col]
    for top in rolled(cols, rows * cols, cols):
        for at in range(top, top + cols):
            Y[at] = _FOLD(Y[at - cols], X[at])


def down_columns(session: Session, fold: np.ufunc, X: Dense) -> Dense | None:
    kernel = _down.where(_FOLD=_FOLDS[fold.__name__])
    suits = X.flags.c_contiguous and min(X.shape) > 1
    if not suits or not session.native.pays(kernel, X.size * _NANOSECONDS_SAVED_ON_CELL):
        return None
    Y = np.empty_like(X)
    kernel(*X.shape, X, Y)
    return Y
