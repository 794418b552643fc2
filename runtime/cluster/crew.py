"""The driver's side of jobs that run a script's code on the workers."""

from __future__ import annotations

import dataclasses
import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from ...instructions.values import Value
from ..failures import FailedElsewhere
from ..threads import Job, Threads, jobs_of
from .distribution import held_on_cluster
from .hosting import Abandoned, Folder, NeedsDriver, Order, Report, carry_out
from .parcels import Parcels
from .texts import Unanswered
from .transfers import size_of

if TYPE_CHECKING:
    from ..session import RunSession
    from .connection import Cluster, Future

#: About what it takes to hand some jobs to the workers, and to fetch their results.
SECONDS_WORTH_SENDING = 0.05
# A worker also holds blocks, the copy that is being assembled, and what a job makes of it.
_SHARE_OF_MEMORY_FOR_INPUTS = 1 / 4


def fits_on_a_worker(cluster: Cluster, values: Iterable[Value]) -> bool:
    """Whether a worker can hold the whole of each partitioned matrix among the values."""
    needed = sum(map(size_of, set(held_on_cluster(values))))
    return not cluster.least_memory or needed <= cluster.least_memory * _SHARE_OF_MEMORY_FOR_INPUTS


class Crew:
    """Some of the workers' threads, which take jobs of one session."""

    def __init__(self, session: RunSession, parcels: Parcels, most: int) -> None:
        cluster, recorder = session.engine.cluster, session.program.recorder
        assert cluster is not None and recorder is not None
        self._session, self._parcels = session, parcels
        self._cluster, self._recorder = cluster, recorder
        seats = cluster.seats
        self._seats, self._threads_each = seats[:most], max(1, len(seats) // most)
        settings = cluster.worker_settings
        device = "cpu" if settings.device == "cpu" else "auto"
        settings = dataclasses.replace(settings, device=device, threads=None)
        self._terms = cluster.terms._replace(settings=pickle.dumps(settings))
        is_shared = session.engine.settings.dask.checkpoint_folder is not None
        self._folder = Folder.current(is_shared=is_shared)
        #: How long the jobs so far have computed, all together.
        self.seconds = 0.0

    def outcomes(
        self, jobs: Sequence[Job], alike: int, *, keeps_seats: bool = False
    ) -> Generator[Any, None, None]:
        """As `Threads.outcomes`, or it raises `NeedsDriver`. Jobs end when this is closed.

        A job goes to the first seat that is free, or with `keeps_seats` to the same on every call.
        """
        seats = self._seats
        running: dict[Future, tuple[int, int]] = {}
        reports: dict[int, Report] = {}
        at_once = len(jobs) if keeps_seats else len(seats)
        waiting = deque(range(at_once, len(jobs)))

        def start(place: int, lane: int) -> None:
            running[self._submit(jobs[place], alike, lane)] = place, lane

        try:
            for place in range(min(at_once, len(jobs))):
                start(place, seats[place % len(seats)])
            for turn in range(len(jobs)):
                while turn not in reports:
                    ended = self._cluster.wait_for_any(list(running))
                    for future in ended[: len(waiting)]:  # first, so that no worker idles
                        start(waiting.popleft(), running[future][1])
                    for future, pickled in zip(ended, self._cluster.fetch(ended), strict=True):
                        (place, lane), report = running.pop(future), pickle.loads(pickled)
                        if isinstance(report.outcome, Unanswered):
                            self._recorder.answer(*report.outcome.args)
                        if isinstance(report.outcome, Unanswered | Abandoned):
                            start(place, lane)
                        else:
                            reports[place] = report
                yield self._outcome(reports.pop(turn))
        finally:
            for future in running:
                future.release()

    def _submit(self, job: Job, alike: int, lane: int) -> Future:
        texts = self._recorder.texts
        order = Order(job, texts, self._terms, self._folder, self._threads_each, alike)
        packed = self._parcels.packed(self._session, order, lane)
        return self._cluster.submit(job.work.__name__.strip("_"), carry_out, [packed], [lane])[0]

    def _outcome(self, report: Report) -> Any:
        self.seconds += report.seconds
        for line in report.lines:
            self._session.print(line)
        for note in report.notes:
            self._session.warn(note)
        if isinstance(report.outcome, FailedElsewhere | NeedsDriver):
            raise report.outcome
        return report.outcome


class ClusterTeam:
    """A `Team` whose members each stay on one worker, until its rounds prove quick."""

    def __init__(self, session: RunSession, holdings: Sequence[Value]) -> None:
        cluster = session.engine.cluster
        assert cluster is not None
        cluster.refresh()
        self._session, self._parcels = session, Parcels()
        self._threads = Threads(session, len(holdings))
        self._crew: Crew | None = None
        if all(fits_on_a_worker(cluster, [each]) for each in holdings):
            self._crew = Crew(session, self._parcels, len(holdings))
        self._driver_has_data = not any(held_on_cluster(holdings))
        self._rounds = 0

    def each(self, work: Callable[..., Any], calls: Sequence[Sequence[Any]]) -> list[Any]:
        jobs = jobs_of(self._session, work, calls)
        results: list[Any] = []
        if (crew := self._crew) is not None:
            self._rounds += 1
            try:
                results += crew.outcomes(jobs, self._rounds * len(jobs), keeps_seats=True)
            except NeedsDriver as reason:
                self._session.warn(f"paramserv runs on the driver: {reason}")
                self._crew = None
            if self._driver_has_data and crew.seconds < self._rounds * SECONDS_WORTH_SENDING:
                self._crew = None
        return [*results, *self._threads.outcomes(jobs[len(results) :])]

    def close(self) -> None:
        self._threads.close()
        self._parcels.close()
