"""`detach`, and the internal builtins that backward passes are made of."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...lang.errors import Fault
from ...lang.gradients.rules import FLAT
from ...lang.types import Kind, Shape, Type, size_text
from ..host_memory import require_matrix
from ..registry import builtin
from ..selection import INDICES, Index, as_positions, select
from ..session import Session
from ..values import Dense, ListValue, Matrix, Value, kind_of


def _same(X: Value) -> Value:
    return X


for _name, _gradient, _doc, _example in (
    ("detach", FLAT, "`X` itself, as a constant to `grad`.", "X - detach(X / 2)"),
    ("@variable", "dX = g", "`X`, as the value of another variable.", None),
):
    builtin(
        f"{_name}(any X) -> any",
        doc=_doc,
        example=_example,
        infer=_same,
        reads_cells=False,
        gradient=_gradient,
    )(_same)


def _stepped(X: Value, old: Value) -> Value:
    return X


builtin(
    "@step(any X, any old) -> any",
    doc="`X`, which a training step made of the variable `old`.",
    infer=_stepped,
    reads_cells=False,
    gradient="dX = g; dold = 0",
)(_stepped)


@builtin(
    "@zeros_like(any|unset like) -> any",
    infer=Type.of_gradient,
    reads_cells=False,
    fresh=True,
    gradient=FLAT,
)
def zeros_like(session: Session, like: Value) -> Value:
    """The gradient zero. In a list, the number 0 stands for that of any element."""
    if isinstance(like, ListValue):
        return ListValue((0.0,) * len(like.items), like.names)
    if like is None:  # a variable that the path has not assigned
        return np.zeros((0, 0))
    return session.call("matrix", 0.0, *like.shape) if kind_of(like) == Kind.MATRIX else 0.0


def _is_of_kind(X: Type, kinds: Type) -> Type:
    if isinstance(kinds.constant, int) and X.kind.within(Kind(kinds.constant)):
        return Type.of_constant(True)
    if isinstance(kinds.constant, int) and not X.kind.overlaps(Kind(kinds.constant)):
        return Type.of_constant(False)
    return Type(Kind.BOOLEAN)


@builtin("@has_kind(any|scalars X, int kinds) -> boolean", infer=_is_of_kind, reads_cells=False)
def has_kind(X: Value, kinds: int) -> bool:
    """Whether the value is of one of the kinds, which are the bits of a `Kind`."""
    return bool(kind_of(X) & kinds)


def _require_one_number(loss: object) -> None:
    if (shape := getattr(loss, "shape", (1, 1))) != (1, 1):
        raise Fault(
            f"grad needs one number as its loss, but is given a {size_text(shape)} matrix",
            "sum() or mean() makes one number of it",
        )


@builtin(
    "@unit_loss(matrix|double loss) -> matrix|double",
    shape=_require_one_number,
    infer=Type.of_gradient,
    reads_cells=False,
    gradient=FLAT,
)
def unit_loss(session: Session, loss: Matrix) -> Matrix:
    """The gradient of a loss with respect to itself."""
    return 1.0 if kind_of(loss) != Kind.MATRIX else session.call("matrix", 1.0, 1, 1)


def _shape_of_like(like: object) -> Shape | None:
    return getattr(like, "shape", None)


_LIKE: dict[str, Any] = {
    "shape": _shape_of_like,
    "infer": lambda G, like: Type(like.of_gradient().kind & ~Kind.LIST),
    "reads_cells": False,
}


@builtin(
    "@sum_to(matrix|double G, matrix|double like) -> matrix|double",
    gradient="dG = spread(g, G); dlike = 0",
    **_LIKE,
)
def sum_to(session: Session, G: Matrix, like: Matrix) -> Matrix:
    """`G` summed down to the shape of `like`, which was stretched to that of `G`."""
    if kind_of(like) != Kind.MATRIX:
        return session.call("sum", G) if kind_of(G) == Kind.MATRIX else G
    (rows, cols), wanted = G.shape, like.shape
    G = G if cols == wanted[1] else session.call("rowSums", G)
    return G if rows == wanted[0] else session.call("colSums", G)


@builtin(
    "@spread(matrix|double part, matrix|double like) -> matrix|double",
    gradient="dpart = sum_to(g, part); dlike = 0",
    **_LIKE,
)
def spread(session: Session, part: Matrix, like: Matrix) -> Matrix:
    """A number, a row or a column, stretched to the shape of `like`."""
    shape = _shape_of_like(like)
    if shape is None or shape == _shape_of_like(part):
        return part
    if kind_of(part) != Kind.MATRIX:
        return session.call("matrix", part, *shape)
    return session.call("+", session.call("matrix", 0.0, *shape), part)


@builtin(
    f"@scatter(matrix part, int height, int width, {INDICES}) -> matrix",
    shape=lambda height, width: (height, width),
    fresh=True,
    gradient="dpart = g[rows, cols]; drows = 0; dcols = 0",
)
def scatter(part: Dense, height: int, width: int, rows: Index, cols: Index) -> Matrix:
    """Zeros, with `part` added at these indices, which may repeat."""
    down = as_positions(select(rows, height, "row"))
    across = as_positions(select(cols, width, "column"))
    require_matrix(height, width, itemsize=part.itemsize)
    places = (down[:, None] * width + across).ravel()
    return np.bincount(places, part.ravel(), height * width).reshape(height, width)


@builtin("@outline(any|unset like) -> any", infer=_same, reads_cells=False, gradient=FLAT)
def outline(session: Session, like: Matrix | None) -> Dense | None:
    """A matrix of this shape that takes no memory, for a tape from which only shapes are read."""
    return None if like is None else np.broadcast_to(session.dtype.type(0), like.shape)


@builtin("@new_seed() -> int", pure=False)
def new_seed(session: Session) -> int:
    """A seed that a forward and a backward pass can share."""
    return session.next_seed()


@builtin("@warn(string text)", pure=False)
def warn(session: Session, text: str) -> None:
    """Tells the user, once, of a gradient that may not be the one that is meant."""
    session.warn(text)
