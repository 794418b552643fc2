"""One step of each kind of recurrent cell, forward and backward, on one vector of units.

A row has `units` units for each gate, of which `count` remain from this vector on. Going backward,
a cell takes the gradient of its output, and gives the part of it that goes straight to `h_before`.
"""

from __future__ import annotations

from typing import NamedTuple

from ..native.functions import native
from ..native.language import Array, Constant, Constants, Lanes, where
from ..native.maths import sigmoid, tanh
from .tiles import load_some, store_some, zeros_like


class Forward(NamedTuple):
    """Arrays that start at the vector's units, in the row of one sequence and step."""

    #: The inputs' share of the gates, which the gates then replace, and the recurrent share.
    z: Array
    recurrent: Array
    h_before: Array
    c_before: Array
    h: Array
    #: As in a `Trace`.
    inner: Array


class Backward(NamedTuple):
    z: Array
    h_before: Array
    c_before: Array
    inner: Array
    dc: Array
    dz: Array
    d_recurrent: Array


@native
def lstm(order: Constants, units: int, count: int, at: Forward) -> None:
    i, f, o, g = order[0] * units, order[1] * units, order[2] * units, order[3] * units
    admits = sigmoid(load_some(at.z, i, count) + load_some(at.recurrent, i, count))
    keeps = sigmoid(load_some(at.z, f, count) + load_some(at.recurrent, f, count))
    shows = sigmoid(load_some(at.z, o, count) + load_some(at.recurrent, o, count))
    candidate = tanh(load_some(at.z, g, count) + load_some(at.recurrent, g, count))
    state = keeps * load_some(at.c_before, 0, count) + candidate * admits
    store_some(at.z, i, admits, count)
    store_some(at.z, f, keeps, count)
    store_some(at.z, o, shows, count)
    store_some(at.z, g, candidate, count)
    store_some(at.inner, 0, state, count)
    store_some(at.h, 0, tanh(state) * shows, count)


@native
def lstm_backward(order: Constants, units: int, count: int, at: Backward, dh: Lanes) -> Lanes:
    i, f, o, g = order[0] * units, order[1] * units, order[2] * units, order[3] * units
    admits, keeps = load_some(at.z, i, count), load_some(at.z, f, count)
    shows, candidate = load_some(at.z, o, count), load_some(at.z, g, count)
    squashed = tanh(load_some(at.inner, 0, count))
    d_state = load_some(at.dc, 0, count) + dh * shows * (1 - squashed * squashed)
    store_some(at.dz, i, d_state * candidate * (1 - admits) * admits, count)
    store_some(at.dz, f, d_state * load_some(at.c_before, 0, count) * (1 - keeps) * keeps, count)
    store_some(at.dz, o, dh * squashed * (1 - shows) * shows, count)
    store_some(at.dz, g, d_state * admits * (1 - candidate) * (candidate + 1), count)
    store_some(at.dc, 0, d_state * keeps, count)
    return zeros_like(at.z)


@native
def gru(option: Constant, units: int, count: int, at: Forward) -> None:
    reset = sigmoid(load_some(at.z, 0, count) + load_some(at.recurrent, 0, count))
    update = sigmoid(load_some(at.z, units, count) + load_some(at.recurrent, units, count))
    remembered = load_some(at.recurrent, 2 * units, count)
    candidate = tanh(load_some(at.z, 2 * units, count) + reset * remembered)
    store_some(at.z, 0, reset, count)
    store_some(at.z, units, update, count)
    store_some(at.z, 2 * units, candidate, count)
    store_some(at.inner, 0, remembered, count)
    store_some(at.h, 0, candidate + update * (load_some(at.h_before, 0, count) - candidate), count)


@native
def gru_backward(option: Constant, units: int, count: int, at: Backward, dh: Lanes) -> Lanes:
    reset, update = load_some(at.z, 0, count), load_some(at.z, units, count)
    candidate, d_taken = load_some(at.z, 2 * units, count), dh * (1 - update)
    d_candidate = d_taken * (1 - candidate * candidate)
    d_update = d_taken * update * (load_some(at.h_before, 0, count) - candidate)
    d_reset = d_candidate * reset * (1 - reset) * load_some(at.inner, 0, count)
    store_some(at.dz, 0, d_reset, count)
    store_some(at.dz, units, d_update, count)
    store_some(at.dz, 2 * units, d_candidate, count)
    store_some(at.d_recurrent, 0, d_reset, count)
    store_some(at.d_recurrent, units, d_update, count)
    store_some(at.d_recurrent, 2 * units, d_candidate * reset, count)
    return dh * update


@native
def plain(relu: Constant, units: int, count: int, at: Forward) -> None:
    total = load_some(at.z, 0, count) + load_some(at.recurrent, 0, count)
    store_some(at.h, 0, where(total < 0, 0.0, total) if relu else tanh(total), count)


@native
def plain_backward(relu: Constant, units: int, count: int, at: Backward, dh: Lanes) -> Lanes:
    out = load_some(at.z, 0, count)
    store_some(at.dz, 0, dh * (where(out > 0, 1.0, out) if relu else 1 - out * out), count)
    return zeros_like(at.z)
