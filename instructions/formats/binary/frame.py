"""A frame as SystemDS's binary blocks.

A key is the block's first row, from 1. A value is its size, whether it is plain, and for each
column its type, its name and transform metadata unless the block is plain, and a tagged array.
"""

from __future__ import annotations

import struct
from enum import IntEnum
from typing import BinaryIO

import numpy as np

from ...frames.frame import CellType, Column, Frame, Learnt, default_names
from ...values import Dense
from ..assembly import require_plausible
from ..source import Source
from .sequence_file import Classes, Cursor, Writer, java_text, records

CLASSES = Classes(
    b"org.apache.hadoop.io.LongWritable", b"org.apache.sysds.runtime.frame.data.FrameBlock"
)

_BLOCK_ROWS = 1000


class _Tag(IntEnum):
    STRING = 0
    BOOLEAN = 1
    BITS = 2
    INT32 = 3
    INT64 = 4
    FP32 = 5
    FP64 = 6
    CHARACTER = 7
    RAGGED = 8
    NULLABLE = 9
    DICTIONARY = 10
    HASH64 = 11
    HASH32 = 12


# A type's number in a file, and how its arrays hold a cell. Their tag has the type's name.
_TYPES = {
    CellType.FP32: (3, ">f4"),
    CellType.FP64: (4, ">f8"),
    CellType.INT32: (5, ">i4"),
    CellType.INT64: (6, ">i8"),
    CellType.BOOLEAN: (7, "u1"),
    CellType.STRING: (8, ""),
    CellType.HASH64: (10, ">u8"),
    CellType.HASH32: (11, ">u4"),
    CellType.CHARACTER: (12, ">u2"),
}
_TYPE_OF_NUMBER = {number: type for type, (number, _) in _TYPES.items()}


def read(source: Source) -> Frame:
    blocks = [_block(source, c) for part in source.parts for c in records(part, CLASSES)]
    if not blocks:
        raise source.fault("the file is empty: it has no block")
    blocks.sort(key=lambda block: block[0])
    first, rows = blocks[0][1], 0
    for start, block in blocks:
        if start != rows + 1:
            what = f"a block starts at row {start}, where row {rows + 1} is due"
            raise source.fault(f"the file is damaged or incomplete: {what}")
        if block.types != first.types:
            raise source.fault(f"the file is damaged: the columns change at row {start}")
        rows += block.shape[0]
    pieces = zip(*(block.columns for _, block in blocks), strict=True)
    return Frame(map(Column.joined, pieces), first.names, first.learnt, rows)


def _block(source: Source, cursor: Cursor) -> tuple[int, Frame]:
    start, rows, cols, is_plain = cursor.take(">qii?")
    if rows < 0 or not 0 <= cols <= cursor.length:
        raise cursor.damaged("the size is impossible")
    require_plausible(source, (rows, cols), cursor.length, 8 * rows * cols)
    names, learnt, columns = list(default_names(cols)), [Learnt()] * cols, []
    for col in range(cols):
        (number,) = cursor.take(">b")
        if abs(number) not in _TYPE_OF_NUMBER:
            raise cursor.damaged(f"the column type {abs(number)} is unknown")
        type = _TYPE_OF_NUMBER[abs(number)]
        if not is_plain:
            names[col] = cursor.text()
            learnt[col] = Learnt(cursor.take(">q")[0], cursor.text() or None)
        if number > 0 and rows:
            columns.append(_array(cursor, type, rows))
        else:
            columns.append(Column.of_cells([None], type).take(np.zeros(rows, np.int32)))
    cursor.finish()
    return start, Frame(columns, names, learnt, rows)


