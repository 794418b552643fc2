"""Which values are needed, and where each is read for the last time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from . import ir
from .graphs import reachable


def drop_unread(function: ir.Function) -> None:
    """Stop carrying variables that nothing reads, and asking for results that may not exist."""
    statements = list(ir.walk(function.body))
    compounds = [each for each in statements if isinstance(each, ir.Compound)]
    read = [value for each in statements for value in each.operands]
    read += (each.condition for each in compounds if isinstance(each, ir.While))
    needed = reachable([*read, *function.results], ir.phi_inputs(compounds))
    for compound in compounds:
        compound.phis = [phi for phi in compound.phis if phi.value in needed]
    for block in [function.body, *(block for each in compounds for block in each.blocks)]:
        kept = []
        for statement in block.statements:
            unread = needed.isdisjoint(statement.results)
            if unread and isinstance(statement, ir.Eval):
                statement.results = []
            if not (unread and isinstance(statement, ir.Fail) and statement.only_if_read):
                kept.append(statement)
        block.statements = kept


def plan_releases(function: ir.Function) -> None:
    """Fill in where each matrix, frame and list is let go."""
    _plan(function.body, function.parameters, function.results)


def _plan(block: ir.Block, inherited: Iterable[ir.Value], passed_on: Sequence[ir.Value]) -> None:
    """The block must release what it makes and what it inherits, but for what it passes on."""
    inherited = [value for value in inherited if value.holds_memory]
    alive = {value for each in block.statements for value in ir.made_by(each) if value.holds_memory}
    alive.update(inherited)

    def take(values: Iterable[ir.Value]) -> list[ir.Value]:
        """Going backwards, the first sight of a value is its last use."""
        last = [value for value in dict.fromkeys(values) if value in alive]
        alive.difference_update(last)
        return last

    block.moved = take(passed_on)
    for statement in reversed(block.statements):
        unread = take(ir.made_by(statement))
        if isinstance(statement, ir.If):
            dying = take([*statement.operands, *ir.captured(statement)])
            for side, arm in enumerate(statement.blocks):
                _plan(arm, dying, [phi.inputs[side] for phi in statement.phis])
            statement.released = unread
        elif isinstance(statement, ir.Loop):
            statement.released = unread + take([*statement.operands, *ir.captured(statement)])
            statement.moved = take(phi.inputs[0] for phi in statement.phis)
            if isinstance(statement, ir.While):
                _plan(statement.test, (), [statement.condition])
            _plan(statement.body, ir.made_by(statement), [phi.inputs[1] for phi in statement.phis])
        else:
            statement.released = unread + take(statement.operands)
    block.released_first = take(inherited)
