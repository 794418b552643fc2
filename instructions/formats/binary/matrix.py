"""A matrix as SystemDS's binary blocks.

A key is the block's row and column, from 1. A value is its size, its kind and a body:

    EMPTY    nothing
    CELLS    a count, then (row, column, value) for each cell; no column if the block has one
    ROWS     a count, then for each row a count and that many (column, value)
    DENSE    every value, row by row
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from itertools import product
from typing import Any, BinaryIO, NamedTuple, TypeAlias

import numpy as np

from ....lang.errors import Fault
from ....lang.types import Shape, size_text
from ...sparsity import worth_sparse
from ...values import Dense, Matrix, is_sparse
from ..assembly import count_non_zeros, require_plausible, scattered
from ..options import Options
from ..pieces import Readers
from ..source import Source
from .sequence_file import Classes, Cursor, Writer, records

CLASSES = Classes(
    b"org.apache.sysds.runtime.matrix.data.MatrixIndexes",
    b"org.apache.sysds.runtime.matrix.data.MatrixBlock",
)

_BLOCK_SIDE = 1000
# SystemDS writes empty blocks, and reads absent ones as empty. Beyond this many, they are left out.
_MOST_EMPTY_BLOCKS = 100_000
_DENSEST_SPARSE_BLOCK = 0.4
_HEAD_BYTES = struct.calcsize(">qqiiBq")
_PAIR = np.dtype([("col", ">i4"), ("value", ">f8")])


class _Kind(IntEnum):
    EMPTY = 0
    CELLS = 1
    ROWS = 2
    DENSE = 3


class _Head(NamedTuple):
    key: Shape
    shape: Shape
    kind: _Kind
    values: int


class _Cells(NamedTuple):
    rows: Dense
    cols: Dense
    values: Dense


#: The top row, the left column and the content of a block that has any.
_Body: TypeAlias = tuple[int, int, Dense | _Cells]


@dataclass
class _Piece:
    top: int
    shape: Shape
    side: Shape
    #: Of its blocks, by part.
    offsets: dict[int, list[int]]
    values: list[int]


def read(source: Source) -> Matrix:
    # A first pass over the heads alone settles the size and the form, so each block is copied once.
    heads = [_head(c) for part in source.parts for c in records(part, CLASSES, _HEAD_BYTES)]
    shape, side = _grid(source, heads)
    cursors = (cursor for part in source.parts for cursor in records(part, CLASSES))
    X = _assembled(source, shape, sum(head.values for head in heads), _bodies(cursors, side, 0))
    _require_all_blocks(source, shape, side, len(heads), lambda: count_non_zeros(X))
    return X


def read_in_pieces(source: Source, readers: Readers) -> Matrix | None:
    found = [
        (place, cursor.offset, _head(cursor))
        for place, part in enumerate(source.parts)
        for cursor in records(part, CLASSES, _HEAD_BYTES)
    ]
    (rows, cols), side = _grid(source, [head for *_, head in found])
    values = sum(head.values for *_, head in found)
    cell_bytes = 12 * values if worth_sparse(rows, cols, values) else 8 * rows * cols
    if not (spans := readers.spans(rows, cell_bytes, side[0])):
        return None
    pieces = [_Piece(top, (bottom - top, cols), side, {}, []) for top, bottom in spans]
    for place, offset, head in found:
        piece = pieces[head.key[0] * side[0] // spans[0][1]]
        piece.offsets.setdefault(place, []).append(offset)
        piece.values.append(head.values)
    X, counts = readers.read(_read_piece, pieces)
    _require_all_blocks(source, (rows, cols), side, len(found), lambda: sum(counts))
    return X


def _read_piece(source: Source, piece: _Piece) -> tuple[Matrix, int]:
    cursors = (
        cursor
        for place, offsets in piece.offsets.items()
        for cursor in records(source.parts[place], CLASSES, offsets=offsets)
    )
    X = _assembled(source, piece.shape, sum(piece.values), _bodies(cursors, piece.side, piece.top))
    return X, count_non_zeros(X)


def _assembled(source: Source, shape: Shape, values: int, bodies: Iterable[_Body]) -> Matrix:
    if worth_sparse(*shape, values):
        listed = [_Cells(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0))]
        for top, left, body in bodies:
            rows, cols, cells = body if isinstance(body, _Cells) else _cells_of(body)
            listed.append(_Cells(rows + np.int32(top), cols + np.int32(left), cells))
        return scattered(source, shape, *map(np.concatenate, zip(*listed, strict=True)))
    require_plausible(source, shape, values, 8 * shape[0] * shape[1])
    X = np.zeros(shape, source.session.dtype)
    for top, left, body in bodies:
        if isinstance(body, _Cells):
            X[top + body.rows, left + body.cols] = body.values
        else:
            X[top : top + body.shape[0], left : left + body.shape[1]] = body
    return X


def _require_all_blocks(
    source: Source, shape: Shape, side: Shape, blocks: int, non_zeros: Callable[[], int]
) -> None:
    if blocks < _count(shape[0], side[0]) * _count(shape[1], side[1]):
        stated, found = source.options.nnz, non_zeros()
        if stated is None:
            source.tell("absent", "some blocks are absent, and are read as zeros")
        elif found < stated:
            what = f"blocks are absent, and it has {found} of {stated} non-zeros"
            raise source.fault(f"the file is cut short: {what}")


def _count(length: int, side: int) -> int:
    return -(-length // side)


def _head(cursor: Cursor) -> _Head:
    block_row, block_col, rows, cols, kind = cursor.take(">qqiiB")
    if min(block_row, block_col) < 1 or min(rows, cols) < 0:
        raise cursor.damaged("the place or the size is impossible")
    if kind > _Kind.DENSE:
        raise cursor.damaged(f"the kind is {kind}, and only the kinds 0 to 3 are supported")
    values = rows * cols if kind == _Kind.DENSE else 0
    if kind in (_Kind.CELLS, _Kind.ROWS):
        (values,) = cursor.take(">q" if kind == _Kind.ROWS and rows * cols >= 2**31 else ">i")
    if not 0 <= values <= rows * cols or 8 * values > cursor.length:
        raise cursor.damaged("a count does not fit the block's length")
    return _Head((block_row - 1, block_col - 1), (rows, cols), _Kind(kind), values)


def _grid(source: Source, heads: list[_Head]) -> tuple[Shape, Shape]:
    """The size of the matrix and of its blocks: as stated, or else as the blocks show."""
    options = source.options
    sides = (
        options.rows_in_block or options.cols_in_block,
        options.cols_in_block or options.rows_in_block,
    )
    sizes, side = [options.rows, options.cols], []
    for axis in (0, 1):
        if sides[axis] or not any(head.key[axis] for head in heads):
            side.append(sides[axis] or max([_BLOCK_SIDE, *(head.shape[axis] for head in heads)]))
        else:
            last = max(head.key[axis] for head in heads)
            inner = (head.shape[axis] for head in heads if head.key[axis] < last)
            side.append(max(inner, default=0) or _BLOCK_SIDE)
        if sizes[axis] is None:
            ends = (head.key[axis] * side[axis] + head.shape[axis] for head in heads)
            sizes[axis] = max(ends, default=0)
    shape = sizes[0] or 0, sizes[1] or 0
    if None in (options.rows, options.cols):
        if not heads:
            raise source.fault("the file is empty: it has no block")
        source.tell(
            "size", f"no size is stated, so it is taken from the blocks: {size_text(shape)}"
        )
    require_plausible(source, shape, 0, 0)
    for head in heads:
        due = [min(side[a], shape[a] - head.key[a] * side[a]) for a in (0, 1)]
        if list(head.shape) != due:
            raise source.fault(
                f"the block ({head.key[0] + 1}, {head.key[1] + 1}) is {size_text(head.shape)}, "
                f"which does not fit a {size_text(shape)} matrix in blocks of {side[0]}x{side[1]}",
                "the file is damaged, or the stated size is not its own",
            )
    if len({head.key for head in heads}) < len(heads):
        raise source.fault("the file is damaged: two blocks have the same place")
    return shape, (side[0], side[1])


def _bodies(cursors: Iterable[Cursor], side: Shape, first_row: int) -> Iterator[_Body]:
    for cursor in cursors:
        head = _head(cursor)
        if head.kind is not _Kind.EMPTY:
            yield head.key[0] * side[0] - first_row, head.key[1] * side[1], _body(cursor, head)
        cursor.finish()


def _body(cursor: Cursor, head: _Head) -> Dense | _Cells:
    height, width = head.shape
    if head.kind is _Kind.DENSE:
        return cursor.array(">f8", head.values).reshape(head.shape)
    if head.kind is _Kind.CELLS:
        listed = cursor.array(_cell_type(width), head.values)
        rows = listed["row"].astype(np.int32)
    else:
        counts, runs = [], []
        for _ in range(height):
            counts.append(cursor.take(">i")[0])
            runs.append(cursor.data[cursor.skip(counts[-1] * _PAIR.itemsize) : cursor.at])
        listed = np.frombuffer(b"".join(runs), _PAIR)
        rows = np.repeat(np.arange(height, dtype=np.int32), counts)
    has_cols = head.kind is _Kind.ROWS or width > 1
    cols = listed["col"].astype(np.int32) if has_cols else np.zeros_like(rows)
    if len(rows) != head.values:
        raise cursor.damaged("the rows do not add up to the count")
    if ((rows < 0) | (rows >= height) | (cols < 0) | (cols >= width)).any():
        raise cursor.damaged("a cell lies outside")
    if not np.diff(np.sort(rows.astype(np.int64) * width + cols)).all():
        raise cursor.damaged("a cell is listed twice")
    return _Cells(rows, cols, listed["value"].astype(np.float64))


def _cell_type(width: int) -> np.dtype[Any]:
    return np.dtype([("row", ">i4"), *[("col", ">i4")] * (width > 1), ("value", ">f8")])


def _cells_of(block: Dense) -> _Cells:
    rows, cols = np.nonzero(block)
    return _Cells(rows.astype(np.int32), cols.astype(np.int32), block[rows, cols].astype(float))


def rows_of_band(options: Options) -> int:
    return options.rows_in_block or options.cols_in_block or _BLOCK_SIDE


def write(X: Matrix, stream: BinaryIO, options: Options, top: int = 0) -> dict[str, Any]:
    """`top` rows, in whole bands, are in the file already."""
    side = rows_of_band(options)
    if options.cols_in_block not in (None, side):
        raise Fault("rows_in_block and cols_in_block must be equal")
    writer = Writer(stream, CLASSES, continues=top > 0)
    for (row, col), body in _sparse_blocks(X, side) if is_sparse(X) else _dense_blocks(X, side):
        shape = min(side, X.shape[0] - row * side), min(side, X.shape[1] - col * side)
        key = struct.pack(">qq", top // side + row + 1, col + 1)
        writer.add(key, struct.pack(">ii", *shape), *_encoded(body, shape))
    return {"rows_in_block": side, "cols_in_block": side}


def _dense_blocks(X: Dense, side: int) -> Iterator[tuple[Shape, Dense | _Cells]]:
    for row, col in product(*(range(_count(length, side)) for length in X.shape)):
        block = X[row * side : (row + 1) * side, col * side : (col + 1) * side]
        is_thin = np.count_nonzero(block) < _DENSEST_SPARSE_BLOCK * block.size
        yield (row, col), _cells_of(block) if is_thin else block


def _sparse_blocks(S: Matrix, side: int) -> Iterator[tuple[Shape, Dense | _Cells]]:
    down, across = (_count(length, side) for length in S.shape)
    has_all = down * across <= _MOST_EMPTY_BLOCKS
    for row in range(down):
        starts = S.indptr[row * side : (row + 1) * side + 1]
        run = slice(starts[0], starts[-1])
        rows = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        block_cols, cols = np.divmod(S.indices[run], side)
        order = np.argsort(block_cols, kind="stable")
        in_order = block_cols[order]
        for col in range(across) if has_all else np.unique(in_order).tolist():
            chosen = order[slice(*np.searchsorted(in_order, np.array([col, col + 1], cols.dtype)))]
            yield (row, col), _Cells(rows[chosen], cols[chosen], S.data[run][chosen])


def _encoded(body: Dense | _Cells, shape: Shape) -> list[bytes]:
    if not isinstance(body, _Cells):
        return [bytes([_Kind.DENSE]), body.astype(">f8").tobytes()]
    count = len(body.values)
    if not count:
        return [bytes([_Kind.EMPTY])]
    as_cells = count < shape[0]
    listed = np.empty(count, _cell_type(shape[1]) if as_cells else _PAIR)
    for name, field in zip(("row", "col", "value"), body, strict=True):
        if name in (listed.dtype.names or ()):
            listed[name] = field
    if as_cells:
        return [struct.pack(">Bi", _Kind.CELLS, count), listed.tobytes()]
    counts = np.bincount(body.rows, minlength=shape[0])
    # Everything is a multiple of four bytes, so the counts can be slipped in as words.
    words = np.insert(listed.view(">i4"), 3 * (np.cumsum(counts) - counts), counts)
    layout = ">Bq" if shape[0] * shape[1] >= 2**31 else ">Bi"
    return [struct.pack(layout, _Kind.ROWS, count), words.astype(">i4").tobytes()]
