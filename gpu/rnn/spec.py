"""The sizes of a recurrent network, and where each of its weights lies. Needs no device."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from ..checks import known_mode, whole_number

_GATES = {"rnn_relu": 1, "rnn_tanh": 1, "lstm": 4, "gru": 3}


class WeightSlices(NamedTuple):
    """One direction of one layer in the flat weights. A matrix has a row for each gate unit."""

    input_matrix: slice
    recurrent_matrix: slice
    input_bias: slice
    recurrent_bias: slice


@dataclass(frozen=True)
class RnnSpec:
    """A recurrent network: `inputs` values a step go through `layers` layers of `hidden` units.

    `mode` is rnn_relu, rnn_tanh, lstm or gru, in any letter case. `dropout` is the share of a
    layer's outputs that the next layer sees as zero. Bad values raise `ValueError`.
    """

    mode: str
    inputs: int
    hidden: int
    layers: int = 1
    bidirectional: bool = False
    dropout: float = 0.0

    def __post_init__(self) -> None:
        settle = partial(object.__setattr__, self)
        settle("mode", known_mode("rnn", self.mode, _GATES))
        for name in ("inputs", "hidden", "layers"):
            settle(name, whole_number(name, getattr(self, name), least=1))
        settle("bidirectional", bool(self.bidirectional))
        if not 0 <= self.dropout < 1:
            raise ValueError(f"dropout must be at least 0 and below 1, but is {self.dropout}")

    @property
    def gates(self) -> int:
        return _GATES[self.mode]

    @property
    def directions(self) -> int:
        return 2 if self.bidirectional else 1

    @property
    def outputs(self) -> int:
        """Values that a layer gives at each step."""
        return self.directions * self.hidden

    @property
    def has_cell_state(self) -> bool:
        return self.mode == "lstm"

    @property
    def drops(self) -> bool:
        return self.dropout > 0 and self.layers > 1

    @property
    def weight_count(self) -> int:
        columns = self.inputs + (self.layers - 1) * self.outputs + self.layers * (self.hidden + 2)
        return self.directions * self.gates * self.hidden * columns

    @cached_property
    def weight_slices(self) -> tuple[WeightSlices, ...]:
        """In the order of PyTorch's `parameters()`: by layer, forward before reverse."""
        found, start = [], 0
        for layer in range(self.layers):
            for _ in range(self.directions):
                parts = []
                for columns in (self.outputs if layer else self.inputs, self.hidden, 1, 1):
                    parts.append(slice(start, start + self.gates * self.hidden * columns))
                    start = parts[-1].stop
                found.append(WeightSlices(*parts))
        return tuple(found)

    def describe(self) -> str:
        both = " in both directions" * self.bidirectional
        return (
            f"a {self.layers}-layer {self.mode}{both} "
            f"with {self.inputs} inputs and {self.hidden} hidden units"
        )


class RnnProblem(NamedTuple):
    """All that the choice of an algorithm, and its descriptors or kernels, depend on."""

    spec: RnnSpec
    batch: int
    steps: int
    #: Whether the sequences may have different lengths.
    padded: bool
    training: bool
    #: Whether the weights come as `StackedWeights`.
    stacked: bool


def checked_lengths(lengths: Sequence[float], batch: int, steps: int) -> tuple[int, ...] | None:
    """The sequences' lengths as integers, or None if each has all the steps."""
    if len(lengths) != batch:
        raise ValueError(f"there must be {batch} lengths, one a sequence, but are {len(lengths)}")
    for number, length in enumerate(lengths, 1):
        if not 1 <= length <= steps or length % 1:
            raise ValueError(
                f"lengths must be whole numbers from 1 to {steps}, "
                f"but that of sequence {number} is {length:g}"
            )
    return tuple(map(int, lengths)) if any(length < steps for length in lengths) else None
