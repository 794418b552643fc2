"""A matrix or a frame as CSV."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, BinaryIO

from ...frames.casts import convert, map_cells
from ...frames.frame import CellType, Column, Frame, Learnt, default_names
from ...sparsity import dense
from ...spelling import parse_double
from ...values import Matrix, Value
from ..lines import row_ranges, write_lines
from ..numerals import double_texts
from ..options import Options
from ..pieces import Place
from .layout import DISTINCT_MARK, IMPUTED_MARK

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write(value: Value, stream: BinaryIO, options: Options) -> dict[str, Any]:
    sep = options.sep or ","
    if value.shape[1]:
        rows_of = _frame_rows if isinstance(value, Frame) else _matrix_rows
        for rows in rows_of(value, options):
            write_lines(stream, map(sep.join, rows))
    return {"header": options.header or None, "sep": sep}


def write_piece(X: Matrix, place: Place, stream: BinaryIO, options: Options) -> dict[str, Any]:
    return write(X, stream, replace(options, header=None) if place.top else options)


def _matrix_rows(X: Matrix, options: Options) -> Iterator[Iterable[Sequence[str]]]:
    if options.header:
        yield [default_names(X.shape[1])]
    for rows in row_ranges(*X.shape):
        yield double_texts(dense(X[rows]), zero="" if options.sparse else "0").tolist()


def _frame_rows(frame: Frame, options: Options) -> Iterator[Iterable[Sequence[str]]]:
    quote = _Quoting(options)
    if options.header:
        yield [[quote.text(name) or '""' for name in frame.names]]
    if any(learnt != Learnt() for learnt in frame.learnt):
        imputed = (quote.enclosed(learnt.imputed or "null") for learnt in frame.learnt)
        distinct = (str(learnt.distinct) for learnt in frame.learnt)
        yield [[IMPUTED_MARK, *imputed], [DISTINCT_MARK, *distinct]]
    # Alone on its line, a gap would pass for a blank line.
    gap = '""' if frame.shape[1] == 1 else ""
    for rows in row_ranges(*frame.shape):
        columns = (quote.column(column.take(rows)).cells() for column in frame.columns)
        yield zip(*([cell or gap for cell in cells] for cells in columns), strict=True)


class _Quoting:
    def __init__(self, options: Options) -> None:
        self._escapes = options.escape_formulas
        marks = re.escape(f'{options.sep or ","}"\r\n')
        # Unquoted, these starts would pass for a byte order mark, a fence or a separator's name.
        self._needs_quotes = re.compile(rf"[{marks}]|\A(?:[ \t\ufeff]|```|sep=)|[ \t]\Z")

    def enclosed(self, text: str) -> str:
        return '"' + text.replace('"', '""') + '"' if self._needs_quotes.search(text) else text

    def text(self, text: str) -> str:
        is_formula = self._escapes and text.lstrip(" ").startswith(_FORMULA_STARTS)
        return self.enclosed("'" + text if is_formula and parse_double(text) is None else text)

    def column(self, column: Column) -> Column:
        if column.words is None:
            return convert(column, CellType.STRING)
        return map_cells(column, self.text, CellType.STRING)
