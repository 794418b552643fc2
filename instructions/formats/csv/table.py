"""The rows of a CSV file, block by block, and what matrices and frames alike must know of them."""

from __future__ import annotations

import importlib.util
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from itertools import chain, compress
from typing import TypeVar

import numpy as np

from ....lang.errors import Fault, count_of
from ....lang.types import Shape
from ...values import Dense
from ..lines import BLOCK_BYTES, Block, blocks_of, count_line_ends
from ..numerals import NumberStyle, guess_style
from ..source import Source
from .layout import Layout, choose_dialect, find_layout
from .records import Record

T = TypeVar("T")

# Arrow takes a tenth of a second to import, which only a file of this many bytes earns back.
ARROW_FROM = 12 * 2**20
# In wider tables, a cost for each column of each block outweighs the speed of parsing by columns.
_WIDEST = 4000
_MOST_THREADS = 8


class Table:
    def __init__(self, source: Source) -> None:
        self.source = source
        files = (self._peeked(blocks_of(source, part)) for part in source.parts)
        self._files = (file for file in files if file is not None)
        first = next(self._files, None)
        if first is None:
            raise source.fault("the file is empty")
        self.dialect = choose_dialect(source, first[0])
        self._blocks = self.dialect.whole_records(first[1])
        top = next(self._blocks)
        size = sum(part.rough_size for part in source.parts)
        self.take_layout(find_layout(source, self.dialect, top), size, len(top.data))
        self.top = top.since(self.layout.start)

    def take_layout(self, layout: Layout, size: int, size_of_top: int) -> None:
        self.layout, self.width, self.size = layout, layout.width, size
        self.is_narrow = self.width <= _WIDEST
        self.expected_blocks = 1.2 * size / max(size_of_top, BLOCK_BYTES)
        self.extent = Extent(self)

    @staticmethod
    def _peeked(blocks: Iterator[Block]) -> tuple[Block, Iterator[Block]] | None:
        first = next(blocks, None)
        return (first, chain([first], blocks)) if first and first.data else None

    @cached_property
    def style(self) -> NumberStyle:
        """How numbers are written, as the options say or the first block shows."""
        if self.source.options.decimal:
            return NumberStyle(self.source.options.decimal, grouped=True)
        data = self.top.data
        if b"," not in data or (self.dialect.sep == "," and b'"' not in data):
            return NumberStyle()
        is_numeric = [type.dtype for type in self.source.options.types(self.width)]
        cells = {
            cell
            for record in self.dialect.records(self.top)
            for cell in (compress(record.cells, is_numeric) if is_numeric else record.cells)
        }
        return guess_style(cells) if any("," in cell for cell in cells) else NumberStyle()

    def tell_style(self, style: NumberStyle) -> None:
        if style != NumberStyle() and not self.source.options.decimal:
            grouping = ", and the other mark to group thousands" * style.grouped
            self.source.tell("decimal", f"'{style.decimal}' is taken to mark decimals{grouping}")

    @cached_property
    def suits_arrow(self) -> bool:
        is_worth_it = self.size >= ARROW_FROM and self.is_narrow
        return is_worth_it and importlib.util.find_spec("pyarrow") is not None

    def parsed(
        self, quick: Callable[[Block], T | None], on_threads: bool
    ) -> Iterator[tuple[Block, T | None]]:
        """Each block with what a quick parser makes of it, for which threads may work ahead."""
        threads = min(self.source.session.threads, _MOST_THREADS) if on_threads else 1
        blocks = (block for block in self.body() if block.data)
        if threads < 2 or self.expected_blocks < 2:
            yield from ((block, quick(block)) for block in blocks)
            return
        with ThreadPoolExecutor(threads) as pool:
            ahead: deque[tuple[Block, Future[T | None]]] = deque()
            for block in blocks:
                ahead.append((block, pool.submit(quick, block)))
                if len(ahead) > 2 * threads:
                    block, future = ahead.popleft()
                    yield block, future.result()
            yield from ((block, future.result()) for block, future in ahead)

    def body(self) -> Iterator[Block]:
        yield self.top
        yield from self._blocks
        for _, blocks in self._files:
            yield from map(self.without_header, self.dialect.whole_records(blocks))

    def without_header(self, block: Block) -> Block:
        """A block of a later part, which may start by repeating the header."""
        if block.line == 1 and next(self.dialect.records(block)).cells == self.layout.header:
            self.source.tell("parts", "the header that later parts repeat is skipped")
            return block.since(2)
        return block

    def rows(self, block: Block) -> Iterator[Record]:
        """The records of a block, each of the table's width. Blank lines are left out, unless
        the table has one column, where they are empty cells."""
        for record in self.dialect.records(block):
            count = len(record.cells)
            if record.has_stray_quote and self.source.wants_frame:
                what = "a quote that does not enclose a whole cell is kept as text"
                self.source.tell("quote", what, block.part.place(record.line))
            if count != self.width:
                if record.cells == [""]:
                    continue
                if not any(record.cells):
                    record.cells.clear()
                elif count > self.width or not self.source.wants_frame:
                    raise self._ragged(block, record)
                else:
                    what = f"the row has {count} of {self.width} cells, so the rest are missing"
                    self.source.tell("short", what, block.part.place(record.line))
                record.cells.extend([""] * (self.width - len(record.cells)))
            yield record

    def _ragged(self, block: Block, record: Record) -> Fault:
        count = len(record.cells)
        return block.fault(
            record.line,
            f"the row has {count_of(count, 'cell')}, but the table has "
            f"{count_of(self.width, 'column')}",
            "a cell that holds the separator needs double quotes" if count > self.width else None,
        )

    def line_numbers(self, block: Block, count: int) -> Dense:
        """Where each of the `count` rows of a block starts."""
        if count == count_line_ends(block.data) + (block.data[-1:] not in b"\r\n"):
            return np.arange(block.line, block.line + count)
        return np.array([record.line for record in self.rows(block)])


