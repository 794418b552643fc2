"""Lines of `row column value`, which the formats `text` and `mm` share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from ...lang.errors import Fault, count_of
from ...lang.types import Shape, size_text
from ..frames.casts import MISSING_WORDS, quoted
from ..values import Dense, Matrix
from .assembly import non_zeros
from .lines import Block, write_lines
from .numerals import PLAIN, double_texts, plain_table
from .source import Part, Source

#: SystemDS writes this where there is no cell to list, since it cannot read an empty file.
PLACEHOLDER = "0 0 0"


@dataclass(frozen=True)
class Entries:
    """Rows of numbers, with the line of each. `ends` says where those of each part stop."""

    table: Dense
    lines: Dense
    ends: Sequence[tuple[int, Part]]

    @staticmethod
    def joined(pieces: Sequence[tuple[Part, Dense, Dense]], width: int) -> Entries:
        table = np.concatenate([np.empty((0, width)), *(piece[1] for piece in pieces)])
        lines = np.concatenate([np.empty(0, np.int64), *(piece[2] for piece in pieces)])
        ends = np.cumsum([len(piece[1]) for piece in pieces]).tolist()
        return Entries(table, lines, list(zip(ends, (piece[0] for piece in pieces), strict=True)))

    def place(self, index: int) -> str:
        return next(part for end, part in self.ends if index < end).place(int(self.lines[index]))

    def fault(self, index: int, what: str, help: str | None = None) -> Fault:
        return Fault(f"{self.place(index)}: {what}", help)

    def places(self, shape: Shape) -> tuple[Dense, Dense]:
        """The first two numbers of each, as a row and a column from 0."""
        indices = self.table[:, :2]
        is_valid = (indices >= 1) & (indices <= shape) & (indices == np.floor(indices))
        if not is_valid.all():
            index, axis = divmod(int(is_valid.argmin()), 2)
            number = indices[index, axis]
            raise self.fault(
                index,
                f"there is no {('row', 'column')[axis]} {number:.15g} in a size of "
                f"{size_text(shape)}",
                "rows and columns are counted from 1" if number == 0 else None,
            )
        return indices[:, 0].astype(np.int32) - 1, indices[:, 1].astype(np.int32) - 1

    def first_mentions(
        self, source: Source, rows: Dense, cols: Dense, values: Dense
    ) -> Dense | slice:
        """Which entries to keep. A cell may be listed again only with the same value."""
        keys = rows.astype(np.int64) << 31 | cols
        if (keys[1:] > keys[:-1]).all():
            return slice(None)
        order = np.argsort(keys, kind="stable")
        is_repeat = keys[order[1:]] == keys[order[:-1]]
        first, again = order[:-1][is_repeat], order[1:][is_repeat]
        a, b = values[first], values[again]
        if len(clashes := np.flatnonzero((a != b) & ((a == a) | (b == b)))):
            clash = clashes[again[clashes].argmin()]
            row, col = self.table[again[clash], :2]
            raise self.fault(
                again[clash],
                f"the cell ({row:.0f}, {col:.0f}) already has another value, "
                f"from line {self.lines[first[clash]]}",
            )
        if len(again):
            what = "a cell is listed again with the same value, and counts once"
            source.tell("repeat", what, self.place(again.min()))
        return np.delete(np.arange(len(keys)), again)


def read_entries(source: Source, blocks: Iterable[Block], names: Sequence[str]) -> Entries:
    """Lines of one number for each name, among blank lines and comments."""
    pieces = []
    for block in blocks:
        lines = block.lines()
        table = None if b"\0" in block.data else plain_table(lines, None)
        if table is not None and table.shape[1] == len(names) and PLACEHOLDER not in lines:
            pieces.append((block.part, table, np.arange(block.line, block.line + len(lines))))
            continue
        listed = [(n, text) for n, text in enumerate(lines, block.line) if is_entry(text)]
        rows = [_numbers(source, block, line, text, names) for line, text in listed]
        numbers = np.array([line for line, _ in listed], np.int64)
        pieces.append((block.part, np.array(rows).reshape(-1, len(names)), numbers))
    return Entries.joined(pieces, len(names))


def is_entry(line: str) -> bool:
    return line.lstrip()[:1] not in ("", "%", "#") and line != PLACEHOLDER


def read_number(source: Source, block: Block, line: int, word: str) -> float:
    number = PLAIN.number(word)
    if number is not None:
        return number
    if word not in MISSING_WORDS:
        raise block.fault(line, f"{quoted(word)} is not a number")
    source.tell("missing", "words such as NA and null are read as NaN")
    return np.nan


def _numbers(
    source: Source, block: Block, line: int, text: str, names: Sequence[str]
) -> list[float]:
    words = text.split()
    if len(words) != len(names):
        what = f"the line has {count_of(len(words), 'field')}, but must be '{' '.join(names)}'"
        raise block.fault(line, what, 'for a table, pass format="csv"' if "," in text else None)
    return [read_number(source, block, line, word) for word in words]


def write_entries(X: Matrix, stream: BinaryIO) -> None:
    for rows, cols, values in non_zeros(X):
        fields = (rows + 1).tolist(), (cols + 1).tolist(), double_texts(values).tolist()
        write_lines(stream, map("{} {} {}".format, *fields))
