"""Text files, read as blocks of whole lines in UTF-8 and written a run of rows at a time."""

from __future__ import annotations

import codecs
import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import BinaryIO, NamedTuple

import numpy as np

from ...lang.errors import Fault
from .source import Part, Source

BLOCK_BYTES = 2**20
_CELLS_AT_ONCE = 2**17

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# Without a mark, UTF-16 shows in the zero bytes of its first two letters.
_UNMARKED: dict[tuple[int, ...], str] = {(1, 3): "utf-16-le", (0, 2): "utf-16-be"}
# In UTF-8 this byte starts the combining accents, and nothing else.
_LOOSE_ACCENT = b"\xcc"
_NAME_IT = 'save it as UTF-8, or name its encoding, as in encoding="cp1251"'


class Block(NamedTuple):
    """Lines of a file, of which the first has the number `line`."""

    part: Part
    line: int
    data: bytes

    def fault(self, line: int, what: str, help: str | None = None) -> Fault:
        return self.part.fault(what, help, line=line)

    def lines(self) -> list[str]:
        """Each line without its end."""
        data = self.data
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        return data.decode().removesuffix("\n").split("\n") if data else []

    def since(self, line: int) -> Block:
        """The block without the lines before `line`."""
        if line <= self.line:
            return self
        skipped = self.data.splitlines(keepends=True)[: line - self.line]
        return Block(self.part, line, self.data[sum(map(len, skipped)) :])


def count_line_ends(data: bytes) -> int:
    letters = np.frombuffer(data, np.uint8)
    is_feed = letters == ord("\n")
    count = np.count_nonzero(is_feed)
    if b"\r" in data:
        is_return = letters == ord("\r")
        count += np.count_nonzero(is_return) - np.count_nonzero(is_return[:-1] & is_feed[1:])
    return int(count)


def all_blocks(source: Source) -> Iterator[Block]:
    for part in source.parts:
        yield from blocks_of(source, part)


def blocks_of(source: Source, part: Part, line: int = 1) -> Iterator[Block]:
    with part.open() as stream:
        encoding = source.options.encoding or wide_encoding(stream.read(4))
        stream.seek(0)
        if encoding is None:
            blocks = _narrow_blocks(source, part, stream, line)
        else:
            blocks = _decoded_blocks(part, stream, encoding, line)
        for block in blocks:
            if block.line == 1:
                block = block._replace(data=block.data.removeprefix(codecs.BOM_UTF8))
            yield block


def wide_encoding(start: bytes) -> str | None:
    zeros = tuple(place for place, byte in enumerate(start) if byte == 0)
    unmarked = _UNMARKED.get(zeros)
    return next((name for mark, name in _MARKS if start.startswith(mark)), unmarked)


def _decoded_blocks(part: Part, stream: BinaryIO, encoding: str, first: int) -> Iterator[Block]:
    with io.TextIOWrapper(stream, encoding, newline="") as reader:
        try:
            line = first
            while data := (reader.read(BLOCK_BYTES) + reader.readline()).encode():
                yield Block(part, line, data)
                line += count_line_ends(data)
        except UnicodeError:
            bad = _first_undecodable(part, encoding, first)
            raise part.fault(f"the text is not valid {encoding}", line=bad) from None


def _first_undecodable(part: Part, encoding: str, first: int) -> int | None:
    """The line, which a decoder's error does not tell."""
    with (
        part.open() as stream,
        io.TextIOWrapper(stream, encoding, "replace") as reader,
        suppress(UnicodeError),
    ):
        for line, text in enumerate(reader, first):
            if "\N{REPLACEMENT CHARACTER}" in text:
                return line
    return None


def _narrow_blocks(source: Source, part: Part, stream: BinaryIO, line: int) -> Iterator[Block]:
    """UTF-8, or Windows-1252 if the first line that is not ASCII is not UTF-8 either."""
    encoding = None
    while data := _with_single_returns(stream.read(BLOCK_BYTES) + stream.readline()):
        # What `write` made has a stated size, and there a cell may hold any character.
        if source.wants_frame and source.options.rows is None and b"\0" in data:
            line += count_line_ends(data[: data.index(0)])
            what = "a zero byte shows that the file is damaged, or in another encoding"
            help = 'if it is UTF-16, pass encoding="utf-16-le" or "utf-16-be"'
            raise part.fault(what, help, line=line)
        if not data.isascii():
            if encoding is None:
                first = next(text for text in data.splitlines() if not text.isascii())
                encoding = "utf-8" if first.decode(errors="ignore").encode() == first else "cp1252"
            try:
                text = data.decode(encoding)
            except UnicodeDecodeError as error:
                line += count_line_ends(data[: error.start])
                what = f"the byte 0x{data[error.start]:02x} is not valid in {encoding} text"
                raise part.fault(what, _NAME_IT, line=line) from None
            if encoding != "utf-8":
                source.tell("encoding", "the text is not UTF-8, and is read as Windows-1252")
                data = text.encode()
            elif source.wants_frame and source.options.rows is None and _LOOSE_ACCENT in data:
                what = "some accents are separate characters, so equal-looking words may differ"
                source.tell("accents", what)
        yield Block(part, line, data)
        line += count_line_ends(data)


def _with_single_returns(data: bytes) -> bytes:
    """A program on Windows that writes CRLF in text mode doubles the return of every line."""
    if b"\r" in data and b"\r\r\n" in data and data.count(b"\r\r\n") == data.count(b"\n"):
        return data.replace(b"\r\r\n", b"\r\n")
    return data


def write_lines(stream: BinaryIO, lines: Iterable[str]) -> None:
    stream.write("\n".join([*lines, ""]).encode())


def row_ranges(rows: int, cols: int) -> Iterator[slice]:
    """Runs of rows that are few enough to be turned into text at once."""
    step = max(1, _CELLS_AT_ONCE // max(cols, 1))
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))
