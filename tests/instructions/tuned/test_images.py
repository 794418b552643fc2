import numpy as np
import pytest

from dmlrt.gpu.images.specs import ConvolutionSpec, PoolingSpec
from dmlrt.instructions.images import convolution, pooling
from dmlrt.instructions.images.layout import flat
from dmlrt.instructions.tuned import convolution as tuned_convolution
from dmlrt.instructions.tuned import pooling as tuned_pooling
from support.tuned import assert_close, session, with_odd_cells


def batch(random, shape, dtype):
    return random.standard_normal(flat(shape)).astype(dtype)


def any_convolution(random):
    def pair(low, high):
        return tuple(random.integers(low, high, 2).tolist())

    groups, channels, filters = random.integers(1, [4, 4, 8]).tolist()
    images = int(random.integers(16, 40)), groups * channels, *pair(7, 12)
    geometry = pair(1, 4), pair(0, 4), pair(1, 3), groups, bool(random.integers(2))
    return ConvolutionSpec(images, (groups * filters, channels, *pair(1, 5)), *geometry)


@pytest.mark.parametrize(("dtype", "count"), [(np.float64, 40), (np.float32, 2)])
def test_convolutions_of_any_geometry(dtype, count):
    random = np.random.default_rng(0)
    for _ in range(count):
        spec = any_convolution(random)
        shapes = spec.input_shape, spec.filter_shape, spec.output_shape
        X, W, dY = (batch(random, shape, dtype) for shape in shapes)
        for name, operands in (
            ("forward", (np.asfortranarray(X), W)),
            ("backward_data", (W, dY)),
            ("backward_filter", (X, dY)),
        ):
            ours = getattr(tuned_convolution, name)
            results = [ours(session(dtype, threads), spec, *operands) for threads in (1, 3)]
            assert_close(results[0], getattr(convolution, name)(spec, *operands))
            np.testing.assert_array_equal(*results)


def test_odd_cells_spread_as_in_the_reference():
    random = np.random.default_rng(1)
    spec = ConvolutionSpec((17, 3, 6, 5), (4, 3, 3, 2), padding=(1, 1))
    shapes = spec.input_shape, spec.filter_shape, spec.output_shape
    clean = [batch(random, shape, np.float64) for shape in shapes]
    for spoilt in range(3):
        X, W, dY = (with_odd_cells(random, M) if at == spoilt else M for at, M in enumerate(clean))
        calls = {"forward": (X, W), "backward_data": (W, dY), "backward_filter": (X, dY)}
        for name, operands in calls.items():
            with np.errstate(all="ignore"):
                expected = getattr(convolution, name)(spec, *operands)
            assert_close(getattr(tuned_convolution, name)(session(), spec, *operands), expected)


@pytest.mark.parametrize("mode", ["max", "avg"])
@pytest.mark.parametrize(
    ("dtype", "geometry"),
    [
        (np.float64, ((2, 2), (2, 2), (0, 0))),
        (np.float32, ((3, 2), (1, 3), (0, 0))),
        (np.float64, ((3, 3), (2, 1), (1, 1))),
        (np.float64, ((1, 2), (2, 3), (2, 3))),
        (np.float64, ((9, 8), (1, 1), (0, 0))),
    ],
)
def test_pooling_with_ties_and_odd_cells(mode, dtype, geometry):
    random = np.random.default_rng(2)
    spec = PoolingSpec(mode, (70, 9, 9, 8), *geometry)
    cells = [0, 1, 2, -1, np.nan, np.inf, -np.inf]
    shares = [0.3, 0.3, 0.2, 0.1, 0.01, 0.01, 0.08]
    X = random.choice(cells, flat(spec.input_shape), p=shares).astype(dtype)
    dY = with_odd_cells(random, batch(random, spec.output_shape, dtype))
    with np.errstate(all="ignore"):
        Y = pooling.forward(spec, X)
        dX = pooling.max_backward(spec, X, dY) if mode == "max" else pooling.avg_backward(spec, dY)
    assert_close(tuned_pooling.forward(session(dtype), spec, X), Y)
    assert_close(tuned_pooling.backward(session(dtype), spec, X, dY), dX)


def test_pooling_no_images():
    spec = PoolingSpec("max", (0, 2, 4, 4), (2, 2), (2, 2))
    assert tuned_pooling.forward(session(), spec, np.zeros((0, 32))).shape == (0, 8)
