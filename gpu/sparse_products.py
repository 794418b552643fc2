"""Products in which a factor, or the result, is sparse."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from . import scans
from .array import DeviceArray
from .copying import by_rows
from .kernels import Kernel
from .sizes import WARP
from .sorting import COUNT_BELOW
from .sparse import ADD_TERM, DeviceSparse, Pattern, Terms, last_of

if TYPE_CHECKING:
    from .context import GPUContext

_TERMS_PER_LANE = 4

# A team of threads shares a sum. Teams past the end repeat the last, since a warp must stay whole.
_TEAMS = r"""
#define FOR_EACH_TEAM(i, member, count) \
  FOR_EACH(thread, ((count) * LANES + 31) / 32 * 32) \
  if (const index_t i = min(thread / LANES, (count) - 1), member = thread % LANES; true)

__device__ inline T sum_of_team(T sum) {
#if LANES > 1
  for (int gap = LANES / 2; gap; gap /= 2) sum += __shfl_xor_sync(~0u, sum, gap);
#endif
  return sum;
}
"""
_WEIGH_RUNS = Kernel(
    "weigh_runs",
    _TEAMS
    + r"""
// Row r of `out` is the sum over run r of the rows of `dense` that it names, times their values.
// Unless they are WEIGHTED, it is the sum of a run of rows.
KERNEL weigh_runs(T* out, const index_t* starts, const int* columns, const T* values,
                  const T* dense, index_t count, index_t width) {
  FOR_EACH_TEAM(i, member, count) {
    const index_t run = i / width, first = starts[run];
    const int length = starts[run + 1] - first;
    const T* const column = dense + (i - run * width);
    T sum = 0;
#pragma unroll 8
    for (int at = member; at < length; at += LANES) {
      const T weight = WEIGHTED ? __ldg(values + first + at) : 1;
      const T cell = __ldg(column + (WEIGHTED ? __ldg(columns + first + at) : first + at) * width);
      sum += weight == 0 || cell == 0 ? 0 : weight * cell;
    }
    sum = sum_of_team(sum);
    if (thread == i * LANES) out[i] = sum;
  }
}
""",
    LANES=4,
    WEIGHTED=True,
)
_SAMPLE_PRODUCT = Kernel(
    "sample_product",
    _TEAMS
    + r"""
KERNEL sample_product(T* out, const int* rows, const int* columns, const T* left, const T* right,
                      index_t count, int rank) {
  FOR_EACH_TEAM(i, member, count) {
    const T *u = left + rows[i] * index_t(rank), *v = right + columns[i] * index_t(rank);
    T sum = 0;
#pragma unroll 4
    for (int k = member; k < rank; k += LANES) sum += __ldg(u + k) * __ldg(v + k);
    sum = sum_of_team(sum);
    if (thread == i * LANES) out[i] = sum;
  }
}
""",
    LANES=4,
)
_COUNT_PARTNERS = Kernel(
    "count_partners",
    r"""
KERNEL count_partners(double* out, const int* columns, const index_t* starts, index_t count) {
  FOR_EACH(i, count) out[i] = starts[columns[i] + 1] - starts[columns[i]];
}
""",
)
_MULTIPLY_PAIRS = Kernel(
    "multiply_pairs",
    COUNT_BELOW
    + ADD_TERM
    + r"""
// Pair i is of a cell of A and a cell of B. `ends` counts the pairs up to each cell of A.
KERNEL multiply_pairs(T* out, index_t* keys, const double* ends, index_t a_count,
                      const int* a_rows, const int* a_columns, const T* a_values,
                      const index_t* b_starts, const int* b_columns, const T* b_values,
                      index_t cols, index_t count) {
  FOR_EACH(i, count) {
    index_t a = count_below(ends, a_count, i + 1);
    index_t b = b_starts[a_columns[a] + 1] - (index_t(ends[a]) - i);
    add_term(out, keys, i, a_rows[a] * cols + b_columns[b], a_values[a] * b_values[b]);
  }
}
""",
)


def sparse_times_dense(gpu: GPUContext, S: DeviceSparse, D: DeviceArray) -> DeviceArray:
    """A zero adds nothing, even against NaN or infinity."""
    starts, first_runs = S.pattern.runs
    sums = _weigh_runs(gpu, starts, S.pattern.columns, S.values, by_rows(gpu, D))
    return sums if first_runs is None else _weigh_runs(gpu, first_runs, None, None, sums)


def sample_product(gpu: GPUContext, at: Pattern, A: DeviceArray, B: DeviceArray) -> DeviceArray:
    """The column of the cells of `A @ B` at a pattern."""
    left, right, out = by_rows(gpu, A), by_rows(gpu, B.T), gpu.empty((at.count, 1))
    rank = A.shape[1]
    lanes = lanes_for(rank)
    launcher = gpu.kernel(_SAMPLE_PRODUCT, LANES=lanes)
    launcher.over(at.count * lanes, out, at.rows, at.columns, left, right, at.count, rank)
    return out


def terms_of_product(gpu: GPUContext, A: DeviceSparse, B: DeviceSparse) -> Terms:
    """Each product of a stored cell of `A`, which must have one, and a stored cell of `B`."""
    partners = gpu.empty((A.nnz, 1), np.float64)
    gpu.kernel(_COUNT_PARTNERS).over(A.nnz, partners, A.pattern.columns, B.pattern.starts, A.nnz)
    ends = scans.scan(gpu, scans.SUM, partners)
    count = last_of(ends)
    left = A.pattern.rows, A.pattern.columns, A.values
    right = B.pattern.starts, B.pattern.columns, B.values
    arguments = ends, A.nnz, *left, *right, B.shape[1], count
    return Terms((A.shape[0], B.shape[1]), count, _MULTIPLY_PAIRS, arguments)


def _weigh_runs(
    gpu: GPUContext,
    starts: DeviceArray,
    columns: DeviceArray | None,
    values: DeviceArray | None,
    dense: DeviceArray,
) -> DeviceArray:
    out = gpu.empty((starts.size - 1, dense.shape[1]))
    runs, width = out.shape
    terms = dense.shape[0] if columns is None else columns.size
    # Threads that read along a row of `dense` need no team to make good use of a warp.
    lanes = lanes_for(terms / max(runs * width, 1)) if width < WARP // 4 else 1
    launcher = gpu.kernel(_WEIGH_RUNS, LANES=lanes, WEIGHTED=columns is not None)
    launcher.over(out.size * lanes, out, starts, columns, values, dense, out.size, width)
    return out


def lanes_for(terms: float) -> int:
    """How many threads of a warp should share a sum of this many terms."""
    return min(WARP, 1 << max(int(terms / _TERMS_PER_LANE).bit_length() - 1, 0))
