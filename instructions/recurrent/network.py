"""The network of `rnn`: layers, directions, lengths and dropout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...gpu.rnn.masks import host_mask
from ...gpu.rnn.spec import RnnSpec
from ..session import Session
from ..tuned.recurrent import quickest
from ..values import Dense
from .arguments import RnnCall
from .cells import Cell, GruCell, LstmCell, PlainCell, State, Trace, Weights
from .layer import Layer
from .packing import Packing, RaggedPacking

_CELLS: dict[str, Cell] = {
    "rnn_relu": PlainCell(relu=True),
    "rnn_tanh": PlainCell(relu=False),
    "lstm": LstmCell("ifgo"),
    "gru": GruCell(),
}


class Network:
    """A forward pass, made at construction. With `training` it keeps what `gradients` needs."""

    def __init__(
        self,
        call: RnnCall,
        matrices: Sequence[Any],
        session: Session | None = None,
        *,
        training: bool,
    ) -> None:
        X, W, h0, c0 = matrices
        self._spec = spec = call.spec
        self._dtype = X.dtype
        self._packing = packing = (
            RaggedPacking(call.lengths, call.steps)
            if call.lengths
            else Packing(np, len(X), call.steps)
        )
        self._passes: list[tuple[Layer, Trace]] = []
        self._masks: list[Dense] = []
        self._last: list[State] = []

        weights, first = _split_weights(spec, W.ravel()), self._split_states(h0, c0)
        rows = packing.pack(X)
        for level in range(spec.layers):
            if level and spec.drops:
                mask = host_mask(call.seed, level, spec.dropout, (call.steps, len(X), spec.outputs))
                self._masks.append(packing.pack_steps(mask))
                rows = self._dropped(rows, level)
            outputs = []
            for index in self._indices(level):
                inputs = self._oriented(rows, index)
                layer = Layer(_CELLS[spec.mode], packing, weights[index], inputs, first[index])
                layer = quickest(session, layer)
                trace = layer.forward()
                outputs.append(self._oriented(trace.hidden, index))
                memory = packing.last(trace.inner) if spec.has_cell_state else first[index].c
                self._last.append(State(packing.last(trace.hidden), memory))
                if training:
                    self._passes.append((layer, trace))
            rows = np.hstack(outputs) if spec.bidirectional else outputs[0]
        self._outputs = rows

    @property
    def nbytes(self) -> int:
        return sum(rows.nbytes for _, trace in self._passes for rows in trace)

    def results(self, wanted: Sequence[bool]) -> tuple[Dense | None, ...]:
        """Y, hn and cn."""
        Y = self._packing.unpack(self._outputs) if wanted[0] else None
        return Y, *self._join_states(self._last)

    def gradients(
        self, dY: Dense, dhn: Dense | None, dcn: Dense | None, wanted: Sequence[bool]
    ) -> tuple[Dense | None, ...]:
        """Of X, W, h0 and c0."""
        spec = self._spec
        dW = np.empty((spec.weight_count, 1), self._dtype)
        d_weights, d_states = _split_weights(spec, dW.ravel()), self._split_states(dhn, dcn)
        d_rows = self._packing.pack(dY)
        for level in reversed(range(spec.layers)):
            shares = []
            for index, d_hidden in zip(
                self._indices(level), np.hsplit(d_rows, spec.directions), strict=True
            ):
                layer, trace = self._passes[index]
                d_inputs, found, d_states[index] = layer.backward(
                    trace,
                    self._oriented(d_hidden, index),
                    d_states[index],
                    of_inputs=level > 0 or wanted[0],
                    of_weights=wanted[1],
                )
                if d_inputs is not None:
                    shares.append(self._oriented(d_inputs, index))
                if found is not None:
                    for place, gradient in zip(d_weights[index], found, strict=True):
                        place[...] = gradient
            if shares:
                d_rows = sum(shares[1:], shares[0])
            if level and spec.drops:
                d_rows = self._dropped(d_rows, level)
        dX = self._packing.unpack(d_rows) if wanted[0] else None
        return dX, dW if wanted[1] else None, *self._join_states(d_states)

    def _indices(self, level: int) -> range:
        """Weights and states are numbered by layer, forward before reverse."""
        return range(level * self._spec.directions, (level + 1) * self._spec.directions)

    def _oriented(self, rows: Dense, index: int) -> Dense:
        return self._packing.reverse(rows) if index % self._spec.directions else rows

    def _dropped(self, rows: Dense, level: int) -> Dense:
        return rows * self._masks[level - 1] * (1 / (1 - self._spec.dropout))

    def _split_states(self, h: Dense | None, c: Dense | None) -> list[State]:
        count = self._spec.layers * self._spec.directions
        zeros = np.zeros((self._packing.batch, count * self._spec.hidden), self._dtype)
        hs, cs = (
            np.hsplit(zeros if state is None else self._packing.pack_state(state), count)
            for state in (h, c)
        )
        return list(map(State, hs, cs))

    def _join_states(self, states: Sequence[State]) -> list[Dense]:
        return [self._packing.unpack_state(np.hstack(parts)) for parts in zip(*states, strict=True)]


def _split_weights(spec: RnnSpec, flat: Dense) -> list[Weights]:
    """Views of the flat weights."""
    units = spec.gates * spec.hidden
    return [
        Weights(
            flat[slices.input_matrix].reshape(units, -1).T,
            flat[slices.recurrent_matrix].reshape(units, -1).T,
            flat[slices.input_bias],
            flat[slices.recurrent_bias],
        )
        for slices in spec.weight_slices
    ]
