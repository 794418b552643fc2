"""Loop-invariant motion: what every round computes alike is computed once, ahead of the loop.

Only what the first round is sure to reach moves, and only behind a test that there is a first
round. A call that may fail never moves ahead of one that prints, writes or stops.
"""

from __future__ import annotations

from collections import defaultdict

from .. import ir
from ..errors import Fault
from ..expressions import Environment
from ..forms import result_types
from ..types import Kind
from .costs import Sizes, assigned_into, is_cheap, is_free_in_pass
from .editing import Copier
from .effects import Risk, is_cellwise, is_pure, leaves_trace, risk_of
from .inlining import Depth, depth_of

#: How many matrices that may be large are kept for the whole of one loop.
_MOST_LARGE = 4


def hoist_invariants(function: ir.Function, environment: Environment) -> None:
    if any(isinstance(statement, ir.Loop) for statement in ir.walk(function.body)):
        _Motion(function, environment).block(function.body, Depth())


class _Motion:
    def __init__(self, function: ir.Function, environment: Environment) -> None:
        self._function, self._environment = function, environment
        self._sizes = Sizes(function)

    def block(self, block: ir.Block, depth: Depth) -> None:
        statements: list[ir.Statement] = []
        for statement in block.statements:
            for inner in statement.blocks:
                self.block(inner, depth.inside(statement))
            if isinstance(statement, ir.Loop):
                statements += self._loop(statement, depth)
            else:
                statements.append(statement)
        block.statements = statements

    def _loop(self, loop: ir.Loop, depth: Depth) -> list[ir.Statement]:
        ahead, is_quiet = [], True
        if isinstance(loop, ir.While):  # its test runs at least once
            ahead = self._take(loop, loop.test, self._invariants(loop, loop.test))
            is_quiet = not any(map(leaves_trace, loop.test.statements))
        moving = self._invariants(loop, loop.body) if is_quiet else []
        test, runs = self._first_test(loop) if moving else ([], None)
        if runs is not None and runs.type.constant is True:
            return [*ahead, *self._take(loop, loop.body, moving), loop]
        has_room = depth.inside(loop).has_room_for(depth_of(ir.Block([loop])))
        if runs is None or not has_room or not any(map(_touches_memory, moving)):
            moving = self._invariants(loop, loop.body, only_harmless=True)
            return [*ahead, *self._take(loop, loop.body, moving), loop]
        moved = self._take(loop, loop.body, moving)
        [copy] = Copier({}).block(ir.Block([loop])).statements
        phis = [
            ir.Phi(phi.value, [after, phi.inputs[0]])
            for phi, after in zip(loop.phis, ir.made_by(copy), strict=True)
        ]
        entered = ir.Block([*moved, copy])
        return [*ahead, *test, ir.If(loop.span, [runs], [], phis, entered, ir.Block())]

    def _take(
        self, loop: ir.Loop, block: ir.Block, moving: list[ir.Statement]
    ) -> list[ir.Statement]:
        moved = set(moving)
        block.statements = [each for each in block.statements if each not in moved]
        self._function.rewrites += (("hoist-invariant", each.span) for each in moving)
        return moving

    def _first_test(self, loop: ir.Loop) -> tuple[list[ir.Statement], ir.Value | None]:
        """Statements that tell whether the loop has a first round, and their answer if any."""
        if isinstance(loop, ir.While):
            if not all(map(is_pure, loop.test.statements)):
                return [], None
            copier = Copier({phi.value: phi.inputs[0] for phi in loop.phis})
            test = copier.block(loop.test).statements
            [runs] = copier.read([loop.condition])
        elif len(loop.operands) == 2:  # it counts down if need be
            return [], ir.literal(True)
        else:
            first, last, step = loop.operands
            stride = step.type.constant
            if (
                type(stride) is not int
                or not stride
                or first.type.kind | last.type.kind != Kind.INT
            ):
                return [], None
            runs, order = ir.Value(), "<=" if stride > 0 else ">="
            test = [self._environment.apply(loop.span, order, [first, last], [runs])]
        try:
            for statement in test:
                if isinstance(statement, ir.Apply):
                    statement.results[0].type = result_types(statement)[0]
        except Fault:
            return [], None
        return test, runs

    def _invariants(
        self, loop: ir.Loop, block: ir.Block, *, only_harmless: bool = False
    ) -> list[ir.Statement]:
        """What is worth moving out of a block that each round runs. Harmless is what may run for
        nothing: arithmetic on scalars that cannot fail."""
        varying = set(ir.own_values(loop))
        candidates, is_quiet = [], True
        for statement in block.statements:
            if is_pure(statement) and varying.isdisjoint(statement.operands):
                is_safe = risk_of(statement) is Risk.NONE
                is_safe &= not any(operand.maybe_unset for operand in statement.operands)
                if (is_safe and not _touches_memory(statement)) or (
                    not only_harmless and (is_safe or is_quiet)
                ):
                    candidates.append(statement)
                    continue
            varying.update(ir.made_by(statement))
            if is_quiet and (leaves_trace(statement) or isinstance(statement, ir.RequireSet)):
                is_quiet = False
        return self._worth_moving(loop, candidates) if candidates else []

    def _worth_moving(self, loop: ir.Loop, moving: list[ir.Statement]) -> list[ir.Statement]:
        readers: defaultdict[ir.Value, list[ir.Statement]] = defaultdict(list)
        for statement in ir.flattened(loop):
            for value in ir.read_by(statement):
                readers[value].append(statement)
        written = assigned_into(ir.Block([loop]))
        while True:
            moved, room = set(moving), _MOST_LARGE
            staying: set[ir.Value] = set()
            for statement in reversed(moving):
                kept = [each for each in statement.results if not moved.issuperset(readers[each])]
                new = [] if isinstance(statement, ir.Fit) else kept  # it gives what it is given
                large = sum(not self._sizes.is_slight(each) for each in new)
                is_range = any(each.type.kind == Kind.BRACKETS for each in kept)
                if (
                    is_range
                    or (kept and _is_better_fused(statement, readers, moved))
                    or written.intersection(kept)
                    or large > (0 if is_cheap(statement) else room)
                ):
                    moved.remove(statement)
                    staying.update(statement.results)
                else:
                    room -= large
            if not staying:
                return moving
            for statement in moving:
                if not staying.isdisjoint(statement.operands):
                    moved.discard(statement)
                    staying.update(statement.results)
            moving = [statement for statement in moving if statement in moved]


def _is_better_fused(
    statement: ir.Statement, readers: dict[ir.Value, list[ir.Statement]], moved: set[ir.Statement]
) -> bool:
    """Whether the rounds read its matrices anyway, and its result would be one more to read."""
    matrices = [each for each in statement.operands if each.holds_memory]
    are_read = all(any(is_cellwise(r) and r not in moved for r in readers[m]) for m in matrices)
    staying = set(readers[statement.results[0]]) - moved
    return bool(matrices) and are_read and is_free_in_pass(statement, staying)


def _touches_memory(statement: ir.Statement) -> bool:
    return any(value.holds_memory for value in (*statement.operands, *statement.results))
