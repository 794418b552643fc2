"""On a card that is no H100, what cannot run says so, and scripts go by other ways."""

import pytest

import dmlrt
from dmlrt.gpu import (
    ConvolutionSpec,
    CudnnRnn,
    GPUContext,
    GPUUnavailable,
    PersistentRnn,
    RnnSpec,
    TensorConvolution,
)
from dmlrt.gpu.nvidia.nvrtc import Nvrtc
from support.fake_gpu import driver
from support.replay import assert_same, outcome, replay_at_once

# On an H100, each of the three layers has a kernel that needs that card.
LAYERS = """
X = rand(rows=6, cols=8, seed=1); W = rand(rows=8, cols=8, seed=2)
for (i in 1:4) X = max(X %*% W - i, 0) / 4
[Y, hn, cn] = rnn(X, rand(rows=81, cols=1, seed=3), mode="gru", steps=2, hidden=3,
                  lengths=matrix("1 2 2 1 2 2", 6, 1))
Z = conv2d(X, W[1:2, 1:4], input_shape=[6, 1, 2, 4], filter_shape=[2, 1, 2, 2], stride=[1, 1],
           padding=[0, 0])
"""


@pytest.fixture
def card(fake, monkeypatch):
    def become(major, minor, shared_kib=64):
        attributes = {75: major, 76: minor, 97: shared_kib * 1024}
        monkeypatch.setattr(driver, "ATTRIBUTES", driver.ATTRIBUTES | attributes)

    return become


@pytest.mark.parametrize(
    ("capability", "precision", "words"),
    [
        ((6, 1), "double", r"capability 6\.1, and NVRTC .* compiles for 7\.5 to 12\.0$"),
        ((14, 0), "double", "upgrade nvidia-cuda-nvrtc"),
        ((7, 5), "bf16", r'bf16 needs 8\.0; set precision to "half"'),
    ],
)
def test_a_card_that_cannot_serve_is_unavailable(card, capsys, capability, precision, words):
    card(*capability)
    with pytest.raises(GPUUnavailable, match=words):
        GPUContext(precision=precision)
    with dmlrt.Runtime(dmlrt.Config.from_dict({"device": "auto", "precision": precision})) as rt:
        assert rt.memory() is None
    assert "falling back to the CPU" in capsys.readouterr().err


@pytest.mark.parametrize(("capability", "is_persistent"), [((7, 5), False), ((8, 6), True)])
def test_algorithms_say_whether_they_are_available(card, capability, is_persistent):
    card(*capability)
    with GPUContext() as gpu:
        with TensorConvolution(gpu, ConvolutionSpec((1, 1, 2, 2), (1, 1, 1, 1))) as tensor:
            assert not tensor.is_available()
        for hidden, is_available in ((3, is_persistent), (200, False)):
            with PersistentRnn(gpu, RnnSpec("lstm", 1, hidden), 1, 1, training=False) as rnn:
                assert rnn.is_available() == is_available


def test_a_network_that_cudnn_refuses_is_unavailable(fake, monkeypatch):
    function, architecture_mismatch = fake.function, 3007

    def refusing(library, prototype):
        if prototype.name == "cudnnSetRNNDescriptor_v8":
            return lambda *_: architecture_mismatch
        return function(library, prototype)

    monkeypatch.setattr(fake, "function", refusing)
    with GPUContext(precision="single") as gpu, CudnnRnn(gpu, RnnSpec("gru", 2, 3), 1, 1) as rnn:
        assert not rnn.is_available()


@pytest.mark.parametrize("capability", [(7, 5), (8, 6)])
def test_a_script_needs_only_kernels_that_compile_for_its_card(
    card, nvrtc, monkeypatch, tmp_path, capability
):
    def compile_for_both(compiler, text, capability):
        assert compile_as_it_is(nvrtc, text, capability)
        return compile_as_it_is(compiler, text, capability)

    card(*capability)
    replay_at_once(monkeypatch)
    compile_as_it_is = Nvrtc.compile
    monkeypatch.setattr(Nvrtc, "compile", compile_for_both)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    got = outcome(LAYERS, outputs=["Y", "Z"])
    assert got.replays, got.error or got.explanation
    assert_same(got.results, dmlrt.run(LAYERS, outputs=["Y", "Z"]))
