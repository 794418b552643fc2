"""The frame: a table of named, typed columns that may have gaps."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from ...lang.errors import Fault, hint_among
from ...lang.types import Kind, Scalar, Shape
from ..values import Dense

Cell: TypeAlias = Scalar | None
#: Rows counted from 0: adjacent ones, or any in an array.
Rows: TypeAlias = range | Dense

WORD = np.dtypes.StringDType()
# Assigned cells wait beside the columns until there are this many. Each assignment copies those
# that wait, and each full batch copies the columns that it touches.
_MOST_EDITS = 1024
#: Up to so many rows are read and assigned cell by cell, whatever the length of the columns.
FEW_ROWS = 64


class CellType(StrEnum):
    STRING = "STRING"
    BOOLEAN = "BOOLEAN"
    INT32 = "INT32"
    INT64 = "INT64"
    FP32 = "FP32"
    FP64 = "FP64"
    CHARACTER = "CHARACTER"
    HASH32 = "HASH32"
    HASH64 = "HASH64"

    @staticmethod
    def named(name: str) -> CellType:
        """The type that a schema calls so. `detectSchema` marks one that has gaps with `·n`."""
        word = name.strip().removesuffix("·n").upper()
        try:
            return CellType(_OTHER_NAMES.get(word, word))
        except ValueError:
            raise Fault(
                f"'{name}' is not a type of column", hint_among(word, [*CellType])
            ) from None

    @staticmethod
    def holding(dtype: np.dtype[Any]) -> CellType:
        """The narrowest type for NumPy's booleans, integers or floats."""
        if dtype.kind == "b":
            return CellType.BOOLEAN
        if dtype.kind == "f":
            return CellType.FP32 if dtype.itemsize <= 4 else CellType.FP64
        return CellType.INT32 if np.can_cast(dtype, np.int32) else CellType.INT64

    @property
    def dtype(self) -> type[Any] | None:
        """What holds the cells, or None if they are text. A narrow type loses no digit."""
        return _DTYPES.get(self)


_OTHER_NAMES = {"DOUBLE": "FP64", "INT": "INT64", "UNKNOWN": "STRING"}
_DTYPES = {
    CellType.BOOLEAN: np.bool_,
    CellType.INT32: np.int64,
    CellType.INT64: np.int64,
    CellType.FP32: np.float64,
    CellType.FP64: np.float64,
}


