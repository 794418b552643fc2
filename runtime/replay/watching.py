"""Finds the loops and the entry points that are worth replaying. Generated code calls this."""

from __future__ import annotations

import itertools
import math
import operator
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from ...gpu.settings import MEMORY_KINDS
from ...instructions.values import Value
from ...lang import ir
from ...lang.errors import count_of

if TYPE_CHECKING:
    from ...gpu.context import GPUContext
    from ..config import Settings
    from ..program import Program
    from ..session import RunSession
    from .replayer import Replayer

#: The rounds that run as instructions first: of a loop whose length is known, and of any other.
WARM_UP, WARM_UP_IF_OPEN = 2, 48
#: A trace costs as much as some tens of rounds, and going into it and out of it as a few.
FEWEST_TO_RECORD, FEWEST_TO_ENTER = 32, 4
#: The host's share of an instruction is a tenth of this, so a graph would save little.
BUSY_SECONDS = 400e-6

T = TypeVar("T")


class Watcher:
    """One program's loops."""

    def __init__(self, program: Program, gpu: GPUContext) -> None:
        self.program, self.gpu = program, gpu
        self.steps_replayed = 0
        #: The loops whose rounds some trace holds one after the other.
        self.unrolled: set[ir.Loop] = set()
        self._objection = _objection(program.engine.settings)
        self._sites: dict[ir.Loop | ir.Function, HotLoop] = {}

    def site(self, function: ir.Function, loop: ir.Loop | None) -> HotLoop | None:
        """What watches a loop, or without one the calls of a function. None if nothing does."""
        key = loop or function
        if isinstance(loop, ir.For) and loop.parallel is not None:
            return None
        if key not in self._sites:
            statements = ir.walk(ir.Block([loop]) if loop else function.body)
            if not any(map(_may_use_gpu, statements)):
                return None
            self._sites[key] = HotLoop(self, function, loop)
        return None if self._objection else self._sites[key]

    def forget(self) -> None:
        """Treat each loop as if it had never run."""
        self.unrolled.clear()
        for site in self._sites.values():
            site.forget()

    def explanation(self) -> list[str]:
        """What became of each loop that has run, for `-explain`."""
        lines = [
            f"  loop at {site.loop.span}: {self._fate(site)}"
            for site in self._sites.values()
            if site.loop is not None and (site.seen or self._objection)
        ]
        return ["Graph replay", *dict.fromkeys(lines)] if lines else []

    def _fate(self, site: HotLoop) -> str:
        if self._objection:
            return f"runs as instructions: {self._objection}"
        if site.replayed:
            text = (
                f"{count_of(site.replayed, 'round')} replayed by {count_of(site.graphs, 'graph')}"
            )
            return f"{text}; others ran as instructions: {site.reason}" if site.reason else text
        if site.loop in self.unrolled:
            return "part of the graphs of a loop around it"
        return f"runs as instructions: {site.reason}"


def _objection(settings: Settings) -> str:
    if not settings.gpu.graphs or not settings.optimize:
        return f"{'gpu.graphs' if settings.optimize else 'optimize'} is false"
    kinds = [kind for kind in MEMORY_KINDS if settings.gpu.free_policy(kind) == "eager"]
    if set(kinds) - {"dropout"}:
        return f"a graph keeps its memory, and gpu.free is eager for {', '.join(kinds)}"
    return ""


def _may_use_gpu(statement: ir.Statement) -> bool:
    values = (*statement.operands, *statement.results)
    return isinstance(statement, ir.Call) or any(value.holds_memory for value in values)


class _Mark(NamedTuple):
    seconds: float
    allocations: int
    steps_replayed: int


