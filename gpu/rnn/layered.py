"""Our own network: layer after layer, in the caller's layouts.

Only what depends on the step before is left to a `Recurrence`. The inputs' share of the gates, and
the gradients of the inputs and of each weight matrix, are one product over all steps.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from ..array import DeviceArray
from ..copying import paste
from ..kernels import Kernel
from ..products import matmul
from ..sizes import pieces
from .cell_text import LayerArguments
from .dropout import Dropout
from .lengths import Lengths, own_lengths
from .network import Matrices, Network, Parts, Seed, StackedWeights, Weights
from .spec import RnnProblem

if TYPE_CHECKING:
    from ..context import GPUContext

_WITHIN_LENGTHS = Kernel(
    "within_lengths",
    r"""
KERNEL within_lengths(T* to, const T* from, const int* lengths, index_t row_cells, index_t width,
                      index_t count) {
  FOR_EACH(i, count) to[i] = i % row_cells < lengths[i / row_cells] * width ? from[i] : T(0);
}
""",
)
_SUM_BIASES = Kernel(
    "sum_biases",
    r"""
// A block sums 32 columns of one direction. A GRU's last recurrent bias has the extra share.
KERNEL sum_biases(T* input_bias, T* recurrent_bias, const T* shares, index_t weight_gap,
                  index_t batch, int gates, int hidden, bool has_extra) {
  __shared__ T sums[32][32];
  const int column = blockIdx.x * 32 + threadIdx.x, gate = column / hidden;
  const index_t width = (gates + 1) * hidden, at = blockIdx.y * weight_gap + column;
  const bool exists = gate < gates + has_extra;
  T sum = 0;
  for (index_t row = threadIdx.y; exists && row < batch; row += blockDim.y)
    sum += shares[(blockIdx.y * batch + row) * width + column];
  sums[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y || !exists) return;
  for (int other = 1; other < blockDim.y; ++other) sum += sums[other][threadIdx.x];
  if (gate < gates) input_bias[at] = sum;
  if (gate == gates) recurrent_bias[at - hidden] = sum;
  else if (recurrent_bias && gate < gates - has_extra) recurrent_bias[at] = sum;
}
""",
)


class Recurrence(Protocol):
    name: str
    scratch_cells: int

    def run(
        self,
        layer: LayerArguments,
        matrices: list[DeviceArray],
        scratch: DeviceArray,
        backward: bool,
    ) -> None:
        """All steps of a layer. `matrices` has each direction's recurrent one, hidden x gates."""


class _LayerWeights(NamedTuple):
    """Views of the weights or of their gradient. A matrix has a column for each gate unit."""

    input_matrices: list[DeviceArray]
    recurrent_matrices: list[DeviceArray]
    input_bias: DeviceArray
    recurrent_bias: DeviceArray | None
    gap: int


class _Records(NamedTuple):
    """See Note [Records]. `inputs` is empty where the layer reads the caller's."""

    gates: DeviceArray
    inner: DeviceArray
    before: DeviceArray
    inputs: DeviceArray


