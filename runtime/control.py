"""Time limits, cancelling and printing for the calls that an application makes."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple, Self

from ..lang.errors import Diagnostic, DMLError, Fault


class Cancelled(DMLError):
    """A call was ended by its `Control`. `timed_out` says whether that was for its time limit."""

    def __init__(self, problem: Diagnostic | str, timed_out: bool = False) -> None:
        super().__init__(problem)
        self.timed_out = timed_out


class Control:
    """Governs the scripts that this thread or task runs inside `with control:`.

    `time_limit` is in seconds from the start of the block. `on_print` takes each printed line, in
    place of `sys.stdout`. Any thread may call `cancel`.
    """

    def __init__(
        self, *, time_limit: float | None = None, on_print: Callable[[str], object] | None = None
    ) -> None:
        if time_limit is not None and not time_limit >= 0:
            raise ValueError(f"time_limit is a number of seconds from 0, not {time_limit}")
        if on_print is not None and not callable(on_print):
            raise TypeError("on_print is a function of one line, such as lines.append")
        self._time_limit = math.inf if time_limit is None else float(time_limit)
        self._on_print = on_print
        self._is_cancelled = False

    def cancel(self) -> None:
        """End the calls under way, and all later ones, with `Cancelled`."""
        self._is_cancelled = True

    def __enter__(self) -> Self:
        CURRENT.set(Governed(self, time.monotonic() + self._time_limit, CURRENT.get()))
        return self

    def __exit__(self, *exception: object) -> None:
        governed = CURRENT.get()
        CURRENT.set(governed and governed.outer)


class Stopped(Fault):
    """Becomes `Cancelled`, once its place in the script is known."""

    timed_out = False


class OutOfTime(Stopped):
    timed_out = True


class RaisedByCaller(Exception):
    """Carries the exception of an `on_print` back to the application, as its cause."""


class Governed(NamedTuple):
    """One `with` block, inside those of `outer`."""

    control: Control
    deadline: float
    outer: Governed | None

    def check(self) -> None:
        if self.control._is_cancelled:
            raise Stopped("the call was cancelled")
        if time.monotonic() >= self.deadline:
            raise OutOfTime(f"the time limit of {self.control._time_limit:g} s has passed")
        if self.outer is not None:
            self.outer.check()

    def print(self, text: str) -> None:
        if self.control._on_print is None:
            (self.outer.print if self.outer else print)(text)
            return
        try:
            self.control._on_print(text)
        except Exception as error:
            raise RaisedByCaller from error


CURRENT: ContextVar[Governed | None] = ContextVar("dmlrt_control", default=None)
