"""Checks of a caller's settings, modes and sizes. Each raises `ValueError`."""

from __future__ import annotations

import operator
from collections.abc import Collection
from typing import Any


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, but is {value!r}")


def known_mode(operation: str, mode: object, modes: Collection[str]) -> str:
    """The mode in lower case."""
    if not isinstance(mode, str) or mode.lower() not in modes:
        raise ValueError(f"Unsupported {operation} mode '{mode}': the modes are {', '.join(modes)}")
    return mode.lower()


def whole_number(name: str, value: Any, least: int | None = None) -> int:
    """Any kind of integer, such as NumPy's, as an `int`."""
    try:
        number = operator.index(value)
    except TypeError:
        raise ValueError(f"{name} must be a whole number, but is {value!r}") from None
    if least is not None and number < least:
        raise ValueError(f"{name} must be at least {least}, but is {number}")
    return number
