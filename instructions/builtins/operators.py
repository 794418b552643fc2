"""Arithmetic, comparisons and logic."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ...lang.errors import Fault
from ...lang.gradients.rules import FLAT
from ...lang.types import INT_MAX, INT_MIN, INT_OR_DOUBLE, Kind, Scalar, Type
from .. import scalar_maths as maths
from ..cell_functions import Inline, cellwise
from ..registry import Builtin, builtin
from ..shapes import broadcast
from ..sparse_cells import sparse_cellwise


def _when(kind: Kind, template: str) -> Inline:
    return lambda kinds: template if all(each.within(kind) for each in kinds) else None


def _exact(expression: str) -> Inline:
    """Python's own operator, with a check wherever the result may be an int."""
    checked = f"r if {INT_MIN} <= (r := {expression}) <= {INT_MAX} else {{call}}"

    def inline(kinds: Sequence[Kind]) -> str | None:
        if not all(kind.within(INT_OR_DOUBLE) for kind in kinds):
            return None
        return expression if Kind.DOUBLE in kinds else checked

    return inline


def _arithmetic(
    declaration: str, numpy: Callable[..., Any], cuda: str, doc: str, **more: Any
) -> None:
    cellwise(
        declaration, numpy, cuda, doc, **{"gives": "number", "infer": maths.number_type, **more}
    )


def _power(a: Any, b: Any) -> Any:
    if isinstance(b, float) and b == 2:
        return np.square(a)
    result = np.power(a, b)
    if np.ndim(b) == 0 and b == 0.5:  # NumPy takes the root, which differs at -Infinity
        return np.where(a == -np.inf, np.inf, result)
    finite = np.isfinite(b)
    return result if finite.all() else np.where(~finite & (np.abs(a) == 1), np.nan, result)


def _choose(test: Scalar, yes: Scalar, no: Scalar) -> Scalar:
    if isinstance(test, str):
        raise Fault("ifelse needs a boolean or a number as its test, but is given a string")
    return yes if test else no


def _quotient(a: Any, b: Any) -> Any:
    return np.trunc(np.divide(a, b)) + 0.0


_arithmetic(
    "+(X, Y)", np.add, "a + b", "The sum; with a string on either side, the two joined as text.",
    scalar=maths.add, takes="scalar", gives="scalar", infer=maths.arithmetic_type,
    inline=_exact("{0} + {1}"),
    gradient="dX = g; dY = g",
)  # fmt: skip
_arithmetic(
    "-(X, Y)", np.subtract, "a - b", "The difference.",
    scalar=maths.subtract, inline=_exact("{0} - {1}"),
    gradient="dX = g; dY = -g",
)  # fmt: skip
_arithmetic(
    "-(X)", lambda a: 0.0 - a, "real(0) - a", "The negative.",
    scalar=maths.negate, inline=_exact("-{0}"),
    gradient="dX = -g",
)  # fmt: skip
_arithmetic(
    "*(X, Y)", np.multiply, "a * b", "The product, cell by cell.",
    scalar=maths.multiply, inline=_exact("{0} * {1}"),
    gradient="dX = g * Y; dY = g * X",
)  # fmt: skip
_arithmetic(
    "%/%(X, Y)", _quotient, "trunc(a / b) + real(0)", "The quotient, cut towards zero.",
    scalar=maths.quotient, inline=_when(Kind.INT, "{0} // {1} if {0} >= 0 < {1} else {call}"),
    gradient=FLAT,
)  # fmt: skip
_arithmetic(
    "%%(X, Y)", lambda a, b: a - _quotient(a, b) * b,
    # Rounding the product by itself keeps the compiler from fusing it into the difference.
    "a - (sizeof(real) == 8 ? real(__dmul_rn(trunc(a / b), b)) : real(__fmul_rn(trunc(a / b), b)))",
    "The remainder, which has the sign of the left side.",
    scalar=maths.remainder, inline=_when(Kind.INT, "{0} % {1} if {0} >= 0 < {1} else {call}"),
    gradient="dX = g; dY = -g * (X %/% Y)",
)  # fmt: skip
cellwise(
    "/(X, Y)", np.divide, "a / b", "The ratio, always a double.",
    scalar=maths.divide, inline=_when(Kind.NUMBER, "{0} / {1} if {1} else {call}"),
    gradient="dX = g / Y; dY = -dX * out",
)  # fmt: skip
cellwise(
    "^(X, Y)", _power, "b == 2 ? a * a : fabs(a) == 1 && !isfinite(b) ? b - b : pow(a, b)",
    "The power, always a double.", scalar=maths.power,
    gradient="dX = g * Y * X ^ (Y - (Y != 0)); dY = g * out * log(X + (X == 0))",
)  # fmt: skip