class Extent:
    """Where the values end. Spreadsheets save empty rows and columns beyond that."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self.rows = self._used_rows = 0
        self._is_used = np.zeros(table.width, bool)
        self._first_gaps: dict[int, tuple[int, str]] = {}

    def add(self, block: Block, count: int, empty: Dense | None) -> None:
        """Take note of `count` more rows, and of which of their cells are empty."""
        if empty is None or not empty.any():
            self._is_used |= count > 0
            self._used_rows = self.rows + count if count else self._used_rows
        else:
            self._is_used |= ~empty.all(axis=0)
            if len(used := np.flatnonzero(~empty.all(axis=1))):
                self._used_rows = self.rows + int(used[-1]) + 1
            if not self._table.source.wants_frame:
                self._note_first_gaps(block, empty)
        self.rows += count

    def __getstate__(self) -> dict[str, object]:
        """That of a piece travels without its table."""
        return {**vars(self), "_table": None}

    def extend(self, below: Extent) -> None:
        """Take note of the rows of a piece that was read elsewhere."""
        self._is_used |= below._is_used
        self._used_rows = self.rows + below._used_rows if below._used_rows else self._used_rows
        for col, (row, place) in below._first_gaps.items():
            self._first_gaps.setdefault(col, (self.rows + row, place))
        self.rows += below.rows

    def _note_first_gaps(self, block: Block, empty: Dense) -> None:
        cols = set(np.flatnonzero(empty.any(axis=0)).tolist()) - self._first_gaps.keys()
        if not cols:
            return
        lines = self._table.line_numbers(block, len(empty))
        for col in cols:
            row = int(empty[:, col].argmax())
            self._first_gaps[col] = (self.rows + row, block.part.place(int(lines[row])))

    def first_gap(self, shape: Shape) -> tuple[str, int] | None:
        """The place and the column of the first empty cell within a shape."""
        gaps = [(row, col, place) for col, (row, place) in self._first_gaps.items()]
        inside = [gap for gap in gaps if gap[0] < shape[0] and gap[1] < shape[1]]
        return (min(inside)[2], min(inside)[1]) if inside else None

    def shape(self) -> Shape:
        """Without the empty rows and unnamed empty columns at the end, unless the options show
        that they are meant."""
        source, layout = self._table.source, self._table.layout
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
