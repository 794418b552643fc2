"""Running jobs of one run side by side on this machine.

Each job has a session of its own. What it prints is held until the jobs before it have ended, so
the output does not depend on which thread is faster.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..instructions.blas_threads import limited_blas

if TYPE_CHECKING:
    from .session import RunSession


class Job(NamedTuple):
    """A call of `work(session, *arguments)`, in a session whose seeds start from `seed`."""

    work: Callable[..., Any]
    arguments: Sequence[Any]
    seed: int


class Threads:
    def __init__(self, session: RunSession, most: int) -> None:
        from concurrent.futures import ThreadPoolExecutor

        self._session = session
        #: One stream serves the whole GPU, so its jobs take turns.
        self.count = 1 if session.engine.placement else min(most, session.threads)
        self._threads_each = session.threads // self.count
        self._pool = ThreadPoolExecutor(self.count, thread_name_prefix="dmlrt-parfor")
        self._stack = ExitStack()
        if self.count > 1:
            self._stack.enter_context(limited_blas(self._threads_each))

    def outcomes(self, jobs: Sequence[Job]) -> Iterator[Any]:
        """The jobs' results, in order. The first failure is raised after what its job printed."""
        session = self._session

        def start(job: Job) -> tuple[Callable[[], Any], RunSession, list[str]]:
            lines: list[str] = []
            worker = session.for_worker(self._threads_each, len(jobs), job.seed, lines)
            if self.count == 1:
                return lambda: _work(worker, job), worker, lines
            return self._pool.submit(_work, worker, job).result, worker, lines

        started = deque(map(start, jobs))
        while started:
            result, worker, lines = started.popleft()
            try:
                outcome = result()
            except Exception:
                self._print(lines)
                raise
            session.join(worker)
            self._print(lines)
            yield outcome

    def _print(self, lines: list[str]) -> None:
        for line in lines:
            self._session.print(line)

    def each(self, work: Callable[..., Any], calls: Sequence[Sequence[Any]]) -> list[Any]:
        return list(self.outcomes(jobs_of(self._session, work, calls)))

    def close(self) -> None:
        self._session.abandon_workers()
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._stack.close()


def jobs_of(
    session: RunSession, work: Callable[..., Any], calls: Sequence[Sequence[Any]]
) -> list[Job]:
    return [Job(work, arguments, session.next_seed()) for arguments in calls]


def _work(session: RunSession, job: Job) -> Any:
    with np.errstate(all="ignore"):
        return job.work(session, *job.arguments)
