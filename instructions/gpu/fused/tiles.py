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

_CARDS_WITH_FAST_DOUBLES = ((9, 0), (10, 0))
# Beyond these cuBLAS is quicker, even with a second kernel after it.
_MOST_MULTIPLICATIONS = 2**28
_MOST_CELLS = 2**22
_LONGEST_INNER = 4096
_WARPS = THREADS // 32


class Tile(NamedTuple):
    """The arguments of the CUDA template of this name."""

    warp_rows: int
    warp_cols: int
    down: int = 1
    across: int = 1
    #: How many steps of the inner dimension are loaded before the first is used.
    depth: int = 8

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

    def count(self, rows: int, cols: int) -> int:
        return -(-rows // self.rows) * -(-cols // self.cols)


_TILES = (
    Tile(16, 8),
    Tile(16, 16),
    Tile(16, 32),
    Tile(16, 32, 2, 1),
    Tile(16, 32, 2, 2),
    Tile(16, 32, 4, 2),
)
#: For a program that needs whole rows of the product: one line of threads for each row.
ROW_TILES = (Tile(16, 16), Tile(16, 32))


def is_small(gpu: GPUContext, rows: int, inner: int, cols: int) -> bool:
    return (
        gpu.driver.capability in _CARDS_WITH_FAST_DOUBLES
        and rows * inner * cols <= _MOST_MULTIPLICATIONS
        and rows * cols <= _MOST_CELLS
        and inner <= _LONGEST_INNER
    )


def best_tile(gpu: GPUContext, rows: int, cols: int) -> Tile:
    """The one with which the busiest processor reads the fewest cells of the factors."""

    def reads(tile: Tile) -> int:
        return -(-tile.count(rows, cols) // gpu.driver.processors) * (tile.rows + tile.cols)

    return min(_TILES, key=reads)
