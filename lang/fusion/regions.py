"""Runs of calls that may be fused. How they are fused is planned once their shapes are known."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, islice
from typing import NamedTuple

from .. import ir
from ..types import Kind
from .groups import Role

AGGREGATES = {
    **dict.fromkeys(["sum", "mean", "min", "max"], Role.TOTAL),
    **dict.fromkeys(["colSums", "colMeans", "colMins", "colMaxs"], Role.COLUMN_AGGREGATE),
    **dict.fromkeys(["rowSums", "rowMeans", "rowMins", "rowMaxs"], Role.ROW_AGGREGATE),
    **dict.fromkeys(["rowIndexMin", "rowIndexMax"], Role.ROW_AGGREGATE),
}
_PLANNED = {*AGGREGATES, "%*%", "@chain", "t", "@sum_to", "@spread", "@can_mask"}
_LONGEST_REGION = 400


class Region(NamedTuple):
    """Calls, and perhaps choices between a masked product and its plain form."""

    statements: Sequence[ir.Statement]
    #: What they read from outside, literals aside.
    inputs: list[ir.Value]
    #: What they make that is read outside.
    outputs: list[ir.Value]

    def last_read(self) -> list[ir.Value]:
        """The inputs that nothing reads afterwards. Needs liveness to have run."""
        released: set[ir.Value] = set()
        for statement in ir.flattened(*self.statements):
            released.update(statement.released, *(b.released_first for b in statement.blocks))
        return [value for value in self.inputs if value in released]


def chooses_mask(statement: ir.Statement) -> bool:
    """Whether it is the `if` of a masked product. A plan is made only where that goes to `else`."""
    last = statement.then.statements[-1:] if isinstance(statement, ir.If) else []
    return any(isinstance(each, ir.Apply) and each.name == "@unmask" for each in last)


def is_fusible(statement: ir.Statement) -> bool:
    return chooses_mask(statement) or (
        isinstance(statement, ir.Apply)
        and len(statement.results) == 1
        and any(each.type.kind.overlaps(Kind.MATRIX) for each in statement.operands)
        and any(f.signature.cellwise or f.signature.name in _PLANNED for f in statement.forms)
        and not any(each.maybe_unset or _is_text(each, statement) for each in statement.operands)
    )


def _is_text(operand: ir.Value, statement: ir.Apply) -> bool:
    return operand.type.kind == Kind.STRING and statement.name != "@chain"


def split_into_regions(
    statements: Sequence[ir.Statement],
    reads: Counter[ir.Value],
    stays_out: Callable[[ir.Statement], bool],
) -> Iterator[Region | ir.Statement]:
    """The statements in order, with each run of fusible ones as a region.

    `reads` counts the uses of each value in the whole function.
    """
    for fusible, run in groupby(statements, lambda each: is_fusible(each) and not stays_out(each)):
        if not fusible:
            yield from run
        while part := list(islice(run, _LONGEST_REGION)):
            yield _region(part, reads)


def _region(statements: list[ir.Statement], reads: Counter[ir.Value]) -> Region:
    nested = list(ir.flattened(*statements))
    made = dict.fromkeys(value for each in nested for value in ir.made_by(each))
    inside = Counter(value for each in nested for value in ir.read_by(each))
    inputs = [value for value in inside if value not in made and not value.literal]
    return Region(statements, inputs, [value for value in made if reads[value] > inside[value]])
