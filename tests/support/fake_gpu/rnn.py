"""cuDNN's recurrent networks, computed by the CPU's code. It checks the rules of the reserve."""

import ctypes

import numpy as np

from dmlrt.gpu.array import BFLOAT16
from dmlrt.gpu.rnn.spec import RnnSpec
from dmlrt.instructions.recurrent.arguments import RnnCall
from dmlrt.instructions.recurrent.network import Network

from .libraries import CUDNN_TYPES, widened

_MODES = ("rnn_relu", "rnn_tanh", "lstm", "gru")
_BAD_PARAMETER, _NOT_SUPPORTED = 2000, 3000
_FRESH, _SPENT = 1, 2


def cudnnSetDropoutDescriptor(machine, descriptor, handle, rate, states, size, seed):
    machine.get(descriptor, "DropoutDescriptor").rate = rate


def cudnnSetRNNDescriptor_v8(machine, descriptor, algorithm, cell, bias, both, linear, *rest):
    data_type, sums, _, inputs, hidden, projection, layers, dropout, padded = rest
    assert (bias, linear, projection, sums) == (2, 0, hidden, int(data_type == 1))
    assert machine.get(dropout, "DropoutDescriptor").rate == 0
    network = machine.get(descriptor, "RNNDescriptor")
    network.spec = RnnSpec(_MODES[cell], inputs, hidden, layers, bool(both))
    network.dtype, network.padded = CUDNN_TYPES[data_type], padded
    return _NOT_SUPPORTED if algorithm and data_type == 1 else 0


def cudnnSetRNNDataDescriptor(machine, descriptor, data_type, layout, *rest):
    steps, batch, width, lengths, _ = rest
    data = machine.get(descriptor, "RNNDataDescriptor")
    data.shape, data.dtype = (steps, batch, width), CUDNN_TYPES[data_type]
    data.lengths, data.padded = tuple(lengths), layout == 0
    return 0 if data.padded or set(lengths) == {steps} else _BAD_PARAMETER


def cudnnGetRNNWeightSpaceSize(machine, handle, descriptor, out):
    network = machine.get(descriptor, "RNNDescriptor")
    out.value = len(_weight_order(network.spec)) * network.dtype.itemsize


def cudnnGetRNNWeightParams(machine, handle, descriptor, index, size, space, number, *rest):
    network = machine.get(descriptor, "RNNDescriptor")
    recurrent, gate = divmod(number, network.spec.gates)
    places = np.argsort(_weight_order(network.spec))
    for out, part in zip(rest[1::2], network.spec.weight_slices[index][recurrent::2], strict=True):
        start = part.start + gate * (part.stop - part.start) // network.spec.gates
        out.value = space + int(places[start]) * network.dtype.itemsize


def cudnnGetRNNTempSpaceSizes(machine, handle, descriptor, training, data, work, reserve):
    steps, batch, _ = machine.get(data, "RNNDataDescriptor").shape
    cells = steps * batch * machine.get(descriptor, "RNNDescriptor").spec.outputs
    work.value, reserve.value = 24 * cells, (40 * cells + 64) * training


def cudnnRNNForward(machine, handle, descriptor, training, lengths, x_data, x, y_data, y, *rest):
    state, hx, hy, _, cx, cy, _, weights, *spaces = rest
    call = _Call(machine, handle, descriptor, lengths, x_data, state, spaces)
    arguments = [call.read(x_data, x), call.weights(weights), call.state(hx), call.state(cx)]
    with np.errstate(all="ignore"):
        network = Network(call.settings, arguments, training=True)
    Y, hn, cn = network.results([True] * 3)
    call.write(y_data, y, Y)
    call.write_states((hy, hn), (cy, cn))
    assert bool(training) == (spaces[3] is not None)
    if training:
        passes = vars(machine).setdefault("rnn_passes", [])
        call.reserve[:] = _FRESH, len(passes)
        passes.append({"network": network, "arguments": arguments, "y": call.read(y_data, y)})


