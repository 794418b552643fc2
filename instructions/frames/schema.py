"""The types that cells of text look like, and repairs of cells that look out of place."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from ..plain_numbers import plain_numbers
from ..values import Dense
from .assignment import patched
from .casts import common_type, convert, narrowest_type
from .frame import CellType, Column, Frame

_TRUTH = re.compile(r"[tf]|true|false|[01](\.0+)?", re.IGNORECASE)
_WHOLE = re.compile(r"[+-]?[0-9]+(\.0+)?|true|false", re.IGNORECASE)
_NUMERAL = re.compile(
    r"[+-]?(([0-9]++\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity)|nan", re.IGNORECASE | re.ASCII
)
_HEX = re.compile("[0-9a-f]{4,16}")


def _type_of_numerals(words: Dense, values: Dense) -> CellType:
    has_exponent = (np.strings.find(words, "e") >= 0) | (np.strings.find(words, "E") >= 0)
    is_whole = (values == np.floor(values)) & np.isfinite(values) & ~has_exponent
    whole_type = narrowest_type(np.append(values[is_whole], 0))
    if is_whole.all():
        return CellType.FP64 if whole_type is CellType.FP32 else whole_type
    # The bounds are those by which SystemDS tells the two widths apart.
    lengths = np.strings.str_len(words)
    is_long = (lengths - (values < 0) > 7) & ~is_whole & np.isfinite(values)
    long = values[is_long]
    if (lengths[is_long] >= 13).any() or ((long < 1e-5) | (long >= 1e4)).any():
        return CellType.FP64
    return common_type(whole_type, narrowest_type(np.append(long, 0.5)))


def _type_of_words(words: Dense) -> CellType:
    """The narrowest type to which all the words convert."""
    values = plain_numbers(words)
    if values is None and all(map(_NUMERAL.fullmatch, words)):
        values = words.astype(np.float64)
    if values is not None:
        return _type_of_numerals(words, values)
    if all(map(_TRUTH.fullmatch, words)):
        return CellType.BOOLEAN
    longest = np.strings.str_len(words).max()
    if longest == 1:
        return CellType.CHARACTER
    if all(map(_HEX.fullmatch, words)):
        return CellType.HASH32 if longest <= 8 else CellType.HASH64
    return CellType.STRING


def detected_type(column: Column) -> str:
    """The name of the narrowest type for a column, and `·n` after it if there are gaps."""
    type, gaps = column.type, column.gaps
    if type is CellType.STRING:
        gaps = column.missing
        if gaps.all():
            return "UNKNOWN·n"
        type = _type_of_words(column.without(gaps).coded()[1])
    elif type is CellType.FP64:
        type = narrowest_type(column.values)
    return f"{type}·n" if gaps.any() and type is not CellType.STRING else type.value


def _looks_like(word: str, type: CellType) -> bool:
    if type is CellType.STRING:
        return not _NUMERAL.fullmatch(word)
    if type is CellType.CHARACTER:
        return len(word) == 1
    if type.dtype is np.float64:
        return bool(_NUMERAL.fullmatch(word) or _WHOLE.fullmatch(word))
    pattern = _TRUTH if type is CellType.BOOLEAN else _WHOLE if type.dtype else _HEX
    return bool(pattern.fullmatch(word))


def looks_like(column: Column, type: CellType) -> Dense:
    """For each row, whether its cell could be of the type, of any width. A gap could."""
    codes, words = convert(column, CellType.STRING).coded()
    fits = (_looks_like(word.strip().strip('"'), type) for word in words.tolist())
    return np.array([*fits, True])[codes]


def swap_misplaced(frame: Frame, types: Sequence[CellType]) -> Frame:
    """Swap two cells of a row wherever one is out of place and both are in place afterwards."""
    columns = list(frame.columns)
    # Two cells that are both out of place are the better pair, so those go first.
    for both_misplaced in (True, False):
        for here in range(len(columns)):
            misplaced = np.flatnonzero(~looks_like(columns[here], types[here]))
            for there in range(len(columns)):
                if there == here or not len(misplaced):
                    continue
                ours, theirs = columns[here].take(misplaced), columns[there].take(misplaced)
                swaps = looks_like(ours, types[there]) & looks_like(theirs, types[here])
                swaps &= looks_like(theirs, types[there]) != both_misplaced
                rows, misplaced = misplaced[swaps], misplaced[~swaps]
                if len(rows):
                    for col, patch in ((here, theirs), (there, ours)):
                        name = frame.names[col]
                        columns[col] = patched(columns[col], rows, patch.take(swaps), name)
    return frame.with_columns(columns)
