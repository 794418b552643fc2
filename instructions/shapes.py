"""Shape rules that several families of builtins share."""

from __future__ import annotations

from typing import Protocol

from ..lang.errors import Fault
from ..lang.types import Shape, size_text


class Shaped(Protocol):
    """What a shape rule may read of a matrix or a frame."""

    @property
    def shape(self) -> Shape: ...


def same_shape(X: Shaped) -> Shape:
    return X.shape


def one_per_row(X: Shaped) -> Shape:
    return X.shape[0], 1


def one_per_column(X: Shaped) -> Shape:
    return 1, X.shape[1]


def beside_row(X: Shaped, row: Shaped, name: str) -> Shape:
    """The shape of `X`, if the row that is so named has a cell for each of its columns."""
    require_shape(name, row, one_per_column(X), "it has one cell for each column")
    return X.shape


def broadcast(*operands: object) -> Shape | None:
    """Cell by cell: a number, a row, a column or a 1x1 matrix stretches to fit the largest."""
    result: Shape | None = None
    for operand in operands:
        shape = getattr(operand, "shape", None)
        if shape is None or shape == result:
            continue
        if result is None or _stretches(result, shape):
            result = shape
        elif not _stretches(shape, result):
            crossed = {result[0], shape[0]} >= {1} and {result[1], shape[1]} >= {1}
            raise Fault(
                f"cannot combine a {size_text(result)} matrix with a {size_text(shape)} matrix "
                "cell by cell",
                "for every pair of a column's and a row's cells use outer(); else transpose one"
                if crossed
                else "the shapes must be equal, or one must be a row or a column of the other",
            )
    return result


def _stretches(small: Shape, large: Shape) -> bool:
    return small[0] in (1, large[0]) and small[1] in (1, large[1])


def require_shape(name: str, X: Shaped, expected: Shape, why: str | None = None) -> None:
    if X.shape != expected:
        raise Fault(f"{name} must be {size_text(expected)}, but is {size_text(X.shape)}", why)


def square_shape(builtin: str, X: Shaped) -> Shape:
    require_square(builtin, X)
    return X.shape


def require_square(builtin: str, X: Shaped) -> None:
    if X.shape[0] != X.shape[1]:
        raise Fault(f"{builtin} needs a square matrix, but is given a {size_text(X.shape)} one")
