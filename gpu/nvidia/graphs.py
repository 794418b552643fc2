"""CUDA graphs: capturing the stream's work, with no more order than that work needs.

Note [Order in a graph]. Work that says what it reads and writes, by `Capture.touching`, waits only
for the work that it conflicts with. Any other work waits for all before it, and all after it waits
for that. So a call that says nothing is slow, but never wrong.

Note [Waits for the whole card]. One of these, from any thread, spoils a capture that is under way,
and can crash the process. Opening and closing NVIDIA's libraries may wait so, and therefore takes
turns with the captures of all contexts.
"""

from __future__ import annotations

import ctypes
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from ctypes import c_int, c_size_t, c_void_p
from functools import partial
from typing import TYPE_CHECKING

from ..errors import GPUError, NotCapturable
from .library import Prototype

if TYPE_CHECKING:
    from .driver import Driver

_BEGIN = Prototype("cuStreamBeginCapture_v2", "ptr int")
_END = Prototype("cuStreamEndCapture", "ptr ptr*")
_LAST_NODES = Prototype("cuStreamGetCaptureInfo_v3", "ptr int* ptr ptr ptr* ptr* size*")
_WAIT_FOR = Prototype("cuStreamUpdateCaptureDependencies_v2", "ptr ptr ptr size uint")
_INSTANTIATE = Prototype("cuGraphInstantiateWithFlags", "ptr* ptr uint64")
_LAUNCH = Prototype("cuGraphLaunch", "ptr ptr")
_DESTROY_GRAPH = Prototype("cuGraphDestroy", "ptr")
_DESTROY_EXECUTABLE = Prototype("cuGraphExecDestroy", "ptr")

# In this mode, other threads' libraries may go on allocating.
_RELAXED = 2
_ACTIVE, _REPLACE = 1, 1

#: See Note [Waits for the whole card].
CAPTURE_LOCK = threading.RLock()


class Graph:
    """Work that is ready to launch. It has addresses built in, and owns none of them."""

    def __init__(self, driver: Driver, captured: c_void_p) -> None:
        self._driver = driver
        self._handle = c_void_p()
        driver.call(_INSTANTIATE, self._handle, captured, 0)
        self._launch = partial(driver.function(_LAUNCH), self._handle, driver.stream)

    def launch(self) -> None:
        self._driver.calls[_LAUNCH.name] += 1
        if status := self._launch():
            raise self._driver.error(_LAUNCH.name, status)

    def close(self) -> None:
        self._driver.call(_DESTROY_EXECUTABLE, self._handle)


class Capture:
    """While it is `running`, work on the stream is noted and not run. See Note [Order in a graph].

    `allocation_of` gives the first address of the allocation that an address lies in.
    """

    def __init__(self, driver: Driver, allocation_of: Callable[[int], int]) -> None:
        self._driver, self._allocation_of = driver, allocation_of
        self._captured = c_void_p()
        #: The last nodes of each piece of work, and as bits all the pieces that it comes after.
        self._nodes: list[list[int]] = []
        self._ancestors: list[int] = []
        #: Sets of pieces, as bits: by allocation, then the last that said nothing, and the ends.
        self._writer: defaultdict[int, int] = defaultdict(int)
        self._readers: defaultdict[int, int] = defaultdict(int)
        self._barrier = self._ends = 0
        self._awaited: set[int] = set()
        self._is_touching = False

    @property
    def allocations(self) -> set[int]:
        """Those that some work has named."""
        return self._writer.keys() | self._readers.keys()

    @contextmanager
    def running(self) -> Iterator[None]:
        driver = self._driver
        with CAPTURE_LOCK:
            driver.call(_BEGIN, driver.stream, _RELAXED)
            try:
                driver.capture = self
                yield
            except BaseException:
                with suppress(GPUError):  # a capture that has failed ends with an error
                    self._end()
                raise
            self._end()

    def graph(self) -> Graph:
        return Graph(self._driver, self._captured)

    def close(self) -> None:
        if self._captured:
            self._driver.call(_DESTROY_GRAPH, self._captured)

    @contextmanager
    def touching(self, reads: Iterable[int], writes: Iterable[int]) -> Iterator[None]:
        """The work inside uses no memory but the allocations at these addresses. 0 is none."""
        if self._is_touching:
            yield
            return
        if (last := self._last_nodes()) and set(last) != self._awaited:
            self._barrier = self._add(last, self._ends)
        read, written = ({self._allocation_of(at) for at in each if at} for each in (reads, writes))
        before = self._barrier
        for allocation in read | written:
            before |= self._writer[allocation]
        for allocation in written:
            before |= self._readers[allocation]
        self._wait_for(before)
        self._is_touching = True
        try:
            yield
        finally:
            self._is_touching = False
        if set(last := self._last_nodes()) != self._awaited:
            piece = self._add(last, before)
            for allocation in read:
                self._readers[allocation] |= piece
            for allocation in written:
                self._writer[allocation], self._readers[allocation] = piece, 0
        self._wait_for(self._ends)

    def _end(self) -> None:
        self._driver.capture, captured = None, c_void_p()
        self._driver.call(_END, self._driver.stream, captured)
        self._captured = captured  # a spoilt capture leaves nothing to destroy

    def _add(self, nodes: list[int], before: int) -> int:
        piece, ancestors = 1 << len(self._nodes), before | self._implied_by(before)
        self._nodes.append(nodes)
        self._ancestors.append(ancestors)
        self._ends = self._ends & ~ancestors | piece
        return piece

    def _implied_by(self, pieces: int) -> int:
        implied = 0
        for number in _bits(pieces):
            implied |= self._ancestors[number]
        return implied

    def _wait_for(self, pieces: int) -> None:
        direct = _bits(pieces & ~self._implied_by(pieces))
        nodes = list(dict.fromkeys(node for number in direct for node in self._nodes[number]))
        listed = (c_void_p * len(nodes))(*nodes) if nodes else None
        self._driver.call(_WAIT_FOR, self._driver.stream, listed, None, len(nodes), _REPLACE)
        self._awaited = set(nodes)

    def _last_nodes(self) -> list[int]:
        status, nodes, edges, count = c_int(), c_void_p(), c_void_p(), c_size_t()
        self._driver.call(_LAST_NODES, self._driver.stream, status, None, None, nodes, edges, count)
        if status.value != _ACTIVE:
            raise NotCapturable("a library does what CUDA cannot capture")
        if not count.value:
            return []
        return list((ctypes.c_uint64 * count.value).from_address(nodes.value or 0))


def _bits(pieces: int) -> Iterator[int]:
    while pieces:
        highest = pieces.bit_length() - 1
        pieces ^= 1 << highest
        yield highest
