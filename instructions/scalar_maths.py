"""Arithmetic on scalars, where DML's rules are not Python's.

Ints have 64 bits, `%/%` cuts towards zero, and doubles never raise or turn complex.
"""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable
from typing import Any

from ..lang.errors import Fault
from ..lang.types import INT_MAX, INT_MIN, INT_OR_DOUBLE, Kind, Scalar, Type, cut_to_int
from .spelling import parse_double, scalar_text

Number = int | float

_WHOLE = re.compile(r"\s*[+-]?[0-9]{1,19}\s*", re.ASCII)


def _checked(result: Number, a: Number, b: Number) -> Number:
    if type(result) is not int:
        return result
    if type(a) is bool and type(b) is bool:
        return float(result)
    if INT_MIN <= result <= INT_MAX:
        return result
    raise Fault(f"the int {result} does not fit in 64 bits", "as.double gives a wider range")


def add(a: Any, b: Any) -> Scalar:
    if type(a) is str or type(b) is str:
        return scalar_text(a) + scalar_text(b)
    return _checked(a + b, a, b)


def subtract(a: Number, b: Number) -> Number:
    return _checked(a - b, a, b)


def multiply(a: Number, b: Number) -> Number:
    return _checked(a * b, a, b)


def negate(a: Number) -> Number:
    return _checked(-a, a, 0)


def absolute(a: Number) -> Number:
    return _checked(abs(a), a, 0)


def divide(a: Number, b: Number) -> float:
    if b:
        return a / b
    return math.copysign(math.inf, a) * math.copysign(1.0, b) if a and a == a else math.nan


def quotient(a: Number, b: Number) -> Number:
    if type(a) is float or type(b) is float:
        ratio = divide(a, b)
        return float(math.trunc(ratio)) if math.isfinite(ratio) else ratio
    if not b:
        raise Fault("division of an int by zero", "doubles give Infinity or NaN: use as.double")
    return _checked(abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1), a, b)


def remainder(a: Number, b: Number) -> Number:
    if type(a) is float or type(b) is float or not b:
        return a - quotient(a, b) * b
    return _checked(abs(a) % abs(b) * (-1 if a < 0 else 1), a, b)


def power(a: Number, b: Number) -> float:
    a, b = float(a), float(b)
    if b == 2:
        return a * a
    if abs(a) == 1 and not math.isfinite(b):
        return math.nan
    try:
        return math.pow(a, b)
    except (ValueError, OverflowError):
        if a < 0 and b % 1:
            return math.nan
        return math.copysign(math.inf, a) if b % 2 == 1 else math.inf


def extreme(pick: Callable[[Number, Number], Number]) -> Callable[[Number, Number], Number]:
    """`min` or `max` that spreads NaN, and keeps two ints an int."""

    def choose(a: Number, b: Number) -> Number:
        if type(a) is float or type(b) is float:
            return float(pick(a, b)) if a == a and b == b else math.nan
        return _checked(+pick(a, b), a, b)

    return choose


def bitwise(
    of_ints: Callable[[int, int], int], of_doubles: Callable[[Number, Number], Any]
) -> Callable[[Number, Number], Number]:
    """A function of bits that keeps two ints an int."""

    def combine(a: Number, b: Number) -> Number:
        if type(a) is float or type(b) is float:
            return float(of_doubles(a, b))
        return _checked(of_ints(int(a), int(b)), a, b)

    return combine


def comparison(name: str) -> Callable[[Scalar, Scalar], bool]:
    """A comparison that turns to text as soon as either side is a string."""
    test = getattr(operator, name)

    def compare(a: Scalar, b: Scalar) -> bool:
        if type(a) is str or type(b) is str:
            return test(scalar_text(a), scalar_text(b))
        return test(a, b)

    return compare


def to_double(value: Scalar) -> float:
    if type(value) is not str:
        return float(value)
    number = parse_double(value)
    if number is None:
        raise Fault(f"the string '{value}' is not a number")
    return number


def to_int(value: Scalar) -> int:
    if type(value) is int:
        return value
    if type(value) is str and _WHOLE.fullmatch(value):  # A double would lose digits.
        return max(INT_MIN, min(int(value), INT_MAX))
    return cut_to_int(to_double(value))


def to_boolean(value: Scalar) -> bool:
    return value.lower() == "true" if type(value) is str else bool(value)


def arithmetic_type(a: Type, b: Type = Type(Kind.INT)) -> Type:  # noqa: B008
    """The type of `a + b`, and of its relatives that keep two ints an int."""
    result = Kind(0)
    whole = Kind.INT | Kind.BOOLEAN
    for left, right in ((a.kind, b.kind), (b.kind, a.kind)):
        if left.overlaps(Kind.STRING):
            result |= Kind.STRING
        if left.overlaps(Kind.DOUBLE) and right.overlaps(Kind.NUMBER):
            result |= Kind.DOUBLE
        if left.overlaps(Kind.INT) and right.overlaps(whole):
            result |= Kind.INT
        if left.overlaps(Kind.BOOLEAN) and right.overlaps(Kind.BOOLEAN):
            result |= Kind.DOUBLE
    return Type(result)


def number_type(*operands: Type) -> Type:
    return Type(arithmetic_type(*operands).kind & INT_OR_DOUBLE)
