"""Products of a sparse matrix and a dense one, and a dense product at a sparse matrix's cells."""

from __future__ import annotations

import numpy as np

from ..native.functions import NativeFunction, native, parts_for
from ..native.language import Array, cast, fma, lanes_of, load, registers, rolled, sum_of, unrolled
from ..session import Session
from ..values import Dense, Sparse
from .compressed import (
    Compressed,
    Panel,
    Pattern,
    arrays_of,
    gather_rows,
    pattern_of,
    row_share,
    row_times_column,
    scatter_row,
)
from .tiles import Rows, aligned, lanes, round_up, zeros_like

# A dense row is cut into panels of this many vectors, and a last one of `_TAIL`.
_PANEL = 4
_TAIL = 1
_CELLS_FOR_TWO, _CELLS_FOR_OWN_RESULT = 3, 16
_MOST_OWN_RESULTS, _MOST_CELLS_OF_OWN_RESULTS = 16, 2**26
# With this many stored cells for each cell of the dense factor, a look at that costs nothing.
_CELLS_FOR_LOOKING = 16


@native
def _times_vector(part: int, parts: int, rows: int, S: Compressed, x: Array, y: Array) -> None:
    first, last = row_share(part, parts, rows, S.starts)
    for row in rolled(first, last):
        y[row] = row_times_column(S, row, x)


@native
def _within(columns: Array, first: int, stop: int, low: int, high: int) -> tuple[int, int]:
    """Those of some stored cells of a row whose columns are from `low` and below `high`."""
    start, end = first, first
    for at in range(first, stop):
        start, end = start + (columns[at] < low), end + (columns[at] < high)
    return start, end


@native
def _times_matrix(
    part: int, parts: int, rows: int, width: int, band: Array, S: Compressed, D: Array, Y: Array
) -> None:
    """Unless `band` is empty, D has only zeros in the rows outside it."""
    first, last = row_share(part, parts, rows, S.starts)
    panel = Panel(_PANEL, _PANEL * lanes_of(D))
    whole = (width - 1) // panel.cols * panel.cols
    for row in range(first, last):
        start, stop, y = S.starts[row], S.starts[row + 1], Y + row * width
        if band[1]:
            start, stop = _within(S.columns, start, stop, band[0], band[1])
        for left in rolled(0, whole, panel.cols):
            gather_rows(S, start, stop, Rows(D + left, width), panel, y + left)
        gather_rows(S, start, stop, Rows(D + whole, width), Panel(_TAIL, width - whole), y + whole)


@native
def _transposed_times_vector(
    part: int, parts: int, rows: int, cols: int, S: Compressed, x: Array, sums: Array
) -> None:
    first, last = row_share(part, parts, rows, S.starts)
    y = sums + part * cols
    for col in range(cols):
        y[col] = 0
    for row in range(first, last):
        factor = x[row]
        for at in rolled(S.starts[row], S.starts[row + 1]):
            y[S.columns[at]] += S.values[at] * factor


@native
def _transposed_times_matrix(
    part: int, parts: int, rows: int, cols: int, width: int, stride: int,
    S: Compressed, D: Array, sums: Array,
) -> None:  # fmt: skip
    first, last = row_share(part, parts, rows, S.starts)
    Y, panel = sums + part * cols * stride, Panel(_PANEL, _PANEL * lanes_of(D))
    whole = (width - 1) // panel.cols * panel.cols
    for at in range(cols * stride):
        Y[at] = 0
    for row in range(first, last):
        d = D + row * width
        for left in rolled(0, whole, panel.cols):
            scatter_row(S, row, d + left, panel, Rows(Y + left, stride))
        scatter_row(S, row, d + whole, Panel(_TAIL, width - whole), Rows(Y + whole, stride))


