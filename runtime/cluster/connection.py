"""The driver's connection to a cluster: tasks go out, and results and failures come back.

Note [Nothing is scattered]
Dask computes a lost result again from the task that made it, and scattered data has none. So a
value travels inside a task, which the scheduler keeps for as long as anything derives from it.
"""

from __future__ import annotations

import asyncio
import dataclasses
import pickle
import pkgutil
import threading
import time
import uuid
import warnings
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeAlias

import distributed
from dask.sizeof import sizeof

from ...gpu.sizes import bytes_text
from ...lang.errors import DMLError, Fault, count_of
from ..control import CURRENT
from .local import LocalCluster
from .settings import DaskSettings
from .worker import VERSION_NAME, Task, Terms, other_version, version

if TYPE_CHECKING:
    from ..engine import Engine

Future: TypeAlias = Any

_SECONDS_TO_CONNECT = 5
_SECONDS_WITHOUT_WORKERS = 30
_SECONDS_BETWEEN_CHECKS = 0.2
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.0005, 0.02
_MOST_LOCAL_WORKERS = 8
_SUBMITTING = threading.Lock()


class Cluster:
    """Any thread may use it. A client that was lent is left open."""

    def __init__(self, engine: Engine) -> None:
        self._engine = weakref.proxy(engine)
        settings = engine.settings
        #: A folder that the driver and all workers see, if one is known.
        self.shared_folder = settings.dask.checkpoint_folder
        #: The settings of an engine on a worker.
        self.worker_settings = dataclasses.replace(
            settings, exec="singlenode", dask=DaskSettings(), threads=1
        )
        on_cpu = dataclasses.replace(self.worker_settings, device="cpu", force_gpu=False)
        self._pickled_settings = pickle.dumps(on_cpu)
        self._counts: Counter[str] = Counter()
        self._lock = threading.Lock()
        #: The workers' addresses, with their threads, as `refresh` last found them.
        self.workers: dict[Any, int] = {}
        self.least_memory = 0
        self._lanes: list[Any] = []
        # A scheduler never forgets a group of tasks, and starts a new one whenever the last of a
        # name has gone. So one task of each name stays.
        self._keepers: dict[str, Future] = {}
        with ExitStack() as stack:
            self.client: Any = self._connect(stack, settings.dask, engine.threads)
            stack.callback(self._keepers.clear)
            self._require_same_version()
            self.refresh()
            self._served_before = self._served()
            self._finalizer = weakref.finalize(self, stack.pop_all().close)

    def close(self) -> None:
        self._finalizer()

    def _connect(self, stack: ExitStack, settings: DaskSettings, threads: int) -> Any:
        address = settings.address
        if address is None:
            workers = settings.workers or min(threads, _MOST_LOCAL_WORKERS)
            local = LocalCluster(workers, max(1, threads // workers), settings.memory_limit)
            stack.callback(local.close)
            address, self.shared_folder = local.address, self.shared_folder or local.folder
        elif not isinstance(address, str):
            if address.asynchronous or address.status != "running":
                raise Fault("the Dask client must be running, and not asynchronous")
            return address
        try:
            with ThreadPoolExecutor(1) as aside:  # this thread may have an event loop running
                aside.submit(asyncio.run, _require_scheduler(address)).result()
            client = distributed.Client(  # type: ignore[no-untyped-call]
                address, timeout=_SECONDS_TO_CONNECT, set_as_default=False
            )
        except Exception as error:
            raise Fault(
                f"cannot reach the Dask scheduler at {address}: {_first_cause(error)}",
                "check dask.address, that `dask scheduler` runs there, and any TLS settings",
            ) from None
        stack.callback(_close_quietly, client)
        return client

    def _require_same_version(self) -> None:
        try:
            of_scheduler = self.client.run_on_scheduler(pkgutil.resolve_name, VERSION_NAME)
        except (ImportError, AttributeError) as error:
            of_scheduler = error
        found = self.client.run(pkgutil.resolve_name, VERSION_NAME, on_error="return")
        versions = {f"the worker {address}": found[address] for address in sorted(found)}
        for who, theirs in (versions | {"the scheduler": of_scheduler}).items():
            if theirs != version() and not isinstance(theirs, OSError):  # which has just died
                raise other_version(who, theirs, version())

    def refresh(self) -> None:
        """Learn which workers there are. If there is none, wait a while for the first."""
        deadline = time.monotonic() + _SECONDS_WITHOUT_WORKERS
        with self._explained():
            while not (found := self.client.scheduler_info(n_workers=-1).get("workers")):
                self._require_running()
                if time.monotonic() > deadline:
                    raise Fault(
                        f"the Dask cluster has had no worker for {_SECONDS_WITHOUT_WORKERS} s",
                        f"start one with `dask worker {self.client.scheduler.address}`",
                    )
                time.sleep(_SECONDS_BETWEEN_CHECKS)
        # Not by name: the scheduler rejects one that is a number, once that worker has gone.
        workers = {address: each["nthreads"] for address, each in found.items()}
        limits = [(each["memory_limit"] or 0) // each["nthreads"] for each in found.values()]
        with self._lock:
            # A newcomer takes the lane of a worker that has gone, so that no other block moves.
            new = sorted(workers.keys() - self._lanes, key=str, reverse=True)
            lanes = [name if name in workers or not new else new.pop() for name in self._lanes]
            self._lanes, self.workers = lanes + new[::-1], workers
            self.least_memory = min(filter(None, limits), default=0)

    @property
    def lanes(self) -> int:
        """Tasks of one lane run on one worker while that lives. The number never falls."""
        return len(self._lanes)

    @property
    def seats(self) -> list[int]:
        """A lane for each thread of the workers: every worker's first, then its second."""
        with self._lock:
            threads = [self.workers.get(name, 0) for name in self._lanes]
        return [lane for at in range(max(threads)) for lane, n in enumerate(threads) if at < n]

    @property
    def terms(self) -> Terms:
        return Terms(version(), self._pickled_settings, self._engine.native_mode)

    def submit(
        self,
        name: str,
        function: Callable[..., Any],
        calls: Sequence[Sequence[Any]],
        lanes: Sequence[int] | None = None,
        *,
        urgent: bool = False,
    ) -> list[Future]:
        """Start `function(session, *arguments)` for each of the calls, perhaps each in a lane.

        Futures among the arguments, also in lists, arrive as their values. A matrix is not to be
        an argument: `send` it. Tasks that free memory are `urgent`.
        """
        task, unique = Task(self.terms, function), uuid.uuid4().hex
        places: dict[int | None, list[int]] = {}
        for place in range(len(calls)):
            places.setdefault(lanes[place] if lanes else None, []).append(place)
        futures: list[Future] = [None] * len(calls)
        with self._explained(), _SUBMITTING, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            if name not in self._keepers:
                self._keepers[name] = self.client.submit(int, key=(name, unique))
            for lane, chosen in places.items():
                started = self.client.map(
                    task,
                    *zip(*(calls[place] for place in chosen), strict=True),
                    key=[(name, unique, place) for place in chosen],
                    workers=None if lane is None else [self._lanes[lane]],
                    allow_other_workers=lane is not None,
                    priority=int(urgent),
                )
                for place, future in zip(chosen, started, strict=True):
                    futures[place] = future
        self._count("tasks", len(calls))
        return futures

    def send(self, values: Sequence[Any], lanes: Sequence[int] | None = None) -> list[Future]:
        """Copies of the values on the cluster. See Note [Nothing is scattered]."""
        pickled = [pickle.dumps(value, pickle.HIGHEST_PROTOCOL) for value in values]
        self._count("sent", sum(map(len, pickled)))
        return self.submit("receive", _unpickled, [[each] for each in pickled], lanes)

    def wait(self, futures: Sequence[Future]) -> None:
        """Until all have ended, or the run is cancelled. Raises the failure of the first."""
        with self._explained():
            self._until(lambda: all(future.done() for future in reversed(futures)))
            for future in futures:
                if future.status in ("error", "cancelled"):
                    future.result()

    def wait_for_any(self, futures: Sequence[Future]) -> list[Future]:
        """Those that have ended, once one has."""
        with self._explained():
            self._until(lambda: any(future.done() for future in futures))
            ended = [future for future in futures if future.done()]
            self._require_running()
        return ended

    def fetch(self, futures: Sequence[Future]) -> list[Any]:
        """The results, as `wait` waits for them."""
        self.wait(futures)
        with self._explained():
            results = self.client.gather(list(futures))
        self._count("fetched", sum(map(sizeof, results)))
        return results

    def sizes(self, futures: Sequence[Future]) -> list[int]:
        """The bytes that finished results take."""
        with self._explained():
            known = self.client.nbytes([future.key for future in futures], summary=False)
        return [max(0, known[future.key]) for future in futures]

    def _until(self, is_over: Callable[[], bool]) -> None:
        """A wait of Dask's that times out leaves its futures in a cycle, and so their blocks."""
        start = checked = time.monotonic()
        while not is_over():
            now = time.monotonic()
            time.sleep(min(_SHORTEST_PAUSE + (now - start) / 50, _LONGEST_PAUSE))
            if now - checked > _SECONDS_BETWEEN_CHECKS:
                checked = now
                self._require_running()
                self.refresh()

    def _require_running(self) -> None:
        if governed := CURRENT.get():
            governed.check()
        if self.client.status != "running":
            raise CancelledError

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with self.client.as_current():
                yield
        except (Fault, DMLError, MemoryError):
            raise
        except distributed.KilledWorker as error:
            raise Fault(
                f"a task of this line ended {count_of(error.allowed_failures + 1, 'worker')}",
                "they may have run out of memory; see dask.memory_limit",
            ) from None
        except Exception as error:
            if self.client.status != "running" or isinstance(error, CancelledError):
                raise Fault("the connection to the Dask scheduler is lost") from None
            self._require_same_version()  # a worker that has joined since may not even start a task
            raise

    def _count(self, what: str, amount: int) -> None:
        with self._lock:
            self._counts[what] += amount

    def _served(self) -> dict[str, int]:
        return self.client.run(_bytes_served, on_error="ignore")

    def traffic(self) -> Counter[str]:
        """The `tasks` so far, and the bytes `sent`, `fetched` and passed `between` workers."""
        with self._explained():
            now = self._served()
        served = sum(size - self._served_before.get(worker, 0) for worker, size in now.items())
        return self._counts + Counter(between=served - self._counts["fetched"])

    def statistics_lines(self) -> list[str]:
        counts = self.traffic()
        sent, fetched, between = (bytes_text(counts[k]) for k in ("sent", "fetched", "between"))
        return [
            f"cluster: {count_of(counts['tasks'], 'task')} on "
            + count_of(len(self.workers), "worker"),
            f"bytes moved: {sent} to the workers, {fetched} from them, {between} between them",
        ]


async def _require_scheduler(address: str) -> None:
    """A `Client` would wait for ever at a port that is open but silent."""
    secured = distributed.Security().get_connection_args("client")  # type: ignore[no-untyped-call]
    peer: Any = distributed.rpc(address, timeout=_SECONDS_TO_CONNECT, connection_args=secured)  # type: ignore[no-untyped-call]
    async with peer:
        found = await asyncio.wait_for(peer.identity(), 1.2 * _SECONDS_TO_CONNECT)
    if found["type"] != "Scheduler":
        raise OSError(f"a {found['type']} answers there")


def _first_cause(error: BaseException) -> str:
    """Dask wraps the system's words in errors that name its own objects."""
    while error.__cause__ is not None:
        error = error.__cause__
    return getattr(error, "strerror", None) or str(error) or "nothing answers there"


def _unpickled(session: object, pickled: bytes) -> Any:
    return pickle.loads(pickled)


def _bytes_served(dask_worker: Any) -> int:
    return dask_worker.transfer_outgoing_bytes_total


def _close_quietly(client: Any) -> None:
    with suppress(Exception):  # the scheduler may have gone
        client.close(_SECONDS_TO_CONNECT)
