"""Holding `grad` to finite differences."""

import numpy as np

import dmlrt
from dmlrt.instructions.sparsity import dense

_STEP = 1e-6


def smooth_matrices(seed=0, **shapes):
    """Cells from 0.1 to 0.9, in the domain of most functions and with no ties."""
    random = np.random.default_rng(seed)
    return {name: random.uniform(0.1, 0.9, shape) for name, shape in shapes.items()}


def weighed(matrix):
    """DML for a number to which each cell of the matrix adds in its own way."""
    M = f"as.matrix({matrix})"
    return f"sum({M} * matrix(sin(seq(1, length({M}))), nrow({M}), ncol({M})))"


def with_grad(code, variables):
    results = [f"d{name}" for name in variables]
    return f"{code}\n[{', '.join(results)}] = grad(loss, {', '.join(variables)})", results


def second_order(code, variables):
    """A loss that is made of the gradients of the code's loss."""
    code, results = with_grad(f"{code}\nloss = loss ^ 2", variables)
    return f"{code}\nloss = {' + '.join(map(weighed, results))}"


def _direction(value, random):
    if np.isscalar(value):
        return 1.0
    direction, cells = random.normal(size=value.shape), dense(value)
    return direction + direction.T if np.array_equal(cells, cells.T) else direction


def assert_gradients_match(code, inputs, **settings):
    """The code assigns `loss`, which is moved along a random direction in each input."""
    random = np.random.default_rng(1)
    script, results = with_grad(code, inputs)
    with dmlrt.Runtime(dmlrt.Config.from_dict(settings)) as runtime:
        got = runtime.run(script, inputs, ["loss", *results])
    with dmlrt.Runtime(dmlrt.Config.from_dict({"optimize": False})) as runtime:
        forward = runtime.prepare(code, list(inputs), ["loss"])
        np.testing.assert_allclose(got["loss"], forward(**inputs)["loss"], rtol=1e-9, atol=1e-12)
        for name, value in inputs.items():
            gradient, direction = dense(got[f"d{name}"]), _direction(value, random)
            assert np.shape(gradient) == np.shape(value), name
            moved = (dense(value) + step * direction for step in (_STEP, -_STEP))
            above, below = (forward(**inputs | {name: each})["loss"] for each in moved)
            slope, noise = (above - below) / (2 * _STEP), 1e-7 * (1 + abs(got["loss"]))
            assert np.isfinite(slope), name
            np.testing.assert_allclose(
                np.sum(gradient * direction), slope, rtol=1e-5, atol=noise, err_msg=name
            )
