"""The driver's side of jobs that run a script's code on the workers."""

from __future__ import annotations

import dataclasses
import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

from ...instructions.values import ListValue, Value
from ..failures import FailedElsewhere
from ..threads import Job, Threads, jobs_of
from .hosting import Folder, NeedsDriver, Order, Report, carry_out
from .matrices import Partitioned, Turned
from .parcels import Parcels
from .texts import Unanswered

if TYPE_CHECKING:
    from ..session import RunSession
    from .connection import Cluster, Future

# A worker also holds blocks, the copy that is being assembled, and what a job makes of it.
_SHARE_OF_MEMORY_FOR_INPUTS = 1 / 4


def fits_on_a_worker(cluster: Cluster, values: Iterable[Value]) -> bool:
    """Whether a worker can hold the whole of each partitioned matrix among the values."""
    needed = sum(each.nbytes for each in set(_partitioned(values)))
    return not cluster.least_memory or needed <= cluster.least_memory * _SHARE_OF_MEMORY_FOR_INPUTS


def _partitioned(values: Iterable[Value]) -> Iterator[Partitioned]:
    for value in values:
        if type(value) is ListValue:
            yield from _partitioned(value.items)
        elif type(value) in (Partitioned, Turned):
            yield getattr(value, "original", value)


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
        self._settings = pickle.dumps(dataclasses.replace(settings, device=device, threads=None))
        self._folder = Folder.current(
            is_shared=bool(session.engine.settings.dask.checkpoint_folder)
        )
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
                            start(place, lane)
                        else:
                            reports[place] = report
                yield self._outcome(reports.pop(turn))
        finally:
            for future in running:
                future.release()

    def _submit(self, job: Job, alike: int, lane: int) -> Future:
        terms = self._settings, self._session.engine.native_mode, self._folder, self._threads_each
        order = Order(job, self._recorder.texts, *terms, alike)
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
    """A `Team` whose members each stay on one worker, or move to the driver if they must."""

    def __init__(self, session: RunSession, holdings: Sequence[Value]) -> None:
        cluster = session.engine.cluster
        assert cluster is not None
        cluster.refresh()
        self._session, self._members, self._parcels = session, len(holdings), Parcels()
        self._crew: Crew | None = None
        if all(fits_on_a_worker(cluster, [each]) for each in holdings):
            self._crew = Crew(session, self._parcels, self._members)
        self._jobs_so_far = 0

    def each(self, work: Callable[..., Any], calls: Sequence[Sequence[Any]]) -> list[Any]:
        jobs, results = jobs_of(self._session, work, calls), []
        self._jobs_so_far += len(jobs)
        try:
            if self._crew is not None:
                with closing(
                    self._crew.outcomes(jobs, self._jobs_so_far, keeps_seats=True)
                ) as each:
                    results.extend(each)
        except NeedsDriver as reason:
            self._session.warn(f"paramserv runs on the driver: {reason}")
            self._crew = None
        if rest := jobs[len(results) :]:
            with closing(Threads(self._session, self._members)) as threads:
                results.extend(threads.outcomes(rest))
        return results

    def close(self) -> None:
        self._parcels.close()
