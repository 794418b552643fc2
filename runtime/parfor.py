"""Running a parfor, on threads or on the cluster.

The iterations are cut into runs. Each run starts from the variables as they were before the
loop, and copies those that it writes. Runs are merged in order, so the outcome does not depend on
which is faster.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from ..instructions.values import Value, kind_of
from ..lang import ir
from ..lang.types import Kind
from .calls import drive
from .merging import Merger
from .threads import Job, Threads

if TYPE_CHECKING:
    from .session import RunSession

# More runs than threads even out unequal iterations, but each run copies and merges the results.
_RUNS_PER_THREAD = 4
_CELLS_CHEAP_TO_MERGE = 2**21


class Parfor(NamedTuple):
    """A parfor of a program."""

    loop: ir.For
    parallel: ir.Parallel
    function: ir.Function
    #: The generated function that runs some of the iterations.
    python_name: str
    #: Whether that is a generator for `drive`.
    deep: bool
    #: For each variable that the loop changes, whether it is only ever added to.
    accumulates: Sequence[bool]
    #: How many of those have an ownership flag.
    flags: int

    def run(
        self,
        session: RunSession,
        iterations: range,
        state: Sequence[Value],
        inputs: Sequence[Value],
    ) -> list[Value]:
        """`state` holds the variables that the loop changes, and then their ownership flags."""
        python = session.program.namespace.globals[self.python_name]
        outcome = python(session, iterations, state, *inputs)
        return drive(outcome) if self.deep else outcome

    def unowned(self, values: Iterable[Value]) -> list[Value]:
        return [*values, *[False] * self.flags]


class Runs(NamedTuple):
    """The runs that one execution of a parfor is cut into."""

    parfor: Parfor
    iterations: list[range]
    seeds: list[int]
    #: How many may be under way at once.
    workers: int
    start: list[Value]
    inputs: Sequence[Value]

    def on_threads(self, session: RunSession, first: int = 0) -> Generator[list[Value], None, None]:
        """The variables after each run from the first."""
        start = self.parfor.unowned(self.start)

        def run(worker: RunSession, iterations: range) -> list[Value]:
            return self.parfor.run(worker, iterations, start, self.inputs)

        pairs = zip(self.iterations[first:], self.seeds[first:], strict=True)
        with closing(Threads(session, self.workers)) as threads:
            yield from threads.outcomes([Job(run, [each], seed) for each, seed in pairs])


Runner = Callable[[Runs, "RunSession"], Generator[list[Value], None, None]]


def run_parfor(
    session: RunSession,
    parfor: Parfor,
    iterations: range,
    state: list[Value],
    inputs: tuple[Value, ...],
) -> list[Value]:
    """Takes and gives `state` as `Parfor.run` does."""
    parallel, before = parfor.parallel, state[: len(parfor.accumulates)]
    kinds = list(map(kind_of, before))
    can_merge = not parallel.in_order and all(
        kind == Kind.MATRIX if accumulates else kind != Kind.FRAME
        for kind, accumulates in zip(kinds, parfor.accumulates, strict=True)
    )
    most = min(parallel.most_workers or len(iterations), len(iterations)) if can_merge else 1
    runner: Runner
    if most > 1 and session.engine.cluster is not None:
        from .cluster.parfor import ClusterLoop

        loop = ClusterLoop.of(session.program, parfor)
        workers, runner = min(most, loop.seats(iterations, [*before, *inputs])), loop.outcomes
        is_shared = workers > 0
    else:
        workers, runner = min(most, session.threads), Runs.on_threads
        is_shared = workers > 1 and session.engine.placement is None
    if is_shared:
        after = _merged(session, parfor, iterations, before, inputs, workers, runner)
    else:
        after = parfor.run(session, iterations, state, inputs)
    for place, (kind, phi) in enumerate(zip(kinds, parfor.loop.phis, strict=True)):
        if iterations and parfor.loop.counts_in(phi):
            after[place] = iterations[-1]
        elif kind.within(Kind.SCALAR) and not parallel.checked:  # lost, as in SystemDS
            after[place] = before[place]
    return after


def _merged(
    session: RunSession,
    parfor: Parfor,
    iterations: range,
    before: list[Value],
    inputs: Sequence[Value],
    workers: int,
    runner: Runner,
) -> list[Value]:
    mergers = [Merger(session, *each) for each in zip(before, parfor.accumulates, strict=True)]
    cells = sum(math.prod(each.shape) for each in before if kind_of(each) == Kind.MATRIX)
    parts = _cut(iterations, workers * (_RUNS_PER_THREAD if cells <= _CELLS_CHEAP_TO_MERGE else 1))
    seeds = [session.next_seed() for _ in parts]
    runs = Runs(parfor, parts, seeds, workers, [each.start for each in mergers], inputs)
    with closing(runner(runs, session)) as outcomes:
        for outcome in outcomes:
            for merger, value in zip(mergers, outcome, strict=False):
                merger.add(value)
    return parfor.unowned(merger.result for merger in mergers)


def _cut(iterations: range, parts: int) -> list[range]:
    ends = sorted({len(iterations) * part // parts for part in range(parts + 1)})
    return [iterations[start:stop] for start, stop in pairwise(ends)]
