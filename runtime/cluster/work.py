"""One operation on the cluster: its operands as blocks, a task for each block, and its result."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from ...instructions.values import Matrix, kind_of
from ...lang.types import Kind
from ..session import RunSession
from . import checkpoints
from .blocks import Filling, folded, item, joined
from .connection import Future
from .matrices import ON_CLUSTER, Layout, Lineage, Partitioned, Turned
from .transfers import Transfers, size_of

_PARTS_IN_A_FOLD = 8


class Rows(NamedTuple):
    """An argument of which each task gets its block's rows."""

    matrix: Any


class Each(NamedTuple):
    """An argument that has a value, or a future, for each task."""

    values: Sequence[Any]


def largest_partitioned(values: Iterable[Any]) -> Partitioned | None:
    """The operand that stays where it is, while the others are cut to match."""
    return max((X for X in values if type(X) is Partitioned), key=size_of, default=None)


class Work:
    def __init__(self, session: RunSession, transfers: Transfers, name: str) -> None:
        self.session, self.transfers, self.cluster = session, transfers, transfers.cluster
        self.name = name
        self._read: list[Lineage] = []

    def dense_bytes(self, rows: int, cols: int) -> int:
        return rows * cols * self.session.dtype.itemsize

    def local(self, X: Matrix) -> Matrix:
        """Any matrix in the driver's memory, where it is not to be written."""
        if type(X) is Turned:
            return self._on_host(self.session.call("t", self.local(X.original)))
        if type(X) is not Partitioned:
            return self._on_host(X)
        if X.local_copy is not None:
            return X.local_copy
        whole = self.transfers.collect(X, self.name)
        if X.nbytes <= self.transfers.partition_above:
            X.local_copy = whole
        return whole

    def _on_host(self, X: Matrix) -> Matrix:
        placement = self.session.engine.placement
        return X if placement is None else placement.to_host(X)

    def blocks(self, X: Partitioned) -> Sequence[Future]:
        checkpoints.before_use(X, self.transfers)
        self._read.append(X.lineage)
        return X.blocks

    def rows(self, X: Matrix, layout: Layout) -> Sequence[Future]:
        """The blocks of any matrix in this layout."""
        if type(X) is not Partitioned:
            return self.transfers.send(self.local(X), layout)
        blocks, recut = self.blocks(X), X.recut
        if X.layout.edges == layout.edges:
            return blocks
        if recut is None or recut[0] != layout:
            X.recut = recut = layout, self._cut(X, blocks, layout)
        return recut[1]

    def _cut(self, X: Partitioned, blocks: Sequence[Future], layout: Layout) -> list[Future]:
        calls = []
        for top, bottom in layout.spans:
            overlaps = list(X.layout.overlaps(top, bottom))
            calls.append([[blocks[at] for at, *_ in overlaps], [span for _, *span in overlaps]])
        return self.cluster.submit("cut", joined, calls, layout.lanes)

    def each(
        self, function: Callable[..., Any], layout: Layout, *arguments: Any, urgent: bool = False
    ) -> list[Future]:
        """Start `function(session, *arguments)` for each block. A bare matrix goes whole."""
        constants, columns = {}, []
        for place, argument in enumerate(arguments):
            if type(argument) is Rows:
                columns.append(self.rows(argument.matrix, layout))
            elif type(argument) is Each:
                columns.append(argument.values)
            elif hasattr(argument, "shape") and kind_of(argument) == Kind.MATRIX:
                columns.append(self.transfers.send(self.local(argument), None) * len(layout.lanes))
            else:
                constants[place] = argument
        calls = list(zip(*columns, strict=True))
        filling = Filling(function, constants)
        return self.cluster.submit(self.name, filling, calls, layout.lanes, urgent=urgent)

    def items(self, layout: Layout, tuples: Sequence[Future], place: int) -> list[Future]:
        return self.each(item, layout, Each(tuples), place, urgent=True)

    def matrix(self, layout: Layout, cols: int, blocks: Sequence[Future]) -> Partitioned:
        """Waits for the blocks, so that a failure is that of this line."""
        self.cluster.wait(blocks)
        nbytes = sum(self.cluster.sizes(blocks)) if cols > 1 else self.dense_bytes(layout.rows, 1)
        depth = 1 + max((each.depth for each in self._read), default=0)
        saved = frozenset().union(*(each.checkpoints for each in self._read))
        return Partitioned(layout, cols, blocks, nbytes, Lineage(depth, saved))

    def partitioned(self, X: Matrix) -> Partitioned:
        if type(X) is Partitioned:
            return X
        X = self.local(X)
        layout = self.transfers.layout_for(X.shape[0], size_of(X))
        return self.matrix(layout, X.shape[1], self.transfers.send_once(X, layout))

    def by_size(self, X: Matrix) -> Matrix:
        """A matrix that has rows of its own, on the side where its size puts it."""
        if self.transfers.is_large(X.shape[0], size_of(X)):
            return self.partitioned(X)
        return self.transfers.collect(X, self.name) if type(X) in ON_CLUSTER else X

    def fold(self, combine: Callable[..., Any], layout: Layout, parts: Sequence[Future]) -> Any:
        """The blocks' results, joined by `combine(session, earlier, later)`.

        The order depends on the layout alone, and each lane sends the driver one result.
        """
        level = sorted(zip(layout.lanes, parts, strict=True), key=lambda each: each[0])
        del parts
        while len(level) > len(set(layout.lanes)):
            runs = []
            for lane, members in groupby(level, lambda each: each[0]):
                futures = [future for _, future in members]
                starts = range(0, len(futures), _PARTS_IN_A_FOLD)
                runs += [(lane, [futures[at : at + _PARTS_IN_A_FOLD]]) for at in starts]
            lanes, calls = zip(*runs, strict=True)
            fold = Filling(folded, {0: combine})
            started = self.cluster.submit("combine", fold, calls, lanes, urgent=True)
            level = list(zip(lanes, started, strict=True))
            del runs, calls, futures
        results = self.cluster.fetch([future for _, future in level])
        return _own(folded(self.session, combine, results))


def _own(result: Any) -> Any:
    """What came over the network may be read-only, or out of alignment."""
    if type(result) is tuple:
        return tuple(map(_own, result))
    return np.require(result, None, ["O", "A", "W"]) if type(result) is np.ndarray else result
