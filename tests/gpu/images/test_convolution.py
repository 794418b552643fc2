"""The convolution algorithms against the CPU's, and the choice among them."""

import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dmlrt.gpu import (
    ConvolutionSpec,
    CudnnConvolution,
    FastestConvolution,
    GPUContext,
    GPUError,
    GPUSettings,
    ImplicitConvolution,
    TensorConvolution,
)
from dmlrt.gpu.errors import UseAfterFree
from dmlrt.gpu.images.specs import DIRECTIONS
from dmlrt.instructions.images import convolution
from support.fake_gpu.cudnn_images import WORKSPACE_STEP
from support.images import CONVOLUTIONS, noise, rows

SMALL = CONVOLUTIONS["grouped_flipped"]
# Too slow for the fake. They have many blocks, slices and stages, and no size that a tile divides.
LARGE = {
    "lenet_first": ConvolutionSpec((9, 1, 28, 28), (32, 1, 5, 5), padding=(2, 2)),
    "lenet_second": ConvolutionSpec((9, 32, 14, 14), (64, 32, 5, 5), padding=(2, 2)),
    "odd": ConvolutionSpec((5, 74, 19, 23), (86, 37, 3, 3), (2, 1), (1, 2), (1, 2), 2, True),
    "one_row": ConvolutionSpec((7, 67, 1, 131), (45, 67, 1, 7), (1, 2), (0, 3)),
}
every_direction = pytest.mark.parametrize("direction", DIRECTIONS)


def operands_of(spec, direction):
    shapes = {"x": spec.input_shape, "w": spec.filter_shape, "y": spec.output_shape}
    return [rows(noise(shapes[role], ord(role))) for role in DIRECTIONS[direction][:2]]


def check(algorithm, gpu, tolerance=1e-11, operands=None):
    operands = operands or operands_of(algorithm.spec, algorithm.direction)
    with np.errstate(invalid="ignore"):
        expected = getattr(convolution, algorithm.direction)(algorithm.spec, *operands)
    actual = algorithm.run(*map(gpu.upload, operands)).to_host()
    scale = np.nanmax(np.abs(expected), initial=0)
    assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)
    return actual


