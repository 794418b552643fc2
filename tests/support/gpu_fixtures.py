"""Fixtures for tests that need a GPU, real or fake."""

import functools

import pytest

from dmlrt.gpu import GPUContext, GPUUnavailable
from dmlrt.gpu.nvidia.library import Loader
from dmlrt.gpu.nvidia.nvrtc import Nvrtc
from support.fake_gpu.machine import FakeMachine


@functools.cache
def why_no_gpu():
    try:
        GPUContext().close()
    except GPUUnavailable as failure:
        return failure.message
    return None


@pytest.fixture
def fake(monkeypatch, tmp_path_factory):
    """Every `GPUContext` of the test opens on this machine, and must leave nothing on it."""
    machine = FakeMachine()
    monkeypatch.setattr("dmlrt.gpu.context.Loader", lambda: machine)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setattr("dmlrt.runtime.replay.watching.BUSY_SECONDS", float("inf"))  # it is slow
    yield machine
    assert not machine.alive()


@pytest.fixture
def real_gpu():
    if reason := why_no_gpu():
        pytest.skip(reason)


@pytest.fixture(params=["fake", pytest.param("real_gpu", marks=pytest.mark.gpu)])
def any_gpu(request):
    """Runs the test twice: on the fake, which it gives, and on a real GPU, giving None."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def gpu(any_gpu):
    """An open context in double precision, on the fake and on a real GPU."""
    with GPUContext() as context:
        yield context


@pytest.fixture
def hopper(any_gpu):
    """Skips a test on a real card of another kind than the H100, which the fake is."""
    with GPUContext() as context:
        if context.driver.capability != (9, 0):
            pytest.skip("it needs a Hopper card")


@pytest.fixture(scope="session")
def nvrtc():
    compiler = Nvrtc(Loader())
    try:
        assert compiler.version_text
    except GPUUnavailable as failure:
        pytest.skip(failure.message)
    return compiler
