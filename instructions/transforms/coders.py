"""The ways in which one column becomes numbers.

A coder is learnt from cells or loaded from a column of metadata, in the text that SystemDS uses.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from ...lang.errors import Fault
from ..frames.casts import BadCell, cell_text, convert, convert_cell, quoted
from ..frames.frame import CellType, Column
from ..host_memory import require_bytes
from ..java.hashing import hash_codes, hash_table_order, number_hashes
from ..sparsity import scipy_sparse, settle
from ..spelling import double_text, parse_double
from ..values import Dense, Matrix
from .spec import Plan

SEPARATOR = "·"
_LETTERS = re.compile(r"[^\W\d_]+")
_COUNT = re.compile(r"[0-9]{1,10}")
# What one bin costs, with its line of metadata.
BIN_BYTES = 200


class Coder:
    """Numbers, passed through as they are. The other coders give codes from 1 to `size`."""

    #: The type in which `learn` and `encode` take cells, or None for the column's own.
    reads: ClassVar[CellType | None] = CellType.FP64
    size = 0

    @classmethod
    def learn(cls, plan: Plan, cells: Column, imputed: str | None) -> Self:
        return cls()

    @classmethod
    def load(cls, plan: Plan, entries: Sequence[str]) -> Self:
        return cls()

    def entries(self) -> list[str]:
        return []

    def encode(self, cells: Column) -> Dense:
        """A number for each row, or NaN."""
        return np.where(cells.gaps, np.nan, cells.values)

    def decode(self, numbers: Dense) -> Column:
        return Column.of_numbers(CellType.FP64, np.array(numbers))


def _by_row(by_word: Iterable[float] | Dense, codes: Dense) -> Dense:
    return np.append(np.fromiter(by_word, float), np.nan)[codes]


def words_by_appearance(cells: Column) -> list[str]:
    codes, words = cells.coded()
    first_rows = np.full(len(words) + 1, len(codes))
    np.minimum.at(first_rows, codes, np.arange(len(codes)))
    return words[np.argsort(first_rows[:-1])].tolist()


def _bad_entry(plan: Plan, entry: str, wanted: str) -> Fault:
    return Fault(
        f"the metadata of column '{plan.name}' holds {quoted(entry)}, "
        f"where {plan.method} needs {wanted}",
        "use the spec with which transformencode made this metadata",
    )


@dataclass
class Recode(Coder):
    reads = CellType.STRING
    code_of: dict[str, int]

    def __post_init__(self) -> None:
        self.size = max(self.code_of.values(), default=0)

    @classmethod
    def learn(cls, plan: Plan, cells: Column, imputed: str | None) -> Self:
        return cls.of_tokens([*words_by_appearance(cells), imputed or ""])

    @classmethod
    def of_tokens(cls, tokens: Iterable[str]) -> Self:
        return cls(
            {token: code for code, token in enumerate(dict.fromkeys(filter(None, tokens)), 1)}
        )

    @classmethod
    def load(cls, plan: Plan, entries: Sequence[str]) -> Self:
        code_of = {}
        for entry in entries:
            token, separator, code = entry.rpartition(SEPARATOR)
            if not (separator and _COUNT.fullmatch(code) and 0 < int(code) < 2**31):
                raise _bad_entry(plan, entry, f"a category, '{SEPARATOR}' and its code")
            code_of[token] = int(code)
        return cls(code_of)

    def add_spellings(self, type: CellType) -> None:
        """Know each number as a column of this type spells it.

        `as.frame` types each batch by its own numbers, so `1` may return as `1.0` or `true`.
        """
        for token, code in list(self.code_of.items()):
            with contextlib.suppress(BadCell):
                if text := cell_text(convert_cell(token, CellType.STRING, type), type):
                    self.code_of.setdefault(text, code)

    def entries(self) -> list[str]:
        # In SystemDS's order, on which the ties in Apache's `correctTypos` depend.
        tokens = hash_table_order(list(self.code_of))
        return [f"{token}{SEPARATOR}{self.code_of[token]}" for token in tokens]

    def encode(self, cells: Column) -> Dense:
        codes, words = cells.coded()
        return _by_row((self.code_of.get(word, np.nan) for word in words.tolist()), codes)

    def decode(self, numbers: Dense) -> Column:
        known = np.array([*self.code_of.values(), np.inf])
        order = np.argsort(known)
        # As in SystemDS a fraction is cut off, unless it is only the rounding of a whole number.
        wanted = np.nan_to_num(np.floor(numbers + 1e-9))
        found = order[np.searchsorted(known, wanted, sorter=order)]
        return Column.of_codes(np.where(known[found] == wanted, found, -1), list(self.code_of))


class BagOfWords(Recode):
    """One column for each word, in which each row counts it."""

    @classmethod
    def learn(cls, plan: Plan, cells: Column, imputed: str | None) -> Self:
        texts = words_by_appearance(cells)
        return cls.of_tokens(token for text in texts for token in _LETTERS.findall(text.lower()))

    def counts(self, cells: Column) -> Matrix:
        codes, texts = cells.coded()
        rows, cols = [], []
        for row, text in enumerate(texts.tolist()):
            for token in _LETTERS.findall(text.lower()):
                if token in self.code_of:
                    rows.append(row)
                    cols.append(self.code_of[token] - 1)
        shape = len(texts) + 1, self.size
        return settle(scipy_sparse().csr_array((np.ones(len(rows)), (rows, cols)), shape)[codes])


@dataclass
class Hash(Coder):
    reads = None
    size: int

    @classmethod
    def learn(cls, plan: Plan, cells: Column, imputed: str | None) -> Self:
        return cls(plan.size)

    @classmethod
    def load(cls, plan: Plan, entries: Sequence[str]) -> Self:
        if entries and parse_double(entries[0]) != plan.size:
            raise _bad_entry(plan, entries[0], f"the spec's K, {plan.size}")
        return cls(plan.size)

    def entries(self) -> list[str]:
        return [str(self.size)]

    def encode(self, cells: Column) -> Dense:
        if cells.words is None:
            hashes = np.where(cells.gaps, np.nan, number_hashes(cells.values, cells.type))
        else:
            codes, words = cells.coded()
            hashes = _by_row(np.where(words == "", np.nan, hash_codes(words.tolist())), codes)
        return np.abs(hashes) % self.size + 1


@dataclass
class Bins(Coder):
    lows: Dense
    highs: Dense
    equal_widths: bool

    def __post_init__(self) -> None:
        self.size = len(self.lows)

    @classmethod
    def learn(cls, plan: Plan, cells: Column, imputed: str | None) -> Self:
        values = cells.values[~cells.missing]
        if not len(values):
            raise Fault(f"column '{plan.name}' has no number to make bins from")
        require_bytes(plan.size * BIN_BYTES, f"making {plan.size} bins")
        steps = np.arange(plan.size + 1)
        least, most = values.min(), values.max()
        if not plan.equal_widths:
            ranks = -(-len(values) * steps // plan.size)
            borders = np.sort(values)[np.maximum(ranks, 1) - 1]
        elif not np.isfinite(most - least):
            raise Fault(f"column '{plan.name}' has no finite range for bins of equal width")
        else:
            borders = least + steps[: 2 if least == most else None] * (most - least) / plan.size
        return cls(borders[:-1], borders[1:], plan.equal_widths)

    @classmethod
    def load(cls, plan: Plan, entries: Sequence[str]) -> Self:
        borders = []
        for entry in entries or [""]:
            pair = [parse_double(part) for part in entry.split(SEPARATOR)]
            if len(pair) != 2 or None in pair:
                raise _bad_entry(plan, entry, f"two borders with '{SEPARATOR}' between them")
            borders.append(pair)
        lows, highs = np.array(borders).T
        return cls(lows, highs, plan.equal_widths)

    def entries(self) -> list[str]:
        pairs = zip(self.lows.tolist(), self.highs.tolist(), strict=True)
        return [f"{double_text(low)}{SEPARATOR}{double_text(high)}" for low, high in pairs]

    def encode(self, cells: Column) -> Dense:
        least, most = self.lows[0], self.highs[-1]
        if self.equal_widths and least < most:
            bins = np.ceil((cells.values - least) / (most - least) * self.size)
        else:
            bins = np.searchsorted(self.highs, cells.values) + 1
        return np.where(cells.missing, np.nan, np.clip(bins, 1, self.size))

    def decode(self, numbers: Dense) -> Column:
        """The middle of each bin, as text. A fraction moves it, by that share of the bin."""
        nearest = np.clip(np.nan_to_num(np.floor(numbers + 0.5)), 1, self.size)
        low, high = (ends[nearest.astype(np.intp) - 1] for ends in (self.lows, self.highs))
        values = low + (high - low) / 2 + (numbers - nearest) * (high - low)
        values = np.clip(values, self.lows[0], self.highs[-1])
        return convert(Column.of_numbers(CellType.FP64, values), CellType.STRING)


CODERS: dict[str | None, type[Coder]] = {
    None: Coder,
    "recode": Recode,
    "word_embedding": Recode,
    "bag_of_words": BagOfWords,
    "hash": Hash,
    "bin": Bins,
}
