"""A group's nodes as the loops that run, one after the other, on each block of rows."""

from __future__ import annotations

from typing import NamedTuple

from ...lang.fusion.groups import Group, Node, Role
from .nodes import WIDEST_UNROLLED, is_costly, loop_width, places_read


class Stage(NamedTuple):
    #: The width of a loop over cells, or 0 for a product, which is a stage by itself.
    width: int
    places: list[int]
    #: Whether the loop goes over a block as if it were one row.
    is_flat: bool


def stages_of(group: Group, strided: bool) -> list[Stage]:
    """Each node joins the first loop that suits it, and in which its operands are at hand.

    Costly functions keep out of loops over narrow rows, which would leave their lanes idle.
    """
    stages: list[Stage] = []
    ready_in: dict[int, int] = {}
    stays_flat: set[int] = set()
    for place, node in enumerate(group.nodes, len(group.inputs)):
        width = 0 if node.role.is_product else loop_width(group, node)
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
