"""The recurrent builtins in scripts, on the CPU, the fake GPU and a real one."""

import numpy as np
import pytest

import dmlrt
from dmlrt.gpu import RnnSpec
from dmlrt.gpu.rnn.masks import host_mask
from dmlrt.instructions.recurrent.seeds import DropoutSeeds
from support.recurrent import (
    MODES,
    assert_gradients,
    assert_rnn_gradients,
    random_problem,
    reference_rnn,
)

LSTM_ARGUMENTS = ("X", "W", "b", "out0", "c0")
GRADIENTS = ["dX", "dW", "db", "dout0", "dc0"]
DEEP = RnnSpec("lstm", inputs=3, hidden=5, layers=2, dropout=0.5)
DEEP_OPTIONS = 'mode="lstm", steps=4, hidden=5, layers=2, dropout=0.5, h0=h0, c0=c0'


def run_on_cpu(code, inputs, outputs, config=None):
    found = dmlrt.run(code, inputs, outputs, config=config)
    return [found[name] for name in outputs]


def run_on_gpu(code, inputs, outputs, **settings):
    config = dmlrt.Config.from_dict({"device": "gpu", "gpu": {"force": True, **settings}})
    return run_on_cpu(code, inputs, outputs, config)


@pytest.fixture(params=["cpu", "fake", pytest.param("real_gpu", marks=pytest.mark.gpu)])
def run(request):
    """Runs a script and gives the named results."""
    if request.param == "cpu":
        return run_on_cpu
    request.getfixturevalue(request.param)
    return run_on_gpu


def lstm_problem(sequences, batch=3):
    rng = np.random.default_rng(0)
    shapes = {"X": (batch, 4 * 2), "W": (2 + 5, 20), "b": (1, 20)}
    shapes |= dict.fromkeys(("out0", "c0", "dc"), (batch, 5))
    shapes["dout"] = (batch, 20 if sequences else 5)
    return {name: rng.normal(size=shape) / 2 for name, shape in shapes.items()} | {"all": sequences}


def lstm_loss(X, W, b, out0, c0, dout, dc, all):
    ifgo = np.arange(20).reshape(4, 5)[[0, 1, 3, 2]].ravel()
    flat = np.concatenate([W[:2, ifgo].T, W[2:, ifgo].T, b[0, ifgo], np.zeros(20)], axis=None)
    Y, hn, cn = reference_rnn(RnnSpec("lstm", 2, 5), X, flat, out0, c0)
    return np.vdot(Y if all else hn, dout) + np.vdot(cn, dc)


@pytest.mark.parametrize("sequences", [True, False])
@pytest.mark.parametrize("caches", ["", ", hs, cs, gates"])
@pytest.mark.parametrize("batch", [1, 3])
def test_lstm_and_its_gradients(run, sequences, caches, batch):
    problem = lstm_problem(sequences, batch)
    loss, *gradients = run(
        f"""[out, c {caches}] = lstm(X, W, b, out0, c0, all)
        loss = sum(out * dout) + sum(c * dc)
        out[1, 1] = 99
        [dX, dW, db, dout0, dc0] = lstm_backward(X, W, b, out0, c0, all, dout, dc {caches})""",
        problem,
        ["loss", *GRADIENTS],
    )
    assert loss == pytest.approx(lstm_loss(**problem), rel=1e-12)
    assert_gradients(lstm_loss, problem, dict(zip(LSTM_ARGUMENTS, gradients, strict=True)))


@pytest.mark.parametrize("name", GRADIENTS)
def test_one_gradient_alone_is_right(run, name):
    problem = lstm_problem(True)
    code = "[dX, dW, db, dout0, dc0] = lstm_backward(X, W, b, out0, c0, all, dout, dc)"
    (gradient,) = run(code, problem, [name])
    assert_gradients(lstm_loss, problem, {name[1:]: gradient})


