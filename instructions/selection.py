"""What an index in brackets selects, along one axis of a matrix, a frame or a list."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from ..lang.errors import Fault
from ..lang.types import Scalar, Shape, size_text
from .scalar_maths import to_int
from .shapes import Shaped
from .sparsity import dense
from .spelling import scalar_text
from .values import Dense

#: None for all, a number, `(first, last)` with None for an open end, or a vector of numbers.
Index: TypeAlias = Any

#: The parameters of `[]` and `[]=` that take the indices.
INDICES = "matrix|number|scalars rows = none, matrix|number|scalars cols = none"

_NO_MASK = (
    "an index holds positions; removeEmpty(select=) picks by a mask, and ifelse assigns by one"
)


def select(index: Index, size: int, axis: str) -> slice | Dense:
    """The positions from 0, as a slice with both ends or as an array. `axis` is for messages."""
    if index is None:
        return slice(0, size)
    if type(index) is int and 0 < index <= size:
        return slice(index - 1, index)
    if type(index) is tuple:
        if len(index) != 2:
            raise Fault(f"values in brackets are no {axis} index", "use a range or a vector")
        first = 1 if index[0] is None else _position(index[0], size, axis)
        last = size if index[1] is None else _position(index[1], size, axis)
        if first > last:
            raise Fault(
                f"the {axis} range {first}:{last} runs backwards",
                "a range is never empty or reversed; for that use removeEmpty or rev",
            )
        return slice(first - 1, last)
    if hasattr(index, "shape"):
        _require_vector(index, axis)
        numbers = np.trunc(dense(index).ravel())
        if len(wrong := numbers[~((numbers >= 1) & (numbers <= size))]):
            is_mask = len(numbers) == size and np.isin(numbers, (0, 1)).all()
            raise _outside(float(wrong[0]), size, axis, _NO_MASK if is_mask else None)
        return numbers.astype(np.intp) - 1
    position = _position(index, size, axis)
    return slice(position - 1, position)


def select_both(X: Shaped, rows: Index, cols: Index) -> tuple[slice | Dense, slice | Dense]:
    return select(rows, X.shape[0], "row"), select(cols, X.shape[1], "column")


def as_positions(chosen: slice | Dense) -> Dense:
    return np.arange(chosen.start, chosen.stop) if isinstance(chosen, slice) else chosen


def _position(number: Any, size: int, axis: str) -> int:
    if type(number) is str:
        raise Fault(f"the string '{number}' is no {axis} index")
    position = to_int(number)
    if not 1 <= position <= size:
        raise _outside(number, size, axis)
    return position


def _outside(number: Scalar, size: int, axis: str, hint: str | None = None) -> Fault:
    shown = to_int(number) if number == to_int(number) else scalar_text(number)
    return Fault(
        f"{axis} {shown} is outside 1:{size}" if size else f"there is no {axis} to index",
        hint or ("indices start at 1" if number == 0 else None),
    )


def _require_vector(index: Shaped, axis: str) -> None:
    if min(index.shape) > 1:
        raise Fault(f"a {size_text(index.shape)} matrix is no {axis} index", "use a vector")


def _count(index: Index, size: int, axis: str) -> int:
    if type(index) is int and 0 < index <= size:
        return 1
    if hasattr(index, "shape"):
        _require_vector(index, axis)
        return index.shape[0] * index.shape[1]
    chosen = select(index, size, axis)
    assert isinstance(chosen, slice)
    return chosen.stop - chosen.start


def selected_shape(X: Shaped, rows: Index, cols: Index) -> Shape:
    return _count(rows, X.shape[0], "row"), _count(cols, X.shape[1], "column")


def assigned_shape(X: Shaped, value: Any, rows: Index, cols: Index) -> Shape:
    target = selected_shape(X, rows, cols)
    if getattr(value, "shape", target) != target:
        raise Fault(
            f"cannot put {size_text(value.shape)} cells into a {size_text(target)} range",
            "the right side must be a scalar or have exactly the range's shape",
        )
    return X.shape
