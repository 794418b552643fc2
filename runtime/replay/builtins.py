"""Which part of a trace a call of a builtin goes to: the host's, the device's, or neither."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from ...gpu.errors import NotCapturable
from ...instructions.cell_functions import CELL_FUNCTIONS
from ...instructions.registry import Builtin, builtin_table, context_of
from ...instructions.session import Site
from ...instructions.values import ListValue, Value, kind_of
from ...lang import ir
from ...lang.errors import Fault
from ...lang.forms import find_forms, possible_forms
from ...lang.signatures import Parameter
from ...lang.types import Kind
from ..host_kernels import Instruction, on_host, with_context
from ..placement.calls import GpuCall, gpu_kernel_of
from ..placement.copies import Copies
from ..session import RunSession
from .recording import Recorder
from .recurrent import RECURRENT, RecurrentCalls
from .stagings import STAGINGS
from .symbols import Symbol, Traced, is_early, is_named, value_of

_CONTAINERS = Kind.MATRIX | Kind.FRAME | Kind.LIST
# An abandoned round gives its seeds back. Any other effect would remain.
_DRAWING = ("@new_seed", "rand", "sample")
_HARMLESS = (*_DRAWING, "assert", "print", "rnn", "rnn_backward")
# Where the arithmetic of scalars is not that of cells.
_FORMULAS = {("-", 1): "-a", ("as.double", 1): "a", ("as.logical", 1): "a != 0"}


class Builtins:
    """Records calls. It is also the session of those builtins that only call others."""

    def __init__(self, recorder: Recorder, copies: Copies, session: RunSession) -> None:
        self._recorder, self._copies, self._session = recorder, copies, session
        self.dtype = session.dtype
        self.recurrent = RecurrentCalls(recorder)

    def call(self, name: str, *operands: Traced) -> Traced:
        site = Site((None,) * len(operands), (True,), lambda _: False)
        return self.apply(find_forms(builtin_table()[name], name, site.names, 1), site, operands)[0]

    def apply(
        self, forms: Sequence[ir.Form], site: Site, operands: Sequence[Traced]
    ) -> Sequence[Traced]:
        possible, _ = possible_forms(forms, list(map(kind_of, operands)))
        if not possible:
            raise Fault("no form fits")
        record = cast(Builtin, possible[0].signature)
        if not record.pure and record.name not in _HARMLESS:
            raise NotCapturable("it has an effect on the host")
        arguments = [
            parameter.default if at is None else self._converted(parameter, operands[at])
            for slot, at in enumerate(possible[0].slots)
            for parameter in [record.parameter_at(slot)]
        ]
        untaken = [False] * (len(record.results) - len(site.wanted))
        return self._route(record, replace(site, wanted=[*site.wanted, *untaken]), arguments)

    def _route(self, record: Builtin, site: Site, arguments: list[Traced]) -> Sequence[Traced]:
        kinds = [*map(kind_of, arguments), *record.results]
        if record.name == "@shape":
            outlines = [_outline(each) for each in arguments]
            return self._on_host(record, site, outlines)
        if record.name == "@cell":
            return self._cell(record, site, arguments)
        if not record.reads_cells and any(kind.overlaps(_CONTAINERS) for kind in kinds):
            return self._passing_on(record, site, arguments)
        if not any(kind.overlaps(Kind.MATRIX) for kind in kinds):
            return self._on_scalars(record, site, arguments)
        if _is_for_the_device(record, arguments):
            made = self._on_device(record, site, arguments)
            if made is not NotImplemented:
                return made
        if not all(is_named(each) or not hasattr(each, "shape") for each in arguments):
            through_cupy = (kernel := gpu_kernel_of(record)) and "xp" in context_of(kernel)
            raise NotCapturable("it goes through CuPy" if through_cupy else "it runs on the CPU")
        return self._on_host(record, site, arguments)

    def _converted(self, parameter: Parameter, operand: Traced) -> Traced:
        before = value_of(operand)
        after = parameter.convert(before)
        if type(operand) is not Symbol:
            return after
        if type(after) is type(before) and parameter.converts_to != "ints":
            return operand
        if not is_early(operand) and operand.is_on_device and type(after) in (float, bool):
            expression = "a" if type(after) is float else "a != 0"
            return self._recorder.formula(after, expression, [operand])
        return self._recorder.compute(after, "{0}({1})", parameter.convert, operand)

    def _cell(self, record: Builtin, site: Site, arguments: list[Traced]) -> Sequence[Traced]:
        X, rows, cols, _ = arguments
        is_plain = tuple not in (type(value_of(rows)), type(value_of(cols)))
        if is_plain and type(value_of(X)) is np.ndarray and all(map(is_early, arguments)):
            return self._emit(record, on_host(record, site), arguments)
        return [self.call("as.scalar", self.call("[]", X, rows, cols))]

    def _passing_on(self, record: Builtin, site: Site, arguments: list[Traced]) -> Sequence[Traced]:
        """The builtin runs now, on symbols, and by itself leaves nothing in the trace."""
        takes_any = (record.parameter_at(slot).accepts for slot in range(len(arguments)))
        given = [
            each if accepts.overlaps(_CONTAINERS) else self._recorder.constant(each)
            for each, accepts in zip(arguments, takes_any, strict=True)
        ]
        _check_shapes(record, given)
        results = _several(record, with_context(record.kernel, site)(self, *given))
        if any(type(each) is np.ndarray for each in results):
            raise NotCapturable("it runs on the CPU")
        return results

    def _on_scalars(self, record: Builtin, site: Site, arguments: list[Traced]) -> Sequence[Traced]:
        """Arithmetic on numbers that the device has stays there, if it gives no int and no text."""
        values = list(map(value_of, arguments))
        expression = _formulas().get((record.name, len(arguments)))
        if not (
            expression
            and not all(map(is_early, arguments))
            and all(type(each) in (float, int, bool) for each in values)
            and all(is_early(each) or each.is_on_device for each in arguments)
        ):
            return self._on_host(record, site, arguments)
        value = on_host(record, site)(self._session, *values)
        is_choice = record.name == "ifelse"
        if type(value) in (float, bool) and not (is_choice and len({*map(type, values[1:])}) > 1):
            return [self._recorder.formula(value, expression, arguments)]
        [made] = self._on_host(record, site, arguments)
        if is_choice:  # the host finds its type, and the device has it as a double
            made.formula = self._recorder.formula(value, expression, arguments).formula
        return [made]

    def _on_host(self, record: Builtin, site: Site, arguments: list[Traced]) -> Sequence[Traced]:
        instruction = on_host(record, site)
        if record.name == "print":
            lines = partial(_lines_of, instruction)
            self._recorder.print(self._computed(record, lines, arguments))
            return ()
        if "session" in context_of(record.kernel):
            # Seeds must be drawn in the script's order.
            if record.name not in _DRAWING or not all(map(is_early, arguments)):
                raise NotCapturable("it runs on the CPU")
            self._recorder.draws_seeds = True
        elif not any(type(each) in (Symbol, ListValue) for each in arguments) and not any(
            kind.overlaps(_CONTAINERS) for kind in record.results
        ):
            return _several(record, instruction(self._session, *arguments))
        return self._emit(record, instruction, arguments)

    def _emit(
        self, record: Builtin, instruction: Instruction, arguments: list[Traced]
    ) -> Sequence[Traced]:
        symbol = self._computed(record, instruction, arguments)
        if len(record.results) == 1:
            return [self._guarded(symbol, record.results[0])]
        return [
            self._guarded(self._recorder.compute(each, "{0}[{1}]", symbol, place), Kind.ANY)
            for place, each in enumerate(_several(record, symbol.value) if record.results else ())
        ]

    def _computed(
        self, record: Builtin, instruction: Instruction, arguments: list[Traced]
    ) -> Symbol:
        recorder, values = self._recorder, list(map(_host_value, arguments))
        _check_shapes(record, values)
        made = instruction(self._session, *values)
        places = [f"{{{place}}}" for place in range(len(arguments))]
        template = f"{recorder.refer(instruction)}(s, {', '.join(places)})"
        if record.inline and (inline := record.inline(list(map(kind_of, values)))):
            template = inline.format(*places, call=template)
        if record.shape is not None:
            rule = f"{recorder.refer(record.shape)}({', '.join(record.shape_arguments(places))})"
            recorder.compute(None, rule, *arguments)
        return recorder.compute(made, template, *arguments)

    def _guarded(self, symbol: Symbol, declared: Kind) -> Traced:
        value = symbol.value
        if type(value) is ListValue:
            raise NotCapturable("it makes a list on the host")
        if declared != kind_of(value) or hasattr(value, "shape"):
            self._recorder.require("type({0}) is {1}", symbol, type(value))
        if hasattr(value, "shape"):
            self._recorder.require("{0}.shape == {1}", symbol, value.shape)
        return None if value is None else symbol

    def _on_device(self, record: Builtin, site: Site, arguments: list[Traced]) -> Any:
        recorder, kernel = self._recorder, gpu_kernel_of(record)
        if any(kind_of(each).overlaps(Kind.LIST | Kind.FRAME) for each in arguments):
            return NotImplemented
        _check_shapes(record, list(map(value_of, arguments)))
        if staging := STAGINGS.get(record):
            return staging(recorder, *arguments)
        if record in RECURRENT:
            arguments = self.recurrent.prepared(record, site, arguments)
        call = kernel and GpuCall(recorder.gpu, self._copies, record, kernel, site)
        if not call or call.uses_cupy:
            return NotImplemented
        operands = []
        # Whether a matrix stays sparse may depend on the numbers.
        numbers = () if any(hasattr(each, "nnz") for each in arguments) else call.traits.numbers
        for slot, each in enumerate(arguments):
            name = record.parameter_at(slot).name
            may_change = hasattr(each, "shape") or name in numbers
            if may_change and name not in call.traits.on_host:
                code = "q" if type(value_of(each)) is int else "d"
                operands.append(recorder.on_device(each, code))
            else:
                operands.append(recorder.constant(each))

        def work(session: Any, given: list[Any]) -> Any:
            made = call.run(session, given)
            return made if made is NotImplemented else _several(record, made)

        return recorder.launch(work, operands)


@cache
def _formulas() -> dict[tuple[str, int], str]:
    return {(each.name, each.arity): each.cuda for each in CELL_FUNCTIONS.values()} | _FORMULAS


def _is_for_the_device(record: Builtin, arguments: Sequence[Traced]) -> bool:
    """Single cells that the host has, or can draw, stay there: they may be needed as indices.

    So does a sequence that changes.
    """
    shapes = {each.shape for each in arguments if hasattr(each, "shape")}
    if not all(map(is_early, arguments)):
        return True
    if record.name == "seq":
        return Symbol not in map(type, arguments)
    if record.name in ("[]", "rand") and record.shape is not None:
        return bool(record.shape(*record.shape_arguments([*map(value_of, arguments)])) != (1, 1))
    return not ((record.cellwise or record.name == "as.scalar") and shapes == {(1, 1)})


def _outline(traced: Traced) -> Traced:
    return SimpleNamespace(shape=traced.shape) if hasattr(traced, "shape") else traced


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
