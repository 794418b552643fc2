"""Java's formats: the strings of `print` and `String.format`, and the decimals of `toString`."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Callable, Sequence
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any

from ...lang.errors import Fault
from ...lang.types import SCALAR_KINDS, Scalar
from ..spelling import double_text, scalar_text

_FIELD = re.compile(r"%(?:(\d{1,6})\$)?([-#+ 0,(<]*)(\d{1,6})?(?:\.(\d{1,4}))?(.?)", re.S)
_EXACT = Context(prec=20000, rounding=ROUND_HALF_UP)
_DIGITS_OF_A_DOUBLE = 15


def fixed_text(value: float, decimals: int) -> str:
    """With so many decimals. A negative count stands for up to three."""
    if not math.isfinite(value):
        return double_text(value)
    if decimals < 0:
        return fixed_text(value, 3).rstrip("0").rstrip(".")
    text = f"{value:.{decimals}f}"
    if len(text) > _DIGITS_OF_A_DOUBLE:
        # Java pads the shortest spelling with zeros, and does not spell out the binary value.
        shortest = Decimal(repr(value))
        if -int(shortest.as_tuple().exponent) <= decimals:
            return f"{shortest:.{decimals}f}"
    return text


def java_format(
    template: str,
    values: Sequence[Any],
    as_scalar: Callable[[Any, str], Scalar] = lambda value, letter: value,
) -> str:
    """`as_scalar` says what a value stands for in a field with some letter."""
    taken = last = 0

    def field(found: re.Match[str]) -> str:
        nonlocal taken, last
        position, flags, width, precision, letter = found.groups()
        if letter in ("%", "n"):
            text = "%" if letter == "%" else "\n"
        elif letter.lower() not in tuple("bcdefgosx"):
            raise Fault(f"'{found[0]}' is no format", "write %% for a percent sign")
        else:
            if "<" not in flags:
                taken += not position
                last = int(position or taken)
            if not 1 <= last <= len(values):
                raise Fault(f"the format '{found[0]}' has no value")
            digits = None if precision is None else int(precision)
            value = as_scalar(values[last - 1], letter.lower())
            text = _converted(value, letter.lower(), flags, int(width or 0), digits)
        text = text.upper() if letter.isupper() else text
        return text.ljust(int(width or 0)) if "-" in flags else text.rjust(int(width or 0))

    return _FIELD.sub(field, template)


def _converted(value: Scalar, letter: str, flags: str, width: int, precision: int | None) -> str:
    if letter in "bs":
        if letter == "s" and type(value) is not bool:
            return scalar_text(value)[:precision]
        return ("false" if value is False else "true")[:precision]
    wanted = float if letter in "efg" else int
    if isinstance(value, str) or type(value) is not wanted:
        raise Fault(
            f"%{letter} needs {SCALAR_KINDS[wanted].describe()}, "
            f"but is given {SCALAR_KINDS[type(value)].describe()}",
            f"use %s, or {'as.double' if wanted is float else 'as.integer'}",
        )
    if not math.isfinite(value):
        return ("+" if "+" in flags and value > 0 else "") + double_text(value)
    if letter == "c":
        if not 0 <= value <= sys.maxunicode or 0xD800 <= value <= 0xDFFF:
            raise Fault(f"%c needs the number of a character, but is given {value}")
        return chr(int(value))
    if letter in "ox":
        prefix = ("0" if letter == "o" else "0x") * ("#" in flags)
        return prefix + format(int(value) % 2**64, letter).zfill(
            (width - len(prefix)) * ("0" in flags)
        )
    digits = _digits(
        abs(value), letter, "," * ("," in flags), 6 if precision is None else precision
    )
    before, after = ("+" if "+" in flags else " " * (" " in flags)), ""
    if math.copysign(1, value) < 0:
        before, after = ("(", ")") if "(" in flags else ("-", "")
    return before + digits.zfill((width - len(before + after)) * ("0" in flags)) + after


def _digits(size: float, letter: str, grouping: str, precision: int) -> str:
    if letter == "d":
        return format(size, f"{grouping}d")
    # Java rounds the shortest decimal spelling, with halves up.
    number = Decimal(repr(size))
    if letter != "f":
        places = precision if letter == "e" else max(precision - 1, 0)
        number = Context(prec=places + 1, rounding=ROUND_HALF_UP).plus(number)
        exponent = number.adjusted() if number else 0
        if letter == "e" or not -4 <= exponent <= places:
            return f"{number.scaleb(-exponent):.{places}f}e{exponent:+03d}"
        precision = places - exponent
    return format(_EXACT.quantize(number, Decimal(1).scaleb(-precision)), f"{grouping}f")
