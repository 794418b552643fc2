"""Java's types as Python holds them, and the conversions between them.

A type is its name in Java. A `char` is held as its code, and an array as a list.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...lang.errors import Fault
from ..frames.casts import float_text
from ..spelling import double_text

#: Each may stand in for those after it.
NUMBERS = ("char", "int", "long", "float", "double")
WHOLE_NUMBERS = NUMBERS[:3]


class Expression(NamedTuple):
    type: str
    #: Its value, given those of the lambda's parameters.
    run: Callable[[Sequence[Any]], Any]

    def then(self, type: str, function: Callable[[Any], Any]) -> Expression:
        run = self.run
        return Expression(type, lambda arguments: function(run(arguments)))


def constant(type: str, value: Any) -> Expression:
    return Expression(type, lambda _: value)


def _wrapper(bits: int) -> Callable[[float], int]:
    half = 2 ** (bits - 1)

    def wrap(value: float) -> int:
        if isinstance(value, float):
            return 0 if math.isnan(value) else int(max(-half, min(value, half - 1)))
        return (value + half) % (2 * half) - half

    return wrap


to_int, to_long = _wrapper(32), _wrapper(64)

#: What a cast to each type does: a whole number wraps around, and a fraction is cut and clamped.
CASTS: dict[str, Callable[[Any], Any]] = {
    "char": lambda value: to_int(value) % 2**16,
    "int": to_int,
    "long": to_long,
    "float": lambda value: float(np.float32(value)),
    "double": float,
}
_TEXTS: dict[str, Callable[[Any], str]] = {
    "char": chr,
    "int": str,
    "long": str,
    "float": float_text,
    "double": double_text,
    "boolean": lambda value: "true" if value else "false",
    "char[]": lambda codes: "".join(map(chr, codes)),
    **dict.fromkeys(
        ("String", "StringBuilder", "null"), lambda text: "null" if text is None else text
    ),
}


def speller(type: str) -> Callable[[Any], str]:
    if type not in _TEXTS:
        raise Fault(f"a {type} has no text", "index it, or join it with String.join")
    return _TEXTS[type]


def as_text(value: Expression) -> Expression:
    return value.then("String", speller(value.type))


def fits(type: str, wanted: str) -> bool:
    """Whether a value may be passed without a cast. `Object` takes all that has a text."""
    if type in NUMBERS and wanted in NUMBERS:
        return NUMBERS.index(type) <= NUMBERS.index(wanted)
    if wanted == "Object":
        return type in _TEXTS
    return type == wanted or (type, wanted) == ("null", "String")


def converted(value: Expression, wanted: str) -> Expression:
    if value.type == wanted:
        return value
    if wanted == "Object":
        return as_text(value)
    if value.type in NUMBERS and wanted in NUMBERS:
        return value.then(wanted, CASTS[wanted])
    if not fits(value.type, wanted):
        raise Fault(f"a value of type {value.type} stands where Java needs {wanted}")
    return Expression(wanted, value.run)


def item_at(items: Sequence[Any], index: int) -> Any:
    if not 0 <= index < len(items):
        raise Fault(f"index {index} is out of bounds for length {len(items)}")
    return items[index]
