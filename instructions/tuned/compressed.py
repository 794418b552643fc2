"""What the kernels on compressed rows share."""

from __future__ import annotations

import numpy as np

from ..allocation import LONGEST_SIDE
from ..native.functions import native
from ..native.language import Array
from ..values import Dense, Sparse


def arrays_of(S: Sparse) -> tuple[Dense, Dense, Dense]:
    """The values, their columns, and where each row starts among them."""
    contiguous = np.ascontiguousarray
    return contiguous(S.data), contiguous(S.indices), contiguous(S.indptr)


def starts_from(counts: Dense) -> Dense:
    """Where rows start, in the narrowest type that SciPy takes, from 0 and each row's count."""
    starts = np.cumsum(counts, dtype=np.int64)
    return starts.astype(np.int32) if starts[-1] <= LONGEST_SIDE else starts


@native
def _row_at(work: int, rows: int, starts: Array) -> int:
    low, high = 0, rows
    while low < high:
        middle = (low + high) // 2
        if starts[middle] + middle < work:
            low = middle + 1
        else:
            high = middle
    return low


@native
def row_share(part: int, parts: int, rows: int, starts: Array) -> tuple[int, int]:
    """A part's rows. Parts have about equally many rows and stored cells together."""
    work = starts[rows] + rows
    first = _row_at(work * part // parts, rows, starts)
    return first, _row_at(work * (part + 1) // parts, rows, starts)
