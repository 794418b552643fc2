"""Dates in text, read and written by the patterns of Java's `SimpleDateFormat`."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Sequence
from datetime import UTC, datetime

from ...lang.errors import Fault
from ..frames.casts import quoted

_FIELDS = {
    "yyyy": "%Y",
    "yy": "%y",
    "MMMM": "%B",
    "MMM": "%b",
    "MM": "%m",
    "dd": "%d",
    "HH": "%H",
    "hh": "%I",
    "mm": "%M",
    "ss": "%S",
    "a": "%p",
    "EEEE": "%A",
    "EEE": "%a",
}
_PIECE = re.compile(r"'([^']*)'|(([a-zA-Z])\3*)|(.)", re.DOTALL)
# A date of digits alone is known by its length.
_BY_LENGTH = {8: "yyyyMMdd", 12: "yyyyMMddHHmm", 14: "yyyyMMddHHmmss"}
_GUESSES = (
    *(
        day + time
        for day in (
            "yyyy-MM-dd",
            "dd-MM-yyyy",
            "MM/dd/yyyy",
            "yyyy/MM/dd",
            "dd MMM yyyy",
            "dd MMMM yyyy",
        )
        for time in ("", " HH:mm", " HH:mm:ss")
    ),
    "yyyyMMdd HHmm",
    "yyyyMMdd HHmmss",
)


@functools.lru_cache(256)
def _directives(pattern: str) -> str:
    def directive(piece: re.Match[str]) -> str:
        if not piece[2]:
            return (piece[1] or piece[4] or "'").replace("%", "%%")
        if piece[2] not in _FIELDS:
            raise Fault(f"'{piece[2]}' is not supported in a date", f"use {', '.join(_FIELDS)}")
        return _FIELDS[piece[2]]

    return _PIECE.sub(directive, pattern)


def _parsed(text: str, pattern: str | None) -> datetime | None:
    if pattern is None and text.isdigit():
        return _parsed(text, _BY_LENGTH[len(text)]) if len(text) in _BY_LENGTH else None
    for each in _GUESSES if pattern is None else [pattern]:
        with contextlib.suppress(ValueError, re.error):
            return datetime.strptime(text, _directives(each))
    return None


def _date(text: str, pattern: str | None = None) -> datetime:
    date = _parsed(text, pattern)
    if date is None:
        form = f"the form {pattern}" if pattern else "a known form"
        raise Fault(f"{quoted(text)} is not a date of {form}")
    return date


def is_date(text: str) -> bool:
    return _parsed(text, None) is not None


def milliseconds(text: str, pattern: str | None = None) -> int:
    """Since 1970, for a date in the local time zone."""
    try:
        return int(_date(text, pattern).timestamp()) * 1000
    except (ValueError, OverflowError):
        raise Fault(f"{quoted(text)} is too far from the present") from None


def respelt(text: str, pattern: str | None, wanted: str) -> str:
    # A field at a time, since the C library does not pass all other text through.
    date = _date(text, pattern)
    return re.sub("%.", lambda directive: date.strftime(directive[0]), _directives(wanted))


def timestamps(texts: Sequence[str | None]) -> list[str | None]:
    """Milliseconds since 1970, for dates in UTC. Blanks, `0` and `null` stay gaps."""
    return [
        None
        if text is None or text.strip().lower() in ("", "0", "null")
        else str(int(_date(text).replace(tzinfo=UTC).timestamp()) * 1000)
        for text in texts
    ]
