import numpy as np
import pytest

from dmlrt.instructions.tuned.copying import joined, rows_of
from support.tuned import each_precision, session


@each_precision
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("length", [701, 5000])
def test_pieces_of_any_layout_are_joined(dtype, axis, length):
    X = np.random.default_rng(0).random((length, 90)).astype(dtype)
    pieces = [X[:, :1], X[::-1, 3:8], X[:, :0], np.asfortranarray(X[:, :67]), X[:, ::2], X[:, 1:]]
    pieces = [each if axis else each.T for each in pieces]
    expected = np.concatenate(pieces, axis)
    got = joined(session(dtype), pieces, axis, expected.shape)
    np.testing.assert_array_equal(got, expected, strict=True)
    assert got.flags.c_contiguous


@each_precision
def test_rows_may_repeat_and_come_in_any_order(dtype):
    random = np.random.default_rng(1)
    X, chosen = (
        random.random((50, 41)).astype(dtype)[::-1, 2:],
        random.integers(50, size=4000)[::-1],
    )
    np.testing.assert_array_equal(rows_of(session(dtype), X, chosen), X[chosen], strict=True)
