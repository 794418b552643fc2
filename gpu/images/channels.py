"""Bias and batch normalisation: matrices with one image a row, and a value for each channel."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ..array import DeviceArray
from ..kernels import THREADS, Kernel
from ..sizes import pieces
from .cuda_text import INDEX_SOURCE, REDUCE_SOURCE, number_type

if TYPE_CHECKING:
    from ..context import GPUContext

_CELLS_PER_BLOCK = 16 * THREADS
_MOST_PARTS = 64

_BIAS_CELLS = 4
_BIAS = Kernel(
    "bias",
    INDEX_SOURCE
    + r"""
// A thread has CELLS cells, `gap` apart, so that several loads are on their way at once.
KERNEL bias(T* __restrict__ y, const T* __restrict__ x, const T* __restrict__ b, bool multiplies,
            index_t count, index_t gap) {
  FOR_EACH(first, gap) {
    T cells[CELLS], values[CELLS];
    UNROLLED(k, CELLS) {
      const NUMBER i = min(first + k * gap, count - 1);
      cells[k] = x[i], values[k] = b[i / PIXELS % CHANNELS];
    }
    UNROLLED(k, CELLS) if (first + k * gap < count)
      y[first + k * gap] = multiplies ? cells[k] * values[k] : cells[k] + values[k];
  }
}
""",
    CELLS=_BIAS_CELLS,
    NUMBER="unsigned",
    CHANNELS=3,
    PIXELS=5,
)
# Note [Moments]. With d = x - centre, a channel needs the sums of d, of g and of d * g, where g is
# the gradient, or d itself for a variance. For that the centre is the channel's first pixel, so
# that a large mean costs no digits. Each block sums a part, in double, and one thread the parts.
_MOMENTS_SOURCE = r"""
struct Moments {
  double d, g, dg;
  __device__ Moments operator+(Moments more) const {
    return {d + more.d, g + more.g, dg + more.dg};
  }
};
__device__ inline Moments total(const Moments* parts, index_t count) {
  Moments sum = {};
  for (index_t part = 0; part < count; ++part) sum = sum + parts[part];
  return sum;
}
"""
_SUM_PARTS = Kernel(
    "sum_parts",
    REDUCE_SOURCE
    + _MOMENTS_SOURCE
    + r"""
KERNEL sum_parts(Moments* parts, const T* x, const T* dy, const T* mean, index_t count,
                 index_t pixels) {
  const index_t channel = blockIdx.x, channels = gridDim.x;
  const double centre = mean ? mean[channel] : x[channel * pixels];
  Moments sum = {};
  for (index_t i = blockIdx.y * 256 + threadIdx.x; i < count; i += gridDim.y * 256) {
    const index_t at = i + (i / pixels * (channels - 1) + channel) * pixels;
    const double d = x[at] - centre, g = dy ? dy[at] : d;
    sum = sum + Moments{d, g, d * g};
  }
  sum = across_lanes<256>(sum, Add());
  if (threadIdx.x == 0) parts[channel * gridDim.y + blockIdx.y] = sum;
}
""",
)
_STATISTICS = Kernel(
    "statistics",
    _MOMENTS_SOURCE
    + r"""
// Without `parts`, the running statistics stand in for the batch's.
KERNEL statistics(T* new_mean, T* new_var, T* mean, T* inv_sd, const Moments* parts, const T* x,
                  const T* run_mean, const T* run_var, double eps, double mu, index_t channels,
                  index_t part_count, index_t count, index_t pixels) {
  FOR_EACH(c, channels) {
    double average = run_mean[c], variance = run_var[c];
    if (parts) {
      const Moments sum = total(parts + c * part_count, part_count);
      average = x[c * pixels] + sum.d / count;
      variance = (sum.dg - sum.d * sum.d / count) / count;
      if (variance < 0) variance = 0;
    }
    new_mean[c] = parts ? mu * run_mean[c] + (1 - mu) * average : average;
    new_var[c] = parts ? mu * run_var[c] + (1 - mu) * variance : variance;
    mean[c] = average;
    inv_sd[c] = 1 / sqrt(variance + eps);
  }
}
""",
)
_NORMALISE = Kernel(
    "normalise",
    r"""
KERNEL normalise(T* y, const T* x, const T* gamma, const T* beta, const T* mean, const T* inv_sd,
                 index_t count, index_t channels, index_t pixels) {
  FOR_EACH(i, count) {
    const index_t c = i / pixels % channels;
    y[i] = (x[i] - mean[c]) * (gamma[c] * inv_sd[c]) + beta[c];
  }
}
""",
)
_PARAMETER_GRADIENTS = Kernel(
    "parameter_gradients",
    _MOMENTS_SOURCE
    + r"""
