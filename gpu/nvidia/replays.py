"""Library calls that launch many kernels, replayed as CUDA graphs once they keep coming back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from contextlib import ExitStack
from ctypes import c_void_p
from typing import Any

from ..errors import GPUError
from ..owner import Owner
from .driver import Driver
from .library import Library, Prototype

_BEGIN_CAPTURE = Prototype("cuStreamBeginCapture_v2", "ptr int")
_END_CAPTURE = Prototype("cuStreamEndCapture", "ptr ptr*")
_INSTANTIATE = Prototype("cuGraphInstantiateWithFlags", "ptr* ptr uint64")
_LAUNCH = Prototype("cuGraphLaunch", "ptr ptr")
_DESTROY_GRAPH = Prototype("cuGraphDestroy", "ptr")
_DESTROY_EXECUTABLE = Prototype("cuGraphExecDestroy", "ptr")

_RELAXED = 2
# Making a graph costs about as much as a few calls.
CALLS_BEFORE_CAPTURE = 3
MOST_GRAPHS = 24
_MOST_COUNTED = 256


class Replays(Owner):
    """A graph has the addresses of its call built in, and serves only a call with the same ones.

    So it holds no memory and cannot go stale, as long as it is closed before the descriptors
    that its call was given. Where no graph can be made, calls go on as they are.
    """

    def __init__(self, driver: Driver, library: Library) -> None:
        self._driver, self._library = driver, library
        self._counts: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, c_void_p] = {}
        self._room = MOST_GRAPHS
        self._owned = ExitStack()

    def call(self, prototype: Prototype, *arguments: Any) -> None:
        """As the library's `call`, for arguments that are numbers or have an address."""
        plain = tuple([getattr(argument, "address", argument) for argument in arguments])
        key = prototype, plain
        if self._driver.capture is not None:  # it becomes part of a larger graph
            self._library.call(prototype, *plain)
            return
        if key in self._graphs:
            self._library.calls[prototype.name] += 1
        elif not (self._is_due(key) and self._capture(prototype, plain)):
            self._library.call(prototype, *plain)
            return
        self._driver.call(_LAUNCH, self._graphs[key], self._driver.stream)

    def _is_due(self, key: Hashable) -> bool:
        if len(self._counts) > _MOST_COUNTED:
            self._counts.clear()
        self._counts[key] += 1
        return self._room > 0 and self._counts[key] > CALLS_BEFORE_CAPTURE

    def _capture(self, prototype: Prototype, plain: tuple[Any, ...]) -> bool:
        driver, owned = self._driver, self.require_open()
        graph, executable = c_void_p(), c_void_p()
        try:
            driver.call(_BEGIN_CAPTURE, driver.stream, _RELAXED)
            try:
                self._library.call(prototype, *plain)
            finally:
                driver.call(_END_CAPTURE, driver.stream, graph)
            driver.call(_INSTANTIATE, executable, graph, 0)
        except GPUError:
            # Nothing has run yet. If the fault is the call's own, it comes again.
            self._room = 0
            return False
        finally:
            if graph:
                driver.call(_DESTROY_GRAPH, graph)
        owned.callback(driver.call, _DESTROY_EXECUTABLE, executable)
        self._graphs[prototype, plain] = executable
        self._room -= 1
        return True
