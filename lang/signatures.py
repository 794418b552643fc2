"""What the checker is told of a builtin: its parameters, its results and its shape rule.

A declaration reads `name(kind parameter = default, kind... rest) -> kind, kind`. The kinds:

    matrix, frame, list, string   that kind alone
    int, double, boolean          any number or boolean, converted
    number, scalar, any           as it is: no string, no container, anything
    ints, scalars                 values in brackets, as a tuple: `stride=[1, 1]`
    unset                         a variable that the path did not assign, as None
    matrix|double                 either

A default is a Python literal, or `none` for an argument that may be left out.
"""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from .errors import Fault, count_of, did_you_mean, hint_among
from .gradients.rules import Gradient
from .types import Kind, Type, cut_to_int

CONVERTERS: dict[str, Callable[[Any], Any]] = {"int": cut_to_int, "double": float, "boolean": bool}
_KINDS = {
    "int": Kind.INT,
    "double": Kind.DOUBLE,
    "boolean": Kind.BOOLEAN,
    "string": Kind.STRING,
    "number": Kind.NUMBER,
    "scalar": Kind.SCALAR,
    "matrix": Kind.MATRIX,
    "frame": Kind.FRAME,
    "list": Kind.LIST,
    "any": Kind.ANY,
    "unset": Kind.UNDEFINED,
    "ints": Kind.BRACKETS,
    "scalars": Kind.BRACKETS,
}
_PARAMETER = re.compile(r'\s*([a-z|]+)(\.\.\.)? ([\w.]+)(?:\s*=\s*("[^"]*"|\[.*?\]|[^,]+))?\s*,?')
_WORD_DEFAULTS = {"none": None, "TRUE": True, "FALSE": False}


@dataclass(frozen=True)
class Parameter:
    name: str
    accepts: Kind = Kind.ANY
    converts_to: str | None = None
    required: bool = True
    default: Any = None
    variadic: bool = False

    @property
    def takes_cells(self) -> bool:
        """Whether a number here stands for the cells of a matrix, so no shape depends on it."""
        return self.converts_to == "double" and self.accepts.overlaps(Kind.MATRIX)

    def convert(self, value: Any) -> Any:
        """An accepted argument as the kernel gets it."""
        if self.converts_to == "ints" and type(value) is tuple:
            if any(type(item) is str for item in value):
                raise Fault(f"'{self.name}' must hold numbers, not strings")
            return tuple(map(cut_to_int, value))
        if self.converts_to in CONVERTERS and type(value) in (int, float, bool):
            return CONVERTERS[self.converts_to](value)
        return value


class WrongCount(Fault):
    """A call with too many or too few arguments."""


def bind(
    callee: str,
    parameters: Sequence[Parameter],
    names: Sequence[str | None],
    *,
    named_rest: bool = False,
) -> list[int | None]:
    """For each parameter, the position of its argument, or None where it is left out.

    `names` has an entry for each argument. Named arguments go first to their parameters, and
    the others fill what is left in order. Those of a variadic parameter come last, one each.
    """
    fixed = [parameter for parameter in parameters if not parameter.variadic]
    takes_rest = len(fixed) < len(parameters)
    slot_of = {parameter.name: slot for slot, parameter in enumerate(fixed)}
    slots: list[int | None] = [None] * len(fixed)
    rest: list[int] = []
    for position, name in enumerate(names):
        if name in slot_of:
            if slots[slot_of[name]] is not None:
                raise Fault(f"{callee} is given '{name}' twice")
            slots[slot_of[name]] = position
        elif name is not None and not named_rest:
            raise Fault(f"{callee} has no parameter '{name}'", hint_among(name, slot_of))
    free = iter([slot for slot, position in enumerate(slots) if position is None])
    for position, name in enumerate(names):
        if name is None and (slot := next(free, None)) is not None:
            slots[slot] = position
        elif name not in slot_of:
            rest.append(position)
    if rest and not takes_rest:
        most = count_of(len(fixed), "argument")
        raise WrongCount(f"{callee} takes {most}, but is given {len(names)}")
    for parameter, given in zip(fixed, slots, strict=True):
        if given is None and parameter.required:
            raise WrongCount(f"{callee} needs the argument '{parameter.name}'")
    return [*slots, *rest]


