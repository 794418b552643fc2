"""An array in device memory."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from .errors import GPUError

if TYPE_CHECKING:
    from .blocks import Block
    from .memory import MemoryManager

# NumPy has no such type, so its bits travel under this one.
BFLOAT16 = np.dtype([("bfloat16", "u2")])


class DeviceArray:
    """Packed cells, by rows; or, if `transposed`, a matrix that is stored by columns.

    The memory goes back when the array and its views have died, at `free()`, or at the end of
    a `with` statement. `base` is what a view keeps alive.
    """

    __slots__ = (
        "__weakref__", "base", "block", "dtype", "memory", "offset", "shape", "size", "transposed",
    )  # fmt: skip

    block: Block

    def __init__(self, memory: MemoryManager, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.memory = memory
        self.shape = shape
        self.size = math.prod(shape)
        self.dtype = dtype
        self.base: object = None
        self.offset = 0
        self.transposed = False

    @property
    def address(self) -> int:
        """Where the cells are. Asking brings them back if they were evicted, and pins them."""
        block = self.block
        block.last_use = self.memory.clock
        block.uses += 1
        return (block.address or self.memory.restore(block)) + self.offset

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def strides(self) -> tuple[int, int]:
        """The cells from one row of a matrix to the next, and from one column to the next."""
        return (1, self.shape[0]) if self.transposed else (self.shape[1], 1)

    @property
    def stamp(self) -> tuple[object, ...]:
        """Equal for two arrays, or at two times, only if the cells are equal. It keeps nothing."""
        return self.block.serial, self.block.version, self.offset, self.shape, self.transposed

    @property
    def freed(self) -> bool:
        return self.block.kind == "freed"

    @property
    def T(self) -> DeviceArray:
        rows, cols = self.shape
        view = self._view((cols, rows), self.dtype, 0)
        view.transposed = not self.transposed and rows > 1 and cols > 1
        return view

    def view(
        self, shape: tuple[int, ...], start: int = 0, dtype: np.dtype[Any] | None = None
    ) -> DeviceArray:
        """The stored cells from number `start` on, as an array of another shape or type."""
        view = self._view(shape, self.dtype if dtype is None else dtype, start)
        if start < 0 or view.offset + view.nbytes > self.offset + self.nbytes:
            raise GPUError(f"a view of {shape} from cell {start} does not fit in {self.shape}")
        return view

    def written(self) -> None:
        """Note that the cells were changed in place, after others may have read them."""
        block = self.block
        block.last_use = self.memory.clock  # an eviction before the write would leave a stale copy
        if not block.address:
            self.memory.restore(block)
        block.version += 1
        block.host = None

    def to_host(self, *, keep: bool = False) -> NDArray[Any]:
        """The cells in a NumPy array. With `keep`, it is shared with later calls: do not write."""
        block = self.block
        if keep and block.host is None:
            block.host = self.memory.download(self.address - self.offset, block.length)
        if block.host is not None and (keep or not block.address):
            cells = block.host[self.offset : self.offset + self.nbytes]
            cells = cells if keep else cells.copy()
        else:
            cells = self.memory.download(self.address, self.nbytes)
        return cells.view(self.dtype).reshape(self.shape, order="F" if self.transposed else "C")

    def free(self) -> None:
        """Release the memory now, under the policy for its kind. Freeing twice raises."""
        self.memory.free(self.block)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if not self.freed:  # the end of a scope or of the context may have come first
            self.free()

    def __repr__(self) -> str:
        return f"<DeviceArray {'x'.join(map(str, self.shape))} {self.dtype} {self.block.kind}>"

    def _view(self, shape: tuple[int, ...], dtype: np.dtype[Any], start: int) -> DeviceArray:
        view = DeviceArray(self.memory, shape, dtype)
        view.block = self.block
        view.base = self.block()
        view.offset = self.offset + start * self.dtype.itemsize
        return view
