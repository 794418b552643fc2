"""Random matrices. Each block of 1000 x 1000 cells follows from a seed of its own.

So blocks can be made in any order, on any thread or device, with the same result.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ...lang.errors import Fault
from ...lang.types import Shape, size_text
from ..allocation import from_cells, require_sparse
from ..host_memory import require_matrix
from ..sparsity import worth_sparse
from ..values import Dense, Matrix
from . import lcg, well
from .streams import Stream

BLOCK = 1000
# Seeds come one after the other, so this bounds the wait for an enormous, nearly empty matrix.
_MOST_BLOCKS = 2**24
_CELLS_PER_THREAD = 2**17

T = TypeVar("T")


class Stack(NamedTuple):
    """Blocks of one shape, each right below the last, which are small enough to make at once."""

    seeds: Dense
    top: int
    left: int
    height: int
    width: int


def block_grid(shape: Shape) -> Shape:
    grid = -(-shape[0] // BLOCK), -(-shape[1] // BLOCK)
    if math.prod(grid) > _MOST_BLOCKS:
        raise Fault(
            f"rand cannot make a {size_text(shape)} matrix, however sparse",
            f"the limit is {_MOST_BLOCKS} blocks of {BLOCK}x{BLOCK} cells",
        )
    return grid


def block_seeds(seed: int, shape: Shape) -> Dense:
    """The 64-bit seed of each block, laid out as the blocks are."""
    grid = block_grid(shape)
    state = lcg.draws(seed, 32, well.STATE_WORDS).tolist()
    halves = well.words(state, 2 * math.prod(grid)).astype(np.uint64)
    return (halves[0::2] << 32 | halves[1::2]).reshape(grid)


def reserve(shape: Shape, density: float, dtype: np.dtype[Any]) -> bool:
    """Refuse a matrix that cannot fit, and tell whether it is to be sparse."""
    expected = density * shape[0] * shape[1]
    if is_sparse := worth_sparse(*shape, expected):
        require_sparse(shape, expected)
    else:
        require_matrix(*shape, itemsize=dtype.itemsize)
    return is_sparse


def random_matrix(
    stream: Stream,
    shape: Shape,
    density: float,
    seed: int,
    dtype: np.dtype[Any],
    threads: int,
    top: int = 0,
) -> Matrix:
    """`top` rows, in whole blocks, lie above those that are made."""
    expected = density * shape[0] * shape[1]
    threads = min(threads, 1 + int(expected) // _CELLS_PER_THREAD)
    is_sparse = reserve(shape, density, dtype)
    seeds = block_seeds(seed, (top + shape[0], shape[1]))[top // BLOCK :]
    if is_sparse:
        stacks = list(_stacks(seeds, shape, density))
        parts = _each(lambda stack: _chosen_cells(stream, stack, density), stacks, threads)
        rows, cols, values = map(np.concatenate, zip(*parts, strict=True))
        del parts
        return from_cells(shape, rows, cols, values.astype(dtype, copy=False))

    result = np.empty(shape, dtype) if density == 1 else np.zeros(shape, dtype)

    def fill(stack: Stack) -> None:
        if density == 1:
            _fill_all(result, stream, stack)
        else:
            rows, cols, values = _chosen_cells(stream, stack, density)
            result[rows, cols] = values

    _each(fill, list(_stacks(seeds, shape, density)), threads)
    return result


def _each(work: Callable[[Stack], T], stacks: Sequence[Stack], threads: int) -> list[T]:
    if threads == 1:
        return [work(stack) for stack in stacks]
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(threads, initializer=lambda: np.seterr(all="ignore")) as pool:
        return list(pool.map(work, stacks))


def _stacks(all_seeds: Dense, shape: Shape, density: float) -> Iterator[Stack]:
    whole, rest = divmod(shape[0], BLOCK)
    for column, seeds in enumerate(all_seeds.T):
        left = column * BLOCK
        width = min(BLOCK, shape[1] - left)
        draws = BLOCK * width * (density if by_gaps(BLOCK, width, density) else 1)
        step = max(1, int(lcg.BATCH / (draws + 16)))
        for first in range(0, whole, step):
            yield Stack(seeds[first : min(first + step, whole)], first * BLOCK, left, BLOCK, width)
        if rest:
            yield Stack(seeds[whole:], whole * BLOCK, left, rest, width)


def _fill_all(result: Dense, stream: Stream, stack: Stack) -> None:
    seeds, top, left, height, width = stack
    # A stack of several blocks fits one batch, so it is never cut into slabs.
    slab = max(1, lcg.BATCH // width) if stream.jumps else height
    for row in range(0, height, slab):
        values = stream.cells(seeds, row * width, min(slab, height - row) * width)
        values = values.reshape(-1, width)
        result[top + row : top + row + len(values), left : left + width] = values


def _chosen_cells(stream: Stream, stack: Stack, density: float) -> tuple[Dense, Dense, Dense]:
    """The rows, columns and values of the cells that are not left zero."""
    seeds, top, left, height, width = stack
    choose = _choose_by_gaps if by_gaps(height, width, density) else _choose_each
    blocks, places = choose(_mask_seeds(stream.first(seeds)[:, 0]), height * width, density)
    counts = np.bincount(blocks, minlength=len(seeds))
    values = stream.cells(seeds, 0, int(counts.max()))
    values = values[np.arange(values.shape[1]) < counts[:, None]]
    rows, cols = np.divmod(places.astype(np.int32), width)
    return rows + (top + blocks * height).astype(np.int32), cols + left, values


def _mask_seeds(first_values: Dense) -> Dense:
    """Each value times 2^63, as a 64-bit integer that saturates."""
    scaled = np.clip(first_values * 2.0**63, -(2.0**63), np.nextafter(2.0**63, 0))
    return np.where(first_values >= 1, 2**63 - 1, scaled.astype(np.int64))


def _choose_each(seeds: Dense, cells: int, density: float) -> tuple[Dense, Dense]:
    chosen = [
        lcg.doubles(seeds, done, min(lcg.BATCH, cells - done)) <= density
        for done in range(0, cells, lcg.BATCH)
    ]
    blocks, places = np.nonzero(np.concatenate(chosen, axis=1))
    return blocks, places


def _choose_by_gaps(seeds: Dense, cells: int, density: float) -> tuple[Dense, Dense]:
    expected = cells * density
    count = int(expected + 5 * math.sqrt(expected)) + 4
    miss = log_of_miss(density)
    while True:
        ends = np.cumsum(np.ceil(np.log(lcg.doubles(seeds, 0, count)) / miss), axis=1)
        if ends[:, -1].min() > cells:
            inside = ends <= cells
            return np.nonzero(inside)[0], ends[inside] - 1
        count *= 2


def log_of_miss(density: float) -> float:
    return math.log(1 - density) or -density


def by_gaps(height: int, width: int, density: float) -> bool:
    """Whether SystemDS would store such a block as sparse, which decides how it places zeros."""
    planned = int(density * height * width)
    share = planned / height / width
    if width == 1 or share >= 0.4:
        return False
    if planned == 0:
        return True
    stored = math.ceil(share * height * width)
    used_rows = min(height, stored)
    sparse_bytes = 8 * height + used_rows * math.floor(88 + 12 * max(4, stored / used_rows))
    return sparse_bytes < 48 + 8 * height * width