class LayeredNetwork(Network):
    keeps_arguments = True

    def __init__(
        self,
        gpu: GPUContext,
        problem: RnnProblem,
        lengths: Lengths | None,
        recurrence: Recurrence,
    ) -> None:
        self._gpu, self._problem, self._recurrence = gpu, problem, recurrence
        self.name = recurrence.name
        spec, batch, steps, padded, training, stacked = problem
        self._rows = rows = batch * steps
        gates, outputs = (spec.directions * rows, spec.gates * spec.hidden), (rows, spec.outputs)
        inputs = [(rows * padded, spec.inputs), *[outputs] * (spec.layers - 1)]
        # With the inputs beside the states, one product gives the stacked matrix's gradient.
        self._beside = spec.inputs * stacked
        inner = (gates[0] * (spec.gates > 1), spec.hidden)
        before = (gates[0], self._beside + spec.hidden)
        shares = (spec.directions * batch, (spec.gates + 1) * spec.hidden)
        passing = [shares, (rows * (spec.layers > 1), spec.outputs)]
        if not training:
            passing = [gates, max(inputs, key=math.prod)]
        self._passing = Parts(gpu.dtype, [*passing, (recurrence.scratch_cells,)])
        self.workspace_bytes = self._passing.nbytes
        self._lengths = None
        self._arguments: tuple[Matrices, Weights] | None = None
        self._records_are_spent = False
        with self.acquiring() as stack:
            own = stack.enter_context
            self._records = [
                _Records(*(own(gpu.empty(s, kind="reserve")) for s in (gates, inner, before, x)))
                for x in inputs * training
            ]
            self.reserve_bytes = sum(array.nbytes for kept in self._records for array in kept)
            if lengths is not None:
                kind = "reserve" if training else "workspace"
                self._lengths = own_lengths(gpu, lengths, kind, stack)
            self._dropouts = {
                layer: own(Dropout(gpu, spec.dropout, layer, (steps, batch, spec.outputs)))
                for layer in range(1, spec.layers * spec.drops)
            }
            stack.callback(setattr, self, "_arguments", None)

    def forward(
        self,
        given: Matrices,
        weights: Weights,
        results: Matrices,
        seed: Seed,
        workspace: DeviceArray,
    ) -> None:
        for dropout in self._dropouts.values():
            dropout.draw(seed)
        self._arguments = (given, weights) if self._problem.training else None
        self._forward(given, weights, results, workspace)

    def _forward(
        self, given: Matrices, weights: Weights, results: Matrices, workspace: DeviceArray
    ) -> None:
        gpu, spec = self._gpu, self._problem.spec
        *shared, scratch, _ = self._passing.within(workspace)
        for layer in range(spec.layers):
            x, own = self._inputs(layer, given, shared), self._layer_weights(weights, layer)
            if layer in self._dropouts:
                self._dropouts[layer].apply(x, x)
            elif self._lengths is not None and not layer:
                # The padding may hold NaN, which a gradient of zero would not keep out of dw.
                sizes = self._problem.steps * spec.inputs, spec.inputs, x.size
                gpu.kernel(_WITHIN_LENGTHS).over(x.size, x, given.sequences, self._lengths, *sizes)
            records = self._records[layer][:3] if self._records else (shared[0], None, None)
            for matrix, gates in zip(own.input_matrices, self._halves(records[0]), strict=True):
                matmul(gpu, x, matrix, gates)
            if self._beside and self._records:
                paste(gpu, self._records[layer].before, 0, 0, x)
            is_top = layer == spec.layers - 1
            y = results.sequences if is_top else self._inputs(layer + 1, given, shared)
            arguments = self._layer_arguments(layer, records, own, given, results)._replace(y=y)
            self._recurrence.run(arguments, own.recurrent_matrices, scratch, backward=False)
        self._records_are_spent = False

    def backward(
        self, given: Matrices, d_weights: Weights | None, results: Matrices, workspace: DeviceArray
    ) -> None:
        assert self._arguments is not None
        if self._records_are_spent:
            self._forward(*self._arguments, Matrices(None, None, None), workspace)
        self._records_are_spent = True
        gpu, spec, (first, weights) = self._gpu, self._problem.spec, self._arguments
        shares, between, scratch, _ = self._passing.within(workspace)
        dy = given.sequences
        for layer, records in reversed(list(enumerate(self._records))):
            own = self._layer_weights(weights, layer)
            arguments = self._layer_arguments(layer, records[:3], own, given, results)
            arguments = arguments._replace(dy=dy, bias_shares=shares if d_weights else None)
            self._recurrence.run(arguments, own.recurrent_matrices, scratch, backward=True)
            if d_weights is not None:
                found = self._layer_weights(d_weights, layer)
                self._bias_gradients(found, shares)
                if isinstance(d_weights, StackedWeights):
                    matmul(gpu, records.before.T, records.gates, d_weights.matrix)
                else:
                    self._matrix_gradients(found, self._inputs(layer, first, []), records)
            dy = between if layer else results.sequences
            if dy is not None:
                dx = dy.view((self._rows, spec.outputs if layer else spec.inputs))
                for direction, gates in enumerate(self._halves(records.gates)):
                    matmul(gpu, gates, own.input_matrices[direction].T, dx, beta=direction)
                if layer in self._dropouts:
                    self._dropouts[layer].apply(dx, dx)

    def _bias_gradients(self, found: _LayerWeights, shares: DeviceArray) -> None:
        spec, batch, *_ = self._problem
        self._gpu.kernel(_SUM_BIASES)(
            (pieces(shares.shape[1], 32), spec.directions), (32, min(batch, 32)),
            found.input_bias, found.recurrent_bias, shares, found.gap, batch, spec.gates,
            spec.hidden, spec.mode == "gru",
        )  # fmt: skip

    def _matrix_gradients(self, found: _LayerWeights, x: DeviceArray, records: _Records) -> None:
        gpu, spec = self._gpu, self._problem.spec
        pairs = zip(self._halves(records.gates), self._halves(records.before), strict=True)
        for direction, (gates, before) in enumerate(pairs):
            self._summed_over_steps(x, gates, found.input_matrices[direction])
            target = found.recurrent_matrices[direction]
            if spec.mode != "gru":
                self._summed_over_steps(before, gates, target)
                continue
            hidden = spec.hidden
            gpu.cublas.gemm(
                (2 * hidden, self._rows, hidden), (gates.address, True), (before.address, False),
                target.address, gpu.dtype, 1.0, 0.0, gpu.narrows, a_lead=3 * hidden,
            )  # fmt: skip
            last = target.view((hidden, hidden), 2 * hidden * hidden)
            matmul(gpu, self._halves(records.inner)[direction].T, before, last)

    def _summed_over_steps(self, inputs: DeviceArray, gates: DeviceArray, out: DeviceArray) -> None:
        if out.transposed:
            matmul(self._gpu, gates.T, inputs, out.T)
        else:
            matmul(self._gpu, inputs.T, gates, out)

    def _inputs(self, layer: int, given: Matrices, shared: Sequence[DeviceArray]) -> DeviceArray:
        """A row for each step of each sequence. Without training, all layers use one place."""
        spec, source = self._problem.spec, given.sequences
        if layer or self._problem.padded:
            source = self._records[layer].inputs if self._records else shared[1]
        assert source is not None
        return source.view((self._rows, spec.outputs if layer else spec.inputs))

    def _halves(self, record: DeviceArray) -> list[DeviceArray]:
        shape = self._rows, record.shape[1]
        starts = range(0, record.size, shape[0] * shape[1])
        return [record.view(shape, start) for start in starts]

    def _layer_weights(self, weights: Weights, layer: int) -> _LayerWeights:
        spec = self._problem.spec
        units = spec.gates * spec.hidden
        if isinstance(weights, StackedWeights):
            upper = weights.matrix.view((spec.inputs, units))
            lower = weights.matrix.view((spec.hidden, units), upper.size)
            return _LayerWeights([upper], [lower], weights.bias, None, 0)
        slices = spec.weight_slices[layer * spec.directions : (layer + 1) * spec.directions]
        views = [
            [weights.view((units, (part.stop - part.start) // units), part.start).T for part in one]
            for one in slices
        ]
        input_matrices, recurrent_matrices, *biases = map(list, zip(*views, strict=True))
        gap = slices[-1].input_matrix.start - slices[0].input_matrix.start
        return _LayerWeights(input_matrices, recurrent_matrices, biases[0][0], biases[1][0], gap)

    def _layer_arguments(
        self,
        layer: int,
        records: tuple[DeviceArray, DeviceArray | None, DeviceArray | None],
        own: _LayerWeights,
        given: Matrices,
        results: Matrices,
    ) -> LayerArguments:
        spec, batch, steps, *_ = self._problem
        h_in, c_in, h_out, c_out = (
            state and state.view((spec.outputs,), layer * spec.outputs)
            for state in (*given[1:], *results[1:])
        )
        gates, inner, before = records
        before = before and before.view((spec.hidden,), self._beside)
        return LayerArguments(
            gates, inner, before, None, None, own.recurrent_matrices[0], own.input_bias,
            own.recurrent_bias, None, h_in, c_in, h_out, c_out, self._lengths, own.gap,
            spec.layers * spec.outputs, self._beside + spec.hidden, batch, steps,
        )  # fmt: skip
