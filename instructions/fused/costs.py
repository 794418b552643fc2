"""Which groups are worth a kernel, and what one saves. Times are rough, and in nanoseconds."""

from __future__ import annotations

from ...lang.fusion.groups import Group, Node, Role
from .c_expressions import native_form
from .nodes import (
    WIDEST_PRODUCT,
    is_costly,
    is_sparse_at,
    loop_width,
    places_read,
    result_shape,
    width_of,
)

# What a product reads or adds to for each block must stay in a core's own cache.
_MOST_CELLS_OF_FACTOR = 2**15
_MOST_CELLS_OF_CROSS_PRODUCT = 2**13
_MOST_CELLS_OF_COLUMN = 2**17
# Each part clears and merges sums of its own, which takes many rows to repay.
_FEW_SUMS, _ROWS_FOR_MANY_SUMS = 2**11, 2**7
# Compiling takes more than proportionally longer.
_MOST_NODES = 96
# Single precision counts columns up to here.
_MOST_COLUMNS_TO_INDEX = 2**24

_CALL, _FUSED_CALL = 2_000, 14_000
_CELL, _COSTLY_CELL, _ROW, _TERM, _NON_ZERO = 0.6, 4.0, 6.0, 0.06, 1.5


def can_fuse(group: Group) -> bool:
    return len(group.nodes) <= _MOST_NODES and all(_suits(group, node) for node in group.nodes)


def suits_builtin_better(group: Group) -> bool:
    """A product by itself is left to `%*%`, unless it is of short dense rows and one column."""
    node = group.nodes[0]
    if len(group.nodes) > 1 or not node.role.is_product:
        return False
    is_narrow = result_shape(node)[1] == 1 and group.cols <= WIDEST_PRODUCT
    return not is_narrow or is_sparse_at(group, places_read(node)[0])


def _suits(group: Group, node: Node) -> bool:
    if node.role is Role.CELL:
        return native_form(node.builtin) is not None
    rows, cols = result_shape(node)
    if node.role.spans_rows and rows * cols > _FEW_SUMS and group.rows < _ROWS_FOR_MANY_SUMS:
        return False
    if not node.role.is_product:
        return "Index" not in node.builtin.name or group.cols <= _MOST_COLUMNS_TO_INDEX
    a = places_read(node)[0]
    depth, is_cross = width_of(group, a), node.role is Role.CROSS_PRODUCT
    if is_sparse_at(group, a):
        return cols <= WIDEST_PRODUCT and not (is_cross and depth * cols > _MOST_CELLS_OF_COLUMN)
    narrow = min(depth, cols) if is_cross else cols
    most = _MOST_CELLS_OF_CROSS_PRODUCT if is_cross else _MOST_CELLS_OF_FACTOR
    fits_cache = depth * cols <= (most if narrow > 1 else _MOST_CELLS_OF_COLUMN)
    return narrow <= WIDEST_PRODUCT and fits_cache


def dense_work(group: Group) -> float:
    """What the group's calls take one by one, but for those on sparse matrices."""
    return group.rows * sum(_work_of_row(group, node) for node in group.nodes)


def _work_of_row(group: Group, node: Node) -> float:
    cols = loop_width(group, node)
    if node.role.is_product:
        is_sparse = is_sparse_at(group, places_read(node)[0])
        return _ROW if is_sparse else cols * (_CELL / 2 + _TERM * result_shape(node)[1])
    if node.role is not Role.CELL:
        return cols * _CELL + _ROW * (cols > 1 and node.role is not Role.TOTAL)
    stretches = any(group.shape_of(each) not in (None, node.shape) for each in node.operands)
    return cols * (_COSTLY_CELL if is_costly(node) else _CELL) + _ROW * (stretches and cols > 1)


def work_of_non_zero(group: Group, place: int) -> float:
    """The same for each stored cell of a sparse input."""
    readers = [node for node in group.nodes if node.operands[0] == place]
    return sum(_NON_ZERO + _CELL / 2 * result_shape(node)[1] for node in readers)


def saving(group: Group, work: float) -> float:
    """One call alone gains only from threads and vectors."""
    return len(group.nodes) * _CALL + work * (0.6 if len(group.nodes) > 1 else 0.3) - _FUSED_CALL


def never_saves(group: Group) -> bool:
    return not any(form.sparse for form in group.inputs) and saving(group, dense_work(group)) <= 0
