"""The runs of a parfor as jobs on the workers."""

from __future__ import annotations

import math
import time
import uuid
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, NamedTuple

from ...instructions.values import Value
from ...lang import ir
from ...lang.modules import Definition
from ..merging import changes
from ..threads import Job
from . import crew
from .crew import Crew, fits_on_a_worker
from .hosting import NeedsDriver
from .parcels import Parcels
from .texts import Texts, fingerprint

if TYPE_CHECKING:
    from ..parfor import Parfor, Runs
    from ..program import Entry, Program
    from ..session import RunSession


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
            # That of a notebook's earlier piece has no file, but the main one sees it.
            file = modules.finder.file(first.file)
            first = (modules.load(file) if file else modules.main).functions.get(first.name)
            if first is None:
                raise NeedsDriver("a worker cannot find its function")
        loops = _parfors_from(program, getattr(program, self.method)(first, *rest))
        for loop in loops[self.position : self.position + 1]:
            if fingerprint(program.parfors[loop].function) == self.fingerprint:
                return program.parfors[loop]
        raise NeedsDriver("a worker has compiled it in another way")


def _parfors_from(program: Program, entry: Entry) -> list[ir.For]:
    statements = program.graph.reachable([entry.unit.entry.body])
    return [each for each in statements if isinstance(each, ir.For) and each.parallel]


class ClusterLoop:
    """What a program knows of one of its parfors. Only a loop that proved quick is not sent."""

    def __init__(self, program: Program, parfor: Parfor) -> None:
        assert program.engine.cluster is not None
        self._cluster, self._address = program.engine.cluster, Address.of(program, parfor)
        self._seconds_an_iteration = math.inf
        self._runs_so_far = 0
        self._needs_driver = False

    @classmethod
    def of(cls, program: Program, parfor: Parfor) -> ClusterLoop:
        return program.once((cls, parfor.loop), lambda: cls(program, parfor))

    def seats(self, iterations: range, values: Sequence[Value]) -> int:
        """How many runs over these values the cluster can take at once."""
        if self._is_worth_sending([iterations]):
            self._cluster.refresh()
        return len(self._cluster.seats) if fits_on_a_worker(self._cluster, values) else 0

    def _is_worth_sending(self, iterations: Sequence[range]) -> bool:
        count = sum(map(len, iterations))
        return count > 0 and count * self._seconds_an_iteration >= crew.SECONDS_WORTH_SENDING

    def outcomes(self, runs: Runs, session: RunSession) -> Generator[list[Value], None, None]:
        """As `Runs.on_threads`, but perhaps with `changes` for values."""
        done, parts = 0, runs.iterations
        self._runs_so_far += len(parts)
        if self._needs_driver:
            yield from runs.on_threads(session)
            return
        if not self._is_worth_sending(parts):
            started = time.perf_counter()
            with closing(runs._replace(workers=1).on_threads(session)) as one_by_one:
                for done, outcome in enumerate(one_by_one, 1):
                    yield outcome
                    self._took(time.perf_counter() - started, parts[:done])
                    if self._is_worth_sending(parts[done:]):
                        break
        if done == len(parts):
            return
        workers, sent = Crew(session, session.kept(Parcels), runs.workers), parts[done:]
        try:
            with closing(workers.outcomes(self._jobs(runs)[done:], self._runs_so_far)) as outcomes:
                for outcome in outcomes:
                    done += 1
                    yield outcome
            self._took(workers.seconds, sent)
        except NeedsDriver as reason:
            session.warn(f"the parfor at {runs.parfor.loop.span} runs on the driver: {reason}")
            self._needs_driver = True
            yield from runs.on_threads(session, done)

    def _took(self, seconds: float, iterations: Sequence[range]) -> None:
        self._seconds_an_iteration = seconds / sum(map(len, iterations))

    def _jobs(self, runs: Runs) -> list[Job]:
        # A sum starts from zeros, which a worker can make for itself.
        start = [
            each.shape if is_sum else each
            for each, is_sum in zip(runs.start, runs.parfor.accumulates, strict=True)
        ]
        return [
            Job(_parfor, [self._address, iterations, start, runs.inputs], seed)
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
