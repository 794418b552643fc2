"""Finding an operand whose memory nothing else can see, so that a result may take its place."""

from __future__ import annotations

import sys
import weakref
from typing import Any

import numpy as np


def _references(operands: list[Any], place: int) -> int:
    return sys.getrefcount(operands[place])


# How many the interpreter itself holds during that call depends on its version.
_WHEN_ONLY_LISTED = _references([np.empty(0)], 0)


def is_spare(operands: list[Any], place: int) -> bool:
    """Whether only the list holds this array. A view would hold it too, as would its lender."""
    if _references(operands, place) != _WHEN_ONLY_LISTED:
        return False
    array = operands[place]
    flags = array.flags
    is_plain = flags.owndata and flags.writeable and flags.c_contiguous
    return is_plain and not weakref.getweakrefcount(array)
