"""Graphs together with the memory whose addresses they have built in.

Note [Graph memory]. During a capture, the memory manager serves every request from an arena, whose
blocks it counts as live workspace. The graphs of one loop never run at the same time, so they share
the arena. Whatever else a graph uses, such as the tables of a plan, stays its owner's: the graph
is stale once any of that has been freed or moved.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Mapping
from contextlib import closing
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from .array import DeviceArray
from .blocks import Block, rounded
from .errors import NotCapturable
from .nvidia.graphs import Capture, Graph
from .sizes import bytes_text

if TYPE_CHECKING:
    from .context import GPUContext

# Work that takes over other work's memory must wait for it, so a small graph reuses none.
_MOST_BYTES_UNSHARED = 2**28
_SHARE_OF_THE_LIMIT = 1 / 16

T = TypeVar("T")


class CapturedGraph:
    """A graph, with the blocks outside its arena that it uses and their addresses at the time."""

    def __init__(self, graph: Graph, borrowed: list[tuple[Block, int]]) -> None:
        self.launch, self.close = graph.launch, graph.close
        self._borrowed = borrowed

    @property
    def is_stale(self) -> bool:
        return _have_moved(self._borrowed)


def _have_moved(blocks: list[tuple[Block, int]]) -> bool:
    return any(block.address != address for block, address in blocks)


class GraphMemory:
    """See Note [Graph memory]. `close` empties it, and it may then be used again."""

    def __init__(self, gpu: GPUContext) -> None:
        self._gpu = gpu
        #: Closed with the memory. Each value has a `close`.
        self.graphs: dict[Hashable, Any] = {}
        self._named: dict[Hashable, DeviceArray] = {}
        self._arena: defaultdict[int, list[DeviceArray]] = defaultdict(list)
        self._held: list[DeviceArray] = []
        self._bytes = 0

    def buffer(self, name: Hashable, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        """The array of this name, which stays where it is. It starts as zeros."""
        if name not in self._named:
            assert not self._gpu.capturing
            array = self._take(math.prod(shape) * dtype.itemsize)
            self._gpu.zero(array)
            self._named[name] = array.view(shape, dtype=dtype)
        return self._named[name]

    def arena_block(self, size: int, number: int) -> int:
        """The address of one of the arena's blocks of this size."""
        if number == len(self._arena[size]):
            self._arena[size].append(self._take(size))
        return self._arena[size][number].address

    def survey(self, work: Callable[[], T]) -> T:
        """Go through the work as a capture would, to learn what it allocates."""
        with closing(Capture(self._gpu.driver, self._gpu.memory.allocation_of)) as capture:
            return self._capture(capture, work, {})

    def capture(
        self, work: Callable[[], None], placed: Mapping[int, int], inputs: Collection[int]
    ) -> CapturedGraph:
        """The graph of what `work` launches.

        `placed` has the address for some of its allocations, by their numbers from 0. `inputs` are
        addresses that the caller answers for.
        """
        memory = self._gpu.memory
        known = {*map(memory.allocation_of, inputs), *self._addresses()}
        before = [(block, block.address, block.uses) for block in memory.blocks()]
        with closing(Capture(self._gpu.driver, memory.allocation_of)) as capture:
            self._capture(capture, work, placed)
            named = capture.allocations - self._addresses()
            borrowed = [
                (block, address or block.address)
                for block, address, uses in before
                if (block.uses != uses or address in named) and address not in known
            ]
            if _have_moved(borrowed):
                raise NotCapturable("an algorithm frees memory that it keeps between calls")
            return CapturedGraph(capture.graph(), borrowed)

    def close(self) -> None:
        while self.graphs:
            self.graphs.popitem()[1].close()
        self._named.clear()
        self._arena.clear()
        self._bytes = 0
        while self._held:
            with self._held.pop():
                pass

    def _addresses(self) -> set[int]:
        return {array.block.address for array in self._held}

    def _capture(self, capture: Capture, work: Callable[[], T], placed: Mapping[int, int]) -> T:
        memory = self._gpu.memory
        unshared = min(_MOST_BYTES_UNSHARED, int(_SHARE_OF_THE_LIMIT * memory.limit))
        lender = _Lender(self, placed, unshared)
        memory.collect()
        try:
            with memory.lending(lender), capture.running():
                result = work()
                memory.collect()
        except BaseException:
            self._call_in(lender)
            raise
        if self._call_in(lender):
            raise NotCapturable("an algorithm keeps memory from one call to the next")
        return result

    def _call_in(self, lender: _Lender) -> bool:
        """Take back what is still lent, in which nothing was ever computed, from its keepers."""
        self._gpu.memory.collect()
        kept = [block for block in lender.lent.values() if block.kind != "freed"]
        if any(block.kind != "matrix" for block in kept):
            self._gpu.plans.clear_but(self)
        for block in kept:
            if block.kind != "freed":
                self._gpu.memory.free(block)
        return bool(kept)

    def _take(self, length: int) -> DeviceArray:
        settings, size = self._gpu.settings, rounded(length)
        for setting, asked in (("eager_above", size), ("cache_limit", self._bytes + size)):
            if (most := getattr(settings, setting)) is not None and asked > most:
                raise NotCapturable(f"a graph would keep {bytes_text(asked)}, over gpu.{setting}")
        self._held.append(self._gpu.allocate(length, "workspace"))
        self._bytes += size
        return self._held[-1]


class _Lender:
    """Serves the allocations of one capture."""

    def __init__(self, arena: GraphMemory, placed: Mapping[int, int], unshared: int) -> None:
        self._arena, self._placed, self._unshared = arena, placed, unshared
        self.lent: dict[int, Block] = {}
        #: The number of each allocation so far, by its serial.
        self.numbers: dict[int, int] = {}
        self._taken: defaultdict[int, int] = defaultdict(int)
        self._returned: defaultdict[int, deque[int]] = defaultdict(deque)

    def lend(self, block: Block) -> int:
        number = self.numbers[block.serial] = len(self.numbers)
        self.lent[block.serial], size = block, block.size
        if number in self._placed:
            return self._placed[number]
        if size > self._unshared and self._returned[size]:
            return self._returned[size].popleft()
        address = self._arena.arena_block(size, self._taken[size])
        self._unshared -= size
        self._taken[size] += 1
        return address

    def take_back(self, block: Block, address: int) -> None:
        if (
            self.lent.pop(block.serial, None) is not None
            and self.numbers[block.serial] not in self._placed
        ):
            self._returned[block.size].append(address)
