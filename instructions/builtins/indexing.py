"""Reading and assigning parts of a matrix, and asking its size.

`X[i, a:b]` is the call `[](X, rows=i, cols=:(a, b))`, and `X[i, ] = v` is
`X = []=(X, v, owned, rows=i)`. `owned` says that nothing else can see X's memory.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...lang.types import Kind, Scalar, Type
from ..host_memory import require_bytes, require_matrix
from ..registry import builtin
from ..selection import (
    INDICES,
    Index,
    as_positions,
    assigned_shape,
    select,
    select_both,
    selected_shape,
)
from ..shapes import Shaped
from ..sparsity import (
    csr,
    dense,
    from_rows,
    row_numbers,
    scipy_sparse,
    settle,
    stored_in_row,
    worth_sparse,
)
from ..values import Dense, Matrix, Sparse, is_sparse

# Assigning into a sparse matrix rebuilds it. That costs more than being dense when it is small,
# or when it is assigned to again and again and has begun to fill.
_DENSE_IF_ASSIGNED = 2**22
_DENSE_IF_FILLING = 2**28
_FILLING = 0.005


@builtin(":(scalar first = none, scalar last = none) -> scalars", inline=lambda _: "({0}, {1})")
def index_range(first: Scalar | None, last: Scalar | None) -> tuple[Any, Any]:
    """A range in an index. An end that is left out is the first or the last position."""
    return first, last


@builtin(
    "@brackets(scalar... items) -> scalars",
    inline=lambda kinds: f"({''.join(f'{{{slot}}}, ' for slot in range(len(kinds)))})",
)
def brackets(*items: Scalar) -> tuple[Scalar, ...]:
    """Values in brackets, such as `[1, 1]`."""
    return items


def _key(X: Shaped, rows: Index, cols: Index) -> tuple[Any, Any]:
    # Loops come here so often that the call of `select_both` would show.
    down, across = select(rows, X.shape[0], "row"), select(cols, X.shape[1], "column")
    if isinstance(down, slice) or isinstance(across, slice):
        return down, across
    return down[:, None], across


_BY_VECTOR = "has_kind(rows, MATRIX) | has_kind(cols, MATRIX)"


@builtin(
    f"[](matrix X, {INDICES}) -> matrix",
    shape=selected_shape,
    example="X[2:5, ]",
    gradient=f"""
        drows = 0; dcols = 0; dX = so_far
        if ({_BY_VECTOR}) dX = plus(dX, scatter(g, nrow(X), ncol(X), rows=rows, cols=cols))
        else dX[rows, cols] = plus(dX[rows, cols], g)
    """,
)
def part(X: Dense, rows: Index, cols: Index) -> Dense:
    """Part of a matrix. An index is a number from 1, a range, a vector, or nothing for all."""
    if type(rows) is np.ndarray or type(cols) is np.ndarray:
        require_matrix(*selected_shape(X, rows, cols))
    chosen = X[_key(X, rows, cols)]
    # A view saves a large copy, but a small one would keep all of X alive for nothing.
    return chosen.copy() if chosen.base is not None and 4 * chosen.size < X.size else chosen


@part.sparse
def _(X: Matrix, rows: Index, cols: Index) -> Matrix:
    if not is_sparse(X):
        return NotImplemented
    down, across = select_both(X, rows, cols)
    if not isinstance(down, slice) or not isinstance(across, slice):
        chosen = X if rows is None else X[down, :]
        return settle(chosen if cols is None else chosen[:, across])
    if down.stop - down.start == 1:
        return _part_of_row(X, down.start, across)
    if across.stop - across.start == 1:
        return _part_of_column(X, down, across.start)
    if across != slice(0, X.shape[1]):
        return settle(X[down, across])
    starts = X.indptr[down.start : down.stop + 1]
    stored = slice(starts[0], starts[-1])
    shape = down.stop - down.start, X.shape[1]
    return from_rows(shape, X.data[stored], X.indices[stored], starts - starts[0])


def _part_of_row(X: Sparse, row: int, across: slice) -> Matrix:
    stored = stored_in_row(X, row, across.start, across.stop)
    values, columns = X.data[stored], X.indices[stored] - across.start
    shape = 1, across.stop - across.start
    if worth_sparse(*shape, len(values)):
        return from_rows(shape, values, columns, np.array([0, len(values)], columns.dtype))
    cells = np.zeros(shape, X.dtype)
    cells[0, columns] = values
    return cells


def _part_of_column(X: Sparse, down: slice, column: int) -> Dense:
    require_matrix(down.stop - down.start, 1, itemsize=X.dtype.itemsize)
    starts = X.indptr[down.start : down.stop + 1]
    stored = starts[0] + np.flatnonzero(X.indices[starts[0] : starts[-1]] == column)
    cells = np.zeros((down.stop - down.start, 1), X.dtype)
    cells[starts.searchsorted(stored.astype(starts.dtype), "right") - 1, 0] = X.data[stored]
    return cells


@builtin(
    f"[]=(matrix X, matrix|double value, boolean owned = FALSE, {INDICES}) -> matrix",
    shape=assigned_shape,
    fresh=True,
    gradient=f"""
        drows = 0; dcols = 0; part = g[rows, cols]
        if ({_BY_VECTOR}) {{  # of repeated indices, the last counts
          turns = matrix(seq(1, length(part)), nrow(part), ncol(part))
          latest = zeros_like(g); latest[rows, cols] = turns
          part = part * (latest[rows, cols] == turns)
        }}
        dvalue = sum_to(part, value)
        dX = g; dX[rows, cols] = 0
    """,
)
def assign(X: Dense, value: Dense | float, owned: bool, rows: Index, cols: Index) -> Dense:
    """The matrix with part of it replaced by a matrix of that shape, or filled with a number."""
    key = _key(X, rows, cols)
    if not owned:
        require_matrix(*X.shape, itemsize=X.itemsize)
        X = X.copy()
    X[key] = value
    return X


@assign.sparse
def assign_sparse(X: Matrix, value: Any, owned: bool, rows: Index, cols: Index) -> Matrix:
    if not is_sparse(X):
        return NotImplemented
    cells = X.shape[0] * X.shape[1]
    filling = owned and cells <= _DENSE_IF_FILLING and X.nnz > _FILLING * cells
    if cells <= _DENSE_IF_ASSIGNED or filling:
        return assign.kernel(dense(X), dense(value), True, rows, cols)
    band, across = select_both(X, rows, cols)
    if isinstance(band, slice) and (height := band.stop - band.start) < X.shape[0]:
        if height == 1 and isinstance(across, slice) and X.shape[1] <= _DENSE_IF_ASSIGNED:
            return _with_part_of_row(X, band, across, value)
        new = csr(assign_sparse(X[band, :], value, False, None, cols))
        stored = slice(X.indptr.item(band.start), X.indptr.item(band.stop))
        return _spliced(X, band, stored, new.data, new.indices, new.indptr[1:-1])
    down, across = as_positions(band), as_positions(across)
    if isinstance(value, float):
        shape = len(down), len(across)
        if value != 0:
            require_bytes(32 * shape[0] * shape[1], f"filling {shape[0]}x{shape[1]} sparse cells")
        value = csr(shape) if value == 0 else np.full(shape, value)
    return settle(_without(X, down, across) + _placed(csr(value), down, across, X))


def _with_part_of_row(X: Sparse, band: slice, across: slice, value: Any) -> Matrix:
    cells = np.empty((1, across.stop - across.start), X.dtype)
    cells[:] = dense(value)
    columns = np.flatnonzero(cells)
    stored = stored_in_row(X, band.start, across.start, across.stop)
    return _spliced(X, band, stored, cells[0, columns], columns + across.start, columns[:0])


def _spliced(
    X: Sparse, band: slice, stored: slice, values: Dense, columns: Dense, breaks: Dense
) -> Matrix:
    """X with new cells for some of those stored in a band of rows. The others are only copied.

    `breaks` says where among the new cells each row of the band begins, but for the first.
    """
    growth = len(values) - (stored.stop - stored.start)
    index_type = X.indices.dtype if X.nnz + growth < 2**31 else np.int64

    def around(old: Dense, new: Dense, dtype: Any) -> Dense:
        return np.concatenate([old[: stored.start], new, old[stored.stop :]], dtype=dtype)

    starts = X.indptr.astype(index_type)
    starts[band.stop :] += growth
    starts[band.start + 1 : band.stop] = breaks
    starts[band.start + 1 : band.stop] += stored.start
    data, indices = around(X.data, values, X.dtype), around(X.indices, columns, index_type)
    return from_rows(X.shape, data, indices, starts)


def _without(X: Sparse, down: Dense, across: Dense) -> Sparse:
    in_rows, in_cols = np.zeros(X.shape[0], bool), np.zeros(X.shape[1], bool)
    in_rows[down] = in_cols[across] = True
    inside = in_rows[row_numbers(X)] & in_cols[X.indices]
    return scipy_sparse().csr_array((np.where(inside, 0, X.data), X.indices, X.indptr), X.shape)


def _placed(value: Sparse, down: Dense, across: Dense, like: Sparse) -> Sparse:
    """`value` at these rows and columns of a matrix of zeros. Of repeated ones, the last counts."""
    down, last_rows = np.unique(down[::-1], return_index=True)
    across, last_cols = np.unique(across[::-1], return_index=True)
    cells = value[-1 - last_rows, :][:, -1 - last_cols].tocoo()
    places = down[cells.row], across[cells.col]
    return scipy_sparse().csr_array((cells.data, places), like.shape, dtype=like.dtype)


def _size(name: str, measure: Callable[[int, int], int], doc: str) -> None:
    builtin(
        f"{name}(matrix|frame X) -> int",
        doc=doc,
        example=f"{name}(X)",
        reads_cells=False,
        infer=lambda X: Type(Kind.INT, None, X.shape and measure(*X.shape)),
    )(lambda X: measure(*X.shape))


_size("nrow", lambda rows, cols: rows, "The number of rows.")
_size("ncol", lambda rows, cols: cols, "The number of columns.")
_size("length", lambda rows, cols: rows * cols, "The number of cells.")
