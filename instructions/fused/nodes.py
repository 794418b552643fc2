"""Questions about the nodes of a group, and about the values at its places."""

from __future__ import annotations

import re

from ...lang.fusion.groups import Constant, Group, Node, Role
from ...lang.types import Shape
from .c_expressions import native_form

WIDEST_UNROLLED = 32
#: Beyond this many columns, BLAS's packing of the factors repays itself.
WIDEST_PRODUCT = 64
_COSTLY = re.compile(r"exp|log|sin|cos|tan|pow")


def node_at(group: Group, place: int) -> Node:
    return group.nodes[place - len(group.inputs)]


def places_read(node: Node) -> list[int]:
    return [each for each in node.operands if not isinstance(each, Constant)]


def result_shape(node: Node) -> Shape:
    """A number counts as one cell."""
    return node.shape or (1, 1)


def width_of(group: Group, operand: int | Constant) -> int:
    return (group.shape_of(operand) or (1, 1))[1]


def is_sparse_at(group: Group, place: int) -> bool:
    return place < len(group.inputs) and group.inputs[place].sparse


def loop_width(group: Group, node: Node) -> int:
    return result_shape(node)[1] if node.role is Role.CELL else width_of(group, node.operands[0])


def is_mean(node: Node) -> bool:
    return "mean" in node.builtin.name.lower()


def is_costly(node: Node) -> bool:
    if node.role is not Role.CELL or (node.builtin.name == "^" and node.operands[1] == Constant(2)):
        return False
    return bool(_COSTLY.search(native_form(node.builtin) or ""))


def has_products(group: Group) -> bool:
    return any(node.role.is_product for node in group.nodes)


def widest_fixed(group: Group) -> int:
    """The kernel is compiled for the very width of rows up to this. Others are its parameters."""
    if any(node.role is Role.CROSS_PRODUCT for node in group.nodes):
        return max(group.cols, WIDEST_UNROLLED)
    return WIDEST_PRODUCT if has_products(group) else WIDEST_UNROLLED