@native
def _dots(
    part: int, parts: int, rows: int, width: int, W: Pattern, U: Array, V: Array, cells: Array
) -> None:
    first, last = row_share(part, parts, rows, W.starts)
    step = lanes_of(U)
    whole = (width - 1) // (_PANEL * step) * (_PANEL * step)
    tail = registers(_TAIL, U)
    for row in range(first, last):
        u = U + row * width
        for j in unrolled(_TAIL):
            tail[j] = load(u, whole + j * step, step, width - whole - j * step)
        for at in rolled(W.starts[row], W.starts[row + 1]):
            v, total = V + W.columns[at] * width, zeros_like(U)
            for left in rolled(0, whole, step):
                total = fma(load(u, left, step), load(v, left, step), total)
            for j in unrolled(_TAIL):
                wanted = width - whole - j * step if j == _TAIL - 1 else step
                total = fma(tail[j], load(v, whole + j * step, step, wanted), total)
            cells[at] = cast(sum_of(total), cells)


def _for_width(kernel: NativeFunction, D: Dense) -> NativeFunction:
    return kernel.where(_TAIL=(D.shape[1] - 1) // lanes(D.dtype) % _PANEL + 1)


def _time(S: Sparse, width: int) -> float:
    return (S.nnz + S.shape[0]) * (1 + width / 8)


def product(session: Session, S: Sparse, transposed: bool, D: Dense) -> Dense | None:
    """S, or its transpose, times D."""
    width = D.shape[1]
    if not width or S.dtype != D.dtype:
        return None
    if width == 1:
        kernel = _transposed_times_vector if transposed else _times_vector
    else:
        kernel = _for_width(_transposed_times_matrix if transposed else _times_matrix, D)
    time = _time(S, width)
    if not session.native.pays(kernel, time):
        return None
    (rows, cols), operands = S.shape, (*arrays_of(S), np.ascontiguousarray(D))
    if not transposed:
        Y = np.empty((rows, width), D.dtype)
        of_matrix = () if width == 1 else (width, _band(D, S.nnz))
        kernel.parallel(session.threads, parts_for(time), rows, *of_matrix, *operands, Y)
        return Y
    stride = 1 if width == 1 else round_up(width, lanes(D.dtype))
    parts = parts_for(time, most=_own_results(S.nnz // max(cols, 1), cols * stride))
    sums = aligned(parts * cols * stride, D.dtype).reshape(parts, cols, stride)
    sizes = (rows, cols) if width == 1 else (rows, cols, width, stride)
    kernel.parallel(session.threads, parts, *sizes, *operands, sums)
    total = sums.sum(axis=0) if parts > 1 else sums[0]
    return np.ascontiguousarray(total[:, :width])


def _own_results(cells_of_column: int, cells_of_result: int) -> int:
    """Each part of a transposed product clears and adds a result of its own, which its share of the
    cells must repay. The second part does so soonest."""
    if cells_of_column < _CELLS_FOR_TWO:
        return 1
    room = _MOST_CELLS_OF_OWN_RESULTS // cells_of_result
    return max(2, min(cells_of_column // _CELLS_FOR_OWN_RESULT, room, _MOST_OWN_RESULTS))


def _band(D: Dense, stored: int) -> Dense:
    """The rows of D that are not zeros if they are few, as where D selects columns. Else none."""
    if D.size * _CELLS_FOR_LOOKING > stored:
        return np.zeros(2, np.intp)
    used = np.flatnonzero(D.any(axis=1))
    is_narrow = len(used) and 2 * (used[-1] - used[0]) < len(D)
    return np.array([used[0], used[-1] + 1] if is_narrow else [0, 0], np.intp)


def masked_product(session: Session, W: Sparse, U: Dense, V: Dense) -> Dense | None:
    """The cells of `U @ V.T` at the non-zeros of W. The rows of U and of V adjoin."""
    (rows, width), kernel = U.shape, _for_width(_dots, U)
    time = _time(W, width)
    if not width or U.dtype != V.dtype or not session.native.pays(kernel, 10 * time):
        return None
    cells = np.empty(W.nnz, U.dtype)
    kernel.parallel(session.threads, parts_for(time), rows, width, *pattern_of(W), U, V, cells)
    return cells
