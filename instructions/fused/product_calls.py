"""Chooses the routine of `products` for a node, and the shape of its tiles."""

from __future__ import annotations

import math

from ...lang.fusion.groups import Role
from .nodes import is_sparse_at, node_at, places_read, width_of
from .products import ROWS_OF_DOTS
from .sparse_products import SHORT_ROW
from .writer import Writer

#: For each height of a tile, how many vectors of sums a row may have with 16 registers.
_VECTORS = {1: 8, 2: 4, 3: 3, 4: 3, 5: 2, 6: 2}
#: A multiple of the heights that a product's tiles may have.
_ROWS_OF_TILES = 12
# Enough independent sums to keep two multipliers busy.
_SUMS_IN_FLIGHT = 8


def product_call(out: Writer, place: int) -> str:
    node = node_at(out.group, place)
    a, b = places_read(node)
    if is_sparse_at(out.group, a):
        return _sparse_call(out, place, a, b)
    if node.role is Role.CROSS_PRODUCT:
        return _cross_call(out, place, a, b)
    depth, cols, lanes = width_of(out.group, a), width_of(out.group, place), out.layout.lanes
    operands = f"m{place}, {_rows(out, a)}, x{b}, count, {out.width(depth)}"
    if cols == 1:
        ahead, pace = _fetching(out, place, a, ROWS_OF_DOTS * min(depth, lanes))
        return f"times_column({operands}, {ahead}, {pace})"
    height, width, tiles = _tile(_ROWS_OF_TILES, cols, [4, 6], lanes)
    ahead, pace = _fetching(out, place, a, _ROWS_OF_TILES / tiles)
    return f"times_matrix({operands}, {cols}, {ahead}, Tiling({height}, {width}, {pace}))"


def _cross_call(out: Writer, place: int, a: int, b: int) -> str:
    sums = out.layout.sums[place]
    a, b = (b, a) if sums.transposed else (a, b)
    heights = [sums.rows] if sums.rows in _VECTORS else [4, 5, 6]
    height, width, tiles = _tile(sums.rows, sums.cols, heights, out.layout.lanes)
    ahead, pace = _fetching(out, place, b, sums.cols / tiles)
    factors = f"{_rows(out, a)}, {sums.rows}, {_rows(out, b)}, {sums.cols}"
    tiling = f"{ahead}, Tiling({height}, {width}, {pace})"
    return f"add_cross_product(Rows(s{place}, {sums.padded}), {factors}, count, {tiling})"


def _sparse_call(out: Writer, place: int, a: int, b: int) -> str:
    S, cols = f"Compressed(values{a}, columns{a}, m{a})", width_of(out.group, place)
    if node_at(out.group, place).role is Role.CROSS_PRODUCT:
        sums = f"s{place}, {out.layout.sums[place].padded}"
        return f"add_sparse_cross_product({sums}, {S}, {_rows(out, b)}, count, {cols})"
    if cols == 1:
        are_short = f"x{a}[rows] < {SHORT_ROW} * rows"
        return f"sparse_times_column(m{place}, {S}, x{b}, count, {are_short})"
    return f"sparse_times_matrix(m{place}, {S}, x{b}, count, {cols})"


def _rows(out: Writer, place: int) -> str:
    return f"Rows(m{place}, {out.down(place)})"


def _fetching(out: Writer, place: int, streamed: int, cells_of_step: float) -> tuple[str, int]:
    """Where to fetch from, and the pace. The products that read an input share its next block."""
    group = out.group
    if streamed >= len(group.inputs):
        return f"m{streamed}", 0
    readers = [
        at
        for at, each in enumerate(group.nodes, len(group.inputs))
        if each.role.is_product and streamed in each.operands
    ]
    rows_ahead = f"(count + count * {readers.index(place)} // {len(readers)})"
    ahead = f"m{streamed} + {rows_ahead} * {out.down(streamed)}"
    return ahead, math.ceil(cells_of_step / len(readers))


def _tile(rows: int, cols: int, heights: list[int], lanes: int) -> tuple[int, int, int]:
    """The height and width that take the fewest cycles, and how many such tiles there are."""

    def pieces(length: int, size: int) -> list[int]:
        return [min(size, length - start) for start in range(0, length, size)]

    def sums_of_tiles(height: int) -> list[int]:
        across = pieces(math.ceil(cols / lanes), _VECTORS[height])
        return [high * wide for high in pieces(rows, height) for wide in across]

    best = min(heights, key=lambda each: sum(max(n, _SUMS_IN_FLIGHT) for n in sums_of_tiles(each)))
    return best, _VECTORS[best] * lanes, len(sums_of_tiles(best))
