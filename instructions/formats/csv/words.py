"""A block of plain CSV cut into columns of text by whole-array steps."""

from __future__ import annotations

import numpy as np

from ...frames.frame import WORD, Column
from ...values import Dense
from .column_stack import equal_rows
from .records import Dialect

_QUOTE, _FEED = b'"\n'
# Cells up to this long are copied without becoming Python strings.
_SHORT_CELL = 64
# Row n keeps the first n bytes of a cell.
_MASKS = (np.tri(_SHORT_CELL + 1, _SHORT_CELL, -1, np.uint8) * 255).view(np.uint64)


def texts(data: bytes, dialect: Dialect, width: int) -> list[Column] | None:
    """The cells of `records.py`, or None if that is not certain. An empty one is still a word."""
    if not dialect.is_plain(data):
        return None
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    # The zeros leave room to copy the last cell at the length of the longest.
    data += b"\n" * (not data.endswith(b"\n")) + bytes(_SHORT_CELL)
    letters = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero((letters == ord(dialect.sep)) | (letters == _FEED))
    if b'"' in data:
        ends = _outside(ends, np.flatnonzero(letters == _QUOTE))
    if len(ends) % width:
        return None
    ends_row = (letters[ends] == _FEED).reshape(-1, width)
    if not ends_row[:, -1].all() or ends_row[:, :-1].any():
        return None
    starts = np.append(0, ends[:-1] + 1)
    is_quoted = letters[starts] == _QUOTE
    starts, ends = starts + is_quoted, ends - is_quoted
    return [
        _column(data, starts[col::width], ends[col::width], dialect.padding) for col in range(width)
    ]


def _outside(places: Dense, quotes: Dense) -> Dense:
    runs = np.diff(np.searchsorted(places, quotes), prepend=0, append=len(places))
    return places[np.repeat(np.arange(len(runs)) % 2 == 0, runs)]


def _column(data: bytes, starts: Dense, ends: Dense, padding: str) -> Column:
    lengths = ends - starts
    if lengths.max() > _SHORT_CELL:
        cells = (data[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True))
        return Column.of_cells(cell.decode().strip(padding).replace('""', '"') for cell in cells)
    size = 8 * max(1, -(-int(lengths.max()) // 8))
    windows = np.ndarray(len(data) - size, f"S{size}", data, strides=(1,))
    keys = windows[starts].view(np.uint64).reshape(len(starts), -1)
    keys &= _MASKS[:, : size // 8].take(lengths, axis=0)
    codes, examples = equal_rows(keys)
    words = np.strings.strip(keys.view(f"S{size}")[examples, 0], padding.encode())
    if (words.view(np.uint8) == _QUOTE).any():
        words = np.strings.replace(words, b'""', b'"')
    return Column.of_codes(codes, words.astype(WORD))
