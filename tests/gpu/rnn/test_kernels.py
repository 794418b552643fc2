"""Our own recurrent kernels, under each kind of launch plan."""

import numpy as np
import pytest
from scipy.special import expit

from dmlrt.gpu import (
    GPUContext,
    GPUError,
    GPUSettings,
    PersistentRnn,
    RnnAlgorithm,
    RnnSpec,
    StepwiseRnn,
)
from dmlrt.gpu.rnn.cell_text import cell_defines
from dmlrt.gpu.rnn.persistent import card_of
from dmlrt.gpu.rnn.persistent_kernel import PERSISTENT
from dmlrt.gpu.rnn.persistent_plans import LaunchPlan, Tiles, launch_plans
from support.recurrent import MODES, assert_like_host, random_problem

PLANS = {
    "one block": LaunchPlan(1, 2, 1, 4, 4, tensor=False),
    "two groups": LaunchPlan(2, 1, 2, 4, 2, tensor=False),
    "three groups": LaunchPlan(4, 1, 3, 2, 8, tensor=False),
    "tensor": LaunchPlan(2, 8, 1, 4, 4, tensor=True),
    "one group": LaunchPlan(2, 3, 1, 4, 2, tensor=False),
}


@pytest.mark.parametrize(
    ("mode", "plan"),
    [
        ("lstm", "one block"),
        ("lstm", "two groups"),
        ("gru", "three groups"),
        ("rnn_tanh", "tensor"),
        ("rnn_relu", "one group"),
    ],
)
@pytest.mark.usefixtures("hopper")
def test_each_kind_of_plan_agrees_with_the_cpu(gpu, monkeypatch, mode, plan):
    monkeypatch.setattr("dmlrt.gpu.rnn.choice.launch_plans", lambda *sizes: [PLANS[plan]])
    assert_like_host(gpu, PersistentRnn, RnnSpec(mode, 3, 19), 9, 6)
    deep = RnnSpec(mode, 2, 19, layers=2, bidirectional=True, dropout=0.3)
    assert_like_host(gpu, PersistentRnn, deep, 4, 3, lengths=(2, 3, 1, 3))


def test_weights_beyond_the_registers_stay_in_shared_memory(gpu, monkeypatch):
    plan = LaunchPlan(1, 2, 1, 4, 4, tensor=False)
    monkeypatch.setattr("dmlrt.gpu.rnn.choice.launch_plans", lambda *sizes: [plan])
    assert Tiles(plan, gates=4, hidden=72, itemsize=8, backward=False).shared_bytes > 2**15
    assert_like_host(gpu, PersistentRnn, RnnSpec("lstm", 3, 72), 3, 3)


@pytest.mark.parametrize("mode", MODES)
def test_stepwise_agrees_with_the_cpu(gpu, mode):
    assert_like_host(gpu, StepwiseRnn, RnnSpec(mode, 1, 19), 35, 1)
    deep = RnnSpec(mode, 2, 19, layers=3, bidirectional=True, dropout=0.3)
    assert_like_host(gpu, StepwiseRnn, deep, 4, 3, lengths=(2, 3, 1, 3))


@pytest.mark.parametrize("algorithm", [PersistentRnn, StepwiseRnn])
def test_single_precision(any_gpu, algorithm):
    with GPUContext(precision="single") as gpu:
        assert_like_host(gpu, algorithm, RnnSpec("lstm", 3, 19), 5, 6)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["double", "single"])
@pytest.mark.parametrize("mode", ["lstm", "gru", "rnn_tanh"])
@pytest.mark.parametrize(
    ("hidden", "batch"),
    [(1, 700), (33, 1), (67, 300), (100, 61), (129, 17), (203, 131), (255, 9), (310, 40)],
)
def test_the_likeliest_plan_is_right_at_many_sizes(real_gpu, precision, mode, hidden, batch):
    with GPUContext(GPUSettings(deterministic=True), precision) as gpu:
        spec = RnnSpec(mode, 7, hidden, bidirectional=batch < 100)
        with PersistentRnn(gpu, spec, batch, 11) as rnn:
            if not rnn.is_available() and gpu.driver.capability != (9, 0):
                pytest.skip("the layer does not fit on this card")
        assert_like_host(gpu, PersistentRnn, spec, batch, 11)


