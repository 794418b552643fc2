"""The sizes of a convolution, a pooling and a resizing, checked once and used on every device.

Images are N x C x H x W in row-major order. A pair is (vertical, horizontal).
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

from ..checks import known_mode

Pair: TypeAlias = tuple[int, int]
Quad: TypeAlias = tuple[int, int, int, int]

# For each direction of a convolution, its two operands and its result: images x, filters w and
# outputs y, or their gradients.
DIRECTIONS = {
    "forward": ("x", "w", "y"),
    "backward_data": ("w", "y", "x"),
    "backward_filter": ("x", "y", "w"),
}
POOLING_MODES = ("max", "avg")
RESIZE_MODES = ("nearest", "nearest_exact", "bilinear", "bicubic", "lanczos3")
# Positions within one padded image side are 32-bit numbers in every library and kernel.
_LONGEST_SIDE = 2**31 - 1


class Axis(NamedTuple):
    """How a window slides along one side of an image."""

    size: int
    taps: int
    stride: int
    padding: int
    dilation: int = 1

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def padded(self) -> int:
        return self.size + 2 * self.padding

    @property
    def steps(self) -> int:
        return (self.padded - self.reach) // self.stride + 1

    def overlap(self, tap: int) -> tuple[slice, slice]:
        """The steps at which a tap is inside the image, and the cells that it meets there."""
        offset = tap * self.dilation - self.padding
        first = max(0, -(offset // self.stride))
        end = max(first, min(self.steps, (self.size - 1 - offset) // self.stride + 1))
        cells = slice(first * self.stride + offset, end * self.stride + offset, self.stride)
        return slice(first, end), cells


@dataclass(frozen=True)
class ConvolutionSpec:
    """Images (N, C, H, W) under filters (K, C / groups, R, S).

    Without `flip` this is a cross-correlation, as is usual in neural networks.
    """

    input_shape: Quad
    filter_shape: Quad
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    dilation: Pair = (1, 1)
    groups: int = 1
    flip: bool = False

    def __post_init__(self) -> None:
        _settle(self, "input_shape", N=0, C=1, H=1, W=1)
        _settle(self, "filter_shape", K=1, C=1, R=1, S=1)
        _settle(self, "stride", h=1, w=1)
        _settle(self, "padding", h=0, w=0)
        _settle(self, "dilation", h=1, w=1)
        channels, filters = self.input_shape[1], self.filter_shape[0]
        positive = isinstance(self.groups, Integral) and self.groups > 0
        if not positive or channels % self.groups or filters % self.groups:
            raise ValueError(
                f"groups must be a positive divisor of the {channels} channels and of the "
                f"{filters} filters, but is {self.groups}"
            )
        if self.filter_shape[1] != channels // self.groups:
            split = f" in {self.groups} groups" * (self.groups > 1)
            raise ValueError(
                f"C in filter_shape must be {channels // self.groups}, as the images have "
                f"{channels} channels{split}, but is {self.filter_shape[1]}"
            )
        _require_fit("filter", *self.axes)

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        sides = self.input_shape[2:], self.filter_shape[2:]
        return tuple(map(Axis, *sides, self.stride, self.padding, self.dilation))

    @cached_property
    def output_shape(self) -> Quad:
        return self.input_shape[0], self.filter_shape[0], self.axes[0].steps, self.axes[1].steps

    @property
    def multiplications(self) -> int:
        return math.prod(self.output_shape) * math.prod(self.filter_shape[1:])


@dataclass(frozen=True)
class PoolingSpec:
    """The maximum or the average of each window. Padding counts only in an average, as zeros."""

    mode: str
    input_shape: Quad
    pool_size: Pair
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)

    def __post_init__(self) -> None:
        object.__setattr__(self, "mode", known_mode("pooling", self.mode, POOLING_MODES))
        _settle(self, "input_shape", N=0, C=1, H=1, W=1)
        _settle(self, "pool_size", R=1, S=1)
        _settle(self, "stride", h=1, w=1)
        _settle(self, "padding", h=0, w=0)
        _require_fit("window", *self.axes)

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(map(Axis, self.input_shape[2:], self.pool_size, self.stride, self.padding))

    @cached_property
    def output_shape(self) -> Quad:
        return *self.input_shape[:2], self.axes[0].steps, self.axes[1].steps


@dataclass(frozen=True)
class ResizeSpec:
    """Images (N, C, H, W) brought to `output_size`.

    With `align_corners` the centres of the corner pixels coincide, and without it the edges do.
    """

    input_shape: Quad
    output_size: Pair
    mode: str
    align_corners: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "mode", known_mode("interpolate", self.mode, RESIZE_MODES))
        _settle(self, "input_shape", N=0, C=1, H=1, W=1)
        _settle(self, "output_size", H=1, W=1)

    @property
    def output_shape(self) -> Quad:
        return *self.input_shape[:2], *self.output_size


def _settle(spec: Any, name: str, **least: int) -> None:
    """Check a field's sizes against their lowest values, and store them as a tuple of ints."""
    given = getattr(spec, name)
    sizes = tuple(given) if isinstance(given, Iterable) else (given,)
    if len(sizes) != len(least) or not all(isinstance(size, Integral) for size in sizes):
        raise ValueError(
            f"{name} must be {len(least)} whole numbers, [{', '.join(least)}], but is {list(sizes)}"
        )
    for (letter, lowest), size in zip(least.items(), sizes, strict=True):
        if size < lowest:
            raise ValueError(f"{letter} in {name} must be at least {lowest}, but is {size}")
        if size > _LONGEST_SIDE and letter != "N":
            raise ValueError(f"{letter} in {name} must be at most {_LONGEST_SIDE}, but is {size}")
    object.__setattr__(spec, name, tuple(map(int, sizes)))


def _require_fit(what: str, down: Axis, across: Axis) -> None:
    image = f"{down.padded}x{across.padded} with its padding"
    if down.reach > down.padded or across.reach > across.padded:
        raise ValueError(f"the {what} spans {down.reach}x{across.reach}, but an image is {image}")
    if max(down.padded, across.padded) > _LONGEST_SIDE:
        raise ValueError(f"a side must be at most {_LONGEST_SIDE}, but an image is {image}")
