from collections import Counter
from dataclasses import replace
from itertools import chain, count

import numpy as np
import pytest

from dmlrt.gpu import GPUContext, GPUError, GPUSettings, RnnAlgorithm, RnnSpec
from dmlrt.gpu.digest import device_digests, host_digests
from dmlrt.gpu.errors import LibraryError, UseAfterFree
from dmlrt.gpu.nvidia.replays import CALLS_BEFORE_CAPTURE, Replays
from dmlrt.gpu.plans import MOST_PLANS
from support.recurrent import MODES, assert_rnn_gradients, random_problem, reference_rnn

LSTM = RnnSpec("lstm", inputs=3, hidden=5)
DEEP = RnnSpec("lstm", inputs=3, hidden=5, layers=3, bidirectional=True, dropout=0.4)
LENGTHS = (2, 4, 1, 4, 3)
TOLERANCES = {"single": 1e-4, "tf32": 5e-3, "half": 1e-2, "bf16": 6e-2}
every_family = pytest.mark.parametrize("family", ["cudnn", "persistent", "stepwise"])


@pytest.fixture
def gpu(any_gpu):
    """Most of this file is about cuDNN. test_kernels.py has our own algorithms."""
    with GPUContext(GPUSettings(rnn="cudnn")) as context:
        yield context


def context(precision="double", rnn="cudnn", **settings):
    return GPUContext(GPUSettings(rnn=rnn, **settings), precision)


def forward(gpu, rnn, spec, problem):
    c0 = gpu.upload(problem["c0"]) if spec.has_cell_state else None
    return rnn.forward(*(gpu.upload(problem[name]) for name in ("X", "W", "h0")), c0)


def backward(gpu, rnn, spec, problem):
    dcn = gpu.upload(problem["dcn"]) if spec.has_cell_state else None
    return rnn.backward(gpu.upload(problem["dY"]), gpu.upload(problem["dhn"]), dcn)


def on_host(results):
    """With zeros for the cell state of a mode that has none."""
    *others, h, c = (None if array is None else array.to_host() for array in results)
    return [*others, h, np.zeros_like(h) if c is None else c]


def train_once(gpu, spec, problem, lengths=None):
    batch, columns = problem["X"].shape
    with RnnAlgorithm(gpu, spec, batch, columns // spec.inputs, lengths=lengths, seed=7) as rnn:
        results = on_host(forward(gpu, rnn, spec, problem))
        return results, on_host(backward(gpu, rnn, spec, problem))


def assert_right(gpu, spec, lengths=None):
    problem = random_problem(spec, 5, 4)
    results, gradients = train_once(gpu, spec, problem, lengths)
    arguments = (problem[name] for name in ("X", "W", "h0", "c0"))
    for found, expected in zip(results, reference_rnn(spec, *arguments, lengths, 7), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-12)
    assert_rnn_gradients(spec, problem, gradients, lengths, 7)


def assert_near(rough, exact, spec, batch, steps, lengths=None):
    problem = random_problem(spec, batch, steps)
    found, expected = (train_once(gpu, spec, problem, lengths) for gpu in (rough, exact))
    for rounded, true in zip(chain(*found), chain(*expected), strict=True):
        assert rounded.dtype == np.float32
        error = np.linalg.norm(rounded - true)
        assert error <= TOLERANCES[rough.precision] * np.linalg.norm(true), (spec, batch)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("spec", "lengths"),
    [(LSTM, None), (replace(DEEP, dropout=0), LENGTHS), (DEEP, None), (DEEP, (1, 3, 2, 2, 3))],
)
def test_results_and_gradients_are_right(gpu, mode, spec, lengths):
    assert_right(gpu, replace(spec, mode=mode), lengths)


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("mode", ["lstm", "gru", "rnn_tanh"])
@pytest.mark.parametrize(("spec", "lengths"), [(LSTM, None), (DEEP, None), (DEEP, LENGTHS)])
def test_lower_precisions_are_near_double(any_gpu, precision, mode, spec, lengths):
    with context() as exact, context(precision) as rough:
        assert_near(rough, exact, replace(spec, mode=mode), 5, 4, lengths)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("mode", ["lstm", "gru", "rnn_tanh"])
def test_cudnns_algorithms_are_right_at_many_sizes(real_gpu, monkeypatch, precision, mode):
    rng = np.random.default_rng(0)
    sizes = [(RnnSpec(mode, 128, hidden), batch) for hidden in (256, 384, 512) for batch in (8, 64)]
    for hidden in (1, 2, 8, 31, 32, 33, 64, 65, 96, 100, 127, 128, 129, 136, 200, 255, 256, 257):
        inputs, batch, layers, both = rng.integers([1, 1, 1, 0], [40, 70, 3, 2]).tolist()
        sizes.append((RnnSpec(mode, inputs, hidden, layers, bool(both)), batch))
    with context() as exact, context(precision) as rough:
        allocate = rough.memory.allocate

        def full_of_nan(owner, length, kind):
            block = allocate(owner, length, kind)
            rough.memory.upload(block.address, np.full(block.size, 0xFF, np.uint8))
            return block

        monkeypatch.setattr(rough.memory, "allocate", full_of_nan)
        for spec, batch in sizes:
            assert_near(rough, exact, spec, batch, 5)


