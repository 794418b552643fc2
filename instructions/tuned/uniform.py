"""Uniform random matrices and samples, with the same bits as `random` gives.

A generator's 48 bits of state are kept at the top of a word, where they wrap by themselves.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ...lang.types import Shape
from ..native.functions import native, parts_for, share
from ..native.language import Array, Unsigned, quotient, remainder, scratch, unsigned, where
from ..random.blocks import BLOCK, block_grid, by_gaps, log_of_miss, reserve
from ..random.lcg import INCREMENT, MULTIPLIER
from ..random.well import STATE_WORDS
from ..session import Session
from ..sparsity import from_rows
from ..values import Dense, Matrix
from .compressed import starts_from

_INCREMENT = INCREMENT << 16
_TWICE_MULTIPLIER = MULTIPLIER**2 % 2**64
_TWICE_INCREMENT = (MULTIPLIER + 1) * _INCREMENT
_WORD = 2**32 - 1
_LAST = STATE_WORDS - 1
# What `_choose` does with each chosen cell.
_COUNT, _COMPRESS, _WRITE = range(3)
_ACTION = _WRITE
NANOSECONDS_OF_REFERENCE_CALL, _NANOSECONDS_OF_REFERENCE_DRAW = 200_000, 400


class _Choice(NamedTuple):
    """Cells are chosen one by one, or by drawing the gaps between them."""

    density: float
    log_of_miss: float
    #: A bit for each shape of block, which says whether it goes by gaps.
    gapped: int


@native
def first_state(seed: int) -> Unsigned:
    return unsigned(seed ^ MULTIPLIER) << 16


@native
def draw(state: Unsigned) -> tuple[float, Unsigned]:
    """The 53 bits of the next double, as a whole number, and the state after it."""
    high, low = state * MULTIPLIER + _INCREMENT, state * _TWICE_MULTIPLIER + _TWICE_INCREMENT
    return float(int(high >> 38 << 27 | low >> 37)), low


@native
def skipped(state: Unsigned, doubles: int) -> Unsigned:
    factor, increment = unsigned(_TWICE_MULTIPLIER), unsigned(_TWICE_INCREMENT)
    while doubles:
        if doubles & 1:
            state = state * factor + increment
        factor, increment = factor * factor, (factor + 1) * increment
        doubles >>= 1
    return state


@native
def block_seeds(seed: int, count: int, seeds: Array) -> None:
    """As `random.blocks.block_seeds`."""
    v, state = scratch(STATE_WORDS, 0), first_state(seed)
    for word in range(STATE_WORDS):
        state = state * MULTIPLIER + _INCREMENT
        v[word] = state >> 32
    pair = 0
    for drawn in range(2 * count):
        i = -drawn & _LAST
        a, b, c, z0 = v[i + 3 & _LAST], v[i - 8 & _LAST], v[i + 10 & _LAST], v[i - 1 & _LAST]
        z1, z2 = v[i] ^ a ^ a >> 8, (b ^ b << 19 ^ c ^ c << 14) & _WORD
        v[i] = z1 ^ z2
        v[i - 1 & _LAST] = (z0 ^ z0 << 11 ^ z1 ^ z1 << 7 ^ z2 ^ z2 << 13) & _WORD
        pair = pair << 32 | v[i - 1 & _LAST]
        seeds[drawn // 2] = pair


@native
def _value(bits: float, low: float, scale: float) -> float:
    return bits * scale + low if low else bits * scale


@native
def fill(
    part: int, parts: int, rows: int, cols: int, low: float, scale: float, seeds: Array, X: Array
) -> None:
    top, last = share(part, parts, rows)
    across = (cols + BLOCK - 1) // BLOCK
    while top < last:
        bottom = min(last, (top // BLOCK + 1) * BLOCK)
        for block in range(across):
            width = min(BLOCK, cols - block * BLOCK)
            state = first_state(seeds[top // BLOCK * across + block])
            state = skipped(state, 1 + top % BLOCK * width)
            for row in range(top, bottom):
                cells = X + row * cols + block * BLOCK
                for col in range(width):
                    bits, state = draw(state)
                    cells[col] = _value(bits, low, scale)
        top = bottom


@native
def _choose(
    part: int, parts: int, rows: int, cols: int, choice: _Choice, low: float, scale: float,
    seeds: Array, values: Array, columns: Array, ends: Array,
) -> None:  # fmt: skip
    """Visit the cells that are not left zero."""
    down, across = (rows + BLOCK - 1) // BLOCK, (cols + BLOCK - 1) // BLOCK
    first, last = share(part, parts, down)
    for block in range(first * across, last * across):
        top, left = block // across * BLOCK, block % across * BLOCK
        height, width = min(BLOCK, rows - top), min(BLOCK, cols - left)
        bits, state = draw(first_state(seeds[block]))
        mask, place = first_state(int(bits) << 10), -1
        has_gaps = choice.gapped >> 2 * (height < BLOCK) + (width < BLOCK) & 1
        if _ACTION == _WRITE and not has_gaps:
            for row in range(top, top + height):
                for at in range(row * cols + left, row * cols + left + width):
                    bits, mask = draw(mask)
                    is_chosen = bits * 2.0**-53 <= choice.density
                    bits, after = draw(state)
                    values[at] = where(is_chosen, _value(bits, low, scale), 0.0)
                    state = where(is_chosen, after, state)
            continue
        while True:
            bits, mask = draw(mask)
            gap = math.ceil(math.log(bits * 2.0**-53) / choice.log_of_miss) if has_gaps else 1.0
            if not gap < height * width - place:
                break
            place += int(gap)
            if has_gaps or bits * 2.0**-53 <= choice.density:
                row = top + quotient(place, width)
                col = left + place - (row - top) * width
                bits, state = draw(state)
                if _ACTION == _WRITE:
                    values[row * cols + col] = _value(bits, low, scale)
                    continue
                if _ACTION == _COMPRESS:
                    values[ends[row]], columns[ends[row]] = _value(bits, low, scale), col
                ends[row] += 1


@native
def _below(state: Unsigned, bound: int) -> tuple[int, Unsigned]:
    while True:
        state = state * MULTIPLIER + _INCREMENT
        bits = int(state >> 33)
        if bound & (bound - 1) == 0:
            return bound * bits >> 31, state
        value = remainder(bits, bound)
        if bits - value + bound <= 2**31:
            return value, state


@native
def _sample(population: int, size: int, seed: int, chosen: Array) -> None:
    """As `random.sampling.without_replacement`. `chosen` comes with the first numbers."""
    state = first_state(seed)
    for candidate in range(size + 1, population + 1):
        place, state = _below(state, candidate)
        if place < size:
            place, state = _below(state, size)
            chosen[place] = candidate
    for here in range(size - 1):
        ahead, state = _below(state, size - here)
        chosen[here], chosen[here + ahead] = chosen[here + ahead], chosen[here]


def without_replacement(session: Session, population: int, size: int, seed: int) -> Dense | None:
    if not session.native.pays(_sample, population * _NANOSECONDS_OF_REFERENCE_DRAW):
        return None
    chosen = np.arange(1.0, size + 1)
    _sample(population, size, seed, chosen)
    return chosen


def seeds_of_blocks(seed: int, shape: Shape, top: int) -> Dense:
    """Those of a matrix below whose first `top` rows this shape lies."""
    down, across = block_grid(shape)
    seeds = np.empty((top // BLOCK + down, across), np.int64)
    block_seeds(seed, seeds.size, seeds)
    return seeds[top // BLOCK :]


def random_matrix(
    session: Session, shape: Shape, low: float, high: float, density: float, seed: int, top: int = 0
) -> Matrix | None:
    rows, cols = shape
    time = rows * cols * (1 if density == 1 else min(4, 20 * density))
    kernel = fill if density == 1 else _choose
    if not session.native.pays(kernel, 3 * time + NANOSECONDS_OF_REFERENCE_CALL):
        return None
    sparse = reserve(shape, density, session.dtype)
    grid, threads, scale = block_grid(shape), session.threads, (high - low) * 2.0**-53
    seeds = seeds_of_blocks(seed, shape, top)
    if density == 1:
        X = np.empty(shape, session.dtype)
        fill.parallel(threads, parts_for(time), rows, cols, low, scale, seeds, X)
        return X

    choice = _Choice(density, log_of_miss(density), _gapped(shape, density))
    operands = threads, min(grid[0], parts_for(time)), *shape, *choice, low, scale, seeds

    def choose(action: int, values: Dense, columns: Dense, ends: Dense) -> None:
        _choose.where(_ACTION=action).parallel(*operands, values, columns, ends)

    nothing = np.empty(0, np.int32)
    if not sparse:
        X = np.zeros(shape, session.dtype)
        choose(_WRITE, X, nothing, nothing)
        return X
    counts = np.zeros(rows + 1, np.int64)
    choose(_COUNT, nothing, nothing, counts[1:])
    starts = starts_from(counts)
    values, columns = np.empty(starts[-1], session.dtype), np.empty(starts[-1], starts.dtype)
    choose(_COMPRESS, values, columns, starts.copy())
    return from_rows(shape, values, columns, starts)


def _gapped(shape: Shape, density: float) -> int:
    heights, widths = ((BLOCK, side % BLOCK or BLOCK) for side in shape)
    blocks = [(height, width) for height in heights for width in widths]
    return sum(by_gaps(*block, density) << bit for bit, block in enumerate(blocks))
