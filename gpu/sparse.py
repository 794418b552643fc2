"""Matrices in compressed rows: how they are built, turned, read and made dense."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import reductions, scans
from .array import DeviceArray
from .copying import converted, copy, gather
from .errors import NotCapturable
from .kernels import Kernel
from .sorting import COUNT_BELOW, sorted_by_key

if TYPE_CHECKING:
    from .context import GPUContext

# Longer rows are cut into runs for several threads, so that uneven rows keep the card busy.
_LONGEST_RUN = 256

#: For the kernel of `Terms`. A key is a cell's number by rows, or negative for no cell.
ADD_TERM = r"""
__device__ inline void add_term(T* out, index_t* keys, index_t i, index_t key, T value) {
  if (keys) keys[i] = key, out[i] = value;
  else if (key >= 0) atomicAdd(&out[key], value);
}
"""
_FIND_ROWS = Kernel(
    "find_rows",
    COUNT_BELOW
    + r"""
KERNEL find_rows(int* out, const index_t* starts, index_t rows, index_t count) {
  FOR_EACH(i, count) out[i] = count_below(starts, rows, i + 1) - 1;
}
""",
)
_COUNT_PIECES = Kernel(
    "count_pieces",
    r"""
// After a zero, how many pieces of at most `length` cells each row makes.
KERNEL count_pieces(T* out, const index_t* starts, index_t rows, index_t length) {
  FOR_EACH(i, rows + 1) out[i] = i ? (starts[i] - starts[i - 1] + length - 1) / length : 0;
}
""",
)
_CUT_RUNS = Kernel(
    "cut_runs",
    COUNT_BELOW
    + r"""
KERNEL cut_runs(index_t* out, const index_t* starts, const index_t* first_runs, index_t rows,
                index_t length, index_t count) {
  FOR_EACH(run, count + 1) {
    const index_t row = count_below(first_runs, rows + 1, run + 1) - 1;
    out[run] = starts[row] + (run - first_runs[row]) * length;
  }
}
""",
)
_NUMBER_CELLS = Kernel(
    "number_cells",
    r"""
KERNEL number_cells(index_t* keys, double* numbers, const int* columns, index_t count) {
  FOR_EACH(i, count) keys[i] = columns[i], numbers[i] = i;
}
""",
)
_TURN_PATTERN = Kernel(
    "turn_pattern",
    COUNT_BELOW
    + r"""
// `keys` are the cells' columns in order, and `numbers` tell where each cell was.
KERNEL turn_pattern(index_t* starts, int* columns, index_t* order, const index_t* keys,
                    const double* numbers, const int* rows, index_t cols, index_t count) {
  FOR_EACH(col, cols + 1) starts[col] = count_below(keys, count, col);
  FOR_EACH(i, count) columns[i] = rows[order[i] = numbers[i]];
}
""",
)
_SHIFT_STARTS = Kernel(
    "shift_starts",
    r"""
KERNEL shift_starts(index_t* out, const index_t* starts, index_t count) {
  FOR_EACH(i, count) out[i] = starts[i] - starts[0];
}
""",
)
_KEY_CELLS = Kernel(
    "key_cells",
    ADD_TERM
    + r"""
KERNEL key_cells(T* out, index_t* keys, const int* rows, const int* columns, const T* values,
                 index_t cols, index_t count) {
  FOR_EACH(i, count) add_term(out, keys, i, rows[i] * cols + columns[i], values[i]);
}
""",
)
_SURVEY_KEYS = Kernel(
    "survey_keys",
    r"""
// Whether any key is below the one before it; and whether any is no new cell.
KERNEL survey_keys(bool* found, const index_t* keys, index_t count) {
  bool descends = false, repeats = false;
  FOR_EACH(i, count) {
    const index_t before = i ? keys[i - 1] : -1;
    descends |= keys[i] < before, repeats |= keys[i] <= before;
  }
  if (descends && !found[0]) found[0] = true;
  if (repeats && !found[1]) found[1] = true;
}
""",
)
_MARK_NEW_KEYS = Kernel(
    "mark_new_keys",
    r"""
KERNEL mark_new_keys(double* out, const index_t* keys, index_t count) {
  FOR_EACH(i, count) out[i] = keys[i] >= 0 && (i == 0 || keys[i] != keys[i - 1]);
}
""",
)
_FIND_STARTS = Kernel(
    "find_starts",
    COUNT_BELOW
    + r"""
KERNEL find_starts(index_t* out, const index_t* keys, const double* cells_so_far, index_t count,
                   index_t rows, index_t cols) {
  FOR_EACH(row, rows + 1) {
    index_t before = count_below(keys, count, row * cols);
    out[row] = before && cells_so_far ? cells_so_far[before - 1] : before;
  }
}
""",
)
_SUM_EQUAL_KEYS = Kernel(
    "sum_equal_keys",
    r"""
