"""Counts the work of a nest of scalar loops, and runs the rest as machine code once that pays."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ...instructions.native.errors import Unavailable
from ...lang import ir

if TYPE_CHECKING:
    from ..session import RunSession
    from .running import NativeLoop

_NANOSECONDS_OF_STATEMENT = 60
#: In statements. An inner loop lets this many more pass, so that its outer one gets the chance.
PATIENCE = 50_000
# Going into machine code and back takes about as long as this many statements.
_COST_OF_ENTRY = 500
_MOST_VARIANTS = 8


class Nest:
    """Generated code takes each round's statements off `left`, and calls `finish` below zero."""

    def __init__(self, at_once: bool) -> None:
        self._at_once = at_once
        self.left = 0 if at_once else PATIENCE
        self._variants: dict[tuple[Any, ...], NativeLoop | None] = {}

    def finish(
        self, session: RunSession, loop: ir.Loop, owned: list[bool], *inputs: Any
    ) -> list[Any] | None:
        """Run the loop's remaining rounds and give its carried values, or else give None."""
        self.left = 0 if self._at_once else PATIENCE
        key = loop, *map(type, inputs)
        if key not in self._variants:
            saved = PATIENCE * _NANOSECONDS_OF_STATEMENT
            if len(self._variants) >= _MOST_VARIANTS or not session.native.pays(self, saved):
                return None
            self._variants[key] = _translated(loop, inputs)
        native = self._variants[key]
        if native is None or not all(owned[place] for place in native.written):
            return None
        if not all(each.flags.aligned for each in inputs if type(each) is np.ndarray):
            return None
        if before_write := session.engine.lowering.before_write:
            for place in native.written:
                before_write(inputs[place])
        try:
            carried = native.run(session, inputs)
        except Unavailable:  # before any round has run
            self._variants[key] = None
            return None
        self.left = 0 if self._at_once else _COST_OF_ENTRY
        return carried


def _translated(loop: ir.Loop, inputs: tuple[Any, ...]) -> NativeLoop | None:
    from .running import NativeLoop
    from .translation import Untranslatable

    if not {np.ndarray, int, float, bool, type(None)}.issuperset(map(type, inputs)):
        return None
    try:
        return NativeLoop(loop, inputs)
    except Untranslatable:
        return None
