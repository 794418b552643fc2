"""A worker's side of a job that runs a script's code."""

from __future__ import annotations

import functools
import os
import pickle
import random
import socket
import threading
import time
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
from distributed import get_worker

from ...instructions.blas_threads import limited_blas
from ...lang.errors import DMLError
from ..engine import Engine
from ..failures import FailedElsewhere
from ..program import Program
from ..session import RunSession
from ..threads import Job
from .parcels import unpacked
from .texts import Texts, Unanswered
from .worker import Terms

_MOST_PROGRAMS = 16
_programs: OrderedDict[tuple[str, Engine], Program] = OrderedDict()
_engine_for = functools.lru_cache(maxsize=4)(Terms.new_engine)
_MAKING = threading.Lock()


class Folder(NamedTuple):
    """Where a process finds a file that a script names."""

    #: None stands for any, where all share their files.
    machine: str | None
    path: str

    @classmethod
    def current(cls, *, is_shared: bool) -> Folder:
        return cls(None if is_shared else socket.gethostname(), os.getcwd())


class Order(NamedTuple):
    job: Job
    texts: Texts
    terms: Terms
    folder: Folder
    #: The most threads for this job.
    threads: int
    #: How many jobs like it are taken to share the cost of compiling a kernel.
    alike: int


class NeedsDriver(Exception):
    """A job cannot give the right result on a worker. It has had no effect. The text says why."""


class Abandoned(Exception):
    """Dask has cancelled the job. It may yet take that back, and the job is then to start again."""


class Report(NamedTuple):
    #: The job's result, or else an exception that the driver acts on.
    outcome: Any
    lines: Sequence[str] = ()
    notes: Sequence[str] = ()
    seconds: float = 0.0


class _GuestSession(RunSession):
    def __init__(self, program: Program, order: Order) -> None:
        super().__init__(program)
        worker = get_worker()
        self.threads = min(order.threads, worker.state.nthreads)
        self.native = self.native.branch(order.alike)
        self.seeds = random.Random(order.job.seed)
        self.lines = self._held_lines = []
        self.notes: list[str] = []
        self._folder = order.folder
        task = worker.state.tasks.get(worker.get_current_task())

        def check() -> None:
            if task is None or task.state == "cancelled":  # which Dask would let run to its end
                raise Abandoned

        self.check = check

    def warn(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def require_io(self, action: str) -> None:
        super().require_io(action)
        if Folder.current(is_shared=self._folder.machine is None) != self._folder:
            raise NeedsDriver("it uses files, and the workers do not run in the driver's folder")


def carry_out(_: RunSession, pickled: bytes, apart: Sequence[Any]) -> bytes:
    """The pickled `Report` of a packed `Order`."""
    try:
        report = _report(unpacked(pickled, apart))
    except Unanswered as question:
        report = Report(question)
    except DMLError as error:
        report = Report(FailedElsewhere(error.diagnostic))
    return pickle.dumps(report, pickle.HIGHEST_PROTOCOL)


def _report(order: Order) -> Report:
    program = _program_for(order)
    with program.engine.running(), closing(_GuestSession(program, order)) as session:
        started = time.perf_counter()
        try:
            with limited_blas(session.threads), np.errstate(all="ignore"):
                outcome = session.on_host(order.job.work(session, *order.job.arguments))
        except (Unanswered, NeedsDriver, Abandoned) as reason:
            return Report(reason)
        except Exception as error:
            outcome = program.failure_for_driver(error)
        return Report(outcome, session.lines, session.notes, time.perf_counter() - started)


def _program_for(order: Order) -> Program:
    texts = order.texts
    with _MAKING:
        engine = _engine_for(order.terms)
        key = texts.identity, engine
        if key not in _programs:
            _programs[key] = program = Program(engine, texts.main, texts.arguments, texts)
            if texts.join is not None:
                texts.join(program.compiler.modules.main)
            if len(_programs) > _MOST_PROGRAMS:
                _programs.popitem(last=False)
        _programs.move_to_end(key)
        return _programs[key]
