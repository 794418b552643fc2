"""A recurrent network one sequence and one step at a time, straight from its equations."""

import numpy as np

import dmlrt
from dmlrt.gpu.rnn.masks import host_mask

MODES = ("rnn_relu", "rnn_tanh", "lstm", "gru")


def _sigmoid(z):
    return 1 / (1 + np.exp(-z))


def _step(mode, from_input, from_state, h, c):
    z = from_input + from_state
    if mode == "lstm":
        i, f, g, o = np.split(z, 4)
        c = _sigmoid(f) * c + _sigmoid(i) * np.tanh(g)
        return _sigmoid(o) * np.tanh(c), c
    if mode == "gru":
        reset, update, _ = _sigmoid(np.reshape(z, (3, -1)))
        new = np.tanh(np.split(from_input, 3)[2] + reset * np.split(from_state, 3)[2])
        return (1 - update) * new + update * h, c
    return np.maximum(z, 0) if mode == "rnn_relu" else np.tanh(z), c


def reference_rnn(spec, X, W, h0, c0, lengths=None, seed=0):
    """Y, hn and cn in the layouts of the builtin `rnn`."""
    batch, steps, units = len(X), X.shape[1] // spec.inputs, spec.gates * spec.hidden
    rows = X.reshape(batch, steps, -1)
    hn, cn = (state.reshape(batch, -1, spec.hidden).copy() for state in (h0, c0))
    weights = W.ravel()
    for layer in range(spec.layers):
        if layer and spec.dropout:
            mask = host_mask(seed, layer, spec.dropout, (steps, batch, spec.outputs))
            rows = rows * mask.swapaxes(0, 1) / (1 - spec.dropout)
        outputs = np.zeros((batch, steps, spec.directions, spec.hidden))
        for direction in range(spec.directions):
            sizes = units * np.cumsum([rows.shape[2], spec.hidden, 1, 1])
            Wx, Wh, bx, bh, weights = np.split(weights, sizes)
            Wx, Wh = Wx.reshape(units, -1), Wh.reshape(units, -1)
            for n in range(batch):
                at = n, layer * spec.directions + direction
                times = range(steps if lengths is None else lengths[n])
                for t in reversed(times) if direction else times:
                    shares = Wx @ rows[n, t] + bx, Wh @ hn[at] + bh
                    hn[at], cn[at] = _step(spec.mode, *shares, hn[at], cn[at])
                    outputs[n, t, direction] = hn[at]
        rows = outputs.reshape(batch, steps, -1)
    return [result.reshape(batch, -1) for result in (rows, hn, cn)]


def random_problem(spec, batch, steps, seed=0):
    """Arguments for `rnn` and `rnn_backward`, by name."""
    rng = np.random.default_rng(seed)
    state = (batch, spec.layers * spec.outputs)
    found = {
        "X": rng.normal(size=(batch, steps * spec.inputs)),
        "W": rng.normal(size=(spec.weight_count, 1)) / np.sqrt(spec.inputs + spec.hidden),
        "dY": rng.normal(size=(batch, steps * spec.outputs)),
        "h0": rng.normal(size=state),
        "dhn": rng.normal(size=state),
    }
    for name in ("c0", "dcn"):
        found[name] = rng.normal(size=state) * spec.has_cell_state
    return found


def assert_gradients(loss, arguments, gradients, rtol=1e-6):
    """Each gradient against a central difference of `loss(**arguments)` in random directions."""
    rng = np.random.default_rng(1)
    for name, gradient in gradients.items():
        assert gradient.shape == arguments[name].shape
        for _ in range(2):
            way = rng.normal(size=gradient.shape)
            up, down = (
                loss(**{**arguments, name: arguments[name] + h * way}) for h in (1e-6, -1e-6)
            )
            np.testing.assert_allclose(
                np.vdot(gradient, way), (up - down) / 2e-6, rtol=rtol, atol=1e-7, err_msg=name
            )


def assert_rnn_gradients(spec, problem, gradients, lengths=None, seed=0):
    def loss(X, W, h0, c0, dY, dhn, dcn):
        results = reference_rnn(spec, X, W, h0, c0, lengths, seed)
        return sum(map(np.vdot, results, (dY, dhn, dcn)))

    assert_gradients(loss, problem, dict(zip(("X", "W", "h0", "c0"), gradients, strict=True)))


def _on_host(spec, problem, steps, lengths):
    options = (
        f'mode="{spec.mode}", steps={steps}, hidden={spec.hidden}, layers={spec.layers}, seed=7, '
        f"bidirectional={str(spec.bidirectional).upper()}, dropout={spec.dropout}, h0=h0"
        + ", c0=c0" * spec.has_cell_state
        + ", lengths=lengths" * bool(lengths)
    )
    code = f"""[Y, hn, cn] = rnn(X, W, {options})
        [dX, dW, dh0, dc0] = rnn_backward(X, W, dY, dhn, {"dcn," * spec.has_cell_state}{options})"""
    names = ["Y", "hn", "cn", "dX", "dW", "dh0", "dc0"]
    inputs = problem | {"lengths": np.c_[list(lengths or [steps])]}
    found = dmlrt.run(code, inputs, names, config=dmlrt.Config.from_dict({"optimize": False}))
    return [found[name] for name in names[:3]], [found[name] for name in names[3:]]


def assert_like_host(gpu, algorithm, spec, batch, steps, lengths=None):
    """Both passes of an algorithm object, and its forward pass without training, as on the CPU."""
    problem = random_problem(spec, batch, steps)
    unused = () if spec.has_cell_state else ("c0", "dcn")
    results, gradients = _on_host(spec, problem, steps, lengths)
    given = {name: gpu.upload(values) for name, values in problem.items() if name not in unused}
    for training in (True, False):
        with algorithm(gpu, spec, batch, steps, lengths=lengths, training=training, seed=7) as rnn:
            pairs = list(
                zip(rnn.forward(*map(given.get, ("X", "W", "h0", "c0"))), results, strict=True)
            )
            if training:
                pairs += zip(
                    rnn.backward(*map(given.get, ("dY", "dhn", "dcn"))), gradients, strict=True
                )
            for place, (found, expected) in enumerate(pairs):
                if found is not None or spec.has_cell_state:
                    error = np.linalg.norm(found.to_host() - expected) / np.linalg.norm(expected)
                    assert error < 200 * np.finfo(gpu.dtype).eps, (
                        place,
                        error,
                        rnn.algorithm,
                        spec,
                    )
