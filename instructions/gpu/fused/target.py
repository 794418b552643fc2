"""Which groups the GPU takes, and by which program."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from ....gpu.context import GPUContext
from ....gpu.kernels import THREADS
from ....lang.fusion.groups import Constant, Group, Node, Role
from ...cell_functions import CELL_FUNCTIONS
from . import rows, tiles
from .cells import CellProgram
from .launches import FusedLaunches, Writer
from .programs import FEW_CELLS, Leading
from .rows import NARROW, SHORT_ROW, RowProgram
from .sweeps import SweepProgram, can_sweep

# Compile time and registers grow with these.
_MOST_NODES, _MOST_INPUTS = 96, 32
# A row is the work of one block at most, so a few very long ones would leave the card idle.
_WIDEST_FOR_FEW_ROWS = 2**14
# With fewer columns, too many threads would add to the same cell at once.
_FEWEST_COLUMNS_TO_SCATTER = 1024
_MOST_LONG_VECTORS = 2


class GpuTarget:
    most_groups = 16

    def __init__(self, gpu: GPUContext) -> None:
        self._gpu = gpu

    def accepts(self, group: Group) -> bool:
        return self._writer(group) is not None

    def kernel(self, groups: Sequence[Group]) -> FusedLaunches | None:
        if len(groups) == 1 and not self._beats_the_call(groups[0]):
            return None
        writers = [writer for group in groups if (writer := self._writer(group))]
        return FusedLaunches(self._gpu, groups, writers)

    def _beats_the_call(self, group: Group) -> bool:
        node = group.nodes[0]
        if len(group.nodes) > 1:
            return True
        if leading := _leading_product(group):
            return tiles.best_tile(self._gpu, *leading.sizes) is not None
        return node.role is not Role.CELL and not rows.is_sparse(group, node)

    def _writer(self, group: Group) -> Writer | None:
        if len(group.nodes) > _MOST_NODES or len(group.inputs) > _MOST_INPUTS:
            return None
        if any(n.role is Role.CELL and n.builtin not in CELL_FUNCTIONS for n in group.nodes):
            return None
        if any(_suits_cublas(group, node) for node in group.nodes):
            return None
        if not self._takes_sparse_products(group):
            return None
        leading = _leading_product(group)
        if leading and not self._can_lead(group, leading):
            return None
        if leading and can_sweep(self._gpu, group, leading):
            return partial(SweepProgram, self._gpu, group, leading=leading)
        others = [n for place, n in _numbered(group) if not leading or place != leading.place]
        widths = {_width_of_work(group, node) for node in others}
        widths |= {leading.sizes[2]} if leading else set()
        in_any_order = (Role.CELL, Role.COLUMN_AGGREGATE, Role.TOTAL)
        if len(widths) == 1 and all(node.role in in_any_order for node in others):
            return partial(CellProgram, self._gpu, group, leading=leading)
        if rows.sums_per_lane(group, THREADS) > rows.MOST_SUMS:
            return None
        if max(widths) > _WIDEST_FOR_FEW_ROWS and group.rows < self._gpu.driver.processors:
            return None
        return partial(RowProgram, self._gpu, group, leading=leading)

    def _can_lead(self, group: Group, leading: Leading) -> bool:
        """The factors are stored, and all else in the group is work on rows like the product's."""
        others = [node for place, node in _numbered(group) if place != leading.place]
        if max(leading.a, leading.b) >= len(group.inputs) or (leading.turn_a and others):
            return False
        refused = [Role.PRODUCT, Role.CROSS_PRODUCT]
        if tiles.best_tile(self._gpu, *leading.sizes):
            # Joining the blocks would hold up the next product. A graph runs it beside that.
            refused.append(Role.COLUMN_AGGREGATE)
        widths = {_width_of_work(group, node) for node in others}
        return all(node.role not in refused for node in others) and widths <= {1, leading.sizes[2]}

    def _takes_sparse_products(self, group: Group) -> bool:
        """`t(S) %*% Y` in a pass by rows adds in no fixed order, so it must save a pass over S."""
        products = [node for node in group.nodes if rows.is_sparse(group, node)]
        multiplied = {node.operands[0] for node in products if node.role is Role.PRODUCT}
        may_scatter = not self._gpu.settings.deterministic and self._gpu.precision == "double"
        for node in products:
            height, width = node.shape or (0, 0)
            if width > NARROW:
                return False
            if node.role is Role.CROSS_PRODUCT and not (
                may_scatter
                and node.operands[0] in multiplied
                and height >= _FEWEST_COLUMNS_TO_SCATTER
            ):
                return False
        return True


def _numbered(group: Group) -> enumerate[Node]:
    return enumerate(group.nodes, len(group.inputs))


def _width(group: Group, operand: int | Constant) -> int:
    return (group.shape_of(operand) or (1, 1))[1]


def _width_of_work(group: Group, node: Node) -> int:
    """The most cells of a row that the node reads or makes."""
    if rows.is_sparse(group, node):
        return _width(group, node.operands[1]) if node.role.spans_rows else NARROW
    made = node.shape[1] if node.shape and node.role is not Role.TOTAL else 1
    return max(made, _width(group, node.operands[0]))


def _suits_cublas(group: Group, node: Node) -> bool:
    """Whether it multiplies a large stored matrix with vectors for which a lane lacks registers."""
    first = node.operands[0]
    if not node.role.is_product or first not in range(len(group.inputs)):
        return False
    width, vectors = _width(group, first), (node.shape or (0, 0))[1]
    is_large = width > SHORT_ROW and group.rows * width > FEW_CELLS
    return is_large and _MOST_LONG_VECTORS < vectors <= NARROW and not rows.is_sparse(group, node)


def _leading_product(group: Group) -> Leading | None:
    """The first product in which neither its first factor's rows nor its own are narrow."""
    for place, node in _numbered(group):
        if not node.role.is_product or node.shape is None:
            continue
        a, b = (each for each in node.operands if isinstance(each, int))
        crosses = node.role is Role.CROSS_PRODUCT
        if min(_width(group, a), node.shape[1]) > NARROW:
            sizes = node.shape[0], group.rows if crosses else _width(group, a), node.shape[1]
            return Leading(place, a, b, crosses, node.transposed, sizes)
    return None