@pytest.mark.parametrize("change", ["W[1, 1] = 2", "X[2, ] = X[1, ]", "c0 = c0 + 1"])
def test_a_changed_argument_never_meets_the_old_pass(run, change):
    problem = lstm_problem(True)
    *arguments, dW = run(
        f"""W = W + 0; X = X + 0
        [out, c] = lstm(X, W, b, out0, c0, all)
        assert(sum(out) != 0)
        {change}
        [dX, dW] = lstm_backward(X, W, b, out0, c0, all, dout, dc)""",
        problem,
        [*LSTM_ARGUMENTS, "dW"],
    )
    changed = problem | dict(zip(LSTM_ARGUMENTS, arguments, strict=True))
    assert_gradients(lstm_loss, changed, {"W": dW})


@pytest.mark.parametrize(
    "between",
    [
        "",
        "W[1, 1] = 2",
        "W = W * 2",
        "X = X + 0",
        "gates[1, 1] = 0.5",
        "cs = rbind(cs[1:2, ], cs[3:4, ])",
        "swapped = hs; hs = cs; cs = swapped",
        "[other, c, hs] = lstm(X * 2, W, b, out0, c0, all)",
        "[dX] = lstm_backward(X, W, b, out0, c0, all, dout, dc, hs, cs, gates); dc = dc * sum(dX)",
    ],
)
def test_caches_of_any_history_give_the_cpus_results(any_gpu, between):
    code = f"""W = W + 0
        [out, c, hs, cs, gates] = lstm(X, W, b, out0, c0, all)
        {between}
        [dX, dW, db, dout0, dc0] = lstm_backward(X, W, b, out0, c0, all, dout, dc, hs, cs, gates)
        W[2, 2] = 7"""
    arguments = code, lstm_problem(True), [*GRADIENTS, "W", "hs", "cs", "gates"]
    for found, expected in zip(run_on_gpu(*arguments), run_on_cpu(*arguments), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("X_again", ["X", "X + 0 * i"])
def test_a_training_loop_pays_for_no_cache_and_no_second_forward(fake, monkeypatch, X_again):
    monkeypatch.delattr("dmlrt.instructions.recurrent.lstm.Lstm.trace")
    run_on_gpu(
        f"""for (i in 1:3) {{
          [out, c, hs, cs, gates] = lstm(X, W, b, out0, c0, all)
          [dX, dW] = lstm_backward({X_again}, W, b, out0, c0, all, out, dc, hs, cs, gates)
          W = W - dW
        }}""",
        lstm_problem(False),
        ["W"],
        deterministic=True,
    )
    assert fake.launches["persistent_rnn"] == 2 * 3
    # The inputs' share and the weights' gradient, but no dX.
    assert fake.calls["cublasGemmEx_64"] == 2 * 3


@pytest.mark.parametrize(("limit", "short"), [("1GiB", False), ("128KiB", True)])
def test_waiting_reserves_are_kept_or_else_evicted_or_made_again(fake, limit, short):
    code = """X2 = X / 2; X3 = X / 3
        [out1] = lstm(X, W, b, out0, c0, all)
        [out2] = lstm(X2, W, b, out0, c0, all)
        [out3] = lstm(X3, W, b, out0, c0, all)
        [dX1] = lstm_backward(X, W, b, out0, c0, all, out3, dc)
        [dX2] = lstm_backward(X2, W, b, out0, c0, all, out2, dc)
        [dX3] = lstm_backward(X3, W, b, out0, c0, all, out1, dc)"""
    arguments = code, lstm_problem(True, batch=40), ["dX1", "dX2", "dX3"]
    found = run_on_gpu(*arguments, memory_limit=limit, rnn="cudnn")
    np.testing.assert_allclose(found, run_on_cpu(*arguments), atol=1e-12)
    assert (fake.calls["cudnnRNNForward"] > 3) == short
    assert (fake.calls["cuMemcpyDtoHAsync_v2"] > len(found)) == short


def test_inference_takes_no_reserve(fake):
    run_on_gpu("[out, c] = lstm(X, W, b, out0, c0, all)", lstm_problem(False), ["out"], rnn="cudnn")
    assert fake.calls["cudnnRNNForward"] == 1
    assert not hasattr(fake, "rnn_passes")


def test_passes_whose_backward_never_comes_do_not_pile_up(fake):
    def peak(count):
        fake.peak = 0
        run_on_gpu(
            f"""for (i in 1:{count}) {{ [c0, c] = lstm(X, W, b, out0, c0, all) }}
            [dX] = lstm_backward(X, W, b, out0, c0, all, dout, dc)""",
            lstm_problem(False),
            ["dX"],
            graphs=False,
        )
        return fake.peak

    assert peak(40) == peak(20)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("layers", "both", "dropout", "lengths"),
    [(1, False, 0, None), (2, True, 0.3, None), (3, True, 0.3, (3, 1, 3))],
)
def test_rnn_and_its_gradients(run, mode, layers, both, dropout, lengths):
    spec = RnnSpec(mode, 2, 5, layers, both, dropout)
    problem = random_problem(spec, 3, 4)
    options = (
        f'mode="{mode.upper()}", steps=4, hidden=5, layers={layers}, seed=7, h0=h0, '
        f"bidirectional={str(both).upper()}, dropout={dropout}"
        + ", c0=c0" * spec.has_cell_state
        + ", lengths=lengths" * bool(lengths)
    )
    d_states = "dhn, dcn" if spec.has_cell_state else "dhn"
    found = run(
        f"""[Y, hn, cn] = rnn(X, W, {options})
        [dX, dW, dh0, dc0] = rnn_backward(X, W, dY, {d_states}, {options})""",
        problem | {"lengths": np.c_[list(lengths or [4])]},
        ["Y", "hn", "cn", "dX", "dW", "dh0", "dc0"],
    )
    expected = reference_rnn(spec, *(problem[name] for name in ("X", "W", "h0", "c0")), lengths, 7)
    np.testing.assert_allclose(np.hstack(found[:3]), np.hstack(expected), atol=1e-12)
    assert_rnn_gradients(spec, problem, found[3:], lengths, 7)


