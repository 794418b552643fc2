"""The layers, losses, optimisers and schedules that ship, against NumPy and finite differences."""

import math

import numpy as np
import pytest
from scipy.special import log_softmax, softmax

import dmlrt
from dmlrt.runtime.library import find_library
from support.dml import failure
from support.gradients import assert_gradients_match, smooth_matrices, weighed

LAYERS = [
    "dense",
    "conv2d",
    "max_pool",
    "avg_pool",
    "resize",
    "batch_norm",
    "layer_norm",
    "dropout",
    "embedding",
]
LAYERS += ["recurrent", "attention"]
FILES = [*(f"layers/{name}" for name in LAYERS), "losses", "optimizers", "clipping", "schedules"]
SOURCES = "".join(f'source("dmlrt/{name}.dml") as {name.split("/")[-1]}\n' for name in FILES)
X, Y = smooth_matrices(X=(5, 12), Y=(5, 12)).values()


def computed(code, *outputs):
    found = dmlrt.run(SOURCES + code, {"X": X, "Y": Y}, outputs)
    return [found[name] for name in outputs]


@pytest.mark.parametrize(
    ("parameters", "init", "forward"),
    [
        ("W b", "dense::init(12, 3)", "dense::forward(X, W, b)"),
        ("W b", "conv2d::init(2, 3, 2)", "conv2d::forward(X, W, b, 2, 2, 3, 2, padding=1)"),
        ("", "", "max_pool::forward(X, 1, 3, 4, 2, 1) + avg_pool::forward(X, 1, 3, 4, 2, 1)"),
        ("", "", "resize::forward(X, 2, 2, 3, 5, 4)"),
        ("W b m v", "batch_norm::init(4)", "batch_norm::forward(X, W, b, m, v, TRUE)"),
        ("W b m v", "batch_norm::init(12)", "batch_norm::forward(X, W, b, m, v, FALSE)"),
        ("W b", "layer_norm::init(4)", "layer_norm::forward(X, W, b)"),
        ("", "", "dropout::forward(X, 0.3, seed=5)"),
        ("W", "embedding::init(4, 3)", "embedding::forward(ceil(4 * X), W)"),
        ("W b U c", "attention::init(4)", "attention::forward(X, W, b, U, c, 2, causal=TRUE)"),
        *(
            (
                "W",
                f"recurrent::init('{mode}', 4, 2, {more})",
                f"recurrent::forward(X, W, '{mode}', 3, 2, {more})",
            )
            for mode, more in [("rnn_tanh", "1"), ("lstm", "2, TRUE"), ("gru", "3")]
        ),
        ("", "", "losses::cross_entropy(X, X ^ 2) + losses::binary_cross_entropy(X - 0.5, X)"),
        ("", "", "losses::mse(X, rev(X)) + losses::mae(X, X ^ 2)"),
    ],
)
def test_a_layer_has_gradients_at_its_first_weights(parameters, init, forward):
    names = parameters.split()
    weights = computed(f"[{', '.join(names)}] = {init}", *names) if names else []
    inputs = {"X": X, **dict(zip(names, weights, strict=True))}
    assert_gradients_match(f"{SOURCES}R = {forward}\nloss = {weighed('R')}", inputs)


@pytest.mark.parametrize("causal", [False, True])
def test_attention_is_that_of_each_head_on_each_sequence(causal):
    code = f"""[W, b, U, c] = attention::init(4); b = Y[1, ]; c = Y[2, 1:4]
        R = attention::forward(X, W, b, U, c, 2, {str(causal).upper()})"""
    R, W, b, U, c = computed(code, *"RWbUc")
    Q, K, V = (X.reshape(5, 3, 4) @ W + b).reshape(5, 3, 3, 2, 2).transpose(2, 0, 3, 1, 4)
    scores = np.where(np.tri(3, dtype=bool) | (not causal), Q @ K.mT / math.sqrt(2), -np.inf)
    mixed = (softmax(scores, axis=-1) @ V).transpose(0, 2, 1, 3).reshape(5, 3, 4)
    np.testing.assert_allclose(R, (mixed @ U + c).reshape(5, 12))


def test_normalisation():
    code = """[g, b] = layer_norm::init(4); L = layer_norm::forward(X, g, b, 0)
        [g, b, m, v] = batch_norm::init(12); [B, m, v] = batch_norm::forward(X, g, b, m, v, TRUE)"""
    L, B, m, v = computed(code, *"LBmv")
    runs = X.reshape(15, 4).T
    np.testing.assert_allclose(L, ((runs - runs.mean(0)) / runs.std(0)).T.reshape(5, 12))
    np.testing.assert_allclose(B, (X - X.mean(0)) / np.sqrt(X.var(0) + 1e-5))
    np.testing.assert_allclose([m[:, 0], v[:, 0]], [0.1 * X.mean(0), 0.9 + 0.1 * X.var(0)])


def test_dropout_keeps_the_mean_and_only_acts_in_training():
    code = "D = dropout::forward(matrix(1, 200, 200), 0.25); E = dropout::forward(X, 0.25, FALSE)"
    D, E = computed(code, "D", "E")
    assert set(np.unique(D)) == {0, 1 / 0.75} and D.mean() == pytest.approx(1, abs=0.02)
    np.testing.assert_array_equal(E, X)