@dataclass(eq=False)
class Signature:
    """One form of a builtin. A name may have several, which differ in their arguments.

    `shape` is the shape rule. Its parameters are those of the builtin that it needs, by name
    (`_` for `.`). If they end in a `*rest` that the builtin lacks, it is given all in order. It
    reads `.shape` of a matrix or frame and the value of a scalar, gives the result's shape (a list
    of them for several results, None if it only checks), and raises `Fault` if the arguments do
    not fit. It runs before the kernel on every device, and in the checker once all that it asks
    for is known. Where a parameter is `matrix|double`, the rule must not depend on the double.

    `infer` gives the result's type from those of the arguments, where the declaration is too
    coarse. A `pure` builtin has no effect and gives the same results for the same arguments.
    A `fresh` one gives matrices that share memory with nothing else. A `cellwise` one computes
    each cell from the same cell of its arguments. One with a `refusal` cannot be called.
    `gradient` is the rule for `grad`, as `gradients/rules.py` describes.
    """

    declaration: str
    aliases: tuple[str, ...] = ()
    shape: Callable[..., Any] | None = None
    infer: Callable[..., Type] | None = None
    pure: bool = True
    fresh: bool = False
    cellwise: bool = False
    named_rest: bool = False
    refusal: str | None = None
    gradient: Gradient | None = None

    @cached_property
    def name(self) -> str:
        return self.declaration.partition("(")[0]

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        text = self.declaration.partition("(")[2].rpartition(")")[0]
        if _PARAMETER.sub("", text).strip():
            raise ValueError(f"cannot read the declaration {self.declaration}")
        return tuple(_parameter(*found) for found in _PARAMETER.findall(text))

    @cached_property
    def results(self) -> tuple[Kind, ...]:
        text = self.declaration.rpartition(")")[2].removeprefix(" ->")
        return tuple(_kinds(item.split()[0]) for item in text.split(",") if item)

    @cached_property
    def shape_slots(self) -> tuple[int, ...]:
        """The parameters that the shape rule asks for."""
        if self.shape is None:
            return ()
        names = [parameter.name.replace(".", "_") for parameter in self.parameters]
        asked = python_parameters(self.shape)
        if asked and asked[-1] not in names:
            return tuple(range(len(names)))
        return tuple(names.index(name) for name in asked)

    def fold(self, arguments: Sequence[Any]) -> Type | None:
        """The result of a call on constants, if it is a constant that is cheap to compute."""
        return None

    def parameter_at(self, slot: int) -> Parameter:
        return self.parameters[min(slot, len(self.parameters) - 1)]

    def bind(self, names: Sequence[str | None]) -> list[int | None]:
        known = [parameter.name for parameter in self.parameters]
        optional = [parameter for parameter in self.parameters if not parameter.required]
        if len(optional) <= 1 and not any(parameter.variadic for parameter in optional):
            # SystemDS ignores the names given to such builtins, and scripts make up their own.
            spelt = {name.lower(): name for name in known if name not in names}
            names = [name and spelt.get(name.lower(), name) for name in names]
            names = [name if name and did_you_mean(name, known) else None for name in names]
        return bind(self.name, self.parameters, names, named_rest=self.named_rest)

    def shape_arguments(self, arguments: Sequence[Any]) -> list[Any]:
        """Of the bound arguments, those that the shape rule takes."""
        chosen: list[Any] = []
        for slot in self.shape_slots:
            chosen += arguments[slot:] if self.parameters[slot].variadic else [arguments[slot]]
        return chosen


Builtins: TypeAlias = Mapping[str, Sequence[Signature]]


def python_parameters(function: Callable[..., Any]) -> tuple[str, ...]:
    """A plain function's positional parameters, `*rest` included."""
    code = getattr(function, "__code__", None)
    if code is None:
        return ()
    has_rest = bool(code.co_flags & inspect.CO_VARARGS)
    rest = code.co_argcount + code.co_kwonlyargcount
    return (*code.co_varnames[: code.co_argcount], *code.co_varnames[rest : rest + has_rest])


def _kinds(text: str) -> Kind:
    return Kind(sum({int(_KINDS[word]) for word in text.split("|")}))


def _parameter(kinds: str, dots: str, name: str, default: str) -> Parameter:
    converts_to = next((word for word in kinds.split("|") if word in (*CONVERTERS, "ints")), None)
    accepts = _kinds(kinds)
    if accepts.overlaps(Kind.NUMBER):
        accepts |= Kind.NUMBER
    default = default.strip()
    value = _WORD_DEFAULTS.get(default)
    if default and default not in _WORD_DEFAULTS:
        value = ast.literal_eval(default)
    if isinstance(value, list):
        value = tuple(value)
    elif converts_to == "double" and type(value) is int:
        value = float(value)
    return Parameter(name, accepts, converts_to, not default and not dots, value, bool(dots))
