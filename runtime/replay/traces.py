"""A recorded round. See Note [Traces]."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, TypeAlias

from ...gpu.array import DeviceArray
from ...gpu.context import GPUContext
from ...gpu.errors import NotCapturable
from ...lang.errors import DMLError, Fault
from ..session import RunSession
from .symbols import Layout

#: It takes a session and a list of operands, and gives a sequence of results or `NotImplemented`.
Work: TypeAlias = Callable[[Any, list[Any]], Any]
#: The error for a fault of some statement.
Blame: TypeAlias = Callable[[Fault], DMLError]
#: The error for a wrong value that a check has found. See Note [Alarms].
Complaint: TypeAlias = Callable[[float], DMLError]

#: The doubles that the host reads after a graph: the alarm, and then the numbers that it needs.
ALARM_DOUBLES, REPORT_DOUBLES = 2, 512
REPORT_SLOT = 0


class Slot(NamedTuple):
    number: int


class Step(NamedTuple):
    work: Work
    #: Each is a `Slot`, or a constant.
    operands: Sequence[Any]
    results: Sequence[Any]
    #: Whether it writes to its first operand, which must then be the step's own.
    overwrites: bool
    #: What it is and where, for messages.
    title: str


@dataclass(eq=False)
class Trace:
    #: `run(session, launch, counter, carried, captured)` is the Python of a round. It gives the
    #: host's carried values and the lines to print, or None if a guard fails.
    run: Callable[..., Any]
    steps: list[Step]
    #: The slots of its inputs, by their leaves: the carried ones first, and then the captured.
    inputs: dict[int, int]
    #: What `launch` is given: numbers, in this format, and then matrices. Each has a slot.
    numbers: struct.Struct
    number_slots: list[int]
    matrix_slots: list[int]
    #: What it carries to the next round, and the slots of those leaves that are on the device.
    layout: Layout
    outputs: dict[int, int]
    #: How many numbers `launch` gives.
    fetches: int
    checks: dict[int, Complaint]
    #: Whether the host waits for the graph, and may then abandon the round.
    waits: bool
    draws_seeds: bool
    #: The output leaves that go to their other homes, with the number of the allocation that each
    #: is, or None if it must be copied there. A survey fills it in.
    moves: dict[int, int | None] | None = None


class StepSession:
    """The session of a trace's steps, which refuses what would not happen again in a replay."""

    def __init__(self, session: RunSession) -> None:
        self._session = session.apart()
        self.warn = session.warn

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session, name)

    def next_seed(self) -> NoReturn:
        raise NotCapturable("it draws a seed on the host")

    def call(self, *arguments: Any) -> NoReturn:
        raise NotCapturable("it calls other instructions")

    print = evaluate = call


def lent(gpu: GPUContext, array: DeviceArray) -> DeviceArray:
    """The array as memory that is not ours: no kernel writes to it, and no cache knows it."""
    view = gpu.borrow(array.address, array.shape, array.dtype, array)
    view.transposed = array.transposed
    return view


def clone(gpu: GPUContext, array: DeviceArray, into: DeviceArray | None = None) -> DeviceArray:
    """A copy that is laid out as the array is."""
    if into is None:
        into = gpu.empty(array.shape, array.dtype)
        into.transposed = array.transposed
    if array.size:
        gpu.driver.copy(into.address, array.address, array.nbytes)
    return into
