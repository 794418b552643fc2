"""Java's regular expressions, respelt for Python's `re`."""

from __future__ import annotations

import functools
import itertools
import re
import sys
import unicodedata
from collections.abc import Callable

from ...lang.errors import Fault

_PIECE = re.compile(
    r"\\Q.*?(?:\\E|\Z)|\\[pP](?:\{[^}]*\}|.)|\\k<\w+>|\\.|\(\?<(?=\w)|\[\^?\]?|&&|.", re.DOTALL
)
_POSIX = {
    "Lower": "a-z",
    "Upper": "A-Z",
    "Alpha": "a-zA-Z",
    "Digit": "0-9",
    "Alnum": "a-zA-Z0-9",
    "XDigit": "0-9a-fA-F",
    "Punct": r"!-/:-@\[-`{-~",
    "Graph": "!-~",
    "Print": " -~",
    "Blank": r" \t",
    "Space": r" \t-\r",
    "Cntrl": r"\x00-\x1f\x7f",
    "ASCII": r"\x00-\x7f",
}
_LINE_ENDS = r"\n\r\x85\u2028\u2029"
_SPACES = {
    r"\h": r" \t\xa0\u1680\u180e\u2000-\u200a\u202f\u205f\u3000",
    r"\v": rf"{_LINE_ENDS}\v\f",
}
_DOT_TAKES_ALL = re.compile(r"\(\?[a-z]*s")
_CATEGORY = re.compile("L[ultmo]?|M[nce]?|N[dlo]?|P[cdseifo]?|S[mcko]?|Z[slp]?|C[cf]?")
_RESPELT = {
    r"\b": r"(?u:\b)",
    r"\B": r"(?u:\B)",
    r"\z": r"\Z",
    r"\Z": r"(?=\n?\Z)",
    r"\R": rf"(?:\r\n|[{_LINE_ENDS}\v\f])",
    "(?<": "(?P<",
}
_REFERENCE = re.compile(r"\\(.)|\$(?:([0-9])|\{(\w+)\})|([\\$])", re.DOTALL)


@functools.cache
def _members(name: str, is_negated: bool) -> str:
    """The inside of a class of characters, for `\\p{name}` or its opposite."""
    belongs: Callable[[str], object]
    category = {"IsAlphabetic": "L", "IsLetter": "L"}.get(name, name.removeprefix("Is"))
    if name in _POSIX:
        if not is_negated:
            return _POSIX[name]
        belongs = re.compile(f"[{_POSIX[name]}]").match
    elif _CATEGORY.fullmatch(category):
        belongs = lambda letter: unicodedata.category(letter).startswith(category)  # noqa: E731
    else:
        raise re.error(f"\\p{{{name}}} is not supported")
    ranges = []
    for inside, run in itertools.groupby(
        range(sys.maxunicode + 1), lambda n: bool(belongs(chr(n)))
    ):
        if inside != is_negated:
            codes = list(run)
            ranges.append(f"\\U{codes[0]:08x}-\\U{codes[-1]:08x}")
    return "".join(ranges)


def _respelt(pattern: str) -> str:
    pieces: list[str] = []
    in_class = False
    for piece in _PIECE.findall(pattern):
        if piece.startswith(r"\Q"):
            piece = re.escape(piece[2:].removesuffix(r"\E"))
        elif piece[:2] in (r"\p", r"\P", *_SPACES):
            members = _SPACES.get(piece) or _members(piece[2:].strip("{}"), piece[1] == "P")
            piece = members if in_class else f"[{members}]"
        elif piece == "." and not in_class:
            piece = "." if _DOT_TAKES_ALL.search(pattern) else f"[^{_LINE_ENDS}]"
        elif not in_class:
            in_class = piece[0] == "["
            piece = f"(?P={piece[3:-1]})" if piece[:3] == r"\k<" else _RESPELT.get(piece, piece)
        elif piece[0] == "[" or piece == "&&":
            raise re.error("a class inside a class is not supported")
        elif piece in ("&", "|", "~") or (piece == "-" and pieces[-1] == "-"):
            piece = f"\\{piece}"
        else:
            in_class = piece != "]"
        pieces.append(piece)
    return "".join(pieces)


@functools.lru_cache(256)
def java_pattern(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(_respelt(pattern), re.ASCII)
    except (re.error, ValueError, OverflowError, RecursionError) as error:
        reason = getattr(error, "msg", error)
        raise Fault(f"cannot use the regular expression '{pattern}': {reason}") from None


def substitute(text: str, pattern: str, replacement: str, count: int = 0) -> str:
    """As `replaceAll`, in whose replacement `$1` is a group and a backslash guards a letter."""

    def expand(found: re.Match[str]) -> str:
        def part(reference: re.Match[str]) -> str:
            group = int(reference[2]) if reference[2] else reference[3]
            if reference[1]:
                return reference[1]
            if group not in (*range(found.re.groups + 1), *found.re.groupindex):
                raise Fault(f"'{reference[0]}' in '{replacement}' is no group of '{pattern}'")
            return found[group] or ""

        return _REFERENCE.sub(part, replacement)

    is_plain = not _REFERENCE.search(replacement)
    return java_pattern(pattern).sub(replacement if is_plain else expand, text, count)


def split(text: str, pattern: str, limit: int = 0) -> list[str]:
    """As `String.split`: at most `limit` parts; with 0, any number but no empty ones at the end."""
    parts: list[str] = []
    start = 0
    for cut in java_pattern(pattern).finditer(text):
        if len(parts) == limit - 1:
            break
        if cut.end():
            parts.append(text[start : cut.start()])
            start = cut.end()
    parts.append(text[start:])
    while text and limit == 0 and parts and not parts[-1]:
        parts.pop()
    return parts
