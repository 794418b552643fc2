"""Functions of single cells. One `cellwise` call gives a function all its forms."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...lang.gradients.rules import FLAT
from ...lang.types import Scalar
from ..cell_functions import cellwise
from ..registry import builtin
from ..scalar_maths import absolute, number_type, to_double
from ..session import Session
from ..shapes import same_shape
from ..sparse_cells import sparse_cellwise
from ..values import Dense, Matrix

cellwise(
    "abs(X)", np.abs, "fabs(a)", "The absolute value. That of an int is an int.",
    scalar=absolute, gives="number", infer=number_type,
    gradient="dX = g * sign(X)",
)  # fmt: skip
cellwise(
    "sign(X)",
    np.sign,
    "a != a ? a : real((a > 0) - (a < 0))",
    "-1, 0 or 1, by the sign. NaN stays NaN.",
    gradient=FLAT,
)
cellwise("sqrt(X)", np.sqrt, "sqrt(a)", "The square root.", gradient="dX = g / (2 * out)")
cellwise("exp(X)", np.exp, "exp(a)", "The exponential.", gradient="dX = g * out")
cellwise("log(X)", np.log, "log(a)", "The natural logarithm.", gradient="dX = g / X")
cellwise(
    "log(X, base)",
    lambda a, b: np.log(a) / np.log(b),
    "log(a) / log(b)",
    "The logarithm to this base.",
    gradient="dX = g / (X * log(base)); dbase = -g * out / (base * log(base))",
)
cellwise("floor(X)", np.floor, "floor(a)", "Rounded down.", gradient=FLAT)
cellwise("ceil(X)", np.ceil, "ceil(a)", "Rounded up.", aliases=("ceiling",), gradient=FLAT)
cellwise("sin(X)", np.sin, "sin(a)", "The sine.", gradient="dX = g * cos(X)")
cellwise("cos(X)", np.cos, "cos(a)", "The cosine.", gradient="dX = -g * sin(X)")
cellwise("tan(X)", np.tan, "tan(a)", "The tangent.", gradient="dX = g * (1 + out ^ 2)")
cellwise("asin(X)", np.arcsin, "asin(a)", "The inverse sine.", gradient="dX = g / sqrt(1 - X ^ 2)")
cellwise(
    "acos(X)", np.arccos, "acos(a)", "The inverse cosine.", gradient="dX = -g / sqrt(1 - X ^ 2)"
)
cellwise("atan(X)", np.arctan, "atan(a)", "The inverse tangent.", gradient="dX = g / (1 + X ^ 2)")
cellwise("sinh(X)", np.sinh, "sinh(a)", "The hyperbolic sine.", gradient="dX = g * cosh(X)")
cellwise("cosh(X)", np.cosh, "cosh(a)", "The hyperbolic cosine.", gradient="dX = g * sinh(X)")
cellwise(
    "tanh(X)", np.tanh, "tanh(a)", "The hyperbolic tangent.", gradient="dX = g * (1 - out ^ 2)"
)
cellwise(
    "sigmoid(X)",
    lambda a: 1 / (1 + np.exp(-a)),
    "1 / (1 + exp(-a))",
    "The logistic function, `1 / (1 + exp(-X))`.",
    gradient="dX = g * out * (1 - out)",
)
cellwise(
    "is.nan(X)",
    np.isnan,
    "a != a",
    "1 for NaN, else 0.",
    aliases=("isNaN", "is.na", "isNA"),
    gradient=FLAT,
)
cellwise(
    "is.infinite(X)",
    np.isinf,
    "isinf(a) != 0",
    "1 if infinite, else 0.",
    aliases=("isInf",),
    gradient=FLAT,
)


_LOG_GRADIENT = "dX = ifelse(X == 0, 0, g / X)"


@builtin("@log_of_non_zeros(double X) -> double", gradient=_LOG_GRADIENT)
def log_unless_zero(x: float) -> float:
    """`(x != 0) * log(x)`, as SystemDS reads it."""
    return np.log(x or 1.0)


@builtin(
    "@log_of_non_zeros(matrix X) -> matrix", shape=same_shape, fresh=True, gradient=_LOG_GRADIENT
)
def log_of_non_zeros(X: Dense) -> Dense:
    """The same for each cell."""
    return np.log(np.where(X == 0, 1, X))


log_of_non_zeros.sparse(lambda session, X: sparse_cellwise(session, log_of_non_zeros.kernel, [X]))


def _round(a: Any) -> Any:
    # Adding 0.5 first would send 0.49999999999999994 up.
    below = np.floor(a)
    return below + (a - below >= 0.5)


cellwise(
    "round(X)",
    _round,
    "floor(a) + (a - floor(a) >= 0.5)",
    "Rounded, with halves up.",
    gradient=FLAT,
)


def _replace(target: Any, pattern: Any, replacement: Any) -> Any:
    found = target == pattern
    if np.isnan(pattern).any():
        found |= np.isnan(target) & np.isnan(pattern)
    return np.where(found, replacement, target)


cellwise(
    "replace(target, pattern, replacement)",
    _replace,
    "a == b || (a != a && b != b) ? c : a",
    "`target` with `replacement` in the cells that equal `pattern`, which may be NaN.",
    example="replace(target=X, pattern=0, replacement=5)",
    gradient="""
        found = target == pattern | (is.nan(target) & is.nan(pattern))
        dtarget = ifelse(found, 0, g); dpattern = 0; dreplacement = ifelse(found, g, 0)
    """,
)


@builtin(
    "replace(matrix target, scalar pattern, scalar replacement) -> matrix",
    reads_cells=False,
    example='replace(target=X, pattern=0, replacement="Infinity")',
    gradient="""
        sought = as.double(pattern)
        found = target == sought | (is.nan(target) & is.nan(sought))
        dtarget = ifelse(found, 0, g); dpattern = 0; dreplacement = sum(g * found)
    """,
)
def replace_spelled(
    session: Session, target: Matrix, pattern: Scalar, replacement: Scalar
) -> Matrix:
    """`replace` with numbers that are spelled as strings."""
    return session.call("replace", target, to_double(pattern), to_double(replacement))