def cudnnRNNBackwardData_v8(machine, handle, descriptor, lengths, y_data, y, dy, x_data, *rest):
    dx, state, hx, dhy, dhx, _, cx, dcy, dcx, _, weights, *spaces = rest
    call = _Call(machine, handle, descriptor, lengths, x_data, state, spaces)
    assert call.reserve[0] == _FRESH, "the reserve is not that of a forward pass"
    call.reserve[0] = _SPENT
    kept = machine.rnn_passes[call.reserve[1]]
    given = [call.weights(weights), call.state(hx), call.state(cx), call.read(y_data, y)]
    np.testing.assert_equal(given, [*kept["arguments"][1:], kept["y"]])
    gradients = call.read(y_data, dy), call.state(dhy), call.state(dcy)
    with np.errstate(all="ignore"):
        dX, kept["dW"], dh0, dc0 = kept["network"].gradients(*gradients, [True] * 4)
    call.write(x_data, dx, dX)
    call.write_states((dhx, dh0), (dcx, dc0))


def cudnnRNNBackwardWeights_v8(machine, handle, descriptor, mode, lengths, x_data, x, *rest):
    state, _, _, _, _, d_weights, *spaces = rest
    call = _Call(machine, handle, descriptor, lengths, x_data, state, spaces)
    assert mode == 0 and call.reserve[0] == _SPENT
    kept = machine.rnn_passes[call.reserve[1]]
    np.testing.assert_equal(call.read(x_data, x), kept["arguments"][0])
    order = _weight_order(call.network.spec)
    cells = machine.array(d_weights, len(order), call.network.dtype)
    _store(cells, widened(cells) + kept["dW"].ravel()[order])


class _Call:
    def __init__(self, machine, handle, descriptor, lengths, x_data, state, spaces):
        machine.get(machine.get(handle, "cudnn").stream, "stream")
        self.machine, self.network = machine, machine.get(descriptor, "RNNDescriptor")
        self.tensor = machine.get(state, "TensorDescriptor")
        data = machine.get(x_data, "RNNDataDescriptor")
        assert data.padded == self.network.padded
        if lengths is not None:
            assert tuple(machine.array(lengths, data.shape[1], ctypes.c_int32)) == data.lengths
        self.settings = RnnCall(self.network.spec, data.shape[0], data.lengths, 0)
        work_bytes, work, reserve_bytes, reserve = spaces
        machine.array(work, work_bytes, "u1").fill(0xFF)
        if reserve is not None:
            self.reserve = machine.array(reserve, reserve_bytes // 8, "i8")[:2]

    def read(self, data, address):
        return self._rows(self.machine.get(data, "RNNDataDescriptor"), address)

    def state(self, address):
        return None if address is None else self._rows(self.tensor, address)

    def weights(self, address):
        order = _weight_order(self.network.spec)
        return widened(self.machine.array(address, len(order), self.network.dtype))[order.argsort()]

    def write(self, data, address, rows):
        self._write(self.machine.get(data, "RNNDataDescriptor"), address, rows)

    def write_states(self, *pairs):
        for address, rows in pairs:
            if address is not None:
                self._write(self.tensor, address, rows)

    def _rows(self, described, address):
        cells = widened(self.machine.array(address, described.shape, described.dtype))
        return cells.swapaxes(0, 1).reshape(described.shape[1], -1)

    def _write(self, described, address, rows):
        cells = self.machine.array(address, described.shape, described.dtype).swapaxes(0, 1)
        _store(cells, rows.reshape(cells.shape))


def _weight_order(spec):
    """The flat weights' number at each place of cuDNN's space: all matrices, then all biases."""
    matrices = [part for slices in spec.weight_slices for part in slices[:2]]
    biases = [part for slices in spec.weight_slices for part in slices[2:]]
    return np.r_[(*matrices, *biases)]


def _store(cells, values):
    if cells.dtype == BFLOAT16:
        cells.view("u2")[...] = (values.astype("f4").view("u4") + 0x8000) >> 16
    else:
        cells[...] = values
