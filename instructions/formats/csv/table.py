"""The rows of a CSV file, block by block, and what matrices and frames alike must know of them."""

from __future__ import annotations

import importlib.util
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from itertools import chain, compress
from typing import TypeVar

from ....lang.errors import Fault, count_of
from ..lines import BLOCK_BYTES, Block, blocks_of, count_line_ends
from ..numerals import NumberStyle, decimal_note, guess_style
from ..source import Source
from .extent import Extent
from .layout import Layout, choose_dialect, find_layout
from .records import Dialect, Record

T = TypeVar("T")

# Arrow takes a tenth of a second to import, which only a file of this many bytes earns back.
ARROW_FROM = 12 * 2**20
# In wider tables, a cost for each column of each block outweighs the speed of parsing by columns.
_WIDEST = 4000
_MOST_THREADS = 8


class Table(ABC):
    """About `size` bytes of rows in a known layout."""

    def __init__(
        self, source: Source, dialect: Dialect, layout: Layout, size: int, size_of_top: int = 0
    ) -> None:
        self.source, self.dialect, self.layout = source, dialect, layout
        self.width, self.size = layout.width, size
        self.is_narrow = self.width <= _WIDEST
        self.expected_blocks = 1.2 * size / max(size_of_top, BLOCK_BYTES)
        self.extent = Extent(self.width)

    @property
    @abstractmethod
    def style(self) -> NumberStyle: ...

    @abstractmethod
    def body(self) -> Iterator[Block]:
        """Whole records, with no title or header. It can be gone through only once."""

    def tell_style(self, style: NumberStyle) -> None:
        if style != NumberStyle() and not self.source.options.decimal:
            grouping = ", and the other mark to group thousands" * style.grouped
            self.source.tell("decimal", decimal_note(style.decimal) + grouping)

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

    def places(self, block: Block, count: int, rows: Iterable[int]) -> list[str]:
        """The file and the line of some of a block's `count` rows."""
        lines: Sequence[int] = range(block.line, block.line + count)
        if count != count_line_ends(block.data) + (block.data[-1:] not in b"\r\n"):
            lines = [record.line for record in self.rows(block)]
        return [block.part.place(lines[row]) for row in rows]


class WholeTable(Table):
    """All parts of a source, in the layout that the top of the first shows."""

    def __init__(self, source: Source) -> None:
        files = (_peeked(blocks_of(source, part)) for part in source.parts)
        self._files = (file for file in files if file is not None)
        first = next(self._files, None)
        if first is None:
            raise source.fault("the file is empty")
        dialect = choose_dialect(source, first[0])
        self._blocks = dialect.whole_records(first[1])
        top = next(self._blocks)
        size = sum(part.rough_size for part in source.parts)
        super().__init__(source, dialect, find_layout(source, dialect, top), size, len(top.data))
        self.top = top.since(self.layout.start)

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

    def body(self) -> Iterator[Block]:
        yield self.top
        yield from self._blocks
        for _, blocks in self._files:
            yield from map(self.without_header, self.dialect.whole_records(blocks))


def _peeked(blocks: Iterator[Block]) -> tuple[Block, Iterator[Block]] | None:
    first = next(blocks, None)
    return (first, chain([first], blocks)) if first and first.data else None
