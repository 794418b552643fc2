"""The check that the iterations of a `parfor` do not depend on each other.

There are three outcomes. Iterations that are shown to be independent run in parallel. A
dependency that is found is an error. If neither can be shown, the loop runs in order, with a
warning, so the result is that of `for`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeGuard

from . import ir
from .errors import Diagnostic
from .graphs import inverted, reachable
from .index_ranges import Indices
from .types import Kind

_SIZES = ("nrow", "ncol", "length")
_HELP = "use for, or let each iteration keep to its own cells; check=0 skips this test"


def check_parfors(function: ir.Function) -> Iterator[Diagnostic]:
    for loop in ir.walk(function.body):
        if isinstance(loop, ir.For) and loop.parallel is not None:
            indices = Indices(loop)
            for phi in loop.phis:
                if not loop.counts_in(phi):
                    yield from _plan(loop.parallel, _Shared(loop, phi), indices)


def _plan(parallel: ir.Parallel, shared: _Shared, indices: Indices) -> Iterator[Diagnostic]:
    """Settle how the iterations come to one value of a variable."""
    holds_memory = shared.value.holds_memory
    # Even with check=0, all that is added must arrive.
    if parallel.checked or (holds_memory and shared.is_added_to):
        problem = shared.dependency(indices)
        if problem and shared.is_accumulator:
            parallel.accumulators.add(shared.value)
        elif problem:
            parallel.in_order = True
            if parallel.checked:
                yield problem
    elif holds_memory and shared.replaced:
        parallel.in_order = True  # there is no merging what is replaced whole


class _Shared:
    """A variable that a parfor changes, in all its versions within one iteration."""

    def __init__(self, loop: ir.For, phi: ir.Phi) -> None:
        self._loop, self.value = loop, phi.value
        self._may_be_new = phi.inputs[0].maybe_unset
        statements = list(ir.walk(loop.body))
        updates = list(filter(_updates_its_operand, statements))
        sources = ir.phi_inputs(statements) | {up.results[0]: up.operands[:1] for up in updates}
        self._versions = reachable([phi.value], inverted(sources))
        updates = [each for each in updates if each.operands[0] in self._versions]
        # Only the versions that reach the iteration's end are shared; others are private copies.
        reaching = reachable([phi.inputs[1]], sources)
        self.replaced = not reaching <= self._versions
        self._updates = [each for each in updates if each.results[0] in reaching]
        self._readers = list(filter(self._reads_cells, statements))

    def _reads_cells(self, statement: ir.Statement) -> bool:
        if isinstance(statement, ir.RequireSet | ir.IsSet):
            return False
        operands = statement.operands
        if isinstance(statement, ir.Apply):
            if statement.name in _SIZES:
                return False
            # The read that goes with `X[...] +=` is judged with its write.
            if statement in self._updates or (statement.name == "[]" and statement.accumulates):
                operands = operands[1:]
        return not self._versions.isdisjoint(operands)

    @property
    def is_added_to(self) -> bool:
        return any(update.accumulates for update in self._updates)

    @property
    def is_accumulator(self) -> bool:
        only_added_to = all(update.accumulates for update in self._updates)
        is_matrix = self.value.type.kind.overlaps(Kind.MATRIX)
        return is_matrix and only_added_to and not self._readers and not self.replaced

    def dependency(self, indices: Indices) -> Diagnostic | None:
        name, span = self.value.name, self._loop.span
        if self.replaced and self._may_be_new:
            message = f"this parfor runs in order: its iterations may share '{name}'"
            return Diagnostic(message, span, severity="warning")
        if self.replaced or any(update.name == "+" for update in self._updates):
            message = f"the iterations of this parfor all update '{name}'"
            return Diagnostic(message, span, _HELP)
        doubt = None
        for access in [*self._updates, *self._readers]:
            other = _indices(access) if access.operands[0] in self._versions else [None, None]
            for write in self._updates:
                own = _indices(write)
                if any(map(indices.never_meet, own, other)):
                    continue
                # SystemDS lets an inner loop run over what other iterations write, so scripts do.
                tolerated = access in self._readers and indices.follow_inner_loops_only(other)
                if not tolerated and indices.surely_meet(own, other):
                    verb = "write" if access in self._updates else "read"
                    message = (
                        f"iterations of this parfor {verb} cells of '{name}' that others write"
                    )
                    return Diagnostic(message, access.span, _HELP, (f"the loop starts at {span}",))
                message = f"this parfor runs in order: its iterations may share cells of '{name}'"
                hint = "if they do not, check=0 lets them run in parallel"
                doubt = Diagnostic(message, access.span, hint, severity="warning")
        return doubt


def _updates_its_operand(statement: ir.Statement) -> TypeGuard[ir.Apply]:
    if not isinstance(statement, ir.Apply):
        return False
    return statement.name == "[]=" or (statement.name == "+" and statement.accumulates)


def _indices(access: ir.Statement) -> list[ir.Value | None]:
    if isinstance(access, ir.Apply) and access.name in ("[]", "[]="):
        return [access.named("rows"), access.named("cols")]
    return [None, None]
