"""The format `parquet`. Importing this imports pyarrow."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...lang.errors import Fault
from ..frames.arrow import arrow_from_frame, frame_from_arrow
from ..frames.casts import column_numbers, convert_named
from ..frames.frame import CellType, Frame, Learnt, default_names
from ..sparsity import dense
from ..values import Matrix, Value
from .assembly import RowStack
from .lines import row_ranges
from .options import Options
from .pieces import Place, Readers
from .source import Part, Source
from .tensors import tell_if_rounded

# Under this key, a frame's file keeps what Parquet's own schema cannot say of each column.
_COLUMNS_KEY = b"dmlrt.columns"
_BUFFER_BYTES = 2**16
#: Files of this format cannot be joined, so a matrix in pieces becomes a folder of them.
PIECES_STAY_APART = True


def read(source: Source) -> Value:
    return _value_of(source, [_table(part) for part in source.parts])


def _value_of(source: Source, tables: list[Any]) -> Value:
    try:
        table = pa.concat_tables(tables)
        frame = _as_written(frame_from_arrow(table), table.schema.metadata or {})
    except Fault as fault:
        raise source.fault(fault.message, fault.help) from None
    except (pa.ArrowException, ValueError, TypeError, OverflowError, RecursionError) as error:
        raise source.fault(f"the file is damaged, or its parts differ: {error}") from None
    data_type = source.options.data_type
    if data_type == "frame" or (not data_type and _COLUMNS_KEY in (table.schema.metadata or {})):
        return frame
    if not data_type and any(type.dtype is None for type in frame.types):
        source.tell("kind", "the table has text, so it is read as a frame; see `data_type`")
        return frame
    return _matrix(source, frame)


@contextmanager
def _opened(part: Part, buffer_size: int = 0) -> Iterator[Any]:
    with part.open() as stream:
        try:
            yield pq.ParquetFile(
                stream, pre_buffer=False, buffer_size=buffer_size, page_checksum_verification=True
            )
        except (pa.ArrowException, OSError, ValueError) as error:
            raise part.fault(f"the file is not Parquet, or is damaged: {error}") from None


def _table(part: Part) -> Any:
    with _opened(part) as file:
        table = file.read(use_threads=False)
        table.validate(full=True)
    return table


def read_in_pieces(source: Source, readers: Readers) -> Matrix | None:
    heights, schemas = [], []
    for part in source.parts:
        with _opened(part) as file:
            heights.append(file.metadata.num_rows)
            schemas.append(file.schema_arrow)
    schema = schemas[0]
    if any(other != schema for other in schemas):
        return None
    outline = _value_of(replace(source, told={}, is_silent=True), [schema.empty_table()])
    nbytes = sum(heights) * outline.shape[1] * source.session.dtype.itemsize
    if isinstance(outline, Frame) or not (spans := readers.spans(sum(heights), nbytes)):
        return None
    step = spans[0][1]
    pieces = [
        (place, top, min(top + step, height))
        for place, height in enumerate(heights)
        for top in range(0, height, step)
    ]
    return readers.read(_read_piece, pieces)[0]


def _read_piece(source: Source, piece: tuple[int, int, int]) -> tuple[Matrix, None]:
    """A group of rows may be far larger than a piece, so what lies above that is passed over."""
    (place, top, bottom), batches, end = piece, [], 0
    with _opened(source.parts[place], _BUFFER_BYTES) as file:
        for group in range(file.num_row_groups):
            start, end = end, end + file.metadata.row_group(group).num_rows
            if end <= top or start >= bottom:
                continue
            for batch in file.iter_batches(bottom - top, [group], use_threads=False):
                if start + len(batch) > top:
                    batches.append(batch[max(0, top - start) : bottom - start])
                if (start := start + len(batch)) >= bottom:
                    break
        table = pa.Table.from_batches(batches)
        table.validate(full=True)
    return _value_of(source, [table]), None


def _as_written(frame: Frame, metadata: dict[bytes, bytes]) -> Frame:
    if _COLUMNS_KEY not in metadata:
        return frame
    columns, learnt = [], []
    for name, column, (type, distinct, imputed) in zip(
        frame.names, frame.columns, json.loads(metadata[_COLUMNS_KEY]), strict=True
    ):
        columns.append(convert_named(column, CellType(type), name))
        learnt.append(Learnt(int(distinct), None if imputed is None else str(imputed)))
    return Frame(columns, frame.names, learnt, frame.shape[0])


def _matrix(source: Source, frame: Frame) -> Matrix:
    stack = RowStack(source, frame.shape[1])
    for column in frame.columns:
        tell_if_rounded(source, column.values)
    try:
        columns = [
            column_numbers(c, name) for c, name in zip(frame.columns, frame.names, strict=True)
        ]
    except Fault as fault:
        raise source.fault(fault.message, 'read text with data_type="frame"') from None
    for run in row_ranges(*frame.shape) if columns else ():
        stack.add(np.column_stack([column[run] for column in columns]))
    return stack.matrix(frame.shape)


def write_piece(X: Matrix, place: Place, stream: BinaryIO, options: Options) -> dict[str, Any]:
    return write(X, stream, options)


def write(value: Value, stream: BinaryIO, options: Options) -> dict[str, Any]:
    if value.shape[0] and not value.shape[1]:
        raise Fault("a Parquet table cannot have rows but no column")
    if isinstance(value, Frame):
        notes = [(type, *learnt) for type, learnt in zip(value.types, value.learnt, strict=True)]
        table = arrow_from_frame(value).replace_schema_metadata({_COLUMNS_KEY: json.dumps(notes)})
    else:
        table = pa.table(list(dense(value).T), names=default_names(value.shape[1]))
    pq.write_table(table, stream, write_page_checksum=True)
    return {}
