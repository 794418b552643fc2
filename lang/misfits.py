"""What is said of a value of the wrong kind, whether the check finds it or the run does."""

from __future__ import annotations

from collections.abc import Sequence

from . import ir
from .errors import Fault, Span
from .types import Kind, Type

CONDITION, BOUND = "a condition", "a loop's bound"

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
        _cast_help(wanted, given),
    )


def wrong_result(function: str, result: str, declared: Kind, given: Kind) -> Fault:
    return Fault(
        f"{function} declares '{result}' as {declared.describe()}, but it is {given.describe()}",
        _cast_help(declared, given),
    )


def _cast_help(wanted: Kind, given: Kind) -> str | None:
    if given.within(Kind.MATRIX | Kind.LIST | Kind.FRAME) and wanted.within(Kind.SCALAR):
        return "as.scalar takes the value out of a single cell or element"
    if wanted.overlaps(Kind.MATRIX) and not given.overlaps(Kind.STRING):
        return "as.matrix makes a matrix of it"
    return None


def not_a_number(role: str, given: Kind) -> Fault:
    return Fault(
        f"{role} must be a boolean or a number, not {given.describe()}",
        _cast_help(Kind.NUMBER, given),
    )


def convertible(declared: Kind) -> Kind:
    """What a function's parameter or result that is declared so can be made from."""
    return declared | Kind.NUMBER if declared.within(Kind.SCALAR) else declared
