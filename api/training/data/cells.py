"""The cells of one column, as numbers or as levels."""

from __future__ import annotations

import math
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ...instructions.frames.casts import (
    MISSING_WORDS,
    BadCell,
    convert,
    distinct_items,
    quoted,
    without_words,
    word_number,
)
from ...instructions.frames.frame import CellType, Column
from ...instructions.values import Dense
from ...lang.errors import Fault
from .reading import Rows

#: A category, a token or a class. None is a gap.
Level: TypeAlias = bool | int | float | str | None

GAP_WORDS = MISSING_WORDS | {"", "nan", "NaN", "NAN"}
# Text in a column with so many numbers is more likely a slip than a category.
_MOSTLY = 0.8
# So are one or two words among so many different numbers, however often they come.
_FEW_WORDS, _MANY_NUMBERS = 2, 20


class Levels(NamedTuple):
    """Each row holds the level that its code indexes. A level may be listed twice."""

    codes: Dense
    levels: list[Level]

    def counts(self, rows: Dense) -> Counter[Level]:
        counts: Counter[Level] = Counter()
        found = np.bincount(self.codes[rows], minlength=len(self.levels)).tolist()
        for level, count in zip(self.levels, found, strict=True):
            counts[level] += count
        return +counts

    def positions(self, known: Sequence[Level]) -> Dense:
        """For each row, where its level is among the known ones, or -1."""
        position = {level: at for at, level in enumerate(known)}
        return np.array([position.get(level, -1) for level in self.levels])[self.codes]


def _as_numbers(column: Column) -> Dense:
    try:
        column = convert(column, CellType.FP64)
    except BadCell:
        _, words = column.coded()
        gaps = [word for word in GAP_WORDS if (words == word).any()]
        column = convert(without_words(column, gaps), CellType.FP64)
    return np.where(column.gaps, np.nan, column.values)


def _parsed(rows: Rows, column: int) -> Dense | BadCell:
    if column not in rows.parsed:
        try:
            rows.parsed[column] = _as_numbers(rows.frame.columns[column])
        except BadCell as bad:
            rows.parsed[column] = bad
    return rows.parsed[column]


def numbers(rows: Rows, column: int, help: str | None = None) -> Dense:
    """With NaN at a gap. They are not to be written."""
    values = _parsed(rows, column)
    if isinstance(values, BadCell):
        raise _bad_cell(rows, column, values.row, "is not a number", help)
    if (infinite := np.isinf(values)).any():
        raise _bad_cell(rows, column, int(infinite.argmax()), "is infinite", "leave the cell empty")
    return values


def _bad_cell(rows: Rows, column: int, row: int, what: str, help: str | None) -> Fault:
    cell = quoted(str(rows.frame.cell(row, column)))
    return Fault(f"{rows.origin}: {cell} in row {row + 1} of {rows.label(column)} {what}", help)


def holds_numbers(rows: Rows, column: int) -> bool:
    return not isinstance(_parsed(rows, column), BadCell)


def is_meant_as_numbers(rows: Rows, column: int) -> bool:
    """Whether it holds only numbers, or so many that the rest must be slips."""
    if holds_numbers(rows, column):
        return True
    counts = text_levels(rows.frame.columns[column]).counts(np.arange(rows.frame.shape[0]))
    del counts[None]
    numeric = [count for word, count in counts.items() if word_number(str(word)) is not None]
    has_stand_ins = len(numeric) >= _MANY_NUMBERS and len(counts) - len(numeric) <= _FEW_WORDS
    return has_stand_ins or sum(numeric) >= _MOSTLY * counts.total()


def number_levels(values: Dense) -> Levels:
    distinct, codes = np.unique(values, return_inverse=True)
    return Levels(codes, [None if math.isnan(each) else _plain(each) for each in distinct.tolist()])


def _plain(number: float) -> float:
    return int(number) if float(number).is_integer() and abs(number) < 2**63 else number


def text_levels(column: Column, gap_words: Iterable[str] = GAP_WORDS) -> Levels:
    codes, items = distinct_items(column)
    gaps = frozenset(gap_words)
    words = (each if isinstance(each, str | bool) else _plain(each) for each in items.tolist())
    levels: list[Level] = [None if word in gaps else word for word in map(str, words)]
    return _with_gap(codes, levels)


def _with_gap(codes: Dense, levels: list[Level]) -> Levels:
    return Levels(np.where(codes < 0, len(levels), codes), [*levels, None])


def labels(rows: Rows, column: int) -> Levels:
    """The classes of a target, each as the user wrote it."""
    cells = rows.frame.columns[column]
    if cells.type.dtype is np.float64:
        return number_levels(numbers(rows, column))
    if cells.words is None:
        codes, items = distinct_items(cells)
        return _with_gap(codes, items.tolist())
    if not holds_numbers(rows, column):
        return text_levels(cells, [""])  # "NA" and "None" may well be classes
    amounts = numbers(rows, column)
    as_text, as_numbers = text_levels(cells), number_levels(amounts)
    words, values = ({*each.levels} - {None} for each in (as_text, as_numbers))
    has_two_spellings = len(values) < len(words) and not (np.abs(amounts) >= 2**53).any()
    is_plain = rows.is_file and words == {*map(str, values)}
    return as_numbers if is_plain or has_two_spellings else as_text


def lookalikes(levels: Iterable[Level]) -> tuple[str, str] | None:
    """Two words that differ only in case, spacing, a full stop or the form of their letters."""
    seen: dict[str, str] = {}
    for word in (each for each in levels if isinstance(each, str)):
        plain = "".join(unicodedata.normalize("NFKC", word).casefold().split()).rstrip(".")
        if seen.setdefault(plain, word) != word:
            return seen[plain], word
    return None


def in_order(levels: Iterable[Level]) -> list[Level]:
    """Numbers by size, even if they are text, then words, then the gap."""

    def rank(level: Level) -> tuple[bool, float, str]:
        number = word_number(str(level))
        return (
            level is None,
            math.inf if number is None or math.isnan(number) else number,
            str(level),
        )

    return sorted(levels, key=rank)
