"""What a device is asked to compile: calls that share one pass over the rows of their matrices."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from ..signatures import Signature
from ..types import Shape


class Role(Enum):
    #: A cell-wise function. Its operands are numbers, or matrices that broadcast to its shape.
    CELL = "cell"
    #: One value of each row of its operand.
    ROW_AGGREGATE = "row aggregate"
    #: `A %*% B`, or `A %*% t(B)`: each row of A with the whole of B, which is an input.
    PRODUCT = "product"
    # The other three are complete only after the last row, so no node of their group reads them.
    #: One value of each column of its operand.
    COLUMN_AGGREGATE = "column aggregate"
    #: One number of all cells of its operand.
    TOTAL = "total"
    #: `t(A) %*% B`: the sum of the outer products of their rows.
    CROSS_PRODUCT = "cross product"

    @property
    def is_product(self) -> bool:
        return self in (Role.PRODUCT, Role.CROSS_PRODUCT)

    @property
    def spans_rows(self) -> bool:
        return self in (Role.COLUMN_AGGREGATE, Role.TOTAL, Role.CROSS_PRODUCT)


class Constant(NamedTuple):
    """A number that is written in the script."""

    value: float


class Form(NamedTuple):
    """A value as the plan expects it. A number has no shape."""

    shape: Shape | None
    sparse: bool = False


class Node(NamedTuple):
    role: Role
    builtin: Signature
    #: Each is a constant, or a place in the group's inputs followed by its nodes.
    operands: tuple[int | Constant, ...]
    shape: Shape | None
    #: Whether a `PRODUCT` reads B transposed.
    transposed: bool = False


class Group(NamedTuple):
    """Nodes in the order of their dependencies, each computed for `rows` rows.

    In a group that is not `by_rows`, every `CELL` node and every aggregate's operand is `rows` by
    `cols`, there is no product, and no node reads an aggregate: its cells may go in any order.
    In one that is, nodes differ in width, up to `cols`, and may read row aggregates and products.
    An input is sparse only if nothing but products read it, as their A.
    """

    rows: int
    cols: int
    by_rows: bool
    inputs: tuple[Form, ...]
    nodes: tuple[Node, ...]
    #: The places of the nodes whose values are stored.
    outputs: tuple[int, ...]

    def shape_of(self, operand: int | Constant) -> Shape | None:
        if isinstance(operand, Constant):
            return None
        count = len(self.inputs)
        return self.inputs[operand].shape if operand < count else self.nodes[operand - count].shape
