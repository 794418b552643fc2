"""Writing DML. A user's text enters it only through `literal` and `comment`."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from ..instructions.spelling import double_text

_WIDTH = 100
_ESCAPES = {'"': r"\"", "\n": r"\n", "\r": r"\r", "\t": r"\t"}


class Code(str):
    """A value that is DML already, and no string."""


def literal(value: Any) -> str:
    if isinstance(value, Code):
        return value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, str):
        assert "\\" not in value, "DML has no escape for a backslash"
        return '"' + re.sub('["\n\r\t]', lambda found: _ESCAPES[found[0]], value) + '"'
    return double_text(value) if isinstance(value, int) and abs(value) >= 2**63 else repr(value)


def comment(text: str) -> list[str]:
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return [f"# {line}" for line in textwrap.wrap(printable, _WIDTH - 2)]


def _call(start: str, arguments: Iterable[str], end: str = ")") -> list[str]:
    """Lines that break between the arguments."""
    lines, separator = [start], ""
    for argument in arguments:
        if separator and len(lines[-1]) + len(argument) > _WIDTH - 8:
            lines[-1] += ","
            lines.append("    " + argument)
        else:
            lines[-1] += separator + argument
        separator = ", "
    lines[-1] += end
    return lines


def assign(targets: Sequence[str], function: str, arguments: Iterable[str]) -> list[str]:
    *before, last = [targets[0]] if len(targets) == 1 else _call("[", targets, "]")
    return before + _call(f"{last} = {function}(", arguments)


def block(lines: Iterable[str], depth: int = 1) -> str:
    return textwrap.indent("\n".join(lines), "  " * depth).lstrip()


def pack(target: str, names: Iterable[str]) -> list[str]:
    return assign([target], "list", (f"{name}={name}" for name in names))


def unpack(source: str, names: Iterable[str]) -> list[str]:
    return [f'{name} = as.matrix({source}["{name}"])' for name in names]
