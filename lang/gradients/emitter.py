"""Making the statements of a backward pass, each typed at once, by call or from a rule's text."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from .. import ir, syntax
from ..checker import arm_taken
from ..errors import Fault, Source, Span
from ..expressions import Environment
from ..forms import result_types
from ..modules import Definition, Module
from ..parser import parse
from ..statements import Statements
from ..types import Kind, Type

_KIND_NAMES = {"NUMBER": Kind.NUMBER, "MATRIX": Kind.MATRIX, "LIST": Kind.LIST}


@functools.lru_cache(maxsize=1024)
def _parsed(text: str) -> list[syntax.Statement]:
    return parse(Source("<gradient>", text)).statements


@dataclass(eq=False, kw_only=True)
class _Borrowed(Module):
    """A rule has no place of its own. All of it stands where the call does that it reverses."""

    place: Span

    def span(self, node: syntax.Node) -> Span:
        return self.place


class Emitter(Statements):
    def __init__(self, environment: Environment, span: Span) -> None:
        self._text = _Borrowed("", Source("", ""), syntax.Script(), place=span)
        super().__init__(environment, self._text, [])
        self._zeros: set[ir.Value] = set()
        #: For a matrix that has one number in all its cells, that number.
        self.fillings: dict[ir.Value, ir.Value] = {}
        self._on_demand: Mapping[str, Callable[[], ir.Value]] = {}

    @property
    def span(self) -> Span:
        return self._text.place

    @span.setter
    def span(self, span: Span) -> None:
        self._text.place = span

    @contextmanager
    def inside(self, block: ir.Block) -> Iterator[ir.Block]:
        outer, span, self.block = self.block, self.span, block
        try:
            yield block
        finally:
            self.block, self.span = outer, span

    def emit(self, name: str, *operands: ir.Value) -> ir.Value:
        return self.apply(self.span, name, list(operands))

    def is_zero(self, value: ir.Value) -> bool:
        return value in self._zeros or (value.literal and value.type.constant == 0)

    def run(
        self,
        text: str,
        given: Mapping[str, ir.Value],
        on_demand: Mapping[str, Callable[[], ir.Value]],
    ) -> Mapping[str, ir.Value]:
        """The variables at the end of a rule. Those on demand can be read, but do not `exist`."""
        kinds = {name: ir.literal(int(kind)) for name, kind in _KIND_NAMES.items()}
        self.variables, self._on_demand = {**kinds, **given}, on_demand
        self.statements(_parsed(text))
        return self.variables

    # Where a rule is not translated as a script is

    def read(self, name: str, span: Span) -> ir.Value:
        if name not in self.variables and name in self._on_demand:
            return self._on_demand[name]()
        return super().read(name, span)

    def resolve(self, name: str) -> Definition | str:
        return name if name in self.environment.builtins else f"@{name}"

    def _is_left_out(self, node: syntax.Expression | None) -> bool:
        return isinstance(node, syntax.Name) and node.name not in self.variables

    def call(self, node: syntax.Call, count: int) -> list[ir.Value]:
        if node.name in ("exists", "has_kind") and self._is_left_out(node.arguments[0]):
            return [ir.literal(False)]
        if node.name == "exists":
            return [ir.literal(True)]
        kept = [
            (argument, name)
            for argument, name in zip(node.arguments, node.names, strict=True)
            if not (name and self._is_left_out(argument))
        ]
        arguments, names = [each for each, _ in kept], [name for _, name in kept]
        return super().call(replace(node, arguments=arguments, names=names), count)

    def indices(self, subscripts: syntax.Subscripts) -> tuple[list[ir.Value], list[str]]:
        rows, cols = (
            None if self._is_left_out(each) else each for each in (subscripts.rows, subscripts.cols)
        )
        return super().indices(replace(subscripts, rows=rows, cols=cols))

    def branch(
        self,
        node: syntax.Node,
        condition: ir.Value,
        then: Callable[[], object],
        otherwise: Callable[[], object],
    ) -> None:
        if condition.type.constant is not None:
            (then if condition.type.constant else otherwise)()
            return
        super().branch(node, condition, then, otherwise)
        made = self.block.statements[-1]
        assert isinstance(made, ir.If) and arm_taken(made) is None
        for phi in made.phis:
            phi.value.type = phi.inputs[0].type.join(phi.inputs[1].type)
            if all(map(self.is_zero, phi.inputs)):
                self._zeros.add(phi.value)

    def apply(
        self,
        span: Span,
        name: str,
        operands: list[ir.Value],
        names: Sequence[str | None] | None = None,
        labels: Sequence[Span | None] = (),
    ) -> ir.Value:
        return self.invoke(span, name, operands, names or [None] * len(operands), 1)[0]

    def invoke(
        self,
        span: Span,
        callee: Definition | str,
        operands: list[ir.Value],
        names: Sequence[str | None],
        count: int,
        labels: Sequence[Span | None] = (),
    ) -> list[ir.Value]:
        assert isinstance(callee, str)
        if simpler := self._simplified(callee, operands):
            return [simpler]
        results = [ir.Value() for _ in range(count)]
        call = self.environment.apply(span, callee, operands, results, names)
        try:
            types = result_types(call)
        except Fault:  # raised again if it is reached
            types = [Type(Kind.ANY)] * count
        # Only a literal is sure to depend on no variable, for a gradient of this gradient.
        if count == 1 and types[0].constant is not None and all(each.literal for each in operands):
            return [ir.Value(types[0], literal=True)]
        for result, type in zip(call.results, types, strict=False):
            result.type = type
        self.block.statements.append(call)
        if callee == "@zeros_like" or (callee == "[]" and operands[0] in self._zeros):
            self._zeros.update(call.results)
        elif callee == "@spread" and operands[0].type.kind.within(Kind.NUMBER):
            self.fillings[call.results[0]] = operands[0]
        return call.results

    def _simplified(self, name: str, operands: list[ir.Value]) -> ir.Value | None:
        """What stands for a call that an expert would not write."""
        kinds = [operand.type.kind for operand in operands]
        match name, operands:
            case (("*" | "/" | "^"), [X, one]) if _is_one(one):
                return X if X.type.kind.within(Kind.DOUBLE | Kind.MATRIX) else None
            case "*", [one, X] if _is_one(one) and X.type.kind.within(Kind.DOUBLE | Kind.MATRIX):
                return X
            case "@plus", [first, second] if self.is_zero(first) or self.is_zero(second):
                return second if self.is_zero(first) else first
            case "@plus", _ if not any(kind.overlaps(Kind.LIST) for kind in kinds):
                return self.emit("+", *operands)
            case "@element", [*place, like] if kinds[3].within(Kind.SCALAR) and not like.literal:
                return self.emit(name, *place, ir.literal(0.0))  # which need not be kept for this
            case "@zeros_like", _ if kinds[0].within(Kind.SCALAR):
                return ir.literal(0.0)
            case (("@sum_to" | "@spread"), [G, like]):
                if G.type.shape is not None and G.type.shape == like.type.shape:
                    return G
                if kinds[0].within(Kind.NUMBER) and kinds[1].within(Kind.SCALAR):
                    return G
                if kinds[0] == Kind.MATRIX and kinds[1].within(Kind.SCALAR):
                    return self.emit("sum", G)
        return None


def _is_one(value: ir.Value) -> bool:
    return value.literal and value.type.constant == 1
