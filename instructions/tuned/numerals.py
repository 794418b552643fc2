"""Tables of short decimal numbers, read from text.

A whole number below 2^53 and a power of ten up to 10^22 are both exact doubles, so their product
or quotient is rounded correctly. Any other number is left to the general readers.
"""

from __future__ import annotations

import numpy as np

from ..native.functions import native
from ..native.language import Array, rolled
from ..session import Session
from ..values import Dense

_ZERO, _POINT, _MINUS, _PLUS, _E, _RETURN, _FEED = b"0.-+e\r\n"
_LOWER_CASE = 0x20
_SEPARATORS = (",", ";", "\t", "|")
_MOST_DIGITS, _LARGEST_EXACT, _HIGHEST_POWER = 18, 2**53, 22
_POWERS = np.array([float(10**power) for power in range(_HIGHEST_POWER + 1)])
_NANOSECONDS_SAVED_ON_BYTE = 10


@native
def _digits(text: Array, at: int, number: int) -> tuple[int, int]:
    """Where a run of digits ends, and the number with them appended."""
    while _ZERO <= text[at] <= _ZERO + 9:
        at, number = at + 1, 10 * number + text[at] - _ZERO
    return at, number


@native
def _numeral(text: Array, start: int, powers: Array) -> tuple[int, float]:
    """Where the numeral ends, or -1 if it is not a short one, and its value."""
    is_negative = text[start] == _MINUS
    at, whole = _digits(text, start + is_negative, 0)
    digits, power = at - start - is_negative, 0
    if text[at] == _POINT:
        end, whole = _digits(text, at + 1, whole)
        at, digits, power = end, digits + end - at - 1, at + 1 - end
    if text[at] | _LOWER_CASE == _E:
        first = at + 1 + (text[at + 1] == _MINUS or text[at + 1] == _PLUS)
        end, exponent = _digits(text, first, 0)
        if not 0 < end - first <= _MOST_DIGITS:
            return -1, 0.0
        at, power = end, power - exponent if text[at + 1] == _MINUS else power + exponent
    if not 0 < digits <= _MOST_DIGITS or whole > _LARGEST_EXACT or abs(power) > _HIGHEST_POWER:
        return -1, 0.0
    value = whole / powers[-power] if power < 0 else whole * powers[power]
    return at, -value if is_negative else value


@native
def _table(text: Array, separator: int, rows: int, cols: int, powers: Array, cells: Array) -> bool:
    """The text has `rows` line feeds and ends with one, which is what stops every scan."""
    at = 0
    for row in rolled(rows):
        for col in rolled(cols):
            at, cells[row * cols + col] = _numeral(text, at, powers)
            if at < 0:
                return False
            is_last = col == cols - 1
            at += is_last and text[at] == _RETURN
            if text[at] != (_FEED if is_last else separator):
                return False
            at += 1
    return True


def pays(session: Session, separator: str | None, size: int) -> bool:
    """Whether to try `table` on the blocks of a file with this many bytes."""
    saved = size * _NANOSECONDS_SAVED_ON_BYTE
    return separator in _SEPARATORS and session.native.pays(_table, saved)


def table(data: bytes, separator: str, cols: int) -> Dense | None:
    """Lines of `cols` short numbers each, or None if they are anything else."""
    text = np.frombuffer(data if data.endswith(b"\n") else data + b"\n", np.uint8)
    rows = int(np.count_nonzero(text == _FEED))
    if not 0 < 2 * rows * cols <= len(text):
        return None
    cells = np.empty((rows, cols))
    return cells if _table(text, ord(separator), rows, cols, _POWERS, cells) else None