@dataclass(frozen=True, eq=False)
class Column:
    """Cells of one type. Make one with `of_numbers`, `of_codes` or `of_cells`.

    Text is held as `values` that index `words`, with -1 at a gap, so that work on it is done once
    a word. Words may repeat or go unused. Numbers are held as `values` that are zero at a gap.
    """

    type: CellType
    values: Dense
    words: Dense | None = None
    _gaps: Dense | None = None

    @staticmethod
    def of_numbers(type: CellType, values: Dense, gaps: Dense | None = None) -> Column:
        if gaps is None or not gaps.any():
            return Column(type, np.asarray(values, type.dtype))
        return Column(type, np.asarray(np.where(gaps, 0, values), type.dtype), None, gaps)

    @staticmethod
    def of_codes(
        codes: Dense, words: Sequence[str] | Dense, type: CellType = CellType.STRING
    ) -> Column:
        if not isinstance(words, np.ndarray) or words.dtype != WORD:
            try:
                words = np.array(words, WORD)
            except UnicodeError as error:
                raise Fault("a frame cannot hold half of a UTF-16 surrogate pair") from error
        return Column(type, np.asarray(codes, np.int32), words)

    @staticmethod
    def of_cells(cells: Iterable[Cell], type: CellType = CellType.STRING) -> Column:
        """From Python values that are of the type already, with None at a gap."""
        if type.dtype is None:
            code_of: dict[Any, int] = {None: -1}
            codes = [code_of.setdefault(cell, len(code_of) - 1) for cell in cells]
            return Column.of_codes(np.array(codes, np.int32), list(code_of)[1:], type)
        cells = list(cells)
        values = np.array([0 if cell is None else cell for cell in cells], type.dtype)
        return Column.of_numbers(type, values, np.array([cell is None for cell in cells], bool))

    @staticmethod
    def joined(parts: Sequence[Column]) -> Column:
        """Columns of one type, one under another."""
        first = parts[0]
        if len(parts) == 1:
            return first
        if all(part.words is first.words for part in parts):
            values = np.concatenate([part.values for part in parts])
            if first.words is not None:
                return replace(first, values=values)
            return Column.of_numbers(first.type, values, np.concatenate([p.gaps for p in parts]))
        codes, words, count = [], [], 0
        for part_codes, part_words in (part.coded() for part in parts):
            codes.append(np.where(part_codes < 0, -1, part_codes + count))
            words.append(part_words)
            count += len(part_words)
        return Column(first.type, np.concatenate(codes), np.concatenate(words))

    def __len__(self) -> int:
        return len(self.values)

    @property
    def gaps(self) -> Dense:
        """For each row, whether it has no cell."""
        if self.words is not None:
            return self.values < 0
        return np.zeros(len(self), bool) if self._gaps is None else self._gaps

    @property
    def missing(self) -> Dense:
        """For each row, whether it has a gap, empty text or the number NaN."""
        if self.words is None:
            return self.gaps | np.isnan(self.values)
        codes, words = self.coded()
        return np.append(words == "", True)[codes]

    def cell(self, row: int) -> Cell:
        value = self.values.item(row)
        if self.words is not None:
            return None if value < 0 else self.words[value]
        return None if self._gaps is not None and self._gaps[row] else value

    def cells(self) -> list[Any]:
        """Every cell as a Python value, with None at a gap."""
        if self.words is not None:
            codes, words = self.coded()
            return np.array([*words.tolist(), None], object)[codes].tolist()
        if self._gaps is None:
            return self.values.tolist()
        cells = self.values.astype(object)
        cells[self._gaps] = None
        return cells.tolist()

    def narrow_values(self) -> Dense:
        """A copy of the numbers, in 32 bits if the type says so and that loses no digit."""
        narrow = {CellType.INT32: np.int32, CellType.FP32: np.float32}.get(self.type)
        with np.errstate(over="ignore"):
            values = self.values.astype(narrow or self.values.dtype)
        return values if np.array_equal(values, self.values, equal_nan=True) else self.values.copy()

    def coded(self) -> tuple[Dense, Dense]:
        """The codes and the words of text, without the words that no row uses."""
        assert self.words is not None
        if len(self) * 16 < len(self.words):
            used = np.unique(self.values[self.values >= 0])
            codes = np.where(self.values < 0, -1, np.searchsorted(used, self.values))
            return codes.astype(np.int32), self.words[used]
        is_used = np.zeros(len(self.words) + 1, bool)
        is_used[self.values] = True
        if is_used[:-1].all():
            return self.values, self.words
        new_code = np.cumsum(is_used, dtype=np.int32) - 1
        new_code[-1] = -1
        return new_code[self.values], self.words[is_used[:-1]]

    def take(self, rows: slice | Dense) -> Column:
        gaps = None if self._gaps is None else self._gaps[rows]
        return Column(self.type, self.values[rows], self.words, gaps)

    def spread(self, codes: Dense) -> Column:
        """For each code the cell at that row, and a gap for -1."""
        cells = self if len(self) else Column.of_cells([None], self.type)
        return cells.take(codes).without(codes < 0)

    def without(self, dropped: Dense) -> Column:
        """With a gap wherever `dropped` is true."""
        if self.words is not None:
            return replace(self, values=np.where(dropped, -1, self.values))
        return Column.of_numbers(self.type, self.values, self.gaps | dropped)

    def patched(self, rows: slice | Dense, patch: Column) -> Column:
        """With the cells of `patch`, which has the same type, at `rows`."""
        # The joined arrays are new, so they may be written.
        both = Column.joined([self, patch])
        for array in (both.values, both._gaps):
            if array is not None:
                array[: len(self)][rows] = array[len(self) :]
        return both.take(slice(len(self)))