@every_direction
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_the_implicit_kernels_match_the_cpu_and_keep_nan_in_its_windows(gpu, name, direction):
    operands = operands_of(CONVOLUTIONS[name], direction)
    with ImplicitConvolution(gpu, CONVOLUTIONS[name], direction) as algorithm:
        assert algorithm.workspace_bytes == 0
        check(algorithm, gpu, operands=operands)
        batch = operands[direction == "backward_data"]
        batch[-1, [batch.shape[1] // 3, -1]] = np.nan
        check(algorithm, gpu, operands=operands)


@every_direction
@pytest.mark.parametrize("name", ["grouped_flipped", "many_filters"])
@pytest.mark.usefixtures("hopper")
def test_the_tensor_kernel_matches_the_cpu_and_keeps_nan_in_its_windows(gpu, name, direction):
    many = ConvolutionSpec((3, 68, 5, 7), (70, 34, 3, 2), (1, 1), (2, 1), (1, 2), 2, True)
    spec = CONVOLUTIONS.get(name, many)
    operands = operands_of(spec, direction)
    operands[direction == "backward_data"][-1, -1] = np.nan
    with TensorConvolution(gpu, spec, direction) as algorithm:
        assert algorithm.is_available() == (direction != "backward_data" or spec.stride == (1, 1))
        if algorithm.is_available():
            check(algorithm, gpu, operands=operands)


@pytest.mark.usefixtures("hopper")
def test_the_tensor_kernel_shares_a_long_sum_between_blocks(gpu):
    spec = ConvolutionSpec((5, 2, 20, 20), (3, 2, 3, 3))
    with TensorConvolution(gpu, spec, "backward_filter") as algorithm:
        assert algorithm.workspace_bytes > 0
        check(algorithm, gpu)


@pytest.mark.gpu
@every_direction
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_the_tensor_kernel_takes_every_geometry(real_gpu, name, direction):
    with GPUContext() as gpu, TensorConvolution(gpu, CONVOLUTIONS[name], direction) as algorithm:
        if not algorithm.is_available():
            pytest.skip("it needs a Hopper card, and for backward-data a stride of 1")
        check(algorithm, gpu)


@pytest.mark.gpu
@every_direction
@pytest.mark.parametrize("name", LARGE)
@pytest.mark.parametrize(("precision", "tolerance"), [("double", 1e-12), ("single", 1e-5)])
def test_our_kernels_repeat_on_large_problems(real_gpu, name, direction, precision, tolerance):
    with GPUContext(precision=precision) as gpu:
        for kind in (ImplicitConvolution, TensorConvolution):
            with kind(gpu, LARGE[name], direction) as algorithm:
                if kind is ImplicitConvolution or algorithm.is_available():
                    assert_array_equal(*(check(algorithm, gpu, tolerance) for _ in range(2)))


@every_direction
def test_each_available_cudnn_method_matches_the_cpu(gpu, direction):
    for spec in CONVOLUTIONS.values():
        served = 0
        for method in CudnnConvolution.methods(direction):
            with CudnnConvolution(gpu, spec, direction, method) as algorithm:
                if algorithm.is_available():
                    check(algorithm, gpu)
                    served += 1
        assert served


@pytest.mark.parametrize(
    ("precision", "tolerance"),
    [("double", 1e-12), ("single", 1e-4), ("tf32", 5e-3), ("half", 5e-3), ("bf16", 3e-2)],
)
def test_cudnn_serves_every_precision(any_gpu, precision, tolerance):
    with GPUContext(GPUSettings(convolution="cudnn"), precision) as gpu:
        for spec, direction in itertools.product((SMALL, CONVOLUTIONS["same"]), DIRECTIONS):
            with FastestConvolution(gpu, spec, direction) as algorithm:
                assert check(algorithm, gpu, tolerance).dtype == gpu.dtype
                assert algorithm.name.startswith("cudnn")


@every_direction
def test_a_batch_too_large_for_cudnn_goes_in_pieces(gpu, direction, monkeypatch):
    spec = ConvolutionSpec((5, 2, 4, 4), (3, 2, 3, 3), padding=(1, 1))
    monkeypatch.setattr("dmlrt.gpu.images.convolution.MOST_ELEMENTS", 100)
    with CudnnConvolution(gpu, spec, direction) as algorithm:
        check(algorithm, gpu)
    runs = [n for name, n in gpu.cudnn.calls.items() if name.startswith("cudnnConvolution")]
    assert runs == [3]


def test_cudnn_is_unavailable_for_an_image_too_large_for_it(gpu):
    with CudnnConvolution(gpu, ConvolutionSpec((1, 2, 2**15, 2**15), (1, 2, 1, 1))) as algorithm:
        assert not algorithm.is_available()
        with pytest.raises(GPUError, match="cannot compute"):
            algorithm.run(None, None)


@every_direction
def test_an_empty_batch_reaches_no_library(gpu, direction):
    spec = ConvolutionSpec((0, 2, 4, 4), (3, 2, 3, 3))
    for kind in (FastestConvolution, CudnnConvolution):
        with kind(gpu, spec, direction) as algorithm:
            assert not check(algorithm, gpu).any()
    assert "cudnn" not in vars(gpu)


@pytest.fixture
def later_methods_are_faster(monkeypatch, tmp_path):
    """On the fake, they also take more workspace. Gives the names of those that were timed."""
    timed = []

    def time(gpu, work, to_beat):
        rival = work.func.__self__
        timed.append(rival.name)
        return 1 / (1 + rival.workspace_bytes)

    monkeypatch.setattr("dmlrt.gpu.fastest.device_milliseconds", time)
    monkeypatch.setattr("dmlrt.gpu.fastest._LEAST_TIMED", 0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return timed


@pytest.mark.parametrize(
    ("settings", "precision", "expected"),
    [
        ({}, "tf32", "cudnn winograd_nonfused"),
        ({}, "single", "cudnn algo_3"),
        ({"memory_limit": 3 * WORKSPACE_STEP}, "double", "cudnn algo_1"),
        ({"memory_limit": WORKSPACE_STEP}, "double", "implicit"),
        ({"convolution": "implicit"}, "double", "implicit"),
        ({"deterministic": True}, "double", "implicit"),
        ({"deterministic": True, "convolution": "cudnn"}, "double", "cudnn algo_1"),
    ],
)
def test_the_fastest_that_is_allowed_and_fits_is_chosen(
    fake, later_methods_are_faster, settings, precision, expected
):
    with (
        GPUContext(GPUSettings(**settings), precision) as gpu,
        FastestConvolution(gpu, SMALL, "backward_filter") as algorithm,
    ):
        check(algorithm, gpu, 1e-5)
        assert algorithm.name == expected
        assert gpu.memory_figures().evictions == 0


def test_times_are_remembered_and_a_choice_yields_to_pressure(fake, later_methods_are_faster):
    with GPUContext(GPUSettings(memory_limit=4 * WORKSPACE_STEP)) as gpu:
        with FastestConvolution(gpu, SMALL) as algorithm:
            check(algorithm, gpu)
        timed = list(later_methods_are_faster)
        with FastestConvolution(gpu, SMALL) as algorithm:
            check(algorithm, gpu)
            assert algorithm.name == "cudnn gemm"
            with gpu.allocate(2 * WORKSPACE_STEP, "workspace"):
                check(algorithm, gpu)
            assert algorithm.name == "cudnn implicit_precomp_gemm"
    assert later_methods_are_faster == timed


def test_bad_operands_are_refused_with_what_is_expected(gpu):
    x, w = map(gpu.upload, operands_of(SMALL, "forward"))
    with FastestConvolution(gpu, SMALL) as algorithm:
        with pytest.raises(ValueError, match=r"w must have the shape \(9, 2, 3, 2\)"):
            algorithm.run(x, x)
        with pytest.raises(ValueError, match="w must hold float64"):
            algorithm.run(x, gpu.empty(w.shape, "f4"))
        with pytest.raises(ValueError, match="overlap"):
            shared = gpu.empty((x.size + math.prod(SMALL.output_shape),))
            algorithm.run(shared.view(x.shape), w, out=shared.view(SMALL.output_shape, 1))
    algorithm.close()
    with pytest.raises(UseAfterFree):
        algorithm.run(x, w)


def test_a_failure_at_any_call_leaks_nothing(fake):
    for number in itertools.count(1):
        with GPUContext(GPUSettings(convolution="cudnn", deterministic=True), "bf16") as gpu:
            x, w = map(gpu.upload, operands_of(SMALL, "forward"))
            gpu.cudnn  # noqa: B018
            fake.fail_call(number)
            try:
                with FastestConvolution(gpu, SMALL) as algorithm:
                    algorithm.run(x, w)
            except GPUError:
                assert not [kind for kind in fake.alive() if kind.endswith("Descriptor")]
            else:
                assert fake.failed is None and number > 15
                fake.fail_call(-1)
                break


@pytest.mark.gpu
@pytest.mark.parametrize("kind", [FastestConvolution, CudnnConvolution, ImplicitConvolution])
def test_cupy_arrays_go_in_and_come_out(real_gpu, kind):
    import cupy

    x, w = operands_of(SMALL, "forward")
    expected = convolution.forward(SMALL, x, w)
    with GPUContext() as gpu, kind(gpu, SMALL) as algorithm:
        y = algorithm.run(cupy.asarray(x).reshape(SMALL.input_shape), cupy.asarray(w))
        out = cupy.empty(expected.shape)
        assert algorithm.run(cupy.asarray(x, order="F"), cupy.asarray(w), out=out) is out
    assert_allclose(y.get(), expected.reshape(SMALL.output_shape), atol=1e-12)
    assert_allclose(out.get(), expected, atol=1e-12)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", [CudnnConvolution, ImplicitConvolution])
def test_a_batch_of_more_than_two_billion_cells(real_gpu, kind):
    import cupy

    if cupy.cuda.Device().mem_info[0] < 24 * 2**30:
        pytest.skip("this needs 24 GiB of free GPU memory")
    spec = ConvolutionSpec((33, 1, 2**13, 2**13), (1, 1, 1, 1), stride=(64, 64))
    x, w = cupy.zeros(spec.input_shape, "f4"), cupy.full(spec.filter_shape, 3, "f4")
    x[-1, 0, -64, -64] = 2
    with GPUContext(precision="single") as gpu:
        with kind(gpu, spec) as forward, kind(gpu, spec, "backward_filter") as backward:
            y = forward.run(x, w)
            assert y[-1, 0, -1, -1] == y.sum() == 6
            assert backward.run(x, y).item() == 12
        with kind(gpu, spec, "backward_data") as backward:
            backward.run(w, y, out=x)
            assert x[-1, 0, -64, -64] == 18
    del x
    cupy.get_default_memory_pool().free_all_blocks()
