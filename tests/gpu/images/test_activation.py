"""The activation algorithm object, through cuDNN and through our own kernel."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dmlrt.gpu import ActivationAlgorithm, GPUContext
from dmlrt.gpu.errors import NotSupported, UseAfterFree
from dmlrt.gpu.images.activation_modes import ACTIVATION_MODES
from dmlrt.gpu.nvidia.cudnn_legacy import ActivationCall
from dmlrt.instructions.builtins.activations import activation, activation_backward
from support.images import noise

COEF = 1.5
X = np.array([[0, COEF, np.nan, np.inf, -np.inf, 800, -800, 1e-9, -1e-9], *noise((2, 9)) * 2])
DY = noise(X.shape, 1)
every_mode = pytest.mark.parametrize("mode", ACTIVATION_MODES)


@pytest.fixture(params=["cudnn", "refused"])
def route(request, monkeypatch):
    def refuse(*arguments):
        raise NotSupported("cudnnActivationForward", 3000, "an injected refusal")

    if request.param == "refused":
        monkeypatch.setattr(ActivationCall, "_call", refuse)


def on_the_cpu(mode, coef=COEF):
    with np.errstate(all="ignore"):
        return activation.kernel(X, mode, coef), activation_backward.kernel(X, DY, mode, coef)


@every_mode
def test_it_matches_the_cpu_at_corners_and_extremes(gpu, route, mode):
    y, dx = on_the_cpu(mode)
    x, dy = gpu.upload(X), gpu.upload(DY)
    with ActivationAlgorithm(gpu, mode.upper(), COEF) as algorithm:
        output = algorithm.forward(x)
        assert_allclose(output.to_host(), y, atol=1e-14)
        assert_allclose(algorithm.backward(dy, x=x).to_host(), dx, atol=1e-14)
        assert_allclose(algorithm.backward(dy, x=x, y=output).to_host(), dx, atol=1e-14)
        if mode != "swish":
            assert_allclose(algorithm.backward(dy, y=output).to_host(), dx, atol=1e-14)


@every_mode
def test_an_infinite_gradient_stops_where_it_does_on_the_cpu(gpu, route, mode):
    x, dy = np.array([[-1.0, 1, 2, -1]]), np.array([[np.inf, np.inf, np.inf, np.nan]])
    with ActivationAlgorithm(gpu, mode, COEF) as algorithm:
        dx = algorithm.backward(gpu.upload(dy), gpu.upload(x)).to_host()
    with np.errstate(invalid="ignore"):
        assert_array_equal(dx, activation_backward.kernel(x, dy, mode, COEF))


@every_mode
def test_results_blend_into_the_output(gpu, route, mode):
    y, dx = on_the_cpu(mode)
    x, old = gpu.upload(X), noise(X.shape, 2)
    with ActivationAlgorithm(gpu, mode, COEF) as algorithm:
        out = algorithm.forward(x, gpu.upload(old), alpha=2, beta=-3)
        assert_allclose(out.to_host(), 2 * y - 3 * old, atol=1e-13)
        out = algorithm.backward(gpu.upload(DY), x, out=gpu.upload(old), alpha=0.5, beta=1)
        assert_allclose(out.to_host(), 0.5 * dx + old, atol=1e-13)
        out = algorithm.forward(x, gpu.upload(X * np.nan), alpha=2)
        assert_allclose(out.to_host(), 2 * y, atol=1e-13)
        assert_allclose(algorithm.forward(x, out=x).to_host(), y, atol=1e-13)


@pytest.mark.parametrize(
    ("mode", "coef"), [("elu", 1), ("elu", -0.5), ("elu", 0), ("clipped_relu", 0)]
)
def test_other_coefficients(gpu, route, mode, coef):
    y, dx = on_the_cpu(mode, coef)
    with ActivationAlgorithm(gpu, mode, coef) as algorithm:
        assert_allclose(algorithm.forward(gpu.upload(X)).to_host(), y, atol=1e-14)
        assert_allclose(algorithm.backward(gpu.upload(DY), gpu.upload(X)).to_host(), dx, atol=1e-14)


def test_the_ceiling_has_no_slope_in_single_precision(any_gpu, route):
    below = np.nextafter(np.float32(0.1), np.float32(0))
    with (
        GPUContext(precision="single") as gpu,
        ActivationAlgorithm(gpu, "clipped_relu", 0.1) as clip,
    ):
        y = clip.forward(gpu.upload([[below, 0.1, 5]]))
        assert_array_equal(clip.backward(gpu.upload([[1, 1, 1]]), y=y).to_host(), [[1, 0, 0]])


@pytest.mark.parametrize("mode", ["relu", "clipped_relu"])
def test_nan_can_be_dropped(gpu, route, mode):
    with ActivationAlgorithm(gpu, mode, propagate_nan=False) as algorithm:
        assert_array_equal(algorithm.forward(gpu.upload([[np.nan, 2.0]])).to_host(), [[0, 2]])


def test_descriptors_are_set_only_when_the_size_changes(gpu):
    with ActivationAlgorithm(gpu, "tanh") as algorithm:
        for cells in (X, DY, X[:1], X[:0], X[1:2]):
            assert_allclose(algorithm.forward(gpu.upload(cells)).to_host(), np.tanh(cells))
    calls = gpu.cudnn.calls
    assert calls["cudnnActivationForward"] == 4  # the empty matrix never arrived
    assert (calls["cudnnSetTensorNdDescriptor"], calls["cudnnSetActivationDescriptor"]) == (2, 1)


def test_a_long_array_goes_in_pieces(gpu, monkeypatch):
    monkeypatch.setattr("dmlrt.gpu.images.activation._CELLS_PER_CALL", 10)
    with ActivationAlgorithm(gpu, "sigmoid") as algorithm:
        dx = algorithm.backward(gpu.upload(DY), gpu.upload(X)).to_host()
    assert_allclose(dx, on_the_cpu("sigmoid")[1], atol=1e-14)
    assert gpu.cudnn.calls["cudnnActivationBackward"] == 3


def test_misuse_is_refused(gpu):
    x = gpu.upload(X)
    with pytest.raises(ValueError, match=r"Unsupported activation mode 'gelu'.*swish"):
        ActivationAlgorithm(gpu, "gelu")
    with ActivationAlgorithm(gpu, "swish") as algorithm:
        with pytest.raises(ValueError, match="swish needs x"):
            algorithm.backward(x, y=x)
        with pytest.raises(ValueError, match="needs out"):
            algorithm.forward(x, beta=1)
        with pytest.raises(ValueError, match=r"x must have the shape \(3, 9\)"):
            algorithm.backward(x, gpu.upload(X[:1]))
    algorithm.close()
    with pytest.raises(UseAfterFree):
        algorithm.forward(x)


@pytest.mark.gpu
def test_cupy_arrays_go_in_and_come_out(real_gpu):
    import cupy

    x = cupy.asarray(noise((2, 3, 5), dtype="f4"))
    with GPUContext(precision="single") as gpu, ActivationAlgorithm(gpu, "relu") as relu:
        y = relu.forward(x)
        dx = relu.backward(x, y=y)
    assert_array_equal(y.get(), np.maximum(x.get(), 0))
    assert_array_equal(dx.get(), y.get())
