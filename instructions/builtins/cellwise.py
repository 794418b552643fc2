"""Functions of single cells. One `cellwise` call gives a function all its forms."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...lang.errors import Fault, did_you_mean
from ...lang.gradients.rules import FLAT, RuleWriter
from ...lang.types import Scalar, Shape, Type, size_text
from ..cell_functions import CELL_FUNCTIONS, CellFunction, cellwise
from ..host_memory import require_matrix
from ..registry import builtin, import_all_builtins
from ..scalar_maths import absolute, number_type, to_double
from ..session import Session
from ..shapes import Shaped, broadcast, same_shape
from ..sparse_cells import sparse_cellwise
from ..values import Dense, Matrix
from . import operators as operators  # `outer` and `ppred` name these

cellwise(
    "abs(X)", np.abs, "fabs(a)", "The absolute value. That of an int is an int.",
    scalar=absolute, gives="number", infer=number_type,
    gradient="dX = g * sign(X)",
)  # fmt: skip
cellwise("sign(X)", np.sign, "a != a ? a : real((a > 0) - (a < 0))", "-1, 0 or 1.", gradient=FLAT)
cellwise("sqrt(X)", np.sqrt, "sqrt(a)", "The square root.", gradient="dX = g / (2 * out)")
cellwise("exp(X)", np.exp, "exp(a)", "The exponential.", gradient="dX = g * out")
cellwise("log(X)", np.log, "log(a)", "The natural logarithm.", gradient="dX = g / X")
cellwise(
    "log(X, base)",
    lambda a, b: np.log(a) / np.log(b),
    "log(a) / log(b)",
    "The logarithm.",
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
    "1 / (1 + exp(-X)).",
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
    """The same, with numbers that are spelled as strings."""
    return session.call("replace", target, to_double(pattern), to_double(replacement))


def binary_function(op: str) -> CellFunction:
    """The operator or two-argument function that a string names."""
    import_all_builtins()
    functions = {each.name: each for each in CELL_FUNCTIONS.values() if each.arity == 2}
    functions |= {"&&": functions["&"], "||": functions["|"]}
    if op not in functions:
        hint = did_you_mean(op, functions) or f"use one of {' '.join(functions)}"
        raise Fault(f"'{op}' is no operator", hint)
    return functions[op]


def _gradient_of_op(first: str, second: str) -> RuleWriter:
    """The rule of the function that `op` names, on both operands stretched."""

    def write(arguments: Mapping[str, Type]) -> str:
        if not isinstance(op := arguments["op"].constant, str):
            raise Fault("the operator is not known before the run, so it has no gradient")
        function = binary_function(op)
        record = next(each for each, its in CELL_FUNCTIONS.items() if its is function)
        if not isinstance(rule := record.gradient, str) or rule == FLAT:
            return f"d{first} = 0; d{second} = 0"
        left, right = (parameter.name for parameter in record.parameters)
        return f"""
            given1 = {first}; given2 = {second}
            {left} = spread(given1, out); {right} = spread(given2, out)
            {rule}
            d{first} = sum_to(d{left}, given1); d{second} = sum_to(d{right}, given2)
        """

    return write


def _outer_shape(x: Shaped, y: Shaped) -> Shape:
    # Apache's `mdedup` passes two square matrices, which SystemDS combines cell by cell.
    if x.shape[1] != y.shape[0] or not (x.shape[1] == 1 or x.shape == y.shape):
        sizes = f"{size_text(x.shape)} and {size_text(y.shape)}"
        hint = "t() turns one into the other" if 1 in x.shape and 1 in y.shape else None
        raise Fault(f"outer needs a column and a row, but is given {sizes}", hint)
    return x.shape[0], y.shape[1]


@builtin(
    "outer(matrix x, matrix y, string op) -> matrix",
    shape=_outer_shape,
    fresh=True,
    example='outer(x, t(y), "+")',
    gradient=_gradient_of_op("x", "y"),
)
def outer(x: Dense, y: Dense, op: str) -> Dense:
    """The operator `op` on every pair of a cell of the column `x` and one of the row `y`."""
    require_matrix(x.shape[0], y.shape[1])
    return binary_function(op).numpy(x, y)


@builtin(
    "ppred(matrix|double X, matrix|double Y, string op) -> matrix",
    shape=lambda X, Y: broadcast(X, Y) or (1, 1),
    fresh=True,
    example='ppred(X, 0, ">")',
    gradient=_gradient_of_op("X", "Y"),
)
def ppred(X: Dense | float, Y: Dense | float, op: str) -> Dense:
    """The comparison that `op` names, cell by cell."""
    return np.atleast_2d(binary_function(op).numpy(X, Y))


@ppred.sparse
def _(session: Session, X: Matrix, Y: Matrix, op: str) -> Matrix:
    return sparse_cellwise(session, binary_function(op).numpy, (X, Y))
