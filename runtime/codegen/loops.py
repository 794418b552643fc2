"""Python for loops, and for their ways into machine code, graphs and threads."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from ...lang import ir
from ...lang.misfits import CONDITION
from ...lang.types import Kind
from .. import calls
from ..parfor import Parfor, run_parfor
from ..scalar_loops.eligibility import (
    is_about_text,
    is_scalar_loop,
    is_small_matrix_loop,
    work_of_round,
)
from ..scalar_loops.heat import COST_OF_TEXT, PATIENCE, Nest
from .instructions import InstructionWriter
from .lines import CHECK, listed


class _Heat(NamedTuple):
    #: The text of a `Nest`.
    nest: str
    #: Of one round, in statements.
    work: int
    #: Only loops over numbers share one count. The others may well meet large matrices.
    for_inner_loops: Nest | None


class LoopWriter(InstructionWriter, ABC):
    @abstractmethod
    def _block(self, block: ir.Block) -> None: ...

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

    def _enter(self, loop: ir.Loop) -> None:
        self._pass(loop.phis, 0, loop.moved)

    def _round(self, loop: ir.Loop) -> None:
        self._block(loop.body)
        self._pass(loop.phis, 1, loop.body.moved)
        self._origin = loop
        self._emit(CHECK)
        if self._nest is None:
            self._move_to(loop)

    def _while(self, loop: ir.While) -> None:
        self._enter(loop)
        heat = self._heat(loop)
        rounds = self._watch(loop, heat, "")
        with self._suite("while True:"), self._once_hot(loop, heat, ""):
            self._replay(loop, rounds, "None", "_")
            self._block(loop.test)
            self._origin = loop
            self._emit(f"if not {self._condition(loop.condition)}: break")
            self._round(loop)

    def _steps(self, loop: ir.For) -> str:
        return f"{self._refer(calls.steps)}({listed(self._texts(loop.operands))})"

    def _for(self, loop: ir.For, steps: str) -> None:
        counter, heat = self._text(loop.variable), self._heat(loop)
        if heat:
            self._emit(f"{counter}_steps = {steps}")
            steps = f"{counter}_steps"
        rounds = self._watch(loop, heat, steps)
        with (
            self._suite(f"for {counter} in {f'{rounds}.counters' if rounds else steps}:"),
            self._once_hot(loop, heat, f"{counter}, {steps}[-1], {steps}.step"),
        ):
            self._replay(loop, rounds, counter, counter)
            self._round(loop)

    def _heat(self, loop: ir.Loop) -> _Heat | None:
        """What counts the loop's work, if it may become machine code."""
        engine = self._linker.engine
        at_once = engine.native_mode == "at once"
        if engine.native_mode == "never":
            return None
        if is_scalar_loop(loop, self._ownership):
            nest = self._nest or Nest(at_once)
            # A run of a parfor may have a single round, so its inner loops do not wait for it.
            is_parfor = isinstance(loop, ir.For) and loop.parallel is not None
            return _Heat(self._refer(nest), work_of_round(loop), None if is_parfor else nest)
        is_forced = engine.placement is not None and engine.settings.force_gpu
        suits_engine = engine.dtype == np.float64 and not is_forced
        if not suits_engine or not is_small_matrix_loop(loop, self._ownership):
            return None
        name, work = f"nest{self._indent}", work_of_round(loop)
        self._emit(f"{name} = {self._refer(Nest(at_once, work).of_run)}(s)")
        return _Heat(name, work, None)

    @contextmanager
    def _once_hot(self, loop: ir.Loop, heat: _Heat | None, bounds: str) -> Iterator[None]:
        """Each round of the loop begins by asking whether machine code is to do the rest."""
        if heat is None:
            yield
            return
        outer, nest, carried = self._nest, heat.nest, ir.made_by(loop)
        flags = [self._flag(v) if v in self._ownership.tracked else "False" for v in carried]
        inputs = listed(self._texts([*carried, *ir.captured(loop)])) + bounds
        finish = f"{nest}.finish(s, {self._refer(loop)}, [{listed(flags)}], {inputs})"
        for each in dict.fromkeys([*self._counting, nest]):
            self._emit(f"{each}.left -= {heat.work}")
        limit = -PATIENCE if outer else 0
        with self._suite(f"if {nest}.left < {limit} and (done := {finish}) is not None:"):
            self._emit(f"[{listed(self._texts(carried))}], done = done, None")
            self._emit("break")
        self._nest = heat.for_inner_loops
        self._counting.append(nest)
        yield
        self._counting.pop()
        self._nest = outer

    def _count_text(self, statement: ir.Statement) -> None:
        """A loop that prints in many of its rounds is better off in Python."""
        if self._counting and is_about_text(statement):
            for nest in dict.fromkeys(self._counting):
                self._emit(f"{nest}.left += {COST_OF_TEXT}")

    def _watch(self, loop: ir.Loop, heat: _Heat | None, steps: str) -> str:
        """The variable that holds the loop's `Rounds`, or "" if it is never replayed.

        A loop over matrices may have both ways out: only its rounds show where they are.
        """
        is_on_numbers = heat is not None and heat.for_inner_loops is not None
        site = None if is_on_numbers else self._linker.hot_loop(self._function, loop)
        if site is None:
            return ""
        rounds = f"rounds{self._indent}"
        self._emit(f"{rounds} = {self._refer(site.start)}({steps})")
        return rounds

    def _replay(self, loop: ir.Loop, rounds: str, counter: str, next_counter: str) -> None:
        if not rounds:
            return
        values, captured = ir.made_by(loop), listed(self._texts(ir.captured(loop)))
        carried = f"[{listed(self._texts(values))}]"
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
        state = listed([*self._texts(values), *map(self._flag, self._tracked(values))])
        self._enter(loop)
        self._disown(captured)
        inputs = listed(self._texts(captured))
        with self._definition(name, ["iterations", "state", *self._texts(captured)]):
            self._emit(f"[{state}] = state")
            self._disown(captured)
            self._for(loop, "iterations")
            self._move_to(None)
            self._emit(f"return [{state}]")
        self._origin = loop
        sums = [value in parallel.accumulators for value in values]
        flags = len(self._tracked(values))
        parfor = Parfor(loop, parallel, self._function, name, self._deep, sums, flags)
        self._linker.parfors[loop] = parfor
        arguments = f"{self._refer(parfor)}, {self._steps(loop)}, [{state}], ({inputs})"
        self._emit(f"[{state}] = {self._refer(run_parfor)}(s, {arguments})")
