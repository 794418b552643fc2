"""Calls of small functions become copies of their bodies."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from .. import ir
from ..errors import Caller
from ..modules import Definition
from ..statements import DEEPEST_BLOCK, DEEPEST_LOOP
from .editing import Copier

# In statements, outside loops and inside them: the largest callee, and what one function may gain.
_LARGEST = {False: 100, True: 1000}
_BUDGET = {False: 3000, True: 6000}
_MOST_NESTED_CALLS = 12


class Depth(NamedTuple):
    blocks: int = 0
    loops: int = 0

    def inside(self, statement: ir.Statement) -> Depth:
        return Depth(self.blocks + 1, self.loops + isinstance(statement, ir.Loop))

    def has_room_for(self, inner: Depth) -> bool:
        blocks, loops = self.blocks + inner.blocks, self.loops + inner.loops
        return blocks <= DEEPEST_BLOCK and loops <= DEEPEST_LOOP


def depth_of(block: ir.Block) -> Depth:
    depths = [
        depth_of(inner).inside(statement)
        for statement in block.statements
        for inner in statement.blocks
    ]
    return Depth(*map(max, zip(*depths, strict=True)))


class _Outline(NamedTuple):
    size: int
    depth: Depth
    callees: set[Definition]


class Inliner:
    def __init__(self, checked: Mapping[Definition, ir.Function]) -> None:
        self._checked = checked
        self._outlines: dict[Definition, _Outline] = {}
        self._bottoms_out: dict[Definition, bool] = {}

    def inline_calls(self, function: ir.Function) -> None:
        calls = Counter(each.callee for each in ir.walk(function.body) if isinstance(each, ir.Call))
        if not calls:
            return
        budget = dict(_BUDGET)
        read = set(function.results).union(*map(ir.read_by, ir.walk(function.body)))

        def expand(block: ir.Block, depth: Depth) -> None:
            pending, block.statements = block.statements[::-1], []
            while pending:
                statement = pending.pop()
                if not isinstance(statement, ir.Call):
                    block.statements.append(statement)
                    for inner in statement.blocks:
                        expand(inner, depth.inside(statement))
                    continue
                callee, hot = self._checked[statement.callee], depth.loops > 0
                pending += results_required(statement, callee, read)[::-1]
                # Where it is the only call, the copy takes the place of the function itself.
                is_moved = function.definition is None and calls[statement.callee] == 1
                room = budget[hot] if is_moved else min(_LARGEST[hot], budget[hot])
                if self._fits(statement, depth, room):
                    budget[hot] -= self._outline(statement.callee).size
                    body = inlined_body(statement, callee)
                    read.update(*map(ir.read_by, ir.walk(ir.Block(body))))
                    pending += body[::-1]
                    function.rewrites.append(("inline", statement.span))
                else:
                    block.statements.append(statement)

        expand(function.body, Depth())

    def _fits(self, call: ir.Call, depth: Depth, room: int) -> bool:
        outline = self._outline(call.callee)
        return (
            outline.size <= room
            and depth.has_room_for(outline.depth)
            and len(call.span.callers()) < _MOST_NESTED_CALLS
            and not self._leads_to_recursion(call.callee)
        )

    def _outline(self, definition: Definition) -> _Outline:
        if definition not in self._outlines:
            function = self._checked[definition]
            statements = list(ir.walk(function.body))
            size = len(statements) + len(function.parameters) + len(function.results)
            callees = {each.callee for each in statements if isinstance(each, ir.Call)}
            self._outlines[definition] = _Outline(size, depth_of(function.body), callees)
        return self._outlines[definition]

    def _leads_to_recursion(self, definition: Definition) -> bool:
        """Depth first. A function on the path counts as recursive until its callees clear it."""
        bottoms_out, pending = self._bottoms_out, [(definition, False)]
        while pending:
            each, is_leaving = pending.pop()
            callees = self._outline(each).callees
            if is_leaving:
                bottoms_out[each] = all(bottoms_out[callee] for callee in callees)
            elif each not in bottoms_out:
                bottoms_out[each] = False
                pending += [(each, True), *((callee, False) for callee in callees)]
        return not bottoms_out[definition]


def inlined_body(call: ir.Call, callee: ir.Function) -> list[ir.Statement]:
    """Statements that give the call's results. Their types are to be inferred again."""
    node, name = call.callee.node, callee.name
    values: dict[ir.Value, ir.Value] = {}
    copier = Copier(values, Caller(name, call.span))
    statements: list[ir.Statement] = []
    for place, (operand, declared) in enumerate(zip(call.operands, node.parameters, strict=True)):
        if operand.type.kind and operand.type.kind.within(declared.kind):
            values[callee.parameters[place]] = operand
        else:
            made, labels = [copier.make(callee.parameters[place])], call.labels[place : place + 1]
            fit = ir.Fit(call.span, [operand], made, declared.kind, name, declared.name, False)
            fit.labels = labels
            statements.append(fit)
    statements += copier.block(callee.body).statements
    span = copier.span(callee.span)
    for place, (given, declared) in enumerate(zip(callee.results, node.results, strict=True)):
        taken = call.results[place : place + 1]
        statements.append(
            ir.Fit(span, copier.read([given]), taken, declared.kind, name, declared.name, True)
        )
    return statements


def results_required(call: ir.Call, callee: ir.Function, read: set[ir.Value]) -> list[ir.Statement]:
    """A result that the script reads must be assigned, even if the optimiser drops its readers."""
    checks: list[ir.Statement] = []
    declared = call.callee.node.results
    for taken, given, each in zip(call.results, callee.results, declared, strict=False):
        if given.maybe_unset and taken in read:
            taken.maybe_unset = True
            message = f"{callee.name} did not assign its result '{each.name}' on this path"
            checks.append(ir.RequireSet(call.span, [taken], [], message))
    return checks
