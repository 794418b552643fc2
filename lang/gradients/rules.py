"""How a builtin's record states its gradient.

A rule is DML text, which is parsed when a gradient first passes through the builtin:

    gradient="dA = g %*% t(B); dB = t(A) %*% g"

It assigns `dP` for each parameter `P`, and may read:

    the parameters   the arguments of a variadic `more` are `more1`, `more2` ...
    out, g           the result and its gradient; of several results, `out1`, `g1` ...
    so_far           the gradient that the first parameter has from its later uses. A rule that
                     reads it gives the new total, and so can add to a part in place
    NUMBER, MATRIX, LIST     for `has_kind(P, MATRIX)`

`dP = 0` says that the result is flat in `P`, which goes without saying for an int, a boolean or
brackets. Any other parameter that a rule leaves out, and any result whose gradient it does not
name, is an error where a gradient needs it.

An argument that was left out does not `exist`, nor does the gradient of a result that the loss
ignores. Passed on by name or as an index, it is left out again; otherwise such a gradient is zeros.
Internal builtins are called without their `@`. An `if` whose condition is known leaves no trace,
and only what is needed is computed. The gradients of a cell-wise builtin are summed down to the
shapes of its operands.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from ..types import Kind, Type

if TYPE_CHECKING:
    from ..signatures import Parameter, Signature


class NoGradient(NamedTuple):
    """Why a gradient cannot pass through a builtin, or what to do instead."""

    reason: str


class Prepared(NamedTuple):
    """A rule that needs the forward call to have other arguments, which `before` assigns."""

    before: str
    text: str


#: Writes a rule for one call, from its arguments' types by name. It may raise `Fault`.
RuleWriter: TypeAlias = Callable[[Mapping[str, Type]], str]
Gradient: TypeAlias = str | Prepared | RuleWriter | NoGradient

#: The rule of a builtin whose results change only in steps.
FLAT = "flat"
NOT_NUMBERS = NoGradient("a gradient passes through numbers, not through frames or text")

#: The kinds of values that stay as they are under a small change.
DISCRETE = Kind.INT | Kind.BOOLEAN | Kind.BRACKETS
_SMOOTH = Kind.DOUBLE | Kind.MATRIX | Kind.LIST


@functools.cache
def gradient_of(signature: Signature) -> Gradient | None:
    """What the record states, or else what follows from its declaration."""
    if signature.gradient is not None:
        return signature.gradient
    given = [each.accepts for each in signature.parameters if not _is_discrete(each)]
    if not given or all(kind.within(DISCRETE) for kind in signature.results):
        return FLAT
    takes_numbers = Kind.FRAME not in given and any(kind.overlaps(_SMOOTH) for kind in given)
    if not takes_numbers or not any(kind.overlaps(_SMOOTH) for kind in signature.results):
        return NOT_NUMBERS
    return None


@functools.cache
def flat_parameters(signature: Signature) -> frozenset[str]:
    gradient = gradient_of(signature)
    if gradient == FLAT:
        return frozenset(each.name for each in signature.parameters)
    text = gradient.text if isinstance(gradient, Prepared) else gradient
    stated = re.findall(r"\bd([\w.]+) = 0(?=;|\n|$)", text) if isinstance(text, str) else ()
    return frozenset([*stated, *(each.name for each in signature.parameters if _is_discrete(each))])


def _is_discrete(parameter: Parameter) -> bool:
    return parameter.converts_to in ("int", "ints", "boolean")


def each_of(variadic: str, template: str) -> RuleWriter:
    """A rule that has this text for each of the arguments, by `{name}` and `{position}`."""

    def write(arguments: Mapping[str, Type]) -> str:
        names = [name for name in arguments if name.startswith(variadic)]
        return "\n".join(template.format(name=n, position=at) for at, n in enumerate(names, 1))

    return write
