"""Which groups are worth a kernel, and what one saves. Times are rough, and in nanoseconds."""

from __future__ import annotations

from ...lang.fusion.groups import Group, Node, Role
from .c_expressions import native_form
from .stages import PRODUCTS, is_costly, loop_width, places_read, width_of

# Beyond these, BLAS's packing of the factors repays itself.
_WIDEST_PRODUCT = 64
_MOST_CELLS_OF_FACTOR = 2**15
_MOST_CELLS_OF_COLUMN = 2**17
# Compiling takes more than proportionally longer.
_MOST_NODES = 96
# Single precision counts columns up to here.
_MOST_COLUMNS_TO_INDEX = 2**24

_CALL, _FUSED_CALL = 2_000, 12_000
_CELL, _COSTLY_CELL, _ROW, _TERM, NON_ZERO = 0.6, 4.0, 6.0, 0.06, 1.5


def can_fuse(group: Group) -> bool:
    return len(group.nodes) <= _MOST_NODES and all(_suits(group, node) for node in group.nodes)


def _suits(group: Group, node: Node) -> bool:
    if node.role is Role.CELL:
        return native_form(node.builtin) is not None
    if node.role not in PRODUCTS:
        return "Index" not in node.builtin.name or group.cols <= _MOST_COLUMNS_TO_INDEX
    a = places_read(node)[0]
    depth, cols = width_of(group, a), (node.shape or (1, 1))[1]
    if _is_sparse(group, a):
        is_small = node.role is Role.PRODUCT or depth * cols <= _MOST_CELLS_OF_COLUMN
        return is_small and cols <= _WIDEST_PRODUCT
    narrow = cols if node.role is Role.PRODUCT else min(depth, cols)
    most = _MOST_CELLS_OF_COLUMN if narrow == 1 else _MOST_CELLS_OF_FACTOR
    return narrow <= _WIDEST_PRODUCT and depth * cols <= most


def _is_sparse(group: Group, place: int) -> bool:
    return place < len(group.inputs) and group.inputs[place].sparse


def dense_work(group: Group) -> float:
    """What the group's calls take one by one, but for those on sparse matrices."""
    return group.rows * sum(_work_of_row(group, node) for node in group.nodes)


def _work_of_row(group: Group, node: Node) -> float:
    cols = loop_width(group, node)
    if node.role in PRODUCTS:
        is_sparse = _is_sparse(group, places_read(node)[0])
        return _ROW if is_sparse else cols * (_CELL / 2 + _TERM * (node.shape or (1, 1))[1])
    if node.role is not Role.CELL:
        return cols * _CELL + _ROW * (cols > 1 and node.role is not Role.TOTAL)
    stretches = any(group.shape_of(each) not in (None, node.shape) for each in node.operands)
    return cols * (_COSTLY_CELL if is_costly(node) else _CELL) + _ROW * (stretches and cols > 1)


def saving(group: Group, work: float) -> float:
    return len(group.nodes) * _CALL + work / 2 - _FUSED_CALL
