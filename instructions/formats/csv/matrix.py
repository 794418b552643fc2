"""A matrix from CSV."""

from __future__ import annotations

import math
from functools import partial
from itertools import filterfalse
from typing import NamedTuple

import numpy as np

from ....lang.errors import Fault
from ....lang.types import Shape
from ...frames.casts import MISSING_WORDS, word_number
from ...tuned import numerals as tuned
from ...values import Dense, Matrix
from ..assembly import RowStack
from ..lines import Block
from ..numerals import plain_table
from ..source import Source
from .records import BLANKS, Record
from .table import Table, WholeTable


class _Cells(NamedTuple):
    values: Dense
    empty: Dense | None = None
    has_missing_word: bool = False


def read_matrix(source: Source) -> Matrix:
    table = WholeTable(source)
    table.tell_style(table.style)
    return parsed_rows(table).matrix(used_shape(table))


def parsed_rows(table: Table) -> RowStack:
    source, parser = table.source, _Parser(table)
    stack = RowStack(source, table.width, table.expected_blocks)
    default = source.options.default or 0.0
    for block, quick in table.parsed(parser.quickly, on_threads=table.suits_arrow):
        values, empty, has_missing_word = quick or parser.exactly(block)
        if has_missing_word:
            source.tell("missing", "words such as NA and null are read as NaN")
        table.extent.add(len(values), empty, partial(table.places, block, len(values)))
        stack.add(values if empty is None else np.where(empty, default, values))
    return stack


def used_shape(table: Table) -> Shape:
    """Once all rows are parsed, how many of them and of the columns count."""
    options, shape = table.source.options, table.extent.shape(table.source, table.layout)
    if gap := table.extent.first_gap(shape):
        place, col = gap
        if options.fill is False:
            raise Fault(f"{place}: the cell in column {col + 1} is empty, and fill=FALSE")
        if options.fill is None and options.default is None and options.nnz is None:
            what = "empty cells are read as 0.0; default=NaN marks them"
            table.source.tell("empty", what, place)
    return shape


class _Parser:
    def __init__(self, table: Table) -> None:
        self._table, self._style = table, table.style
        self._declared = (table.source.options.missing or frozenset()) - {""}
        # A quick parser would take these for the numbers that they spell.
        self._traps = [word.encode() for word in self._declared if _spells_a_value(word)]
        self._is_tuned = tuned.pays(table.source.session, table.dialect.letter, table.size)

    def quickly(self, block: Block) -> _Cells | None:
        table, data = self._table, block.data
        if b"\0" in data or any(word in data for word in self._traps):
            return None
        if self._style.decimal == ",":
            if b"." in data or "," in table.dialect.sep or any("," in w for w in self._declared):
                return None
            data = data.replace(b",", b".")
        if (
            self._is_tuned
            and (short := tuned.table(data, table.dialect.sep, table.width)) is not None
        ):
            return _Cells(short)
        if table.suits_arrow and table.dialect.letter:
            return self._by_arrow(data)
        if table.dialect.letter is None and table.dialect.sep != BLANKS:
            return None
        values = plain_table(block._replace(data=data).lines(), table.dialect.letter)
        return _Cells(values) if values is not None and values.shape[1] == table.width else None

    def _by_arrow(self, data: bytes) -> _Cells | None:
        from .arrow import numbers

        table = self._table
        if found := numbers(data, table.dialect, table.width, [""]):
            values, has_empty = found
            if not has_empty:
                return _Cells(values)
            may_spell_nan = b"n" in data or b"N" in data
            return None if may_spell_nan else _Cells(values, np.isnan(values))
        if found := numbers(data, table.dialect, table.width, self._declared or MISSING_WORDS):
            return _Cells(found[0], None, found[1] and not self._declared)
        return None

    def exactly(self, block: Block) -> _Cells:
        cells: list[str] = []
        number_of = dict.fromkeys(["", *self._declared], math.nan)
        has_missing_word = False
        for row in self._table.rows(block):
            cells += row.cells
            for word in filterfalse(number_of.__contains__, row.cells):
                number = self._style.number(word)
                if number is None:
                    if word.strip() not in MISSING_WORDS:
                        raise self._no_number(block, row, row.cells.index(word))
                    number, has_missing_word = math.nan, True
                number_of[word] = number
        flat = np.fromiter(map(number_of.__getitem__, cells), np.float64, len(cells))
        values = flat.reshape(-1, self._table.width)
        empty = (
            np.array([not cell for cell in cells]).reshape(values.shape) if "" in cells else None
        )
        return _Cells(values, empty, has_missing_word)

    def _no_number(self, block: Block, row: Record, col: int) -> Fault:
        word, layout = row.cells[col], self._table.layout
        what, help = self._style.objection(word)
        if help is None:
            help = 'list words for a missing value in naStrings; read text with data_type="frame"'
            if row.line == layout.start and not layout.header:
                help = f"if this line is a header, pass header=TRUE; else {help}"
            if self._table.width == 1 and any(sep in word for sep in ",;\t| "):
                help = "check the separator, `sep`"
        return block.fault(row.line, f"in column {col + 1}, {what}", help)


def _spells_a_value(word: str) -> bool:
    number = word_number(word)
    return number is not None and not math.isnan(number)