class HotLoop:
    """What is known of one loop over all its runs, or without a loop of a function's calls."""

    def __init__(self, watcher: Watcher, function: ir.Function, loop: ir.Loop | None) -> None:
        self.watcher, self.function, self.loop = watcher, function, loop
        self.carried = ir.made_by(loop) if loop else []
        self.captured = ir.captured(loop) if loop else function.parameters
        self.forget()

    def forget(self) -> None:
        #: Rounds that were run as instructions, rounds that were replayed, and graphs made.
        self.seen = self.replayed = self.graphs = 0
        #: Why the last round that could not be replayed was not.
        self.reason = "it has too few rounds"
        #: How many rounds are seen before the next try, which grows each time that one fails.
        self.due: float = WARM_UP if isinstance(self.loop, ir.For) else WARM_UP_IF_OPEN
        self._pause = 1
        self._replayer: Replayer | None = None

    def start(self, steps: range | None = None) -> Rounds:
        return Rounds(self, steps)

    def call(
        self, session: RunSession, inputs: Sequence[Value], ordinary: Callable[..., T]
    ) -> T | tuple[Value, ...]:
        """The results of an entry point, from a graph or from `ordinary`."""
        if self.watcher.gpu.settings.deterministic:
            # A graph may round otherwise, so earlier runs must not decide what is replayed.
            self.watcher.forget()
            return ordinary(session, inputs)
        if self.seen >= self.due and self._replayer is not None:
            done, _, results = self.replay(session, iter([None]), [], inputs)
            if done:
                return tuple(results)
        self.seen += 1
        mark = self.mark() if self.seen >= self.due and self._replayer is None else None
        outcome = ordinary(session, inputs)
        if mark is not None:
            self.judge(mark)
        return outcome

    @property
    def is_judged(self) -> bool:
        return self._replayer is not None

    def is_worth(self, rounds: int) -> bool:
        """Whether so many rounds to come repay the way in and out, and a trace if none is made."""
        is_warm = self.replayed or self.seen >= WARM_UP_IF_OPEN
        return rounds >= (FEWEST_TO_ENTER if is_warm else FEWEST_TO_RECORD)

    def mark(self) -> _Mark:
        gpu = self.watcher.gpu
        gpu.synchronize()
        return _Mark(time.perf_counter(), gpu.memory.serial, self.watcher.steps_replayed)

    def judge(self, before: _Mark, rounds_left: int = 0) -> None:
        """Decide by the one round that has run as instructions since the mark."""
        seconds, allocations, inner = (a - b for a, b in zip(self.mark(), before, strict=True))
        # What is replayed must not depend on a clock if results are to repeat.
        is_timed = not self.watcher.gpu.settings.deterministic
        # A trace would record the inner loops again, to save only the instructions around them.
        if inner * FEWEST_TO_RECORD > allocations * max(rounds_left, self.seen):
            self.reason = "its inner loops are replayed"
        elif not allocations:
            self.reason = "it leaves the GPU idle"
        elif is_timed and seconds > BUSY_SECONDS * (allocations + inner):
            self.reason = "its instructions take so long that a graph would save little"
        else:
            from .replayer import Replayer

            self._replayer, self.reason, self._pause = Replayer(self.watcher.program, self), "", 1
            return
        self._wait()

    def replay(
        self,
        session: RunSession,
        counters: Iterator[int | None],
        carried: list[Value],
        captured: Sequence[Value],
    ) -> tuple[bool, int | None, list[Value]]:
        assert self._replayer is not None
        replayed, graphs = self.replayed, self.graphs
        try:
            with self.watcher.gpu.plans.unbounded():
                outcome = self._replayer.replay(session, counters, carried, captured)
        finally:
            counts = self.watcher.gpu.memory.counts
            counts.update(replays=self.replayed - replayed, graphs=self.graphs - graphs)
        if outcome[0] or self.replayed - replayed >= FEWEST_TO_ENTER:
            self._pause = 1
        elif self._replayer.is_hopeless:
            self.due = math.inf
        else:
            self._wait()
        return outcome

    def _wait(self) -> None:
        self.due = self.seen + self._pause
        self._pause *= 2


class Rounds:
    """One run of a loop. Before each round, the loop asks `is_due`, and if so calls `replay`."""

    __slots__ = ("_count", "_mark", "_site", "_steps", "counters")

    def __init__(self, site: HotLoop, steps: range | None) -> None:
        self._site, self._steps = site, steps
        self.counters: Iterator[int | None] = (
            itertools.repeat(None) if steps is None else iter(steps)
        )
        self._count = 0
        self._mark: _Mark | None = None

    def is_due(self) -> bool:
        site = self._site
        site.seen += 1
        if site.seen < site.due:
            return False
        self._count += 1
        if self._mark is not None:
            mark, self._mark = self._mark, None
            site.judge(mark, operator.length_hint(self.counters))
        elif not site.is_judged and self._is_worth():
            self._mark = site.mark()
        return site.is_judged and self._is_worth()

    def _is_worth(self) -> bool:
        if self._steps is None:
            return self._count > 1
        return self._site.is_worth(operator.length_hint(self.counters) + 1)

    def replay(
        self, session: RunSession, counter: int | None, carried: list[Value], *captured: Value
    ) -> tuple[bool, int | None, list[Value]]:
        """Whether the loop is over, else the round to run as instructions, and what is carried."""
        counters = itertools.chain([counter], self.counters)
        return self._site.replay(session, counters, carried, captured)
