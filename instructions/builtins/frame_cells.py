"""Frames cell by cell: comparisons, gaps, replacement and `map`."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ...lang.errors import Fault
from ...lang.types import Scalar, Shape, size_text
from ..frames.assignment import assign_scalar
from ..frames.casts import BadCell, convert, convert_cell
from ..frames.frame import WORD, CellType, Column, Frame
from ..registry import builtin
from ..session import Session
from ..shapes import Shaped, same_shape
from ..spelling import scalar_text
from ..values import Dense


def _compared_shape(X: Shaped, Y: Shaped) -> Shape:
    if X.shape != Y.shape:
        raise Fault(
            f"cannot compare a {size_text(X.shape)} frame with a {size_text(Y.shape)} frame",
            "the shapes must be equal; freplicate repeats a row",
        )
    return X.shape


def _keys(a: Column, b: Column) -> tuple[Dense, Dense]:
    """Arrays that are ordered as the cells are: as text, if either column is text."""
    if a.words is None and b.words is None:
        return a.values, b.values
    codes, words = Column.joined([convert(side, CellType.STRING) for side in (a, b)]).coded()
    words = np.append(words, np.array([""], WORD))
    # Ranking pays only if the words are few.
    keys = (np.unique(words, return_inverse=True)[1] if 16 * len(words) < len(a) else words)[codes]
    return keys[: len(a)], keys[len(a) :]


def _comparison(symbol: str, compare: Callable[[Any, Any], Any]) -> None:
    def compare_columns(a: Column, b: Column) -> Column:
        # A gap is equal to a gap, and in no order with anything else.
        gaps = np.where(a.gaps & b.gaps, compare(0, 0), compare is operator.ne)
        return Column.of_numbers(
            CellType.BOOLEAN, np.where(a.gaps | b.gaps, gaps, compare(*_keys(a, b)))
        )

    builtin(
        f"{symbol}(frame X, frame Y) -> frame",
        doc="A comparison of two frames: of numbers, or of text if either column is text.",
        shape=_compared_shape,
        example=f"F {symbol} F",
    )(lambda X, Y: Frame(map(compare_columns, X.columns, Y.columns), rows=X.shape[0]))


_comparison("==", operator.eq)
_comparison("!=", operator.ne)
_comparison("<", operator.lt)
_comparison("<=", operator.le)
_comparison(">", operator.gt)
_comparison(">=", operator.ge)


@builtin(
    "is.na(frame X) -> matrix",
    aliases=("isNA",),
    shape=same_shape,
    fresh=True,
    example="is.na(F)",
)
def is_missing(X: Frame) -> Dense:
    """1 where a frame has a gap, empty text or the number NaN, else 0."""
    return np.array([column.missing for column in X.columns], float).reshape(X.shape[::-1]).T


def _matches(column: Column, pattern: str) -> Dense:
    if column.words is not None:
        codes, words = column.coded()
        return np.append(words == pattern, False)[codes]
    # A pattern finds numbers only in columns of its own kind: 1 is not 1.0, nor TRUE.
    spelt_as = np.bool_ if pattern.lower() in ("true", "false") else np.float64
    if pattern.lstrip("+-").isdigit():
        spelt_as = np.int64
    if column.type.dtype is spelt_as:
        with contextlib.suppress(BadCell):
            value = convert_cell(pattern, CellType.STRING, column.type)
            same = np.isnan(column.values) if value != value else column.values == value
            return same & ~column.gaps
    return np.zeros(len(column), bool)


@builtin(
    "replace(frame target, scalar pattern, scalar replacement) -> frame",
    shape=lambda target: target.shape,
    example='replace(target=F, pattern="a", replacement="z")',
)
def replace(target: Frame, pattern: Scalar, replacement: Scalar) -> Frame:
    """A frame with `replacement` in every cell that is, as a whole, `pattern`."""
    made = target
    for col, column in enumerate(target.columns):
        rows = np.flatnonzero(_matches(column, scalar_text(pattern)))
        if len(rows):
            made = assign_scalar(made, rows, [col], replacement)
    return made


@builtin(
    "map(frame X, string function, int margin = 0) -> frame",
    pure=False,  # The smoothing that `ema` asks for draws random numbers.
    example='map(F, "x -> x.toUpperCase()")',
)
def map_lambda(session: Session, X: Frame, function: str, margin: int) -> Frame:
    """A lambda in Java applied to each cell, or with `margin` 1 or 2 to each row or column."""
    from ..java.mapping import map_frame

    return map_frame(session, X, function, margin)
