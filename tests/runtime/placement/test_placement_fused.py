"""Where fused kernels run beside a GPU, and what they do when the device fails or is full."""

import numpy as np
import pytest

import dmlrt

X = np.random.default_rng(0).normal(size=(300, 120))
REFERENCE = dmlrt.Config.from_dict({"optimize": False})


def by_cost(**gpu):
    return dmlrt.Runtime(dmlrt.Config.from_dict({"device": "gpu", "gpu": gpu}))


def assert_as_unfused(runtime, script, **inputs):
    expected = dmlrt.run(script, inputs, ["R"], config=REFERENCE)["R"]
    np.testing.assert_allclose(runtime.run(script, inputs, ["R"])["R"], expected, 1e-10, 1e-10)


def test_large_operands_on_the_host_are_uploaded_once(fake):
    with by_cost(graphs=False) as runtime:
        script = "R = 0; for (i in 1:3) R = R + sum(exp(X / i) * (i > 1))"
        assert_as_unfused(runtime, script, X=X)
    assert fake.launches == {"fused": 3} and fake.calls["cuMemcpyHtoDAsync_v2"] == 1


def test_small_work_stays_on_the_host(fake):
    with by_cost() as runtime:
        assert_as_unfused(runtime, "R = sum(exp(X) * X + 1)", X=X[:9])
    assert not fake.launches


def test_a_large_result_of_small_operands_is_made_on_the_gpu(fake):
    with by_cost() as runtime:
        assert_as_unfused(runtime, "R = tanh(colMeans(x %*% t(x)) * 2) + 1", x=X[:, :1])
    assert fake.launches


def test_operands_are_evicted_and_brought_back(fake):
    script = """
        A = cumsum(X); B = cumsum(A); C = cumsum(B); D = cumsum(C)
        s = sum(A * B)
        print(s)
        R = sum(C * D) / s"""
    with by_cost(memory_limit="800KiB") as runtime:
        assert_as_unfused(runtime, script, X=X)
        assert runtime.memory().evictions > 1
    assert fake.launches["fused"] == 2


def test_a_failed_launch_is_an_error_of_its_line(fake, monkeypatch):
    def fail(*_):
        raise dmlrt.gpu.GPUError("the card fell off the bus")

    monkeypatch.setattr("dmlrt.gpu.kernels.Launcher.__call__", fail)
    with by_cost() as runtime, pytest.raises(dmlrt.DMLError, match="off the bus") as caught:
        runtime.run("print(1)\nR = sum(exp(X) * X)", {"X": X}, ["R"])
    assert caught.value.line == 2
