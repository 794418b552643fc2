"""Common subexpressions: a call that repeats an earlier one takes its result.

Equal values get one number whether or not they are shared, so that the end of a long repeated
chain is found although its large temporaries are not worth keeping.
"""

from __future__ import annotations

from collections.abc import Hashable
from itertools import count, repeat
from typing import NamedTuple

from .. import ir
from .costs import Sizes, assigned_into, is_cheap
from .editing import Substitution
from .effects import is_pure

#: Over how many statements a large matrix is kept, to save a costly call.
_LONGEST_WAIT = 100


class _Earlier(NamedTuple):
    value: ir.Value
    position: int
    depth: int


def share_common_values(function: ir.Function) -> set[ir.Statement]:
    """Gives the calls that repeat others, and so cannot fail. They are left as dead code."""
    sharing = _Sharing(function)
    sharing.block(function.body, [])
    sharing.substitution.apply(function)
    return sharing.repeats


class _Sharing:
    def __init__(self, function: ir.Function) -> None:
        self.repeats: set[ir.Statement] = set()
        self.substitution = Substitution()
        self._function = function
        self._numbers: dict[ir.Value, ir.Value] = {}
        self._earlier: dict[Hashable, _Earlier] = {}
        self._positions = count()
        self._last_read = _last_reads(function)
        self._sizes, self._assigned_into = Sizes(function), assigned_into(function.body)

    def block(self, block: ir.Block, enclosing: list[int]) -> None:
        """`enclosing` has the positions of the statements around the block. What a block makes is
        not shared after it; nor is what a loop's test makes shared with the loop's body."""
        hidden: list[tuple[Hashable, _Earlier | None]] = []
        for statement in block.statements:
            position = next(self._positions)
            for inner in statement.blocks:
                self.block(inner, [*enclosing, position])
            if (key := self._key(statement)) is None:
                continue
            earlier, [result] = self._earlier.get(key), statement.results
            if earlier:
                self.repeats.add(statement)
                self._numbers[result] = self._number(earlier.value)
                if self._pays(statement, earlier, [*enclosing, position]):
                    self._share(statement, earlier.value)
                    continue
            hidden.append((key, earlier))
            self._earlier[key] = _Earlier(result, position, len(enclosing))
        for key, earlier in reversed(hidden):
            if earlier:
                self._earlier[key] = earlier
            else:
                del self._earlier[key]

    def _number(self, value: ir.Value) -> ir.Value:
        return self._numbers.get(value, value)

    def _key(self, statement: ir.Statement) -> Hashable | None:
        if len(statement.results) != 1 or not is_pure(statement):
            return None
        # repr tells 1 from 1.0 and TRUE, and 0.0 from -0.0.
        operands = [
            repr(each.type.constant) if each.literal else self._number(each)
            for each in statement.operands
        ]
        if isinstance(statement, ir.Apply):
            return statement.name, *statement.names, *operands
        if isinstance(statement, ir.Fit):
            return statement.kind, statement.is_result, *operands
        return None

    def _pays(self, statement: ir.Statement, earlier: _Earlier, positions: list[int]) -> bool:
        needed_at, position = positions[earlier.depth], positions[-1]
        if not self._assigned_into.isdisjoint([earlier.value, *statement.results]):
            return False
        if not earlier.value.holds_memory or self._last_read.get(earlier.value, 0) >= needed_at:
            return True
        if any(map(self._is_kept_for, statement.operands, repeat(position))):
            return True  # the result can be kept in that operand's stead
        is_near = needed_at - earlier.position <= _LONGEST_WAIT
        return not is_cheap(statement) and (is_near or self._sizes.is_slight(earlier.value))

    def _is_kept_for(self, operand: ir.Value, position: int) -> bool:
        """Whether it is a large matrix that sharing keeps alive until just here."""
        kept = self.substitution.of(operand)
        is_large = kept is not operand and not self._sizes.is_slight(kept)
        return is_large and self._last_read[kept] == position

    def _share(self, statement: ir.Statement, earlier: ir.Value) -> None:
        [result] = statement.results
        self.substitution.add(result, earlier)
        reads = (self._last_read.get(value, 0) for value in (earlier, result))
        self._last_read[earlier] = max(reads)
        self._function.rewrites.append(("common-subexpression", statement.span))


def _last_reads(function: ir.Function) -> dict[ir.Value, int]:
    """For each value, the last position in `ir.walk` at which it is read or passed on."""
    last: dict[ir.Value, int] = {}
    positions = count()

    def visit(block: ir.Block, position: int) -> int:
        for statement in block.statements:
            position = next(positions)
            last.update(dict.fromkeys(statement.operands, position))
            if isinstance(statement, ir.Loop):
                last.update((phi.inputs[0], position) for phi in statement.phis)
            for side, inner in enumerate(statement.blocks):
                position = visit(inner, position)
                if isinstance(statement, ir.If):
                    last.update((phi.inputs[side], position) for phi in statement.phis)
            if isinstance(statement, ir.Loop):
                last.update((phi.inputs[1], position) for phi in statement.phis)
        return position

    last.update(dict.fromkeys(function.results, visit(function.body, 0) + 1))
    return last
