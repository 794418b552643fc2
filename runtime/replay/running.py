"""Rounds that follow each other as graphs, and the way of their values into that and out of it."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Container, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...gpu.array import DeviceArray
from ...gpu.context import GPUContext
from ...gpu.errors import GPUError, OutOfDeviceMemory
from ...gpu.graphs import CapturedGraph, GraphMemory
from ...gpu.scalars import DeviceScalar
from ...instructions.values import Value
from ...lang.errors import DMLError
from ..placement.copies import Copies
from ..session import RunSession
from .capturing import Ends, capture
from .symbols import Layout, Leaf, Where, captured_leaf, carried_leaf, flattened
from .traces import ALARM_DOUBLES, REPORT_DOUBLES, REPORT_SLOT, Complaint, Trace, clone

_DOUBLE = np.dtype(np.float64)
_MOST_GRAPHS = 64
# A matrix that comes at a new address is copied to a fixed one, if it is at most this large.
_SHARE_OF_THE_LIMIT = 1 / 64


class Abandoned(Exception):
    """See Note [Rounds can be abandoned]."""


class Uncapturable(Exception):
    """No graph could be made of a trace. The round has not begun."""


class _Graph(NamedTuple):
    captured: CapturedGraph
    moved: int
    #: What it has built in of the inputs that the loop does not change.
    inputs: dict[int, Any]

    def close(self) -> None:
        self.captured.close()


class Store(GraphMemory):
    """What one loop keeps on the device, which the context may close to make room."""

    def __init__(self, gpu: GPUContext) -> None:
        super().__init__(gpu)
        #: Where each captured matrix was first seen. None once it has been seen elsewhere.
        self.addresses: dict[Hashable, int | None] = {}


class Run:
    """One unbroken series of replayed rounds.

    It lasts for one operation of the memory manager, so nothing that it uses is evicted. Each
    carried leaf on the device has two homes, and a bit of `_sides` says which one it is in.
    """

    def __init__(
        self,
        gpu: GPUContext,
        copies: Copies,
        store: Store,
        session: RunSession,
        carried: list[Value],
        captured: Sequence[Value],
        before_capture: Callable[[], None],
    ) -> None:
        self._gpu, self._copies, self._store, self._session = gpu, copies, store, session
        self._before_capture = before_capture
        nestings, leaves = flattened(carried)
        carried.clear()
        self.layout = Layout(nestings, tuple(map(carried_leaf, leaves)))
        self._on_host = _on_host(self.layout, leaves)
        #: The carried leaves as they were given, until they move to their homes.
        self._given: list[Value] | None = leaves
        nestings, self.captured = flattened(captured)
        self.captured_layout = Layout(nestings, tuple(map(captured_leaf, self.captured)))
        self._captured_on_host = _on_host(self.captured_layout, self.captured)
        self._placed: dict[int, Any] = {}
        self._sides = self._moved = 0
        self._launches: dict[tuple[Trace, int], Callable[..., Sequence[float]]] = {}
        #: The checks that may have raised the alarm since it was last read.
        self._unread: dict[int, Complaint] = {}

    def attempt(self, trace: Trace, counter: int | None) -> bool:
        """Run one round by a trace, unless that does not fit it."""
        session = self._session
        seeds = session.seeds.getstate() if trace.draws_seeds else None
        launch = self._launches.get((trace, self._sides)) or partial(self._first_launch, trace)
        outcome = None
        try:
            outcome = trace.run(session, launch, counter, self._on_host, self._captured_on_host)
        except (GPUError, DMLError, Uncapturable):
            raise
        except Exception:  # which the instructions raise again, in its place
            pass
        finally:
            if outcome is None and seeds is not None:
                session.seeds.setstate(seeds)
        if outcome is None:
            return False
        self._on_host, lines = outcome
        self.layout, self._given = trace.layout, None
        self._sides ^= self._moved
        if lines:
            self.read_alarm()
            for line in lines:
                session.print(line)
        return True

    def close(self) -> None:
        """The launches refer to the run, which must not keep its matrices any longer."""
        self._launches.clear()

    def leaves(self, *, to_keep: bool = False) -> list[Value]:
        """The carried leaves. Matrices are in the graphs' memory, unless they are `to_keep`."""
        self.read_alarm()
        if self._given is not None:
            return self._given
        on_host, leaves = iter(self._on_host), []
        for number, leaf in enumerate(self.layout.leaves):
            if leaf.where is Where.HOST:
                leaves.append(next(on_host))
            elif leaf.shape is None:
                leaves.append(leaf.type(self._home(number, leaf).to_host().item()))
            else:
                home = self._home(number, leaf)
                leaves.append(self._copy_of(home) if to_keep else home)
        return leaves

    def _copy_of(self, home: DeviceArray) -> Value:
        try:
            return clone(self._gpu, home)
        except OutOfDeviceMemory:  # nothing can be evicted before the run is over
            return home.to_host()

    def read_alarm(self) -> None:
        """Raise the error of an earlier round, if there was one. See Note [Alarms]."""
        if self._unread:
            self._read_report(0)

    def _read_report(self, numbers: int, own: Container[int] = ()) -> list[float]:
        """The numbers that a graph left. One of the round's `own` checks abandons it."""
        report = self._report().view((ALARM_DOUBLES + numbers,))
        check, value, *fetched = report.to_host().tolist()
        unread, self._unread = self._unread, {}
        if check:
            self._gpu.zero(report)
            raise Abandoned if check in own else unread[int(check)](value)
        return fetched

    def _report(self) -> DeviceArray:
        return self._store.buffer("report", (REPORT_DOUBLES,), _DOUBLE)

    def _home(self, number: int, leaf: Leaf, *, other: bool = False) -> DeviceArray:
        """Where a carried leaf is now, or the `other` place that it can be in."""
        return self._buffer((number, (self._sides >> number ^ other) & 1), leaf)

    def _buffer(self, name: Hashable, leaf: Leaf) -> DeviceArray:
        dtype = self._gpu.dtype if leaf.shape else _DOUBLE
        array = self._store.buffer((name, leaf), leaf.shape or (1, 1), dtype)
        array.transposed = leaf.transposed
        return array

    def _first_launch(self, trace: Trace, numbers: Any, matrices: Sequence[Any]) -> Any:
        memory = self._gpu.memory
        serial = memory.serial
        try:
            launch = memory.retrying(partial(self._launcher, trace, matrices))
        except Exception as failure:  # a fault of the card comes again
            self._launches.clear()
            raise Uncapturable from failure
        if memory.serial != serial:  # to make room, what other graphs use may have gone
            self._launches.clear()
        self._launches[trace, self._sides] = launch
        return launch(numbers, matrices)

    def _launcher(self, trace: Trace, matrices: Sequence[Any]) -> Callable[..., Sequence[float]]:
        gpu, store = self._gpu, self._store
        self._move_in()
        first = len(self.layout.leaves)
        inputs = {n: self._place(n - first) for n in trace.inputs if n >= first}
        built_in = {
            n: getattr(each, "address", None) or weakref.ref(each) for n, each in inputs.items()
        }
        sent = store.buffer((trace, "numbers"), (len(trace.number_slots),), _DOUBLE)
        uploads = [
            store.buffer((trace, slot), matrix.shape, gpu.dtype)
            for slot, matrix in zip(trace.matrix_slots, matrices, strict=True)
        ]
        graph = store.graphs.get(key := (trace, self._sides))
        if graph is None or graph.inputs != built_in or graph.captured.is_stale:
            self._before_capture()
            self._launches.clear()
            if graph is not None or len(store.graphs) >= _MOST_GRAPHS:
                store.graphs.pop(key if graph else next(iter(store.graphs))).close()
            ends = self._ends(trace, inputs, sent, uploads)
            made = capture(gpu, store, self._session, trace, ends)
            graph = store.graphs[key] = _Graph(*made, built_in)
        return self._bound(trace, graph, sent.address, [each.address for each in uploads])

    def _bound(
        self, trace: Trace, graph: _Graph, sent: int, uploads: Sequence[int]
    ) -> Callable[..., Sequence[float]]:
        size, pack, send = trace.numbers.size, trace.numbers.pack_into, self._gpu.driver.upload
        staged, start, moved = ctypes.create_string_buffer(size), graph.captured.launch, graph.moved

        def launch(numbers: Sequence[float], matrices: Sequence[Any]) -> Sequence[float]:
            if size:
                pack(staged, 0, *numbers)
                send(sent, ctypes.addressof(staged), size)
            for address, matrix in zip(uploads, matrices, strict=True):
                self._gpu.memory.upload(address, np.ascontiguousarray(matrix, self._gpu.dtype))
            start()
            self._moved = moved
            if trace.waits:
                return self._read_report(trace.fetches, trace.checks)
            if trace.checks:
                self._unread |= trace.checks
            return ()

        return launch

    def _move_in(self) -> None:
        if self._given is None:
            return
        moving = [
            (self._copies.on_device(self._given[number]), self._home(number, leaf))
            for number, leaf in enumerate(self.layout.leaves)
            if leaf.where is Where.DEVICE
        ]
        for array, home in moving:
            clone(self._gpu, array, home)
        self._given = None

    def _place(self, number: int) -> Any:
        """A captured matrix on the device: where it is, unless that keeps changing."""
        if number not in self._placed:
            leaf = self.captured_layout.leaves[number]
            array = self._copies.on_device(self.captured[number])
            small = _SHARE_OF_THE_LIMIT * self._gpu.memory.limit
            if type(array) is DeviceArray and array.nbytes <= small:
                seen = self._store.addresses
                if seen.setdefault((number, leaf), array.address) != array.address:
                    seen[number, leaf] = None
                    array = clone(self._gpu, array, self._buffer(number, leaf))
            self._placed[number] = array
        return self._placed[number]

    def _ends(
        self, trace: Trace, inputs: dict[int, Any], sent: DeviceArray, uploads: list[DeviceArray]
    ) -> Ends:
        leaves = self.layout.leaves
        homes = {
            number: self._home(number, leaf)
            for number, leaf in enumerate(leaves)
            if leaf.where is Where.DEVICE
        }
        carried = {n: home if leaves[n].shape else DeviceScalar(home) for n, home in homes.items()}
        given = {slot: (carried | inputs)[number] for number, slot in trace.inputs.items()}
        given[REPORT_SLOT] = self._report()
        given.update(zip(trace.matrix_slots, uploads, strict=True))
        for place, slot in enumerate(trace.number_slots):
            given[slot] = DeviceScalar(sent.view((1,), place))
        return Ends(given, homes, lambda n: self._home(n, trace.layout.leaves[n], other=True))


def _on_host(layout: Layout, leaves: Sequence[Value]) -> Sequence[Value]:
    pairs = zip(layout.leaves, leaves, strict=True)
    return [value for leaf, value in pairs if leaf.where is not Where.DEVICE]
