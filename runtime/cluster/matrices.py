"""Matrices that live on the workers. Importing this does not import Dask."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from ...instructions.values import Matrix
from ...lang.types import Shape

_BYTES_OF_NON_ZERO = 12


class Layout(NamedTuple):
    """How rows are cut into blocks, none of them empty."""

    #: The first row of each block from 0, and then the number of rows.
    edges: tuple[int, ...]
    #: Each block's lane, which stands for the worker that holds it.
    lanes: tuple[int, ...]

    @classmethod
    def of(cls, heights: Sequence[int], lanes: Sequence[int]) -> Layout:
        return cls((0, *accumulate(heights)), tuple(lanes))

    @property
    def rows(self) -> int:
        return self.edges[-1]

    @property
    def spans(self) -> list[tuple[int, int]]:
        return list(pairwise(self.edges))

    @property
    def heights(self) -> list[int]:
        return [bottom - top for top, bottom in self.spans]

    def only(self, blocks: Sequence[int]) -> Layout:
        heights = self.heights
        return Layout.of([heights[at] for at in blocks], [self.lanes[at] for at in blocks])

    def overlaps(self, top: int, bottom: int) -> Iterator[tuple[int, int, int]]:
        """Each block that has some of these rows, with their start and end within it."""
        edges = self.edges
        for block in range(bisect_right(edges, top) - 1, bisect_left(edges, bottom)):
            first = edges[block]
            yield block, max(top, first) - first, min(bottom, edges[block + 1]) - first


class Lineage(NamedTuple):
    """What Dask must remember to compute a matrix's blocks again."""

    #: The longest chain of operations.
    depth: int = 0
    #: The saved matrices at which chains start. Each stays on disk while it is referred to.
    checkpoints: frozenset[object] = frozenset()


class Partitioned:
    """A matrix in blocks of rows, each dense or sparse, which are released with this object."""

    def __init__(
        self, layout: Layout, cols: int, blocks: Sequence[Any], nbytes: int, lineage: Lineage
    ) -> None:
        self.shape: Shape = layout.rows, cols
        self.layout, self.blocks, self.nbytes, self.lineage = layout, blocks, nbytes, lineage
        #: Its blocks as they were last cut for another layout.
        self.recut: tuple[Layout, Sequence[Any]] | None = None
        self.uses = 0
        #: Of a small one, the driver's copy.
        self.local_copy: Matrix | None = None
        if nbytes < 2 * layout.rows * cols:
            #: Only a sparse matrix has this. It is an estimate, for choosing between plans.
            self.nnz = nbytes // _BYTES_OF_NON_ZERO


class Turned:
    """The transpose of a partitioned matrix, which shares its blocks."""

    def __init__(self, original: Partitioned) -> None:
        self.original = original
        self.shape: Shape = original.shape[1], original.shape[0]


ON_CLUSTER = frozenset([Partitioned, Turned])
