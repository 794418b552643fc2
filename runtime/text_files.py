"""Scripts and settings from disk."""

from __future__ import annotations

import codecs
import os
from pathlib import Path

from ..lang.errors import Fault, Source, did_you_mean
from ..lang.parser import LONGEST_SCRIPT


def decode(data: bytes) -> str:
    """UTF-8, or what Windows editors save."""
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_source(path: str | os.PathLike[str]) -> Source:
    name = os.fspath(path)  # `open` would take a number for a descriptor, and close it
    try:
        with open(name, "rb") as file:
            # Enough to let the parser refuse what is too long, however long it is.
            return Source(name, decode(file.read(4 * LONGEST_SCRIPT + 4)))
    except (OSError, ValueError) as fault:
        reason = getattr(fault, "strerror", None) or fault
        raise Fault(f"cannot read {name}: {reason}", nearest_file(path)) from None


def nearest_file(path: str | os.PathLike[str]) -> str | None:
    path = Path(path)
    try:
        return did_you_mean(path.name, set(os.listdir(path.parent)) - {path.name})
    except (OSError, ValueError):
        return None
