"""Rough ideas of what a value costs to compute again, and to keep."""

from __future__ import annotations

from collections.abc import Iterable

from .. import ir
from ..graphs import reachable
from ..types import Kind
from .effects import COLUMN_AGGREGATES, ROW_AGGREGATES, is_cellwise, name_of

_FEW_CELLS = 2**14
_GIVE_VECTORS = ("seq", "rowIndexMax", "rowIndexMin", *ROW_AGGREGATES, *COLUMN_AGGREGATES)
_COPY_CELLS = ("[]", "[]=", "matrix", "cbind", "rbind", "rev", "as.matrix", "list", "append")
_SLOW_CELLS = ("exp", "log", "sin", "cos", "tan", "tanh", "sigmoid")
_DIVIDE = ("/", "%%", "%/%", "sqrt")


class Sizes:
    """Which values are slight: scalars, vectors, and matrices of few cells."""

    def __init__(self, function: ir.Function) -> None:
        self._vectors: set[ir.Value] = set()
        for statement in ir.walk(function.body):
            if statement.results and statement.results[0].holds_memory and self._slims(statement):
                self._vectors.update(statement.results)

    def is_slight(self, value: ir.Value) -> bool:
        shape = value.type.shape
        if shape is not None:
            return 1 in shape or shape[0] * shape[1] <= _FEW_CELLS
        return not value.holds_memory or value in self._vectors

    def _slims(self, statement: ir.Statement) -> bool:
        name = name_of(statement)
        if name == "matrix":
            return any(size.type.constant == 1 for size in statement.operands[1:3])
        if name == "t" or is_cellwise(statement):
            return all(map(self.is_slight, statement.operands))
        return name in _GIVE_VECTORS


def is_cheap(statement: ir.Statement) -> bool:
    """Whether computing its matrix takes about as long as reading it, or no time once fused."""
    name = name_of(statement)
    is_slow = name in _SLOW_CELLS or (name == "^" and statement.operands[1].type.constant != 2)
    return name in _COPY_CELLS or (is_cellwise(statement) and not is_slow)


def is_free_in_pass(statement: ir.Statement, readers: Iterable[ir.Statement]) -> bool:
    """Whether these readers' passes would sooner compute its cells than fetch them from memory."""
    shape = statement.results[0].type.shape
    is_long = shape is None or shape[0] * shape[1] > _FEW_CELLS
    is_light = is_cheap(statement) and name_of(statement) not in _DIVIDE
    return is_long and is_light and all(map(is_cellwise, [statement, *readers]))


def assigned_into(block: ir.Block) -> set[ir.Value]:
    """The values that may reach an indexed assignment, which must copy them if they are shared."""
    statements = list(ir.walk(block))
    targets = (each.operands[0] for each in statements if name_of(each) == "[]=")
    matrices = (each for each in targets if each.type.kind.overlaps(Kind.MATRIX))
    return reachable(matrices, ir.phi_inputs(statements))
