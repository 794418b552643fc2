"""The loops over time of `recurrent.cells`, compiled.

Sequences do not depend on each other, so each part takes a few of them through all steps, and no
thread waits for another.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from ...gpu.sizes import pieces
from ..native.functions import NativeFunction, native, parts_for, share
from ..native.language import Array, lanes_of
from ..recurrent.cells import Cell, GruCell, LstmCell, PlainCell, State, Trace, Weights
from ..recurrent.layer import Layer
from ..recurrent.packing import Packing
from ..session import Session
from ..values import Dense
from . import dense_products
from . import recurrent_cells as cells
from .recurrent_cells import Backward, Forward
from .tiles import TILE_ROWS, load_some, multiply_panels, panels, store_some

# Larger weights come from main memory at each step, where BLAS makes better use of them.
_MOST_WEIGHT_BYTES = 2**24
_NANOSECONDS_OF_TERM, _NANOSECONDS_OF_GATE = 0.05, 2
_NANOSECONDS_OF_REFERENCE_STEP = 15_000
_CELL, _OPTION = cells.plain, 0


class _Steps(NamedTuple):
    """The packed rows: where each step's start, and how wide they are in states and in gates."""

    total: int
    starts: Array
    units: int
    width: int


@native
def _sequences(part: int, parts: int, batch: int) -> tuple[int, int]:
    first, last = share(part, parts, (batch + TILE_ROWS - 1) // TILE_ROWS)
    return first * TILE_ROWS, last * TILE_ROWS


@native
def _forward(
    part: int, parts: int, steps: _Steps, W: Array, input_bias: Array, recurrent_bias: Array,
    initial: State, trace: Trace, work: Array,
) -> None:  # fmt: skip
    starts, units, width = steps.starts, steps.units, steps.width
    first, last = _sequences(part, parts, starts[1])
    h_before, c_before = initial.h + first * units, initial.c + first * units
    recurrent = work + first * width
    for step in range(steps.total):
        top = starts[step] + first
        rows = min(last - first, starts[step + 1] - top)
        z, h, c = trace.gates + top * width, trace.hidden + top * units, trace.inner + top * units
        multiply_panels(rows, width, units, h_before, W, recurrent, False)
        for row in range(rows):
            for gate in range(width):
                z[row * width + gate] += input_bias[gate]
                recurrent[row * width + gate] += recurrent_bias[gate]
            for unit in range(0, units, lanes_of(W)):
                wide, at = row * width + unit, row * units + unit
                here = Forward(
                    z + wide, recurrent + wide, h_before + at, c_before + at, h + at, c + at
                )
                _CELL(_OPTION, units, units - unit, here)
        h_before, c_before = h, c


@native
def _backward(
    part: int, parts: int, steps: _Steps, W: Array, has_d_hidden: bool, d_hidden: Array,
    initial: State, trace: Trace, d_state: State, d_gates: Array, d_recurrent: Array,
) -> None:  # fmt: skip
    starts, units, width = steps.starts, steps.units, steps.width
    first, last = _sequences(part, parts, starts[1])
    dh, dc = d_state.h + first * units, d_state.c + first * units
    for step in range(steps.total - 1, -1, -1):
        top, before = starts[step] + first, (starts[max(step - 1, 0)] + first) * units
        rows, inner = min(last - first, starts[step + 1] - top), trace.inner + top * units
        h_before = (trace.hidden if step else initial.h) + before
        c_before = (trace.inner if step else initial.c) + before
        for row in range(rows):
            for unit in range(0, units, lanes_of(W)):
                wide, at, count = (top + row) * width + unit, row * units + unit, units - unit
                arriving = load_some(dh, at, count)
                if has_d_hidden:
                    arriving += load_some(d_hidden, top * units + at, count)
                here = Backward(
                    trace.gates + wide, h_before + at, c_before + at, inner + at,
                    dc + at, d_gates + wide, d_recurrent + wide,
                )  # fmt: skip
                store_some(dh, at, _CELL(_OPTION, units, count, here, arriving), count)
        multiply_panels(rows, units, width, d_recurrent + top * width, W, dh, True)


def quickest(session: Session | None, layer: Layer) -> Layer:
    """The layer's compiled form if that pays, and else the layer."""
    cell, packing, weights = layer.cell, layer.packing, layer.weights
    units, width = weights.recurrent_matrix.shape
    rows, size = packing.step_rows[-1].stop, weights.recurrent_matrix.nbytes
    saved = 3 * rows * width * _NANOSECONDS_OF_GATE + packing.steps * _NANOSECONDS_OF_REFERENCE_STEP
    fits = rows > 0 and 0 < size <= _MOST_WEIGHT_BYTES
    if session is None or not fits or not session.native.pays(type(cell), saved):
        return layer
    time = rows * width * (units * _NANOSECONDS_OF_TERM + _NANOSECONDS_OF_GATE)
    parts = min(parts_for(time), pieces(packing.batch, TILE_ROWS))
    compiled = _CompiledCell(cell, session.threads, parts)
    return layer._replace(cell=compiled, multiply=functools.partial(_product, session))


def _product(session: Session, A: Dense, B: Dense) -> Dense:
    C = dense_products.product(session, A, B)
    return A @ B if C is None else C


class _CompiledCell(NamedTuple):
    like: Cell
    threads: int
    parts: int

    def forward(self, packing: Packing, gates: Dense, weights: Weights, first: State) -> Trace:
        gates = np.ascontiguousarray(gates)
        trace = Trace(gates, gates, gates)
        if not isinstance(self.like, PlainCell):
            shape = len(gates), first.h.shape[1]
            trace = Trace(np.empty(shape, gates.dtype), np.empty(shape, gates.dtype), gates)
        inputs = map(np.ascontiguousarray, (weights.input_bias, weights.recurrent_bias, *first))
        work = np.empty((packing.batch, gates.shape[1]), gates.dtype)
        kernel = _forward.where(**self._functions(cells.plain, cells.lstm, cells.gru))
        self._run(kernel, packing, trace, panels(weights.recurrent_matrix), *inputs, *trace, work)
        return trace

    def backward(
        self,
        packing: Packing,
        trace: Trace,
        back_matrix: Dense,
        first: State,
        d_hidden: Dense | None,
        d_state: State,
    ) -> tuple[Dense, Dense]:
        d_gates = np.empty(trace.gates.shape, trace.gates.dtype)
        d_recurrent = np.empty_like(d_gates) if isinstance(self.like, GruCell) else d_gates
        given = d_gates if d_hidden is None else d_hidden
        inputs = d_hidden is not None, *map(np.ascontiguousarray, (given, *first, *trace))
        outputs = *d_state, d_gates, d_recurrent
        functions = self._functions(cells.plain_backward, cells.lstm_backward, cells.gru_backward)
        kernel = _backward.where(**functions)
        self._run(kernel, packing, trace, panels(back_matrix), *inputs, *outputs)
        return d_gates, d_recurrent

    def _functions(
        self, plain: NativeFunction, lstm: NativeFunction, gru: NativeFunction
    ) -> dict[str, object]:
        match self.like:
            case PlainCell(relu):
                return {"_CELL": plain, "_OPTION": relu}
            case LstmCell(order):
                return {"_CELL": lstm, "_OPTION": tuple(map(order.index, "ifog"))}
        return {"_CELL": gru}

    def _run(self, kernel: NativeFunction, packing: Packing, trace: Trace, *rest: object) -> None:
        starts = np.array([0, *(rows.stop for rows in packing.step_rows)])
        steps = _Steps(len(packing.step_rows), starts, trace.hidden.shape[1], trace.gates.shape[1])
        kernel.parallel(self.threads, self.parts, *steps, *rest)