@pytest.mark.parametrize("mode", MODES)
def test_an_empty_batch_has_empty_results_and_no_gradient(run, mode):
    problem = random_problem(RnnSpec(mode, 2, 5), 0, 4)
    options = f'mode="{mode}", steps=4, hidden=5'
    code = f"Y = rnn(X, W, {options}); [dX, dW] = rnn_backward(X, W, Y, {options})"
    Y, dX, dW = run(code, problem, ["Y", "dX", "dW"])
    assert (Y.shape, dX.shape, dW.any()) == ((0, 20), (0, 8), False)


def test_without_a_seed_each_backward_uses_the_mask_of_its_forward(run, monkeypatch):
    seeds = []

    def spy(*arguments):
        seeds.append(arguments[-1])
        return remember(*arguments)

    remember = DropoutSeeds.remember
    monkeypatch.setattr(DropoutSeeds, "remember", spy)
    problem = random_problem(DEEP, 3, 4)
    found = run(
        f"""Y1 = rnn(X, W, {DEEP_OPTIONS})
        Y2 = rnn(2 * X, W, {DEEP_OPTIONS})
        [a1, b1, c1, d1] = rnn_backward(X, W, dY, dhn, dcn, {DEEP_OPTIONS})
        [a2, b2, c2, d2] = rnn_backward(X + X, W, dY, dhn, dcn, {DEEP_OPTIONS})
        [a3, b3, c3, d3] = rnn_backward(X, W, dY, dhn, dcn, {DEEP_OPTIONS})""",
        problem,
        [f"{letter}{number}" for number in "123" for letter in "abcd"],
    )
    assert seeds[0] != seeds[1]
    assert_rnn_gradients(DEEP, problem, found[:4], seed=seeds[0])
    assert_rnn_gradients(DEEP, problem | {"X": 2 * problem["X"]}, found[4:8], seed=seeds[1])
    assert_rnn_gradients(DEEP, problem, found[8:], seed=seeds[0])


