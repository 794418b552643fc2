"""Python for a whole function: its blocks, branches and regions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ...lang import ir
from ...lang.fusion.regions import Region, chooses_mask, split_into_regions
from .lines import CHECK, Linker, listed
from .loops import LoopWriter


class Generated(NamedTuple):
    function: ir.Function
    source: str
    #: For each line of the source, the statement that it comes from.
    origins: list[ir.Statement | None]
    locals: dict[ir.Value, str]


def generate(function: ir.Function, linker: Linker) -> Generated:
    writer = _Writer(function, linker)
    writer.whole_function()
    lines = [line for definition in writer.finished for line in definition]
    source = "\n".join(text for text, _ in lines)
    return Generated(function, source, [origin for _, origin in lines], writer.locals)


class _Writer(LoopWriter):
    def whole_function(self) -> None:
        function = self._function
        with self._definition(self._linker.python_name(function), self._texts(function.parameters)):
            self._emit(CHECK)
            self._disown(function.parameters)
            self._block(function.body)
            self._origin = None
            results = self._texts(function.results)
            if function.definition is not None:
                declared = function.definition.node.results
                results = [
                    self._fitted(value, each.kind, function.name, each.name, is_result=True)
                    for value, each in zip(function.results, declared, strict=True)
                ]
            self._emit(f"return {', '.join(results)}")

    def _block(self, block: ir.Block) -> None:
        self._release(block.released_first)
        self._fusing(block.statements, self._shows_owned_memory)

    def _shows_owned_memory(self, statement: ir.Statement) -> bool:
        if not isinstance(statement, ir.Apply):
            return bool(self._tracked(ir.made_by(statement)))
        return bool(self._tracked(statement.operands)) and not self._ownership.makes_new(statement)

    def _fusing(
        self, statements: Sequence[ir.Statement], stays_out: Callable[[ir.Statement], bool]
    ) -> None:
        for part in split_into_regions(statements, self._read, stays_out):
            if isinstance(part, Region):
                self._region(part)
            else:
                self._statements([part])

    def _region(self, region: Region) -> None:
        """The region's plan for its inputs, if there is one, and else its statements."""
        statements = region.statements
        specialiser = self._linker.specialiser(region, self._repeats)
        if specialiser is None:
            self._statements(statements)
            return
        self._begin(statements[0])
        inputs = listed(self._texts(region.inputs))
        with self._suite(f"if plan := {self._refer(specialiser.plan_for)}(s, {inputs}):"):
            self._emit(f"held = [{inputs}]")
            self._release(region.last_read())
            self._emit(f"[{listed(self._texts(region.outputs))}] = plan.run(s, held)")
            for statement in statements:
                self._flag_results(statement)
        with self._suite("else:"):
            if any(map(chooses_mask, statements)):
                self._fusing(statements, chooses_mask)
            else:
                self._statements(statements)

    def _statements(self, statements: Iterable[ir.Statement]) -> None:
        repeats = self._repeats
        for statement in statements:
            self._begin(statement)
            self._repeats = repeats or isinstance(statement, ir.Loop)
            match statement:
                case ir.If():
                    self._if(statement)
                case ir.While():
                    self._while(statement)
                case ir.For(parallel=ir.Parallel() as parallel):
                    self._parfor(statement, parallel)
                case ir.For():
                    self._enter(statement)
                    self._for(statement, self._steps(statement))
                case _:
                    self._simple(statement)
                    self._count_text(statement)
            self._release(statement.released)
        self._repeats = repeats

    def _if(self, statement: ir.If) -> None:
        headers = f"if {self._condition(statement.operands[0])}:", "else:"
        for side, (header, arm) in enumerate(zip(headers, statement.blocks, strict=True)):
            with self._suite(header):
                self._block(arm)
                self._pass(statement.phis, side, arm.moved)
