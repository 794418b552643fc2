"""Which loops may become machine code, as far as that shows before they run."""

from __future__ import annotations

from ...lang import ir
from ...lang.optimiser.effects import name_of
from ...lang.ownership import Ownership
from ...lang.types import Kind
from .formulas import NAMES

SIZES = ("nrow", "ncol", "length")
_MOST_STATEMENTS = 2000


def is_scalar_loop(loop: ir.Loop, ownership: Ownership) -> bool:
    """Whether it only computes with numbers, and reads and writes cells in place."""
    statements = []
    for statement in ir.walk(ir.Block([loop])):
        statements.append(statement)
        if not _has_native_form(statement, ownership) or len(statements) > _MOST_STATEMENTS:
            return False
    written = [each.operands[0] for each in statements if name_of(each) == "[]="]
    return _never_shared(written, statements, ownership)


def _has_native_form(statement: ir.Statement, ownership: Ownership) -> bool:
    if not isinstance(statement, ir.Apply):
        if isinstance(statement, ir.For):
            return statement.parallel is None
        return isinstance(statement, ir.Compound | ir.RequireSet | ir.Fit)
    name, operands = name_of(statement), statement.operands
    if name == "[]=":
        indices = all(each.type.kind.overlaps(Kind.NUMBER) for each in [operands[1], *operands[3:]])
        return indices and ownership.may_write_in_place(statement)
    on_numbers = all(each.type.kind.overlaps(Kind.NUMBER) for each in operands)
    is_formula = (name, len(operands)) in NAMES and on_numbers and not any(statement.names)
    return len(statement.results) == 1 and (is_formula or name == "@cell" or name in SIZES)


def _never_shared(
    written: list[ir.Value], statements: list[ir.Statement], ownership: Ownership
) -> bool:
    """Whether each matrix that is written stays its one owner's through every phi."""
    shared: set[ir.Value] = set()
    sources: dict[ir.Value, list[ir.Value]] = {}
    for statement in statements:
        if name_of(statement) == "[]=":
            sources[statement.results[0]] = statement.operands[:1]
        elif isinstance(statement, ir.Compound):
            sources.update((phi.value, phi.inputs) for phi in statement.phis)
            dying = [block.moved for block in statement.blocks]
            if isinstance(statement, ir.Loop):
                dying = [statement.moved, statement.body.moved]
            for side in range(statement is statements[0], 2):
                inputs = [phi.inputs[side] for phi in statement.phis]
                shared |= set(inputs) - ownership.handed_over(inputs, dying[side])
    assert isinstance(statements[0], ir.Loop)
    sources.update((phi.value, phi.inputs[1:]) for phi in statements[0].phis)
    seen = set(written)
    for value in written:
        if value in shared or value not in sources:
            return False
        written += [each for each in sources[value] if each not in seen]
        seen.update(sources[value])
    return True