def test_dropout_drops_its_share_independently_in_each_layer():
    first, second = (host_mask(1, layer, 0.3, (50, 40, 51)) for layer in (1, 2))
    assert first.mean() == pytest.approx(0.7, abs=0.01)
    assert (first & second).mean() == pytest.approx(0.49, abs=0.01)


def test_a_mask_that_cannot_be_known_is_an_error(run):
    code = f"Y = rnn(X, W, {DEEP_OPTIONS}); dX = rnn_backward(X, 2 * W, Y, {DEEP_OPTIONS})"
    with pytest.raises(dmlrt.DMLError, match="rnn has not run with these arguments"):
        run(code, random_problem(DEEP, 3, 4), ["dX"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("lstm(X, W[, 1:16], b, out0, c0, all)", r"W must be \(D\+5\)x20 .* but is 7x16"),
        ("lstm(X[, 1:7], W, b, out0, c0, all)", "2 columns for each step, but has 7"),
        ("lstm(X, W, t(b), out0, c0, all)", "b must be 1x20, but is 20x1"),
        ("lstm(X, W, b, out0, c0[1, ], all)", "c0 must be 3x5, but is 1x5"),
        ("lstm_backward(X, W, b, out0, c0, FALSE, dout, dc)", "dout must be 3x5, but is 3x20"),
        ("lstm_backward(X, W, b, out0, c0, all, dout, dc, X)", "all three caches"),
        ("lstm_backward(X, W, b, out0, c0, all, dout, dc, X, X, X)", "cache_out must be 4x15"),
        ('rnn(X, w, "elman", 4, 5)', "Unsupported rnn mode 'elman'.*rnn_relu, rnn_tanh, lstm, gru"),
        ('rnn(X, w, "lstm", 4, 5)', "W must be 180x1, but is 135x1"),
        ('rnn(X, w, "gru", 3, 5)', "8 columns of X do not divide into 3 steps"),
        ('rnn(X, w, "gru", 0, 5)', "steps must be at least 1"),
        ('rnn(X, w, "gru", 4, 5, layers=0)', "layers must be at least 1"),
        ('rnn(X, w, "gru", 4, 5, dropout=1)', "dropout must be at least 0 and below 1"),
        ('rnn(X, w, "gru", 4, 5, h0=X)', "h0 must be 3x5, but is 3x8"),
        ('rnn(X, w, "gru", 4, 5, c0=c0)', "gru has no cell state"),
        ('rnn(X, w, "gru", 4, 5, lengths=seq(1, 4))', "lengths must be 3x1"),
        ('rnn(X, w, "gru", 4, 5, lengths=seq(3, 5))', "from 1 to 4, but that of sequence 3 is 5"),
        ('rnn(X, w, "gru", 4, 5, lengths=seq(0, 2))', "that of sequence 1 is 0"),
        ('rnn(X, w, "gru", 4, 5, lengths=seq(1, 2, 0.5))', "that of sequence 2 is 1.5"),
        ('rnn(X, w, "gru", 4, 5, lengths=seq(0, 2) / 0)', "that of sequence 1 is nan"),
        ('rnn_backward(X, w, X, mode="gru", steps=4, hidden=5)', "dY must be 3x20, but is 3x8"),
    ],
)
def test_bad_arguments_are_refused_before_any_library_call(fake, call, message):
    arguments = f"[result] = {call}", lstm_problem(True) | {"w": np.ones((135, 1))}, ["result"]
    for run in (run_on_cpu, run_on_gpu):
        with pytest.raises(dmlrt.DMLError, match=message):
            run(*arguments)
    assert not any("RNN" in name for name in fake.calls)
