"""The escapes of DML's strings."""

import re

_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", '"': '"', "'": "'"}


def unescaped(text: str) -> str:
    # As in SystemDS, any other escape stays as it is written: `\\` is two backslashes.
    return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[0]), text)
