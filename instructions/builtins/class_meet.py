"""`rowClassMeet`: the common refinement of two labellings of each row's cells."""

from __future__ import annotations

import numpy as np

from ...lang.gradients.rules import FLAT
from ...lang.types import Shape
from ..allocation import from_cells
from ..java.hashing import buckets
from ..registry import builtin
from ..shapes import Shaped, require_shape
from ..values import Dense, Matrix


def _meet_shapes(A: Shaped, B: Shaped) -> list[Shape]:
    require_shape("B", B, A.shape, "rowClassMeet pairs the cells of A and B")
    return [A.shape, A.shape]


@builtin(
    "rowClassMeet(matrix A, matrix B) -> matrix C, matrix N",
    aliases=("rcm",),
    shape=_meet_shapes,
    fresh=True,
    example="rowClassMeet(X, Y)",
    gradient=FLAT,
)
def row_class_meet(A: Matrix, B: Matrix) -> tuple[Matrix, Matrix]:
    """Groups the cells of each row that agree in both labels, where 0 is no label.

    `C` numbers a row's groups from 1, and `N` has the size of each cell's group.
    """
    rows, cols = A.nonzero()
    first, second = (np.trunc(np.nan_to_num(_cells(X, rows, cols))) for X in (A, B))
    labelled = (first != 0) & (second != 0)
    keys = np.stack([rows, first, second], axis=1)[labelled]
    rows, cols = rows[labelled], cols[labelled]
    groups, starts, group, sizes = np.unique(
        keys, axis=0, return_index=True, return_inverse=True, return_counts=True
    )
    group = group.reshape(-1)
    numbers = _numbered_in_rows(groups.astype(np.int64), starts)
    C, N = (from_cells(A.shape, rows, cols, 1.0 * each[group]) for each in (numbers, sizes))
    return C, N


row_class_meet.sparse(row_class_meet.kernel)


def _numbered_in_rows(groups: Dense, starts: Dense) -> Dense:
    """SystemDS counts a row's groups in the order of one hash table, which all rows use in turn."""
    rows, first, second = groups.T
    places = np.arange(len(rows)) - np.searchsorted(rows, rows) + 1
    most_entries = np.maximum.accumulate(np.bincount(rows))[rows]
    numbers = np.empty_like(places)
    numbers[np.lexsort((starts, buckets(31 * (31 + first) + second, most_entries), rows))] = places
    return numbers


def _cells(X: Matrix, rows: Dense, cols: Dense) -> Dense:
    # SciPy answers a request for no cells with a sparse array.
    return X[rows, cols] if len(rows) else np.zeros(0)
