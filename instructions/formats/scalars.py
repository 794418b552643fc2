"""A scalar as the text of a file."""

from __future__ import annotations

import re
from typing import Any, BinaryIO

from ...lang.types import INT_MAX, INT_MIN, Scalar
from ..frames.casts import quoted, word_number
from ..spelling import scalar_text
from .lines import all_blocks
from .source import Source

_TYPE_NAMES = {float: "double", int: "int", bool: "boolean", str: "string"}
_WHOLE = re.compile(r"([+-]?\d{1,19})(\.0*)?", re.ASCII)


def read_scalar(source: Source) -> Scalar:
    text = "\n".join(line for block in all_blocks(source) for line in block.lines())
    value_type = source.options.value_type or "double"
    if value_type == "string":
        return text
    if not text.strip():
        raise source.fault("the file is empty")
    value = _parse(text.strip(), value_type)
    if value is None:
        line = 1 + text.count("\n", 0, len(text) - len(text.lstrip()))
        what = f"{quoted(text.strip())} is not of type {value_type}"
        raise source.parts[0].fault(what, 'value_type="string" reads any text', line=line)
    return value


def _parse(word: str, value_type: str) -> Scalar | None:
    if value_type == "double":
        return word_number(word)
    if value_type == "boolean":
        return {"true": True, "false": False}.get(word.lower())
    whole = _WHOLE.fullmatch(word)
    return int(whole[1]) if whole and INT_MIN <= int(whole[1]) <= INT_MAX else None


def write_scalar(value: Scalar, stream: BinaryIO) -> dict[str, Any]:
    text = str(value).lower() if isinstance(value, bool) else scalar_text(value)
    # Reading drops one line end.
    stream.write((text + "\n" * text.endswith("\n")).encode())
    return {"data_type": "scalar", "value_type": _TYPE_NAMES[type(value)], "format": "text"}
