"""Parts of frames: taking them, assigning to them, and joining them."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from ...lang.types import Scalar
from ..frames.assignment import assign_frame, assign_scalar, repeated
from ..frames.casts import common_type, convert
from ..frames.frame import CellType, Column, Frame, Rows
from ..registry import builtin
from ..selection import INDICES, Index, assigned_shape, select_both, selected_shape
from ..shapes import beside_row, one_per_column
from ..values import Dense
from .binding import joined_shape
from .frame_making import matrix_as_frame
from .ordering import margin_axis, require_selection


def _places(X: Frame, rows: Index, cols: Index) -> tuple[Rows, Sequence[int]]:
    down, across = select_both(X, rows, cols)
    return (
        range(down.start, down.stop) if isinstance(down, slice) else down,
        range(across.start, across.stop) if isinstance(across, slice) else across.tolist(),
    )


@builtin(f"[](frame X, {INDICES}) -> frame", shape=selected_shape, example="F[2:3, 1]")
def part(X: Frame, rows: Index, cols: Index) -> Frame:
    """Part of a frame, with its columns' names and types."""
    return X.part(*_places(X, rows, cols))


@builtin(
    f"[]=(frame X, frame|scalar|matrix value, boolean owned = FALSE, {INDICES}) -> frame",
    shape=assigned_shape,
)
def assign(X: Frame, value: Frame | Scalar | Dense, owned: bool, rows: Index, cols: Index) -> Frame:
    """The frame with part of it replaced by cells of that shape, or filled with a scalar."""
    if isinstance(value, np.ndarray):
        return assign_frame(X, *_places(X, rows, cols), matrix_as_frame.kernel(value, None))
    if isinstance(value, Frame):
        return assign_frame(X, *_places(X, rows, cols), value)
    return assign_scalar(X, *_places(X, rows, cols), value)


def _beside(left: Frame, right: Frame) -> Frame:
    names = left.names + right.names
    return Frame(
        left.columns + right.columns,
        names if len(set(names)) == len(names) else None,
        left.learnt + right.learnt,
        left.shape[0],
    )


@builtin(
    "cbind(frame X, frame... more) -> frame",
    aliases=("append",),
    shape=lambda X, *more: joined_shape((X, *more), 1, "frames"),
    example="cbind(F, F[, 1])",
)
def cbind(*parts: Frame) -> Frame:
    """Frames side by side. If that would repeat a name, all names become C1, C2 and so on."""
    return functools.reduce(_beside, parts)


@builtin(
    "rbind(frame X, frame... more) -> frame",
    shape=lambda X, *more: joined_shape((X, *more), 0, "frames"),
    example="rbind(F, F[1, ])",
)
def rbind(*parts: Frame) -> Frame:
    """Frames one above the other, under the first one's names, in types that hold all cells."""
    columns = []
    for stack in zip(*(part.columns for part in parts), strict=True):
        type = common_type(*(column.type for column in stack))
        columns.append(Column.joined([convert(column, type) for column in stack]))
    return Frame(columns, parts[0].names, parts[0].learnt, sum(part.shape[0] for part in parts))


def _holds_something(column: Column) -> Dense:
    if column.words is None:
        return column.values != 0
    codes, words = column.coded()
    return np.append(words != "0", False)[codes]


@builtin(
    "removeEmpty(frame target, string margin, matrix select = none, "
    "boolean empty.return = TRUE) -> frame",
    shape=require_selection,
    example='removeEmpty(target=F, margin="rows", select=as.matrix(F[, 2]) > 1)',
)
def remove_empty(target: Frame, margin: str, select: Dense | None, empty_return: bool) -> Frame:
    """The `"rows"` or `"cols"` that hold more than gaps and zeros, or those that `select` marks.

    If none stays, the result is one that is empty, unless `empty.return` is FALSE.
    """
    rows, cols = target.shape
    axis = margin_axis(margin)
    if select is None:
        used = np.array([_holds_something(column) for column in target.columns], bool)
        kept = np.flatnonzero(used.reshape(cols, rows).any(axis=axis))
    else:
        kept = np.flatnonzero(select)
    if len(kept) or not empty_return:
        return target.part(range(rows), kept.tolist()) if axis else target.part(kept, range(cols))
    if axis:
        return Frame([repeated(None, CellType.STRING, rows)])
    blank = (Column.of_cells([0 if type.dtype else None], type) for type in target.types)
    return Frame(blank, target.names, rows=1)


@builtin(
    "freplicate(frame X, frame row) -> frame",
    shape=lambda X, row: beside_row(X, row, "the row to repeat"),
    example="freplicate(F, F[1, ])",
)
def replicate_row(X: Frame, row: Frame) -> Frame:
    """A frame like `X` in which every row is `row`."""
    rows, cols = X.shape
    return assign_frame(X, range(rows), range(cols), row.part(np.zeros(rows, int), range(cols)))


@builtin("colnames(frame X) -> frame", shape=one_per_column, example="colnames(F)")
def column_names(X: Frame) -> Frame:
    """The names of the columns, as one row."""
    return Frame.of_row(X.names)
