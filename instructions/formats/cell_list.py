"""The format `text`: a line `row column value` for each cell that is not zero or missing text."""

from __future__ import annotations

import re
from typing import Any, BinaryIO

import numpy as np

from ...lang.errors import Fault
from ...lang.types import Shape
from ..frames.casts import BadCell, convert, quoted
from ..frames.frame import CellType, Column, Frame, Learnt
from ..values import Matrix, Value
from .assembly import count_non_zeros, require_plausible, scattered
from .entries import PLACEHOLDER, Entries, is_entry, read_entries, write_entries
from .lines import all_blocks, row_ranges, write_lines
from .options import Options
from .source import Source

_FRAME_LINE = re.compile(r"\s*(-?\d{1,18})[ \t]+(\d{1,18})[ \t]+(\S.*?)[ \t]*", re.ASCII)
# In place of a row, these mark a column's transform metadata.
_DISTINCT_ROW, _IMPUTED_ROW = -1, -2


def read(source: Source) -> Value:
    rows, cols = source.options.rows, source.options.cols
    if rows is None or cols is None:
        raise source.fault(
            "a list of cells does not show the size of its matrix",
            "pass rows and cols, or put them in a sidecar",
        )
    if not any(part.start(1) for part in source.parts) and source.options.nnz != 0:
        raise source.fault("the file is empty")
    return (_read_frame if source.wants_frame else _read_matrix)(source, (rows, cols))


def _read_matrix(source: Source, shape: Shape) -> Matrix:
    entries = read_entries(source, all_blocks(source), ("row", "column", "value"))
    rows, cols = entries.places(shape)
    values = entries.table[:, 2]
    kept = entries.first_mentions(source, rows, cols, values)
    if len(values) < (source.options.nnz or 0):
        what = f"{source.options.nnz} non-zeros are stated and {len(values)} listed"
        source.tell("nnz", f"{what}, so the file may be cut short")
    return scattered(source, shape, rows[kept], cols[kept], values[kept])


def _read_frame(source: Source, shape: Shape) -> Frame:
    pieces, words = [], []
    learnt: dict[int, Learnt] = {}
    for block in all_blocks(source):
        places, lines = [], []
        for line, text in enumerate(block.lines(), block.line):
            if not is_entry(text):
                continue
            if not (found := _FRAME_LINE.fullmatch(text)):
                raise block.fault(line, f"{quoted(text)} is not 'row column value'")
            row, col, word = int(found[1]), int(found[2]), found[3]
            known = learnt.get(col, Learnt())
            if row == _IMPUTED_ROW:
                learnt[col] = known._replace(imputed=None if word == "null" else word)
            elif row == _DISTINCT_ROW and re.fullmatch(r"-?[0-9]{1,18}", word):
                learnt[col] = known._replace(distinct=int(word))
            else:
                places.append((row, col))
                lines.append(line)
                words.append(word)
        pieces.append((block.part, np.array(places).reshape(-1, 2), np.array(lines, np.int64)))
    entries = Entries.joined(pieces, 2)
    columns = _columns(source, shape, entries, Column.of_cells(words))
    return Frame(columns, None, [learnt.get(c + 1, Learnt()) for c in range(shape[1])], shape[0])


def _columns(source: Source, shape: Shape, entries: Entries, cells: Column) -> list[Column]:
    rows, cols = entries.places(shape)
    entries.first_mentions(source, rows, cols, cells.values)
    require_plausible(source, shape, len(cells), (8 * shape[0] + 1024) * shape[1])
    entry_at = np.full(shape[::-1], -1, np.int32)
    entry_at[cols, rows] = np.arange(len(cells))
    padded = Column.joined([cells, Column.of_cells([None])])
    columns = [padded.take(indices) for indices in entry_at]
    for col, type in enumerate(source.options.types(shape[1])[: shape[1]]):
        try:
            typed = columns[col] = convert(columns[col], type)
        except BadCell as bad:
            raise entries.fault(entry_at[col, bad.row], bad.message) from None
        if type.dtype:  # SystemDS does not list zeros
            columns[col] = Column.of_numbers(type, typed.values, typed.gaps & (entry_at[col] >= 0))
    return columns


def write(value: Value, stream: BinaryIO, options: Options) -> dict[str, Any]:
    if isinstance(value, Frame):
        _write_frame(value, stream)
        is_blank = not value.shape[0] or all(
            c.words is not None and c.gaps.all() for c in value.columns
        )
    else:
        write_entries(value, stream)
        is_blank = not count_non_zeros(value)
    if is_blank:
        write_lines(stream, [PLACEHOLDER])
    return {}


def _write_frame(frame: Frame, stream: BinaryIO) -> None:
    if any(learnt != Learnt() for learnt in frame.learnt):
        for col, (distinct, imputed) in enumerate(frame.learnt, 1):
            lines = (
                _line(_DISTINCT_ROW, col, str(distinct)),
                _line(_IMPUTED_ROW, col, imputed or "null"),
            )
            write_lines(stream, lines)
    for run in row_ranges(*frame.shape):
        columns = [_texts(column.take(run)) for column in frame.columns]
        lines_of_run = (
            _line(row, col, cell)
            for row, cells in enumerate(zip(*columns, strict=True), run.start + 1)
            for col, cell in enumerate(cells, 1)
            if cell
        )
        write_lines(stream, lines_of_run)


def _texts(column: Column) -> list[str | None]:
    """A gap among numbers is listed, since what is not listed there is zero."""
    cells = convert(column, CellType.STRING).cells()
    return [cell or "NaN" for cell in cells] if column.words is None else cells


def _line(row: int, col: int, cell: str) -> str:
    if cell != cell.strip(" \t\v\f") or "\n" in cell or "\r" in cell:
        raise Fault(
            f"the format text cannot keep the line breaks or outer spaces of cell ({row}, {col})",
            'pass format="csv" or format="binary"',
        )
    return f"{row} {col} {cell}"
