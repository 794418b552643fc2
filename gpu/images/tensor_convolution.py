"""Our convolution on the tensor cores for doubles, and how its work is cut up."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from ..array import DeviceArray
from ..nvidia import hopper
from ..sizes import pieces
from .convolution import ConvolutionAlgorithm
from .cuda_text import axes_defines
from .specs import ConvolutionSpec
from .tensor_kernels import SUM_PARTS, TENSOR_CONVOLVE

if TYPE_CHECKING:
    from ..context import GPUContext

# As in the kernel.
_THREADS, _DEPTH, _STAGES = 384, 32, 3
# It counts cells in 32 bits, and marks what lies nowhere by a coordinate of 2^30.
_MOST_CELLS, _LONGEST_REACH = 2**31, 2**28
_MOST_PARTS = 64
# Starting a block and storing its sums take about as long as this many stages.
_FIXED_STAGES = 3


class _Tiling(NamedTuple):
    row_tiles: int
    row_warps: int
    column_tiles: int
    #: The stages that a block sums, and the parts into which that cuts the depth.
    span: int
    parts: int
    blocks: int

    @property
    def rows(self) -> int:
        return 16 * self.row_tiles * self.row_warps

    @property
    def columns(self) -> int:
        return 16 * self.column_tiles

    def shared_bytes(self, itemsize: int) -> int:
        right = max(self.columns * (_DEPTH + 4), _DEPTH * (self.columns + 8))
        sums = 4 // self.row_warps * self.rows * (self.columns + 8) * 8
        return max(_STAGES * (self.rows * (_DEPTH + 4) + right) * itemsize, sums)


class TensorConvolution(ConvolutionAlgorithm):
    """It needs a Hopper card, and for backward-data a stride of 1. It sums singles as doubles."""

    name = "tensor"

    def __init__(self, gpu: GPUContext, spec: ConvolutionSpec, direction: str = "forward") -> None:
        super().__init__(gpu, spec, direction)
        self._workspace_cells = 0
        self._kernel = None
        with self.acquiring():
            if not self.suits(gpu, spec, direction):
                return
            self._tiling = tiling = _best_tiling(spec, direction, gpu.driver.processors)
            self._shared_bytes = tiling.shared_bytes(gpu.dtype.itemsize)
            self._kernel = gpu.kernel(
                TENSOR_CONVOLVE,
                **axes_defines(*spec.axes),
                DIRECTION=direction.upper(),
                GROUPS=spec.groups,
                FILTERS=spec.filter_shape[0] // spec.groups,
                CHANNELS=spec.filter_shape[1],
                FLIP=bool(spec.flip),
                ROW_TILES=tiling.row_tiles,
                ROW_WARPS=tiling.row_warps,
                COLUMN_TILES=tiling.column_tiles,
                SHARED_BYTES=self._shared_bytes,
            )
            hopper.allow(gpu.driver, self._kernel.function, self._shared_bytes)
            if tiling.parts > 1:
                rows, columns, _ = _product_sizes(spec, direction)
                self._workspace_cells = tiling.parts * spec.groups * rows * columns

    @staticmethod
    def suits(gpu: GPUContext, spec: ConvolutionSpec, direction: str) -> bool:
        shapes = spec.input_shape, spec.filter_shape, spec.output_shape
        return (
            gpu.driver.capability == hopper.CAPABILITY
            and (direction != "backward_data" or all(axis.stride == 1 for axis in spec.axes))
            and all(math.prod(shape) < _MOST_CELLS for shape in shapes)
            and all(axis.size + 2 * axis.padding < _LONGEST_REACH for axis in spec.axes)
        )

    @staticmethod
    def should_win(spec: ConvolutionSpec, direction: str) -> bool:
        """Without timing: whether the product fills its tiles."""
        return min(_product_sizes(spec, direction)) >= _DEPTH

    def is_available(self) -> bool:
        return super().is_available() and self._kernel is not None

    @property
    def workspace_bytes(self) -> int:
        self.require_open()
        return self._workspace_cells * self._gpu.dtype.itemsize

    def _launch(self, first: DeviceArray, second: DeviceArray, result: DeviceArray) -> None:
        assert self._kernel is not None
        gpu, tiling = self._gpu, self._tiling
        factors = (first, second) if self.direction == "backward_data" else (second, first)
        arguments = *factors, self.spec.input_shape[0], tiling.span, tiling.parts, result.size
        if tiling.parts == 1:
            self._kernel(tiling.blocks, _THREADS, result, *arguments, shared=self._shared_bytes)
            return
        with gpu.empty((self._workspace_cells,), kind="workspace") as parts:
            self._kernel(tiling.blocks, _THREADS, parts, *arguments, shared=self._shared_bytes)
            gpu.kernel(SUM_PARTS).over(result.size, result, parts, tiling.parts, result.size)


def _product_sizes(spec: ConvolutionSpec, direction: str) -> tuple[int, int, int]:
    """One group's rows, columns and depth."""
    filters, channels, *taps = spec.filter_shape
    filters, area, images = filters // spec.groups, math.prod(taps), spec.input_shape[0]
    inputs, outputs = (images * math.prod(s[2:]) for s in (spec.input_shape, spec.output_shape))
    return {
        "forward": (filters, outputs, channels * area),
        "backward_data": (channels, inputs, filters * area),
        "backward_filter": (filters, channels * area, outputs),
    }[direction]


def _best_tiling(spec: ConvolutionSpec, direction: str, processors: int) -> _Tiling:
    rows, columns, depth = _product_sizes(spec, direction)
    stages = max(pieces(depth, _DEPTH), 1)
    row_tiles, row_warps = 1 + (rows > 16), 1 + (rows > 32)
    costs = {}
    for column_tiles in range(2, 7):
        tiles = spec.groups * pieces(rows, 16 * row_tiles * row_warps)
        tiles *= pieces(columns, 16 * column_tiles)
        for most_parts in (1, min(max(processors // max(tiles, 1), 1), _MOST_PARTS)):
            span = pieces(stages, most_parts)
            parts = pieces(stages, span)
            tiling = _Tiling(row_tiles, row_warps, column_tiles, span, parts, tiles * parts)
            # In clocks: multiplying, and the share of gathering that it does not hide.
            stage = tiling.rows * tiling.columns / 4 + 3 * (tiling.rows + tiling.columns)
            waves = pieces(tiling.blocks, processors)
            costs[tiling] = waves * (span + _FIXED_STAGES) * stage + 5000 * (parts > 1)
    return min(costs, key=costs.__getitem__)