def test_a_batch_past_the_size_limit_is_split(gpu, monkeypatch):
    monkeypatch.setattr("dmlrt.gpu.rnn.cudnn_network.MOST_ELEMENTS", 2 * 4 * 40)
    assert_right(gpu, DEEP, LENGTHS)
    assert gpu.cudnn.calls["cudnnRNNForward"] == 3 * DEEP.layers


@every_family
def test_padding_cannot_reach_a_result(any_gpu, family):
    clean = random_problem(DEEP, 5, 4)
    dirty = {name: values.copy() for name, values in clean.items()}
    for name in ("X", "dY"):
        dirty[name].reshape(5, 4, -1)[np.arange(4) >= np.c_[list(LENGTHS)]] = np.nan
    with context(rnn=family) as gpu:
        np.testing.assert_equal(*(train_once(gpu, DEEP, each, LENGTHS) for each in (dirty, clean)))


@pytest.mark.parametrize("mode", MODES)
@every_family
def test_nan_in_a_sequence_reaches_its_outputs_alone(any_gpu, family, mode):
    spec = replace(LSTM, mode=mode)
    problem = random_problem(spec, 2, 4)
    problem["X"][0, 0] = np.nan
    with context(rnn=family) as gpu:
        (y, _, _), _ = train_once(gpu, spec, problem)
    assert np.isnan(y[0]).all() and np.isfinite(y[1]).all()


def test_backward_repeats_and_ignores_later_writes_to_the_arguments(gpu):
    problem = random_problem(DEEP, 5, 4)
    arguments = [gpu.upload(problem[name]) for name in ("X", "W", "h0", "c0")]
    with RnnAlgorithm(gpu, DEEP, 5, 4, seed=7) as rnn:
        for array in (*rnn.forward(*arguments), *arguments):
            gpu.zero(array)
        for _ in range(2):
            assert_rnn_gradients(DEEP, problem, on_host(backward(gpu, rnn, DEEP, problem)), seed=7)


def test_two_pending_passes_outlive_the_plan_cache(gpu):
    problems = [random_problem(LSTM, 5, 4, seed) for seed in (1, 2)]
    with RnnAlgorithm(gpu, LSTM, 5, 4) as first, RnnAlgorithm(gpu, LSTM, 5, 4) as second:
        pairs = list(zip((first, second), problems, strict=True))
        for rnn, problem in pairs:
            forward(gpu, rnn, LSTM, problem)
        gpu.trim()
        for rnn, problem in pairs:
            assert_rnn_gradients(LSTM, problem, on_host(backward(gpu, rnn, LSTM, problem)))


def test_each_pass_draws_new_masks_and_a_seed_repeats_the_series(gpu):
    def series(seed):
        with RnnAlgorithm(gpu, DEEP, 5, 4, seed=seed, training=False) as rnn:
            return [forward(gpu, rnn, DEEP, problem)[0].to_host().tobytes() for _ in range(2)]

    problem = random_problem(DEEP, 5, 4)
    assert series(1) == series(1)
    assert len({*series(1), *series(2), *series(None), *series(None)}) == 8


@pytest.mark.parametrize("precision", ["double", "single"])
def test_digests_are_alike_on_both_devices(any_gpu, precision):
    cells = np.arange(1.0, 601).reshape(20, 30)
    flipped = cells * np.where(cells < 3, -1, 1)
    with context(precision) as gpu:
        arrays = [array.astype(gpu.dtype) for array in (cells, cells[::-1], flipped, cells[:0])]
        found = device_digests(gpu, [gpu.upload(array) for array in arrays])
    assert found == host_digests(arrays)
    assert len(set(found)) == 4


def test_modes_are_in_any_letter_case_and_others_are_refused():
    assert RnnSpec("LSTM", 28, 128).weight_count == (28 + 128 + 2) * 4 * 128
    with pytest.raises(
        ValueError, match=r"Unsupported rnn mode 'elman'.*relu, rnn_tanh, lstm, gru"
    ):
        RnnSpec("elman", 3, 5)


