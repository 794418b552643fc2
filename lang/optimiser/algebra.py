"""Identities that hold for every matrix: with NaN, Infinity or -0, sparse, or without cells.

They leave the calls that they look through, for the removal of dead code to judge.
"""

from __future__ import annotations

from .. import ir
from ..rewrites import Replacement, Rewrite, Scope
from ..types import Kind
from .effects import COLUMN_AGGREGATES, ROW_AGGREGATES, is_cellwise, name_of

_OF_ALL_CELLS = {name: name for name in ("sum", "mean", "min", "max", "length")}
_OF_ALL_CELLS |= {"nrow": "ncol", "ncol": "nrow"}
_ACROSS = dict(zip(ROW_AGGREGATES, COLUMN_AGGREGATES, strict=True))
_ACROSS |= dict(zip(COLUMN_AGGREGATES, ROW_AGGREGATES, strict=True))


def _transposed(scope: Scope, statement: ir.Apply) -> ir.Value | None:
    """X, if the statement's only operand is t(X)."""
    inner = scope.maker(statement.operands[0], "t") if len(statement.operands) == 1 else None
    return inner.operands[0] if inner and inner.operands[0].type.kind == Kind.MATRIX else None


def cancel_transposes(scope: Scope, statement: ir.Apply) -> Replacement | None:
    """t(t(X))  ->  X"""
    if statement.name != "t" or (X := _transposed(scope, statement)) is None:
        return None
    return Replacement([scope.apply(statement.span, "as.matrix", [X], statement.results[0])])


def aggregate_transpose(scope: Scope, statement: ir.Apply) -> Replacement | None:
    """sum(t(X))  ->  sum(X), nrow(t(X))  ->  ncol(X), rowSums(t(X))  ->  t(colSums(X))"""
    if (X := _transposed(scope, statement)) is None:
        return None
    name, span, result = name_of(statement), statement.span, statement.results[0]
    if name in _OF_ALL_CELLS:
        return Replacement([scope.apply(span, _OF_ALL_CELLS[name], [X], result)])
    if name not in _ACROSS:
        return None
    across = scope.apply(span, _ACROSS[name], [X])
    return Replacement([across, scope.apply(span, "t", [*across.results], result)])


def _stretched_vector(scope: Scope, value: ir.Value) -> ir.Value | None:
    """v, if the value is the column v times a row of ones, or a column of ones times the row v."""
    product = scope.maker(value, "%*%")
    if product is None or len(product.operands) != 2 or value.type.shape is None:
        return None
    left, right = product.operands
    if left.type.shape is None or left.type.shape[1] != 1:
        return None
    for vector, ones in ((left, right), (right, left)):
        filled = scope.maker(ones, "matrix")
        if filled and filled.operands[filled.forms[0].slots[0] or 0].type.constant == 1:
            return vector
    return None


def broadcast_vector(scope: Scope, statement: ir.Apply) -> Replacement | None:
    """X * (v %*% matrix(1, 1, k))  ->  X * v, where X is known to have the product's shape"""
    if len(statement.operands) != 2 or not is_cellwise(statement):
        return None
    shapes = {operand.type.shape for operand in statement.operands}
    for place, operand in enumerate(statement.operands if len(shapes) == 1 else ()):
        if vector := _stretched_vector(scope, operand):
            # A product turns -0 into 0, and so does adding 0.
            plain = scope.apply(statement.span, "+", [vector, ir.literal(0.0)])
            operands, result = list(statement.operands), statement.results[0]
            operands[place] = plain.results[0]
            made = scope.apply(
                statement.span, statement.name, operands, result, names=statement.names
            )
            return Replacement([plain, made])
    return None


#: Each with a builtin that it needs to find.
IDENTITIES: dict[str, tuple[str, Rewrite]] = {
    "cancel-transposes": ("t", cancel_transposes),
    "aggregate-transpose": ("t", aggregate_transpose),
    "broadcast-vector": ("%*%", broadcast_vector),
}
