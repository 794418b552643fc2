"""The engine that applies named rewrites to a function.

A rewrite looks at one statement and at the temporaries that feed it. It gives the statements
that replace them, or None if its guard fails.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeGuard

from . import ir
from .errors import Fault, Span
from .expressions import Environment
from .forms import result_types
from .types import Kind, Type


class Replacement(NamedTuple):
    statements: list[ir.Statement]
    #: Earlier statements of the block that these make unnecessary.
    absorbed: Sequence[ir.Statement] = ()


class Scope:
    """What a rewrite may ask about the block, and how it makes statements."""

    def __init__(
        self,
        environment: Environment,
        block: ir.Block,
        uses: Counter[ir.Value],
        makers: Mapping[ir.Value, ir.Apply],
    ) -> None:
        self._environment, self._uses, self._makers = environment, uses, makers
        self._here = set(block.statements)

    def maker(self, value: ir.Value, name: str) -> ir.Apply | None:
        """The call of `name` that makes a value. It may be in any block, and have other readers."""
        made = self._makers.get(value)
        return made if made and made.name == name else None

    def temporary(self, value: ir.Value) -> ir.Apply | None:
        """The call in this block that makes a value, if the value is read only once."""
        made = self._makers.get(value)
        return made if self._uses[value] == 1 and made in self._here else None

    def apply(
        self,
        span: Span,
        name: str,
        operands: list[ir.Value],
        result: ir.Value | None = None,
        *,
        names: Sequence[str | None] | None = None,
        labels: Sequence[Span | None] = (),
    ) -> ir.Apply:
        made = self._environment.apply(span, name, operands, [result or ir.Value()], names, labels)
        if result is None:
            try:
                made.results[0].type = result_types(made)[0]
            except Fault:  # already reported, and raised again if it is reached
                made.results[0].type = Type(Kind.ANY)
        return made


Rewrite = Callable[[Scope, ir.Apply], Replacement | None]


def _is_call(statement: ir.Statement) -> TypeGuard[ir.Apply]:
    return isinstance(statement, ir.Apply) and len(statement.results) == 1


def apply_rewrite(
    name: str, rewrite: Rewrite, function: ir.Function, environment: Environment
) -> None:
    """Try the rewrite on every call, from the last to the first, so that it sees whole trees."""
    uses = ir.read_counts(function)
    makers = {each.results[0]: each for each in ir.walk(function.body) if _is_call(each)}
    for block in ir.blocks_of(function):
        scope = Scope(environment, block, uses, makers)
        absorbed: set[ir.Statement] = set()
        kept: list[ir.Statement] = []
        for statement in reversed(block.statements):
            if statement in absorbed:
                continue
            if _is_call(statement) and (replacement := rewrite(scope, statement)):
                function.rewrites.append((name, statement.span))
                absorbed.update(replacement.absorbed)
                kept += replacement.statements[::-1]
            else:
                kept.append(statement)
        block.statements = kept[::-1]
