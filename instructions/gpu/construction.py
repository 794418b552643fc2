"""New matrices on the GPU: constant, reshaped, counting, tabulated and random."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ...gpu import copying, reductions
from ...gpu.array import DeviceArray
from ...gpu.context import GPUContext
from ...gpu.kernels import Kernel
from ...gpu.scalars import DeviceScalar, passed
from ...gpu.sizes import pieces
from ...gpu.sparse import ADD_TERM, Terms
from ..allocation import LONGEST_SIDE, fills_sparse
from ..builtins import construction, random, tables
from ..random import blocks, lcg, streams
from ..session import NO_SEED, Session
from . import sparse_random
from .calling import traits
from .terms import added_up

_COUNT_UP = Kernel(
    "count_up",
    r"""
KERNEL count_up(T* out, double start, double step, index_t count) {
  FOR_EACH(i, count) out[i] = start + i * step;
}
""",
)
_TABULATE = Kernel(
    "tabulate",
    ADD_TERM
    + r"""
KERNEL tabulate(T* out, index_t* keys, index_t rows, index_t cols, const T* A, const T* B,
                double b, const T* W, double w, index_t count) {
  FOR_EACH(i, count) {
    const double row = A[i], col = B ? B[i] : b;
    const T weight = W ? W[i] : T(w);
    const bool inside = row >= 1 && row < rows + 1 && col >= 1 && col < cols + 1;
    const bool counts = inside && weight == weight;
    add_term(out, keys, i, counts ? (index_t(row) - 1) * cols + index_t(col) - 1 : -1, weight);
  }
}
""",
)
_SEED_BLOCKS = Kernel(
    "seed_blocks",
    r"""
// The first state of each block's generator. `random/blocks.py` and `well.py` do this on the host.
KERNEL seed_blocks(unsigned long long* states, const long long* seed_at, long long seed,
                   index_t count) {
  unsigned long long state = number_of(seed_at, seed) ^ MULTIPLIER, both = 0;
  unsigned v[32];
  for (int k = 0; k < 32; k++) v[k] = (state = state * MULTIPLIER + INCREMENT) >> 16;
  for (index_t word = 0; word < 2 * count; word++) {
    const int i = -word & 31, before = i + 31 & 31;
    unsigned a = v[i + 3 & 31], b = v[i + 24 & 31], c = v[i + 10 & 31], z0 = v[before];
    unsigned z1 = v[i] ^ a ^ a >> 8, z2 = b ^ b << 19 ^ c ^ c << 14;
    v[i] = z1 ^ z2;
    v[before] = z0 ^ z0 << 11 ^ z1 ^ z1 << 7 ^ z2 ^ z2 << 13;
    both = both << 32 | v[before];
    if (word & 1) states[word / 2] = (both ^ MULTIPLIER) & (1ull << 48) - 1;
  }
}
""",
    MULTIPLIER=f"{lcg.MULTIPLIER}ull",
    INCREMENT=lcg.INCREMENT,
)
_DRAW = Kernel(
    "draw",
    r"""
typedef unsigned long long bits_t;

// The double with this number, from 0, of the generator that starts in `state`.
__device__ inline double double_at(bits_t state, index_t number) {
  bits_t multiplier = MULTIPLIER, increment = INCREMENT, mask = (1ull << 48) - 1;
  for (index_t steps = 2 * number + 1; steps; steps >>= 1) {
    if (steps & 1) state = state * multiplier + increment;
    increment *= multiplier + 1;
    multiplier *= multiplier;
  }
  bits_t next = state * MULTIPLIER + INCREMENT;
  return (((state & mask) >> 22 << 27) + ((next & mask) >> 21)) * 0x1p-53;
}

