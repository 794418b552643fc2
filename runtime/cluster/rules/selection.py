"""Choosing, replacing and stacking rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....instructions.builtins.binding import matrices_in
from ....instructions.builtins.ordering import margin_axis
from ....instructions.registry import Builtin
from ....instructions.selection import Index, select, selected_shape
from ....instructions.session import Session
from ....instructions.sparsity import dense, settle
from ....instructions.values import Dense, ListValue, Matrix
from ..blocks import run_builtin
from ..connection import Future
from ..matrices import ON_CLUSTER, Layout, Partitioned, Turned
from ..transfers import size_of, stacked
from ..work import Each, Rows, Work
from . import rule
from .aggregates import plus

# Stacking in a loop would else leave ever more blocks, each of a few rows.
_MOST_BLOCKS_FOR_ONE = 4
_ROWS_PRINTED = 100


def _is_large(work: Work, X: Matrix) -> bool:
    return type(X) is Partitioned and X.nbytes > work.transfers.partition_above


def _on_driver(work: Work, index: Index) -> Index:
    return work.local(index) if hasattr(index, "shape") else index


def _band(X: Partitioned, rows: slice) -> tuple[list[int], Layout, list[tuple[int, int]]]:
    """The blocks that hold some rows, the layout of those, and the index of them in each block."""
    overlaps = list(X.layout.overlaps(rows.start, rows.stop))
    places = [place for place, _, _ in overlaps]
    heights = [bottom - top for _, top, bottom in overlaps]
    layout = Layout.of(heights, [X.layout.lanes[place] for place in places])
    return places, layout, [(top + 1, bottom) for _, top, bottom in overlaps]


@rule("[](matrix")
def part(work: Work, record: Builtin, X: Matrix, rows: Index, cols: Index) -> Matrix:
    if type(X) not in ON_CLUSTER:
        return NotImplemented
    rows, cols = _on_driver(work, rows), _on_driver(work, cols)
    chosen, _ = select(rows, X.shape[0], "row"), select(cols, X.shape[1], "column")
    if type(X) is Turned:
        turned = part(work, record, X.original, cols, rows)
        return turned if turned is NotImplemented else work.session.call("t", turned)
    height, width = selected_shape(X, rows, cols)
    keeps_rows = isinstance(chosen, slice) and height == X.shape[0]
    if not height * width:
        return np.zeros((height, width), work.session.dtype)
    if not keeps_rows and not _is_large(work, X):
        return NotImplemented
    if not isinstance(chosen, slice):
        return work.by_size(_gathered(work, record, X, chosen, cols, width))
    layout, made = _sliced(work, record, X, chosen, cols, width)
    nbytes = X.nbytes * (height * width) / (X.shape[0] * X.shape[1])
    if keeps_rows or work.transfers.is_large(height, nbytes):
        return work.matrix(layout, width, made)
    return stacked(work.cluster.fetch(made))


def _sliced(
    work: Work, record: Builtin, X: Partitioned, rows: slice, cols: Index, width: int
) -> tuple[Layout, list[Future]]:
    """A block that is wanted whole is shared."""
    places, layout, indices = _band(X, rows)
    blocks, heights = work.blocks(X), X.layout.heights
    made = [blocks[place] for place in places]
    has_all_cols = width == X.shape[1] and not hasattr(cols, "shape")
    is_whole = [has_all_cols and indices[at] == (1, heights[p]) for at, p in enumerate(places)]
    cut = [at for at in range(len(places)) if not is_whole[at]]
    arguments = Each([made[at] for at in cut]), Each([indices[at] for at in cut]), cols
    parts = work.each(run_builtin, layout.only(cut), record.declaration, *arguments)
    for at, block in zip(cut, parts, strict=True):
        made[at] = block
    return layout, made


def _gathered(
    work: Work, record: Builtin, X: Partitioned, rows: Dense, cols: Index, width: int
) -> Partitioned:
    """Each new block is made of one piece from each of the blocks that have some of its rows."""
    layout = work.transfers.layout_for(len(rows), X.nbytes * len(rows) / X.shape[0])
    blocks, pieces, orders = work.blocks(X), [], []
    for top, bottom in layout.spans:
        homes = np.searchsorted(X.layout.edges, rows[top:bottom], side="right") - 1
        order = np.argsort(homes, kind="stable")
        places, starts = np.unique(homes[order], return_index=True)
        within = (rows[top:bottom] - np.take(X.layout.edges, homes) + 1.0)[order, None]
        indices = np.split(within, starts[1:])
        sources = Layout.of([len(each) for each in indices], [X.layout.lanes[p] for p in places])
        sent = Each(work.cluster.send(indices, sources.lanes))
        held = Each([blocks[place] for place in places])
        pieces.append(work.each(run_builtin, sources, record.declaration, held, sent, cols))
        orders.append(np.argsort(order))
    sent = Each(work.cluster.send(orders, layout.lanes))
    made = work.each(_in_order, layout, Each(pieces), sent, urgent=True)
    del pieces
    return work.matrix(layout, width, made)


def _in_order(session: Session, pieces: list[Matrix], order: Dense) -> Matrix:
    return settle(stacked(pieces)[order])


@rule("[]=(matrix")
def assign(
    work: Work, record: Builtin, X: Matrix, value: Any, owned: bool, rows: Index, cols: Index
) -> Matrix:
    if type(X) is not Partitioned or hasattr(rows, "shape"):
        return NotImplemented
    band = select(rows, X.shape[0], "row")
    assert isinstance(band, slice)
    if not _is_large(work, X) and band.stop - band.start < X.shape[0]:
        return NotImplemented
    places, layout, indices = _band(X, band)
    blocks = list(work.blocks(X))
    given = value if type(value) is float else Rows(value)
    arguments = Each([blocks[place] for place in places]), given, False, Each(indices), cols
    made = work.each(run_builtin, layout, record.declaration, *arguments)
    for place, block in zip(places, made, strict=True):
        blocks[place] = block
    return work.matrix(X.layout, X.shape[1], blocks)


@rule("rbind(matrix")
def one_above_another(work: Work, record: Builtin, *given: Matrix) -> Matrix:
    rows, cols, nbytes = sum(X.shape[0] for X in given), given[0].shape[1], sum(map(size_of, given))
    if not work.transfers.is_large(rows, nbytes):
        return NotImplemented
    parts = [work.partitioned(X) for X in given if X.shape[0]]
    heights = [height for X in parts for height in X.layout.heights]
    layout = Layout.of(heights, [lane for X in parts for lane in X.layout.lanes])
    whole = work.matrix(layout, cols, [block for X in parts for block in work.blocks(X)])
    best = work.transfers.layout_for(rows, nbytes)
    if len(heights) <= _MOST_BLOCKS_FOR_ONE * len(best.lanes):
        return whole
    return work.matrix(best, cols, work.rows(whole, best))


@rule("rbind(list", "cbind(list")
def bind_list(work: Work, record: Builtin, parts: ListValue) -> Matrix:
    return work.session.call(record.name, *matrices_in(parts, int(record.name == "cbind")))


@rule("removeEmpty(matrix")
def remove_empty(
    work: Work, record: Builtin, X: Matrix, margin: str, chosen: Matrix | None, empty_return: bool
) -> Matrix:
    if not _is_large(work, X):
        return NotImplemented
    call, layout, (rows, cols) = work.session.call, X.layout, X.shape
    if margin_axis(margin):
        if chosen is None:
            chosen = work.fold(plus, layout, work.each(_non_zeros, layout, "colSums", Rows(X)))
        kept = np.flatnonzero(dense(work.local(chosen)) != 0)[:, None] + 1.0
        if not len(kept):
            return call("matrix", 0.0, rows, int(empty_return))
        return X if len(kept) == cols else call("[]", X, (None, None), kept)
    if chosen is None:
        marks = work.each(_non_zeros, layout, "rowSums", Rows(X))
    else:
        marks = list(work.rows(chosen if chosen.shape[1] == 1 else call("t", chosen), layout))
    counts = work.cluster.fetch(work.each(_count, layout, Each(marks)))
    places = [place for place, count in enumerate(counts) if count]
    if not places:
        return call("matrix", 0.0, int(empty_return), cols)
    left = Layout.of([counts[place] for place in places], [layout.lanes[place] for place in places])
    held, marked = (Each([each[place] for place in places]) for each in (work.blocks(X), marks))
    made = work.each(run_builtin, left, record.declaration, held, margin, marked, False)
    return work.by_size(work.matrix(left, cols, made))


def _non_zeros(session: Session, sums: str, X: Matrix) -> Dense:
    return session.call(sums, session.call("!=", X, 0.0))


def _count(session: Session, marks: Matrix) -> int:
    return int(np.count_nonzero(dense(marks)))


@rule("toString(", "print(any value)")
def top_as_text(work: Work, record: Builtin, X: Any, rows: int = _ROWS_PRINTED, *rest: Any) -> Any:
    """Only the rows that are shown come to the driver."""
    if type(X) is not Partitioned or not 0 < rows < X.shape[0]:
        return NotImplemented
    top = work.local(work.session.call("[]", X, (1, rows)))
    return run_builtin(work.session, record.declaration, top, *([rows, *rest] if rest else []))
