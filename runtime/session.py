"""The state of one run, which generated code passes to every instruction."""

from __future__ import annotations

import copy
import random
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from ..instructions.native.policy import Policy
from ..instructions.session import C, Team
from ..lang.errors import Fault
from .control import CURRENT, Stopped
from .threads import Threads

if TYPE_CHECKING:
    from .fusion.specialising import Specialiser, Tally
    from .program import Program
    from .scalar_loops.heat import Nest

_MAKING = threading.RLock()


class RunSession:
    """The runtime's `Session`."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.engine = engine = program.engine
        self.dtype = engine.dtype
        self.threads = engine.threads
        self.native = Policy(engine.native_mode, program.expected_runs)
        self.tallies: dict[Specialiser, Tally] = {}
        self.nests: dict[Nest, Nest] = {}
        #: Where the last instruction ran. Placement sets it, for the statistics.
        self.last_device = "cpu"
        self.seeds = engine.seeds
        self._governed = governed = CURRENT.get()
        #: If anything may end the run early, what raises once it is to end.
        self.check = governed and governed.check
        self._held_lines: list[str] | None = None
        self._workers: set[RunSession] = set()
        self._kept: dict[Callable[[], Any], Any] = {}

    def for_worker(self, threads: int, runs: int, seed: int, lines: list[str]) -> RunSession:
        """A session for one of so many `runs`, with its own seeds, that prints into `lines`."""
        worker = copy.copy(self)
        worker.threads = threads
        worker.native = self.native.branch(runs)
        worker.tallies, worker.nests = {}, {}
        worker.seeds = random.Random(seed)
        worker._held_lines, worker._workers = lines, set()
        self._workers.add(worker)
        return worker

    def join(self, worker: RunSession) -> None:
        """Take back a worker whose job has ended."""
        self._workers.discard(worker)
        self.native.join(worker.native)

    def abandon_workers(self) -> None:
        """End the jobs that are still running, and theirs, when they next check."""
        workers, self._workers = self._workers, set()
        for worker in list(workers):
            worker.check = _abandoned
            worker.abandon_workers()

    def apart(self, lines: list[str] | None = None) -> RunSession:
        """A session that keeps things of its own, and perhaps prints into `lines`."""
        other = copy.copy(self)
        other._held_lines, other._kept = lines, {}
        return other

    def print(self, text: str) -> None:
        if self._held_lines is not None:
            self._held_lines.append(text)
        elif self._governed is not None:
            self._governed.print(text)
        else:
            print(text)

    def warn(self, text: str) -> None:
        with _MAKING:
            said = self.kept(_Said)
            if text not in said:
                said.add(text)
                print(f"note: {text}", file=sys.stderr)

    def next_seed(self) -> int:
        return self.seeds.getrandbits(63)

    def kept(self, make: Callable[[], C]) -> C:
        if make not in self._kept:
            with _MAKING:
                if make not in self._kept:
                    self._kept[make] = make()
        return self._kept[make]

    def call(self, name: str, *arguments: Any) -> Any:
        return self.engine.lowering.by_name(name, len(arguments))(self, *arguments)

    def evaluate(self, name: str, argument: Any) -> Any:
        return self.program.evaluate_for_kernel(self, name, argument)

    def call_function(self, name: str, offered: Mapping[str, Any]) -> tuple[Any, ...]:
        return self.program.call_for_kernel(self, name, offered)

    def team(self, holdings: Sequence[Any]) -> Team:
        if self.engine.cluster is None:
            return Threads(self, len(holdings))
        from .cluster.crew import ClusterTeam

        return ClusterTeam(self, holdings)

    def on_host(self, value: Any) -> Any:
        if self.engine.distribution is not None:
            value = self.engine.distribution.to_driver(value)
        return self.engine.placement.to_host(value) if self.engine.placement else value

    def require_io(self, action: str) -> None:
        if not self.engine.settings.allow_io:
            raise Fault(f"{action} is denied", "the setting allow_io is false")

    def close(self) -> None:
        if self._kept:
            with ExitStack() as stack:
                for each in self._kept.values():
                    stack.callback(each.close)
                self._kept.clear()


def _abandoned() -> None:
    raise Stopped("nobody waits for this job any more")


class _Said(set[str]):
    """The notes that a run has given."""

    close = set.clear
