"""What runs around every task on a worker."""

from __future__ import annotations

import functools
import pickle
import pkgutil
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import numpy as np
from distributed import get_worker

from ...instructions.native.policy import Mode, Policy
from ...lang.errors import Fault
from ..engine import Engine
from ..library import script_from_text
from ..program import Program
from ..session import RunSession

VERSION_NAME = "dmlrt:__version__"
# A task stands for many like it. Its own sizes alone decide which kernels it uses, so that a block
# which is computed again gets the same bits.
_LIKE_TASKS = 256
_MAKING = threading.Lock()


class Terms(NamedTuple):
    """What a worker must share with the driver."""

    version: str
    #: Pickled, because another version must be able to read as far as the version.
    settings: bytes
    native_mode: Mode

    def new_engine(self) -> Engine:
        engine = Engine(pickle.loads(self.settings))
        engine.native_mode = self.native_mode
        return engine


def version() -> str:
    return pkgutil.resolve_name(VERSION_NAME)


def other_version(who: str, theirs: object, ours: str) -> Fault:
    has = f"has dmlrt {theirs}" if isinstance(theirs, str) else "cannot import dmlrt"
    return Fault(
        f"{who} {has}, but this is dmlrt {ours}",
        f"install dmlrt=={ours} for the scheduler and every worker",
    )


def this_worker() -> str:
    return f"the worker {get_worker().address}"


@contextmanager
def seen_by_worker(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Fault(
            f"{this_worker()} cannot {verb} {path}: {error.strerror or error}",
            "every worker must see the same files as the driver, under the same paths",
        ) from None


@functools.lru_cache(maxsize=8)
def _empty_program(terms: Terms) -> Program:
    return Program(terms.new_engine(), script_from_text(""), {})


class Task:
    """Calls `function(session, *arguments)` in a session of its own."""

    def __init__(self, terms: Terms, function: Callable[..., Any]) -> None:
        self._terms, self._function = terms, function

    def __call__(self, *arguments: Any) -> Any:
        if version() != self._terms.version:
            raise other_version(this_worker(), version(), self._terms.version)
        with _MAKING:
            program = _empty_program(self._terms)
        with closing(RunSession(program)) as session, np.errstate(all="ignore"):
            session.native = Policy(self._terms.native_mode, _LIKE_TASKS)
            return self._function(session, *arguments)
