import numpy as np
import pytest

from dmlrt.instructions.builtins.products import product
from dmlrt.instructions.sparsity import csr, dense
from support import tuned
from support.dml import value_of


def test_a_permutation_does_not_spread_nan():
    X = np.array([[1, np.nan], [np.inf, 4], [5, 6]])
    np.testing.assert_array_equal(value_of("table(seq(1, 3), seq(3, 1)) %*% X", X=X), X[::-1])


@pytest.mark.parametrize("shape", [(1, 3, 1), (4, 2, 1), (1, 2, 4), (5, 3, 4)])
@pytest.mark.parametrize("session", [tuned.reference(), tuned.session()])
def test_a_zero_adds_nothing_however_the_factors_are_stored(shape, session):
    random = np.random.default_rng(0)
    cells = [0, 0, 0, 0, 0, 1, 2, -3, np.inf, -np.inf, np.nan]
    for _ in range(50):
        A, B = random.choice(cells, shape[:2]), random.choice(cells, shape[1:])
        with np.errstate(all="ignore"):
            left = A[:, :, None]
            expected = np.where((left == 0) | (B == 0), 0, left * B).sum(axis=1)
            np.testing.assert_array_equal(product.kernel(session, A, B, False, False), expected)
            for factors in ((csr(A), B), (A, csr(B)), (csr(A), csr(B))):
                got = dense(product.sparse_kernel(session, *factors, False, False))
                np.testing.assert_array_equal(got, expected)