// Also gives the line, over x - mean, that normalising takes out of each channel's gradient.
KERNEL parameter_gradients(T* dgamma, T* dbeta, T* lines, const Moments* parts, const T* inv_sd,
                           index_t channels, index_t part_count, index_t count) {
  FOR_EACH(c, channels) {
    const Moments sum = total(parts + c * part_count, part_count);
    const double slope = sum.dg * inv_sd[c] * inv_sd[c] / count;
    dgamma[c] = sum.dg * inv_sd[c];
    dbeta[c] = sum.g;
    lines[2 * c] = slope;
    lines[2 * c + 1] = (sum.g - slope * sum.d) / count;
  }
}
""",
)
_INPUT_GRADIENT = Kernel(
    "input_gradient",
    r"""
KERNEL input_gradient(T* dx, const T* x, const T* dy, const T* gamma, const T* mean,
                      const T* inv_sd, const T* lines, index_t count, index_t channels,
                      index_t pixels) {
  FOR_EACH(i, count) {
    const index_t c = i / pixels % channels;
    dx[i] = (dy[i] - (x[i] - mean[c]) * lines[2 * c] - lines[2 * c + 1]) * (gamma[c] * inv_sd[c]);
  }
}
""",
)


def bias(gpu: GPUContext, x: DeviceArray, b: DeviceArray, multiplies: bool) -> DeviceArray:
    y = gpu.empty(x.shape)
    if x.size:
        sizes = {"CHANNELS": b.size, "PIXELS": x.shape[1] // b.size, "NUMBER": number_type(x.size)}
        gap = pieces(x.size, _BIAS_CELLS)
        gpu.kernel(_BIAS, None, **sizes).over(gap, y, x, b, multiplies, x.size, gap)
    return y


def batch_norm(
    gpu: GPUContext,
    x: DeviceArray,
    gamma: DeviceArray,
    beta: DeviceArray,
    running: tuple[DeviceArray, DeviceArray],
    training: bool,
    eps: float,
    mu: float,
) -> tuple[DeviceArray, ...]:
    """The output, the new running mean and variance, the mean and 1 / sd. `x` is not empty."""
    channels, count, pixels = gamma.size, x.size // gamma.size, x.shape[1] // gamma.size
    y, statistics = gpu.empty(x.shape), [gpu.empty(gamma.shape) for _ in range(4)]
    parts = _sum_parts(gpu, x, None, None, channels) if training else None
    sizes = channels, parts.shape[1] if parts else 0, count, pixels
    gpu.kernel(_STATISTICS).over(channels, *statistics, parts, x, *running, eps, mu, *sizes)
    gpu.kernel(_NORMALISE).over(
        x.size, y, x, gamma, beta, *statistics[2:], x.size, channels, pixels
    )
    return y, *statistics


def batch_norm_backward(
    gpu: GPUContext,
    x: DeviceArray,
    dy: DeviceArray,
    gamma: DeviceArray,
    mean: DeviceArray,
    inv_sd: DeviceArray,
) -> tuple[DeviceArray, ...]:
    """The gradients of `x`, which is not empty, of gamma and of beta."""
    channels, count, pixels = gamma.size, x.size // gamma.size, x.shape[1] // gamma.size
    dx, dgamma, dbeta = gpu.empty(x.shape), gpu.empty(gamma.shape), gpu.empty(gamma.shape)
    with (
        _sum_parts(gpu, x, dy, mean, channels) as parts,
        gpu.empty((channels, 2), kind="workspace") as lines,
    ):
        gpu.kernel(_PARAMETER_GRADIENTS).over(
            channels, dgamma, dbeta, lines, parts, inv_sd, channels, parts.shape[1], count
        )
        gpu.kernel(_INPUT_GRADIENT).over(
            x.size, dx, x, dy, gamma, mean, inv_sd, lines, x.size, channels, pixels
        )
    return dx, dgamma, dbeta


def _sum_parts(
    gpu: GPUContext, x: DeviceArray, dy: DeviceArray | None, mean: DeviceArray | None, channels: int
) -> DeviceArray:
    """See Note [Moments]."""
    count = x.size // channels
    grid = channels, min(pieces(count, _CELLS_PER_BLOCK), _MOST_PARTS)
    parts = gpu.empty((*grid, 3), np.float64, "workspace")
    gpu.kernel(_SUM_PARTS)(grid, THREADS, parts, x, dy, mean, count, x.shape[1] // channels)
    return parts
