"""Those methods of Java on text that Python has no twin for."""

from __future__ import annotations

import re
import string
from collections.abc import Callable, Sequence
from typing import Any

from ...lang.errors import Fault
from ...lang.types import Scalar
from ..frames.casts import quoted
from ..spelling import parse_double
from .formats import java_format
from .values import Expression, speller

BLANKS = "".join(map(chr, range(33)))
_DIGITS = string.digits + string.ascii_lowercase
# The fields of a format that each type can fill, besides %s and %b.
_LETTERS = {"char": "c", "int": "cdox", "long": "dox", "float": "efg", "double": "efg"}


def substring(text: str, start: int, end: int | None = None) -> str:
    end = len(text) if end is None else end
    if not 0 <= start <= end <= len(text):
        raise Fault(f"substring from {start} to {end} is out of bounds for length {len(text)}")
    return text[start:end]


def compare(a: str, b: str) -> int:
    return next((ord(x) - ord(y) for x, y in zip(a, b, strict=False) if x != y), len(a) - len(b))


def repeat(text: str, count: int) -> str:
    if count < 0 or len(text) * count >= 2**31:
        raise Fault(f"a string cannot be repeated {count} times")
    return text * count


def recased(code: int, recase: Callable[[str], str]) -> int:
    """A character in another case, unless that takes two: `ß` stays."""
    letters = recase(chr(code))
    return ord(letters) if len(letters) == 1 else code


def parse_whole(bits: int, text: str, base: int = 10) -> int:
    value = None
    # Python also takes spaces, underscores and a prefix such as 0x.
    if 2 <= base <= 36 and re.fullmatch(f"(?ai)[+-]?[{_DIGITS[:base]}]{{1,99}}", text):
        value = int(text, base)
    if value is None or not -(2 ** (bits - 1)) <= value < 2 ** (bits - 1):
        raise Fault(f"{quoted(text)} is not a whole number of {bits} bits")
    return value


def parse_fraction(text: str) -> float:
    value = parse_double(text)
    if value is None:
        raise Fault(f"{quoted(text)} is not a number")
    return value


def formatted(template: Expression, values: Sequence[Expression]) -> Expression:
    """`String.format`."""
    typed = [(value.type, speller(value.type), value.run) for value in values]

    def run(arguments: Sequence[Any]) -> str:
        given = [(type, spell, each(arguments)) for type, spell, each in typed]
        return java_format(template.run(arguments) or "", given, _in_field)

    return Expression("String", run)


def _in_field(given: tuple[str, Callable[[Any], str], Any], letter: str) -> Scalar:
    type, spell, value = given
    if letter == "s":
        return spell(value)
    if letter == "b":
        return value is not None and value is not False
    if letter not in _LETTERS.get(type, ""):
        raise Fault(f"String.format has no %{letter} for a value of type {type}")
    return value % 2**32 if type == "int" and letter in "ox" else value
