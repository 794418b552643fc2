"""A group's nodes as the loops that run, one after the other, on each block of rows."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from ...lang.fusion.groups import Constant, Group, Node, Role
from .c_expressions import native_form

PRODUCTS = (Role.PRODUCT, Role.CROSS_PRODUCT)
_TURNED = {Role.ROW_AGGREGATE: Role.COLUMN_AGGREGATE, Role.COLUMN_AGGREGATE: Role.ROW_AGGREGATE}


WIDEST_UNROLLED = 32
#: Beyond this many columns, BLAS's packing of the factors repays itself.
WIDEST_PRODUCT = 64
_COSTLY = re.compile(r"exp|log|sin|cos|tan|pow")


class Stage(NamedTuple):
    #: The width of a loop over cells, or 0 for a product, which is a stage by itself.
    width: int
    places: list[int]
    #: Whether the loop goes over a block as if it were one row.
    is_flat: bool


def node_at(group: Group, place: int) -> Node:
    return group.nodes[place - len(group.inputs)]


def places_read(node: Node) -> list[int]:
    return [each for each in node.operands if not isinstance(each, Constant)]


def width_of(group: Group, operand: int | Constant) -> int:
    return (group.shape_of(operand) or (1, 1))[1]


def is_sparse_at(group: Group, place: int) -> bool:
    return place < len(group.inputs) and group.inputs[place].sparse


def loop_width(group: Group, node: Node) -> int:
    return (
        (node.shape or (1, 1))[1] if node.role is Role.CELL else width_of(group, node.operands[0])
    )


def is_costly(node: Node) -> bool:
    if node.role is not Role.CELL or (node.builtin.name == "^" and node.operands[1] == Constant(2)):
        return False
    return bool(_COSTLY.search(native_form(node.builtin) or ""))


def stages_of(group: Group, strided: bool) -> list[Stage]:
    """Each node joins the first loop that suits it, and in which its operands are at hand.

    Costly functions keep out of loops over narrow rows, which would leave their lanes idle.
    """
    stages: list[Stage] = []
    ready_in: dict[int, int] = {}
    stays_flat: set[int] = set()
    for place, node in enumerate(group.nodes, len(group.inputs)):
        width = 0 if node.role in PRODUCTS else loop_width(group, node)
        is_flat = width == 1 or _ignores_rows(group, node, width, strided)
        needs_flat = is_flat and width <= WIDEST_UNROLLED and is_costly(node)
        at = max((ready_in.get(each, 0) for each in places_read(node)), default=0)
        while at < len(stages) and not (
            stages[at].width == width != 0
            and (stages[at].is_flat or not needs_flat)
            and (is_flat or at not in stays_flat)
        ):
            at += 1
        if at == len(stages):
            stages.append(Stage(width, [], True))
        stages[at] = Stage(width, [*stages[at].places, place], stages[at].is_flat and is_flat)
        ready_in[place] = at if node.role is Role.CELL else at + 1
        if needs_flat:
            stays_flat.add(at)
    return stages


def _ignores_rows(group: Group, node: Node, width: int, strided: bool) -> bool:
    return node.role in (Role.CELL, Role.TOTAL) and all(
        group.shape_of(each) in (None, (1, 1))
        or (
            group.shape_of(each) == (group.rows, width)
            and not (strided and each < len(group.inputs))
        )
        for each in places_read(node)
    )


def has_products(group: Group) -> bool:
    return any(node.role in PRODUCTS for node in group.nodes)


def widest_fixed(group: Group) -> int:
    """The kernel is compiled for the very width of rows up to this. Others are its parameters."""
    if any(node.role is Role.CROSS_PRODUCT for node in group.nodes):
        return max(group.cols, WIDEST_UNROLLED)
    return WIDEST_PRODUCT if has_products(group) else WIDEST_UNROLLED


def flattened(group: Group) -> Group | None:
    """The group over one long column, if no node cares where a row ends."""
    whole, column = (group.rows, group.cols), (group.rows * group.cols, 1)
    if group.by_rows or any(node.role not in (Role.CELL, Role.TOTAL) for node in group.nodes):
        return None
    if any(form.shape not in (None, (1, 1), whole) for form in group.inputs):
        return None
    inputs = [form._replace(shape=column) if form.shape == whole else form for form in group.inputs]
    nodes = [node._replace(shape=node.shape and column) for node in group.nodes]
    return Group(*column, False, tuple(inputs), tuple(nodes), group.outputs)


def turned(group: Group) -> Group | None:
    """The group over the transposes of its matrices, if there is one."""
    if group.by_rows or any("Index" in node.builtin.name for node in group.nodes):
        return None
    inputs = [form._replace(shape=form.shape and form.shape[::-1]) for form in group.inputs]
    nodes = [
        node._replace(role=_TURNED.get(node.role, node.role), shape=node.shape and node.shape[::-1])
        for node in group.nodes
    ]
    return Group(group.cols, group.rows, False, tuple(inputs), tuple(nodes), group.outputs)


def with_own_factors(group: Group) -> tuple[Group, list[tuple[int, bool]]]:
    """The group with one more input for the B of each product, which is to be contiguous and no
    longer transposed; and where each of those comes from."""
    products = [node for node in group.nodes if node.role is Role.PRODUCT]
    factors = list(dict.fromkeys((places_read(node)[1], node.transposed) for node in products))
    count = len(group.inputs)

    def moved(operand: Any) -> Any:
        return (
            operand if isinstance(operand, Constant) or operand < count else operand + len(factors)
        )

    nodes = []
    for node in group.nodes:
        operands = list(map(moved, node.operands))
        if node.role is Role.PRODUCT:
            operands[1] = count + factors.index((operands[1], node.transposed))
        nodes.append(node._replace(operands=tuple(operands), transposed=False))
    forms = [group.inputs[place] for place, _ in factors]
    added = [
        form._replace(shape=form.shape[::-1]) if transposed and form.shape else form
        for form, (_, transposed) in zip(forms, factors, strict=True)
    ]
    inputs, outputs = (*group.inputs, *added), tuple(map(moved, group.outputs))
    return group._replace(inputs=inputs, nodes=tuple(nodes), outputs=outputs), factors