def test_bad_arguments_are_refused_before_any_library_call(fake):
    problem = random_problem(LSTM, 5, 4)
    with context() as gpu, RnnAlgorithm(gpu, LSTM, 5, 4) as rnn:
        forward(gpu, rnn, LSTM, problem)
        before = gpu.cudnn.calls.total()
        with pytest.raises(ValueError, match=r"w must have the shape \(200,\)"):
            forward(gpu, rnn, LSTM, {**problem, "W": problem["W"][1:]})
        with pytest.raises(ValueError, match=r"dy must have the shape \(5, 20\)"):
            rnn.backward(gpu.upload(problem["X"]))
        with pytest.raises(ValueError, match="from 1 to 4, but that of sequence 2 is 5"):
            RnnAlgorithm(gpu, LSTM, 2, 4, lengths=[1, 5])
        assert gpu.cudnn.calls.total() == before
        assert_rnn_gradients(LSTM, problem, on_host(backward(gpu, rnn, LSTM, problem)))


def test_a_weight_count_that_cudnn_does_not_share_is_an_error(fake, monkeypatch):
    monkeypatch.setattr(RnnSpec, "weight_count", 199)
    with context() as gpu, pytest.raises(GPUError, match=r"200 weights .* 199 were expected"):
        RnnAlgorithm(gpu, LSTM, 5, 4)


def test_misuse_raises(gpu):
    problem = random_problem(LSTM, 5, 4)
    with RnnAlgorithm(gpu, LSTM, 5, 4, training=False) as rnn:
        assert rnn.reserve_bytes == 0
        forward(gpu, rnn, LSTM, problem)
        with pytest.raises(GPUError, match="training=True"):
            backward(gpu, rnn, LSTM, problem)
    with RnnAlgorithm(gpu, LSTM, 5, 4) as rnn, pytest.raises(GPUError, match="needs a forward"):
        backward(gpu, rnn, LSTM, problem)
    rnn.close()
    for use in (forward, backward):
        with pytest.raises(UseAfterFree, match="RnnAlgorithm is closed"):
            use(gpu, rnn, LSTM, problem)


@pytest.mark.parametrize("eager_kind", ["workspace", "reserve", "dropout"])
@every_family
def test_closing_frees_each_kind_under_its_policy(fake, monkeypatch, family, eager_kind):
    with context(rnn=family, free={eager_kind: "eager"}) as gpu:
        taken, allocate = Counter(), gpu.memory.allocate

        def counting(owner, length, kind):
            taken[kind] += 1
            return allocate(owner, length, kind)

        monkeypatch.setattr(gpu.memory, "allocate", counting)
        RnnAlgorithm(gpu, DEEP, 5, 4).close()
        figures = gpu.memory_figures()
        assert figures.live == 0
        assert figures.eager_frees == taken[eager_kind] > 0
        assert figures.lazy_frees == taken.total() - taken[eager_kind]


def test_plans_are_reused_and_bounded(fake):
    with context() as gpu:
        for lengths in ([1, 2], [4, 3], [2, 2]):
            RnnAlgorithm(gpu, LSTM, 2, 4, lengths=lengths).close()
        assert fake.calls["cudnnSetRNNDescriptor_v8"] == 1
        for batch in range(1, MOST_PLANS + 5):
            RnnAlgorithm(gpu, LSTM, batch, 4).close()
        assert fake.alive()["RNNDescriptor"] == MOST_PLANS // 2  # each also has its choice


def each_failure(fake, precision, work, status=None, rnn="cudnn"):
    """Runs `work(gpu)` with its first call failing, then its second, and so on to its end."""
    with context(precision, rnn, free="eager") as gpu:
        work(gpu)
        gpu.trim()
        idle = fake.alive()
        for number in count(1):
            fake.fail_call(number, status)
            try:
                outcome = work(gpu)
            except GPUError as error:
                outcome = error.with_traceback(None)
            failed = fake.failed
            fake.fail_call(None)
            if failed is None:
                return
            gpu.trim()
            assert fake.alive() == idle, f"a leak after {failed}"
            yield failed, outcome


@pytest.mark.parametrize(("precision", "lengths"), [("single", None), ("double", (1, 2))])
def test_a_constructor_that_fails_anywhere_leaks_nothing(fake, precision, lengths):
    spec = RnnSpec("rnn_tanh", 3, 2, layers=2, dropout=0.5)

    def construct(gpu):
        try:
            RnnAlgorithm(gpu, spec, 2, 2, lengths=lengths).close()
        finally:
            # The traceback is still alive here, so the collector has had no part in it.
            assert gpu.memory_figures().live == 0

    failures = list(each_failure(fake, precision, construct))
    assert all(isinstance(outcome, LibraryError) for _, outcome in failures)
    assert {"cuMemAlloc_v2", "cudnnCreateRNNDescriptor"} <= dict(failures).keys()


