"""The values that a block of a random matrix draws from its seed, for each distribution."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import ClassVar, Protocol

import numpy as np

from ..values import Dense
from . import lcg, poisson, polar, well


class Stream(Protocol):
    """Results have a row for each seed."""

    #: Whether skipping values costs nothing.
    jumps: ClassVar[bool]

    def first(self, seeds: Dense) -> Dense:
        """The value that comes before those of the cells. It decides where zeros go."""

    def cells(self, seeds: Dense, skip: int, count: int) -> Dense:
        """The values of `count` cells, after those of the first `skip`."""


@dataclass(frozen=True)
class Uniform:
    jumps: ClassVar[bool] = True
    low: float
    high: float

    def first(self, seeds: Dense) -> Dense:
        return lcg.doubles(seeds, 0, 1)

    def cells(self, seeds: Dense, skip: int, count: int) -> Dense:
        values = lcg.doubles(seeds, skip + 1, count, self.high - self.low)
        if self.low:
            values += self.low
        return values


class Normal:
    jumps: ClassVar[bool] = True

    def first(self, seeds: Dense) -> Dense:
        return self.cells(seeds, -1, 1)

    def cells(self, seeds: Dense, skip: int, count: int) -> Dense:
        return _normals(lcg.doubles, seeds, skip + 1, count)


@dataclass(frozen=True)
class CounterBased:
    """Doubles from Philox4x64-10, made normal or stretched from `low` to `high`."""

    jumps: ClassVar[bool] = True
    normal: bool
    low: float
    high: float

    def first(self, seeds: Dense) -> Dense:
        return lcg.doubles(seeds, 0, 1)

    def cells(self, seeds: Dense, skip: int, count: int) -> Dense:
        if self.normal:
            return _normals(_philox_doubles, seeds, skip, count)
        return self.low + (self.high - self.low) * _philox_doubles(seeds, skip, count)


@dataclass(frozen=True)
class Poisson:
    """Unless the counts must be those `of_systemds`, NumPy draws them, many times quicker."""

    jumps: ClassVar[bool] = False
    mean: float
    of_systemds: bool

    def first(self, seeds: Dense) -> Dense:
        return self.cells(seeds, -1, 1) if self.of_systemds else lcg.doubles(seeds, 0, 1)

    def cells(self, seeds: Dense, skip: int, count: int) -> Dense:
        streams = [self._counts(seed, skip + 1 + count) for seed in seeds.tolist()]
        return np.array(streams, np.float64)[:, skip + 1 :]

    def _counts(self, seed: int, count: int) -> Dense:
        if not self.of_systemds:
            return np.random.default_rng(seed).poisson(self.mean, count)
        doubles_each = self.mean + 1 if self.mean < poisson.LARGE_MEAN else 6
        words = well.batches(well.state_of(seed), int(2.2 * doubles_each * count))
        doubles = chain.from_iterable(map(_well_doubles, words))
        return np.fromiter(poisson.counts(doubles, self.mean), np.float64, count)


def _well_doubles(words: Dense) -> list[float]:
    halves = words >> 6
    return ((halves[0::2] * 2.0**26 + halves[1::2]) * 2.0**-52).tolist()


def _normals(
    doubles: Callable[[Dense, int, int], Dense], seeds: Dense, skip: int, count: int
) -> Dense:
    """Box and Muller's transform, which makes two values of two doubles."""
    lead = skip % 2
    values = doubles(seeds, skip - lead, (lead + count + 1) // 2 * 2)
    radius = np.sqrt(polar.squared_radius(*np.frexp(np.maximum(values[:, 0::2], polar.SMALLEST))))
    cosine, sine = polar.direction(np.ascontiguousarray(values[:, 1::2]))
    np.multiply(radius, cosine, out=values[:, 0::2])
    np.multiply(radius, sine, out=values[:, 1::2])
    return values[:, lead : lead + count]


def _philox_doubles(seeds: Dense, skip: int, count: int) -> Dense:
    # Each counter gives four words, and NumPy counts up before it draws.
    counter, lead = (skip // 4 - 1) % 2**256, skip % 4
    words = [
        np.random.Philox(counter=counter, key=seed << 64 | seed).random_raw(lead + count)
        for seed in seeds.tolist()
    ]
    return np.array(words)[:, lead:].view(np.int64) * 2.0**-64 + 0.5
