"""The memory manager, which serves every allocation on the device.

Note [Pinning]. Work is cut into operations by `next_operation`. A block whose address was taken
in the current operation is pinned: nobody can hold an address that eviction has made stale.

Note [Dropping]. A block is a weak reference to the array that owns it, and its callback is a
deque's `append`. So no Python code runs when an array dies: nothing re-enters the manager, from
another thread or from the collector, and no Ctrl-C is lost in a finalizer. The manager takes
dropped blocks in before it does anything else.
"""

from __future__ import annotations

import bisect
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .blocks import EVICTION_RANKS, Block, Lender, rounded
from .errors import OutOfDeviceMemory, UseAfterFree
from .settings import MEMORY_KINDS, GPUSettings
from .sizes import bytes_text

if TYPE_CHECKING:
    from .nvidia.driver import Driver

# The other kinds are addressed by descriptors or by CuPy, so they cannot move.
MOVABLE_KINDS = ("matrix", "reserve")

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class MemoryFigures:
    """A context's device memory in bytes, and counts of what was done with it."""

    live: int
    kept: int
    evicted: int
    peak: int
    limit: int
    allocations: int
    reuses: int
    eager_frees: int
    lazy_frees: int
    evictions: int


class MemoryManager:
    """Hands out blocks, keeps freed ones for reuse, and makes room under pressure.

    `drop_plan` closes one cached plan that is not in use, and says whether there was one.
    """

    def __init__(
        self, driver: Driver, settings: GPUSettings, drop_plan: Callable[[], bool]
    ) -> None:
        self._driver = driver
        self._drop_plan = drop_plan
        self._rank = EVICTION_RANKS[settings.eviction]
        total = driver.memory_info()[1]
        limit = total if settings.memory_limit is None else settings.memory_limit
        self.limit = min(int(limit * total) if isinstance(limit, float) else limit, total)
        self._cache_limit = total if settings.cache_limit is None else settings.cache_limit
        largest = total if settings.eager_above is None else settings.eager_above
        self._largest_kept = {
            kind: min(largest, self._cache_limit) * (settings.free_policy(kind) == "lazy")
            for kind in MEMORY_KINDS
        }
        self._live: dict[int, Block] = {}
        #: The size of all that the driver has given us, by address.
        self._held: dict[int, int] = {}
        #: The addresses of kept blocks, by size.
        self._kept: defaultdict[int, list[int]] = defaultdict(list)
        #: See Note [Dropping].
        self.dropped: deque[Block] = deque()
        self._on_drop = self.dropped.append
        self._held_bytes = self._kept_bytes = self._peak_bytes = 0
        self._reuses = self._lazy_frees = 0
        self.counts: Counter[str] = Counter()
        self.clock = 0
        self.serial = 0
        self.lender: Lender | None = None
        self._lends = False
        self._unsent: list[tuple[int, NDArray[np.uint8]]] = []
        self._starts: list[int] | None = None
        self._closed = False

    def next_operation(self) -> None:
        """Unpin every block. See Note [Pinning]."""
        self.clock += 1
        if self.dropped:
            self.collect()

    def allocate(self, owner: object, length: int, kind: str) -> Block:
        """A block that is released by `free`, by the end of its scope, or when `owner` dies.

        One of the kind "foreign" gets no memory: the caller sets an address that is not ours.
        """
        block = Block(owner, self._on_drop)
        block.serial = self.serial = self.serial + 1
        block.length = length
        block.size = size = rounded(length)
        block.kind = kind
        block.last_use = self.clock
        block.address = block.uses = block.version = 0
        block.host = block.let_go = None
        if kind not in self._largest_kept:
            if kind == "foreign":
                return block
            raise ValueError(f"memory is for one of {', '.join(MEMORY_KINDS)}, not for {kind!r}")
        if self._lends:
            block.address = self._borrow(block)
            return block
        if addresses := self._kept.get(size):
            self._kept_bytes -= size
            self._reuses += 1
            block.address = addresses.pop()
        else:
            block.address = self._take(size)
        self._live[block.serial] = block
        return block

    def free(self, block: Block) -> None:
        if block.kind == "freed":
            raise UseAfterFree("this device memory was freed already")
        address, kind, size = block.address, block.kind, block.size
        block.address, block.kind, block.host, block.let_go = 0, "freed", None, None
        if self._live.pop(block.serial, None) is None or not address:
            if self.lender is not None:
                self.lender.take_back(block, address)
            return
        if size > self._largest_kept[kind] and self.lender is None:
            self.counts["eager frees"] += 1
            self._give_back(address)
            return
        self._lazy_frees += 1
        self._kept_bytes += size
        self._kept[size].append(address)
        while self._kept_bytes > self._cache_limit and self.lender is None:
            self._drop_kept_block()

    def collect(self) -> None:
        """Release the blocks of arrays that have died."""
        dropped = self.dropped
        while dropped:
            block = dropped.popleft()
            if block.kind != "freed":
                self.free(block)

    @contextmanager
    def lending(self, lender: Lender) -> Iterator[None]:
        """Nothing goes back to the driver inside, because that would wait for the card.

        An evicted block that is asked for gets its address at once, and its contents at the end.
        """
        try:
            self.lender, self._lends = lender, True
            yield
        finally:
            self.lender, self._lends = None, False
            while self._unsent:
                self.upload(*self._unsent.pop())

    def allocation_of(self, address: int) -> int:
        """The start of the allocation that an address lies in, or -1 if that is not ours."""
        if self._starts is None:
            self._starts = sorted(self._held)
        place = bisect.bisect_right(self._starts, address)
        start = self._starts[place - 1] if place else 0
        return start if address < start + self._held.get(start, 0) else -1

    def blocks(self) -> list[Block]:
        """All that are live, evicted or not."""
        self.collect()
        return list(self._live.values())

    def restore(self, block: Block) -> int:
        """Bring an evicted block back, and give its new address."""
        if block.host is None:
            raise UseAfterFree("this device memory is used after it was freed")
        address = self._take(block.size)
        try:
            if self.lender is None:
                self.upload(address, block.host)
            else:
                self._unsent.append((address, block.host))
        except BaseException:
            self._give_back(address)
            raise
        block.address = address
        if block.kind == "reserve":  # cuDNN writes to it unannounced
            block.host = None
        return address

    def disown(self, block: Block) -> None:
        """Stop managing a resident block. Giving it back to the driver is now the caller's job."""
        del self._live[block.serial]
        self._held_bytes -= self._held.pop(block.address)
        self._starts = None
        block.kind = "foreign"

    def upload(self, address: int, contents: NDArray[Any]) -> None:
        self.counts["uploads"] += 1
        self.counts["bytes uploaded"] += contents.nbytes
        if contents.size:
            self._driver.upload(address, contents.ctypes.data, contents.nbytes)

    def download(self, address: int, length: int) -> NDArray[np.uint8]:
        contents = np.empty(length, np.uint8)
        self.counts["downloads"] += 1
        self.counts["bytes downloaded"] += length
        if length:
            self._driver.download(contents.ctypes.data, address, length)
        return contents

    def free_since(self, serial: int, kinds: Collection[str]) -> None:
        """Free the blocks of these kinds that were allocated after `self.serial` was `serial`."""
        self.collect()
        for block in list(self._live.values()):
            if block.serial > serial and block.kind in kinds:
                self.free(block)

    def trim(self) -> None:
        """Give all memory that no array has back to the driver.

        It counts afresh, and so also finds a block that Ctrl-C caught on its way between lists.
        """
        self.collect()
        self._kept.clear()
        self._kept_bytes, self._held_bytes = 0, sum(self._held.values())
        for address in self._held.keys() - {block.address for block in self._live.values()}:
            self._give_back(address)

    def retrying(self, acquire: Callable[[], T]) -> T:
        """For what takes device memory by itself, as a library's handle does."""
        try:
            return acquire()
        except OutOfDeviceMemory:
            if self.lender is not None:
                raise
            self.trim()
            return acquire()

    def obtainable(self) -> int:
        """The bytes that can be allocated without dropping a plan or evicting anything."""
        self.collect()
        return min(self.limit - self._held_bytes, self._driver.memory_info()[0]) + self._kept_bytes

    def figures(self) -> MemoryFigures:
        self.collect()
        return MemoryFigures(
            live=self._held_bytes - self._kept_bytes,
            kept=self._kept_bytes,
            evicted=sum(block.size for block in self._live.values() if not block.address),
            peak=self._peak_bytes,
            limit=self.limit,
            allocations=self.counts["allocations"],
            reuses=self._reuses,
            eager_frees=self.counts["eager frees"],
            lazy_frees=self._lazy_frees,
            evictions=self.counts["evictions"],
        )

    def close(self) -> None:
        self._closed = True
        self.free_since(0, MEMORY_KINDS)
        self.trim()

    def _borrow(self, block: Block) -> int:
        assert self.lender is not None
        self.collect()
        try:
            self._lends = False  # the lender may need more itself
            return self.lender.lend(block)
        finally:
            self._lends = True

    def _take(self, size: int) -> int:
        self.collect()
        while True:
            if addresses := self._kept.get(size):
                self._kept_bytes -= size
                self._reuses += 1
                return addresses.pop()
            if address := self._ask_driver(size):
                return address
            if size > self.limit or self.lender is not None or not self._make_room(size):
                raise self._out_of_memory(size)

    def _ask_driver(self, size: int) -> int:
        if self._closed:
            raise UseAfterFree("this GPUContext is closed")
        if self._held_bytes + size > self.limit:
            return 0
        try:
            address = self._driver.allocate(size)
        except OutOfDeviceMemory:
            return 0
        self._held[address], self._starts = size, None
        self.counts["allocations"] += 1
        self._held_bytes += size
        self._peak_bytes = max(self._peak_bytes, self._held_bytes)
        return address

    def _give_back(self, address: int) -> None:
        self._held_bytes -= self._held.pop(address)
        self._starts = None
        self._driver.free(address)

    def _make_room(self, size: int) -> bool:
        """Let the cheapest thing go that can. False if there is nothing."""
        if self._kept_bytes:
            self._drop_kept_block()
        elif not self._drop_plan():
            candidates = [block for block in self._resident() if not self._is_pinned(block)]
            if not candidates:
                return False
            missing = max(size - self.obtainable(), 1)
            self._evict(min(candidates, key=lambda block: self._rank(block, missing)))
        self.collect()
        return True

    def _drop_kept_block(self) -> None:
        """Give back one block of the size that was first kept longest ago."""
        size, addresses = next(iter(self._kept.items()))
        while not addresses:
            del self._kept[size]
            size, addresses = next(iter(self._kept.items()))
        self._kept_bytes -= size
        self._give_back(addresses.pop())

    def _evict(self, block: Block) -> None:
        if block.let_go is not None:
            block.let_go()
        if block.host is None and block() is not None:
            block.host = self.download(block.address, block.length)
        self.counts["evictions"] += 1
        address, block.address = block.address, 0
        self._give_back(address)

    def _resident(self) -> Iterator[Block]:
        return (block for block in self._live.values() if block.address)

    def _is_pinned(self, block: Block) -> bool:
        return block.last_use == self.clock or block.kind not in MOVABLE_KINDS

    def _out_of_memory(self, size: int) -> OutOfDeviceMemory:
        pinned = sum(block.size for block in self._resident() if self._is_pinned(block))
        figures = self.figures()
        at_limit = figures.live + size > self.limit
        free, total = self._driver.memory_info()
        return OutOfDeviceMemory(
            f"out of GPU memory: {bytes_text(size)} requested, with {bytes_text(figures.live)} "
            f"live, {bytes_text(figures.kept)} kept and {bytes_text(pinned)} pinned; the limit is "
            f"{bytes_text(self.limit)}, and the card has {bytes_text(free)} free",
            "raise gpu.memory_limit, or work on smaller pieces"
            if at_limit and self.limit < total
            else "one operation's operands and result must fit together: work on smaller pieces",
        )
