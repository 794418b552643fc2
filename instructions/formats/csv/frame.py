"""A frame from CSV."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ....lang.errors import Fault
from ...frames.casts import MISSING_WORDS, BadCell, convert, map_cells, quoted, without_words
from ...frames.frame import CellType, Column, Frame, default_names
from ...spelling import double_text
from ...values import Dense
from ..lines import Block
from ..numerals import PLAIN, NumberStyle, guess_style, is_ambiguous, is_number
from ..source import Source
from .column_stack import ColumnStack
from .table import Table, WholeTable
from .words import texts

_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
_WORDS_TO_GUESS_FROM = 1000


def read_frame(source: Source) -> Frame:
    table = WholeTable(source)
    schema = source.options.types(table.width)
    if len(schema) > table.width:
        raise source.schema_misfit(table.width)
    types = [*schema, *[CellType.STRING] * table.width][: table.width]
    stacks = [ColumnStack(type, table.expected_blocks) for type in types]
    for block, quick in table.parsed(partial(_quickly, table), on_threads=table.is_narrow):
        columns = quick or _exactly(table, block)
        table.extent.add(len(columns[0]), np.array([c.gaps for c in columns]).T)
        for col, (column, type, stack) in enumerate(zip(columns, types, stacks, strict=True)):
            stack.add(_typed(table, block, _with_options(source, column), col, type))
    rows, cols = table.extent.shape(source, table.layout)
    options = source.options
    if options.header is None and table.layout.starts_with_names and options.rows == rows - 1:
        source.tell("header", "the first line is taken to be a header, as the stated size shows")
        source.options = replace(options, header=True)
        return read_frame(source)
    if schema and len(options.types(cols)) != cols:
        raise source.schema_misfit(cols)
    columns = [stacks.pop(0).column().take(slice(rows)) for _ in range(cols)]
    if not schema:
        columns = _with_plain_numbers(table, columns)
    header = table.layout.header or []
    names = [*header, *default_names(cols)[len(header) :]][:cols]
    frame = Frame(columns, names, table.layout.learnt and table.layout.learnt[:cols], rows)
    if rows > 1 and options.rows is None:
        _tell_odd_rows(source, frame, bool(header))
    return frame


def _tell_odd_rows(source: Source, frame: Frame, has_header: bool) -> None:
    if _TOTAL.fullmatch(str(frame.cell(frame.shape[0] - 1, 0))):
        source.tell("total", "the last row looks like a total, but is read as data")
    if has_header and len(repeats := _rows_of_names(frame)):
        source.tell("repeat", f"row {repeats[0] + 1} repeats the header, but is read as data")


def _rows_of_names(frame: Frame) -> Dense:
    rows = np.arange(frame.shape[0])
    for column, name in zip(frame.columns, frame.names, strict=True):
        if column.words is None or not len(rows):
            return rows[:0]
        rows = rows[np.append(column.words == name, not name)[column.values[rows]]]
    return rows


def _quickly(table: Table, block: Block) -> list[Column] | None:
    columns = texts(block.data, table.dialect, table.width) if table.is_narrow else None
    return columns and [without_words(column, {""}) for column in columns]


def _exactly(table: Table, block: Block) -> list[Column]:
    rows = [row.cells for row in table.rows(block)]
    by_column = zip(*rows, strict=True) if rows else [()] * table.width
    return [without_words(Column.of_cells(cells), {""}) for cells in by_column]


def _with_options(source: Source, column: Column) -> Column:
    options = source.options
    column = without_words(column, options.missing or ())
    if options.default and options.fill is not False and column.gaps.any():
        gaps = np.flatnonzero(column.gaps)
        return column.patched(gaps, Column.of_cells([double_text(options.default)] * len(gaps)))
    return column


def _typed(table: Table, block: Block, column: Column, col: int, type: CellType) -> Column:
    style = table.style if type.dtype else PLAIN
    if style.decimal == ".":
        try:
            return convert(column, type)
        except BadCell:
            pass

    def plain(word: str) -> str | None:
        if word.strip() in MISSING_WORDS:
            table.source.tell("missing", "words such as NA and null are read as missing numbers")
            return None
        # A word that is a number only in another style must not reach the plain parser.
        return style.plain(word) or (f"<{word}>" if is_number(word) else word)

    table.tell_style(style)
    try:
        return convert(map_cells(column, plain, CellType.STRING) if type.dtype else column, type)
    except BadCell as bad:
        word = str(column.cell(bad.row))
        what, help = f"{quoted(word)} is not {bad.wanted}", None
        if type.dtype and is_number(word) and style.plain(word) is None:
            what, help = style.objection(word)
        (place,) = table.places(block, len(column), [bad.row])
        raise Fault(f"{place}: in column {col + 1}, {what}", help) from None


def _with_plain_numbers(table: Table, columns: Sequence[Column]) -> list[Column]:
    """Columns of text that hold only numbers with decimal commas or grouped thousands, as
    their plain twins."""
    samples = [_first_words(column) for column in columns]
    declared = table.source.options.decimal
    with_commas = (words for words in samples if "," in "".join(words))
    if not declared and not any(all(map(is_number, words)) for words in with_commas):
        return list(columns)
    numeric = [col for col, words in enumerate(samples) if all(map(is_number, words))]
    words = [word for col in numeric for word in samples[col]]
    style = NumberStyle(declared, grouped=True) if declared else guess_style(words)
    made = list(columns)
    # Between commas, a quoted "1,2" is as likely to be a list.
    is_proven = style.grouped or (style.decimal == "," and table.dialect.sep != ",")
    for col in numeric:
        if is_proven:
            respelt = map_cells(columns[col], lambda w: _respelt(style, w), CellType.STRING)
            if np.array_equal(respelt.gaps, columns[col].gaps):
                made[col] = respelt
                table.tell_style(style)
                continue
        suspects = (word for word in samples[col] if is_proven or "," in word)
        if doubtful := next(filter(is_ambiguous, suspects), None):
            what, help = style.objection(doubtful)
            table.source.tell("doubt", f"column {col + 1} is left as it is, since {what}; {help}")
    return made


def _first_words(column: Column) -> list[str]:
    cells = column.take(slice(_WORDS_TO_GUESS_FROM)).cells()
    return [word for word in dict.fromkeys(cells) if word and word not in MISSING_WORDS]


def _respelt(style: NumberStyle, word: str) -> str | None:
    return word if word in MISSING_WORDS else style.plain(word)
