"""Dense matrices of normal draws, with the same bits as `random` gives."""

from __future__ import annotations

import math

import numpy as np

from ...lang.types import Shape
from ..host_memory import require_matrix
from ..native.functions import native, parts_for, share
from ..native.language import Array, Unsigned, bits_of, from_bits, scratch
from ..random import polar
from ..random.blocks import BLOCK
from ..random.polar import SMALLEST
from ..session import Session
from ..values import Dense
from .uniform import NANOSECONDS_OF_REFERENCE_CALL, draw, first_state, seeds_of_blocks, skipped

_PAIRS = 128
_NANOSECONDS_OF_CELL, _NANOSECONDS_OF_REFERENCE_CELL = 6, 30
_FRACTION, _BITS_OF_HALF = 2**52 - 1, 1022 << 52

_squared_radius, _direction = native(polar.squared_radius), native(polar.direction)


@native
def _draw_pairs(state: Unsigned, count: int, first: Array, second: Array) -> Unsigned:
    for k in range(count):
        bits, state = draw(state)
        first[k] = max(bits * 2.0**-53, SMALLEST)
        bits, state = draw(state)
        second[k] = bits * 2.0**-53
    for k in range(count):
        word = bits_of(first[k])
        fraction = from_bits(word & _FRACTION | _BITS_OF_HALF)
        radius = math.sqrt(_squared_radius(fraction, float((word >> 52) - 1022)))
        cosine, sine = _direction(second[k])
        first[k], second[k] = radius * cosine, radius * sine
    return state


@native
def fill(part: int, parts: int, rows: int, cols: int, seeds: Array, X: Array) -> None:
    top, last = share(part, parts, rows)
    across = (cols + BLOCK - 1) // BLOCK
    pairs = scratch(2 * _PAIRS, 0.0)
    while top < last:
        bottom = min(last, (top // BLOCK + 1) * BLOCK)
        for block in range(across):
            width = min(BLOCK, cols - block * BLOCK)
            before, left = 1 + top % BLOCK * width, (bottom - top) * width
            lead = before % 2
            state = skipped(first_state(seeds[top // BLOCK * across + block]), before - lead)
            row, col = top * cols + block * BLOCK, 0
            while left > 0:
                count = min(2 * _PAIRS, lead + left)
                state = _draw_pairs(state, (count + 1) // 2, pairs, pairs + _PAIRS)
                for k in range(lead, count):
                    X[row + col] = pairs[(k & 1) * _PAIRS + (k >> 1)]
                    col += 1
                    if col == width:
                        row, col = row + cols, 0
                left, lead = left - (count - lead), 0
        top = bottom


def random_matrix(session: Session, shape: Shape, seed: int, top: int) -> Dense | None:
    cells = shape[0] * shape[1]
    saved = cells * _NANOSECONDS_OF_REFERENCE_CELL + NANOSECONDS_OF_REFERENCE_CALL
    if not session.native.pays(fill, saved):
        return None
    require_matrix(*shape, itemsize=session.dtype.itemsize)
    seeds, X = seeds_of_blocks(seed, shape, top), np.empty(shape, session.dtype)
    fill.parallel(session.threads, parts_for(cells * _NANOSECONDS_OF_CELL), *shape, seeds, X)
    return X
