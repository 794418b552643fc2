"""Running a parfor on threads.

The iterations are cut into runs. Each run starts from the variables as they were before the
loop, and copies those that it writes. Runs are merged in order, and what they print is held until
then, so the outcome does not depend on which thread is faster.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import pairwise, takewhile
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..instructions.blas_threads import limited_blas
from ..instructions.values import ListValue, Value, is_sparse, kind_of
from ..lang import ir
from ..lang.types import Kind
from .calls import drive

if TYPE_CHECKING:
    from .session import RunSession

# More runs than threads even out unequal iterations, but each run copies and merges the results.
_RUNS_PER_THREAD = 4
_CELLS_CHEAP_TO_MERGE = 2**21


class Carried(NamedTuple):
    parallel: ir.Parallel
    #: For each variable that the loop changes, whether it is only ever added to.
    accumulates: Sequence[bool]
    #: The places of those that every iteration sets to the loop's variable.
    counters: Sequence[int]
    #: Whether the loop's function is a generator for `drive`.
    deep: bool


def run_parfor(
    session: RunSession,
    carried: Carried,
    loop: Callable[..., Any],
    iterations: range,
    state: list[Value],
    inputs: tuple[Value, ...],
) -> list[Value]:
    """`state` holds the variables that the loop changes, and then their ownership flags."""

    def run(session: RunSession, iterations: Any, state: list[Value]) -> list[Value]:
        outcome = loop(session, iterations, state, *inputs)
        return drive(outcome) if carried.deep else outcome

    before = state[: len(carried.accumulates)]
    workers = min(
        session.threads, carried.parallel.most_workers or session.threads, len(iterations)
    )
    kinds = list(map(kind_of, before))
    can_merge = all(
        kind == Kind.MATRIX if accumulates else kind != Kind.FRAME
        for kind, accumulates in zip(kinds, carried.accumulates, strict=True)
    )
    one_stream = session.engine.placement is not None  # which serves the whole GPU
    if workers < 2 or carried.parallel.in_order or one_stream or not can_merge:
        after = run(session, iterations, state)
    else:
        flags = [False] * (len(state) - len(before))
        mergers = [
            _Merger(session, *each) for each in zip(before, carried.accumulates, strict=True)
        ]
        start = [merger.start for merger in mergers] + flags
        cells = sum(np.prod(each.shape) for each in before if kind_of(each) == Kind.MATRIX)
        runs = _cut(
            iterations, workers * (_RUNS_PER_THREAD if cells <= _CELLS_CHEAP_TO_MERGE else 1)
        )
        with closing(_on_threads(session, workers, runs, partial(run, state=start))) as outcomes:
            for outcome in outcomes:
                for merger, value in zip(mergers, outcome, strict=False):
                    merger.add(value)
        after = [merger.result for merger in mergers] + flags
    for place, kind in enumerate(kinds):
        if kind.within(Kind.SCALAR) and not carried.parallel.checked:  # lost, as in SystemDS
            after[place] = before[place]
    for place in carried.counters if iterations else ():
        after[place] = iterations[-1]
    return after


def _cut(iterations: range, parts: int) -> list[range]:
    ends = sorted({len(iterations) * part // parts for part in range(parts + 1)})
    return [iterations[start:stop] for start, stop in pairwise(ends)]


def _on_threads(
    session: RunSession,
    workers: int,
    runs: list[range],
    run: Callable[[RunSession, Iterator[int]], list[Value]],
) -> Generator[list[Value], None, None]:
    from concurrent.futures import ThreadPoolExecutor

    abandoned = threading.Event()
    threads = max(1, session.threads // workers)

    def work(worker: RunSession, iterations: range) -> list[Value]:
        with np.errstate(all="ignore"):
            return run(worker, takewhile(lambda _: not abandoned.is_set(), iterations))

    def start(iterations: range) -> tuple[Any, RunSession, list[str]]:
        lines: list[str] = []
        worker = session.for_worker(threads, len(runs), lines)
        return pool.submit(work, worker, iterations), worker, lines

    pool = ThreadPoolExecutor(workers, thread_name_prefix="dmlrt-parfor")
    try:
        with limited_blas(threads):
            started = deque(map(start, runs))
            while started:
                future, worker, lines = started.popleft()
                future.exception()
                session.native.join(worker.native)
                for line in lines:
                    session.print(line)
                yield future.result()
    finally:
        abandoned.set()
        pool.shutdown(wait=False, cancel_futures=True)


def _with_changes(merged: Sequence[Any], old: Sequence[Any], new: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(m if n is o else n for m, o, n in zip(merged, old, new, strict=True))


class _Merger:
    """Collects what the runs did to one variable."""

    def __init__(self, session: RunSession, before: Value, accumulates: bool) -> None:
        self._session = session
        self._sums = accumulates
        self.result = before
        #: What each run starts from.
        self.start = session.call("matrix", 0, *before.shape) if self._sums else before

    def add(self, value: Value) -> None:
        if value is self.start:
            return
        if self._sums:
            self.result = self._session.call("+", self.result, value)
        elif self.result is self.start:
            self.result = value
        elif isinstance(value, ListValue):
            items = _with_changes(self.result.items, self.start.items, value.items)
            names = value.names and _with_changes(self.result.names, self.start.names, value.names)
            self.result = ListValue(items, names)
        elif kind_of(value) == Kind.MATRIX:
            self._add_changed_cells(value)

    def _add_changed_cells(self, value: Value) -> None:
        old, call = self.start, self._session.call
        if any(map(is_sparse, (value, old, self.result))):
            both_nan = call("&", call("is.nan", value), call("is.nan", old))
            changed = call(">", call("!=", value, old), both_nan)
            self.result = call("ifelse", changed, value, self.result)
        else:
            # Comparing bits finds NaN unchanged. The result is an earlier run's own copy.
            bits = f"u{value.itemsize}"
            np.copyto(self.result, value, where=value.view(bits) != old.view(bits))
