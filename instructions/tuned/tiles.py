"""The product of two dense blocks, a tile of registers at a time.

BLAS copies both factors before it multiplies them, which is most of its time where one is narrow.
Here the left factor is read where it lies, and so may the right one be.
"""

from __future__ import annotations

import numpy as np

from ..native.functions import native
from ..native.language import (
    Array,
    Constant,
    Lanes,
    cast,
    fma,
    lanes_of,
    load,
    scratch,
    splat,
    store,
    unrolled,
)
from ..native.machine import register_bytes
from ..values import Dense

#: Six rows of two vectors, and the operands of one step, fill sixteen registers.
TILE_ROWS = 6
_CACHE_LINE = 64


def lanes(dtype: np.dtype[np.generic]) -> int:
    return register_bytes() // dtype.itemsize


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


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
        packed[whole, :, :rest] = B[:, cols - rest :]
    return packed


@native
def zeros_like(cells: Array) -> Lanes:
    return splat(cast(0, cells), lanes_of(cells))


@native
def store_some(cells: Array, at: int, vector: Lanes, count: int) -> None:
    """Some processors are slow to store under a mask, even a full one."""
    if count >= lanes_of(vector):
        store(cells, at, vector)
    else:
        store(cells, at, vector, count)


@native
def _tile(
    vectors: Constant,
    rows: int,
    cols: int,
    depth: int,
    A: Array,
    a_row: int,
    a_step: int,
    B: Array,
    b_step: int,
    C: Array,
    c_row: int,
    adds: bool,
) -> None:
    width = lanes_of(C)
    sums = scratch(TILE_ROWS * vectors, zeros_like(C))
    for i in unrolled(TILE_ROWS * vectors):
        sums[i] = zeros_like(C)
    right = scratch(vectors, zeros_like(C))
    for k in range(depth):
        for j in unrolled(vectors):
            at = k * b_step + j * width
            if j == vectors - 1:
                right[j] = load(B, at, width, cols - j * width)
            else:
                right[j] = load(B, at, width)
        for i in unrolled(TILE_ROWS):
            left = A[min(i, rows - 1) * a_row + k * a_step]
            for j in unrolled(vectors):
                sums[i * vectors + j] = fma(left, right[j], sums[i * vectors + j])
    for i in unrolled(TILE_ROWS):
        if i < rows:
            for j in unrolled(vectors):
                total = sums[i * vectors + j]
                if adds:
                    total += load(C, i * c_row + j * width, width, cols - j * width)
                store_some(C, i * c_row + j * width, total, cols - j * width)


@native(inlines=False)
def multiply(
    rows: int,
    cols: int,
    depth: int,
    A: Array,
    a_row: int,
    a_step: int,
    B: Array,
    b_step: int,
    b_panel: int,
    C: Array,
    adds: bool,
) -> None:
    """Set C, whose rows adjoin, to A times B, or add that to it. Strides are in cells: a step is
    along the depth, and a panel is as many columns as a tile has."""
    width = lanes_of(C)
    for top in range(0, rows, TILE_ROWS):
        height, a, b = rows - top, A + top * a_row, B
        for left in range(0, cols, 2 * width):
            rest, c = cols - left, C + top * cols + left
            if rest > width:
                _tile(2, height, rest, depth, a, a_row, a_step, b, b_step, c, cols, adds)
            else:
                _tile(1, height, rest, depth, a, a_row, a_step, b, b_step, c, cols, adds)
            b += b_panel


@native
def multiply_panels(
    rows: int, cols: int, depth: int, A: Array, B: Array, C: Array, adds: bool
) -> None:
    """The same for an A whose rows adjoin, and a B from `panels`."""
    step = 2 * lanes_of(C)
    multiply(rows, cols, depth, A, depth, 1, B, step, depth * step, C, adds)
