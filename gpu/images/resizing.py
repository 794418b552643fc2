"""Resizing images, and its adjoint. Both gather, so both repeat bit for bit."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from ..array import DeviceArray
from ..kernels import Kernel
from ..sizes import pieces
from .algorithm import ArrayAlgorithm
from .cuda_text import INDEX_SOURCE
from .resize_weights import resize_band
from .specs import ResizeSpec

if TYPE_CHECKING:
    from ..context import GPUContext

# A thread makes one pixel of this many planes, which share its weights and overlap their loads.
_PLANES = 4
_APPLY_BANDS = Kernel(
    "apply_bands",
    INDEX_SOURCE
    + r"""
template <index_t FROM, index_t TO, int TAPS> struct Band {
  static constexpr index_t from = FROM, to = TO;
  static constexpr int taps = TAPS;
};
using Down = Band<DOWN>;
using Across = Band<ACROSS>;

// The weights are stored tap by tap. A zero stands for no tap, and lets no NaN through.
KERNEL apply_bands(T* __restrict__ target, const T* __restrict__ source, index_t planes,
                   const int* __restrict__ tops, const T* __restrict__ down_weights,
                   const int* __restrict__ lefts, const T* __restrict__ across_weights) {
  FOR_EACH(item, pieces(planes, PLANES) * Down::to * Across::to) {
    unsigned long long rest = item;
    const index_t x = take<Across::to>(rest), y = take<Down::to>(rest), first = rest * PLANES;
    const T* corner = source + (first * Down::from + tops[y]) * Across::from + lefts[x];
    T sums[PLANES] = {};
    _Pragma("unroll 4") for (int i = 0; i < Down::taps; ++i) {
      const T down = down_weights[i * Down::to + y];
      T rows[PLANES] = {};
      _Pragma("unroll 8") for (int j = 0; j < Across::taps; ++j) {
        const T across = across_weights[j * Across::to + x];
        UNROLLED(p, PLANES) {
          const bool counts = first + p < planes && down != 0 && across != 0;
          rows[p] += across * (counts ? corner[(p * Down::from + i) * Across::from + j] : T(0));
        }
      }
      UNROLLED(p, PLANES) sums[p] += down * rows[p];
    }
    UNROLLED(p, PLANES)
      if (first + p < planes) target[((first + p) * Down::to + y) * Across::to + x] = sums[p];
  }
}
""",
    PLANES=_PLANES,
    DOWN="5, 9, 2",
    ACROSS="7, 3, 4",
)


class ResizeAlgorithm(ArrayAlgorithm):
    """`forward` resizes images, and `backward` is its exact adjoint. It owns their weights."""

    def __init__(self, gpu: GPUContext, spec: ResizeSpec) -> None:
        super().__init__(gpu)
        self.spec = spec
        self._prepared: dict[bool, tuple[dict[str, Any], list[DeviceArray]]] = {}
        with self.acquiring():
            pass

    def forward(self, x: Any, out: Any = None) -> Any:
        work = functools.partial(self._launch, False)
        return self._apply(work, {"x": (x, self.spec.input_shape)}, self.spec.output_shape, out)

    def backward(self, dy: Any, out: Any = None) -> Any:
        work = functools.partial(self._launch, True)
        return self._apply(work, {"dy": (dy, self.spec.output_shape)}, self.spec.input_shape, out)

    def _launch(self, backward: bool, source: DeviceArray, target: DeviceArray) -> None:
        if backward not in self._prepared:
            self._prepared[backward] = self._prepare(backward)
        defines, tables = self._prepared[backward]
        planes = self.spec.input_shape[0] * self.spec.input_shape[1]
        items = pieces(planes, _PLANES) * (target.size // planes)
        self._gpu.kernel(_APPLY_BANDS, **defines).over(items, target, source, planes, *tables)

    def _prepare(self, backward: bool) -> tuple[dict[str, Any], list[DeviceArray]]:
        gpu, spec, own = self._gpu, self.spec, self.require_open().enter_context
        defines, tables = {}, []
        for side, name in enumerate(("DOWN", "ACROSS")):
            size, new_size = spec.input_shape[2 + side], spec.output_size[side]
            band = resize_band(size, new_size, spec.mode, spec.align_corners)
            band = band.transposed() if backward else band
            defines[name] = "{}, {}, {}".format(band.columns, *band.weights.shape)
            tables.append(own(gpu.upload(band.first, np.int32, "workspace")))
            tables.append(own(gpu.upload(band.weights.T, kind="workspace")))
        return defines, tables