def _array(cursor: Cursor, type: CellType, rows: int, may_be_nullable: bool = True) -> Column:
    (tag,) = cursor.take(">B")
    if tag == _Tag.NULLABLE and may_be_nullable:
        column = _array(cursor, type, rows, may_be_nullable=False)
        return column.without(~_array(cursor, CellType.BOOLEAN, rows, may_be_nullable=False).values)
    if tag in (_Tag.RAGGED, _Tag.DICTIONARY):
        raise cursor.part.fault(f"a column of the kind '{_Tag(tag).name.lower()}' is not supported")
    if tag == _Tag.BITS and type is CellType.BOOLEAN:
        return Column.of_numbers(type, _bits(cursor, rows))
    if tag != _Tag[type]:
        raise cursor.damaged(f"a column of type {type} has an array with the tag {tag}")
    if type is CellType.STRING:
        cursor.skip(8)  # its size in memory
        return Column.of_cells(text or None for text in cursor.texts(rows))
    values = cursor.array(_TYPES[type][1], rows)
    if type is CellType.CHARACTER:
        if ((values >= 0xD800) & (values <= 0xDFFF)).any():
            raise cursor.damaged("a character is half of a pair")
        return Column.of_cells(map(chr, values.tolist()), type)
    if type.dtype is None:
        return Column.of_cells(map("{:x}".format, values.tolist()), type)
    return Column.of_numbers(type, _widened(values) if type is CellType.FP32 else values)


def _bits(cursor: Cursor, rows: int) -> Dense:
    size, words = cursor.take(">ii")
    if size != rows:
        raise cursor.damaged("a column of bits has the wrong length")
    bytes_in_order = cursor.array(">u8", words).astype("<u8").view(np.uint8)
    if 8 * len(bytes_in_order) < rows:
        raise cursor.damaged("a column of bits is too short")
    return np.unpackbits(bytes_in_order, count=rows, bitorder="little")


def _widened(singles: Dense) -> Dense:
    """The doubles that print as the floats do, since an FP32 column keeps 0.1 as 0.1."""
    return singles.astype(np.float32).astype(str).astype(np.float64)


def write(frame: Frame, stream: BinaryIO) -> tuple[CellType, ...]:
    """Gives the types in the file, which are wider than the frame's where a cell needs that."""
    types = tuple(map(_type_that_holds, frame.columns))
    is_plain = frame.has_default_names and all(learnt == Learnt() for learnt in frame.learnt)
    heads = [bytes([_TYPES[type][0]]) for type in types]
    if not is_plain:
        for col, (name, learnt) in enumerate(zip(frame.names, frame.learnt, strict=True)):
            heads[col] += java_text(name) + struct.pack(">q", learnt.distinct)
            heads[col] += java_text(learnt.imputed or "")
    writer = Writer(stream, CLASSES)
    for start in range(0, max(frame.shape[0], 1), _BLOCK_ROWS):
        rows = min(_BLOCK_ROWS, frame.shape[0] - start)
        pieces = [struct.pack(">ii?", rows, frame.shape[1], is_plain)]
        for head, type, column in zip(heads, types, frame.columns, strict=True):
            pieces += [head, _encoded(column.take(slice(start, start + rows)), type) * (rows > 0)]
        writer.add(struct.pack(">q", start + 1), *pieces)
    return types


def _type_that_holds(column: Column) -> CellType:
    type = column.type
    if type is CellType.FP32:
        values = np.unique(column.values)
        with np.errstate(over="ignore"):
            return type if np.array_equal(_widened(values), values, True) else CellType.FP64
    if type is CellType.CHARACTER:
        is_held = all(ord(word) <= 0xFFFF for word in column.coded()[1].tolist())
        return type if is_held else CellType.STRING
    if type in (CellType.HASH32, CellType.HASH64):
        is_held = all(f"{int(word, 16):x}" == word for word in column.coded()[1].tolist())
        return type if is_held else CellType.STRING
    return type


def _encoded(column: Column, type: CellType) -> bytes:
    tag = bytes([_Tag[type]])
    if type is CellType.STRING:
        codes, words = column.coded()
        texts = np.array([*map(java_text, words.tolist()), java_text("")], object)
        return tag + bytes(8) + b"".join(texts[codes])
    values = column.values
    if column.words is not None:
        number_of = ord if type is CellType.CHARACTER else lambda word: int(word, 16)
        values = np.array([number_of(cell) if cell else 0 for cell in column.cells()], np.uint64)
    body = tag + values.astype(_TYPES[type][1]).tobytes()
    if not column.gaps.any():
        return body
    return bytes([_Tag.NULLABLE]) + body + bytes([_Tag.BOOLEAN]) + (~column.gaps).tobytes()
