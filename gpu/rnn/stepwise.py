"""A layer's steps as a cuBLAS product and one kernel each. It takes any size."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..array import DeviceArray
from ..kernels import Kernel
from ..products import matmul
from .cell_text import CELL_SOURCE, PARAMETERS, LayerArguments, cell_defines
from .spec import RnnProblem, RnnSpec

if TYPE_CHECKING:
    from ..context import GPUContext

_STEP = Kernel(
    "rnn_step",
    CELL_SOURCE
    + r"""
// `narrow` and `wide` have a row for each sequence, of its units and of their gates. Forward, the
// product takes the first to the second, and backward the second to the first. `h` and `c` have
// the rest of the state. A step before the first only begins, and one after the last only finishes.
KERNEL rnn_step(PARAMETERS, T* __restrict__ narrow, T* __restrict__ wide, T* __restrict__ h,
                T* __restrict__ c, int step) {
  const Layer layer THE_LAYER;
  FOR_EACH(i, (index_t)DIRECTIONS * batch * HIDDEN) {
    const index_t sequence = i / HIDDEN;
    const int number = i - sequence * HIDDEN, direction = DIRECTIONS > 1 && sequence >= batch;
    T* gate = wide + sequence * GATES * HIDDEN + number;
    Unit unit;
    unit.place(layer, direction, sequence - direction * batch, number, step);
    T read[READ] = {};
    unit.reads(0, [&](int k, const T* from) { read[k] = *from; });
#if BACKWARD
    const bool carries_h = MODE == GRU || lengths;
    if (step == 0) unit.begin(layer);
    else unit.h = carries_h ? h[i] : T(0), unit.c = MODE == LSTM ? c[i] : T(0);
    const T product = step ? narrow[i] : T(0);
    if (step == steps) {
      unit.h += product;
      unit.finish(layer);
      continue;
    }
    T shares[BIAS_SHARES] = {};
    if (step && bias_shares)
      UNROLLED(g, BIAS_SHARES) shares[g] = bias_shares[unit.share_at + g * HIDDEN];
    BackwardStep now;
    now.prepare(unit, read);
    now.take(unit, product);
    now.store(unit);
    UNROLLED(g, GATES) gate[g * HIDDEN] = now.recurrent(g);
    if (bias_shares)
      UNROLLED(g, BIAS_SHARES) bias_shares[unit.share_at + g * HIDDEN] = shares[g] + now.d[g];
    if (carries_h) h[i] = unit.h;
#else
    if (step < 0) {
      unit.begin(layer);
    } else {
      unit.h = narrow[i], unit.c = MODE == LSTM ? c[i] : T(0);
      T products[GATES];
      UNROLLED(g, GATES) products[g] = gate[g * HIDDEN];
      ForwardStep now;
      now.prepare(unit, read, Biases(layer, direction, number));
      now.take(unit, products);
      now.store(unit);
    }
    narrow[i] = unit.h;
    if (step == steps - 1) unit.finish(layer);
#endif
    if (MODE == LSTM) c[i] = unit.c;
  }
}
""".replace("PARAMETERS", PARAMETERS),
    **cell_defines(RnnSpec("gru", 1, 20), stacked=False, backward=True),
)


class Steps:
    name = "stepwise"

    def __init__(self, gpu: GPUContext, problem: RnnProblem) -> None:
        self._gpu, self._problem = gpu, problem
        spec = problem.spec
        self._units = problem.batch * spec.outputs
        self.scratch_cells = (spec.gates + 3) * self._units
        self._kernels = [
            gpu.kernel(_STEP, **cell_defines(spec, problem.stacked, backward))
            for backward in (False, True)[: 1 + problem.training]
        ]

    def run(
        self,
        layer: LayerArguments,
        matrices: list[DeviceArray],
        scratch: DeviceArray,
        backward: bool,
    ) -> None:
        spec, units = self._problem.spec, self._units

        def by_direction(start: int, width: int) -> list[DeviceArray]:
            size = layer.batch * width
            return [
                scratch.view((layer.batch, width), start + k * size) for k in range(len(matrices))
            ]

        narrow = by_direction(0, spec.hidden)
        wide = by_direction(units, spec.gates * spec.hidden)
        carried = [scratch.view((units,), (k + spec.gates) * units) for k in (1, 2)]
        if backward:
            products = list(zip(wide, (matrix.T for matrix in matrices), narrow, strict=True))
            steps = range(layer.steps + (layer.h_out is not None or layer.c_out is not None))
        else:
            products = list(zip(narrow, matrices, wide, strict=True))
            steps = range(-1, layer.steps)
        for step in steps:
            for left, right, out in products if step > steps.start else ():
                matmul(self._gpu, left, right, out)
            self._kernels[backward].over(units, *layer, narrow[0], wide[0], *carried, step)
