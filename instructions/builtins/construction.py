"""Matrices made from numbers and text, and reshaped."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ...lang.errors import Fault, count_of
from ...lang.types import Shape, size_text
from ..allocation import LONGEST_SIDE, checked_shape, filled, from_cells, require_room
from ..registry import builtin
from ..session import Session
from ..shapes import Shaped
from ..sparsity import row_numbers
from ..spelling import double_text, parse_double
from ..values import Dense, ListValue, Matrix, Sparse, kind_of

_SIZE = "int rows, int cols, boolean byrow = TRUE"


def _given_shape(rows: int, cols: int) -> Shape:
    return checked_shape("matrix", rows, cols)


@builtin(
    f"matrix(double data, {_SIZE}) -> matrix",
    shape=_given_shape,
    fresh=True,
    example="matrix(0.5, rows=2, cols=3)",
    gradient="ddata = sum(g)",
)
def fill(xp: Any, session: Session, data: float, rows: int, cols: int, byrow: bool) -> Matrix:
    """A matrix with the same number in every cell."""
    return filled(xp, data, (rows, cols), session.dtype)


def _reshaped(data: Shaped, rows: int, cols: int) -> Shape:
    shape = _given_shape(rows, cols)
    if rows * cols != math.prod(data.shape):
        raise Fault(
            f"cannot reshape a {size_text(data.shape)} matrix to {size_text(shape)}: "
            f"it has {count_of(math.prod(data.shape), 'cell')}, not {rows * cols}"
        )
    return shape


@builtin(
    f"matrix(matrix data, {_SIZE}) -> matrix",
    shape=_reshaped,
    example="matrix(X, rows=ncol(X), cols=nrow(X), byrow=FALSE)",
    gradient="ddata = matrix(g, nrow(data), ncol(data), byrow)",
)
def reshape(xp: Any, data: Dense, rows: int, cols: int, byrow: bool) -> Dense:
    """The same cells in another shape. They are read and placed by row, or both by column."""
    return data.reshape(rows, cols) if byrow else data.T.reshape(cols, rows).T


@reshape.sparse
def _(data: Sparse, rows: int, cols: int, byrow: bool) -> Matrix:
    row, col = row_numbers(data).astype(np.int64), data.indices.astype(np.int64)
    if byrow:
        row, col = np.divmod(row * data.shape[1] + col, cols)
    else:
        col, row = np.divmod(col * data.shape[0] + row, rows)
    return from_cells((rows, cols), row, col, data.data)


@builtin(
    f"matrix(string data, {_SIZE}) -> matrix",
    shape=_given_shape,
    fresh=True,
    example='matrix("1 2 3 4 5 6", rows=2, cols=3)',
)
def from_text(data: str, rows: int, cols: int, byrow: bool) -> Dense:
    """A matrix of the numbers in a string, which white space separates. It is filled by row.

    A single number fills every cell.
    """
    words = data.split()
    if len(words) == 1:
        # Apache's `bandit` fills matrices with cells of a frame, which are strings.
        return filled(np, _number(words[0]), (rows, cols), np.dtype(float))
    return _laid_out(map(_number, words), rows, cols)


@builtin(
    f"matrix(list data, {_SIZE}) -> matrix",
    shape=_given_shape,
    fresh=True,
    example="matrix(list(1, 2.5, 3, 4), rows=2, cols=2)",
    gradient="ddata = recast(matrix(g, length(g), 1, byrow), data)",
)
def from_list(data: ListValue, rows: int, cols: int, byrow: bool) -> Dense:
    """A matrix of the scalars in a list."""
    numbers = map(_number, data.items)
    return _laid_out(numbers, rows, cols) if byrow else _laid_out(numbers, cols, rows).T


def _number(item: object) -> float:
    if isinstance(item, int | float):
        return float(item)
    if not isinstance(item, str):
        raise Fault(f"matrix needs a list of scalars, but one item is {kind_of(item).describe()}")
    number = parse_double(item)
    if number is None:
        hint = "separate the numbers by spaces" if "," in item else None
        raise Fault(f"matrix is given '{item[:40]}', which is not a number", hint)
    return number


def _laid_out(numbers: Iterable[float], rows: int, cols: int) -> Dense:
    cells = np.fromiter(numbers, np.float64)
    if len(cells) != rows * cols:
        raise Fault(f"matrix is given {count_of(len(cells), 'number')} for {rows * cols} cells")
    return cells.reshape(rows, cols)


def sequence_steps(start: float, stop: float, step: float | None) -> tuple[int, float]:
    """How many values a sequence has, and how far apart they are."""
    if step is None or (step == 1 and start > stop):
        step = -1.0 if start > stop else 1.0

    def refusal(reason: str) -> Fault:
        return Fault(f"seq({', '.join(map(double_text, (start, stop, step)))}) {reason}")

    if not all(map(math.isfinite, (start, stop, step))):
        raise refusal("needs finite numbers")
    if start == stop:
        return 1, step
    if start + step == start or stop + step == stop:
        raise refusal("never reaches its end: the increment is too small to make a difference")
    if (start > stop) != (step < 0):
        raise refusal("never reaches its end: the increment has the wrong sign")
    steps = stop / step - start / step
    if not steps < LONGEST_SIDE:
        raise refusal(f"is too long for memory: a matrix has at most {LONGEST_SIDE} rows")
    count = 1 + math.floor(steps)
    one_more = start + count * step
    return count + (one_more <= stop if step > 0 else one_more >= stop), step


def counts_exactly(start: float, to: float, step: float) -> bool:
    return start.is_integer() and step.is_integer() and max(abs(start), abs(to), abs(step)) < 2**51


def _sequence_shape(start: float, to: float, incr: float | None) -> Shape:
    return sequence_steps(start, to, incr)[0], 1


@builtin(
    "seq(double start, double to, double incr = none) -> matrix",
    shape=_sequence_shape,
    fresh=True,
    example="seq(1, 10, 2)",
    gradient="dstart = sum(g); dto = 0; dincr = sum(g * (seq(1, nrow(g)) - 1))",
)
def seq(xp: Any, start: float, to: float, incr: float | None) -> Dense:
    """A column that runs from `start` to `to`, inclusive. Without `incr` it counts up or down."""
    count, step = sequence_steps(start, to, incr)
    require_room(xp, (count, 1), np.dtype(np.float64))
    if counts_exactly(start, to, step):
        return xp.arange(start, start + count * step, step, dtype=np.float64)[:, None]
    # SystemDS adds the step again and again, and its rounding shows in the last digits.
    values = np.full(count, step)
    values[0] = start
    return xp.asarray(np.cumsum(values, out=values))[:, None]
