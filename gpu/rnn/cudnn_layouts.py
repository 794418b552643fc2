"""Kernels that move sequences, states and weights between a caller's layout and cuDNN's.

Each also converts between the type of variables and that of the tensor cores.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

from ..array import DeviceArray
from ..copying import CONVERTING, UNCONVERTED, conversion
from ..kernels import Kernel, Launcher
from .network import StackedWeights
from .spec import RnnSpec, WeightSlices

if TYPE_CHECKING:
    from ..context import GPUContext

E = TypeVar("E")

_SAME_TYPE = {**UNCONVERTED, "INWARD": True}
_MOVING = (
    CONVERTING
    + r"""
// Between cell `inner` of cuDNN's array and cell `outer` of the caller's.
__device__ inline void move(TARGET* to, const SOURCE* from, index_t inner, index_t outer,
                            bool valid, bool add) {
  index_t target = INWARD ? inner : outer;
  T value = valid ? (T)read(from[INWARD ? outer : inner]) : T(0);
  to[target] = write(add ? value + (T)to[target] : value);
}
"""
)
_MOVE_SLOTS = Kernel(
    "move_slots",
    _MOVING
    + r"""
KERNEL move_slots(TARGET* to, const SOURCE* from, const int* lengths,
                  index_t count, index_t batch, index_t width, index_t row_cells) {
  FOR_EACH(i, count) {
    index_t line = i / width, slot = line / batch, row = line - slot * batch;
    index_t outer = row * row_cells + slot * width + (i - line * width);
    move(to, from, i, outer, !lengths || slot < lengths[row], false);
  }
}
""",
    **_SAME_TYPE,
)
_MOVE_FLAT_WEIGHTS = Kernel(
    "move_flat_weights",
    _MOVING
    + r"""
KERNEL move_flat_weights(TARGET* to, const SOURCE* from, bool add,
                         index_t wx, index_t wh, index_t bx, index_t bh,
                         index_t start, index_t wx_end, index_t wh_end, index_t units) {
  FOR_EACH(i, wh_end + 2 * units) {
    index_t inner = i < wx_end ? wx + i
                  : i < wh_end ? wh + (i - wx_end)
                  : i < wh_end + units ? bx + (i - wh_end) : bh + (i - wh_end - units);
    move(to, from, inner, start + i, true, add);
  }
}
""",
    **_SAME_TYPE,
)
_MOVE_STACKED_WEIGHTS = Kernel(
    "move_stacked_weights",
    _MOVING
    + r"""
KERNEL move_stacked_weights(TARGET* to, const SOURCE* from, TARGET* bias_to,
                            const SOURCE* bias_from, bool add,
                            index_t wx, index_t wh, index_t bx, index_t bh,
                            index_t inputs, index_t hidden) {
  FOR_EACH(i, (inputs + hidden + 1) * 4 * hidden) {
    index_t row = i / (4 * hidden), col = i - row * 4 * hidden;
    // The last two gates change places.
    index_t unit = col < 2 * hidden ? col : col < 3 * hidden ? col + hidden : col - hidden;
    if (row < inputs) {
      move(to, from, wx + unit * inputs + row, i, true, add);
    } else if (row < inputs + hidden) {
      move(to, from, wh + unit * hidden + (row - inputs), i, true, add);
    } else {
      // cuDNN's fast algorithms need two biases. The second is zero, and has the same gradient.
      move(bias_to, bias_from, bx + unit, col, true, add);
      if (INWARD) to[bh + unit] = write(T(0));
    }
  }
}
""",
    **_SAME_TYPE,
)


class Mover:
    """Moves cells one way: `inward`, to cuDNN's arrays, or back out of them."""

    def __init__(self, gpu: GPUContext, *, inward: bool) -> None:
        self._gpu = gpu
        self._inward = inward
        target, source = self._to_and_from(gpu.narrow_dtype, gpu.dtype)
        self._macros = conversion(source, target)

    def slots(
        self,
        inner: DeviceArray,
        outer: DeviceArray,
        corner: tuple[int, int],
        lengths: DeviceArray | None = None,
    ) -> None:
        """`inner` is slots x batch x width, where a slot is a step or a layer's state.

        `outer` has those slots side by side from `corner` on. Past its length a row is zero.
        """
        _, batch, width = inner.shape
        row_cells, count = outer.shape[1], inner.size
        start = outer.address + (corner[0] * row_cells + corner[1]) * outer.dtype.itemsize
        ends = self._to_and_from(inner.address, start)
        self._kernel(_MOVE_SLOTS).over(count, *ends, lengths, count, batch, width, row_cells)

    def flat_weights(
        self,
        space: DeviceArray,
        starts: Sequence[int],
        flat: DeviceArray,
        slices: WeightSlices,
        add: bool,
    ) -> None:
        """One direction of one layer. With `add`, the target is added to."""
        start = slices.input_matrix.start
        ends = slices.input_matrix.stop - start, slices.recurrent_matrix.stop - start
        units = slices.input_bias.stop - slices.input_bias.start
        self._kernel(_MOVE_FLAT_WEIGHTS).over(
            ends[1] + 2 * units, *self._to_and_from(space, flat), add, *starts, start, *ends, units
        )

    def stacked_weights(
        self,
        space: DeviceArray,
        starts: Sequence[int],
        stacked: StackedWeights,
        spec: RnnSpec,
        add: bool,
    ) -> None:
        arrays = *self._to_and_from(space, stacked.matrix), *self._to_and_from(space, stacked.bias)
        self._kernel(_MOVE_STACKED_WEIGHTS).over(
            stacked.matrix.size + stacked.bias.size, *arrays, add, *starts, spec.inputs, spec.hidden
        )

    def _to_and_from(self, inner: E, outer: E) -> tuple[E, E]:
        return (inner, outer) if self._inward else (outer, inner)

    def _kernel(self, kernel: Kernel) -> Launcher:
        return self._gpu.kernel(kernel, None, INWARD=self._inward, **self._macros)
