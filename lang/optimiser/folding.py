"""What inference has settled is not left to the run: constants, branches and conversions."""

from __future__ import annotations

from .. import ir
from ..checker import arm_taken, infer_again
from ..expressions import Environment
from ..types import Kind
from .editing import Substitution

_CASTS = {Kind.INT: "as.integer", Kind.DOUBLE: "as.double", Kind.BOOLEAN: "as.logical"}
_KEPT_BY = {name: kind for kind, name in _CASTS.items()}
_KEPT_BY |= {"as.matrix": Kind.MATRIX, "as.scalar": Kind.SCALAR}


def infer_and_fold(function: ir.Function, environment: Environment) -> None:
    if any(map(_knows_more_now, ir.walk(function.body))):
        infer_again(function)
    fold(function, environment)


def fold(function: ir.Function, environment: Environment) -> None:
    folder = _Folder(function, environment)
    function.body.statements = folder.block(function.body)
    folder.substitution.apply(function)


def _knows_more_now(statement: ir.Statement) -> bool:
    is_decided = isinstance(statement, ir.If) and arm_taken(statement) is not None
    return is_decided or statement.span.inlined is not None


class _Folder:
    def __init__(self, function: ir.Function, environment: Environment) -> None:
        self._fired, self._environment = function.rewrites, environment
        self.substitution = Substitution()

    def block(self, block: ir.Block) -> list[ir.Statement]:
        kept: list[ir.Statement] = []
        for statement in block.statements:
            match statement:
                case ir.Apply() if len(statement.results) == 1 and _is_known(statement.results[0]):
                    self._to_literal(statement.results[0])
                    self._fired.append(("fold-constants", statement.span))
                case ir.Apply() if _changes_nothing(statement):
                    self.substitution.add(statement.results[0], statement.operands[0])
                    self._fired.append(("drop-cast", statement.span))
                case ir.While() if statement.condition.type.constant == 0 and _is_bare(statement):
                    for phi in statement.phis:
                        self.substitution.add(phi.value, phi.inputs[0])
                    self._fired.append(("decide-branch", statement.span))
                case ir.If() if (side := arm_taken(statement)) is not None:
                    kept += self.block(statement.blocks[side])
                    for phi in statement.phis:
                        self.substitution.add(phi.value, phi.inputs[side])
                    self._fired.append(("decide-branch", statement.span))
                case ir.Compound():
                    for phi in statement.phis if isinstance(statement, ir.Loop) else ():
                        phi.value.maybe_unset &= self.substitution.of(phi.inputs[0]).maybe_unset
                    for inner in statement.blocks:
                        inner.statements = self.block(inner)
                    statement.phis = [phi for phi in statement.phis if not self._settles(phi)]
                    kept.append(statement)
                case ir.RequireSet() if not self.substitution.of(statement.operands[0]).maybe_unset:
                    pass
                case ir.Fit():
                    kept += self._fit(statement)
                case _:
                    kept.append(statement)
        return kept

    def _to_literal(self, value: ir.Value) -> None:
        self.substitution.add(value, ir.Value(value.type, literal=True))

    def _settles(self, phi: ir.Phi) -> bool:
        """Whether the phi has one value on all paths, which then stands in for it."""
        first, second = map(self.substitution.of, phi.inputs)
        phi.value.maybe_unset &= first.maybe_unset or second.maybe_unset
        if second is first or second is phi.value:
            self.substitution.add(phi.value, first)
        elif _is_known(phi.value):
            self._to_literal(phi.value)
        else:
            return False
        return True

    def _fit(self, fit: ir.Fit) -> list[ir.Statement]:
        operand = self.substitution.of(fit.operands[0])
        given = operand.type.kind
        if given.within(fit.kind):
            for result in fit.results:
                self.substitution.add(result, operand)
            return []
        may_be_refused = fit.is_result and fit.kind == Kind.INT and given.overlaps(Kind.DOUBLE)
        is_cast = fit.kind in _CASTS and given.within(Kind.NUMBER) and not operand.maybe_unset
        if may_be_refused or not is_cast:
            return [fit]
        if not fit.results:
            return []
        cast = self._environment.apply(fit.span, _CASTS[fit.kind], [operand], fit.results)
        return self.block(ir.Block([cast]))


def _changes_nothing(cast: ir.Apply) -> bool:
    kept = _KEPT_BY.get(cast.name)
    if kept is None or len(cast.operands) != 1 or len(cast.results) != 1:
        return False
    return bool(cast.operands[0].type.kind) and cast.operands[0].type.kind.within(kept)


def _is_bare(loop: ir.While) -> bool:
    """`while (FALSE) {}` is how scripts for SystemDS keep its optimiser from looking across."""
    return not loop.test.statements


def _is_known(value: ir.Value) -> bool:
    return value.type.constant is not None and not value.maybe_unset
