"""A matrix from CSV, in runs of whole lines that all follow the layout of the file's top."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from ...values import Matrix
from ..lines import Block, blocks_of, count_line_ends, wide_encoding
from ..numerals import NumberStyle
from ..pieces import Readers
from ..source import Part, Source
from .extent import Extent
from .layout import Layout
from .matrix import parsed_rows, used_shape
from .records import Dialect
from .table import Table, WholeTable


class _Piece(NamedTuple):
    part: int
    start: int
    stop: int
    line: int = 1

    def text(self, source: Source) -> bytes:
        with source.parts[self.part].open() as stream:
            stream.seek(self.start)
            return stream.read(self.stop - self.start)


def read_in_pieces(source: Source, readers: Readers) -> Matrix | None:
    source.parts = [part for part in source.parts if part.start(1)] or source.parts
    if source.wants_frame or any(wide_encoding(part.start(4)) for part in source.parts):
        return None
    if "\n".encode(source.options.encoding or "ascii") != b"\n":
        return None
    table = WholeTable(source)
    lines, size = count_line_ends(table.top.data), table.size
    nbytes = source.session.dtype.itemsize * table.width * size * lines / (len(table.top.data) or 1)
    if not (spans := readers.spans(size if lines > 1 else 1, nbytes)):
        return None
    pieces = list(_cut(source, spans[0][1]))
    pieces = _whole_records(pieces, readers.ask(partial(_counts, table.layout.start), pieces))
    table.tell_style(table.style)
    X, extents = readers.read(partial(_read, table.dialect, table.layout, table.style), pieces)
    for extent in extents:
        table.extent.extend(extent)
    rows, cols = used_shape(table)
    if not rows * cols:
        return None
    return X if X.shape == (rows, cols) else source.session.call("[]", X, (1, rows), (1, cols))


def _cut(source: Source, length: int) -> Iterator[_Piece]:
    for place, part in enumerate(source.parts):
        ends, size = [0], os.path.getsize(part.path)
        with part.open() as stream:
            while ends[-1] < size:
                stream.seek(ends[-1] + length - 1)
                ends.append(min(size, stream.tell() + len(stream.readline())))
        yield from (_Piece(place, *span) for span in pairwise(ends))


def _counts(first_line: int, source: Source, piece: _Piece) -> tuple[int, int]:
    """The line ends, and the quotes below the file's titles, where one may stand alone."""
    text = piece.text(source).replace(b"\r\r\n", b"\n")
    body = text if piece.start else Block(source.parts[piece.part], 1, text).since(first_line).data
    return count_line_ends(text), body.count(b'"')


def _whole_records(pieces: list[_Piece], counts: list[tuple[int, int]]) -> list[_Piece]:
    """The pieces with their first lines. One that starts in a quoted cell joins the one before."""
    joined: list[_Piece] = []
    line, quotes = 1, 0
    for piece, (its_lines, its_quotes) in zip(pieces, counts, strict=True):
        if not piece.start:
            line, quotes = 1, 0
        if quotes % 2:
            joined[-1] = joined[-1]._replace(stop=piece.stop)
        else:
            joined.append(piece._replace(line=line))
        line, quotes = line + its_lines, quotes + its_quotes
    return joined


def _read(
    dialect: Dialect, layout: Layout, style: NumberStyle, source: Source, piece: _Piece
) -> tuple[Matrix, Extent]:
    table = _PieceOfTable(source, piece, dialect, layout, style)
    stack = parsed_rows(table)
    return stack.matrix((table.extent.rows, table.width)), table.extent


class _PieceOfTable(Table):
    def __init__(
        self, source: Source, piece: _Piece, dialect: Dialect, layout: Layout, style: NumberStyle
    ) -> None:
        super().__init__(source, dialect, layout, piece.stop - piece.start)
        self._style, self._piece = style, piece

    @property
    def style(self) -> NumberStyle:
        return self._style

    def body(self) -> Iterator[Block]:
        piece, source = self._piece, self.source
        part = Part(source.parts[piece.part].path, piece.text(source))
        for block in self.dialect.whole_records(blocks_of(source, part, piece.line)):
            yield self.without_header(block) if piece.part else block.since(self.layout.start)
