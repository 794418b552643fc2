"""Matrices go at their last use, so nothing may leave them to the collector of cycles."""

import gc
import weakref

import numpy as np
import pytest

import dmlrt
from support.replay import replay_at_once

LOOP = """w = matrix(1, ncol(X), 1)
    for (i in 1:9) w = w - t(X) %*% max(X %*% w, 0) / (i * length(X))
    s = sum(w)"""


@pytest.fixture(autouse=True)
def no_collector():
    gc.disable()
    yield
    gc.enable()


def assert_input_is_let_go(settings):
    X = np.ones((300, 20))
    watched = weakref.ref(X)
    with dmlrt.Runtime(dmlrt.Config.from_dict(settings)) as runtime:
        runtime._engine.native_mode = "at once"
        runtime.run(LOOP, {"X": X}, ["s"])
        del X
        assert watched() is None


def test_after_planning_fused_kernels():
    assert_input_is_let_go({})


def test_after_replayed_rounds(any_gpu, monkeypatch):
    replay_at_once(monkeypatch)
    assert_input_is_let_go({"device": "gpu", "gpu.force": True})
