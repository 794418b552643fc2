"""Aggregates in native code. Each keeps a value in every lane, and a second one beside it."""

from __future__ import annotations

import math

from ..native.functions import native
from ..native.language import (
    Array,
    Constant,
    Lanes,
    cast,
    halves,
    iota,
    lanes_of,
    load,
    splat,
    store,
    where,
)
from ..native.maths import two_sum

#: Beside an `EXACT_SUM` is what rounding took from it, and beside the last two is their column.
SUM, EXACT_SUM, MIN, MAX, INDEX_OF_MIN, INDEX_OF_MAX = range(6)
NEUTRAL = (0.0, 0.0, math.inf, -math.inf, math.inf, -math.inf)
_BY_NAME = {"IndexMin": INDEX_OF_MIN, "IndexMax": INDEX_OF_MAX}
_BY_NAME |= {"min": MIN, "Mins": MIN, "max": MAX, "Maxs": MAX}


def fold_of(builtin: str) -> int:
    return _BY_NAME.get(builtin.removeprefix("row").removeprefix("col"), SUM)


@native
def start(fold: Constant, like: Lanes) -> tuple[Lanes, Lanes]:
    first = splat(cast(NEUTRAL[fold], like), lanes_of(like))
    return first, splat(cast(fold >= INDEX_OF_MIN, like), lanes_of(like))


@native
def step(fold: Constant, value: Lanes, beside: Lanes, x: Lanes, at: int) -> tuple[Lanes, Lanes]:
    """Take in the cells x, of which the first is in the column `at`."""
    cells = cast(x, value)
    if fold == SUM:
        return value + cells, beside
    if fold == EXACT_SUM:
        total, lost = two_sum(value, cells)
        return total, beside + lost
    if fold <= MAX:
        wins = cells < value if fold == MIN else cells > value
        return where(wins | (cells != cells), cells, value), beside
    wins = cells <= value if fold == INDEX_OF_MIN else cells >= value
    columns = cast(iota(lanes_of(x)) + 1, value) + at
    return where(wins, cells, value), where(wins, columns, beside)


@native
def first_lanes(fold: Constant, x: Lanes, count: int) -> Lanes:
    """x, with cells that the fold passes over from the lane `count` on."""
    return where(iota(lanes_of(x)) < count, x, math.nan if fold > MAX else NEUTRAL[fold])


@native
def finish(fold: Constant, value: Lanes, beside: Lanes) -> Lanes:
    """The aggregate of all lanes."""
    if lanes_of(value) == 1:
        return beside[0] if fold > MAX else _rounded(fold, value, beside)[0]
    low, high = halves(value)
    low_beside, high_beside = halves(beside)
    if fold <= MAX:
        merged, rest = step(fold, low, low_beside + high_beside, high, 0)
        return finish(fold, merged, rest)
    is_better = high < low if fold == INDEX_OF_MIN else high > low
    wins = is_better | ((high == low) & (high_beside > low_beside))
    return finish(fold, where(wins, high, low), where(wins, high_beside, low_beside))


@native
def _rounded(fold: Constant, value: Lanes, beside: Lanes) -> Lanes:
    return where(math.isfinite(beside), value + beside, value) if fold == EXACT_SUM else value


# The aggregates of columns are in memory, padded to whole vectors. Those beside them follow.


@native
def start_columns(fold: Constant, values: Array, padded: int) -> None:
    for j in range(padded * (2 if fold == EXACT_SUM else 1)):
        values[j] = NEUTRAL[fold]


@native
def step_columns(fold: Constant, values: Array, padded: int, x: Lanes, at: int) -> None:
    before = load(values, at, lanes_of(x))
    lost = load(values, padded + at, lanes_of(x)) if fold == EXACT_SUM else before
    value, beside = step(fold, before, lost, x, at)
    store(values, at, value)
    if fold == EXACT_SUM:
        store(values, padded + at, beside)


@native
def finish_columns(fold: Constant, values: Array, padded: int) -> None:
    if fold == EXACT_SUM:
        for j in range(padded):
            values[j] = _rounded(fold, values[j], values[padded + j])
