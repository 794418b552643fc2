"""What the optimiser leaves of a call whose result nothing reads: its shape rule."""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...lang.types import Shape
from ..registry import builtin, builtin_table


class _Outline(NamedTuple):
    shape: Shape


@builtin("@shape(string recipe, any|scalars... operands) -> scalars", reads_cells=False)
def shape_alone(recipe: str, *operands: Any) -> Shape:
    """The sizes of a call's result, or the fault of its shape rule. A matrix may be given as its
    sizes. `recipe` holds the form's declaration, and for each argument whether it is a `matrix`,
    another `value`, left to its `default` or `unread` by the rule."""
    return _rule(recipe)(operands) or (0, 0)


@functools.lru_cache(maxsize=1024)
def _rule(recipe: str) -> Callable[[Sequence[Any]], Shape | None]:
    declaration, roles = json.loads(recipe)
    forms = builtin_table()[declaration.partition("(")[0]]
    record = next(form for form in forms if form.declaration == declaration)
    rule = record.shape
    assert rule is not None
    parameters = list(map(record.parameter_at, range(len(roles))))
    unread = [each.default if role == "default" else math.nan
              for each, role in zip(parameters, roles, strict=True)]  # fmt: skip
    readers = [
        (slot, _shaped if role == "matrix" else parameters[slot].convert)
        for slot, role in enumerate(roles)
        if role in ("matrix", "value")
    ]

    def apply(operands: Sequence[Any]) -> Shape | None:
        arguments = unread.copy()
        for (slot, read), operand in zip(readers, operands, strict=True):
            arguments[slot] = read(operand)
        return rule(*record.shape_arguments(arguments))

    return apply


def _shaped(operand: Any) -> Any:
    return _Outline(operand) if type(operand) is tuple else operand
