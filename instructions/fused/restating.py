"""Other groups with the same results, which suit how the operands lie in memory."""

from __future__ import annotations

from typing import Any

from ...lang.fusion.groups import Constant, Group, Role
from .nodes import places_read

_TURNED = {Role.ROW_AGGREGATE: Role.COLUMN_AGGREGATE, Role.COLUMN_AGGREGATE: Role.ROW_AGGREGATE}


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
