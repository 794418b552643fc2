"""The part of a recurrent network that one cuDNN call runs: some layers, on some sequences."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ..array import DeviceArray
from ..nvidia.cudnn_rnn import RnnBatch, Spaces, Tensors
from ..owner import Owner
from .cudnn_layouts import Mover
from .cudnn_plan import plan_for
from .dropout import Dropout
from .lengths import own_lengths
from .network import Matrices, Parts, Seed, StackedWeights, Weights
from .spec import RnnProblem

if TYPE_CHECKING:
    from ..context import GPUContext


class Stage(Owner):
    """Layers `layers` of the network in `whole`, on the sequences `rows`.

    Note [Own copies]. cuDNN wants its own layouts, so a stage has copies of all that its forward
    pass read. The backward pass reads only these. Whatever happens to the caller's arrays in
    between, a reserve never meets other inputs or weights than those that it was made from.

    All that cuDNN sees lies in two blocks, the stage's own and the workspace. A training loop
    gets the same two back at each step, and so its calls can be replayed.
    """

    def __init__(
        self,
        gpu: GPUContext,
        whole: RnnProblem,
        layers: range,
        rows: range,
        lengths: Sequence[int] | None,
        method: str,
    ) -> None:
        self._gpu, self._whole, self._layers, self._rows = gpu, whole.spec, layers, rows
        self._inward, self._outward = Mover(gpu, inward=True), Mover(gpu, inward=False)
        spec = whole.spec
        if spec.dropout:
            inputs = spec.outputs if layers.start else spec.inputs
            spec = replace(spec, inputs=inputs, layers=len(layers), dropout=0.0)
        plan = plan_for(gpu, whole._replace(spec=spec, batch=len(rows)), method)
        kind = "reserve" if whole.training else "workspace"
        with self.acquiring() as stack:
            own = stack.enter_context
            self.descriptors = descriptors = own(plan.share())
            self._calls, self._lengths, self._dropout = descriptors.full_batch, None, None
            if lengths is not None:
                lengths = lengths[rows.start : rows.stop]
                self._calls = own(RnnBatch(descriptors, lengths))
                self._lengths = own_lengths(gpu, lengths, kind, stack)
            if layers.start:
                shape = (whole.steps, whole.batch, spec.outputs)
                self._dropout = own(Dropout(gpu, whole.spec.dropout, layers.start, shape, rows))

            x, y = ((whole.steps, len(rows), width) for width in (spec.inputs, spec.outputs))
            weights, state = (spec.weight_count,), descriptors.state_shape
            shapes = [y, x, weights, state, state]
            kept = Parts(descriptors.dtype, shapes, self._calls.reserve_bytes)
            *arrays, reserve = kept.within(own(gpu.allocate(kept.nbytes, kind)))
        self._y, self._x, self._weights, *self._first_states = arrays
        self._reserve = reserve if whole.training else None
        self._reserve_is_fresh = False
        self._inputs = Tensors(self._x, None, None)
        # The last states; or the gradients of all that is kept, and of the last states.
        passing = [*shapes * whole.training, state, state]
        self._passing = Parts(descriptors.dtype, passing, self._calls.workspace_bytes)
        self.reserve_bytes = kept.nbytes * whole.training
        self.workspace_bytes = self._passing.nbytes

    def forward(
        self,
        below: Stage | None,
        given: Matrices,
        weights: Weights,
        results: Matrices,
        seed: Seed,
        workspace: DeviceArray,
    ) -> None:
        """The first stage reads the given sequences, and the last writes those of `results`."""
        *_, hn, cn, scratch = self._passing.within(workspace)
        if below is not None and self._dropout is not None:
            self._dropout.draw(seed)
            self._dropout.apply(self._x, below._y)
        else:
            self._move_sequences(self._inward, self._x, given)
        self._move_weights(self._inward, self._weights, weights, add=False)
        self._inputs = _as_in(given, self._x, *self._first_states)
        self._move_states(self._inward, self._inputs, given)

        outputs = _as_in(results, self._y, hn, cn)
        self._calls.forward(self._inputs, outputs, self._spaces(scratch))
        self._reserve_is_fresh = True
        self._move_states(self._outward, outputs, results)
        if self._is_top:
            self._move_sequences(self._outward, self._y, results)

    def backward(
        self, given: Matrices, d_weights: Weights | None, results: Matrices, workspace: DeviceArray
    ) -> None:
        """Each stage leaves the `dy` of the one below at the start of the workspace."""
        dy, dx, d_space, dh0, dc0, dhn, dcn, scratch = self._passing.within(workspace)
        spaces = self._spaces(scratch)
        if not self._reserve_is_fresh:
            self._calls.forward(self._inputs, Tensors(self._y, None, None), spaces)
        self._reserve_is_fresh = False

        d_outputs, d_inputs = _as_in(given, dy, dhn, dcn), _as_in(results, dx, dh0, dc0)
        if self._is_top:
            self._move_sequences(self._inward, dy, given)
        self._move_states(self._inward, d_outputs, given)
        self._calls.backward_data(self._inputs, self._y, d_outputs, d_inputs, spaces)
        self._move_states(self._outward, d_inputs, results)
        if d_weights is not None:
            self._gpu.zero(d_space)
            self._calls.backward_weights(self._inputs, self._y, d_space, spaces)
            self._move_weights(self._outward, d_space, d_weights, add=self._rows.start > 0)
        if self._dropout is not None:
            self._dropout.apply(dy, dx)
        else:
            self._move_sequences(self._outward, dx, results)

    @property
    def _is_top(self) -> bool:
        return self._layers.stop == self._whole.layers

    def _spaces(self, scratch: DeviceArray) -> Spaces:
        # What an eviction left on the host is about to be out of date.
        self._y.written()
        return Spaces(self._weights, scratch, self._reserve, self._lengths)

    def _move_sequences(self, mover: Mover, inner: DeviceArray, outer: Matrices) -> None:
        if outer.sequences is not None:
            mover.slots(inner, outer.sequences, (self._rows.start, 0), self._lengths)
        elif mover is self._inward:
            self._gpu.zero(inner)

    def _move_states(self, mover: Mover, inner: Tensors, outer: Matrices) -> None:
        corner = (self._rows.start, self._layers.start * self._whole.outputs)
        for state, matrix in zip(inner[1:], outer[1:], strict=True):
            if state is not None and matrix is not None:
                mover.slots(state, matrix, corner)

    def _move_weights(self, mover: Mover, space: DeviceArray, weights: Weights, add: bool) -> None:
        first = self._layers.start * self._whole.directions
        for index, starts in enumerate(self.descriptors.weight_starts, first):
            if isinstance(weights, StackedWeights):
                mover.stacked_weights(space, starts, weights, self._whole, add)
            else:
                mover.flat_weights(space, starts, weights, self._whole.weight_slices[index], add)


def _as_in(matrices: Matrices, sequences: DeviceArray, h: DeviceArray, c: DeviceArray) -> Tensors:
    """With those states that `matrices` has."""
    return Tensors(sequences, None if matrices.h is None else h, None if matrices.c is None else c)
