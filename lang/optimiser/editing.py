"""Copying IR, and making it read other values."""

from __future__ import annotations

from collections.abc import Iterable
from copy import copy
from dataclasses import replace

from .. import ir
from ..errors import Caller, Span


class Copier:
    """Copies statements. What they make is new; what they read from outside goes by `values`."""

    def __init__(self, values: dict[ir.Value, ir.Value], inlined: Caller | None = None) -> None:
        self._values, self._inlined = values, inlined

    def read(self, values: Iterable[ir.Value]) -> list[ir.Value]:
        return [self._values.get(value, value) for value in values]

    def make(self, value: ir.Value) -> ir.Value:
        self._values[value] = made = ir.Value(value.type, value.name, False, value.maybe_unset)
        return made

    def span(self, span: Span) -> Span:
        return _called(span, self._inlined) if self._inlined else span

    def block(self, block: ir.Block) -> ir.Block:
        return ir.Block([self._statement(statement) for statement in block.statements])

    def _statement(self, original: ir.Statement) -> ir.Statement:
        statement = copy(original)
        statement.span = self.span(original.span)
        statement.operands = self.read(original.operands)
        statement.results = [self.make(result) for result in original.results]
        if isinstance(statement, ir.Compound):
            self._insides(statement)
        return statement

    def _insides(self, statement: ir.Compound) -> None:
        made = [self.make(phi.value) for phi in statement.phis]
        if isinstance(statement, ir.If):
            statement.then, statement.otherwise = map(self.block, statement.blocks)
        elif isinstance(statement, ir.While):
            statement.test, statement.body = map(self.block, statement.blocks)
            [statement.condition] = self.read([statement.condition])
        elif isinstance(statement, ir.For):
            statement.variable = self.make(statement.variable)
            statement.body = self.block(statement.body)
            if parallel := statement.parallel:
                sums = set(self.read(parallel.accumulators))
                statement.parallel = replace(parallel, accumulators=sums)
        statement.phis = [
            ir.Phi(value, self.read(phi.inputs))
            for value, phi in zip(made, statement.phis, strict=True)
        ]


def _called(span: Span, caller: Caller) -> Span:
    if span.inlined:
        caller = Caller(span.inlined.function, _called(span.inlined.span, caller))
    return Span(span.source, span.start, span.end, caller)


def copy_of(function: ir.Function) -> ir.Function:
    copier = Copier({})
    parameters = [copier.make(parameter) for parameter in function.parameters]
    body = copier.block(function.body)
    results, rewrites = copier.read(function.results), list(function.rewrites)
    return replace(function, parameters=parameters, body=body, results=results, rewrites=rewrites)


class Substitution:
    """Values that stand in for others."""

    def __init__(self) -> None:
        self._stand_ins: dict[ir.Value, ir.Value] = {}

    def add(self, old: ir.Value, new: ir.Value) -> None:
        self._stand_ins[old] = new = self.of(new)
        if new.name is None and not new.literal:
            new.name = old.name

    def of(self, value: ir.Value) -> ir.Value:
        while value in self._stand_ins:
            value = self._stand_ins[value]
        return value

    def apply(self, function: ir.Function) -> None:
        if not self._stand_ins:
            return
        for statement in ir.walk(function.body):
            statement.operands = list(map(self.of, statement.operands))
            if isinstance(statement, ir.Compound):
                for phi in statement.phis:
                    phi.inputs = list(map(self.of, phi.inputs))
                if isinstance(statement, ir.While):
                    statement.condition = self.of(statement.condition)
        function.results = list(map(self.of, function.results))
