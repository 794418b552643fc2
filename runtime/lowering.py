"""From calls of builtins in the IR to instructions, and to the Python that calls those."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ..instructions.registry import Builtin, builtin_table, context_of
from ..instructions.session import Session, Site
from ..instructions.values import kind_of
from ..lang import ir
from ..lang.forms import find_forms, possible_forms
from ..lang.misfits import no_form_fits
from ..lang.signatures import CONVERTERS, Parameter
from ..lang.types import Kind, Type
from .host_kernels import Instruction, on_host
from .statistics import Statistics

if TYPE_CHECKING:
    from .cluster.distribution import Distribution
    from .placement.placing import Placement

_CONVERTED_KINDS = {"int": Kind.INT, "double": Kind.DOUBLE, "boolean": Kind.BOOLEAN}
_NO_MATRIX = Kind.SCALAR | Kind.BRACKETS


class Namespace:
    """The globals of generated code. Whatever came from a script enters it only as an object."""

    def __init__(self) -> None:
        self.globals: dict[str, Any] = {}
        self._names: dict[int, str] = {}

    def refer(self, thing: Any) -> str:
        """A Python expression for the object."""
        if (
            thing is None
            or type(thing) in (bool, int)
            or (type(thing) is float and math.isfinite(thing))
        ):
            return f"({thing!r})" if repr(thing)[0] == "-" else repr(thing)
        if id(thing) not in self._names:
            self._names[id(thing)] = name = f"g{len(self._names)}"
            self.globals[name] = thing
        return self._names[id(thing)]


class Lowering:
    """Makes the instructions of one runtime."""

    def __init__(
        self,
        placement: Placement | None,
        statistics: Statistics | None,
        distribution: Distribution | None,
    ) -> None:
        self._distribution = distribution
        self._placement, self._statistics = placement, statistics
        # What one instruction calls is part of that instruction's time.
        self._untimed: Lowering = Lowering(placement, None, distribution) if statistics else self
        self._shared: dict[tuple[Builtin, bool], Instruction] = {}
        #: `unshared(value, owner)` is the value, copied if it shares the matrix's memory.
        self.unshared = placement.unshared if placement else _unshared
        self.before_write = placement.forget if placement else None
        self._by_name: dict[tuple[str, int], Instruction] = {}

    def python(
        self,
        statement: ir.Apply,
        site: Site,
        operands: list[str],
        namespace: Namespace,
        *,
        inline: bool,
    ) -> tuple[str, str]:
        """A check, or "", and the expression that gives the call's results."""
        kinds = [operand.type.kind for operand in statement.operands]
        forms, certain = possible_forms(statement.forms, kinds)
        if not certain or len(forms) > 1:
            dispatch = self._dispatcher(statement.name, statement.forms, site)
            return "", f"{namespace.refer(dispatch)}(s, {', '.join(operands)})"
        check, call = self._bound(forms[0], kinds, site, operands, namespace)
        record, slots = cast(Builtin, forms[0].signature), forms[0].slots
        if inline and record.inline is not None and _on_scalars(record, kinds):
            template = record.inline([Kind.UNDEFINED if at is None else kinds[at] for at in slots])
            texts = ["None" if at is None else operands[at] for at in slots]
            call = template.format(*texts, call=call) if template else call
        return check, call

    def device(self, statement: ir.Apply) -> str:
        """Where the call is to run."""
        types = [operand.type for operand in statement.operands]
        forms, _ = possible_forms(statement.forms, [each.kind for each in types])
        devices = {self._device(form, types) for form in forms} or {"cpu"}
        if self._distribution is not None and self._distribution.may_distribute(statement):
            return "by size"
        return " or ".join(sorted(devices))

    def _device(self, form: ir.Form, types: list[Type]) -> str:
        record = cast(Builtin, form.signature)
        if self._placement is None or _on_scalars(record, [each.kind for each in types]):
            return "cpu"
        if not record.reads_cells:
            return "either"
        return self._placement.planned_device(record, types)

    def by_name(self, name: str, count: int) -> Instruction:
        """The instruction that calls a builtin on `count` arguments, for its first result."""
        return self._untimed.timed_by_name(name, count)

    def timed_by_name(self, name: str, count: int) -> Instruction:
        """The same, counted in the statistics."""
        if (name, count) not in self._by_name:
            site = Site((None,) * count, (True,), lambda _: False)
            forms = find_forms(builtin_table()[name], name, site.names, 1)
            self._by_name[name, count] = self._dispatcher(name, forms, site)
        return self._by_name[name, count]

    def _dispatcher(self, name: str, forms: Sequence[ir.Form], site: Site) -> Instruction:
        """An instruction that picks the form by the operands that it meets."""
        chosen: dict[tuple[type, ...], Instruction] = {}

        def choose(operands: Sequence[Any]) -> Instruction:
            kinds = list(map(kind_of, operands))
            possible, _ = possible_forms(forms, kinds)
            if not possible:
                raise no_form_fits(name, forms, kinds)
            namespace, names = Namespace(), [f"v{place}" for place in range(len(kinds))]
            check, call = self._bound(possible[0], kinds, site, names, namespace)
            exec(f"def call(s, {', '.join(names)}):\n {check}\n return {call}", namespace.globals)
            return namespace.globals["call"]

        def dispatch(session: Session, *operands: Any) -> Any:
            key = tuple(map(type, operands))
            if key not in chosen:
                chosen[key] = choose(operands)
            return chosen[key](session, *operands)

        return dispatch

    def _bound(
        self,
        form: ir.Form,
        kinds: Sequence[Kind],
        site: Site,
        operands: list[str],
        namespace: Namespace,
    ) -> tuple[str, str]:
        record, refer = cast(Builtin, form.signature), namespace.refer
        arguments = []
        for slot, at in enumerate(form.slots):
            parameter = record.parameter_at(slot)
            if at is None:
                arguments.append(refer(parameter.default))
            else:
                arguments.append(_converted(parameter, kinds[at], operands[at], namespace))
        check = ""
        if record.shape is not None:
            check = f"{refer(record.shape)}({', '.join(record.shape_arguments(arguments))})"
        on_scalars = _on_scalars(record, kinds)
        if on_scalars and not context_of(record.kernel) and len(record.results) == 1:
            call = f"{refer(record.kernel)}({', '.join(arguments)})"
            call = f"{refer(record.scalar_result)}({call})" if record.scalar_result else call
        else:
            instruction = self._instruction(record, site, on_scalars)
            call = f"{refer(instruction)}(s, {', '.join(arguments)})"
        return check, call + taking(len(site.wanted), len(record.results))

    def _instruction(self, record: Builtin, site: Site, on_scalars: bool) -> Instruction:
        if (record, on_scalars) in self._shared:
            return self._shared[record, on_scalars]
        untaken = [False] * (len(record.results) - len(site.wanted))
        site = replace(site, wanted=[*site.wanted, *untaken])
        instruction = on_host(record, site)
        if self._placement is not None and record.reads_cells and not on_scalars:
            instruction = self._placement.instruction(record, site, instruction)
        if self._distribution is not None and record.reads_cells and not on_scalars:
            instruction = self._distribution.instruction(record, instruction)
        if self._statistics is not None:
            instruction = self._statistics.timed(record.name, instruction)
        kernels = filter(None, (record.kernel, record.sparse_kernel, record.gpu_kernel))
        if not any("site" in context_of(kernel) for kernel in kernels):
            self._shared[record, on_scalars] = instruction
        return instruction


def taking(count: int, of: int) -> str:
    """The subscript that takes the first `count` results. One result alone is not a tuple."""
    return "" if count in (0, of) else "[0]" if count == 1 else f"[:{count}]"


def _unshared(value: Any, owner: Any) -> Any:
    are_dense = type(value) is np.ndarray and type(owner) is np.ndarray
    return value.copy() if are_dense and np.may_share_memory(value, owner) else value


def _on_scalars(record: Builtin, kinds: Sequence[Kind]) -> bool:
    return all(kind.within(_NO_MATRIX) for kind in (*kinds, *record.results))


def _converted(parameter: Parameter, kind: Kind, operand: str, namespace: Namespace) -> str:
    target = parameter.converts_to
    if target == "ints" and kind.overlaps(Kind.BRACKETS):
        return f"{namespace.refer(parameter.convert)}({operand})"
    if target not in CONVERTERS or not kind.overlaps(Kind.NUMBER & ~_CONVERTED_KINDS[target]):
        return operand
    convert = CONVERTERS[target] if kind.within(Kind.NUMBER) else parameter.convert
    return f"{namespace.refer(convert)}({operand})"
