"""Moves scalar arithmetic and slices out from between fusible calls, so that regions are long."""

from __future__ import annotations

from itertools import groupby

from .. import ir
from ..optimiser.effects import COLUMN_AGGREGATES, ROW_AGGREGATES
from ..types import Kind
from .regions import chooses_mask, is_fusible

_LIGHT = {"[]", "@masked_cells", *ROW_AGGREGATES, *COLUMN_AGGREGATES}


def gather_fusible(function: ir.Function) -> None:
    for block in ir.blocks_of(function):
        ordered: list[ir.Statement] = []
        for movable, run in groupby(block.statements, _is_movable):
            statements = list(run)
            ordered += _in_layers(statements) if movable else statements
        block.statements = ordered


def _is_movable(statement: ir.Statement) -> bool:
    """Whatever else makes a matrix stays in its place, so that peak memory does not grow."""
    if not isinstance(statement, ir.Apply) or len(statement.results) != 1:
        return chooses_mask(statement) and len(ir.made_by(statement)) == 1
    is_light = statement.name in _LIGHT or not statement.results[0].holds_memory
    return statement.is_pure and (is_light or is_fusible(statement))


def _operands(statement: ir.Statement) -> list[ir.Value]:
    captured = ir.captured(statement) if isinstance(statement, ir.Compound) else []
    return [*statement.operands, *captured]


def _in_layers(statements: list[ir.Statement]) -> list[ir.Statement]:
    """Fusible calls go in odd layers and the others in even ones, each as early as it can."""
    layer_of: dict[ir.Value, int] = {}
    for statement in statements:
        layer = max((layer_of.get(each, 0) for each in _operands(statement)), default=0)
        layer_of[ir.made_by(statement)[0]] = layer + (layer % 2 != is_fusible(statement))

    # A matrix then waits for its first reader, in whose pass it may never need to be stored.
    # So does a test, which may be that of a mask.
    first_read: dict[ir.Value, int] = {}
    for statement in reversed(statements):
        [result] = ir.made_by(statement)
        if result in first_read and result.type.kind.overlaps(Kind.MATRIX | Kind.BOOLEAN):
            layer_of[result] += (first_read[result] - layer_of[result]) // 2 * 2
        for operand in _operands(statement):
            first_read[operand] = min(layer_of[result], first_read.get(operand, layer_of[result]))
    return sorted(statements, key=lambda statement: layer_of[ir.made_by(statement)[0]])
