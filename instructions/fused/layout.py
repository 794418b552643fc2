"""Where a kernel keeps what it computes, and how it cuts its rows into blocks."""

from __future__ import annotations

from typing import NamedTuple

from ...lang.fusion.groups import Group, Node, Role
from ..native.machine import register_bytes
from ..reductions import MOST_CELLS_ADDED_WIDE
from ..tuned.tiles import round_up
from . import folds
from .nodes import is_sparse_at, loop_width, node_at, places_read, result_shape, width_of
from .stages import Stage, stages_of

#: A multiple of any vector's lanes, and of a cache line.
PADDING = 16
_BYTES_OF_BLOCK = 2**14
_CELLS_OF_ONE_LOOP = 2**9
_CELLS_OF_SPARSE_ROW = 16
#: A multiple of every tile's height.
_ROWS_OF_TILED_BLOCK = 48
_LONG_ROW = 2**12


class Sums(NamedTuple):
    """A part's own share of a value that spans all rows: a matrix of doubles with padded rows."""

    start: int
    rows: int
    cols: int
    padded: int
    #: Whether the value is its transpose.
    transposed: bool = False


class Layout:
    def __init__(self, group: Group, itemsize: int, strided: bool) -> None:
        self.group = group
        #: Whether there may be gaps between the rows of the inputs.
        self.strided = strided
        self.lanes = register_bytes() // itemsize
        self._is_double = itemsize == 8
        self.stages = stages_of(group, strided)
        self.stage_of = {place: at for at, each in enumerate(self.stages) for place in each.places}
        #: For each value, the last stage that reads it.
        self.last_read = {
            read: at
            for at, stage in enumerate(self.stages)
            for place in stage.places
            for read in places_read(node_at(group, place))
        }
        #: The outputs that have a row for each of the group's.
        self.stored = [each for each in group.outputs if not node_at(group, each).role.spans_rows]
        passed_on = [
            place
            for place, at in self.stage_of.items()
            if self.last_read.get(place, at) > at and place not in self.stored
        ]
        self.block = self._block(passed_on, itemsize)
        #: Where a thread keeps one block of each value that a later stage reads.
        self.buffers: dict[int, int] = {}
        self.buffer_size = 0
        for place in passed_on:
            self.buffers[place] = self.buffer_size
            self.buffer_size += round_up(self.block * width_of(group, place), PADDING)
        self.sums: dict[int, Sums] = {}
        self.sums_size = 0
        for place, node in enumerate(group.nodes, len(group.inputs)):
            if node.role.spans_rows:
                sums = self.sums[place] = self._sums(node)
                copies = 2 if self.fold(node) == folds.EXACT_SUM else 1
                self.sums_size += round_up(copies * sums.rows * sums.padded, PADDING)

    def fold(self, node: Node) -> int:
        """Sums are compensated where they are long, or where the unfused ones have extra bits."""
        plain = folds.fold_of(node.builtin.name)
        if plain != folds.SUM or node.role.is_product or not self._is_double:
            return plain
        width = loop_width(self.group, node)
        is_long = width >= _LONG_ROW if node.role is Role.ROW_AGGREGATE else self.is_total(node)
        is_small = self.group.rows * width <= MOST_CELLS_ADDED_WIDE
        return folds.EXACT_SUM if is_long or is_small else folds.SUM

    def adds_by_blocks(self, node: Node) -> bool:
        """Whether a long sum takes each block's cells plainly, and compensates between blocks."""
        is_long_sum = self.is_total(node) and self.fold(node) == folds.EXACT_SUM
        width = loop_width(self.group, node)
        return is_long_sum and width < _LONG_ROW and self.group.rows * width > MOST_CELLS_ADDED_WIDE

    def lanes_in(self, stage: Stage) -> int:
        """Two registers at a time keep the processor busy while each waits for its last step."""
        is_long = stage.is_flat and self.block * stage.width >= 4 * self.lanes
        return self.lanes * (2 if is_long else 1)

    def is_total(self, node: Node) -> bool:
        return node.shape in (None, (1, 1)) and node.role in (Role.TOTAL, Role.COLUMN_AGGREGATE)

    def may_overwrite(self, place: int, output: int) -> bool:
        group = self.group
        return (
            group.shape_of(place) == group.shape_of(output)
            and self.last_read[place] <= self.stage_of[output]
        )

    def _block(self, passed_on: list[int], itemsize: int) -> int:
        group = self.group
        if len(self.stages) == 1 and self.stages[0].width:
            return max(1, _CELLS_OF_ONE_LOOP // self.stages[0].width)
        streamed = [
            form.shape[1]
            for form in group.inputs
            if form.shape and form.shape[0] == group.rows and not form.sparse
        ]
        cells = sum(streamed) + sum(width_of(group, each) for each in (*passed_on, *self.stored))
        cells += _CELLS_OF_SPARSE_ROW * sum(form.sparse for form in group.inputs)
        rows = _BYTES_OF_BLOCK // (itemsize * max(cells, 1))
        least = max(map(self._least_rows, self.stages))
        if least > 1:
            return max(least, rows - rows % least)
        return rows - rows % PADDING or max(rows, 1)

    def _least_rows(self, stage: Stage) -> int:
        """Enough for whole tiles, and to repay reading and writing a cross product's sums."""
        node = node_at(self.group, stage.places[0])
        if not node.role.is_product:
            return 1
        return self.lanes * 2 if 1 in (node.shape or ()) else _ROWS_OF_TILED_BLOCK

    def _sums(self, node: Node) -> Sums:
        rows, cols = result_shape(node)
        is_sparse = is_sparse_at(self.group, places_read(node)[0])
        # Vectors go along the longer side.
        transposed = node.role is Role.CROSS_PRODUCT and rows > cols and not is_sparse
        rows, cols = (cols, rows) if transposed else (rows, cols)
        lanes = register_bytes() // 8 if is_sparse else self.lanes
        padded = 1 if is_sparse and cols == 1 else round_up(cols, lanes)
        return Sums(self.sums_size, rows, cols, padded, transposed)
