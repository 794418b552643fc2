"""What `-explain` prints: the instructions, their devices, and what is known of their results."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Iterator

from ..instructions.spelling import scalar_text
from ..lang import ir
from ..lang.compiler import Unit
from ..lang.errors import Span
from ..lang.ownership import Ownership
from ..lang.types import size_text
from .lowering import Lowering

_NAMES = {
    ir.Eval: "eval",
    ir.RequireSet: "require",
    ir.Fit: "convert",
    ir.IsSet: "exists",
    ir.Fail: "fail",
}


def explain(unit: Unit, lowering: Lowering) -> str:
    lines: list[str] = []
    for function in (unit.entry, *unit.functions):
        lines += _Listing(function, lowering).lines()
    lines += (f"{each.severity}: {each.span}: {each.message}" for each in unit.problems)
    return "\n".join(lines)


def _outermost(span: Span) -> Span:
    """The place in the function that is listed, which for inlined text is that of the call."""
    return span.callers()[-1].span if span.inlined else span


def _origin(span: Span) -> str:
    return f"  ({span.inlined.function}, line {span.line})" if span.inlined else ""


class _Listing:
    """Versions of the variable X are X, X'1, X'2 ..., and temporaries are %1, %2 ..."""

    def __init__(self, function: ir.Function, lowering: Lowering) -> None:
        self._function, self._lowering = function, lowering
        self._ownership = Ownership(function)
        self._names: dict[ir.Value, str] = {}
        self._versions: Counter[str | None] = Counter()

    def lines(self) -> Iterator[str]:
        function = self._function
        yield f"{function.name}({self._list(function.parameters)}) in {function.span.source.name}"
        yield from self._block(function.body, 0)
        if function.results:
            yield f"{'':16}return {self._list(function.results)}"
        fired = sorted(function.rewrites, key=lambda each: _outermost(each[1]).start)
        yield from dict.fromkeys(
            f"{_outermost(span).line:>6}  rewrite {name}{_origin(span)}" for name, span in fired
        )

    def _name(self, value: ir.Value) -> str:
        constant = value.type.constant
        if value.literal:
            if isinstance(constant, str):
                return json.dumps(constant[:40], ensure_ascii=False)
            if isinstance(constant, tuple):
                return json.dumps(constant[:8], ensure_ascii=False)
            return "unset" if constant is None else scalar_text(constant)
        if value not in self._names:
            version = self._versions[value.name]
            self._versions[value.name] += 1
            numbered = f"{value.name}'{version}" if version else value.name
            self._names[value] = numbered if value.name and numbered else f"%{version + 1}"
        return self._names[value]

    def _list(self, values: Iterable[ir.Value]) -> str:
        return ", ".join(map(self._name, values))

    def _passing(self, statement: ir.Compound, side: int) -> str:
        return ", ".join(
            f"{self._name(phi.value)} = {self._name(phi.inputs[side])}" for phi in statement.phis
        )

    def _block(self, block: ir.Block, depth: int) -> Iterator[str]:
        for statement in block.statements:
            yield from self._statement(statement, depth)

    def _statement(self, statement: ir.Statement, depth: int) -> Iterator[str]:
        def line(text: str, device: str = "", deeper: int = 0) -> Iterator[str]:
            if text:
                number = _outermost(statement.span).line
                yield f"{number:>6}  {device:<7} {'  ' * (depth + deeper)}{text}"

        if isinstance(statement, ir.If):
            headers = f"if {self._list(statement.operands)}", "else"
            for side, (header, arm) in enumerate(zip(headers, statement.blocks, strict=True)):
                yield from line(header if arm.statements or statement.phis or not side else "")
                yield from self._block(arm, depth + 1)
                yield from line(self._passing(statement, side), deeper=1)
        elif isinstance(statement, ir.Loop):
            yield from line(self._passing(statement, 0))
            if isinstance(statement, ir.While):
                yield from line("loop")
                yield from self._block(statement.test, depth + 1)
                yield from line(f"while {self._name(statement.condition)}", deeper=1)
            elif isinstance(statement, ir.For):
                is_parallel = statement.parallel and not statement.parallel.in_order
                steps = f"{self._name(statement.variable)} in seq({self._list(statement.operands)})"
                yield from line(f"{'parfor' if is_parallel else 'for'} {steps}")
            yield from self._block(statement.body, depth + 1)
            yield from line(self._passing(statement, 1), deeper=1)
        else:
            device = self._lowering.device(statement) if isinstance(statement, ir.Apply) else ""
            yield from line(self._simple(statement) + _origin(statement.span), device)

    def _simple(self, statement: ir.Statement) -> str:
        operands = list(map(self._name, statement.operands))
        name = _NAMES.get(type(statement))
        if isinstance(statement, ir.Apply):
            name = statement.name
            given = zip(statement.names, operands, strict=True)
            operands = [f"{key}={text}" if key else text for key, text in given if key != "owned"]
        elif isinstance(statement, ir.Call):
            name = f"call {statement.callee.name}"
        text = f"{name}({', '.join(operands)})"
        if statement.results:
            text = f"{self._list(statement.results)} = {text}"
        notes = [size_text(each.type.shape) for each in statement.results if each.type.shape]
        notes += ["in place"] * self._ownership.may_write_in_place(statement)
        notes += [f"frees {self._list(statement.released)}"] if statement.released else []
        return f"{text}  # {'; '.join(notes)}" if notes else text
