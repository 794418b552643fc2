"""Parts of matrices on the GPU: read, assigned, joined, sorted and dropped."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...gpu import copying, reductions
from ...gpu.array import DeviceArray
from ...gpu.cellwise import map_cells
from ...gpu.context import GPUContext
from ...gpu.sparse import DeviceSparse, rows_of
from ..builtins import binding, indexing, ordering
from ..selection import Index, select, selected_shape
from ..sparsity import dense
from ..values import Dense, Matrix, is_sparse
from .calling import traits
from .terms import settled


def _selected_cells(X: Matrix, rows: Index, cols: Index) -> int:
    return 1 if type(rows) is type(cols) is int else math.prod(selected_shape(X, rows, cols))


def _assigned_cells(X: Matrix, value: Any, owned: bool, rows: Index, cols: Index) -> int:
    return _selected_cells(X, rows, cols) if owned else math.prod(X.shape)


def _numbers(gpu: GPUContext, chosen: slice | Dense, size: int) -> DeviceArray | None:
    if not isinstance(chosen, slice):
        return gpu.upload(chosen, np.int64)
    whole = chosen == slice(0, size)
    return None if whole else gpu.upload(np.arange(chosen.start, chosen.stop), np.int64)


def _cells_to_read(X: Matrix, rows: Index, cols: Index) -> int:
    """A sparse matrix on the host is cut there, as a single cell is."""
    return 1 if is_sparse(X) else _selected_cells(X, rows, cols)


@indexing.part.gpu
@traits(transposed=True, sparse=True, on_host=("rows", "cols"), part=_cells_to_read)
def _(gpu: GPUContext, X: DeviceArray | DeviceSparse, rows: Index, cols: Index) -> Any:
    height, width = X.shape
    down, across = select(rows, height, "row"), select(cols, width, "column")
    if isinstance(X, DeviceSparse):
        takes_whole_rows = isinstance(across, slice) and across == slice(0, width)
        if not (isinstance(down, slice) and takes_whole_rows):
            return NotImplemented
        return settled(gpu, rows_of(gpu, X, down.start, down.stop - down.start))
    if isinstance(down, slice) and isinstance(across, slice):
        shape = down.stop - down.start, across.stop - across.start
        return copying.window(gpu, X, down.start, across.start, shape)
    return copying.gather(gpu, X, _numbers(gpu, down, height), _numbers(gpu, across, width))


@indexing.assign.gpu
@traits(transposed=True, on_host=("rows", "cols"), part=_assigned_cells)
def _(gpu: GPUContext, X: DeviceArray, value: Any, owned: bool, rows: Index, cols: Index) -> Any:
    down, across = select(rows, X.shape[0], "row"), select(cols, X.shape[1], "column")
    if not (isinstance(down, slice) and isinstance(across, slice)):
        return NotImplemented  # of repeated indices the last counts, which needs an order
    if not owned or X.block.kind == "foreign" or getattr(value, "block", None) is X.block:
        X = copying.copy(gpu, X)
    if isinstance(value, DeviceArray):
        copying.paste(gpu, X, down.start, across.start, value)
    else:
        shape = down.stop - down.start, across.stop - across.start
        copying.fill(gpu, X, down.start, across.start, shape, value)
    return X


def _join(gpu: GPUContext, parts: Sequence[DeviceArray], axis: int) -> DeviceArray:
    shape, corner = list(parts[0].shape), [0, 0]
    shape[axis] = sum(part.shape[axis] for part in parts)
    joined = gpu.empty(tuple(shape))
    for part in parts:
        copying.paste(gpu, joined, corner[0], corner[1], part)
        corner[axis] += part.shape[axis]
    return joined


binding.rbind.gpu(traits(transposed=True)(lambda gpu, *parts: _join(gpu, parts, 0)))
binding.cbind.gpu(traits(transposed=True)(lambda gpu, *parts: _join(gpu, parts, 1)))


@ordering.remove_empty.gpu
@traits(transposed=True, on_host=("select",))
def _(gpu: GPUContext, target: DeviceArray, margin: str, chosen: Matrix | None, _: bool) -> Any:
    X = target.T if margin == "cols" else target
    if chosen is None:
        used = map_cells(gpu, "a != 0", [X])
        chosen = reductions.reduce(gpu, reductions.SUM, used, 1).to_host()
    kept = np.flatnonzero(dense(chosen))
    if len(kept) == 0:
        return NotImplemented
    rows = copying.gather(gpu, X, gpu.upload(kept, np.int64), None)
    return rows.T if margin == "cols" else rows