for _symbol, _numpy, _name, _words in (
    ("==", np.equal, "eq", "equals"),
    ("!=", np.not_equal, "ne", "differs from"),
    ("<", np.less, "lt", "is below"),
    ("<=", np.less_equal, "le", "is at most"),
    (">", np.greater, "gt", "is above"),
    (">=", np.greater_equal, "ge", "is at least"),
):
    cellwise(
        f"{_symbol}(X, Y)", _numpy, f"a {_symbol} b",
        f"Whether `X` {_words} `Y`: 1 or 0 in a matrix, and as text if either is a string.",
        scalar=maths.comparison(_name), takes="scalar", gives="boolean",
        inline=_when(Kind.NUMBER, f"{{0}} {_symbol} {{1}}"),
        gradient=FLAT,
    )  # fmt: skip

for _declaration, _logic, _cuda, _python, _doc in (
    ("&(X, Y)", np.logical_and, "a != 0 && b != 0", "{0} and {1}", "Whether both are not zero."),
    ("|(X, Y)", np.logical_or, "a != 0 || b != 0", "{0} or {1}", "Whether either is not zero."),
    (
        "xor(X, Y)",
        np.logical_xor,
        "(a != 0) != (b != 0)",
        "{0} != {1}",
        "Whether exactly one is not zero.",
    ),
    ("!(X)", np.logical_not, "a == 0", "not {0}", "Whether it is zero."),
):
    cellwise(
        _declaration, _logic, _cuda, _doc,
        scalar=_logic, takes="boolean", gives="boolean", inline=_when(Kind.BOOLEAN, _python),
        gradient=FLAT,
    )  # fmt: skip

# A number wins a tie, so max(X, 0) is a ReLU with no gradient at 0. Two matrices share it.
_EXTREME_GRADIENT = """
if (has_kind(Y, NUMBER)) {
  dX = ifelse(out == Y, 0, g); dY = ifelse(out == Y, g, 0)
} else if (has_kind(X, NUMBER)) {
  dX = ifelse(out == X, g, 0); dY = ifelse(out == X, 0, g)
} else {
  shared = ifelse(X == Y, g / 2, g)
  dX = ifelse(out == X, shared, 0); dY = ifelse(out == Y, shared, 0)
}
"""


def _shared_by_extremes(arguments: Mapping[str, Type]) -> str:
    winners = " + ".join(f"({name} == out)" for name in arguments)
    shares = (f"d{name} = sum_to(ifelse({name} == out, share, 0), {name})" for name in arguments)
    return "\n".join([f"share = g / ({winners})", *shares])


def _declare_extreme(name: str, of_cells: np.ufunc, of_scalars: Any, wins: str) -> None:
    """Declare `min` or `max` of two operands, and of more."""
    doc, aliases = f"The {name}imum of two or more, cell by cell. NaN wins.", (f"p{name}",)
    _arithmetic(
        f"{name}(X, Y)", of_cells, f"a != a || a {wins} b ? a : b", doc,
        aliases=aliases, scalar=maths.extreme(of_scalars), gradient=_EXTREME_GRADIENT,
    )  # fmt: skip

    def of_all(*operands: Any) -> Any:
        return functools.reduce(of_cells, operands)

    def of_several(kind: str, result: str, **fields: Any) -> Builtin:
        declaration = f"{name}({kind} X, {kind} Y, {kind} Z, {kind}... more) -> {result}"
        return builtin(
            declaration, doc=doc, aliases=aliases, gradient=_shared_by_extremes, **fields
        )(of_all)

    of_several("double", "double", example=f"{name}(7, 2, 3)")
    record = of_several(
        "matrix|double", "matrix", example=f"{name}(X, Y, 0)", shape=broadcast, fresh=True
    )
    record.sparse(lambda session, *operands: sparse_cellwise(session, of_all, operands))


_declare_extreme("min", np.minimum, min, "<")
_declare_extreme("max", np.maximum, max, ">")

cellwise(
    "ifelse(test, yes, no)", lambda a, b, c: np.where(a != 0, b, c), "a != 0 ? b : c",
    "`yes` where `test` is not zero, and `no` elsewhere. Both are computed.",
    scalar=_choose, takes="scalar", gives="scalar",
    infer=lambda test, yes, no: Type((yes.kind | no.kind) & Kind.SCALAR),
    inline=lambda kinds: "{1} if {0} else {2}" if kinds[0].within(Kind.NUMBER) else None,
    gradient="dtest = 0; dyes = ifelse(test, g, 0); dno = ifelse(test, 0, g)",
)  # fmt: skip
