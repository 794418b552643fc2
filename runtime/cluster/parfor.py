"""The runs of a parfor as jobs on the workers."""

from __future__ import annotations

import time
import uuid
from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, NamedTuple

from ...instructions.values import Value
from ...lang import ir
from ...lang.modules import Definition
from ..merging import changes
from ..threads import Job
from .crew import Crew, fits_on_a_worker
from .hosting import NeedsDriver
from .parcels import Parcels
from .texts import Texts, fingerprint

if TYPE_CHECKING:
    from ..parfor import Parfor, Runs
    from ..program import Entry, Program
    from ..session import RunSession

# About what it takes to hand the runs of a loop to the workers, and to fetch their results.
_SECONDS_WORTH_SENDING = 0.05


class _Function(NamedTuple):
    file: str
    name: str


class Address(NamedTuple):
    """How another compilation of the same texts finds a parfor."""

    #: A method of `Program`, and the arguments for which it gives an entry point.
    method: str
    arguments: tuple[Any, ...]
    #: Among the parfors that this can reach.
    position: int
    fingerprint: bytes
    #: The same in every copy.
    identity: uuid.UUID

    @classmethod
    def of(cls, program: Program, parfor: Parfor) -> Address:
        for entry, (method, first, *rest) in program.entries():
            if parfor.loop in (loops := _parfors_from(program, entry)):
                if isinstance(first, Definition):
                    first = _Function(first.module.key, first.node.name)
                position = loops.index(parfor.loop)
                return cls(
                    method, (first, *rest), position, fingerprint(parfor.function), uuid.uuid4()
                )
        raise AssertionError("a running loop has no entry point")

    def find(self, program: Program) -> Parfor:
        (first, *rest), modules = self.arguments, program.compiler.modules
        if isinstance(first, _Function):
            assert isinstance(modules.finder, Texts)
            first = modules.load(modules.finder.file(first.file)).functions[first.name]
        loops = _parfors_from(program, getattr(program, self.method)(first, *rest))
        for loop in loops[self.position : self.position + 1]:
            if fingerprint(program.parfors[loop].function) == self.fingerprint:
                return program.parfors[loop]
        raise NeedsDriver("a worker has compiled it in another way")


def _parfors_from(program: Program, entry: Entry) -> list[ir.For]:
    statements = program.graph.reachable([entry.unit.entry.body])
    return [each for each in statements if isinstance(each, ir.For) and each.parallel]


class ClusterLoops:
    """What one run of a script knows of its parfors. Only a loop that proved quick stays here."""

    def __init__(self) -> None:
        self._parcels = Parcels()
        self._seconds_an_iteration: dict[ir.For, float] = {}
        self._runs_so_far: Counter[ir.For] = Counter()
        self._need_driver: set[ir.For] = set()
        self._seats = 0

    def seats(self, session: RunSession, values: Sequence[Value]) -> int:
        """How many runs of a loop over these values the cluster can take at once."""
        cluster = session.engine.cluster
        assert cluster is not None
        if not self._seats:
            cluster.refresh()
        self._seats = len(cluster.seats)
        return self._seats if fits_on_a_worker(cluster, values) else 0

    def outcomes(self, runs: Runs, session: RunSession) -> Generator[list[Value], None, None]:
        """As `Runs.on_threads`, but perhaps with `changes` for values."""
        loop, iterations, done = runs.parfor.loop, sum(map(len, runs.iterations)), 0
        expected = iterations * self._seconds_an_iteration.get(loop, _SECONDS_WORTH_SENDING)
        self._runs_so_far[loop] += len(runs.iterations)
        if expected >= _SECONDS_WORTH_SENDING and loop not in self._need_driver:
            assert session.engine.cluster is not None
            session.engine.cluster.refresh()
            crew = Crew(session, self._parcels, runs.workers)
            try:
                with closing(crew.outcomes(_jobs(session, runs), self._runs_so_far[loop])) as each:
                    for outcome in each:
                        done += 1
                        yield outcome
            except NeedsDriver as reason:
                session.warn(f"the parfor at {loop.span} runs on the driver: {reason}")
                self._need_driver.add(loop)
            else:
                self._seconds_an_iteration[loop] = crew.seconds / iterations
                return
        started = time.perf_counter()
        yield from runs.on_threads(session, done)
        self._seconds_an_iteration[loop] = (time.perf_counter() - started) / iterations

    def close(self) -> None:
        self._parcels.close()


def _jobs(session: RunSession, runs: Runs) -> list[Job]:
    program, parfor = session.program, runs.parfor
    address = program.once((Address, parfor.loop), lambda: Address.of(program, parfor))
    # A sum starts from zeros, which a worker can make for itself.
    start = [
        each.shape if is_sum else each
        for each, is_sum in zip(runs.start, parfor.accumulates, strict=True)
    ]
    return [
        Job(_parfor, [address, iterations, start, runs.inputs], seed)
        for iterations, seed in zip(runs.iterations, runs.seeds, strict=True)
    ]


def _parfor(
    session: RunSession,
    address: Address,
    iterations: range,
    start: Sequence[Any],
    inputs: Sequence[Value],
) -> list[Any]:
    parfor = session.program.once(address.identity, lambda: address.find(session.program))
    before = [
        session.on_host(session.call("matrix", 0, *each)) if is_sum else each
        for each, is_sum in zip(start, parfor.accumulates, strict=True)
    ]
    after = parfor.run(session, iterations, parfor.unowned(before), inputs)
    pairs = zip(before, after, strict=False)
    return [changes(session, old, session.on_host(new)) for old, new in pairs]
