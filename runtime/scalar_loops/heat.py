"""Counts the work of a nest of scalar loops, and runs the rest as machine code once that pays."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from ...instructions.native.errors import Unavailable
from ...instructions.sparsity import dense
from ...instructions.values import is_sparse
from ...lang import ir
from ...lang.types import Shape
from .eligibility import MOST_CELLS

if TYPE_CHECKING:
    from ..session import RunSession
    from .running import NativeLoop

_NANOSECONDS_OF_STATEMENT = 60
#: In statements. An inner loop lets this many more pass, so that its outer one gets the chance.
PATIENCE = 50_000
# Going into machine code and back takes about as long as this many statements.
_COST_OF_ENTRY = 500
#: And so does coming back to Python for a string.
COST_OF_TEXT = 300
# Calls on matrices take long to compile: about as long as to run some thousand times.
_ROUNDS_WITH_MATRICES = 1000
_MOST_VARIANTS, _MOST_TRANSLATIONS = 8, 64
# A sparse matrix that the loop only reads goes in as a dense copy, made anew at each entry.
_MOST_CELLS_MADE_DENSE, _CELLS_OF_STATEMENT = 2**22, 16
_SCALARS = frozenset([int, float, bool, str, type(None)])
#: A loop, the types of its inputs and, if it computes with matrices, their shapes.
_Key = tuple[Any, ...]


class Nest:
    """Generated code takes each round's statements off `left`, and calls `finish` below zero."""

    def __init__(self, at_once: bool, work_with_matrices: int = 0) -> None:
        """For a loop that computes with matrices, it is told the work of one round."""
        self._at_once, self._work_with_matrices = at_once, work_with_matrices
        self._patience = max(PATIENCE, work_with_matrices * _ROUNDS_WITH_MATRICES)
        self.left = 0 if at_once else self._patience
        #: What the latest entries into machine code have saved, in statements.
        self._gain = 0
        self._variants: dict[_Key, NativeLoop | None] = {}
        self._translations: dict[_Key, NativeLoop | None] = {}

    def of_run(self, session: RunSession) -> Nest:
        """A count for one run alone. Machine code rounds otherwise on matrices, and what ran
        before or beside a run must not change its bits."""
        if self not in session.nests:
            own = session.nests[self] = Nest(self._at_once, self._work_with_matrices)
            own._translations = self._translations
        return session.nests[self]

    def finish(
        self, session: RunSession, loop: ir.Loop, owned: list[bool], *inputs: Any
    ) -> list[Any] | None:
        """Run the loop's remaining rounds and give its carried values, or else give None."""
        self.left = wait = 0 if self._at_once else self._patience
        if placement := session.engine.placement:  # what the loop captures, it only reads
            captured = map(placement.copies.if_downloaded, inputs[len(owned) :])
            inputs = *inputs[: len(owned)], *captured
        if (copied := _cells_to_copy(inputs, len(owned))) is None:
            return None
        places = [place for place, each in enumerate(inputs) if type(each) not in _SCALARS]
        shapes = None
        if self._work_with_matrices:
            shapes = {place: _capped(inputs[place].shape) for place in places}
        key = loop, *map(type, inputs), *(shapes or {}).values()
        native = self._variant(session, key, inputs, shapes)
        if native is None or not all(owned[place] for place in native.written):
            return None
        inputs = tuple(map(dense, inputs)) if copied else inputs
        if not all(inputs[at].flags.aligned and inputs[at].dtype == session.dtype for at in places):
            return None
        if before_write := session.engine.lowering.before_write:
            for place in native.written:
                before_write(inputs[place])
        soon = min(wait, _COST_OF_ENTRY)
        if self._gain:  # other threads of a parfor go by this count meanwhile
            self.left = soon
        try:
            carried, work = native.run(session, inputs)
        except Unavailable:  # before any round has run
            self._variants[key] = None
            return None
        copying = copied // _CELLS_OF_STATEMENT
        self._gain = max(0, min(self._gain + work - _COST_OF_ENTRY - copying, PATIENCE))
        # Without a gain the loop is too short, however often it runs.
        self.left = soon if self._gain else wait + copying
        return carried

    def _variant(
        self, session: RunSession, key: _Key, inputs: Sequence[Any], shapes: dict[int, Shape] | None
    ) -> NativeLoop | None:
        if key not in self._variants:
            saved = self._patience * _NANOSECONDS_OF_STATEMENT
            is_full = len(self._variants) >= _MOST_VARIANTS
            if is_full or not session.native.pays((self, key), saved, self):
                return None
            self._variants[key] = self._translated(key, inputs, shapes)
        return self._variants[key]

    def _translated(
        self, key: _Key, inputs: Sequence[Any], shapes: dict[int, Shape] | None
    ) -> NativeLoop | None:
        from .running import NativeLoop
        from .translation import Untranslatable

        with suppress(KeyError):
            return self._translations[key]
        native = None
        with suppress(Untranslatable):
            native = NativeLoop(key[0], inputs, shapes)
        if len(self._translations) >= _MOST_TRANSLATIONS:
            self._translations.clear()
        self._translations[key] = native
        return native


def _cells_to_copy(inputs: Sequence[Any], carried: int) -> int | None:
    """How many cells the sparse inputs have, or None if machine code cannot take the inputs."""
    cells = 0
    for place, each in enumerate(inputs):
        if type(each) is not np.ndarray and type(each) not in _SCALARS:
            if place < carried or not is_sparse(each):
                return None
            cells += each.shape[0] * each.shape[1]
    return cells if cells <= _MOST_CELLS_MADE_DENSE else None


def _capped(shape: Shape) -> Shape:
    """The code is the same for all sizes that are not small."""
    return min(shape[0], MOST_CELLS + 1), min(shape[1], MOST_CELLS + 1)
