"""Kinds, shapes and constants of all values, and the faults that follow from them.

A fault is an error where the statement is sure to run. Elsewhere the script may well guard
against it, so it is a warning, and the same check runs again if the statement is reached.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count

from . import ir
from .errors import Diagnostic, Fault
from .forms import result_types
from .misfits import (
    BOUND,
    CONDITION,
    convertible,
    not_a_number,
    operand_notes,
    wrong_kind,
    wrong_result,
)
from .types import NOTHING, Kind, Type

_ROUNDS_BEFORE_WIDENING = 12
_ANY = Type(Kind.ANY)


def check(function: ir.Function, *, runs_for_sure: bool) -> list[Diagnostic]:
    """Give every value of the function its type."""
    checker = _Checker()
    checker.block(function.body)
    problems = []
    sure = set(_sure_to_run(function.body)) if runs_for_sure else set()
    for statement, fault in checker.faults.items():
        notes = operand_notes(statement.labels, [each.type for each in statement.operands])
        severity = "error" if statement in sure else "warning"
        problems.append(Diagnostic(fault.message, statement.span, fault.help, notes, severity))
    declared = function.definition.node.results if function.definition else []
    for result, each in zip(function.results, declared, strict=False):
        if result.type.kind and not result.type.kind.overlaps(convertible(each.kind)):
            message = wrong_result(function.name, each.name, each.kind, result.type.kind).message
            problems.append(Diagnostic(message, function.span, severity="warning"))
    return problems


def infer_again(function: ir.Function) -> None:
    """Type the values afresh and in silence. An arm that `arm_taken` rules out is left as it is,
    and must be removed."""
    for statement in ir.walk(function.body):
        if isinstance(statement, ir.Loop):
            for phi in statement.phis:
                phi.value.type = NOTHING
    _Checker(skips_dead_arms=True).block(function.body)


def arm_taken(branch: ir.If) -> int | None:
    """The place of the arm that runs, if the condition is known."""
    condition = branch.operands[0].type.constant
    return int(not condition) if isinstance(condition, int | float) else None


def _sure_to_run(block: ir.Block) -> Iterator[ir.Statement]:
    """All up to the first statement that may end the run, and the calls that can never work."""
    yield from (statement for statement in block.statements if isinstance(statement, ir.Fail))
    for statement in block.statements:
        yield statement
        for inner in ir.flattened(statement):
            stops = isinstance(inner, ir.Apply) and inner.name in ("stop", "assert")
            if stops or isinstance(inner, ir.Call | ir.Eval):
                return


class _Checker:
    def __init__(self, *, skips_dead_arms: bool = False) -> None:
        self._skips_dead_arms = skips_dead_arms
        self.faults: dict[ir.Statement, Fault] = {}

    def block(self, block: ir.Block) -> None:
        for statement in block.statements:
            # A loop's early rounds know too much; only what the last round finds is true.
            self.faults.pop(statement, None)
            try:
                self._statement(statement)
            except Fault as fault:
                self.faults[statement] = fault
                for result in statement.results:
                    result.type = _ANY

    def _statement(self, statement: ir.Statement) -> None:
        match statement:
            case ir.Apply():
                for result, type in zip(statement.results, result_types(statement), strict=False):
                    result.type = type
            case ir.Call():
                self._call(statement)
            case ir.Eval():
                for result in statement.results:
                    result.type = Type(
                        Kind.LIST if statement.gives_list else Kind.MATRIX | Kind.LIST
                    )
            case ir.Grad():
                _grad(statement)
            case ir.Fail():
                raise Fault(statement.message)
            case ir.IsSet():
                statement.results[0].type = Type(Kind.BOOLEAN)
            case ir.Fit():
                for result in statement.results:
                    result.type = _fitted(statement.operands[0].type, statement.kind)
            case ir.If() if self._skips_dead_arms and (side := arm_taken(statement)) is not None:
                self.block(statement.blocks[side])
                for phi in statement.phis:
                    phi.value.type = phi.inputs[side].type
            case ir.If():
                self.block(statement.then)
                self.block(statement.otherwise)
                for phi in statement.phis:
                    phi.value.type = phi.inputs[0].type.join(phi.inputs[1].type)
                _require_numbers(CONDITION, statement.operands)
            case ir.While():
                self._loop(statement)
                _require_numbers(CONDITION, [statement.condition])
            case ir.For():
                self._loop(statement)
                _require_numbers(BOUND, statement.operands)

    def _call(self, call: ir.Call) -> None:
        for result, declared in zip(call.results, call.callee.node.results, strict=False):
            result.type = Type(declared.kind)
        for operand, parameter in zip(call.operands, call.callee.parameters, strict=True):
            kind = operand.type.kind
            if kind and not kind.overlaps(convertible(parameter.accepts)):
                raise wrong_kind(call.callee.name, parameter.name, parameter.accepts, kind)

    def _loop(self, loop: ir.Loop) -> None:
        _widen(loop.phis, 0)
        for round in count(1):
            for block in loop.blocks:
                self.block(block)
            if not _widen(loop.phis, 1):
                return
            if round >= _ROUNDS_BEFORE_WIDENING:
                for phi in loop.phis:
                    phi.value.type = _ANY


def _grad(grad: ir.Grad) -> None:
    loss, *variables = (operand.type for operand in grad.operands)
    for result, variable in zip(grad.results, variables, strict=False):
        result.type = variable.of_gradient()
    for name, given, wanted in (
        ("loss", loss, Kind.NUMBER | Kind.MATRIX),
        *(("variable", each, Kind.NUMBER | Kind.MATRIX | Kind.LIST) for each in variables),
    ):
        if given.kind and not given.kind.overlaps(wanted):
            raise wrong_kind("grad", name, wanted, given.kind)


def _fitted(given: Type, declared: Kind) -> Type:
    if given.kind.within(declared):
        return given
    if declared == Kind.DOUBLE and isinstance(given.constant, int):
        return Type.of_constant(float(given.constant))
    return Type(declared)


def _widen(phis: list[ir.Phi], side: int) -> bool:
    changed = False
    for phi in phis:
        joined = phi.value.type.join(phi.inputs[side].type)
        changed |= not joined.same_as(phi.value.type)
        phi.value.type = joined
    return changed


def _require_numbers(role: str, values: list[ir.Value]) -> None:
    for value in values:
        if value.type.kind and not value.type.kind.overlaps(Kind.NUMBER):
            raise not_a_number(role, value.type.kind)
