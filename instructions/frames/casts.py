"""Cells and columns from one type to another. A cell that does not fit is refused, not cut."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from typing import Any, TypeAlias

import numpy as np

from ...lang.errors import Fault
from ..plain_numbers import plain_numbers
from ..spelling import double_text, parse_double
from ..values import Dense
from .frame import WORD, Cell, CellType, Column

Warn: TypeAlias = Callable[[str], None]

TRUTHS = {"true": True, "t": True, "false": False, "f": False}
#: Where a number is wanted, these can only mean that it is missing.
MISSING_WORDS = frozenset(
    spelling
    for word in ("na", "n/a", "n.a.", "#n/a", "<na>", "null", "none", "?", "\\n")
    for spelling in (word, word.upper(), word.title())
)
# The types of whole numbers, narrowest first, each with its least value and the first beyond it.
_RANGES = {
    CellType.BOOLEAN: (0, 2),
    CellType.INT32: (-(2**31), 2**31),
    CellType.INT64: (-(2**63), 2**63),
}
_NUMBER_TYPES = (*_RANGES, CellType.FP32, CellType.FP64)
_HEX = {
    CellType.HASH32: re.compile("[0-9a-fA-F]{1,8}"),
    CellType.HASH64: re.compile("[0-9a-fA-F]{1,16}"),
}
_WHOLE = re.compile(r"\s*([+-]?[0-9]{1,30})(\.0*)?\s*")
# Words are converted in batches, which bounds the memory that this takes.
_BATCH = 16384


class BadCell(Fault):
    """A cell that cannot have the type asked for. `row` counts from 0."""

    def __init__(self, cell: Cell, type: CellType, row: int = 0) -> None:
        self.row = row
        self.shown = quoted(cell_text(cell, CellType.FP64) or "")
        self.wanted = "a number" if type in (CellType.FP32, CellType.FP64) else f"of type {type}"
        super().__init__(f"{self.shown} is not {self.wanted}")

    def in_column(self, name: str, help: str | None = None) -> Fault:
        place = f"row {self.row + 1} of column '{name}'"
        return Fault(f"{self.shown} in {place} is not {self.wanted}", help)


def quoted(text: str) -> str:
    return f"'{text if len(text) <= 60 else text[:57] + '...'}'"


def float_text(value: float) -> str:
    """As Java spells a number of 32 bits."""
    with np.errstate(over="ignore"):
        return double_text(float(str(np.float32(value))))


def cell_text(cell: Cell, type: CellType) -> str | None:
    """A cell of a column of this type as Java spells it: `true`, `1.0E10`."""
    if isinstance(cell, bool):
        return "true" if cell else "false"
    if isinstance(cell, float):
        is_narrow = type is CellType.FP32 and abs(cell) < 1e38 and float(np.float32(cell)) == cell
        return float_text(cell) if is_narrow else double_text(cell)
    return None if cell is None else str(cell)


def word_number(word: str) -> float | None:
    """The number that a word stands for: also `true`, `false`, `inf` and `nan`."""
    number = parse_double(word)
    if number is not None:
        return number
    word = word.strip().lower()
    if word in ("true", "false"):
        return float(word == "true")
    return float(word) if re.fullmatch("[+-]?(inf|infinity|nan)", word) else None


def convert_cell(cell: Cell, source: CellType, target: CellType) -> Cell:
    """One cell in another type. Blank text is a gap among numbers, and so is NaN among integers."""
    if cell is None or source is target:
        return cell
    if target.dtype is None:
        text = cell_text(cell, source) or ""
        if target is CellType.STRING:
            return text
        if text and not (_HEX[target].fullmatch(text) if target in _HEX else len(text) == 1):
            raise BadCell(cell, target)
        return text or None
    if isinstance(cell, str) and not cell.strip():
        return None
    number = _read(cell, source, target) if isinstance(cell, str) else cell
    if number is None:
        raise BadCell(cell, target)
    if target.dtype is np.float64:
        return float(number)
    if number != number:
        return None
    if not (_RANGES[target][0] <= number < _RANGES[target][1] and number == int(number)):
        raise BadCell(cell, target)
    return bool(number) if target is CellType.BOOLEAN else int(number)


def _read(word: str, source: CellType, target: CellType) -> float | None:
    if source in _HEX:
        return int(word, 16)
    if source is CellType.CHARACTER:
        return ord(word)
    if target is CellType.BOOLEAN and word.strip().lower() in TRUTHS:
        return TRUTHS[word.strip().lower()]
    if target in _RANGES and (whole := _WHOLE.fullmatch(word)):
        return int(whole[1])
    return word_number(word)


def convert(column: Column, target: CellType) -> Column:
    """A column in another type, as by `convert_cell`. Raises `BadCell` for the first bad row."""
    source = column.type
    if source is target:
        return column
    if column.words is not None and target is CellType.STRING:
        return Column(target, column.values, column.words)
    if column.words is None and target.dtype is not None:
        return _numbers_as(column, target)
    codes, items = distinct_items(column)
    batches = []
    for start in range(0, max(len(items), 1), _BATCH):
        try:
            batches.append(_batch_as(items[start : start + _BATCH], source, target))
        except BadCell:
            raise _first_bad_cell(codes, items, start, source, target) from None
    return Column.joined(batches).spread(codes)


def distinct_items(column: Column) -> tuple[Dense, Dense]:
    """Codes, with -1 at a gap, and the words or numbers that they index. Words may repeat."""
    if column.words is not None:
        return column.coded()
    gaps, values = column.gaps, column.values
    # Bits tell 0.0 from -0.0, as their texts do.
    keys = values.view(np.int64) if values.dtype == np.float64 else values
    items, inverse = np.unique(keys[~gaps], return_inverse=True)
    codes = np.full(len(column), -1, np.int32)
    codes[~gaps] = inverse
    return codes, items.view(values.dtype)


def map_cells(column: Column, function: Callable[[Any], Cell], type: CellType) -> Column:
    """`function` of each cell that is no gap, called once a word or a distinct number."""
    codes, items = distinct_items(column)
    return Column.of_cells(map(function, items.tolist()), type).spread(codes)


def _batch_as(items: Dense, source: CellType, target: CellType) -> Column:
    if source is CellType.STRING and target.dtype is not None:
        values = plain_numbers(items)
        # Beyond 53 bits a double has lost digits of a whole number.
        if values is not None and (target not in _RANGES or np.abs(values).max() < 2**53):
            return _numbers_as(Column(CellType.FP64, values), target)
    cells = [convert_cell(item, source, target) for item in items.tolist()]
    if target is CellType.STRING:
        return Column.of_codes(np.arange(len(cells)), np.array(cells, WORD))
    return Column.of_cells(cells, target)


def _first_bad_cell(
    codes: Dense, items: Dense, first_suspect: int, source: CellType, target: CellType
) -> BadCell:
    seen = set()
    rows = np.flatnonzero(codes >= first_suspect)
    for row, code in zip(rows.tolist(), codes[rows].tolist(), strict=True):
        if code not in seen:
            seen.add(code)
            try:
                convert_cell(items.item(code), source, target)
            except BadCell:
                return BadCell(items.item(code), target, row)
    raise AssertionError("every cell converts")


def _numbers_as(column: Column, target: CellType) -> Column:
    values, gaps = column.values, column.gaps
    if target in _RANGES:
        gaps = gaps | np.isnan(values)
        if (bad := ~(gaps | _within(values, target))).any():
            row = int(bad.argmax())
            raise BadCell(values.item(row), target, row)
    return Column.of_numbers(target, values, gaps)


def _within(values: Dense, type: CellType) -> Dense:
    if values.dtype == np.bool_:
        return np.ones(len(values), bool)
    least, beyond = _RANGES[type]
    inside = (values >= least) & (values < beyond)
    return inside & (values == np.floor(values)) if values.dtype.kind == "f" else inside


def without_words(column: Column, words: Collection[str]) -> Column:
    """A column of text with a gap for each of some words."""
    assert column.words is not None
    is_gap = np.zeros(len(column.words) + 1, bool)
    for word in words:
        is_gap[:-1] |= column.words == np.array([word], WORD)
    return column.without(is_gap[column.values]) if is_gap.any() else column


def convert_named(
    column: Column, target: CellType, name: str, help: str | None = None, warn: Warn | None = None
) -> Column:
    """As `convert`, with a fault that names the column. With `warn`, words such as NA become gaps
    among numbers, which it is told."""
    try:
        return convert(column, target)
    except BadCell as bad:
        if not (warn and target.dtype and column.cell(bad.row) in MISSING_WORDS):
            raise bad.in_column(name, help) from None
    numbers = convert_named(without_words(column, MISSING_WORDS), target, name, help)
    warn("words such as NA and null in a frame are taken for missing numbers")
    return numbers


def column_numbers(
    column: Column, name: str, help: str | None = None, warn: Warn | None = None
) -> Dense:
    """The cells as doubles, with NaN at a gap. They may share memory with the column."""
    numbers = convert_named(column, CellType.FP64, name, help, warn)
    gaps = numbers.gaps
    return np.where(gaps, np.nan, numbers.values) if gaps.any() else numbers.values


def narrowest_type(values: Dense) -> CellType:
    """The first type that prints all these numbers as they are."""
    if not len(values):
        return CellType.FP64
    if _within(values[:64], CellType.INT64).all():
        for type in _RANGES:
            if _within(values, type).all():
                return type
    if values.dtype == np.float32:
        return CellType.FP32
    start = 0
    while start < len(values):
        # Spelling numbers is slow, and a column that needs 64 bits nearly always shows it early.
        batch = np.unique(values[start : 8 * start + 64])
        with np.errstate(over="ignore"):
            respelt = batch.astype(np.float32).astype(str).astype(np.float64)
        if not np.array_equal(respelt, batch, equal_nan=True):
            return CellType.FP64
        start = 8 * start + 64
    return CellType.FP32


def common_type(*types: CellType) -> CellType:
    """The narrowest type that holds cells of all these."""
    if len(set(types)) == 1:
        return types[0]
    if not set(types) <= set(_NUMBER_TYPES):
        return CellType.HASH64 if set(types) == set(_HEX) else CellType.STRING
    widest = max(types, key=_NUMBER_TYPES.index)
    return CellType.FP64 if widest is CellType.FP32 and CellType.INT64 in types else widest
