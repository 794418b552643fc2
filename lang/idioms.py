"""Idioms that have a meaning of their own in SystemDS, and so with or without the optimiser."""

from __future__ import annotations

from . import ir
from .expressions import Environment
from .frame_cells import widen_arithmetic_on_cells
from .rewrites import Replacement, Rewrite, Scope, apply_rewrite
from .types import Kind


def _tests_for_non_zero(test: ir.Apply, X: ir.Value) -> bool:
    operator = test.operands[-1].type.constant if test.name == "ppred" else test.name
    return operator == "!=" and test.operands[0] is X and test.operands[1].type.constant == 0


def log_of_non_zeros(scope: Scope, statement: ir.Apply) -> Replacement | None:
    """(X != 0) * log(X)  ->  0 where X is 0, and not the NaN that 0 * -Infinity is"""
    if statement.name != "*":
        return None
    test, log = map(scope.temporary, statement.operands)
    if test is None or log is None or log.name != "log" or any(log.names):
        return None
    X, *base = log.operands
    if not X.type.kind.overlaps(Kind.MATRIX) or not _tests_for_non_zero(test, X):
        return None
    span, result = log.span, statement.results[0]
    if not base:
        return Replacement([scope.apply(span, "@log_of_non_zeros", [X], result)], [test, log])
    above, below = scope.apply(span, "@log_of_non_zeros", [X]), scope.apply(span, "log", base)
    ratio = scope.apply(span, "/", [*above.results, *below.results], result)
    return Replacement([above, below, ratio], [test, log])


IDIOMS: dict[str, Rewrite] = {"log-of-non-zeros": log_of_non_zeros}


def apply_idioms(function: ir.Function, environment: Environment) -> None:
    widen_arithmetic_on_cells(function, environment)
    for name, rewrite in IDIOMS.items():
        apply_rewrite(name, rewrite, function, environment)