def test_activations_keep_their_digits_from_tiny_to_infinite(gpu):
    """One step of an LSTM whose gates all get x gives c = sigmoid(x) * tanh(x)."""
    sizes = np.concatenate([np.geomspace(1e-200, 600, 200), np.linspace(0, 40, 300), [np.inf]])
    x = np.concatenate([sizes, -sizes, [np.nan]])[:, None]
    w = np.concatenate([np.ones(4), np.zeros(12)])
    with StepwiseRnn(gpu, RnnSpec("lstm", 1, 1), len(x), 1) as rnn:
        c = rnn.forward(gpu.upload(x), gpu.upload(w))[2].to_host()
    np.testing.assert_allclose(c, expit(x) * np.tanh(x), rtol=2e-15, atol=1e-300)


@pytest.mark.parametrize("algorithm", [PersistentRnn, StepwiseRnn])
def test_backward_repeats_bit_for_bit_and_gives_only_what_is_wanted(gpu, algorithm):
    spec = RnnSpec("gru", 2, 19, layers=2, bidirectional=True, dropout=0.3)
    x, w, dy = (gpu.upload(random_problem(spec, 4, 3)[name]) for name in ("X", "W", "dY"))
    with algorithm(gpu, spec, 4, 3) as rnn:
        rnn.forward(x, w)
        whole = rnn.backward(dy)
        for place in range(3):
            found = rnn.backward(dy, wanted=[each == place for each in range(4)])
            assert [array is not None for array in found] == [each == place for each in range(4)]
            np.testing.assert_array_equal(found[place].to_host(), whole[place].to_host())


def test_a_layer_too_large_for_the_chip_is_left_to_the_others(gpu):
    spec = RnnSpec("lstm", 1, 700)
    with PersistentRnn(gpu, spec, 1, 1) as rnn:
        assert not rnn.is_available()
        with pytest.raises(GPUError, match="PersistentRnn cannot run a 1-layer lstm"):
            rnn.forward(gpu.empty((1, 1)), gpu.empty((spec.weight_count,)))
    with RnnAlgorithm(gpu, spec, 1, 1) as rnn:
        assert rnn.algorithm == "stepwise"


def test_a_family_that_cannot_serve_names_the_setting(fake):
    with (
        GPUContext(GPUSettings(rnn="cudnn")) as gpu,
        pytest.raises(GPUError, match=r'70000 steps .* set gpu.rnn to "auto"'),
    ):
        RnnAlgorithm(gpu, RnnSpec("gru", 1, 1), 1, 70_000)


@pytest.mark.parametrize(("capability", "clusters"), [((7, 5), 0), ((8, 0), 1), ((12, 0), 5)])
def test_other_cards_get_only_what_they_have(fake, capability, clusters):
    with GPUContext() as gpu:
        gpu.driver.capability = capability
        card = card_of(gpu)
    assert (np.count_nonzero(card.clusters), card.tensor_doubles) == (clusters, False)
    small, large = (launch_plans(card, 4, hidden, 8, batch=64, directions=1) for hidden in (9, 200))
    assert (bool(small), bool(large)) == (clusters > 0, clusters > 1)


def test_a_cluster_size_that_the_driver_refuses_is_left_out(fake):
    with GPUContext() as gpu:
        card_of(gpu)
        fake.fail_call(3 * 2 + 3, status=912)
        assert card_of(gpu).clusters == (2, 2, 2, 2, 0)
    assert fake.failed == "cuOccupancyMaxActiveClusters"


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(
    ("mode", "plan", "itemsize", "capability"),
    [
        ("lstm", "one block", 4, (8, 0)),
        ("gru", "one block", 8, (8, 6)),
        ("rnn_relu", "two groups", 4, (12, 0)),
        ("rnn_tanh", "one group", 8, (9, 0)),
        ("gru", "three groups", 4, (9, 0)),
        ("lstm", "tensor", 8, (9, 0)),
    ],
)
def test_nvrtc_compiles_each_kind_of_plan(nvrtc, mode, plan, itemsize, capability, backward):
    spec = RnnSpec(mode, 1, 19, bidirectional=mode == "gru")
    defines = cell_defines(spec, stacked=mode == "lstm", backward=backward)
    defines |= Tiles(PLANS[plan], spec.gates, spec.hidden, itemsize, backward).defines
    text = PERSISTENT.text(np.dtype(f"f{itemsize}"), defines)
    assert b"persistent_rnn" in nvrtc.compile(text, capability)
