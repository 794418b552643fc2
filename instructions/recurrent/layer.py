"""One direction of one recurrent layer."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..host_memory import require_matrix
from ..values import Dense
from .cells import Cell, State, Trace, Weights
from .packing import Packing


class LayerGradients(NamedTuple):
    inputs: Dense | None
    weights: Weights | None
    first: State


class Layer(NamedTuple):
    """A cell with its weights, its packed inputs and its first state."""

    cell: Cell
    packing: Packing
    weights: Weights
    inputs: Dense
    first: State
    #: What computes the products over all steps.
    multiply: Callable[[Dense, Dense], Dense] = operator.matmul

    def forward(self) -> Trace:
        if isinstance(self.inputs, np.ndarray):
            units = self.weights.input_matrix.shape[1]
            require_matrix(len(self.inputs), units, itemsize=self.inputs.itemsize)
        # BLAS is slow to take a transposed operand in the small product of a step.
        recurrent = self.packing.xp.ascontiguousarray(self.weights.recurrent_matrix)
        weights = self.weights._replace(recurrent_matrix=recurrent)
        gates = self.multiply(self.inputs, weights.input_matrix)
        return self.cell.forward(self.packing, gates, weights, self.first)

    def backward(
        self,
        trace: Trace,
        d_hidden: Dense | None,
        d_last: State,
        *,
        of_inputs: bool,
        of_weights: bool,
    ) -> LayerGradients:
        """From the gradient of each step's output, if there is one, and of the last state."""
        d_state = State(d_last.h.copy(), d_last.c.copy())
        back_matrix = self.packing.xp.ascontiguousarray(self.weights.recurrent_matrix.T)
        d_gates, d_recurrent = self.cell.backward(
            self.packing, trace, back_matrix, self.first, d_hidden, d_state
        )
        d_inputs = self.multiply(d_gates, self.weights.input_matrix.T) if of_inputs else None
        if not of_weights:
            return LayerGradients(d_inputs, None, d_state)
        d_bias = d_gates.sum(axis=0)
        d_weights = Weights(
            self.multiply(self.inputs.T, d_gates),
            self.multiply(self.packing.previous(self.first.h, trace.hidden).T, d_recurrent),
            d_bias,
            d_bias if d_recurrent is d_gates else d_recurrent.sum(axis=0),
        )
        return LayerGradients(d_inputs, d_weights, d_state)
