"""Calls of small functions become copies of their bodies."""

from __future__ import annotations

import math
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
_PROGRAM_BUDGET = 30_000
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
    callees: list[Definition]


class Inliner:
    """Serves one program, whose growth as a whole is bounded too."""

    def __init__(self, checked: Mapping[Definition, ir.Function]) -> None:
        self._checked = checked
        self._outlines: dict[Definition, _Outline] = {}
        self._full_sizes: dict[Definition, float] = {}
        self._room = _PROGRAM_BUDGET

    def inline_calls(self, function: ir.Function) -> None:
        calls = Counter(ir.callees(function))
        if not calls:
            return
        budget = dict(_BUDGET)
        read = set(ir.read_counts(function))

        def is_worth_it(call: ir.Call, depth: Depth) -> bool:
            outline, hot = self._outline(call.callee), depth.loops > 0
            size = self._full_size(call.callee)
            # The script's only call of a function adds no code, and shows it its arguments.
            is_moved = function.definition is None and calls[call.callee] == 1
            return (
                (size <= _LARGEST[hot] or (is_moved and size < math.inf))
                and outline.size <= min(budget[hot], self._room)
                and depth.has_room_for(outline.depth)
                and len(call.span.callers()) < _MOST_NESTED_CALLS
            )

        def expand(block: ir.Block, depth: Depth) -> None:
            pending, block.statements = block.statements[::-1], []
            while pending:
                statement = pending.pop()
                if isinstance(statement, ir.Call):
                    callee = self._checked[statement.callee]
                    pending += results_required(statement, callee, read)[::-1]
                    if is_worth_it(statement, depth):
                        body = inlined_body(statement, callee)
                        read.update(*map(ir.read_by, ir.flattened(*body)))
                        pending += body[::-1]
                        budget[depth.loops > 0] -= self._outline(statement.callee).size
                        self._room -= self._outline(statement.callee).size
                        function.rewrites.append(("inline", statement.span))
                        continue
                block.statements.append(statement)
                for inner in statement.blocks:
                    expand(inner, depth.inside(statement))

        expand(function.body, Depth())

    def _outline(self, definition: Definition) -> _Outline:
        if definition not in self._outlines:
            function = self._checked[definition]
            size = sum(1 for _ in ir.walk(function.body))
            size += len(function.parameters) + len(function.results)
            self._outlines[definition] = _Outline(
                size, depth_of(function.body), ir.callees(function)
            )
        return self._outlines[definition]

    def _full_size(self, definition: Definition) -> float:
        """With the small functions that it calls, or infinite if it leads to recursion.

        The search is depth first, and a function is infinite for as long as it is on the path.
        """
        sizes, pending = self._full_sizes, [(definition, False)]
        while pending:
            each, is_leaving = pending.pop()
            outline = self._outline(each)
            if is_leaving:
                inner = [sizes[callee] for callee in outline.callees]
                small = sum(size for size in inner if size <= _LARGEST[True])
                sizes[each] = math.inf if math.inf in inner else outline.size + small
            elif each not in sizes:
                sizes[each] = math.inf
                pending += [(each, True), *((callee, False) for callee in outline.callees)]
        return sizes[definition]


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
