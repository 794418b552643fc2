"""Java's hashes, on which SystemDS's hashed features and some of its orders depend."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..frames.frame import CellType
from ..values import Dense

_BATCH = 16384
_FIRST_CAPACITY = 16
# A table doubles when it is more than three quarters full.
_FULL_AT = _FIRST_CAPACITY * 3 // 4 << np.arange(32, dtype=np.int64)


def hash_codes(words: Sequence[str]) -> Dense:
    """`String.hashCode` of each word."""
    codes = np.empty(len(words), np.int64)
    for start in range(0, len(words), _BATCH):
        codes[start : start + _BATCH] = _batch_hashes(words[start : start + _BATCH])
    return codes


def _batch_hashes(words: Sequence[str]) -> Dense:
    # The sum of the UTF-16 units, each times 31 to the number of units after it, in 32 bits.
    encoded = [word.encode("utf-16-le", "surrogatepass") for word in words]
    units = np.frombuffer(b"".join(encoded), "<u2")
    lengths = np.fromiter(map(len, encoded), np.int64, len(encoded)) // 2
    ends = np.cumsum(lengths)
    powers = np.cumprod(np.append(1, np.full(lengths.max(), 31)), dtype=np.uint32)
    terms = units * powers[np.repeat(ends, lengths) - np.arange(1, len(units) + 1)]
    totals = np.cumsum(np.append(0, terms), dtype=np.uint32)
    return (totals[ends] - totals[ends - lengths]).view(np.int32)


def number_hashes(values: Dense, type: CellType) -> Dense:
    """`hashCode` of each number in the box of its type. A boolean counts as 0 or 1."""
    if type is CellType.FP32:
        return values.astype(np.float32).view(np.int32)
    if type not in (CellType.INT64, CellType.FP64):
        return values.astype(np.int32)
    bits = values.view(np.uint64)
    return (bits ^ bits >> 32).astype(np.int32)


def hash_table_order(words: Sequence[str]) -> list[str]:
    """Distinct words by their buckets in a `HashMap` that holds just them."""
    return [words[at] for at in np.argsort(buckets(hash_codes(words), len(words)), kind="stable")]


def buckets(codes: Dense, most_entries: Dense | int) -> Dense:
    """Where a `HashMap` that has held `most_entries` keeps each hash code."""
    capacity = _FIRST_CAPACITY << np.searchsorted(_FULL_AT, most_entries)
    codes = codes.astype(np.int64) & 0xFFFFFFFF
    return (codes ^ codes >> 16) % capacity
