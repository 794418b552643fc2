"""What follows from which function calls which."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from ..lang import ir
from ..lang.compiler import Unit
from ..lang.modules import Definition

# Functions that call no deeper than this run on Python's own stack.
_SHALLOW = 40


class CallGraph:
    def __init__(self, functions: Mapping[Definition, ir.Function]) -> None:
        self._functions = functions
        self._entries: list[ir.Function] = []
        self._heights: dict[ir.Function, int] = {}

    def add(self, unit: Unit) -> None:
        """Give a height to each new function that cannot recurse. `eval` may call anything."""
        self._entries.append(unit.entry)
        new = [unit.entry, *unit.functions]
        called = {each: {self._functions[callee] for callee in ir.callees(each)} for each in new}
        waiting = {each: called[each] - self._heights.keys() for each in new}
        callers = defaultdict(list)
        for function, others in waiting.items():
            for other in others:
                callers[other].append(function)
        ready = [function for function in new if not waiting[function]]
        for function in ready:
            height = 1 + max((self._heights[other] for other in called[function]), default=0)
            if height <= _SHALLOW and not any(map(_is_eval, ir.walk(function.body))):
                self._heights[function] = height
                for caller in callers[function]:
                    waiting[caller].remove(function)
                    if not waiting[caller]:
                        ready.append(caller)

    def is_deep(self, function: ir.Function) -> bool:
        return function not in self._heights

    def may_follow(self, function: ir.Function, statement: ir.Statement, builtin: str) -> bool:
        """Whether a call of the builtin may run after the statement."""
        if function in self._entries:
            top = function.body.statements
            place = next(at for at, each in enumerate(top) if statement in ir.flattened(each))
            blocks = [ir.Block(top[place:])]
        else:
            blocks = [each.body for each in self._entries]
        return any(
            _is_eval(each) or (isinstance(each, ir.Apply) and each.name == builtin)
            for each in self.reachable(blocks)
        )

    def may_run_parfor(self, call: ir.Call) -> bool:
        return any(
            _is_eval(each) or (isinstance(each, ir.For) and each.parallel is not None)
            for each in self.reachable([ir.Block([call])])
        )

    def reachable(self, start: Sequence[ir.Block]) -> Iterator[ir.Statement]:
        """The statements of the blocks, and of the functions that they call by name."""
        blocks = list(start)
        seen: set[Definition] = set()
        for block in blocks:
            for each in ir.walk(block):
                yield each
                if isinstance(each, ir.Call) and each.callee not in seen:
                    seen.add(each.callee)
                    blocks.append(self._functions[each.callee].body)


def _is_eval(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.Eval)