class Learnt(NamedTuple):
    """What a column of transform metadata carries beside its cells."""

    distinct: int = -1
    imputed: str | None = None


def indexer(rows: Rows) -> slice | Dense:
    return slice(rows.start, rows.stop) if isinstance(rows, range) else rows


def default_names(count: int) -> tuple[str, ...]:
    return tuple(f"C{number}" for number in range(1, count + 1))


class Frame:
    """Columns of one length. It never changes: `with_cells` gives another frame.

    `rows` is needed only where there is no column.
    """

    dml_kind: ClassVar[Kind] = Kind.FRAME
    __slots__ = ("__weakref__", "_content", "learnt", "names", "shape", "types")

    def __init__(
        self,
        columns: Iterable[Column],
        names: Iterable[str] | None = None,
        learnt: Iterable[Learnt] | None = None,
        rows: int = 0,
    ) -> None:
        columns = tuple(columns)
        self.shape: Shape = (len(columns[0]) if columns else rows, len(columns))
        self.types = tuple(column.type for column in columns)
        self.names = default_names(len(columns)) if names is None else tuple(names)
        self.learnt = (Learnt(),) * len(columns) if learnt is None else tuple(learnt)
        # One attribute, so that another thread never sees the columns without their edits.
        self._content: tuple[tuple[Column, ...], dict[Shape, Cell]] = (columns, {})
        assert len(self.names) == len(self.learnt) == len(columns)
        assert all(len(column) == self.shape[0] for column in columns)

    @property
    def columns(self) -> tuple[Column, ...]:
        columns, edits = self._content
        if edits:
            columns = _edited(columns, edits)
            self._content = (columns, {})
        return columns

    @property
    def has_default_names(self) -> bool:
        return self.names[:1] in ((), ("C1",)) and self.names == default_names(self.shape[1])

    def cell(self, row: int, col: int) -> Cell:
        """One cell, counted from 0."""
        columns, edits = self._content
        return edits[row, col] if (row, col) in edits else columns[col].cell(row)

    @staticmethod
    def of_row(texts: Iterable[str]) -> Frame:
        return Frame([Column.of_cells([text]) for text in texts], rows=1)

    def with_columns(self, columns: Iterable[Column]) -> Frame:
        return Frame(columns, self.names, self.learnt, self.shape[0])

    def with_cells(self, cells: Mapping[Shape, Cell]) -> Frame:
        """With a few cells, which are of their columns' types already, assigned."""
        columns, edits = self._content
        edits = {**edits, **cells}
        if len(edits) >= _MOST_EDITS:
            return self.with_columns(_edited(columns, edits))
        made = object.__new__(Frame)
        made.shape, made.types = self.shape, self.types
        made.names, made.learnt = self.names, self.learnt
        made._content = (columns, edits)
        return made

    def part(self, rows: Rows, cols: Sequence[int]) -> Frame:
        """Some rows of some columns, counted from 0. Default names start again at C1."""
        if self._content[1] and len(rows) <= FEW_ROWS:
            made = [
                Column.of_cells([self.cell(row, col) for row in rows], self.types[col])
                for col in cols
            ]
        else:
            columns = self.columns
            made = [columns[col].take(indexer(rows)) for col in cols]
        names = None if self.has_default_names else [self.names[col] for col in cols]
        return Frame(made, names, [self.learnt[col] for col in cols], len(rows))


def _edited(columns: tuple[Column, ...], edits: Mapping[Shape, Cell]) -> tuple[Column, ...]:
    by_column: dict[int, dict[int, Cell]] = {}
    for (row, col), cell in edits.items():
        by_column.setdefault(col, {})[row] = cell
    made = list(columns)
    for col, cells in by_column.items():
        patch = Column.of_cells(cells.values(), made[col].type)
        made[col] = made[col].patched(np.array(list(cells)), patch)
    return tuple(made)