@pytest.mark.parametrize("family", ["persistent", "stepwise"])
def test_our_algorithms_leak_nothing_wherever_they_fail(fake, family):
    problem = random_problem(LSTM, 2, 2)
    failures = each_failure(
        fake, "double", lambda gpu: train_once(gpu, LSTM, problem, (1, 2)), rnn=family
    )
    outcomes = dict(failures)
    assert all(isinstance(outcome, LibraryError) for outcome in outcomes.values())
    assert {"cuMemAlloc_v2", "cuLaunchKernelEx", "cublasGemmEx_64"} <= outcomes.keys()


def test_every_status_of_a_pass_is_checked(fake):
    problem = random_problem(LSTM, 2, 2)
    failures = list(each_failure(fake, "double", lambda gpu: train_once(gpu, LSTM, problem)))
    assert all(isinstance(outcome, LibraryError) for _, outcome in failures)
    assert "cudnnRNNBackwardWeights_v8" in dict(failures)


@pytest.mark.parametrize("precision", ["double", "single", "half"])
@pytest.mark.parametrize("spec", [LSTM, DEEP, replace(DEEP, mode="gru", dropout=0)])
def test_replayed_calls_see_new_arguments(any_gpu, precision, spec):
    problems = [random_problem(spec, 5, 4, seed) for seed in range(4 * CALLS_BEFORE_CAPTURE)]
    with context(precision) as gpu:
        replayed = [train_once(gpu, spec, problem) for problem in problems]
        assert gpu.driver.calls["cuGraphLaunch"] >= 3
        for problem, found in zip(problems, replayed, strict=True):
            gpu.plans.clear()
            pairs = zip(chain(*found), chain(*train_once(gpu, spec, problem)), strict=True)
            for again, direct in pairs:
                np.testing.assert_allclose(again, direct, rtol=2e-3, atol=1e-5)


def test_nothing_is_captured_without_the_setting_graphs(fake):
    with context(graphs=False) as gpu:
        for _ in range(CALLS_BEFORE_CAPTURE + 2):
            assert_right(gpu, LSTM)
    assert not fake.calls["cuStreamBeginCapture_v2"]


@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_call_that_cannot_be_captured_runs_as_it_is(fake, monkeypatch, number):
    def failing(*arguments):
        fake.fail_call(number)
        return capture(*arguments)

    capture = Replays._capture
    monkeypatch.setattr(Replays, "_capture", failing)
    with context() as gpu:
        for _ in range(CALLS_BEFORE_CAPTURE + 2):
            assert_right(gpu, LSTM)
    assert fake.failed
    assert (fake.calls["cuStreamBeginCapture_v2"], fake.calls["cuGraphLaunch"]) == (1, 0)


@every_family
def test_a_pass_survives_being_evicted_again_and_again(any_gpu, family):
    with context() as gpu, RnnAlgorithm(gpu, LSTM, 5, 4) as rnn:
        limit = 2 ** (rnn.workspace_bytes + rnn.reserve_bytes + 2**20).bit_length() * 2
    with context(rnn=family, memory_limit=limit) as gpu, RnnAlgorithm(gpu, LSTM, 5, 4) as rnn:

        def evict():
            rnn.release_workspace()
            gpu.memory.next_operation()
            gpu.allocate(limit, "workspace").free()

        for seed in (1, 2):
            problem = random_problem(LSTM, 5, 4, seed)
            forward(gpu, rnn, LSTM, problem)
            for _ in range(2):
                evict()
                assert_rnn_gradients(LSTM, problem, on_host(backward(gpu, rnn, LSTM, problem)))
        assert gpu.memory_figures().evictions >= 4


def test_a_refusal_of_the_fast_algorithm_falls_back_however_late(fake):
    def chosen(gpu):
        with RnnAlgorithm(gpu, LSTM, 2, 2) as rnn:
            return rnn.algorithm

    with context("single") as gpu:
        assert chosen(gpu) == "cudnn small_h"
    outcomes = dict(each_failure(fake, "single", chosen, status=3000))
    assert {outcomes[name] for name in outcomes if name.startswith("cudnn")} == {"cudnn standard"}
    assert "cudnnRNNBackwardWeights_v8" in outcomes


@pytest.mark.gpu
@every_family
def test_plain_cupy_arrays_go_in_and_come_out(real_gpu, family):
    import cupy

    problem = random_problem(DEEP, 5, 4)
    given = {name: cupy.asarray(values) for name, values in problem.items()}
    given["X"] = cupy.asfortranarray(given["X"])
    with context(rnn=family) as gpu, RnnAlgorithm(gpu, DEEP, 5, 4, seed=7) as rnn:
        y, _, _ = rnn.forward(given["X"], given["W"], given["h0"], given["c0"])
        given["W"][:] = given["h0"][:] = 0
        gradients = rnn.backward(given["dY"], given["dhn"], given["dcn"])
    assert isinstance(y, cupy.ndarray)
    assert_rnn_gradients(DEEP, problem, [array.get() for array in gradients], seed=7)
