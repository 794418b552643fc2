"""Sparse uniform `rand` on the GPU, with the cells that `random/blocks.py` draws on the host.

Where a block's next cell lies depends on the last, so each block is the work of one thread.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...gpu import scans
from ...gpu.context import GPUContext
from ...gpu.kernels import Kernel
from ...gpu.sparse import ADD_TERM, Terms, last_of
from ...lang.types import Shape
from ..random import blocks, lcg, streams
from ..sparsity import worth_sparse
from .terms import added_up, fits

_DRAW_BLOCKS = Kernel(
    "draw_blocks",
    ADD_TERM
    + r"""
typedef unsigned long long bits_t;

__device__ inline double next_double(bits_t& state) {
  const bits_t mask = (1ull << 48) - 1, first = state * MULTIPLIER + INCREMENT;
  state = first * MULTIPLIER + INCREMENT;
  return (((first & mask) >> 22 << 27) + ((state & mask) >> 21)) * 0x1p-53;
}

// Without `ends` it only counts each block's cells. A bit of `by_gaps` stands for each shape of
// block: whole, at the right edge, at the bottom, and in the corner.
KERNEL draw_blocks(T* out, index_t* keys, double* counts, const double* ends, const bits_t* seeds,
                   index_t rows, index_t cols, int by_gaps, double density, double log_of_miss,
                   double low, double range) {
  const index_t across = (cols + BLOCK - 1) / BLOCK;
  FOR_EACH(block, (rows + BLOCK - 1) / BLOCK * across) {
    const index_t top = block / across * BLOCK, left = block % across * BLOCK;
    const int height = min(rows - top, index_t(BLOCK)), width = min(cols - left, index_t(BLOCK));
    const bool skips = by_gaps >> (2 * (height < BLOCK) + (width < BLOCK)) & 1;
    bits_t values = seeds[block] ^ MULTIPLIER;
    bits_t places = bits_t(next_double(values) * 0x1p63) ^ MULTIPLIER;
    index_t made = ends && block ? ends[block - 1] : 0;
    for (double end = 0;;) {
      const double draw = next_double(places);
      end += skips ? ceil(log(draw) / log_of_miss) : 1;
      if (end > height * width) break;
      if (!skips && draw > density) continue;
      if (ends) {
        const int place = end - 1;
        const double value = __dadd_rn(__dmul_rn(next_double(values), range), low);
        add_term(out, keys, made, (top + place / width) * cols + left + place % width, value);
      }
      made++;
    }
    if (!ends) counts[block] = made;
  }
}
""",
    MULTIPLIER=f"{lcg.MULTIPLIER}ull",
    INCREMENT=lcg.INCREMENT,
    BLOCK=blocks.BLOCK,
)
# With less to do, or fewer blocks than processors, the host is quicker.
_FEWEST_CELLS = 2**20


def pays(gpu: GPUContext, stream: streams.Stream, shape: Shape, density: float) -> bool:
    expected = density * shape[0] * shape[1]
    return (
        isinstance(stream, streams.Uniform)
        and expected >= _FEWEST_CELLS
        and worth_sparse(*shape, expected)
        and shape[0] * shape[1] >= gpu.driver.processors * blocks.BLOCK**2
        and fits(gpu, shape, 2 * math.ceil(expected), sort=True)
    )


def uniform(
    gpu: GPUContext, shape: Shape, density: float, low: float, high: float, seed: int
) -> Any:
    seeds = gpu.upload(blocks.block_seeds(seed, shape), np.uint64)
    heights, widths = ((blocks.BLOCK, size % blocks.BLOCK or blocks.BLOCK) for size in shape)
    kinds = (blocks.by_gaps(height, width, density) for height in heights for width in widths)
    by_gaps = sum(flag << bit for bit, flag in enumerate(kinds))
    arguments = seeds, *shape, by_gaps, density, blocks.log_of_miss(density), low, high - low
    counts = gpu.empty((seeds.size, 1), np.float64)
    gpu.kernel(_DRAW_BLOCKS).over(seeds.size, None, None, counts, None, *arguments)
    ends = scans.scan(gpu, scans.SUM, counts)
    terms = Terms(shape, last_of(ends), _DRAW_BLOCKS, (None, ends, *arguments))
    return added_up(gpu, terms, sort=False)