KERNEL draw(T* out, const bits_t* states, index_t count, index_t cols, bool normal,
            double low, double range) {
  FOR_EACH(i, count) {
    index_t row = i / cols, col = i - row * cols, left = col / BLOCK * BLOCK;
    index_t width = cols - left < BLOCK ? cols - left : BLOCK;
    bits_t state = states[row / BLOCK * ((cols + BLOCK - 1) / BLOCK) + col / BLOCK];
    index_t number = 1 + row % BLOCK * width + col - left;
    if (normal) {
      double radius = sqrt(-2 * log(double_at(state, number & ~1)));
      double angle = 2 * 3.141592653589793 * double_at(state, number | 1);
      out[i] = radius * (number & 1 ? sin(angle) : cos(angle));
    } else {
      // Rounded step by step, as on the host.
      out[i] = __dadd_rn(__dmul_rn(double_at(state, number), range), low);
    }
  }
}
""",
    MULTIPLIER=f"{lcg.MULTIPLIER}ull",
    INCREMENT=lcg.INCREMENT,
    BLOCK=blocks.BLOCK,
)
# What drawing a value costs on the host, in plain passes over a cell.
_PASSES_PER_DRAW = 16


@construction.fill.gpu
@traits(cells=lambda data, rows, cols, byrow: rows * cols)
def _(gpu: GPUContext, data: float, rows: int, cols: int, byrow: bool) -> Any:
    shape = rows, cols
    return NotImplemented if fills_sparse(data, shape) else copying.full(gpu, shape, data)


@construction.reshape.gpu
@traits(transposed=True)
def _(gpu: GPUContext, data: DeviceArray, rows: int, cols: int, byrow: bool) -> DeviceArray:
    if byrow:
        return copying.by_rows(gpu, data).view((rows, cols))
    return copying.by_rows(gpu, data.T).view((cols, rows)).T


@construction.seq.gpu
@traits(cells=lambda start, to, incr: construction.sequence_steps(start, to, incr)[0])
def _(gpu: GPUContext, start: float, to: float, incr: float | None) -> Any:
    count, step = construction.sequence_steps(start, to, incr)
    if not construction.counts_exactly(start, to, step):
        return NotImplemented
    out = gpu.empty((count, 1))
    gpu.kernel(_COUNT_UP).over(count, out, start, step, count)
    return out


def draws_on_device(
    rows: int, cols: int, low: float, high: float, sparsity: float, pdf: str, mean: float
) -> bool:
    """Whether each cell can be drawn by itself, unlike where zeros go and Poisson counts."""
    stream = random.value_stream(pdf, low, high, mean)
    varies = low != high or isinstance(stream, streams.Normal)
    return sparsity == 1 and stream.jumps and rows * cols > 0 and varies


@random.rand.gpu
@traits(cells=lambda rows, cols, *rest: rows * cols * _PASSES_PER_DRAW, numbers=("seed",))
def _(
    gpu: GPUContext,
    session: Session,
    rows: int,
    cols: int,
    low: float,
    high: float,
    sparsity: float,
    pdf: str,
    mean: float,
    seed: int | DeviceScalar,
) -> Any:
    stream = random.value_stream(pdf, low, high, mean)
    is_sparse = sparse_random.pays(gpu, stream, (rows, cols), sparsity)
    if not (is_sparse or draws_on_device(rows, cols, low, high, sparsity, pdf, mean)):
        return NotImplemented
    seed = session.next_seed() if type(seed) is int and seed == NO_SEED else seed
    if is_sparse:
        return sparse_random.uniform(gpu, (rows, cols), sparsity, low, high, operator.index(seed))
    normal, out = isinstance(stream, streams.Normal), gpu.empty((rows, cols))
    states = gpu.empty((pieces(rows, blocks.BLOCK), pieces(cols, blocks.BLOCK)), np.uint64)
    gpu.kernel(_SEED_BLOCKS)(1, 1, states, *passed(seed), states.size)
    gpu.kernel(_DRAW).over(out.size, out, states, out.size, cols, normal, low, high - low)
    return out


def _tabulate(gpu: GPUContext, A: DeviceArray, B: Any, W: Any, rows: int, cols: int) -> Any:
    """The host takes indices that are missing or wrong, and missing weights."""
    known = reductions.all_finite(gpu, W) if isinstance(W, DeviceArray) else np.isfinite(W)
    if A.size == 0 or not known:
        return NotImplemented
    if -1 in (rows, cols):
        rows = cols = -1
    shape = _extent(gpu, A, rows), _extent(gpu, B, cols)
    if 0 in shape:
        return NotImplemented
    return added_up(gpu, table_terms(A, B, W, shape), sort=table_needs_order(gpu, A, W))


def table_terms(A: DeviceArray, B: Any, W: Any, shape: tuple[int, int]) -> Terms:
    """Pairs outside the table, and those with NaN, add nothing."""
    operands = [
        each for X in (B, W) for each in ((None, X) if type(X) is not DeviceArray else (X, 0))
    ]
    return Terms(shape, A.size, _TABULATE, (*shape, A, *operands, A.size))


def table_needs_order(gpu: GPUContext, A: DeviceArray, W: Any) -> bool:
    ones_would_stall = A.size * np.finfo(gpu.dtype).eps > 1
    return bool(ones_would_stall or (gpu.settings.deterministic and isinstance(W, DeviceArray)))


def _extent(gpu: GPUContext, indices: DeviceArray | float, given: int) -> int:
    """The table's size along these indices, or 0 if they are not all valid."""
    if isinstance(indices, DeviceArray):
        lowest = reductions.of_all(gpu, reductions.MINIMUM, indices)
        highest = reductions.of_all(gpu, reductions.MAXIMUM, indices)
    else:
        lowest = highest = indices
    if not (1 <= lowest <= highest <= LONGEST_SIDE and -1 <= given <= LONGEST_SIDE):
        return 0
    return int(highest) if given == -1 else given


tables.table.gpu(lambda gpu, A, B, W: _tabulate(gpu, A, B, W, -1, -1))
tables.sized_table.gpu(lambda gpu, A, B, rows, cols: _tabulate(gpu, A, B, 1.0, rows, cols))
tables.sized_weighted_table.gpu(lambda gpu, A, B, W, *rest: _tabulate(gpu, A, B, W, *rest[:2]))
