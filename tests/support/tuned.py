"""Calling the tuned kernels, and the reference code that they stand in for."""

from types import SimpleNamespace

import numpy as np
import pytest

from dmlrt.instructions.native.policy import Policy

each_precision = pytest.mark.parametrize("dtype", [np.float64, np.float32])


def session(dtype=np.float64, threads=3, mode="at once"):
    return SimpleNamespace(dtype=np.dtype(dtype), threads=threads, native=Policy(mode))


def reference(dtype=np.float64):
    return session(dtype, threads=1, mode="never")


def assert_close(got, expected):
    assert got is not None, "the tuned kernel passed the call on"
    tolerance = 500 * np.finfo(expected.dtype).eps
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(got, expected, tolerance, tolerance * scale, strict=True)


def with_odd_cells(random, X):
    """A copy with a NaN and both infinities somewhere."""
    X = X.copy()
    X.flat[random.integers(X.size, size=3)] = np.nan, np.inf, -np.inf
    return X
