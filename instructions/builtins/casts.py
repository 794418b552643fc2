"""Conversions among scalars and matrices."""

from __future__ import annotations

import numpy as np

from ...lang.errors import Fault
from ...lang.types import Kind, Scalar, size_text
from .. import scalar_maths
from ..registry import builtin
from ..shapes import Shaped, same_shape
from ..values import Dense, Matrix


def _single_cell(X: Shaped) -> None:
    if X.shape != (1, 1):
        raise Fault(f"as.scalar needs a 1x1 matrix, but is given a {size_text(X.shape)} matrix")


@builtin(
    "as.scalar(matrix X) -> double",
    aliases=("castAsScalar",),
    shape=_single_cell,
    example="as.scalar(X[2, 3])",
    gradient="dX = as.matrix(g)",
)
def only_cell(X: Dense) -> float:
    """The one cell of a 1x1 matrix."""
    return X.item() + 0.0  # a sparse matrix has no -0.0, and a dense one must not differ


@builtin(
    "as.scalar(scalar x) -> scalar",
    aliases=("castAsScalar",),
    infer=lambda x: x,
    example="as.scalar(7)",
    gradient="dx = g",
)
def same_scalar(x: Scalar) -> Scalar:
    """A scalar as it is."""
    return x


@builtin(
    "as.matrix(scalar x) -> matrix",
    shape=lambda: (1, 1),
    fresh=True,
    example="as.matrix(7)",
    gradient="dx = as.scalar(g)",
)
def one_by_one(x: Scalar) -> Dense:
    """A 1x1 matrix."""
    return np.full((1, 1), scalar_maths.to_double(x))


@builtin(
    "as.matrix(matrix X) -> matrix",
    shape=same_shape,
    reads_cells=False,
    example="as.matrix(X)",
    gradient="dX = g",
)
def same_matrix(X: Matrix) -> Matrix:
    """A matrix as it is."""
    return X


builtin(
    "as.double(scalar x) -> double",
    doc="A number or a boolean as a double, or the number that a string spells.",
    example='as.double("2.5")',
    inline=lambda kinds: "float({0})" if kinds[0].within(Kind.NUMBER) else None,
    gradient="dx = g",
)(scalar_maths.to_double)
builtin(
    "as.integer(scalar x) -> int",
    doc="Cut towards zero. NaN gives 0.",
    example="as.integer(2.5)",
    inline=lambda kinds: "{0}" if kinds[0] == Kind.INT else None,
)(scalar_maths.to_int)
builtin(
    "as.logical(scalar x) -> boolean",
    aliases=("as.boolean",),
    doc="Whether a number is not zero, or a string is `true` in any letter case.",
    example="as.logical(2)",
)(scalar_maths.to_boolean)
