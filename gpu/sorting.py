"""Sorting and searching whole numbers.

The sort goes through the keys' digits from the lowest. For each, a warp counts the digits in its
stretch of the keys, a scan of all counts tells where they go, and the warp moves them there.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from . import scans
from .array import DeviceArray
from .kernels import THREADS, Kernel
from .sizes import WARP, pieces

if TYPE_CHECKING:
    from .context import GPUContext

_DIGIT_BITS = 8
_KEYS_PER_WARP = 1024

#: For kernels that search.
COUNT_BELOW = r"""
template <typename K>
__device__ inline index_t count_below(const K* sorted, index_t count, index_t bound) {
  index_t low = 0, high = count;
  while (low < high) {
    index_t middle = (low + high) / 2;
    if (sorted[middle] < bound) low = middle + 1;
    else high = middle;
  }
  return low;
}
"""
_DEAL_BY_DIGIT = Kernel(
    "deal_by_digit",
    r"""
// Without `ends` it only fills `counts`, which has a line for each digit and a cell for each warp.
KERNEL deal_by_digit(double* counts, index_t* to_keys, T* to_values, const double* ends,
                     const index_t* keys, const T* values, index_t count, index_t lowest,
                     int shift) {
  __shared__ index_t places[WARPS][DIGITS];
  const int lane = threadIdx.x % 32;
  const index_t warp = blockIdx.x * index_t(WARPS) + threadIdx.x / 32;
  const index_t warps = (count + STRETCH - 1) / STRETCH, end = min(count, (warp + 1) * STRETCH);
  if (warp >= warps) return;
  index_t* const next = places[threadIdx.x / 32];
  for (int digit = lane; digit < DIGITS; digit += 32)
    next[digit] = ends && (digit || warp) ? ends[digit * warps + warp - 1] : 0;
  __syncwarp();
  for (index_t at = warp * STRETCH + lane; at - lane < end; at += 32) {
    const index_t key = at < end ? keys[at] : 0;
    const T value = at < end && ends ? values[at] : 0;
    const int digit = at < end ? (key - lowest) >> shift & (DIGITS - 1) : DIGITS;
    const unsigned alike = __match_any_sync(~0u, digit);
    const int before = __popc(alike & ((1u << lane) - 1));
    const index_t place = at < end ? next[digit] + before : 0;
    __syncwarp();
    if (at < end && !before) next[digit] += __popc(alike);
    __syncwarp();
    if (at < end && ends) to_keys[place] = key, to_values[place] = value;
  }
  if (!ends)
    for (int digit = lane; digit < DIGITS; digit += 32) counts[digit * warps + warp] = next[digit];
}
""",
    WARPS=THREADS // WARP,
    DIGITS=2**_DIGIT_BITS,
    STRETCH=_KEYS_PER_WARP,
)


def sorted_by_key(
    gpu: GPUContext, keys: DeviceArray, values: DeviceArray, possible: range
) -> tuple[DeviceArray, DeviceArray]:
    """Both in the order of the int64 `keys`. Equal keys stay in their order.

    The arrays that are given may be overwritten.
    """
    count, lowest = keys.size, possible.start
    launcher, warps = gpu.kernel(_DEAL_BY_DIGIT, values.dtype), pieces(count, _KEYS_PER_WARP)
    blocks = pieces(warps * WARP, THREADS)
    counts = gpu.empty((warps << _DIGIT_BITS, 1), np.float64)
    given = keys, values
    spare = gpu.empty(keys.shape, keys.dtype), gpu.empty(values.shape, values.dtype)
    for shift in range(0, (possible.stop - 1 - lowest).bit_length(), _DIGIT_BITS):
        launcher(blocks, THREADS, counts, None, None, None, *given, count, lowest, shift)
        ends = scans.scan(gpu, scans.SUM, counts)
        launcher(blocks, THREADS, None, *spare, ends, *given, count, lowest, shift)
        given, spare = spare, given
    return given