def test_the_last_state_is_the_top_layers_at_the_end_of_each_direction():
    code = """W = recurrent::init("gru", 4, 2, 2, TRUE)
        [last, steps] = recurrent::forward(X, W, "gru", 3, 2, 2, TRUE)"""
    last, steps = computed(code, "last", "steps")
    np.testing.assert_allclose(last, np.hstack([steps[:, 8:10], steps[:, 2:4]]))


def test_losses_hold_for_extreme_scores():
    code = """S = 2000 * (X - 0.5); S[1, 1] = 0
        a = losses::cross_entropy(S, Y); b = losses::binary_cross_entropy(S, Y); dS = grad(b, S)
        c = losses::mse(X, Y); d = losses::mae(X, Y)"""
    S, dS, *losses = computed(code, "S", "dS", *"abcd")
    expected = [
        -(Y * log_softmax(S, axis=1)).sum() / 5,
        (np.logaddexp(0, S) - S * Y).mean(),
        ((X - Y) ** 2).mean(),
        abs(X - Y).mean(),
    ]
    np.testing.assert_allclose(losses, expected)
    np.testing.assert_allclose(dS, ((1 + np.tanh(S / 2)) / 2 - Y) / 60)


@pytest.mark.parametrize("name", ["sgd", "rmsprop", "adam", "adamw"])
def test_three_steps_of_an_optimiser(name):
    call = {
        "sgd": "[W, m] = optimizers::sgd(W, G, m, 0.1, momentum=0.9)",
        "rmsprop": "[W, v] = optimizers::rmsprop(W, G, v, 0.1)",
    }.get(name, f"[W, m, v] = optimizers::{name}(W, G, m, v, 0.1, step)")
    [got] = computed(f"W = X; m = 0 * W; v = m\nfor (step in 1:3) {{ G = W - Y; {call} }}", "W")
    W, m, v = X, 0, 0
    for step in (1, 2, 3):
        G = W - Y
        if name == "sgd":
            W = W - 0.1 * (m := 0.9 * m + G)
        elif name == "rmsprop":
            W = W - 0.1 * G / (np.sqrt(v := 0.99 * v + 0.01 * G**2) + 1e-8)
        else:
            m, v = 0.9 * m + 0.1 * G, 0.999 * v + 0.001 * G**2
            move = m / (1 - 0.9**step) / (np.sqrt(v / (1 - 0.999**step)) + 1e-8)
            W = W * (0.999 if name == "adamw" else 1) - 0.1 * move
    np.testing.assert_allclose(got, W)


def test_clipping():
    code = """V = clipping::by_value(X - 0.5, 0.1); L = clipping::by_norm(list(x=X, y=Y), 2)
        same = clipping::by_norm(list(X), 100)"""
    V, L, same = computed(code, "V", "L", "same")
    np.testing.assert_allclose(V, np.clip(X - 0.5, -0.1, 0.1))
    factor = 2 / np.linalg.norm([X, Y])
    np.testing.assert_allclose([L["x"], L["y"]], [X * factor, Y * factor], rtol=1e-6)
    np.testing.assert_array_equal(same, [X])


@pytest.mark.parametrize(
    ("call", "rates"),
    [
        ("constant(4, step, warmup=4)", [1, 2, 3, 4, 4, 4]),
        ("step_decay(4, step, every=2, factor=0.5, warmup=1)", [4, 4, 4, 2, 2, 1]),
        ("cosine(4, step, steps=4, final_lr=1, warmup=2)", [2, 4, 4, 2.5, 1, 1]),
    ],
)
def test_a_schedule(call, rates):
    [R] = computed(f"R = matrix(0, 6, 1); for (step in 1:6) R[step] = schedules::{call}", "R")
    np.testing.assert_allclose(R[:, 0], rates)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("losses::cross_entropy(X, X[, 1])", "targets of the outputs' shape, 5x12, not 5x1"),
        ("dropout::forward(X, 1)", "from 0 to below 1"),
        ("recurrent::init('LSTM2', 1, 1)", "not LSTM2"),
        ("attention::forward(X, X[1:4, ], X[1, ], X, X, 3)", "3 heads do not divide 4 features"),
        ("attention::forward(X, X, X[1, ], X, X, 1)", "no whole number of steps of 5"),
        ("layer_norm::forward(X, X[1, 1:5], X[1, 1:5])", "no whole number of runs of 5"),
        ("embedding::forward(floor(X), X)", "row 0 is outside 1:5"),
    ],
)
def test_bad_arguments(call, message):
    assert message in failure(f"{SOURCES}print({call})", {"X": X}).message


@pytest.mark.skipif(find_library(None) is None, reason="needs Apache's library")
def test_apaches_layers_need_no_backward_function():
    names = [
        "affine",
        "conv2d_builtin",
        "max_pool2d_builtin",
        "relu",
        "softmax",
        "cross_entropy_loss",
        "gelu",
    ]
    code = "".join(f'source("nn/layers/{name}.dml") as {name}\n' for name in names)
    code += """
        [H, h, w] = conv2d_builtin::forward(X, F, b, 1, 3, 4, 2, 2, 1, 1, 0, 0)
        [H, h, w] = max_pool2d_builtin::forward(relu::forward(H), 2, h, w, 2, 2, 1, 1, 0, 0)
        P = softmax::forward(affine::forward(gelu::forward(H), W, W[1, ]))
        loss = cross_entropy_loss::forward(P, X[, 1:3])
    """
    assert_gradients_match(code, {"X": X, **smooth_matrices(F=(2, 4), b=(2, 1), W=(4, 3))})
