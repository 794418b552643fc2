"""Which matrices may be written in place.

DML's values never share changes, yet slices are views and an assignment copies nothing. So each
value that may reach an indexed assignment has a flag at run time: whether it alone can see its
memory. A new matrix starts with the flag set, and the flag follows it through phis. Whatever may
come to share its memory either gets its own copy, if that is a matrix such as a slice, or clears
the flag, unless it is gone before the next indexed assignment.

An indexed assignment writes in place if the flag is set and the old value is never read again;
otherwise it copies, and the copy has its flag set.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from . import ir
from .forms import forms_of
from .graphs import reachable
from .types import Kind

#: Over how many statements a view is followed to its last use.
_LONGEST_BRIEF = 100


class Ownership:
    """Needs liveness to have run."""

    def __init__(self, function: ir.Function) -> None:
        self._function = function
        statements = list(ir.walk(function.body))
        targets = [each.operands[0] for each in statements if self.may_write_in_place(each)]
        sources = reachable(targets, ir.phi_inputs(statements))
        #: The values that have a flag.
        self.tracked = {value for value in sources if not value.literal}

    @staticmethod
    def may_write_in_place(statement: ir.Statement) -> bool:
        """Whether this is an indexed assignment that needs only its target's flag to be set."""
        if not isinstance(statement, ir.Apply) or statement.name != "[]=":
            return False
        target = statement.operands[0]
        dies_here = target in statement.released and statement.operands.count(target) == 1
        return dies_here and target.type.kind.overlaps(Kind.MATRIX)

    @staticmethod
    def makes_new(statement: ir.Statement) -> bool:
        """Whether the statement's matrices share memory with nothing."""
        if not isinstance(statement, ir.Apply):
            return False
        return all(
            signature.fresh or not any(kind.overlaps(Kind.MATRIX) for kind in signature.results)
            for signature, _ in forms_of(statement)
        )

    def exposed_by(self, statement: ir.Statement) -> list[ir.Value]:
        """The tracked operands that live on, and whose memory the results may share."""
        if not any(result.holds_memory for result in statement.results):
            return []
        exposed = [
            operand
            for operand in dict.fromkeys(statement.operands)
            if operand in self.tracked and operand not in statement.released
        ]
        is_safe = not exposed or not self._may_share(statement) or self._is_brief(statement)
        return [] if is_safe else exposed

    def _may_share(self, statement: ir.Statement) -> bool:
        return not (all(map(can_be_unshared, statement.results)) and self.makes_new(statement))

    def _is_brief(self, first: ir.Statement) -> bool:
        """Whether the results, and all that may share their memory, are read for the last time in
        this block before any indexed assignment. A read by a phi is never seen to be the last."""
        block, place = self._places[first]
        sharing = {result for result in first.results if result.holds_memory}
        reads_left = sum(self._reads[value] for value in sharing)
        for later in block.statements[place + 1 : place + _LONGEST_BRIEF]:
            if not reads_left:
                break
            for statement in ir.flattened(later):
                if isinstance(statement, ir.Apply) and statement.name == "[]=":
                    return False
                reads = sum(operand in sharing for operand in statement.operands)
                reads_left -= reads
                if reads and self._may_share(statement):
                    more = [result for result in statement.results if result.holds_memory]
                    sharing.update(more)
                    reads_left += sum(self._reads[value] for value in more)
        return not reads_left

    @cached_property
    def _reads(self) -> Counter[ir.Value]:
        return ir.read_counts(self._function)

    @cached_property
    def _places(self) -> dict[ir.Statement, tuple[ir.Block, int]]:
        return {
            statement: (block, place)
            for block in ir.blocks_of(self._function)
            for place, statement in enumerate(block.statements)
        }

    def handed_over(self, inputs: Sequence[ir.Value], dying: Sequence[ir.Value]) -> set[ir.Value]:
        """Of the values that go into phis together, those whose flag goes with them."""
        once = {value for value, times in Counter(inputs).items() if times == 1}
        return once & self.tracked & set(dying)


def can_be_unshared(result: ir.Value) -> bool:
    return result.type.kind.within(Kind.MATRIX | Kind.SCALAR)
