"""How the implicit convolution's work is cut up: the constants of a kernel, and its launch."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ..sizes import WARP, pieces
from .specs import Axis, ConvolutionSpec

_LONGEST_STRIP = 8
_MOST_ROW_TAPS = 7
# A column of the image is held in registers, so its pixels cannot lie far apart.
_WIDEST_HOP = 4
_STAGED_BYTES = 16 * 1024
# Fewer warps than this leave a processor waiting for its loads.
_WARPS_PER_PROCESSOR = 12
# The bytes of running sums that a thread can keep in registers beside its operands.
_GATHER_SUM_BYTES, _FILTER_SUM_BYTES = 256, 400


class GatherTiles(NamedTuple):
    """Forward and backward-data. The fields are the kernel's macros."""

    tile: int
    rows: int
    row_taps: int
    lanes: int
    slices: int


class FilterTiles(NamedTuple):
    """Backward-filter. The fields are the kernel's macros."""

    tile: int
    channel_tile: int
    rows: int
    row_taps: int
    column_taps: int
    threads: int


class Tiling(NamedTuple):
    defines: dict[str, Any]
    blocks: int
    threads: int


class _Side(NamedTuple):
    """The kernel's struct of the same name."""

    phases: int
    positions: int
    taps: int
    hop: int
    gap: int

    @staticmethod
    def of(axis: Axis, backward: bool) -> _Side:
        if not backward:
            return _Side(1, axis.steps, axis.taps, axis.stride, axis.dilation)
        common = math.gcd(axis.stride, axis.dilation)
        taps = pieces(axis.taps, axis.stride // common)
        positions = pieces(axis.size, axis.stride)
        return _Side(min(axis.stride, axis.size), positions, taps, 1, axis.dilation // common)

    @property
    def row_taps(self) -> int:
        shares_rows = self.gap == 1 and self.hop <= _WIDEST_HOP
        return _even_piece(self.taps, _MOST_ROW_TAPS) if shares_rows else 1


def gather_tiling(spec: ConvolutionSpec, backward: bool, itemsize: int, processors: int) -> Tiling:
    down, across = (_Side.of(axis, backward) for axis in spec.axes)
    targets, sources = spec.filter_shape[0] // spec.groups, spec.filter_shape[1]
    if backward:
        targets, sources = sources, targets

    def count(tiles: GatherTiles) -> tuple[int, int]:
        """The blocks, and the steps of each sum."""
        strips = spec.input_shape[0] * pieces(down.positions, tiles.rows) * across.positions
        kinds = spec.groups * down.phases * across.phases * pieces(targets, tiles.tile)
        steps = sources * pieces(down.taps, tiles.row_taps) * across.taps
        return kinds * pieces(strips, tiles.lanes), steps

    rows = _even_piece(down.positions, _LONGEST_STRIP)
    tile = _even_piece(targets, min(32, _GATHER_SUM_BYTES // itemsize // rows))
    tiles = GatherTiles(tile, rows, down.row_taps, WARP, 1)
    warps, steps = count(tiles)
    slices = 1
    while slices < 8 and warps * slices < _WARPS_PER_PROCESSOR * processors and steps >= 8 * slices:
        slices *= 2
    tiles = tiles._replace(lanes=max(WARP, 128 // slices), slices=slices)
    blocks, steps = count(tiles)
    step_bytes = pieces(tiles.tile * tiles.row_taps * itemsize, 16) * 16
    defines = {
        **_macros(tiles),
        "BACKWARD": backward,
        "STAGED": min(steps, max(1, _STAGED_BYTES // step_bytes // tiles.slices) * tiles.slices),
        "STEP_NUMBER": "unsigned" if steps < 2**31 else "index_t",
    }
    return Tiling(defines, blocks, tiles.lanes * tiles.slices)


def filter_tiling(spec: ConvolutionSpec, itemsize: int, processors: int) -> Tiling:
    down = _Side.of(spec.axes[0], backward=False)
    filters, channels, _, columns = spec.filter_shape
    filters //= spec.groups
    extents = {"channel_tile": channels, "tile": filters, "column_taps": columns}
    extents["row_taps"] = down.taps

    def count_blocks(tiles: FilterTiles) -> int:
        counts = (pieces(extent, getattr(tiles, name)) for name, extent in extents.items())
        return spec.groups * math.prod(counts)

    room = _FILTER_SUM_BYTES // itemsize // down.row_taps
    column_taps = _even_piece(columns, min(5, room))
    tile = _even_piece(filters, min(8, room // column_taps))
    channel_tile = _even_piece(channels, min(4, room // column_taps // tile))
    tiles = FilterTiles(tile, channel_tile, 1, down.row_taps, column_taps, 128)
    # A sum cannot be shared between blocks, so a small filter needs small tiles to fill the card.
    for name in extents:
        while count_blocks(tiles) < processors and getattr(tiles, name) > 1:
            tiles = tiles._replace(**{name: getattr(tiles, name) // 2})
    rows = _even_piece(down.positions, min(_LONGEST_STRIP, 128 // itemsize // tiles.tile))
    strips = spec.input_shape[0] * pieces(down.positions, rows) * spec.axes[1].steps
    light = math.prod(getattr(tiles, name) for name in extents) * itemsize <= _FILTER_SUM_BYTES // 4
    threads = 512 if light and count_blocks(tiles) < 4 * processors else 128
    tiles = tiles._replace(rows=rows, threads=min(threads, pieces(strips, WARP) * WARP))
    return Tiling(_macros(tiles), count_blocks(tiles), tiles.threads)


def _macros(tiles: GatherTiles | FilterTiles) -> dict[str, Any]:
    return {name.upper(): value for name, value in tiles._asdict().items()}


def _even_piece(count: int, most: int) -> int:
    """The size of the fewest pieces of at most `most` that cover `count`, with least left over."""
    return pieces(count, pieces(count, most))
