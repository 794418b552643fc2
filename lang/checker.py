"""Kinds, shapes and constants of all values, and the faults that follow from them.

A fault is an error where the statement is sure to run. Elsewhere the script may well guard
against it, so it is a warning, and the same check runs again if the statement is reached.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from itertools import count
from types import SimpleNamespace
from typing import Any

from . import ir
from .errors import Diagnostic, Fault, Span
from .signatures import Parameter
from .types import NOTHING, Kind, Type

CONDITION, BOUND = "a condition", "a loop's bound"

_ROUNDS_BEFORE_WIDENING = 12
_ANY = Type(Kind.ANY)
_UNKNOWN: Any = object()
_LONGEST_LABEL = 48
_OPERATOR_NAMES = {
    "[]": "indexing",
    "@cell": "indexing",
    "[]=": "indexed assignment",
    ":": "a range",
    "@brackets": "[...]",
    "@chain": "%*%",
    "@log_of_non_zeros": "log",
    "@aggregate_product": "%*%",
}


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


def operand_notes(labels: Sequence[Span | None], types: Sequence[Type]) -> tuple[str, ...]:
    """What each operand is, under the text that the script has for it."""
    notes: dict[str, None] = {}
    for label, type in zip(labels, types, strict=False):
        text = " ".join(label.text.split()) if label and label.end - label.start < 400 else ""
        if len(text) > _LONGEST_LABEL:
            text = text[: _LONGEST_LABEL - 3] + "..."
        is_literal = text[:1] in "\"'" or text.lstrip("-").replace(".", "").isdigit()
        if is_literal or text in ("TRUE", "FALSE") or type.kind in (Kind.BRACKETS, Kind.ANY):
            continue
        shown = type.constant if type.kind in (Kind.INT, Kind.DOUBLE) else None
        notes[f"{text} is {type.describe() if shown is None else shown}"] = None
    return tuple(notes)


def possible_forms(forms: Sequence[ir.Form], kinds: Sequence[Kind]) -> tuple[list[ir.Form], bool]:
    """The forms that operands of these kinds may call, and whether the last takes all the rest."""
    return _possible_forms(tuple(forms), tuple(kinds))


@functools.lru_cache(maxsize=4096)
def _possible_forms(
    forms: tuple[ir.Form, ...], kinds: tuple[Kind, ...]
) -> tuple[list[ir.Form], bool]:
    possible = []
    for form in forms:
        pairs = [(kinds[at], parameter.accepts) for at, parameter in form.given()]
        if all(kind.overlaps(accepts) for kind, accepts in pairs):
            possible.append(form)
            if all(kind.within(accepts) for kind, accepts in pairs):
                return possible, True
    return possible, False


def shown_name(builtin: str) -> str:
    return _OPERATOR_NAMES.get(builtin, builtin)


def no_form_fits(builtin: str, forms: Sequence[ir.Form], kinds: Sequence[Kind]) -> Fault:
    name = shown_name(builtin)
    if not builtin[0].isalpha():
        given = " and ".join(kind.describe() for kind in kinds[: 1 if name == "indexing" else 2])
        if builtin not in _OPERATOR_NAMES:
            return Fault(f"{name} does not work on {given}", _operator_help(name, kinds))
        if not kinds[0].overlaps(Kind.MATRIX | Kind.FRAME | Kind.LIST) and name[0] == "i":
            return Fault(f"{kinds[0].describe()} cannot be indexed")
    wrong = [
        [(at, each) for at, each in form.given() if not kinds[at].overlaps(each.accepts)]
        for form in forms
    ]
    position, parameter = min(wrong, key=lambda each: (len(each), -each[0][0]))[0]
    wanted = Kind(0)
    for each in wrong:
        if len(each) == 1 and each[0][0] == position:
            wanted |= each[0][1].accepts
    return wrong_kind(name, parameter.name, wanted or parameter.accepts, kinds[position])


def _operator_help(name: str, kinds: Sequence[Kind]) -> str | None:
    if Kind.STRING in kinds:
        return "toString gives a value's text" if name == "+" else "as.double reads a number"
    if Kind.LIST in kinds or Kind.FRAME in kinds:
        return "as.scalar or as.matrix takes the value out of it"
    return "to scale a matrix use *" if name == "%*%" else None


def wrong_kind(callee: str, parameter: str, wanted: Kind, given: Kind) -> Fault:
    return Fault(
        f"{callee} needs {wanted.describe()} as '{parameter}', but is given {given.describe()}",
        cast_help(wanted, given),
    )


def wrong_result(function: str, result: str, declared: Kind, given: Kind) -> Fault:
    return Fault(
        f"{function} declares '{result}' as {declared.describe()}, but it is {given.describe()}",
        cast_help(declared, given),
    )


def cast_help(wanted: Kind, given: Kind) -> str | None:
    if given.within(Kind.MATRIX | Kind.LIST | Kind.FRAME) and wanted.within(Kind.SCALAR):
        return "as.scalar takes the value out of a single cell or element"
    if wanted.overlaps(Kind.MATRIX) and not given.overlaps(Kind.STRING):
        return "as.matrix makes a matrix of it"
    return None


def not_a_number(role: str, given: Kind) -> Fault:
    return Fault(
        f"{role} must be a boolean or a number, not {given.describe()}",
        cast_help(Kind.NUMBER, given),
    )


def convertible(declared: Kind) -> Kind:
    """What a function's parameter or result that is declared so can be made from."""
    return declared | Kind.NUMBER if declared.within(Kind.SCALAR) else declared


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


