"""Matrices put together from what a reader finds, and taken apart for a writer."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...gpu.sizes import bytes_text
from ...lang.errors import Fault
from ...lang.types import Shape, size_text
from ..allocation import LONGEST_SIDE, from_cells
from ..host_memory import require_bytes, require_matrix
from ..sparsity import DENSEST, scipy_sparse, settle, worth_sparse
from ..values import Dense, Matrix, is_sparse
from .lines import row_ranges
from .source import Source

# A stated size is believed if it costs less than this, or than this much for each value found.
_CHEAP_BYTES, _BYTES_A_VALUE = 2**29, 2**13


def require_plausible(source: Source, shape: Shape, values: int, cost: int) -> None:
    """Refuse a size that is out of all proportion to what the file holds, or that cannot fit."""
    what = f"the stated size {size_text(shape)}"
    if max(shape) > LONGEST_SIDE or cost > max(_CHEAP_BYTES, values * _BYTES_A_VALUE):
        raise source.fault(
            f"{what} is too large to be real: it takes {bytes_text(cost)} of memory, and the "
            f"file holds {values} values"
        )
    require_bytes(cost, f"{source.path}: {what}")


def scattered(source: Source, shape: Shape, rows: Dense, cols: Dense, values: Dense) -> Matrix:
    """The matrix with these distinct cells, which are counted from 0 and lie within the shape."""
    row_bytes = 8 if worth_sparse(*shape, len(values)) else 8 * shape[1]
    require_plausible(source, shape, len(values), shape[0] * row_bytes)
    return from_cells(shape, rows, cols, values.astype(source.session.dtype, copy=False))


def non_zeros(X: Matrix) -> Iterator[tuple[Dense, Dense, Dense]]:
    """The rows, columns and values of the non-zeros, in order and a batch at a time."""
    if is_sparse(X):
        for run in row_ranges(X.nnz, 1):
            rows = np.searchsorted(X.indptr, np.arange(run.start, run.stop), side="right") - 1
            yield rows, X.indices[run], X.data[run]
    else:
        for run in row_ranges(*X.shape):
            rows, cols = np.nonzero(X[run])
            yield rows + run.start, cols, X[run][rows, cols]


def count_non_zeros(X: Matrix) -> int:
    return int(X.nnz if is_sparse(X) else np.count_nonzero(X))


class RowStack:
    """Rows that arrive in blocks. They are kept as their non-zeros while most cells are zero,
    and otherwise in one array that grows in place, so that the peak is little above the result."""

    def __init__(self, source: Source, width: int, expected_blocks: float = 1) -> None:
        self._source, self._width, self._expected_blocks = source, width, expected_blocks
        self._rows = self._non_zeros = 0
        self._scattered: list[tuple[Dense, Dense]] = []
        self._dense: Dense | None = None

    def add(self, block: Dense) -> None:
        start, self._rows = self._rows, self._rows + len(block)
        if self._dense is None:
            self._non_zeros += int(np.count_nonzero(block))
            if self._width > 1 and self._non_zeros <= DENSEST * self._rows * self._width:
                places = np.flatnonzero(block)
                self._scattered.append((places + start * self._width, block.flat[places]))
                return
            self._dense = self._densified(int(len(block) * self._expected_blocks))
        if self._rows > len(self._dense):
            room = self._rows + self._rows // 16
            self._require(room - len(self._dense))
            self._dense.resize((room, self._width), refcheck=False)
        self._dense[start : self._rows] = block

    def matrix(self, shape: Shape) -> Matrix:
        """The top left corner of the rows."""
        if self._dense is None and worth_sparse(*shape, self._non_zeros):
            return settle(self._compressed()[: shape[0], : shape[1]])
        made = self._densified() if self._dense is None else self._dense
        made.resize((shape[0], self._width), refcheck=False)
        return np.ascontiguousarray(made[:, : shape[1]])

    def _require(self, rows: int) -> None:
        try:
            require_matrix(rows, self._width, itemsize=self._source.session.dtype.itemsize)
        except Fault as fault:
            raise self._source.fault(f"after {self._rows} rows, {fault.message}") from None

    def _densified(self, expected_rows: int = 0) -> Dense:
        """With room for the rows to come if it is to be had, which is quicker than growing."""
        room = max(self._rows, expected_rows)
        try:
            self._require(room)
        except Fault:
            self._require(room := self._rows)
        made = np.empty((room, self._width), self._source.session.dtype)
        made[: self._rows] = 0
        while self._scattered:
            places, values = self._scattered.pop()
            made.flat[places] = values
        return made

    def _compressed(self) -> Any:
        places, values = (np.concatenate(arrays) for arrays in zip(*self._scattered, strict=True))
        self._scattered.clear()
        starts = np.searchsorted(places, np.arange(self._rows + 1) * self._width)
        index = np.int32 if len(places) <= LONGEST_SIDE else np.int64
        arrays = (values, (places % self._width).astype(index), starts.astype(index))
        shape = (self._rows, self._width)
        return scipy_sparse().csr_array(arrays, shape, self._source.session.dtype)
