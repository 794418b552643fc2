"""The GPU's pooling, resizing, bias, batch normalisation and softmax against the CPU's."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dmlrt.instructions.gpu.images  # noqa: F401 - gives the records their GPU kernels
from dmlrt.gpu import GPUContext, ResizeAlgorithm, ResizeSpec
from dmlrt.instructions.builtins import activations, channels, pooling, resizing
from dmlrt.instructions.native.policy import Policy
from dmlrt.runtime.host_kernels import with_context
from support.images import POOLINGS, RESIZINGS, noise, rows, with_ties

SESSION = SimpleNamespace(threads=1, native=Policy("never"))


def compare(gpu, record, *arguments, tolerance=1e-12):
    with np.errstate(all="ignore"):
        expected = with_context(record.kernel, None)(SESSION, *arguments)
    given = [gpu.upload(item) if isinstance(item, np.ndarray) else item for item in arguments]
    actual = record.gpu_kernel(gpu, *given)
    if not isinstance(expected, tuple):
        actual, expected = [actual], [expected]
    for ours, reference in zip(actual, expected, strict=True):
        assert ours.shape == reference.shape
        assert_allclose(ours.to_host(), reference, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", POOLINGS)
def test_pooling_with_ties_nan_and_infinities(gpu, name):
    spec = POOLINGS[name]
    geometry = spec.input_shape, spec.pool_size, spec.stride, spec.padding
    forward, backward = (getattr(pooling, f"{spec.mode}_pool{end}") for end in ("", "_backward"))
    for X in rows(noise(spec.input_shape)), rows(with_ties(spec.input_shape)):
        compare(gpu, forward, X, *geometry)
        compare(gpu, backward, X, rows(noise(spec.output_shape, 1)), *geometry)


@pytest.mark.parametrize("name", [name for name in RESIZINGS if "corners" not in name])
def test_resizing_and_its_adjoint(gpu, name):
    spec = RESIZINGS[name]
    geometry = spec.input_shape, spec.output_size, spec.mode, spec.align_corners
    for record, shape in (
        (resizing.interpolate, spec.input_shape),
        (resizing.interpolate_backward, spec.output_shape),
    ):
        X = rows(noise(shape))
        X[0, 1] = np.nan
        compare(gpu, record, X, *geometry)


def test_resizing_backward_repeats_and_gives_its_memory_back(gpu):
    spec = ResizeSpec((3, 3, 7, 9), (23, 17), "bicubic", align_corners=True)
    x, dy = noise(spec.input_shape), noise(spec.output_shape, 1)

    def through(method, cells):
        with gpu.upload(cells) as given, method(given) as result:
            return result.to_host()

    with ResizeAlgorithm(gpu, spec) as algorithm:
        y = through(algorithm.forward, x)
        dx, again = through(algorithm.backward, dy), through(algorithm.backward, dy)
    assert_array_equal(dx, again)
    assert np.vdot(y, dy) == pytest.approx(np.vdot(x, dx), rel=1e-12)
    assert gpu.memory_figures().live == 0


@pytest.mark.parametrize("shape", [(3, 35), (0, 5), (2, 0)])
def test_bias(gpu, shape):
    for record in channels.bias_add, channels.bias_multiply:
        compare(gpu, record, noise(shape), noise((5, 1), 1))


@pytest.mark.parametrize("shape", [(1, 3), (5, 21), (7, 3 * 701)])
def test_batch_normalisation(gpu, shape):
    X = 1e4 + noise(shape)  # a mean far above the spread
    gamma, beta, mean, inv_sd = (noise((3, 1), seed) for seed in range(4))
    for mode in ("train", "test"):
        arguments = X, gamma, beta, mean, inv_sd**2, mode, 1e-5, 0.9
        compare(gpu, channels.batch_norm2d, *arguments, tolerance=1e-9)
    arguments = X, noise(shape, 5), gamma, 1e-5, 1e4 + mean, inv_sd
    compare(gpu, channels.batch_norm2d_backward, *arguments, tolerance=1e-9)


@pytest.mark.parametrize("shape", [(67, 10), (9, 33), (3, 1031), (0, 4), (4, 0)])
def test_softmax(gpu, shape):
    compare(gpu, activations.softmax, 300 * noise(shape))
    compare(gpu, activations.softmax, with_ties(shape))


def test_single_precision(any_gpu):
    X, vector = noise((4, 3 * 35), dtype="f4"), noise((3, 1), 1, "f4")
    with GPUContext(precision="single") as gpu:
        for record, *arguments in (
            (activations.softmax,),
            (activations.activation, "swish", 1.5),
            (pooling.max_pool, (4, 3, 5, 7), (2, 2), (2, 2), (1, 0)),
            (resizing.interpolate, (4, 3, 5, 7), (9, 4), "lanczos3", False),
            (channels.batch_norm2d, vector, vector, vector, vector, "train", 1e-5, 0.9),
        ):
            compare(gpu, record, X, *arguments, tolerance=1e-5)
