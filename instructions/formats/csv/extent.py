"""Where a table's values end. Spreadsheets save empty rows and columns beyond that."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ....lang.errors import count_of
from ....lang.types import Shape
from ...values import Dense
from ..source import Source
from .layout import Layout


class Extent:
    def __init__(self, width: int) -> None:
        self.rows = self._used_rows = 0
        self._is_used = np.zeros(width, bool)
        #: By column, the row and the place in the file.
        self._first_gaps: dict[int, tuple[int, str]] = {}

    def add(
        self, count: int, empty: Dense | None, places: Callable[[Dense], list[str]] | None = None
    ) -> None:
        """Take note of `count` more rows, and of which of their cells are empty. `first_gap` needs
        `places`, which says where some of these rows are in the file."""
        if empty is None or not empty.any():
            self._is_used |= count > 0
            self._used_rows = self.rows + count if count else self._used_rows
        else:
            self._is_used |= ~empty.all(axis=0)
            if len(used := np.flatnonzero(~empty.all(axis=1))):
                self._used_rows = self.rows + int(used[-1]) + 1
            if places:
                self._note_first_gaps(empty, places)
        self.rows += count

    def extend(self, below: Extent) -> None:
        """Take note of the rows of a piece that was read elsewhere."""
        self._is_used |= below._is_used
        self._used_rows = self.rows + below._used_rows if below._used_rows else self._used_rows
        for col, (row, place) in below._first_gaps.items():
            self._first_gaps.setdefault(col, (self.rows + row, place))
        self.rows += below.rows

    def _note_first_gaps(self, empty: Dense, places: Callable[[Dense], list[str]]) -> None:
        if cols := [*{*np.flatnonzero(empty.any(axis=0)).tolist()} - self._first_gaps.keys()]:
            rows = empty[:, cols].argmax(axis=0)
            for col, row, place in zip(cols, rows.tolist(), places(rows), strict=True):
                self._first_gaps[col] = self.rows + row, place

    def first_gap(self, shape: Shape) -> tuple[str, int] | None:
        """The place and the column of the first empty cell within a shape."""
        gaps = [(row, col, place) for col, (row, place) in self._first_gaps.items()]
        inside = [gap for gap in gaps if gap[0] < shape[0] and gap[1] < shape[1]]
        return (min(inside)[2], min(inside)[1]) if inside else None

    def shape(self, source: Source, layout: Layout) -> Shape:
        """Without the empty rows and unnamed empty columns at the end, unless the options show
        that they are meant."""
        options = source.options
        if options.default is not None or options.fill:
            rows, cols = self.rows, layout.width
        else:
            is_named = [bool(name) for name in (layout.header or [])[: layout.width]]
            meant = np.flatnonzero(self._is_used).tolist() + np.flatnonzero(is_named).tolist()
            rows, cols = self._used_rows, max(meant, default=-1) + 1
        least_cols = max(np.flatnonzero(self._is_used), default=-1) + 1
        stated_cols = options.width or len(layout.learnt or ())
        if options.rows is not None and self._used_rows <= options.rows <= self.rows:
            rows = options.rows
        if stated_cols and least_cols <= stated_cols <= layout.width:
            cols = stated_cols
        if not rows and options.rows != 0:
            if not layout.header and not layout.learnt:
                raise source.fault("the file is empty: it holds no values")
            if not source.wants_frame:
                raise source.fault("the table is empty: there are no numbers below its header")
            source.tell("rows", "the file has a header, but no rows")
        if rows < self.rows and layout.width > 1:
            source.tell("end", f"{count_of(self.rows - rows, 'empty row')} at the end skipped")
        if cols < layout.width:
            source.tell(
                "side", f"{count_of(layout.width - cols, 'empty column')} at the right skipped"
            )
        return rows, cols
