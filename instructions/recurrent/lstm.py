"""An LSTM layer in the layout of DML's `lstm`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..session import Session
from ..tuned.recurrent import quickest
from ..values import Dense
from .cells import LstmCell, State, Trace, Weights
from .layer import Layer
from .packing import Packing


class Lstm:
    def __init__(
        self,
        xp: Any,
        X: Dense,
        W: Dense,
        b: Dense,
        out0: Dense,
        c0: Dense,
        session: Session | None = None,
    ) -> None:
        inputs = len(W) - out0.shape[1]
        self._packing = packing = Packing(xp, len(X), X.shape[1] // inputs)
        weights = Weights(W[:inputs], W[inputs:], b, xp.zeros_like(b))
        layer = Layer(LstmCell("ifog"), packing, weights, packing.pack(X), State(out0, c0))
        self._layer = quickest(session, layer)

    def trace(self) -> Trace:
        return self._layer.forward()

    def outputs(self, trace: Trace, sequences: bool) -> tuple[Dense, Dense]:
        packing = self._packing
        out = packing.unpack(trace.hidden) if sequences else packing.last(trace.hidden)
        return out, packing.last(trace.inner)

    def caches(self, trace: Trace) -> list[Dense]:
        """The trace as scripts hold it, with a row for each step."""
        steps = self._packing.steps
        return [rows.reshape(steps, rows.size // steps) for rows in trace]

    def trace_in(self, caches: Sequence[Dense]) -> Trace:
        rows, units = len(self._layer.inputs), self._layer.first.h.shape[1]
        widths = (units, units, 4 * units)
        return Trace(*(c.reshape(rows, width) for c, width in zip(caches, widths, strict=True)))

    def gradients(
        self, trace: Trace, sequences: bool, dout: Dense, dc: Dense, wanted: Sequence[bool]
    ) -> tuple[Dense | None, ...]:
        """Of X, W, b, out0 and c0."""
        packing, xp = self._packing, self._packing.xp
        d_inputs, d_weights, d_first = self._layer.backward(
            trace,
            packing.pack(dout) if sequences else None,
            State(xp.zeros_like(dc) if sequences else dout, dc),
            of_inputs=wanted[0],
            of_weights=wanted[1] or wanted[2],
        )
        dX = None if d_inputs is None else packing.unpack(d_inputs)
        if d_weights is None:
            return dX, None, None, *d_first
        dW = xp.concatenate((d_weights.input_matrix, d_weights.recurrent_matrix))
        return dX, dW, d_weights.input_bias[None], *d_first
