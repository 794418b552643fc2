"""Which form of a builtin a call takes, and what it then gives.

The names of the arguments narrow the forms down as the call is translated, and their kinds do so
as far as they are known. What is left open is settled in the run.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from . import ir
from .errors import Fault, count_of
from .misfits import no_form_fits
from .signatures import Parameter, Signature
from .types import NOTHING, Kind, Type

_UNKNOWN: Any = object()


def find_forms(
    signatures: Sequence[Signature], name: str, names: Sequence[str | None], results: int
) -> list[ir.Form]:
    """The forms of a builtin that take arguments so named and give enough results."""
    forms, faults = [], []
    for signature in signatures:
        try:
            if signature.refusal:
                raise Fault(f"dmlrt does not support {name}", signature.refusal)
            slots = signature.bind(names)
            require_results(name, len(signature.results), results)
            forms.append(ir.Form(signature, tuple(slots)))
        except Fault as fault:
            unknown = set(names) - {None, *(each.name for each in signature.parameters)}
            distance = len(unknown), abs(len(signature.parameters) - len(names))
            # With its traceback it would make a cycle that keeps every caller's matrices.
            faults.append((distance, fault.with_traceback(None)))
    if not forms:
        raise min(faults, key=lambda each: each[0])[1]  # that of the form that comes nearest
    return forms


def require_results(callee: str, given: int, taken: int) -> None:
    if taken > given:
        has = count_of(given, "result") if given else "no result"
        raise Fault(f"{callee} gives {has}, but the call takes {taken}")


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


def forms_of(call: ir.Apply) -> list[ir.Form]:
    """Those that are left, by what is known of the operands."""
    return possible_forms(call.forms, [operand.type.kind for operand in call.operands])[0]


def only_form(statement: ir.Apply) -> ir.Form | None:
    """The form that is called, if the operands' kinds settle that."""
    forms, certain = possible_forms(statement.forms, [v.type.kind for v in statement.operands])
    return forms[0] if certain and len(forms) == 1 else None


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
