"""Frames to Arrow tables and back. Import it late: it imports pyarrow."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...lang.errors import Fault
from ..values import Dense
from .frame import WORD, CellType, Column, Frame

# Words become Python strings in batches, which bounds the memory that this takes.
_BATCH = 65536


def frame_from_arrow(table: Any) -> Frame:
    """From a table or a record batch."""
    columns = []
    for name, array in zip(table.column_names, table.columns, strict=True):
        try:
            columns.append(column_from_arrow(array))
        except pa.ArrowException as error:
            raise Fault(
                f"a frame cannot hold the column '{name}', of type {array.type}: {error}",
                "a column holds numbers, booleans, text or dates",
            ) from None
    return Frame(columns, table.column_names, rows=table.num_rows)


def column_from_arrow(array: Any) -> Column:
    """From an array or a chunked array. Dates, times and decimals become text."""
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if pa.types.is_dictionary(array.type) and _number_type(array.type.value_type):
        array = array.dictionary_decode()
    if type := _number_type(array.type):
        gaps = _numpy(array.is_null()) if array.null_count else None
        wide = array.cast(pa.from_numpy_dtype(type.dtype))
        if gaps is not None:
            wide = wide.fill_null(pa.scalar(0).cast(wide.type))
        return Column.of_numbers(type, _numpy(wide), gaps)
    if not pa.types.is_dictionary(array.type):
        array = array.cast(pa.large_string()).dictionary_encode()
    words = array.dictionary.cast(pa.large_string())
    codes = _numpy(array.indices.cast(pa.int32()).fill_null(-1))
    if words.null_count:
        codes = np.where(np.append(_numpy(words.is_null()), True)[codes], -1, codes)
    return Column.of_codes(codes, _words(words.fill_null("")))


def arrow_from_frame(frame: Frame) -> Any:
    arrays = [_arrow_from_column(column) for column in frame.columns]
    return pa.Table.from_arrays(arrays, names=list(frame.names))


def _arrow_from_column(column: Column) -> Any:
    if column.words is None:
        return pa.array(column.narrow_values(), mask=column.gaps)
    codes, words = column.coded()
    return pc.take(pa.array(words.tolist(), pa.string()), pa.array(codes, mask=codes < 0))


def _number_type(arrow_type: Any) -> CellType | None:
    if pa.types.is_boolean(arrow_type):
        return CellType.BOOLEAN
    if pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type):
        kind = "f" if pa.types.is_floating(arrow_type) else str(arrow_type)[0]  # "i" or "u"
        return CellType.holding(np.dtype(f"{kind}{arrow_type.bit_width // 8}"))
    return None


def _numpy(array: Any) -> Dense:
    return array.to_numpy(zero_copy_only=False)


def _words(texts: Any) -> Dense:
    words = np.empty(len(texts), WORD)
    for start in range(0, len(texts), _BATCH):
        words[start : start + _BATCH] = _numpy(texts.slice(start, _BATCH))
    return words
