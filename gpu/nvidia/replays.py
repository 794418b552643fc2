"""Library calls that launch many kernels, replayed as CUDA graphs once they keep coming back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from contextlib import ExitStack, closing
from typing import Any

from ..errors import GPUError
from ..owner import Owner
from .driver import Driver
from .graphs import Capture, Graph
from .library import Library, Prototype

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
        self._graphs: dict[Hashable, Graph] = {}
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
        self._graphs[key].launch()

    def _is_due(self, key: Hashable) -> bool:
        if len(self._counts) > _MOST_COUNTED:
            self._counts.clear()
        self._counts[key] += 1
        return self._room > 0 and self._counts[key] > CALLS_BEFORE_CAPTURE

    def _capture(self, prototype: Prototype, plain: tuple[Any, ...]) -> bool:
        owned = self.require_open()
        try:
            with closing(Capture(self._driver, allocation_of=int)) as capture:
                with capture.running():
                    self._library.call(prototype, *plain)
                graph = self._graphs[prototype, plain] = capture.graph()
        except GPUError:
            # Nothing has run yet. If the fault is the call's own, it comes again.
            self._room = 0
            return False
        owned.callback(graph.close)
        self._room -= 1
        return True