def result_types(statement: ir.Apply) -> list[Type]:
    types = [operand.type for operand in statement.operands]
    kinds = [each.kind for each in types]
    if not all(kinds):
        kinds = [kind or Kind.UNDEFINED for kind in kinds]
        if not possible_forms(statement.forms, kinds)[0]:
            return [NOTHING] * len(statement.results)
    forms, certain = possible_forms(statement.forms, kinds)
    if not forms:
        raise no_form_fits(statement.name, statement.forms, kinds)
    if certain and len(forms) == 1:
        return _form_results(forms[0], types)
    results = [NOTHING] * len(statement.results)
    for form in forms:
        results = [
            a.join(Type(kind)) for a, kind in zip(results, form.signature.results, strict=False)
        ]
    return results


def _form_results(form: ir.Form, types: list[Type]) -> list[Type]:
    signature = form.signature
    results = [Type(kind) for kind in signature.results]
    bound = [
        (signature.parameter_at(slot), None if at is None else types[at])
        for slot, at in enumerate(form.slots)
    ]
    known = [_known(*each) for each in bound]
    if signature.infer is not None:
        results[0] = signature.infer(*(given or _default_type(each) for each, given in bound))
    if all(type.constant is not None for type in types) and (folded := signature.fold(known)):
        return [folded]
    if signature.shape is None:
        return results
    arguments = signature.shape_arguments(known)
    if not any(each is _UNKNOWN for each in arguments):
        shapes = signature.shape(*arguments)
        for place, shape in enumerate(shapes if isinstance(shapes, list) else [shapes]):
            if shape is not None and results[place].kind in (Kind.MATRIX, Kind.FRAME):
                results[place] = Type(results[place].kind, tuple(shape))
    return results


def _default_type(parameter: Parameter) -> Type:
    default = parameter.default
    return Type(Kind.UNDEFINED) if default is None else Type.of_constant(default)


def _known(parameter: Parameter, given: Type | None) -> Any:
    """An argument as a shape rule would get it at run time, as far as that is known."""
    if given is None:
        return parameter.default
    if given.constant is not None:
        return parameter.convert(given.constant)
    if given.shape:
        return SimpleNamespace(shape=given.shape)
    return math.nan if parameter.takes_cells and given.kind.within(Kind.NUMBER) else _UNKNOWN
