"""The loops over time of `recurrent.cells`, compiled.

Sequences do not depend on each other, so each part takes a few of them through all steps, and no
thread waits for another. A cell's functions here handle one vector of units of one sequence: they
are given arrays that start at those units, of which `count` remain.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from ..native.functions import NativeFunction, native, parts_for, share
from ..native.language import Array, Constant, Constants, Lanes, lanes_of, load, where
from ..native.maths import sigmoid, tanh
from ..recurrent.cells import Cell, GruCell, LstmCell, PlainCell, State, Trace, Weights
from ..recurrent.layer import Layer
from ..recurrent.packing import Packing
from ..session import Session
from ..values import Dense
from . import dense_products
from .tiles import TILE_ROWS, multiply_panels, panels, store_some, zeros_like

# Larger weights come from main memory at each step, where BLAS makes better use of them.
_MOST_WEIGHT_BYTES = 2**24
_NANOSECONDS_OF_TERM, _NANOSECONDS_OF_GATE = 0.05, 2
_NANOSECONDS_OF_REFERENCE_STEP = 15_000


@native
def _some(cells: Array, at: int, count: int) -> Lanes:
    return load(cells, at, lanes_of(cells), count)


@native
def _lstm(
    order: Constants,
    units: int,
    count: int,
    z: Array,
    recurrent: Array,
    h_before: Array,
    c_before: Array,
    h: Array,
    c: Array,
) -> None:
    i, f, o, g = order[0] * units, order[1] * units, order[2] * units, order[3] * units
    admits = sigmoid(_some(z, i, count) + _some(recurrent, i, count))
    keeps = sigmoid(_some(z, f, count) + _some(recurrent, f, count))
    shows = sigmoid(_some(z, o, count) + _some(recurrent, o, count))
    candidate = tanh(_some(z, g, count) + _some(recurrent, g, count))
    state = keeps * _some(c_before, 0, count) + candidate * admits
    store_some(z, i, admits, count)
    store_some(z, f, keeps, count)
    store_some(z, o, shows, count)
    store_some(z, g, candidate, count)
    store_some(c, 0, state, count)
    store_some(h, 0, tanh(state) * shows, count)


@native
def _lstm_backward(
    order: Constants,
    units: int,
    count: int,
    dh: Lanes,
    z: Array,
    h_before: Array,
    c_before: Array,
    c: Array,
    dc: Array,
    dz: Array,
    d_recurrent: Array,
) -> Lanes:
    i, f, o, g = order[0] * units, order[1] * units, order[2] * units, order[3] * units
    admits, keeps = _some(z, i, count), _some(z, f, count)
    shows, candidate = _some(z, o, count), _some(z, g, count)
    squashed = tanh(_some(c, 0, count))
    d_state = _some(dc, 0, count) + dh * shows * (1 - squashed * squashed)
    store_some(dz, i, d_state * candidate * (1 - admits) * admits, count)
    store_some(dz, f, d_state * _some(c_before, 0, count) * (1 - keeps) * keeps, count)
    store_some(dz, o, dh * squashed * (1 - shows) * shows, count)
    store_some(dz, g, d_state * admits * (1 - candidate) * (candidate + 1), count)
    store_some(dc, 0, d_state * keeps, count)
    return zeros_like(z)


@native
def _gru(
    option: Constant,
    units: int,
    count: int,
    z: Array,
    recurrent: Array,
    h_before: Array,
    c_before: Array,
    h: Array,
    shares: Array,
) -> None:
    reset = sigmoid(_some(z, 0, count) + _some(recurrent, 0, count))
    update = sigmoid(_some(z, units, count) + _some(recurrent, units, count))
    remembered = _some(recurrent, 2 * units, count)
    candidate = tanh(_some(z, 2 * units, count) + reset * remembered)
    store_some(z, 0, reset, count)
    store_some(z, units, update, count)
    store_some(z, 2 * units, candidate, count)
    store_some(shares, 0, remembered, count)
    store_some(h, 0, candidate + update * (_some(h_before, 0, count) - candidate), count)


@native
def _gru_backward(
    option: Constant,
    units: int,
    count: int,
    dh: Lanes,
    z: Array,
    h_before: Array,
    c_before: Array,
    shares: Array,
    dc: Array,
    dz: Array,
    d_recurrent: Array,
) -> Lanes:
    reset, update = _some(z, 0, count), _some(z, units, count)
    candidate, d_taken = _some(z, 2 * units, count), dh * (1 - update)
    d_candidate = d_taken * (1 - candidate * candidate)
    d_update = d_taken * update * (_some(h_before, 0, count) - candidate)
    d_reset = d_candidate * reset * (1 - reset) * _some(shares, 0, count)
    store_some(dz, 0, d_reset, count)
    store_some(dz, units, d_update, count)
    store_some(dz, 2 * units, d_candidate, count)
    store_some(d_recurrent, 0, d_reset, count)
    store_some(d_recurrent, units, d_update, count)
    store_some(d_recurrent, 2 * units, d_candidate * reset, count)
    return dh * update


@native
def _plain(
    relu: Constant,
    units: int,
    count: int,
    z: Array,
    recurrent: Array,
    h_before: Array,
    c_before: Array,
    h: Array,
    c: Array,
) -> None:
    total = _some(z, 0, count) + _some(recurrent, 0, count)
    store_some(h, 0, where(total < 0, 0.0, total) if relu else tanh(total), count)


@native
def _plain_backward(
    relu: Constant,
    units: int,
    count: int,
    dh: Lanes,
    h: Array,
    h_before: Array,
    c_before: Array,
    c: Array,
    dc: Array,
    dz: Array,
    d_recurrent: Array,
) -> Lanes:
    out = _some(h, 0, count)
    store_some(dz, 0, dh * (where(out > 0, 1.0, out) if relu else 1 - out * out), count)
    return zeros_like(h)


_CELL, _OPTION = _plain, 0


@native
def _sequences(part: int, parts: int, batch: int) -> tuple[int, int]:
    first, last = share(part, parts, (batch + TILE_ROWS - 1) // TILE_ROWS)
    return first * TILE_ROWS, last * TILE_ROWS


@native
def _forward(
    part: int,
    parts: int,
    steps: int,
    units: int,
    width: int,
    starts: Array,
    W: Array,
    input_bias: Array,
    recurrent_bias: Array,
    h0: Array,
    c0: Array,
    hidden: Array,
    inner: Array,
    gates: Array,
    work: Array,
) -> None:
    first, last = _sequences(part, parts, starts[1])
    h_before, c_before, recurrent = h0 + first * units, c0 + first * units, work + first * width
    for step in range(steps):
        top = starts[step] + first
        rows = min(last - first, starts[step + 1] - top)
        z, h, c = gates + top * width, hidden + top * units, inner + top * units
        multiply_panels(rows, width, units, h_before, W, recurrent, False)
        for row in range(rows):
            for gate in range(width):
                z[row * width + gate] += input_bias[gate]
                recurrent[row * width + gate] += recurrent_bias[gate]
            for unit in range(0, units, lanes_of(W)):
                wide, at = row * width + unit, row * units + unit
                _CELL(_OPTION, units, units - unit, z + wide, recurrent + wide,
                      h_before + at, c_before + at, h + at, c + at)  # fmt: skip
        h_before, c_before = h, c


@native
def _backward(
    part: int,
    parts: int,
    steps: int,
    units: int,
    width: int,
    starts: Array,
    W: Array,
    has_d_hidden: bool,
    d_hidden: Array,
    h0: Array,
    c0: Array,
    hidden: Array,
    inner: Array,
    gates: Array,
    d_h: Array,
    d_c: Array,
    d_gates: Array,
    d_recurrent: Array,
) -> None:
    first, last = _sequences(part, parts, starts[1])
    dh, dc = d_h + first * units, d_c + first * units
    for step in range(steps - 1, -1, -1):
        top, before = starts[step] + first, (starts[max(step - 1, 0)] + first) * units
        rows = min(last - first, starts[step + 1] - top)
        h_before, c_before = (hidden if step else h0) + before, (inner if step else c0) + before
        for row in range(rows):
            for unit in range(0, units, lanes_of(W)):
                wide, at, count = (top + row) * width + unit, row * units + unit, units - unit
                arriving = _some(dh, at, count)
                if has_d_hidden:
                    arriving += _some(d_hidden, top * units + at, count)
                direct = _CELL(_OPTION, units, count, arriving, gates + wide, h_before + at,
                               c_before + at, inner + top * units + at, dc + at, d_gates + wide,
                               d_recurrent + wide)  # fmt: skip
                store_some(dh, at, direct, count)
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
    parts = min(parts_for(time), -(-packing.batch // TILE_ROWS))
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
        kernel = _forward.where(**self._functions(_plain, _lstm, _gru))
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
        kernel = _backward.where(**self._functions(_plain_backward, _lstm_backward, _gru_backward))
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
        sizes = len(packing.step_rows), trace.hidden.shape[1], trace.gates.shape[1]
        kernel.parallel(self.threads, self.parts, *sizes, starts, *rest)
