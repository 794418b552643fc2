import numpy as np
import pytest

from dmlrt.instructions.random import blocks, polar, sampling, streams
from dmlrt.instructions.sparsity import dense
from dmlrt.instructions.tuned import normal, uniform
from support.tuned import session


@pytest.mark.parametrize("shape", [(1, 1), (2500, 1), (3, 2001), (1003, 1040), (130, 170)])
@pytest.mark.parametrize("density", [1, 0.9, 0.39, 0.2, 0.03, 1e-5])
def test_the_bits_are_those_of_the_reference(shape, density):
    for dtype, low, high, seed in ((np.float64, -1.5, 0.3, 7), (np.float32, 0.0, -2.0, -(2**62))):
        stream, run = streams.Uniform(low, high), session(dtype)
        expected = blocks.random_matrix(stream, shape, density, seed, run.dtype, 1)
        got = uniform.random_matrix(run, shape, low, high, density, seed)
        assert type(got) is type(expected)
        assert dense(got).tobytes() == dense(expected).tobytes()


@pytest.mark.parametrize("shape", [(1, 1), (2500, 1), (3, 2001), (1003, 1041), (131, 171)])
def test_normal_draws_have_the_bits_of_the_reference(shape):
    for dtype, seed, top in ((np.float64, 7, 0), (np.float32, -(2**62), 2000)):
        run = session(dtype)
        expected = blocks.random_matrix(streams.Normal(), shape, 1, seed, run.dtype, 1, top)
        assert normal.random_matrix(run, shape, seed, top).tobytes() == expected.tobytes()


def test_the_polar_transform_is_as_close_as_the_c_library():
    u = np.random.default_rng(1).random(10**5)
    u = np.concatenate([u, u**9, 1 - u**9, np.arange(1, 9) / 8, [polar.SMALLEST]])
    np.testing.assert_allclose(polar.squared_radius(*np.frexp(u)), -2 * np.log(u), rtol=5e-16)
    angle = 2 * np.pi * u
    np.testing.assert_allclose(polar.direction(u), [np.cos(angle), np.sin(angle)], 5e-16, 1e-25)


def test_a_wide_sparse_matrix_has_sorted_rows():
    shape, stream = (40_000, 50_500), streams.Uniform(1, 1)
    expected = blocks.random_matrix(stream, shape, 2e-5, 2**63 - 1, np.dtype(float), 1)
    got = uniform.random_matrix(session(), shape, 1.0, 1.0, 2e-5, 2**63 - 1)
    for array in ("data", "indices", "indptr"):
        np.testing.assert_array_equal(getattr(got, array), getattr(expected, array), strict=True)


@pytest.mark.parametrize(("population", "size"), [(1, 1), (64, 64), (5000, 16), (70_000, 9001)])
def test_a_sample_is_that_of_the_reference(population, size):
    got = uniform.without_replacement(session(), population, size, -5)
    np.testing.assert_array_equal(got, sampling.without_replacement(population, size, -5))
