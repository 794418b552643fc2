"""Chooses the routine of `products` for a node, and the shape of its tiles."""

from __future__ import annotations

import math

from ...lang.fusion.groups import Role
from .products import ROWS_OF_DOTS
from .sparse_products import SHORT_ROW
from .stages import PRODUCTS, is_sparse_at, node_at, places_read, width_of
from .writer import Writer

#: For each height of a tile, how many vectors of sums a row may have with 16 registers.
_VECTORS = {1: 8, 2: 4, 3: 3, 4: 3, 5: 2, 6: 2}
#: A multiple of the heights that a product's tiles may have.
_ROWS_OF_TILES = 12
# Enough independent sums to keep two multipliers busy.
_SUMS_IN_FLIGHT = 8


def product_call(out: Writer, place: int) -> str:
    group, layout, down = out.group, out.layout, out.down
    node = node_at(group, place)
    a, b = places_read(node)
    depth, cols = width_of(group, a), width_of(group, place)
    if is_sparse_at(group, a):
        csr = f"m{a}, columns{a}, values{a}"
        if node.role is Role.PRODUCT and cols == 1:
            are_short = f"x{a}[rows] < {SHORT_ROW} * rows"
            return f"sparse_times_column(m{place}, {csr}, x{b}, count, {are_short})"
        if node.role is Role.PRODUCT:
            return f"sparse_times_matrix(m{place}, {csr}, x{b}, count, {cols})"
        target = f"s{place}, {layout.sums[place].padded}"
        return f"add_sparse_cross_product({target}, {csr}, m{b}, {down(b)}, count, {cols})"

    def fetching(streamed: int, cells_of_step: float) -> str:
        """The products that read an input share the fetching of its next block."""
        if streamed >= len(group.inputs):
            return f"m{streamed}, 0"
        readers = [
            at
            for at, each in enumerate(group.nodes, len(group.inputs))
            if each.role in PRODUCTS and streamed in each.operands
        ]
        rows_ahead = f"(count + count * {readers.index(place)} // {len(readers)})"
        pace = math.ceil(cells_of_step / len(readers))
        return f"m{streamed} + {rows_ahead} * {down(streamed)}, {pace}"

    if node.role is Role.CROSS_PRODUCT:
        sums = layout.sums[place]
        a, b = (b, a) if sums.transposed else (a, b)
        heights = [sums.rows] if sums.rows in _VECTORS else [4, 5, 6]
        height, width, tiles = _tile(sums.rows, sums.cols, heights, layout.lanes)
        operands = f"m{a}, {down(a)}, {sums.rows}, m{b}, {down(b)}, {sums.cols}"
        tiling = f"{height}, {width}, {fetching(b, sums.cols / tiles)}"
        return f"add_cross_product(s{place}, {sums.padded}, {operands}, count, {tiling})"
    operands = f"m{place}, m{a}, {down(a)}, x{b}, count, {out.width(depth)}"
    if cols == 1:
        return f"times_column({operands}, {fetching(a, ROWS_OF_DOTS * min(depth, layout.lanes))})"
    height, width, tiles = _tile(_ROWS_OF_TILES, cols, [4, 6], layout.lanes)
    tiling = f"{height}, {width}, {fetching(a, _ROWS_OF_TILES / tiles)}"
    return f"times_matrix({operands}, {cols}, {tiling})"


def _tile(rows: int, cols: int, heights: list[int], lanes: int) -> tuple[int, int, int]:
    """The height and width that take the fewest cycles, and how many such tiles there are."""

    def pieces(length: int, size: int) -> list[int]:
        return [min(size, length - start) for start in range(0, length, size)]

    def sums_of_tiles(height: int) -> list[int]:
        across = pieces(math.ceil(cols / lanes), _VECTORS[height])
        return [high * wide for high in pieces(rows, height) for wide in across]

    best = min(heights, key=lambda each: sum(max(n, _SUMS_IN_FLIGHT) for n in sums_of_tiles(each)))
    return best, _VECTORS[best] * lanes, len(sums_of_tiles(best))
