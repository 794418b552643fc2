"""Which part of a trace a call of a builtin goes to: the host's, the device's, or neither."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, cast

import numpy as np

from ...gpu.errors import NotCapturable
from ...instructions.cell_functions import CELL_FUNCTIONS
from ...instructions.registry import Builtin, builtin_table, context_of
from ...instructions.session import Site
from ...instructions.values import ListValue, Value, kind_of
from ...lang import ir
from ...lang.checker import possible_forms
from ...lang.errors import Fault
from ...lang.expressions import find_forms
from ...lang.signatures import Parameter
from ...lang.types import Kind
from ..host_kernels import on_host, with_context
from ..placement_calls import GpuCall, gpu_kernel_of
from ..placement_copies import Copies
from ..session import RunSession
from .recording import Recorder, is_named
from .stagings import STAGINGS, Blame
from .symbols import Symbol, Traced, is_early, value_of

_CONTAINERS = Kind.MATRIX | Kind.FRAME | Kind.LIST
# All other effects would show even if the round were abandoned.
_HARMLESS = ("assert", "print", "rand", "sample")
# Where the arithmetic of scalars is not that of cells.
_FORMULAS = {("-", 1): "-a", ("as.double", 1): "a", ("as.logical", 1): "a != 0"}


class Builtins:
    """It also stands in for the session of builtins that read no cells, and call others."""

    def __init__(self, recorder: Recorder, copies: Copies, session: RunSession) -> None:
        self._recorder, self._copies, self._session = recorder, copies, session
        self.dtype = session.dtype

    def call(self, name: str, *operands: Traced) -> Traced:
        site = Site((None,) * len(operands), (True,), lambda _: False)
        forms = find_forms(builtin_table()[name], name, site.names, 1)
        return self.apply(forms, site, operands, None)[0]

    def apply(
        self, forms: Sequence[ir.Form], site: Site, operands: Sequence[Traced], blame: Any
    ) -> Sequence[Traced]:
        """A call's results. `blame(operands)` is a `Blame`, if the call is a script's own."""
        possible, _ = possible_forms(forms, list(map(kind_of, operands)))
        if not possible:
            raise Fault("no form fits")
        record = cast(Builtin, possible[0].signature)
        if not record.pure and record.name not in _HARMLESS:
            raise NotCapturable("it has an effect on the host")
        arguments = [
            record.parameter_at(slot).default
            if at is None
            else self._converted(record.parameter_at(slot), operands[at])
            for slot, at in enumerate(possible[0].slots)
        ]
        site = replace(
            site, wanted=[*site.wanted, *[False] * len(record.results[len(site.wanted) :])]
        )
        kinds = [*map(kind_of, arguments), *record.results]
        if not record.reads_cells and any(kind.overlaps(_CONTAINERS) for kind in kinds):
            return self._passing_on(record, site, arguments)
        if not any(kind.overlaps(Kind.MATRIX) for kind in kinds):
            return self._on_scalars(record, site, arguments)
        if self._is_for_the_device(record, arguments):
            made = self._on_device(record, site, arguments, blame and partial(blame, operands))
            if made is not NotImplemented:
                return made
        if not all(map(is_named, arguments)):
            through_cupy = (kernel := gpu_kernel_of(record)) and "xp" in context_of(kernel)
            raise NotCapturable("it goes through CuPy" if through_cupy else "it runs on the CPU")
        return self._on_host(record, site, arguments)

    def _converted(self, parameter: Parameter, operand: Traced) -> Traced:
        before = value_of(operand)
        after = parameter.convert(before)
        if type(operand) is not Symbol:
            return after
        if (type(after) is type(before) and type(after) is not tuple) or after is before:
            return operand
        if not is_named(operand) and type(after) in (float, bool):
            return self._recorder.formula(
                after, "a" if type(after) is float else "a != 0", [operand]
            )
        convert = self._recorder.refer(parameter.convert)
        return self._recorder.compute(after, f"{convert}({{0}})", operand)

    def _passing_on(self, record: Builtin, site: Site, arguments: list[Traced]) -> Sequence[Traced]:
        """The builtin runs now, on symbols, and leaves nothing in the trace by itself."""
        given = [
            each
            if record.parameter_at(slot).accepts.overlaps(_CONTAINERS)
            else self._recorder.constant(each)
            for slot, each in enumerate(arguments)
        ]
        _check_shapes(record, given)
        results = _several(record, with_context(record.kernel, site)(self, *given))
        if any(type(each) is np.ndarray for each in results):
            raise NotCapturable("it runs on the CPU")
        return results

    def _on_scalars(self, record: Builtin, site: Site, arguments: list[Traced]) -> Sequence[Traced]:
        values = list(map(value_of, arguments))
        expression = _formulas().get((record.name, len(arguments)))
        if expression and not all(map(is_named, arguments)) and record.pure:
            is_number = [type(each) in (float, int, bool) for each in values]
            is_certain = record.name != "ifelse" or type(values[1]) is type(values[2])
            known = [
                type(each) is not Symbol or not each.is_late or _is_computed(each)
                for each in arguments
            ]
            if all(is_number) and all(known) and is_certain:
                value = on_host(record, site)(self._session, *values)
                if type(value) in (float, bool):
                    return [self._recorder.formula(value, expression, arguments)]
        return self._on_host(record, site, arguments)

    def _on_host(self, record: Builtin, site: Site, arguments: list[Traced]) -> Sequence[Traced]:
        recorder, instruction = self._recorder, on_host(record, site)
        values = [_host_value(each) for each in arguments]
        if record.name == "print":
            instruction = partial(_lines_of, instruction)
        elif "session" in context_of(record.kernel):
            # Seeds are drawn in the script's order, and no other use of the session is known.
            if record.pure or not all(map(is_early, arguments)):
                raise NotCapturable("it runs on the CPU")
            recorder.draws_seeds = True
        _check_shapes(record, values)
        made = instruction(self._session, *values)
        has_matrices = any(kind.overlaps(_CONTAINERS) for kind in record.results)
        is_constant = all(type(each) not in (Symbol, ListValue) for each in arguments)
        if is_constant and record.pure and not has_matrices:
            return _several(record, made)
        places = [f"{{{place}}}" for place in range(len(arguments))]
        template = f"{recorder.refer(instruction)}(s, {', '.join(places)})"
        if record.inline and (inline := record.inline(list(map(kind_of, values)))):
            template = inline.format(*places, call=template)
        if record.shape is not None:
            rule = f"{recorder.refer(record.shape)}({', '.join(record.shape_arguments(places))})"
            recorder.compute(None, rule, *arguments)
        symbol = recorder.compute(made, template, *arguments)
        if record.name == "print":
            recorder.print(symbol)
        if len(record.results) == 1:
            return [self._guarded(symbol, record.results[0])]
        return [
            self._guarded(recorder.compute(each, "{0}[{1}]", symbol, place), Kind.ANY)
            for place, each in enumerate(made if record.results else ())
        ]

    def _guarded(self, symbol: Symbol, declared: Kind) -> Traced:
        value = symbol.value
        if type(value) is ListValue:
            raise NotCapturable("it makes a list on the host")
        if declared != kind_of(value) or hasattr(value, "shape"):
            self._recorder.require("type({0}) is {1}", symbol, type(value))
        if hasattr(value, "shape"):
            self._recorder.require("{0}.shape == {1}", symbol, value.shape)
        return None if value is None else symbol

    def _is_for_the_device(self, record: Builtin, arguments: Sequence[Traced]) -> bool:
        """Single cells of the host's matrices stay there: they may be needed as indices."""
        shapes = [each.shape for each in arguments if hasattr(each, "shape")]
        if not shapes or not all(map(is_early, arguments)):
            return True
        if record.name == "[]" and record.shape is not None:
            return bool(record.shape(*map(value_of, arguments)) != (1, 1))
        return not ((record.cellwise or record.name == "as.scalar") and set(shapes) == {(1, 1)})

    def _on_device(
        self,
        record: Builtin,
        site: Site,
        arguments: list[Traced],
        blame: Callable[[], Blame] | None,
    ) -> Any:
        recorder, kernel = self._recorder, gpu_kernel_of(record)
        if any(kind_of(each).overlaps(Kind.LIST | Kind.FRAME) for each in arguments):
            return NotImplemented
        if staging := STAGINGS.get(record):
            _check_shapes(record, list(map(value_of, arguments)))
            return staging(recorder, blame, *arguments)
        if kernel is None:
            return NotImplemented
        call = GpuCall(recorder.gpu, self._copies, record, kernel, site)
        if call.uses_cupy:
            return NotImplemented
        operands = []
        for slot, each in enumerate(arguments):
            parameter = record.parameter_at(slot)
            if parameter.name in call.traits.on_host or not (
                hasattr(each, "shape") or parameter.name in call.traits.numbers
            ):
                operands.append(recorder.constant(each))
            else:
                code = "q" if type(value_of(each)) is int else "d"
                operands.append(recorder.on_device(each, code))
        _check_shapes(record, list(map(value_of, operands)))

        def work(session: Any, given: list[Any]) -> Any:
            made = call.run(session, given)
            return made if made is NotImplemented else _several(record, made)

        return recorder.launch(work, operands)


@cache
def _formulas() -> dict[tuple[str, int], str]:
    return {(each.name, each.arity): each.cuda for each in CELL_FUNCTIONS.values()} | _FORMULAS


def _is_computed(symbol: Symbol) -> bool:
    """Whether the device has it, or can have it."""
    return symbol.slot is not None or symbol.formula is not None or symbol.leaf is not None


def _host_value(traced: Traced) -> Value:
    if type(traced) is ListValue:
        return ListValue(tuple(map(_host_value, traced.items)), traced.names)
    if not is_named(traced) and hasattr(traced, "shape"):
        raise NotCapturable("it needs a matrix on the host")
    return value_of(traced)


def _check_shapes(record: Builtin, arguments: Sequence[Any]) -> None:
    if record.shape is not None:
        record.shape(*record.shape_arguments(arguments))


def _several(record: Builtin, made: Any) -> Sequence[Any]:
    return [made] if len(record.results) == 1 else made or ()


def _lines_of(instruction: Callable[..., Any], session: RunSession, *arguments: Any) -> list[str]:
    lines: list[str] = []
    instruction(session.apart(lines), *arguments)
    return lines
