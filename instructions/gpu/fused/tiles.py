"""Which products our own kernel multiplies, and in tiles of what size.

A product of a training step takes microseconds, most of them in its launch and in waiting for the
first cells. So a tile is small enough to give every processor one, its inner dimension is split
among the warps, and what follows the product happens before anything is stored. Sums are doubles
at every precision, which costs nothing on cards whose tensor cores have that type.
"""

from __future__ import annotations

from typing import NamedTuple

from ....gpu.context import GPUContext
from ....gpu.kernels import THREADS
from ....gpu.sizes import WARP, pieces

_CARDS_WITH_FAST_DOUBLES = ((9, 0), (10, 0))
# A tile's time is counted in cells of the factors that its processor reads, 0.2 ns each on an H100.
_COST_OF_A_START, _COST_OF_A_RESULT = 3000, 4
# Beyond this, by the bytes of a cell, cuBLAS and a second kernel after it are quicker.
_HIGHEST_COST = {8: 50_000, 4: 110_000}
_WARPS = THREADS // WARP


class Tile(NamedTuple):
    """The arguments of the CUDA template of this name."""

    warp_rows: int
    warp_cols: int
    down: int = 1
    across: int = 1
    #: How many steps of the inner dimension are loaded before the first is used.
    depth: int = 4

    @property
    def rows(self) -> int:
        return self.warp_rows * self.down

    @property
    def cols(self) -> int:
        return self.warp_cols * self.across

    @property
    def doubles_shared(self) -> int:
        return _WARPS // (self.down * self.across) * self.rows * (self.cols + 1)

    @property
    def text(self) -> str:
        return f"Tile<{', '.join(map(str, self))}>"

    def cost(self, rows: int, inner: int, cols: int, processors: int) -> int:
        """That of the busiest processor."""
        count = pieces(rows, self.rows) * pieces(cols, self.cols)
        each = (self.rows + self.cols) * inner + _COST_OF_A_RESULT * self.rows * self.cols
        return pieces(count, processors) * (_COST_OF_A_START + each)


_TILES = (
    Tile(16, 8, depth=8),
    Tile(16, 16),
    Tile(16, 32),
    Tile(16, 32, down=2),
    Tile(16, 32, down=2, across=2),
)


def has_fast_doubles(gpu: GPUContext) -> bool:
    return gpu.driver.capability in _CARDS_WITH_FAST_DOUBLES


def best_tile(
    gpu: GPUContext, rows: int, inner: int, cols: int, *, whole_rows: bool = False
) -> Tile | None:
    """None if the product is cuBLAS's. For `whole_rows`, no row is cut into several tiles."""
    if not has_fast_doubles(gpu):
        return None
    costs = {
        tile: tile.cost(rows, inner, cols, gpu.driver.processors)
        for tile in _TILES
        if tile.cols >= cols or not whole_rows
    }
    best = min(costs, key=costs.__getitem__, default=None)
    return best if best and costs[best] <= _HIGHEST_COST[gpu.dtype.itemsize] else None
