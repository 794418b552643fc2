"""The vectorised elementary functions, against NumPy's in a higher precision."""

import functools
import itertools

import numpy as np
import pytest

from dmlrt.instructions.native import maths
from dmlrt.instructions.native.functions import native_source

SPECIAL = [0.0, -0.0, 1, -1, 0.5, -2.5, 3, -3, 1e-40, 5e-324, 1e30, -1e308, np.inf, -np.inf, np.nan]
PRECISIONS = pytest.mark.parametrize("dtype", [np.float64, np.float32])
generator = np.random.default_rng(1)


@functools.cache
def kernel(name):
    operands = "load(x, i, L, n - i)" + ", load(y, i, L, n - i)" * (name == "pow")
    text = f"""
def apply(n: int, x: Array, y: Array, out: Array):
    L = lanes_of(x)
    for i in range(0, n, L):
        store(out, i, f({operands}), n - i)
"""
    return native_source(text, "apply", {"f": getattr(maths, name)})


def apply(name, x, y=None):
    out = np.empty_like(x)
    kernel(name)(len(x), x, x if y is None else y, out)
    return out


def assert_within(units, found, function, *operands):
    with np.errstate(all="ignore"):
        exact = function(*(each.astype(np.longdouble) for each in operands))
        rounded = exact.astype(found.dtype)
        plain = np.isfinite(rounded) & (exact != 0)
        errors = abs(found[plain] - exact[plain]) / np.spacing(abs(rounded[plain]))
    np.testing.assert_array_equal(found[~plain], rounded[~plain])
    assert (np.signbit(found) == np.signbit(rounded))[~np.isnan(rounded)].all()
    # Where a long double is a double, the reference has an error of its own.
    assert errors.max() <= units + (np.finfo(np.longdouble).nmant == 52)


@PRECISIONS
@pytest.mark.parametrize(
    ("name", "units"), [("exp", 1), ("log", 1), ("tanh", 2.6), ("sin", 1.6), ("cos", 1.6)]
)
def test_accuracy(name, units, dtype):
    spans = [generator.uniform(-size, size, 20000) for size in (1e-5, 1, 5, 110, 760, 2e6)]
    wide = np.exp(generator.uniform(-745, 709, 20000))
    with np.errstate(over="ignore"):
        x = np.concatenate([*spans, wide, np.arange(999) * np.pi / 2, SPECIAL]).astype(dtype)
    assert_within(units, apply(name, x), getattr(np, name), x)


@PRECISIONS
def test_accuracy_of_powers(dtype):
    bases = np.concatenate(
        [generator.uniform(0.5, 2, 30000), np.exp(generator.uniform(-80, 80, 30000))]
    )
    exponents = generator.uniform(-1, 1, len(bases)) * np.log(np.finfo(dtype).max) / np.log(bases)
    pairs = [*zip(bases, exponents, strict=True), *itertools.product(SPECIAL, SPECIAL)]
    with np.errstate(over="ignore"):
        x, y = np.array(pairs, dtype).T.copy()
    assert_within(1.5, apply("pow", x, y), np.power, x, y)


def test_whole_powers_are_exact():
    pairs = [(x, y) for x in range(-300, 300) for y in range(54) if abs(x**y) <= 2**53]
    x, y = np.array(pairs, float).T.copy()
    assert apply("pow", x, y).tolist() == [x**y for x, y in pairs]
