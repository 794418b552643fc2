"""The product of two dense blocks, a tile of registers at a time.

BLAS copies both factors before it multiplies them, which is most of its time where one is narrow.
Here the left factor is read where it lies, and so may the right one be.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...gpu.sizes import pieces
from ..native.functions import native
from ..native.language import (
    Array,
    Constant,
    Lanes,
    MaybeConstant,
    Strided,
    cast,
    fma,
    lanes_of,
    load,
    prefetch,
    registers,
    rolled,
    splat,
    store,
    unrolled,
)
from ..native.machine import register_bytes
from ..values import Dense

#: Six rows of two vectors, and the operands of one step, fill sixteen registers.
TILE_ROWS = 6
_CACHE_LINE = 64


class View(NamedTuple):
    """A matrix where it lies, with the distances in cells to the next row and the next column."""

    cells: Strided
    down: int
    across: int


class Rows(NamedTuple):
    """The same where the cells of a row adjoin."""

    cells: Strided
    down: int


class Tile(NamedTuple):
    """`height` by `vectors` registers of sums, for up to `rows` by `cols` cells of a product."""

    height: Constant
    vectors: Constant
    rows: MaybeConstant
    cols: MaybeConstant


def lanes(dtype: np.dtype[np.generic]) -> int:
    return register_bytes() // dtype.itemsize


def round_up(count: int, multiple: int) -> int:
    return pieces(count, multiple) * multiple


def as_view(X: Dense) -> View:
    return View(X, X.strides[0] // X.itemsize, X.strides[1] // X.itemsize)


def as_rows(X: Dense) -> Rows:
    return Rows(X, X.strides[0] // X.itemsize)


def aligned(count: int, dtype: np.dtype[np.generic]) -> Dense:
    """Room for `count` cells, of which no vector straddles two cache lines."""
    room = np.empty(count + _CACHE_LINE // dtype.itemsize, dtype)
    skip = -room.ctypes.data % _CACHE_LINE // dtype.itemsize
    return room[skip : skip + count]


def panels(B: Dense) -> Dense:
    """B as `multiply_panels` takes it: its columns in groups as wide as a tile."""
    (depth, cols), width = B.shape, 2 * lanes(B.dtype)
    whole, rest = divmod(cols, width)
    packed = aligned(depth * round_up(cols, width), B.dtype).reshape(-1, depth, width)
    packed[:whole] = B[:, : cols - rest].reshape(depth, whole, width).swapaxes(0, 1)
    if rest:
        packed[whole, :, :rest], packed[whole, :, rest:] = B[:, cols - rest :], 0
    return packed


@native
def zeros_like(cells: Array) -> Lanes:
    return splat(cast(0, cells), lanes_of(cells))


@native
def load_some(cells: Array, at: int, count: int) -> Lanes:
    return load(cells, at, lanes_of(cells), count)


@native
def store_some(cells: Array, at: int, vector: Lanes, count: MaybeConstant) -> None:
    """Some processors are slow to store under a mask, even a full one."""
    if count >= lanes_of(vector):
        store(cells, at, vector)
    else:
        store(cells, at, vector, count)


@native
def view_from(X: View, row: int, col: int) -> View:
    return View(X.cells + row * X.down + col * X.across, X.down, X.across)


@native
def rows_from(X: Rows, row: int, col: int) -> Rows:
    return Rows(X.cells + row * X.down + col, X.down)


@native
def add_terms(sums: Array, tile: Tile, A: View, B: Rows, k: int) -> None:
    """Add column k of A times row k of B. Only the last vector of a row may be partly filled."""
    width, right = lanes_of(B.cells), registers(tile.vectors, B.cells)
    for j in unrolled(tile.vectors - 1):
        right[j] = load(B.cells, k * B.down + j * width, width)
    last = (tile.vectors - 1) * width
    right[tile.vectors - 1] = load(B.cells, k * B.down + last, width, tile.cols - last)
    for i in unrolled(tile.height):
        left = A.cells[min(i, tile.rows - 1) * A.down + k * A.across]
        for j in unrolled(tile.vectors):
            sums[i * tile.vectors + j] = fma(left, right[j], sums[i * tile.vectors + j])


@native
def write_sums(sums: Array, tile: Tile, C: Rows, adds: MaybeConstant) -> None:
    width = lanes_of(sums[0])
    for i in unrolled(tile.height):
        if i < tile.rows:
            for j in unrolled(tile.vectors):
                at, count = i * C.down + j * width, tile.cols - j * width
                total = cast(sums[i * tile.vectors + j], C.cells)
                if adds:
                    total += load(C.cells, at, width, count)
                store_some(C.cells, at, total, count)


@native
def _tile(tile: Tile, packed: Constant, depth: int, A: View, B: Rows, C: Rows, adds: bool) -> None:
    sums = registers(tile.height * tile.vectors, C.cells)
    cols_read = tile.vectors * lanes_of(C.cells) if packed else tile.cols
    # The next tile is below this one if A is laid out by rows, and else in the next slab.
    ahead = tile.height * A.down if A.across == 1 else depth * A.across
    pace = tile.height if A.across == 1 else A.across
    for k in rolled(depth):
        prefetch(A.cells, ahead + k * pace)
        if not packed:
            prefetch(B.cells, (depth + k) * B.down)
        add_terms(sums, Tile(tile.height, tile.vectors, tile.rows, cols_read), A, B, k)
    write_sums(sums, tile, C, adds)


@native(inlines=False)
def multiply(
    packed: Constant, rows: int, cols: int, depth: int, A: View, B: Rows, C: Rows, adds: bool
) -> None:
    """Set C to A times B, or add that to it. A `packed` B is from `panels`, and needs no stride."""
    width = lanes_of(C.cells)
    for top in rolled(0, rows, TILE_ROWS):
        for left in rolled(0, cols, 2 * width):
            a, c, rest = view_from(A, top, 0), rows_from(C, top, left), cols - left
            b = Rows(B.cells + left * depth, 2 * width) if packed else rows_from(B, 0, left)
            if rest > width:
                _tile(Tile(TILE_ROWS, 2, rows - top, rest), packed, depth, a, b, c, adds)
            else:
                _tile(Tile(TILE_ROWS, 1, rows - top, rest), packed, depth, a, b, c, adds)


@native
def multiply_panels(
    rows: int, cols: int, depth: int, A: Array, B: Array, C: Array, adds: bool
) -> None:
    """The same for a packed B, where the rows of A and of C adjoin."""
    multiply(True, rows, cols, depth, View(A, depth, 1), Rows(B, 0), Rows(C, cols), adds)
