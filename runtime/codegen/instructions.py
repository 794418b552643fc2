"""Python for the statements that have no blocks."""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial
from itertools import product

from ...instructions.session import Site
from ...lang import ir
from ...lang.ownership import can_be_unshared
from ...lang.types import Kind
from .. import calls
from ..lowering import taking
from .cell_shortcuts import cell_shortcut
from .lines import LineWriter, listed


class InstructionWriter(LineWriter):
    def _fitted(
        self, value: ir.Value, kind: Kind, callee: str, name: str, *, is_result: bool
    ) -> str:
        if value.type.kind.within(kind):
            return self._text(value)
        if kind == Kind.DOUBLE and value.type.kind.within(Kind.NUMBER) and not value.maybe_unset:
            return f"float({self._text(value)})"
        convert = calls.conversion(kind, callee, name, is_result=is_result)
        return f"{self._refer(convert)}({self._text(value)})"

    def _simple(self, statement: ir.Statement) -> None:
        operands = self._texts(statement.operands)
        if isinstance(statement, ir.Call | ir.Eval) and self._linker.may_send(statement):
            self._disown(statement.operands)
        match statement:
            case ir.Apply():
                self._apply(statement, operands)
            case ir.Call():
                self._call(statement)
            case ir.Eval():
                evaluate, site = self._refer(self._linker.evaluate), self._refer(statement)
                self._assign(statement, f"yield from {evaluate}(s, {site}, {listed(operands)})")
            case ir.RequireSet():
                self._require_set(operands[0], statement.message)
            case ir.Fit(kind=kind, function=callee, variable=name, is_result=is_result):
                fitted = self._fitted(
                    statement.operands[0], kind, callee, name, is_result=is_result
                )
                self._assign(statement, fitted)
            case ir.Fail():
                self._assign(statement, self._failing(statement.message))
            case ir.IsSet():
                values = f"dict(zip({self._refer(statement.variables)}, ({listed(operands[1:])})))"
                self._assign(statement, f"{self._refer(calls.is_set)}({operands[0]}, {values})")
        self._keep_ownership_true(statement)

    def _assign(self, statement: ir.Statement, expression: str) -> None:
        targets = ", ".join(self._texts(statement.results))
        self._emit(f"{targets} = {expression}" if targets else expression)

    def _require_set(self, value: str, message: str) -> None:
        self._emit(f"if {value} is None: {self._failing(message)}")

    def _failing(self, message: str) -> str:
        return f"{self._refer(calls.fail)}({self._refer(message)})"

    def _apply(self, statement: ir.Apply, operands: list[str]) -> None:
        if self._ownership.may_write_in_place(statement):
            operands[statement.names.index("owned")] = self._flag(statement.operands[0])
        wanted = [result in self._read for result in statement.results]
        follows = partial(self._linker.follows, self._function, statement)
        site = Site(statement.names, wanted, follows)
        lowering, namespace = self._linker.lowering, self._linker.namespace
        check, call = lowering.python(statement, site, operands, namespace, inline=self._repeats)
        shortcut = cell_shortcut(statement, operands, namespace, lowering.before_write)
        if shortcut and self._repeats:
            with self._suite(f"if {shortcut.condition}:"):
                for line in shortcut.before:
                    self._emit(line)
                self._assign(statement, shortcut.result)
        with self._suite("else:") if shortcut and self._repeats else nullcontext():
            if check:
                self._emit(check)
            self._assign(statement, call)

    def _call(self, statement: ir.Call) -> None:
        callee = self._linker.function_of(statement.callee)
        arguments = [
            self._fitted(operand, parameter.accepts, callee.name, parameter.name, is_result=False)
            for operand, parameter in zip(
                statement.operands, statement.callee.parameters, strict=True
            )
        ]
        call = f"{self._linker.python_name(callee)}(s, {listed(arguments)})"
        if self._linker.is_deep(callee):
            call = f"(yield {call})"
        self._assign(statement, call + taking(len(statement.results), len(callee.results)))
        declared = statement.callee.node.results
        for taken, given, each in zip(statement.results, callee.results, declared, strict=False):
            if given.maybe_unset and taken in self._read:
                message = f"{callee.name} did not assign its result '{each.name}' on this path"
                self._require_set(self._text(taken), message)

    def _keep_ownership_true(self, statement: ir.Statement) -> None:
        results = [result for result in statement.results if result.holds_memory]
        for owner, result in product(self._ownership.exposed_by(statement), results):
            flag, text = self._flag(owner), self._text(result)
            if not can_be_unshared(result):  # a list or a frame may hold the owner's memory
                self._emit(f"{flag} = {flag} and not {self._refer(calls.is_collection)}({text})")
            unshared = self._refer(self._linker.lowering.unshared)
            self._emit(f"if {flag}: {text} = {unshared}({text}, {self._text(owner)})")
        self._flag_results(statement)

    def _flag_results(self, statement: ir.Statement) -> None:
        if tracked := self._tracked(statement.results):
            self._set_all(list(map(self._flag, tracked)), str(self._ownership.makes_new(statement)))
