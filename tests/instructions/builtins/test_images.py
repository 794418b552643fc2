"""The image builtins as a script calls them: gradients, corners and refusals."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dmlrt
from dmlrt.gpu.images.activation_modes import ACTIVATION_MODES
from support.images import noise, numeric_gradient


def value_of(expression, **inputs):
    return dmlrt.run(f"result = {expression}", inputs=inputs, outputs=["result"])["result"]


@pytest.mark.parametrize("mode", ACTIVATION_MODES)
def test_activation_backward_is_the_derivative(mode):
    X, dY, arguments = 2 * noise((3, 4)), noise((3, 4), 1), f'mode="{mode.upper()}", coef=1.3'
    expected = numeric_gradient(lambda X: value_of(f"activation(X, {arguments})", X=X), X, dY)
    actual = value_of(f"activation_backward(X, dY, {arguments})", X=X, dY=dY)
    assert_allclose(actual, expected, atol=1e-8)


def test_activations_have_default_coefficients_and_survive_extremes():
    X = np.array([[-1000, -1, 0, 1000, np.nan]])
    for mode, expected in {
        "clipped_relu": [0, 0, 0, 6],
        "elu": [-1, np.expm1(-1), 0, 1000],
        "swish": [0, -1 / (1 + np.e), 0, 1000],
        "sigmoid": [0, 1 / (1 + np.e), 0.5, 1],
    }.items():
        assert_allclose(value_of(f'activation(X, "{mode}")', X=X), [[*expected, np.nan]])


def test_softmax_does_not_overflow():
    S = np.array([[1000, 1000 + np.log(3), -np.inf]])
    assert_allclose(value_of("softmax(S=S)", S=S), [[0.25, 0.75, 0]])


def test_batch_norm_backward_is_the_derivative():
    given = {"X": noise((3, 8)), "gamma": noise((2, 1), 1), "beta": noise((2, 1), 2)}
    dout = noise((3, 8), 3)
    script = """
        [out, m, v, mu, inv_sd] = batch_norm2d(X, gamma, beta, beta, beta ^ 2, "train", 0.01, 0.9)
        [dX, dgamma, dbeta] = batch_norm2d_backward(X, dout, gamma, 0.01, mu, inv_sd)
    """

    def result(name, **changed):
        return dmlrt.run(script, inputs={**given, **changed, "dout": dout}, outputs=[name])[name]

    for name, value in given.items():
        expected = numeric_gradient(lambda v, name=name: result("out", **{name: v}), value, dout)
        assert_allclose(result(f"d{name}"), expected, atol=1e-7)


def test_batch_norm_in_test_mode_uses_and_keeps_the_running_statistics():
    results = dmlrt.run(
        """
        one = matrix(1, 2, 1)
        [out, m, v, mu, inv_sd] = batch_norm2d(X, 3 * one, one, 2 * one, 4 * one, "test", 0, 0.9)
        statistics = cbind(m, v, mu, inv_sd)
        """,
        inputs={"X": np.array([[0.0, 2, 4, 6]])},
        outputs=["out", "statistics"],
    )
    assert_array_equal(results["out"], [[-2, 1, 4, 7]])
    assert_array_equal(results["statistics"], [[2, 4, 2, 0.5]] * 2)


IMAGES = "input_shape=[0, 1, 2, 2]"


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        (f"conv2d(X, matrix(1, 3, 1), {IMAGES}, filter_shape=[3, 1, 1, 1])", (0, 12)),
        (f"conv2d_backward_data(matrix(1, 1, 1), X, {IMAGES}, filter_shape=[1, 1, 1, 1])", (0, 4)),
        (f"conv2d_backward_filter(X, X, {IMAGES}, filter_shape=[4, 1, 2, 2])", (4, 4)),
        (f"avg_pool(X, {IMAGES}, pool_size=[2, 1])", (0, 2)),
        (f"max_pool_backward(X, X, {IMAGES}, pool_size=[1, 1])", (0, 4)),
        (f'interpolate(X, {IMAGES}, output_size=[3, 3], mode="bicubic")', (0, 9)),
        ("bias_add(X, matrix(1, 2, 1))", (0, 4)),
        ("softmax(t(X))", (4, 0)),
    ],
)
def test_an_empty_batch(call, shape):
    assert_array_equal(value_of(call, X=np.zeros((0, 4))), np.zeros(shape), strict=True)


SHAPES = "input_shape=[2, 2, 2, 3], filter_shape=[2, 2, 2, 3]"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("conv2d(X, X, input_shape=[3, 2, 2, 3], filter_shape=[2, 2, 2, 3])", "X must be 3x12"),
        ("conv2d(X, X, input_shape=[2, 2, 2, 3], filter_shape=[2, 2, 2, 2])", "W must be 2x8"),
        ("conv2d(X, X, input_shape=[2, 2, 6], filter_shape=[2, 2, 2, 3])", "4 whole numbers"),
        (f"conv2d(X, X, {SHAPES}, stride=[1, 0])", "w in stride must be at least 1, but is 0"),
        (f"conv2d(X, X, {SHAPES}, padding=[-1, 0])", "h in padding must be at least 0"),
        (f"conv2d(X, X, {SHAPES}, dilation=[2, 1])", "spans 3x3, but an image is 2x3"),
        (f"conv2d(X, X, {SHAPES}, groups=2)", "C in filter_shape must be 1"),
        (f"conv2d(X, X, {SHAPES}, groups=3)", "divisor of the 2 channels"),
        (f"conv2d(X, X, {SHAPES}, padding=[9000000, 9000000])", "of memory"),
        (f"conv2d_backward_data(X, X, {SHAPES})", "dout must be 2x2, but is 2x12"),
        (f"conv2d_backward_filter(X, X, {SHAPES})", "dout must be 2x2, but is 2x12"),
        ("max_pool(X, input_shape=[2, 2, 2, 3], pool_size=[3, 1])", "window spans 3x1"),
        ("avg_pool_backward(X, X, input_shape=[2, 2, 2, 3], pool_size=[2, 2])", "must be 2x4"),
        ("bias_add(X, matrix(1, 5, 1))", "5 channels, which do not divide the 12 columns"),
        ("bias_multiply(X, matrix(1, 1, 2))", "must be a column"),
        ('activation(X, mode="gelu")', "Unsupported activation mode 'gelu'.*clipped_relu"),
        ('activation(X, mode="clipped_relu", coef=-1)', "at least 0"),
        ('activation_backward(X, t(X), mode="relu")', "dY must be 2x12"),
        ('interpolate(X, [2, 2, 2, 3], [4, 4], "area")', "Unsupported interpolate mode.*lanczos3"),
        ("interpolate(X, [2, 2, 2, 3], [0, 4])", "H in output_size must be at least 1"),
        ("interpolate_backward(X, [2, 2, 2, 3], [4, 4])", "dY must be 2x32"),
    ],
)
def test_bad_arguments_are_refused_with_what_is_expected(call, message):
    with pytest.raises(dmlrt.DMLError, match=message):
        value_of(call, X=noise((2, 12)))
