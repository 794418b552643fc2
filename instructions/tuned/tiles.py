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
    prefetch,
    rolled,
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


def strides_of(X: Dense) -> tuple[int, int]:
    """In cells."""
    return X.strides[0] // X.itemsize, X.strides[1] // X.itemsize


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
def store_some(cells: Array, at: int, vector: Lanes, count: int) -> None:
    """Some processors are slow to store under a mask, even a full one."""
    if count >= lanes_of(vector):
        store(cells, at, vector)
    else:
        store(cells, at, vector, count)


@native
def _tile(
    vectors: Constant,
    packed: Constant,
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
    # The next tile is below this one if A is laid out by rows, and else in the next slab.
    ahead = TILE_ROWS * a_row if a_step == 1 else depth * a_step
    pace = TILE_ROWS if a_step == 1 else a_step
    for k in rolled(depth):
        prefetch(A, ahead + k * pace)
        if not packed:
            prefetch(B, (depth + k) * b_step)
        for j in unrolled(vectors):
            at = k * b_step + j * width
            if j == vectors - 1 and not packed:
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
    packed: Constant,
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
    """Set C to A times B, or add that to it. Strides are in cells, and a step is along the
    depth. A B that is `packed` comes from `panels`, and needs no stride."""
    width = lanes_of(C)
    step = 2 * width if packed else b_step
    for top in rolled(0, rows, TILE_ROWS):
        height, a, b = rows - top, A + top * a_row, B
        for left in rolled(0, cols, 2 * width):
            rest, c = cols - left, C + top * c_row + left
            if rest > width:
                _tile(2, packed, height, rest, depth, a, a_row, a_step, b, step, c, c_row, adds)
            else:
                _tile(1, packed, height, rest, depth, a, a_row, a_step, b, step, c, c_row, adds)
            b += depth * step if packed else 2 * width


@native
def multiply_panels(
    rows: int, cols: int, depth: int, A: Array, B: Array, C: Array, adds: bool
) -> None:
    """The same for a packed B, where the rows of A and of C adjoin."""
    multiply(True, rows, cols, depth, A, depth, 1, B, 0, C, cols, adds)