KERNEL sum_equal_keys(T* sums, int* columns, const index_t* keys, const T* terms,
                      const double* cells_so_far, index_t count, index_t cols) {
  FOR_EACH(i, count) {
    if (keys[i] < 0 || (i && keys[i] == keys[i - 1])) continue;
    double sum = 0;
    for (index_t at = i; at < count && keys[at] == keys[i]; at++) sum += terms[at];
    index_t cell = cells_so_far ? index_t(cells_so_far[i]) - 1 : i;
    sums[cell] = sum, columns[cell] = keys[i] % cols;
  }
}
""",
)
_SAMPLE_DENSE = Kernel(
    "sample_dense",
    r"""
KERNEL sample_dense(T* out, const int* rows, const int* columns, const T* dense,
                    index_t down, index_t across, index_t count) {
  FOR_EACH(i, count) out[i] = dense[rows[i] * down + columns[i] * across];
}
""",
)
_SAMPLE_SPARSE = Kernel(
    "sample_sparse",
    COUNT_BELOW
    + r"""
KERNEL sample_sparse(T* out, const int* rows, const int* columns, const index_t* its_starts,
                     const int* its_columns, const T* its_values, index_t count) {
  FOR_EACH(i, count) {
    index_t first = its_starts[rows[i]], end = its_starts[rows[i] + 1];
    index_t at = first + count_below(its_columns + first, end - first, columns[i]);
    out[i] = at < end && its_columns[at] == columns[i] ? its_values[at] : 0;
  }
}
""",
)


class Pattern:
    """Where a sparse matrix has cells: the int64 start of each row, and int32 columns, in order.

    Matrices that are computed from one another share a pattern, and so all that is derived here.
    """

    def __init__(
        self, gpu: GPUContext, shape: tuple[int, int], starts: DeviceArray, columns: DeviceArray
    ) -> None:
        self._gpu = gpu
        self.shape = shape
        self.starts = starts
        self.columns = columns
        self.count = columns.size

    @cached_property
    def rows(self) -> DeviceArray:
        self._refuse_in_capture()
        count, rows = self.count, self._gpu.empty((self.count,), np.int32)
        self._gpu.kernel(_FIND_ROWS).over(count, rows, self.starts, self.shape[0], count)
        return rows

    @cached_property
    def longest_row(self) -> float:
        """Its number of cells, as exactly as the context's type has it."""
        lengths = self._pieces(1, self._gpu.dtype)
        return reductions.reduce(self._gpu, reductions.MAXIMUM, lengths, None).to_host().item()

    @cached_property
    def runs(self) -> tuple[DeviceArray, DeviceArray | None]:
        """The first cell of each run; and the first run of each row, unless rows are runs."""
        if self.longest_row <= _LONGEST_RUN:
            return self.starts, None
        gpu, rows = self._gpu, self.shape[0]
        so_far = scans.scan(gpu, scans.SUM, self._pieces(_LONGEST_RUN, np.dtype(np.float64)))
        first_runs = converted(gpu, so_far, np.dtype(np.int64))
        count = last_of(first_runs)
        cuts = gpu.empty((count + 1,), np.int64)
        arguments = cuts, self.starts, first_runs, rows, _LONGEST_RUN, count
        gpu.kernel(_CUT_RUNS).over(count + 1, *arguments)
        return cuts, first_runs

    @cached_property
    def turned(self) -> tuple[Pattern, DeviceArray]:
        """The transpose's pattern, and for each of its cells the number that it has here."""
        self._refuse_in_capture()
        gpu, count, cols = self._gpu, self.count, self.shape[1]
        keys, numbers = gpu.empty((count,), np.int64), gpu.empty((count,), np.float64)
        gpu.kernel(_NUMBER_CELLS).over(count, keys, numbers, self.columns, count)
        keys, numbers = sorted_by_key(gpu, keys, numbers, range(cols))
        starts, columns = gpu.empty((cols + 1,), np.int64), gpu.empty((count,), np.int32)
        order = gpu.empty((count,), np.int64)
        arguments = starts, columns, order, keys, numbers, self.rows, cols, count
        gpu.kernel(_TURN_PATTERN).over(max(count, cols + 1), *arguments)
        return Pattern(gpu, self.shape[::-1], starts, columns), order

    def _refuse_in_capture(self) -> None:
        """What is derived here is kept, and a capture computes nothing."""
        if self._gpu.capturing:
            raise NotCapturable("a sparse matrix is new")

    def _pieces(self, length: int, dtype: np.dtype[Any]) -> DeviceArray:
        rows, counts = self.shape[0], self._gpu.empty((self.shape[0] + 1, 1), dtype)
        self._gpu.kernel(_COUNT_PIECES, dtype).over(rows + 1, counts, self.starts, rows, length)
        return counts


def last_of(counts: DeviceArray) -> int:
    """The last cell of an array of whole numbers."""
    return int(counts.view((1,), counts.size - 1).to_host().item())


