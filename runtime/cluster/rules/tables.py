"""`table`. A small one is the sum of the blocks' tables, and a tall one is made in blocks."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....instructions.allocation import checked_shape
from ....instructions.builtins.tables import largest_index
from ....instructions.registry import Builtin
from ....instructions.session import Session
from ....instructions.sparsity import dense
from ....instructions.values import Dense, Matrix
from ..work import Each, Work, largest_partitioned
from . import rule
from .aggregates import plus


@rule("table(")
def table(work: Work, record: Builtin, A: Matrix, B: Any, *rest: Any) -> Matrix:
    given = dict(zip((each.name for each in record.parameters[2:]), rest, strict=True))
    operands = A, B, given.get("weights", 1.0)
    lead = largest_partitioned(operands)
    if lead is None or any(getattr(X, "shape", A.shape) != A.shape for X in operands):
        return NotImplemented
    layout, count = lead.layout, len(lead.blocks)
    columns = [[X] * count if type(X) is float else work.rows(X, layout) for X in operands]
    triples = [list(each) for each in zip(*columns, strict=True)]
    ranges = np.array(work.cluster.fetch(work.each(_ranges, layout, Each(triples))))
    found = [ranges[:, axis][ranges[:, axis, 0] <= ranges[:, axis, 1]] for axis in (0, 1)]
    largest = largest_index(found[0], "first"), largest_index(found[1], "second")
    stated = given.get("odim1", -1), given.get("odim2", -1)
    rows, cols = checked_shape("table", *(largest if -1 in stated else stated))
    if not rows * cols:
        return np.zeros((rows, cols), work.session.dtype)
    nbytes = min(work.dense_bytes(rows, cols), 8 * rows + 12 * A.shape[0] * A.shape[1])
    if rows != layout.rows and not work.transfers.is_large(rows, nbytes):
        parts = work.each(_band, layout, Each([[each] for each in triples]), (0, rows), cols)
        return work.fold(plus, layout, parts)
    if rows != layout.rows:
        layout = work.transfers.layout_for(rows, nbytes)
    sources = [
        [triples[at] for at, (low, high) in enumerate(ranges[:, 0]) if low < end + 1 and top < high]
        for top, end in layout.spans
    ]
    return work.matrix(
        layout, cols, work.each(_band, layout, Each(sources), Each(layout.spans), cols)
    )


def _known_cells(triple: list[Any]) -> Dense:
    """The rows, columns and weights, each as one line, where none of them is NaN."""
    cells = np.array(np.broadcast_arrays(*(np.ravel(dense(each)) for each in triple)))
    is_known = ~np.isnan(cells).any(axis=0)
    return cells if is_known.all() else cells[:, is_known]


def _ranges(session: Session, triple: list[Any]) -> list[list[float]]:
    return [
        [float(line.min(initial=np.inf)), float(line.max(initial=-np.inf))]
        for line in _known_cells(triple)[:2]
    ]


def _band(session: Session, triples: list[list[Any]], span: tuple[int, int], cols: int) -> Matrix:
    top, bottom = span
    cells = np.concatenate([np.empty((3, 0)), *map(_known_cells, triples)], axis=1)
    cells[0] = np.floor(cells[0]) - top
    row, col, weights = cells.compress(cells[0] >= 1, axis=1)[:, :, None].astype(session.dtype)
    return session.call("table", row, col, weights, bottom - top, cols)
