"""A block of numbers in CSV, parsed by Arrow. Import it late: it imports pyarrow."""

from __future__ import annotations

import codecs
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ...values import Dense
from .records import Dialect

_LONGEST_BLOCK = 2**30


def numbers(
    data: bytes, dialect: Dialect, width: int, nulls: Collection[str]
) -> tuple[Dense, bool] | None:
    """The cells, with NaN for the words in `nulls`, and whether there was such a word. None unless
    they are certain to be those of `records.py`."""
    # Arrow skips a byte order mark in any block, and takes C's `nan(123)` for a number.
    if data.startswith(codecs.BOM_UTF8) or b"(" in data or len(data) > _LONGEST_BLOCK:
        return None
    batch = _parse(data, dialect, width, nulls) if dialect.is_plain(data) else None
    if batch is None:
        return None
    cells = np.asarray(batch.to_tensor(null_to_nan=True, row_major=True))
    return cells, any(column.null_count for column in batch.columns)


def _parse(data: bytes, dialect: Dialect, width: int, nulls: Collection[str]) -> Any:
    names = [str(col) for col in range(width)]
    # Arrow's threads may let go of their input late, and must not need Python for that at exit.
    copy = pa.allocate_buffer(len(data))
    memoryview(copy).cast("B")[:] = data
    try:
        table = pyarrow.csv.read_csv(
            copy,
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=len(data) + 1
            ),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.letter,
                newlines_in_values=b'"' in data,
                ignore_empty_lines=width > 1,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.float64()), null_values=list(nulls)
            ),
        )
    except pa.ArrowInvalid:
        return None
    return table.combine_chunks().to_batches()[0] if table.num_rows else None
