"""The pieces in which device memory is handed out.

Note [Blocks are whole]. Each block is one allocation of the driver, rounded up by at most an
eighth, and is reused only for requests of the same rounded size. Nothing is split, so a small
array never holds a large block, and any kept block can go back to the driver.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

_FINEST_STEP, _COARSEST_STEP = 512, 2 * 2**20


class Block(weakref.ref[Any]):
    """One allocation, from its request to its release. `address` is 0 if evicted or freed."""

    __slots__ = (
        "address", "host", "kind", "last_use", "length", "let_go", "serial", "size", "uses",
        "version",
    )  # fmt: skip

    address: int
    #: The bytes asked for, and the bytes taken.
    length: int
    size: int
    #: One of `MEMORY_KINDS`, "foreign" for memory that is not ours, or "freed".
    kind: str
    serial: int
    last_use: int
    uses: int
    #: Counts the writes in place.
    version: int
    #: The contents on the host, if they are there and up to date.
    host: NDArray[np.uint8] | None
    #: Set by a cache that holds the array: it lets go, so that eviction may need no transfer.
    let_go: Callable[[], object] | None


class Lender(Protocol):
    """Serves allocations from memory that it has, while a graph is captured."""

    #: The number of each allocation that it has served, by its serial.
    numbers: dict[int, int]

    def lend(self, block: Block) -> int: ...
    def take_back(self, block: Block, address: int) -> None: ...


# Each policy ranks the candidates, given the bytes that are missing. The lowest goes first.
EVICTION_RANKS: dict[str, Callable[[Block, int], tuple[int, int]]] = {
    "lru": lambda block, missing: (block.last_use, block.serial),
    "mru": lambda block, missing: (-block.last_use, -block.serial),
    "lfu": lambda block, missing: (block.uses, block.last_use),
    "min_evict": lambda block, missing: (block.size < missing, abs(block.size - missing)),
}


@functools.lru_cache(maxsize=4096)
def rounded(length: int) -> int:
    """See Note [Blocks are whole]."""
    step = min(max(_FINEST_STEP, 1 << max(length.bit_length() - 4, 0)), _COARSEST_STEP)
    return max(-(-length // step), 1) * step
