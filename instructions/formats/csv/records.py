"""CSV text as records of cells. This defines the syntax; quicker parsers agree or decline.

A cell is quoted if it starts with a quote whose mate stands before a separator or a line end.
Any other quote is plain text. Spaces and tabs around a cell are no part of it.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ...values import Dense
from ..lines import Block, count_line_ends

#: The separator of columns that are lined up with any number of spaces.
BLANKS = "blanks"

_LINE = re.compile(r"([^\r\n]*)(?:\r\n?|\n|\Z)")
_LINE_END = re.compile(r"\r\n?|\n")
_INSIDE_QUOTES = r'[^"]*(?:""[^"]*)*'
_QUOTE, _FEED, _RETURN = b'"\n\r'


class Record(NamedTuple):
    line: int
    cells: list[str]
    has_stray_quote: bool = False


class _Unfinished(Exception):
    """The text ends inside quotes, in the record that starts at the offset given."""


class Dialect:
    def __init__(self, sep: str, keep_quotes: bool = False) -> None:
        self.sep, self.keep_quotes = sep, keep_quotes
        self.padding = "".join(blank for blank in " \t" if blank not in sep)
        pad = f"[{self.padding}]*" if self.padding else ""
        gap = r"[ \t]+(?=[^ \t\r\n])" if sep == BLANKS else re.escape(sep)
        tail = pad if sep == BLANKS else ""
        end = rf"(?:({gap})|{tail}(\r\n?|\n|\Z))"
        self._quoted = re.compile(rf'{pad}"({_INSIDE_QUOTES})"{pad}{end}')
        self._bare = re.compile(rf"{pad}([^\r\n]*?){end}")
        self._open = re.compile(rf'{pad}"{_INSIDE_QUOTES}\Z')

    @property
    def letter(self) -> str | None:
        """The separator, if it is the single ASCII character that other parsers need."""
        return self.sep if len(self.sep) == 1 and self.sep.isascii() else None

    def records(self, block: Block) -> Iterator[Record]:
        """Every record. A blank line is one empty cell."""
        return self._records(block.data.decode(), block.line, is_whole=True)

    def whole_records(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """The blocks of one file, cut again so that none ends inside a quoted cell."""
        held: list[Block] = []
        for block in blocks:
            held.append(block)
            # Looking again only when the text has doubled keeps a very long cell linear.
            if len(held) > 1 and sum(len(later.data) for later in held[1:]) < len(held[0].data):
                continue
            part, line, data = _joined(held)
            end = self._end_of_records(data)
            if end:
                yield Block(part, line, data[:end])
            held = []
            if end < len(data):
                held = [Block(part, line + count_line_ends(data[:end]), data[end:])]
        if held:
            yield _joined(held)

    def strict_quotes(self, data: bytes) -> Dense | None:
        """Where the quotes are, if each stands as RFC 4180 demands. The last may be open."""
        if self.letter is None:
            return None
        letters = np.frombuffer(b"\n" + data + b"\n", np.uint8)
        quotes = np.flatnonzero(letters == _QUOTE)
        is_edge = np.zeros(256, bool)
        is_edge[[ord(self.letter), _QUOTE, _FEED, _RETURN]] = True
        if is_edge[letters[quotes[::2] - 1]].all() and is_edge[letters[quotes[1::2] + 1]].all():
            return quotes - 1
        return None

    def is_plain(self, data: bytes) -> bool:
        """Whether a strict parser finds the cells that we do, once they are trimmed."""
        if self.letter is None or b"\0" in data:
            return False
        if b'"' not in data:
            return True
        quotes = None if self.keep_quotes else self.strict_quotes(data)
        if quotes is None or len(quotes) % 2:
            return False
        letters = np.frombuffer(data, np.uint8)
        inner_edges = letters[np.concatenate([quotes[::2] + 1, quotes[1::2] - 1])]
        if np.isin(inner_edges, list(b" \t")).any():
            return False
        returns = np.flatnonzero(letters == _RETURN)
        return not (np.searchsorted(quotes, returns) % 2).any()

    def _end_of_records(self, data: bytes) -> int:
        if b'"' not in data:
            return len(data)
        quotes = self.strict_quotes(data)
        if quotes is not None:
            if len(quotes) % 2 == 0:
                return len(data)
            letters = np.frombuffer(data, np.uint8)
            ends = np.flatnonzero((letters == _FEED) | (letters == _RETURN))
            outside = ends[np.searchsorted(quotes, ends) % 2 == 0]
            return int(outside[-1]) + 1 if len(outside) else 0
        text = data.decode()
        try:
            for _ in self._records(text, 1, is_whole=False):
                pass
        except _Unfinished as unfinished:
            return len(text[: unfinished.args[0]].encode())
        return len(data)

    def _records(self, text: str, line: int, is_whole: bool) -> Iterator[Record]:
        start = 0
        is_padded = any(blank in text for blank in self.padding)
        while start < len(text):
            found = _LINE.match(text, start)
            assert found
            if '"' in found[1]:
                record, end = self._record_with_quotes(text, start, line, is_whole)
                yield record
                line += 1 if end == found.end() else len(_LINE_END.findall(text, start, end))
                start = end
                continue
            if self.sep == BLANKS:
                cells = re.split("[ \t]+", found[1].strip(" \t"))
            else:
                cells = found[1].split(self.sep)
            yield Record(line, [cell.strip(self.padding) for cell in cells] if is_padded else cells)
            start, line = found.end(), line + 1

    def _record_with_quotes(
        self, text: str, start: int, line: int, is_whole: bool
    ) -> tuple[Record, int]:
        cells, at, has_stray_quote = [], start, False
        while True:
            if found := self._quoted.match(text, at):
                cells.append(f'"{found[1]}"' if self.keep_quotes else found[1].replace('""', '"'))
            elif not is_whole and self._open.match(text, at):
                raise _Unfinished(start)
            else:
                found = self._bare.match(text, at)
                assert found
                cells.append(found[1].strip(self.padding))
                has_stray_quote |= cells[-1].startswith('"')
            at = found.end()
            if found[2] is None:
                break
        if "\r" in found[3]:  # a break inside a cell is spelt like those of its file
            cells = [cell.replace(found[3], "\n") for cell in cells]
        return Record(line, cells, has_stray_quote), at


def _joined(blocks: list[Block]) -> Block:
    return blocks[0]._replace(data=b"".join(block.data for block in blocks))
