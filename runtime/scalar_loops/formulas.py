"""Scalar builtins in native code, for operands of exactly known kinds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...lang.types import Kind

INT, DOUBLE, BOOLEAN = Kind.INT, Kind.DOUBLE, Kind.BOOLEAN


class Formula(NamedTuple):
    """Text over `{0}`, `{1}` ... Where `unless` holds, the builtin itself is called."""

    kind: Kind
    text: str
    unless: str = ""


HELPERS = """
def to_int(x: float) -> int:
    if -9.223372036854775808e18 < x < 9.223372036854775808e18:
        return int(x)
    return 0 if x != x else 9223372036854775807 if x > 0.0 else -9223372036854775807 - 1

def is_inexact(n: int) -> bool:
    return n > 9007199254740992 or n < -9007199254740992

def are_far_apart(first: int, last: int) -> bool:
    low, high = min(first, last), max(first, last)
    overflows = subtract_overflows(0, low) or subtract_overflows(high, low)
    return overflows or add_overflows(high - low, 1)

def term(a: float, b: float) -> float:
    return a * b if a != 0.0 and b != 0.0 else 0.0

def whole_ratio(a: float, b: float) -> float:
    ratio = a / b
    return (math.floor(ratio) if ratio > 0.0 else math.ceil(ratio)) + 0.0
"""

_OVERFLOWS = {"+": "add_overflows", "-": "subtract_overflows", "*": "multiply_overflows"}
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_OF_LIBM = ("sqrt", "exp", "log", "sin", "cos", "tan", "tanh", "floor", "ceil")
_ON_DOUBLES = {
    **{(name, 1): f"math.{name}({{0}})" for name in _OF_LIBM},
    **{(name, 2): f"{{0}} {name} {{1}}" for name in "+-*/"},
    ("-", 1): "-{0}",
    ("abs", 1): "math.fabs({0})",
    ("as.double", 1): "{0}",
    ("round", 1): "math.floor({0}) + (1.0 if {0} - math.floor({0}) >= 0.5 else 0.0)",
    ("%/%", 2): "whole_ratio({0}, {1})",
    ("%%", 2): "{0} - whole_ratio({0}, {1}) * {1}",
    ("^", 2): "{0} * {0} if {1} == 2.0 else math.pow({0}, {1})",
    ("min", 2): "{1} if {1} < {0} or {1} != {1} else {0}",
    ("max", 2): "{1} if {1} > {0} or {1} != {1} else {0}",
}
_ON_INTS = {
    **{(op, 2): (f"{{0}} {op} {{1}}", f"{test}({{0}}, {{1}})") for op, test in _OVERFLOWS.items()},
    ("-", 1): ("-{0}", "subtract_overflows(0, {0})"),
    ("abs", 1): ("abs({0})", "subtract_overflows(0, {0})"),
    ("%/%", 2): ("quotient({0}, {1})", "{1} == 0 or {1} == -1"),
    ("%%", 2): ("remainder({0}, {1})", "{1} == 0 or {1} == -1"),
    ("min", 2): ("min({0}, {1})", ""),
    ("max", 2): ("max({0}, {1})", ""),
}
_ON_BOOLEANS = {
    ("&", 2): "{0} and {1}",
    ("|", 2): "{0} or {1}",
    ("xor", 2): "int({0}) != int({1})",
    ("!", 1): "not {0}",
    ("as.logical", 1): "{0}",
}
#: With their counts of operands.
NAMES = frozenset([
    *_ON_DOUBLES, *_ON_BOOLEANS, *((name, 2) for name in _COMPARISONS),
    ("as.integer", 1), ("as.scalar", 1), ("ifelse", 3), ("min", 3), ("max", 3),
])  # fmt: skip


def as_kind(wanted: Kind, kind: Kind, text: str) -> str:
    if wanted == kind:
        return text
    if wanted == BOOLEAN:
        return f"({text} != 0)"
    if wanted == DOUBLE:
        return f"float({text})"
    return f"to_int({text})" if kind == DOUBLE else f"int({text})"


def formula(name: str, kinds: Sequence[Kind]) -> Formula:
    """For one of `NAMES` but `ifelse`, whose result has the kind of the operand that it picks."""
    key = name, len(kinds)

    def over(wanted: Kind, text: str) -> str:
        return text.format(*(as_kind(wanted, kind, f"{{{at}}}") for at, kind in enumerate(kinds)))

    # Python compares and divides ints exactly, however large.
    inexact = " or ".join(f"is_inexact({{{at}}})" for at, kind in enumerate(kinds) if kind == INT)
    if name in _COMPARISONS:
        common = DOUBLE if DOUBLE in kinds else INT
        return Formula(BOOLEAN, over(common, f"{{0}} {name} {{1}}"), inexact * (common == DOUBLE))
    if key in _ON_BOOLEANS:
        return Formula(BOOLEAN, over(BOOLEAN, _ON_BOOLEANS[key]))
    if name in ("as.integer", "as.scalar"):
        kind = INT if name == "as.integer" else kinds[0]
        return Formula(kind, over(kind, "{0}"))
    if len(kinds) == 3:
        pair = _ON_DOUBLES[name, 2]
        return Formula(DOUBLE, over(DOUBLE, pair.format(f"({pair.format('{0}', '{1}')})", "{2}")))
    if key in _ON_INTS and DOUBLE not in kinds:
        text, unless = (over(INT, each) for each in _ON_INTS[key])
        if list(kinds) == [BOOLEAN, BOOLEAN]:
            return Formula(DOUBLE, f"float({text})", unless)
        return Formula(INT, text, unless)
    unless = inexact if name in ("/", "%/%", "%%") else ""
    if name == "^":
        unless = over(DOUBLE, "{1} - {1} != 0.0")
    return Formula(DOUBLE, over(DOUBLE, _ON_DOUBLES[key]), unless)
