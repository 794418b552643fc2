"""Merging what the runs of a parfor did to one variable, in this process or in others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..instructions.sparsity import csr, dense, scipy_sparse, settle
from ..instructions.values import Dense, ListValue, Matrix, Value, is_sparse, kind_of
from ..lang.types import Kind

if TYPE_CHECKING:
    from .session import RunSession


class Cells(NamedTuple):
    """The cells of a matrix that a run changed."""

    #: Counted row by row, from 0.
    positions: Dense
    values: Dense


class Items(NamedTuple):
    """The items and the names of a list that a run changed, by position."""

    items: dict[int, Value]
    names: dict[int, str]


def changes(session: RunSession, old: Value, new: Value) -> Cells | Items | Value | None:
    """What a run made of a variable, for a `Merger` in another process. None if nothing."""
    if new is old:
        return None
    if type(old) is type(new) is ListValue:
        return Items(_replaced(old.items, new.items), _replaced(old.names or (), new.names or ()))
    if not kind_of(old) == kind_of(new) == Kind.MATRIX:
        return new
    if is_sparse(old) or is_sparse(new):
        rows, cols = csr(session.on_host(_differs(session, old, new))).nonzero()
        positions = rows.astype(np.int64) * new.shape[1] + cols
    else:
        positions = np.flatnonzero(_bits_differ(old, new))
        rows, cols = np.divmod(positions, new.shape[1])
    if 2 * len(positions) > new.shape[0] * new.shape[1]:
        return new
    if not len(positions):
        return None
    small = positions.astype(np.min_scalar_type(positions.max()))
    return Cells(small, np.ravel(dense(new[rows, cols])))


def _replaced(old: Sequence[Any], new: Sequence[Any]) -> dict[int, Any]:
    return {at: n for at, (o, n) in enumerate(zip(old, new, strict=True)) if n is not o}


def _with(items: Sequence[Any], replaced: dict[int, Any]) -> tuple[Any, ...]:
    return tuple(replaced.get(at, item) for at, item in enumerate(items))


def _bits_differ(old: Dense, new: Dense) -> Dense:
    """Comparing bits finds NaN unchanged."""
    bits = f"u{new.itemsize}"
    return new.view(bits) != old.view(bits)


def _differs(session: RunSession, old: Matrix, new: Matrix) -> Matrix:
    call = session.call
    both_nan = call("&", call("is.nan", new), call("is.nan", old))
    return call(">", call("!=", new, old), both_nan)


class Merger:
    def __init__(self, session: RunSession, before: Value, accumulates: bool) -> None:
        self._session = session
        self._sums = accumulates
        self._before = self.result = before
        #: What each run starts from.
        self.start = session.call("matrix", 0, *before.shape) if self._sums else before

    def add(self, value: Value) -> None:
        """Take a run's value of the variable, or its `changes`."""
        if value is self.start or value is None:
            return
        if type(value) is Cells:
            self._add_cells(value)
        elif type(value) is Items:
            names = self.result.names and _with(self.result.names, value.names)
            self.result = ListValue(_with(self.result.items, value.items), names)
        elif self._sums:
            self.result = self._session.call("+", self.result, value)
        elif self.result is self.start:
            self.result = value
        elif type(value) is ListValue:
            self.add(changes(self._session, self.start, value))
        elif type(value) is type(self.start) is type(self.result) is np.ndarray:
            np.copyto(self._own_result(), value, where=_bits_differ(self.start, value))
        elif kind_of(value) == Kind.MATRIX:
            changed = _differs(self._session, self.start, value)
            self.result = self._session.call("ifelse", changed, value, self.result)

    def _own_result(self) -> Dense:
        """Any result but the one from before the loop was made for the loop."""
        if self.result is self._before or not self.result.flags.writeable:
            self.result = self.result.copy()
        elif forget_copy := self._session.engine.lowering.before_write:
            forget_copy(self.result)
        return self.result

    def _add_cells(self, cells: Cells) -> None:
        shape, call = self.result.shape, self._session.call
        at = np.divmod(cells.positions.astype(np.int64), shape[1])

        def only(values: Dense) -> Matrix:
            return settle(scipy_sparse().csr_array((values, at), shape))

        if type(self.result) is np.ndarray:
            result = self._own_result()
            result[at] = result[at] + cells.values if self._sums else cells.values
        elif self._sums:
            self.result = call("+", self.result, only(cells.values))
        else:
            changed = only(np.ones_like(cells.values))
            self.result = call("ifelse", changed, only(cells.values), self.result)
