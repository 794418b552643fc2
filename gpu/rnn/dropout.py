"""Dropout between two layers, with the masks that `masks` defines."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ..array import DeviceArray
from ..copying import CONVERTING, UNCONVERTED, conversion
from ..kernels import Kernel
from ..owner import Owner
from ..scalars import passed
from .masks import threshold
from .network import Seed

if TYPE_CHECKING:
    from ..context import GPUContext

_DRAW_MASK = Kernel(
    "draw_mask",
    r"""
typedef unsigned long long word;

// Philox 4x64-10 (Salmon, Moraes, Dror and Shaw, 2011), for the counter (low, 0, 0, 0).
__device__ inline void philox(word* v, word low, word key0, word key1) {
  const word m0 = 0xD2E7470EE14C6C93ULL, m1 = 0xCA5A826395121157ULL;
  v[0] = low, v[1] = v[2] = v[3] = 0;
  for (int round = 0; round < 10; ++round) {
    word first = __umul64hi(m1, v[2]) ^ v[1] ^ key0, third = __umul64hi(m0, v[0]) ^ v[3] ^ key1;
    v[1] = m1 * v[2], v[3] = m0 * v[0], v[0] = first, v[2] = third;
    key0 += 0x9E3779B97F4A7C15ULL, key1 += 0xBB67AE8584CAA73BULL;
  }
}

// The mask has groups of `lines` lines, which lie `group_gap` and `line_gap` places apart.
KERNEL draw_mask(bool* mask, const long long* seed_at, long long given_seed,
                 unsigned long long layer, unsigned least, index_t count, index_t width,
                 index_t lines, index_t group_gap, index_t line_gap, index_t first) {
  const word seed = number_of(seed_at, given_seed);
  FOR_EACH(i, count) {
    const index_t line = i / width, group = line / lines;
    const index_t place = first + group * group_gap + (line - group * lines) * line_gap + i % width;
    word v[4];
    philox(v, place / 8 + 1, seed, layer);
    word bits = place & 4 ? (place & 2 ? v[3] : v[2]) : (place & 2 ? v[1] : v[0]);
    mask[i] = (unsigned)(bits >> 32 * (place & 1)) >= least;
  }
}
""",
)
_APPLY_MASK = Kernel(
    "apply_mask",
    CONVERTING
    + r"""
KERNEL apply_mask(TARGET* to, const SOURCE* from, const bool* mask, T scale, index_t count) {
  FOR_EACH(i, count) to[i] = write(read(from[i]) * mask[i] * scale);
}
""",
    **UNCONVERTED,
)


class Dropout(Owner):
    """The mask on the inputs of one layer, which stays as it is until the next `draw`.

    `shape` is steps x batch x width for the whole batch, and the mask is batch x steps x width.
    One that serves only some `rows` is in cuDNN's order, with the steps first.
    """

    def __init__(
        self,
        gpu: GPUContext,
        rate: float,
        layer: int,
        shape: tuple[int, int, int],
        rows: range | None = None,
    ) -> None:
        self._gpu, self._rate, self._layer = gpu, rate, layer
        steps, batch, width = shape
        if rows is None:
            self._places = width, steps, width, batch * width, 0
        else:
            self._places = width, len(rows), batch * width, width, rows.start * width
            batch = len(rows)
        with self.acquiring() as stack:
            mask = gpu.empty((steps * batch, width), np.bool_, "dropout")
            self._mask = stack.enter_context(mask)

    def draw(self, seed: Seed) -> None:
        if isinstance(seed, int):
            seed = (seed + 2**63) % 2**64 - 2**63
        key, count = (*passed(seed), self._layer), self._mask.size
        draw = self._gpu.kernel(_DRAW_MASK)
        draw.over(count, self._mask, *key, threshold(self._rate), count, *self._places)

    def apply(self, target: DeviceArray, source: DeviceArray) -> None:
        scale, count = 1 / (1 - self._rate), self._mask.size
        apply = self._gpu.kernel(_APPLY_MASK, None, **conversion(source.dtype, target.dtype))
        apply.over(count, target, source, self._mask, scale, count)
