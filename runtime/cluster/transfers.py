"""Which matrices live on the workers, in what blocks, and their ways there and back."""

from __future__ import annotations

import hashlib
import math
import weakref
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import psutil

from ...gpu.sizes import bytes_text
from ...instructions.host_memory import available_bytes
from ...instructions.random.blocks import BLOCK
from ...instructions.sparsity import csr, dense, scipy_sparse, settle
from ...instructions.values import Matrix, is_sparse
from ...lang.errors import Fault
from ...lang.types import size_text
from .connection import Cluster, Future
from .matrices import Layout, Partitioned, Turned

_SHARE_OF_DRIVER = 8
_LARGEST_BLOCK = 128 * 2**20
# A task holds several blocks, and Dask spills only between tasks.
_BLOCKS_IN_MEMORY = 24


def size_of(X: Any) -> int:
    """The bytes of a matrix in any form, and 0 for any other value."""
    if is_sparse(X):
        return int(X.data.nbytes + X.indices.nbytes + X.indptr.nbytes)
    return int(getattr(X.original if type(X) is Turned else X, "nbytes", 0))


def stacked(parts: Sequence[Matrix]) -> Matrix:
    """A new matrix of these, one above the other."""
    if not any(map(is_sparse, parts)):
        return np.concatenate(parts)
    return settle(scipy_sparse().vstack(list(map(csr, parts)), format="csr"))


class _Sent(NamedTuple):
    watcher: weakref.ref[Any]
    digest: bytes
    #: By layout, or under None for the whole.
    futures: dict[Layout | None, list[Future]]


class Transfers:
    def __init__(self, cluster: Cluster, partition_above: int | None) -> None:
        self.cluster = cluster
        if partition_above is None:
            partition_above = _memory_of_driver() // _SHARE_OF_DRIVER
        self.partition_above = partition_above
        self._sent: dict[int, _Sent] = {}

    def is_large(self, rows: int, nbytes: float) -> bool:
        return rows > 1 and nbytes > self.partition_above

    @property
    def block_bytes(self) -> int:
        return min(self.cluster.least_memory // _BLOCKS_IN_MEMORY or _LARGEST_BLOCK, _LARGEST_BLOCK)

    def layout_for(self, rows: int, nbytes: float, multiple: int = 1) -> Layout:
        """Blocks of one height, a `multiple`, and as many for each of the cluster's threads."""
        self.cluster.refresh()
        threads, lanes = sum(self.cluster.workers.values()), self.cluster.lanes
        count = threads * max(1, math.ceil(nbytes / self.block_bytes / threads))
        height = -(-rows // count)
        # Random numbers and the format binary come in bands of this height.
        if multiple == 1 and height >= 4 * BLOCK:
            multiple = BLOCK
        tops = range(0, rows, height + -height % multiple)
        return Layout((*tops, rows), tuple(at * lanes // len(tops) for at in range(len(tops))))

    def send(self, X: Matrix, layout: Layout | None) -> list[Future]:
        """A matrix of the driver's in blocks, or whole. While it lives unchanged, it goes once."""
        key, digest, sent = id(X), _digest(X), self._sent
        known = sent.get(key)
        if known is None or known.watcher() is not X or known.digest != digest:
            known = sent[key] = _Sent(weakref.ref(X, lambda _: sent.pop(key, None)), digest, {})
        futures = known.futures.get(layout)
        if futures is None:
            futures = self.cluster.send([X]) if layout is None else self.send_once(X, layout)
            for other in list(filter(None, known.futures)) if layout else ():
                known.futures.pop(other, None)
            known.futures[layout] = futures
        return futures

    def send_once(self, X: Matrix, layout: Layout) -> list[Future]:
        futures: list[Future] = []
        for run in _runs(layout, size_of(X), self.block_bytes):
            self.cluster.wait(futures[-1:])  # or copies of all blocks would queue up here
            parts = [settle(X[top:bottom]) for top, bottom in layout.spans[run]]
            futures += self.cluster.send(parts, layout.lanes[run])
        return futures

    def fits(self, nbytes: int) -> bool:
        """Whether the driver has room for so much, and for what is then made of it."""
        return nbytes <= self.partition_above // 2 or 2 * nbytes <= _free_memory()

    def collect(self, X: Partitioned, purpose: str) -> Matrix:
        """A new matrix on the driver with the same cells."""
        if not self.fits(X.nbytes):
            raise Fault(
                f"{purpose} needs all of a partitioned {size_text(X.shape)} matrix on the driver, "
                f"but it takes {bytes_text(X.nbytes)}, and {bytes_text(_free_memory())} is free",
                "a matrix is collected only if it leaves half of the free memory",
            )
        blocks, runs = X.blocks, _runs(X.layout, X.nbytes, self.block_bytes)
        if len(runs) == 1 or X.nbytes < X.shape[0] * X.shape[1] * 4:
            return stacked([part for run in runs for part in self.cluster.fetch(blocks[run])])
        whole = None
        for run in runs:
            for span, part in zip(
                X.layout.spans[run], self.cluster.fetch(blocks[run]), strict=True
            ):
                whole = np.empty(X.shape, part.dtype) if whole is None else whole
                whole[slice(*span)] = dense(part)
        return whole


def _runs(layout: Layout, nbytes: int, most_bytes: int) -> list[slice]:
    """Runs of blocks that are small enough to travel at once."""
    count = len(layout.lanes)
    step = max(1, most_bytes * count // max(1, nbytes))
    return [slice(*ends) for ends in pairwise([*range(0, count, step), count])]


def _digest(X: Matrix) -> bytes:
    """Cheaper than sending, and it sees a write in place whatever made that."""
    digest = hashlib.sha1(usedforsecurity=False)
    for array in (X.data, X.indices, X.indptr) if is_sparse(X) else (X,):
        digest.update(array.ravel("K"))
    return digest.digest()


def _free_memory() -> int:
    free = available_bytes()
    return int(psutil.virtual_memory().available) if free is None else free


def _memory_of_driver() -> int:
    from distributed.system import MEMORY_LIMIT  # which heeds a container's limit

    return int(MEMORY_LIMIT)
