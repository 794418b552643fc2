"""From a function's IR to Python source, with scalars as plain locals."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import product
from typing import Any, NamedTuple, Protocol

from ..instructions.session import Site
from ..lang import ir
from ..lang.checker import CONDITION
from ..lang.fusion.regions import Region, chooses_mask, split_into_regions
from ..lang.modules import Definition
from ..lang.ownership import Ownership, can_be_unshared
from ..lang.types import Kind
from . import calls
from .cell_shortcuts import cell_shortcut
from .engine import Engine
from .fusion.specialising import Specialiser
from .lowering import Lowering, Namespace, taking
from .parfor import Carried, run_parfor
from .replay.watching import HotLoop
from .scalar_loops.eligibility import is_scalar_loop
from .scalar_loops.heat import PATIENCE, Nest

_CHECK = "if s.check: s.check()"


class Linker(Protocol):
    """What the code of one function needs from the rest of its program."""

    engine: Engine
    namespace: Namespace
    lowering: Lowering

    def python_name(self, function: ir.Function) -> str: ...
    def function_of(self, callee: Definition) -> ir.Function: ...
    def is_deep(self, function: ir.Function) -> bool: ...
    def specialiser(self, region: Region, repeats: bool) -> Specialiser | None: ...
    def hot_loop(self, function: ir.Function, loop: ir.Loop) -> HotLoop | None: ...
    def follows(self, function: ir.Function, statement: ir.Statement, builtin: str) -> bool: ...
    def evaluate(self, session: Any, statement: ir.Eval, name: Any, *operands: Any) -> Any: ...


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


def _listed(texts: Iterable[str]) -> str:
    return "".join(f"{text}, " for text in texts)


class _Writer:
    def __init__(self, function: ir.Function, linker: Linker) -> None:
        self._function, self._linker = function, linker
        self._refer = linker.namespace.refer
        self._ownership = Ownership(function)
        self._deep = linker.is_deep(function)
        self._read = Counter(value for s in ir.walk(function.body) for value in ir.read_by(s))
        self._read.update(function.results)
        self.locals: dict[ir.Value, str] = {}
        self.finished: list[list[tuple[str, ir.Statement | None]]] = []
        self._lines: list[tuple[str, ir.Statement | None]] = []
        self._indent = 0
        # Code that runs once is not worth the time and memory that Python takes to compile more.
        self._repeats = function.definition is not None
        self._origin: ir.Statement | None = None
        self._nest: Nest | None = None
        self._line: object = None

    def _text(self, value: ir.Value) -> str:
        if value.literal:
            return self._refer(value.type.constant)
        return self.locals.setdefault(value, f"v{len(self.locals)}")

    def _texts(self, values: Iterable[ir.Value]) -> list[str]:
        return [self._text(value) for value in values]

    def _flag(self, value: ir.Value) -> str:
        return f"{self._text(value)}_owned"

    def _tracked(self, values: Iterable[ir.Value]) -> list[ir.Value]:
        return [value for value in values if value in self._ownership.tracked]

    def _emit(self, text: str) -> None:
        self._lines.append((" " * self._indent + text, self._origin))

    def _set_all(self, names: Sequence[str], value: str) -> None:
        if names:
            self._emit(" = ".join([*names, value]))

    def _disown(self, values: Iterable[ir.Value]) -> None:
        self._set_all([self._flag(value) for value in self._tracked(values)], "False")

    def _release(self, values: Iterable[ir.Value]) -> None:
        self._set_all(self._texts(values), "None")

    @contextmanager
    def _suite(self, header: str) -> Iterator[None]:
        self._emit(header)
        self._indent += 1
        length, self._line = len(self._lines), None
        yield
        self._line = None
        if len(self._lines) == length and header == "else:":
            self._lines.pop()
        elif len(self._lines) == length:
            self._emit("pass")
        self._indent -= 1

    @contextmanager
    def _definition(self, name: str, parameters: Iterable[str]) -> Iterator[None]:
        outer = self._lines, self._indent
        self._lines, self._indent = [], 0
        with self._suite(f"def {name}(s, {_listed(parameters)}):"):
            yield
            if self._deep:
                self._emit("yield")  # never reached, but makes it a generator
        self.finished.append(self._lines)
        self._lines, self._indent = outer

    def whole_function(self) -> None:
        function = self._function
        with self._definition(self._linker.python_name(function), self._texts(function.parameters)):
            self._emit(_CHECK)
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

    def _fitted(
        self, value: ir.Value, kind: Kind, callee: str, name: str, *, is_result: bool
    ) -> str:
        if value.type.kind.within(kind):
            return self._text(value)
        if kind == Kind.DOUBLE and value.type.kind.within(Kind.NUMBER) and not value.maybe_unset:
            return f"float({self._text(value)})"
        convert = calls.conversion(kind, callee, name, is_result=is_result)
        return f"{self._refer(convert)}({self._text(value)})"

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
        inputs = _listed(self._texts(region.inputs))
        with self._suite(f"if plan := {self._refer(specialiser.plan_for)}(s, {inputs}):"):
            self._emit(f"held = [{inputs}]")
            self._release(region.last_read())
            self._emit(f"[{_listed(self._texts(region.outputs))}] = plan.run(s, held)")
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
            self._release(statement.released)
        self._repeats = repeats

    def _begin(self, statement: ir.Statement) -> None:
        """Between lines, the run may be stopped, and `-stats` learns where it is."""
        self._origin, statistics = statement, self._linker.engine.statistics
        may_be_slow = any(each.holds_memory for each in (*statement.operands, *statement.results))
        if self._nest is not None or not (may_be_slow or statistics):
            return
        if self._line != (line := (statement.span.source, statement.span.line)):
            self._emit(_CHECK)
            self._move_to(statement)
        self._line = None if isinstance(statement, ir.Call | ir.Eval) else line

    def _move_to(self, statement: ir.Statement | None) -> None:
        if statistics := self._linker.engine.statistics:
            line = statement and statistics.line_of(statement.span)
            self._emit(f"{self._refer(statistics.move_to)}({self._refer(line)})")

    def _simple(self, statement: ir.Statement) -> None:
        operands = self._texts(statement.operands)
        match statement:
            case ir.Apply():
                self._apply(statement, operands)
            case ir.Call():
                self._call(statement)
            case ir.Eval():
                evaluate, site = self._refer(self._linker.evaluate), self._refer(statement)
                self._assign(statement, f"yield from {evaluate}(s, {site}, {_listed(operands)})")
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
                values = f"dict(zip({self._refer(statement.variables)}, ({_listed(operands[1:])})))"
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
        call = f"{self._linker.python_name(callee)}(s, {_listed(arguments)})"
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

    def _pass(self, phis: Sequence[ir.Phi], side: int, dying: Sequence[ir.Value]) -> None:
        """Give each phi its input from one side, all at once."""
        inputs = [phi.inputs[side] for phi in phis]
        handed_over = self._ownership.handed_over(inputs, dying)
        values = [phi.value for phi in phis]
        self._disown(each for each in dict.fromkeys(inputs) if each not in handed_over)
        moves = [
            (self._text(value), self._text(given))
            for value, given in zip(values, inputs, strict=True)
        ]
        for value, given in zip(values, inputs, strict=True):
            if value in self._ownership.tracked:
                moves.append(
                    (self._flag(value), self._flag(given) if given in handed_over else "False")
                )
        if moves := [(target, source) for target, source in moves if target != source]:
            targets, sources = zip(*moves, strict=True)
            self._emit(f"{', '.join(targets)} = {', '.join(sources)}")
        taken = set(values)
        self._release(value for value in dying if value not in taken)

    def _condition(self, value: ir.Value) -> str:
        if value.type.kind.within(Kind.NUMBER):
            return self._text(value)
        return f"{self._refer(calls.number)}({self._refer(CONDITION)}, {self._text(value)})"

    def _if(self, statement: ir.If) -> None:
        headers = f"if {self._condition(statement.operands[0])}:", "else:"
        for side, (header, arm) in enumerate(zip(headers, statement.blocks, strict=True)):
            with self._suite(header):
                self._block(arm)
                self._pass(statement.phis, side, arm.moved)

    def _enter(self, loop: ir.Loop) -> None:
        self._pass(loop.phis, 0, loop.moved)

    def _round(self, loop: ir.Loop) -> None:
        self._block(loop.body)
        self._pass(loop.phis, 1, loop.body.moved)
        self._origin = loop
        self._emit(_CHECK)
        if self._nest is None:
            self._move_to(loop)

    def _while(self, loop: ir.While) -> None:
        self._enter(loop)
        is_scalar = self._is_scalar(loop)
        rounds = "" if is_scalar else self._watch(loop, "")
        with self._suite("while True:"), self._once_hot(loop, "") if is_scalar else nullcontext():
            self._replay(loop, rounds, "None", "_")
            self._block(loop.test)
            self._origin = loop
            self._emit(f"if not {self._condition(loop.condition)}: break")
            self._round(loop)

    def _steps(self, loop: ir.For) -> str:
        return f"{self._refer(calls.steps)}({_listed(self._texts(loop.operands))})"

    def _for(self, loop: ir.For, steps: str) -> None:
        counter = self._text(loop.variable)
        if self._is_scalar(loop):
            self._emit(f"{counter}_steps = {steps}")
            bounds = f"{counter}, {counter}_steps[-1], {counter}_steps.step"
            with self._suite(f"for {counter} in {counter}_steps:"), self._once_hot(loop, bounds):
                self._round(loop)
            return
        rounds = self._watch(loop, steps)
        with self._suite(f"for {counter} in {f'{rounds}.counters' if rounds else steps}:"):
            self._replay(loop, rounds, counter, counter)
            self._round(loop)

    def _is_scalar(self, loop: ir.Loop) -> bool:
        return self._linker.engine.native_mode != "never" and is_scalar_loop(loop, self._ownership)

    @contextmanager
    def _once_hot(self, loop: ir.Loop, bounds: str) -> Iterator[None]:
        """Each round of a scalar loop begins by asking whether machine code is to do the rest."""
        outer = self._nest
        self._nest = outer or Nest(self._linker.engine.native_mode == "at once")
        nest, carried = self._refer(self._nest), ir.made_by(loop)
        flags = [self._flag(v) if v in self._ownership.tracked else "False" for v in carried]
        inputs = _listed(self._texts([*carried, *ir.captured(loop)])) + bounds
        finish = f"{nest}.finish(s, {self._refer(loop)}, [{_listed(flags)}], {inputs})"
        self._emit(f"{nest}.left -= {len(loop.body.statements) + 1}")
        limit = -PATIENCE if outer else 0
        with self._suite(f"if {nest}.left < {limit} and (done := {finish}) is not None:"):
            self._emit(f"[{_listed(self._texts(carried))}], done = done, None")
            self._emit("break")
        yield
        self._nest = outer

    def _watch(self, loop: ir.Loop, steps: str) -> str:
        """The variable that holds the loop's `Rounds`, or "" if it is never replayed."""
        site = self._linker.hot_loop(self._function, loop)
        if site is None:
            return ""
        rounds = f"rounds{self._indent}"
        self._emit(f"{rounds} = {self._refer(site.start)}({steps})")
        return rounds

    def _replay(self, loop: ir.Loop, rounds: str, counter: str, next_counter: str) -> None:
        if not rounds:
            return
        values, captured = ir.made_by(loop), _listed(self._texts(ir.captured(loop)))
        carried = f"[{_listed(self._texts(values))}]"
        with self._suite(f"if {rounds}.is_due():"):
            self._emit(f"held = {carried}")
            self._release(values)
            self._disown(values)
            replay = f"{rounds}.replay(s, {counter}, held, {captured})"
            self._emit(f"ended, {next_counter}, {carried} = {replay}")
            self._emit("if ended: break")

    def _parfor(self, loop: ir.For, parallel: ir.Parallel) -> None:
        """The loop becomes a function over some of the iterations, for `run_parfor` to call."""
        name = f"{self._linker.python_name(self._function)}_{self._text(loop.variable)}"
        values, captured = ir.made_by(loop), ir.captured(loop)
        state = _listed([*self._texts(values), *map(self._flag, self._tracked(values))])
        self._enter(loop)
        self._disown(captured)
        inputs = _listed(self._texts(captured))
        with self._definition(name, ["iterations", "state", *self._texts(captured)]):
            self._emit(f"[{state}] = state")
            self._disown(captured)
            self._for(loop, "iterations")
            self._move_to(None)
            self._emit(f"return [{state}]")
        self._origin = loop
        counters = [place for place, phi in enumerate(loop.phis) if loop.counts_in(phi)]
        sums = [value in parallel.accumulators for value in values]
        carried = Carried(parallel, sums, counters, self._deep)
        arguments = f"{self._refer(carried)}, {name}, {self._steps(loop)}, [{state}], ({inputs})"
        self._emit(f"[{state}] = {self._refer(run_parfor)}(s, {arguments})")
