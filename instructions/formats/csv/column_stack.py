"""A frame's column that arrives in pieces."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...frames.frame import WORD, CellType, Column
from ...values import Dense

_FEWEST_MERGED, _SAMPLE = 2**14, 2**17
_LONGEST_MERGED = 31
# One for every eight bytes of a word.
_WEIGHTS = np.cumprod(np.full(8, 0x9E3779B97F4A7C15, np.uint64))


class ColumnStack:
    """Pieces are copied in as they come, since thousands of them, held until the end, would leave
    the heap in fragments."""

    def __init__(self, type: CellType, expected_pieces: float) -> None:
        self._type = type
        self._values = _Growing(type.dtype or np.int32, expected_pieces)
        self._gaps = _Growing(bool, expected_pieces)
        self._words = _Growing(WORD, expected_pieces)

    def add(self, piece: Column) -> None:
        if piece.words is None:
            self._values.extend(piece.values)
            self._gaps.extend(piece.gaps)
        else:
            self._values.extend(np.where(piece.gaps, -1, piece.values + self._words.size))
            self._words.extend(piece.words)

    def column(self) -> Column:
        if self._type.dtype is None:
            return Column.of_codes(*_merged(self._values.array, self._words.array), self._type)
        return Column.of_numbers(self._type, self._values.array, self._gaps.array)


def _merged(codes: Dense, words: Dense) -> tuple[Dense, Dense]:
    """With each word once, if many recur from piece to piece. A dict would be far slower."""
    sample = _as_integers(words[:_SAMPLE]) if len(words) >= _FEWEST_MERGED else None
    if sample is None or not _recur(_hashes(sample)) or (keys := _as_integers(words)) is None:
        return codes, words
    new_codes, examples = equal_rows(keys)
    return np.append(new_codes, -1).astype(np.int32)[codes], words[examples]


def equal_rows(keys: Dense) -> tuple[Dense, Dense]:
    """A code for each row of integers, and a row for each code. Equal rows share a code, unless
    too few recur for that to pay."""
    hashes = _hashes(keys)
    if _recur(hashes[:_SAMPLE]):
        distinct, codes = np.unique(hashes, return_inverse=True)
        examples = np.empty(len(distinct), np.intp)
        examples[codes] = np.arange(len(keys))
        # Two words may have one hash.
        if all((key[examples][codes] == key).all() for key in keys.T):
            return codes, examples
    return np.arange(len(keys)), np.arange(len(keys))


def _recur(hashes: Dense) -> bool:
    return 2 * int(np.count_nonzero(np.diff(np.sort(hashes)))) < len(hashes)


def _hashes(keys: Dense) -> Dense:
    return keys @ _WEIGHTS[: keys.shape[1]]


def _as_integers(words: Dense) -> Dense | None:
    """A row of integers for each word, if all are short and in ASCII."""
    longest = int(np.strings.str_len(words).max())
    if longest > _LONGEST_MERGED:
        return None
    width = longest // 8 + 1
    try:
        letters = words.astype(f"S{8 * width}")
    except UnicodeError:
        return None
    is_exact = (letters.astype(WORD) == words).all()  # a null at the end of a word is lost
    return letters.view(np.uint64).reshape(-1, width) if is_exact else None


class _Growing:
    """An array with room to spare, which costs no memory until it is written."""

    def __init__(self, dtype: Any, expected_pieces: float) -> None:
        self._room, self._growth = np.empty(0, dtype), expected_pieces
        self.size = 0

    @property
    def array(self) -> Dense:
        return self._room[: self.size]

    def extend(self, piece: Dense) -> None:
        end = self.size + len(piece)
        if end > len(self._room):
            room = np.empty(math.ceil(end * max(self._growth, 1)), self._room.dtype)
            room[: self.size] = self.array
            self._room, self._growth = room, 2
        self._room[self.size : end] = piece
        self.size = end
