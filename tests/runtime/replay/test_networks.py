"""Loops over recurrent and image layers give the same with graphs as without."""

import numpy as np
import pytest

from dmlrt.gpu import RnnSpec
from support.replay import agreed_outcome, outcome, replay_at_once

RNG = np.random.default_rng(0)
INPUTS = {
    "X": RNG.normal(size=(24, 12)),
    "W": RNG.normal(size=(3 + 5, 20)) / 3,
    "V": RNG.normal(size=(RnnSpec("gru", 3, 5, layers=2).weight_count, 1)) / 3,
    "L": RNG.integers(1, 5, (24, 1)),
}
GRU = 'mode="gru", steps=4, hidden=5, layers=2'


def trained(options):
    return f"Y = rnn(B, V, {options}); [dB, dV] = rnn_backward(B, V, Y, {options}); V = V - dV / 9"


BODIES = {
    "lstm": """[H, c, hs, cs, gates] = lstm(B, W, b, zero, zero, TRUE)
        [dB, dW, db] = lstm_backward(B, W, b, zero, zero, TRUE, H, c, hs, cs, gates)
        W = W - dW / 9; b = b - db / 9""",
    "the gradient of lstm": """[H, c] = lstm(B, W, b, zero, zero, FALSE)
        W = W - grad(sum(H ^ 2), W) / 9""",
    "fresh masks": trained(f"{GRU}, dropout=0.3"),
    "masks through grad": f"Y = rnn(B, V, {GRU}, dropout=0.3); V = V - grad(sum(Y ^ 2), V) / 9",
    "a seed that changes": trained(f"{GRU}, dropout=0.3, seed=i"),
    "lengths": "n = L[i:(i + 2), ]; " + trained(f"{GRU}, lengths=n"),
    "images": """C = conv2d(B, F, input_shape=[3, 1, 3, 4], filter_shape=[2, 1, 2, 1],
          stride=[1, 1], padding=[0, 0])
        P = max_pool(bias_add(C, F[, 1]), input_shape=[3, 2, 2, 4], pool_size=[2, 2],
          stride=[2, 2], padding=[0, 0])
        F = F - grad(sum(P ^ 2), F) / 99""",
}


def loop(body, rounds=12):
    return f"""zero = matrix(0, 3, 5); b = W[1, ]; F = W[1:2, 1:2]
        for (i in 1:{rounds}) {{ B = X[i:(i + 2), ]; {body} }}"""


@pytest.fixture(autouse=True)
def at_once(monkeypatch):
    replay_at_once(monkeypatch)


@pytest.mark.parametrize(
    ("name", "family"),
    [
        *((name, "auto") for name in BODIES),
        *(("fresh masks", family) for family in ("stepwise", "cudnn")),
    ],
)
def test_a_replayed_loop_gives_the_same(any_gpu, name, family):
    settings = {"gpu.rnn": family, "gpu.convolution": "cudnn" if family == "cudnn" else "auto"}
    got = agreed_outcome(loop(BODIES[name]), INPUTS, ["W", "V", "F"], **settings)
    assert got.error is None
    assert got.replays >= 8, got.explanation


def test_a_mask_that_a_later_loop_needs_keeps_its_loop_out_of_a_graph(any_gpu):
    options = f"{GRU}, dropout=0.3"
    script = f"""Y = matrix(0, 3, 20); dV = 0 * V
        for (i in 1:9) {{ A = rnn(X[i:(i + 2), ], V, {options}); Y = Y + A }}
        for (i in 1:9) {{ [dB, d] = rnn_backward(X[i:(i + 2), ], V, Y, {options}); dV = dV + d }}"""
    got = agreed_outcome(script, INPUTS, ["dV"])
    assert (got.error, got.replays) == (None, 0)
    assert "dropout mask" in got.explanation


@pytest.mark.parametrize("wrong", [0, 2.5, 5, np.nan])
def test_a_wrong_length_in_a_replayed_round_is_an_error(any_gpu, wrong):
    lengths = INPUTS["L"].astype(float)
    lengths[11] = wrong
    got = outcome(loop(BODIES["lengths"]), INPUTS | {"L": lengths}, ["V"])
    assert got.replays >= 5
    assert "lengths must be whole numbers from 1 to 4" in got.error
    assert f"is {wrong:g}" in got.error