class DeviceSparse:
    """A pattern and a column of values, which may include zeros. It is never written."""

    def __init__(self, pattern: Pattern, values: DeviceArray) -> None:
        self.pattern = pattern
        self.values = values
        self.shape = pattern.shape
        self.nnz = pattern.count
        self._transpose: DeviceSparse | None = None

    def transpose(self, gpu: GPUContext) -> DeviceSparse:
        if self._transpose is not None:
            return self._transpose
        pattern, order = self.pattern.turned
        made = DeviceSparse(pattern, gather(gpu, self.values, order, None))
        if not gpu.capturing:  # a graph's memory is only lent
            self._transpose = made
        return made


class Terms(NamedTuple):
    """Values that add up to the cells of a matrix.

    The kernel takes `out` and `keys` ahead of its `arguments`, and calls `ADD_TERM` for each.
    """

    shape: tuple[int, int]
    number: int
    kernel: Kernel
    arguments: tuple[Any, ...]

    def dense_sum(self, gpu: GPUContext) -> DeviceArray:
        """The terms of one cell are added in no fixed order."""
        out = gpu.zeros(self.shape)
        gpu.kernel(self.kernel).over(self.number, out, None, *self.arguments)
        return out

    def sparse_sum(self, gpu: GPUContext, dtype: np.dtype[Any]) -> DeviceSparse:
        """The terms of one cell are added in double precision, in an order that repeats."""
        count, (rows, cols) = self.number, self.shape
        keys, terms = gpu.empty((count,), np.int64), gpu.empty((count,), dtype)
        gpu.kernel(self.kernel, dtype).over(count, terms, keys, *self.arguments)
        # A one-hot matrix, for one, comes in order and has a term for each cell.
        found = gpu.zeros((2,), np.bool_)
        gpu.kernel(_SURVEY_KEYS).over(count, found, keys, count)
        descends, repeats = found.to_host()
        if descends:
            keys, terms = sorted_by_key(gpu, keys, terms, range(-1, rows * cols))
        so_far = _distinct_so_far(gpu, keys) if repeats else None
        starts = gpu.empty((rows + 1,), np.int64)
        gpu.kernel(_FIND_STARTS).over(rows + 1, starts, keys, so_far, count, rows, cols)
        cells = last_of(starts) if repeats else count
        sums, columns = gpu.empty((cells, 1), dtype), gpu.empty((cells,), np.int32)
        launcher = gpu.kernel(_SUM_EQUAL_KEYS, dtype)
        launcher.over(count, sums, columns, keys, terms, so_far, count, cols)
        return DeviceSparse(Pattern(gpu, self.shape, starts, columns), sums)


def _distinct_so_far(gpu: GPUContext, keys: DeviceArray) -> DeviceArray:
    marks = gpu.empty((keys.size, 1), np.float64)
    gpu.kernel(_MARK_NEW_KEYS).over(keys.size, marks, keys, keys.size)
    return scans.scan(gpu, scans.SUM, marks)


def as_dense(gpu: GPUContext, X: DeviceArray | DeviceSparse) -> DeviceArray:
    if isinstance(X, DeviceArray):
        return X
    arguments = X.pattern.rows, X.pattern.columns, X.values, X.shape[1], X.nnz
    return Terms(X.shape, X.nnz, _KEY_CELLS, arguments).dense_sum(gpu)


def rows_of(gpu: GPUContext, S: DeviceSparse, top: int, height: int) -> DeviceSparse:
    """A copy of these rows."""
    old, starts = S.pattern.starts.view((height + 1,), top), gpu.empty((height + 1,), np.int64)
    gpu.kernel(_SHIFT_STARTS).over(starts.size, starts, old, starts.size)
    first, count = last_of(old.view((1,))), last_of(starts)
    columns = copy(gpu, S.pattern.columns.view((count,), first))
    values = copy(gpu, S.values.view((count, 1), first))
    return DeviceSparse(Pattern(gpu, (height, S.shape[1]), starts, columns), values)


def cells_at(gpu: GPUContext, at: Pattern, X: DeviceArray | DeviceSparse) -> DeviceArray:
    """The column of the cells of a matrix, or of a row or column stretched, at a pattern."""
    if isinstance(X, DeviceSparse) and X.pattern is at:
        return X.values
    out = gpu.empty((at.count, 1))
    if isinstance(X, DeviceSparse) and X.shape == at.shape:
        its = X.pattern.starts, X.pattern.columns, X.values
        gpu.kernel(_SAMPLE_SPARSE).over(at.count, out, at.rows, at.columns, *its, at.count)
        return out
    X = as_dense(gpu, X)
    strides = (stride * (size > 1) for stride, size in zip(X.strides, X.shape, strict=True))
    gpu.kernel(_SAMPLE_DENSE).over(at.count, out, at.rows, at.columns, X, *strides, at.count)
    return out
