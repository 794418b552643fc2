"""What the networks that compete for an `RnnAlgorithm` have in common."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..array import DeviceArray
from ..owner import Owner
from ..scalars import DeviceScalar
from ..sizes import pieces

_ALIGNMENT = 256


class StackedWeights(NamedTuple):
    """One LSTM layer as an (inputs + hidden) x 4*hidden matrix and a row of biases.

    The rows of the inputs come first, and the gates are in the order i, f, o, g.
    """

    matrix: DeviceArray
    bias: DeviceArray


Weights: TypeAlias = DeviceArray | StackedWeights
Seed: TypeAlias = int | DeviceScalar


class Matrices(NamedTuple):
    """A caller's sequences and states, or their gradients, with a row for each sequence.

    None stands for zeros where it is read, and is skipped where it would be written.
    """

    sequences: DeviceArray | None
    h: DeviceArray | None
    c: DeviceArray | None


class Network(Owner, ABC):
    """One way to run an `RnnProblem`. It owns its reserve and masks, and is lent a workspace."""

    name: str
    workspace_bytes: int
    reserve_bytes: int
    #: Whether `backward` reads the arrays that `forward` was given, which must then not change.
    keeps_arguments: bool

    @abstractmethod
    def forward(
        self,
        given: Matrices,
        weights: Weights,
        results: Matrices,
        seed: Seed,
        workspace: DeviceArray,
    ) -> None: ...

    @abstractmethod
    def backward(
        self, given: Matrices, d_weights: Weights | None, results: Matrices, workspace: DeviceArray
    ) -> None:
        """For the latest forward pass, any number of times."""


class Parts:
    """Arrays that lie one after another in a block, and then `tail` bytes."""

    def __init__(
        self, dtype: np.dtype[Any], shapes: Sequence[tuple[int, ...]], tail: int = 0
    ) -> None:
        self._dtype, self._shapes, self._tail = dtype, shapes, tail
        lines = (pieces(math.prod(shape) * dtype.itemsize, _ALIGNMENT) for shape in shapes)
        self._starts = [_ALIGNMENT * line for line in accumulate(lines, initial=0)]
        self.nbytes = self._starts[-1] + tail

    def within(self, block: DeviceArray) -> list[DeviceArray]:
        places = zip(self._shapes, self._starts, strict=False)
        arrays = [block.view(shape, start, self._dtype) for shape, start in places]
        return [*arrays, block.view((self._tail,), self._starts[-1])]
