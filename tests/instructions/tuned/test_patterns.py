import numpy as np
import pytest
import scipy.sparse

from dmlrt.instructions.sparsity import dense, worth_sparse
from dmlrt.instructions.tuned import patterns, running, sparse_pairs
from dmlrt.instructions.values import is_sparse
from support.tuned import assert_close, each_precision, session, with_odd_cells


def sparse(seed, shape, density, dtype=np.float64):
    random = np.random.default_rng(seed)
    S = scipy.sparse.random_array(shape, density=density, format="csr", rng=random).astype(dtype)
    S.data = np.where(S.data < 0.5, -1, 1).astype(dtype)  # so that sums cancel
    if S.nnz:
        S.data = with_odd_cells(random, S.data)
    return S


@each_precision
@pytest.mark.parametrize("densities", [(0, 0), (0, 0.1), (0.3, 0.01), (0.02, 0.5), (1, 0.2)])
def test_two_patterns_are_lined_up(dtype, densities):
    A, B = (sparse(seed, (2000, 60), each, dtype) for seed, each in enumerate(densities))
    union = patterns.union(session(dtype), A, B)
    places = np.nonzero((A.toarray() != 0) | (B.toarray() != 0))
    np.testing.assert_array_equal(union.tocoo().coords, places)
    for pattern in (union, B):
        expected = A.toarray()[pattern.tocoo().coords]
        assert patterns.cells_at(session(dtype), pattern, A).tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("sizes", "density", "dtype"),
    [
        ((300, 200, 9000), 0.01, np.float64),
        ((300, 200, 4096), 0.01, np.float32),
        ((90, 500, 70), 0.1, np.float64),
        ((300, 50, 200), 0, np.float64),
        ((2100, 20, 4100), 0.1, np.float64),
    ],
)
def test_the_product_of_two_sparse_matrices(sizes, density, dtype):
    A, B = sparse(0, sizes[:2], density, dtype), sparse(1, sizes[1:], density, dtype)
    expected = A @ B
    expected.sort_indices()
    got = sparse_pairs.product(session(dtype), A, B)
    np.testing.assert_array_equal(dense(got), expected.toarray(), strict=True)
    assert is_sparse(got) == worth_sparse(*expected.shape, expected.nnz)
    if is_sparse(got):
        np.testing.assert_array_equal(got.indices, expected.indices)


@pytest.mark.parametrize("fold", [np.add, np.multiply, np.minimum, np.maximum])
@pytest.mark.parametrize("shape", [(2, 2), (40, 3), (9, 101)])
def test_running_aggregates(fold, shape):
    random = np.random.default_rng(0)
    X = with_odd_cells(random, random.standard_normal(shape))
    with np.errstate(all="ignore"):
        assert_close(running.down_columns(session(), fold, X), fold.accumulate(X))
