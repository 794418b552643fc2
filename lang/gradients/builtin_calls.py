"""The backward pass of one call of a builtin, from the rule in its record."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from .. import ir
from ..errors import Fault
from ..misfits import shown_name
from ..types import Kind, Type
from .emitter import Emitter
from .rules import FLAT, NOT_NUMBERS, NoGradient, Prepared, flat_parameters, gradient_of


class Share(NamedTuple):
    """What a call adds to the gradient of an operand or, if `is_total`, makes of it."""

    operand: ir.Value
    gradient: ir.Value
    is_total: bool = False


class BuiltinCall:
    """A call, in one of its forms."""

    def __init__(self, emitter: Emitter, call: ir.Apply, form: ir.Form) -> None:
        self._emitter, self._call, self._form = emitter, call, form
        self._signature = signature = form.signature
        self._rule = gradient_of(signature)
        self._arguments: dict[str, ir.Value] = {}
        self._smooth: list[str] = []
        for slot, at in enumerate(form.slots):
            parameter = signature.parameter_at(slot)
            name = parameter.name
            if parameter.variadic:  # the last parameter, whose arguments are numbered from 1
                name += str(slot - len(signature.parameters) + 2)
            if at is not None:
                self._arguments[name] = call.operands[at]
                if parameter.name not in flat_parameters(signature):
                    self._smooth.append(name)
            elif parameter.default is not None:
                self._arguments[name] = ir.literal(parameter.default)

    def prepare(self) -> None:
        """Give the call the arguments that its rule needs it to have."""
        if not isinstance(self._rule, Prepared):
            return
        emitter, call = self._emitter, self._call
        after = emitter.run(self._rule.before, self._arguments, {})
        arguments = {name: after[name] for name in self._arguments}
        if arguments != self._arguments:
            call.operands, call.names, call.labels = list(arguments.values()), list(arguments), ()
            call.forms = emitter.environment.forms(call.name, call.names, len(call.results))

    def shares(
        self,
        given: Mapping[int, ir.Value],
        active: Container[ir.Value],
        so_far: Callable[[ir.Value], ir.Value],
    ) -> Iterator[Share]:
        """`given` has the gradients of results by place. Raises `Fault` if there is no rule."""
        wanted = [name for name in self._smooth if self._arguments[name] in active]
        if not wanted or self._rule == FLAT:
            return
        emitter, text, first = self._emitter, self._text(), next(iter(self._arguments))
        filling = emitter.fillings.get(given[0]) if self._signature.cellwise else None
        variables = dict(self._arguments)
        on_demand = {"so_far": partial(so_far, self._arguments[first])}
        for place in range(len(self._signature.results)):
            number = str(place + 1) if self._signature.results[1:] else ""
            on_demand[f"out{number}"] = partial(self._result, place)
            on_demand[f"g{number}"] = partial(self._no_gradient, place)
            if place in given:
                if number and not _mentions(text, f"g{number}"):
                    raise self._fault(f" through its result number {place + 1}")
                variables[f"g{number}"] = filling or given[place]
        assigned = emitter.run(text, variables, on_demand)
        for name in wanted:
            operand, gradient = self._arguments[name], assigned.get(f"d{name}")
            if gradient is None:
                raise self._fault(f" with respect to '{name}'")
            if not emitter.is_zero(gradient):
                if self._signature.cellwise:
                    gradient = self._summed_down(gradient, operand, filling is not None)
                yield Share(operand, gradient, name == first and _mentions(text, "so_far"))

    def _text(self) -> str:
        rule = self._rule
        if all(result.type.kind == Kind.STRING for result in self._call.results):
            rule = NOT_NUMBERS
        if rule is None or isinstance(rule, NoGradient):
            raise self._fault("", rule.reason if rule else None)
        if isinstance(rule, Prepared):
            return rule.text
        if isinstance(rule, str):
            return rule
        return rule({name: value.type for name, value in self._arguments.items()})

    def _fault(self, where: str, help: str | None = None) -> Fault:
        return Fault(f"{shown_name(self._call.name)} has no gradient{where}", help)

    def _result(self, place: int) -> ir.Value:
        """The call comes to take a result that the script left."""
        results = self._call.results
        results += [
            ir.Value(Type(kind)) for kind in self._signature.results[len(results) : place + 1]
        ]
        return results[place]

    def _no_gradient(self, place: int) -> ir.Value:
        return self._emitter.emit("@zeros_like", self._result(place))

    def _summed_down(self, gradient: ir.Value, operand: ir.Value, from_number: bool) -> ir.Value:
        """`from_number` says that one number stood for all cells of the result's gradient."""
        emit, result = self._emitter.emit, self._call.results[0]
        others = [each for each in self._call.operands if each is not operand]
        if all(each.type.kind.within(Kind.SCALAR) for each in others):
            is_whole = not from_number or gradient.type.kind == Kind.MATRIX
            return gradient if is_whole else emit("@spread", gradient, operand)
        if from_number:
            gradient = emit("@spread", gradient, result)
        return emit("@sum_to", gradient, operand)


def _mentions(text: str, name: str) -> bool:
    return re.search(rf"\b{name}\b", text) is not None
