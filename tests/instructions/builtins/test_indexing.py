"""Parts of sparse matrices, and assignment into one that is too large to be made dense for it."""

import numpy as np
import pytest
import scipy.sparse

import dmlrt
from dmlrt.instructions.builtins import indexing
from dmlrt.instructions.sparsity import csr, dense
from dmlrt.instructions.values import is_sparse

SIZE = 2100
INDICES = {
    "": slice(None),
    "1": slice(0, 1),
    "7:9": slice(6, 9),
    "2:": slice(1, None),
    f"{SIZE}": slice(SIZE - 1, None),
}


@pytest.mark.parametrize("rows", INDICES)
@pytest.mark.parametrize("cols", ["", "1", "7:9"])
@pytest.mark.parametrize("value", ["0", "V", "2"])
def test_assigning_into_a_large_sparse_matrix(rows, cols, value):
    random = np.random.default_rng(1)
    X = scipy.sparse.random_array((SIZE, SIZE), density=0.002, rng=random, format="csr")
    part = INDICES[rows], INDICES[cols]
    expected = X.toarray()
    V = scipy.sparse.random_array(expected[part].shape, density=0.05, rng=random, format="csr")
    expected[part] = V.toarray() if value == "V" else int(value)
    result = dmlrt.run(f"X[{rows}, {cols}] = {value}", {"X": X, "V": V}, ["X"])["X"]
    assert not is_sparse(result) or result.nnz == np.count_nonzero(expected)
    assert np.array_equal(dense(result), expected)


def test_a_large_sparse_matrix_is_read_and_written_cell_by_cell():
    X = scipy.sparse.random_array((SIZE, SIZE), density=0.002, rng=1, format="csr")
    script = """for (i in 1:5) for (j in seq(1, ncol(X), 7)) X[i, j] = (i + j) %% 3
        s = 0; for (i in 1:6) for (j in 1:ncol(X)) s += j * as.scalar(X[i, j])"""
    expected, places = X.toarray(), np.arange(1, SIZE + 1)
    expected[:5, ::7] = (places[:5, None] + places[::7]) % 3
    found = dmlrt.run(script, {"X": X}, ["X", "s"])
    assert found["X"].nnz == np.count_nonzero(expected)
    assert np.array_equal(found["X"].toarray(), expected)
    assert found["s"] == pytest.approx((expected[:6] * places).sum())


@pytest.mark.parametrize("rows", [1, 4, 9, (1, 9), (3, 5), None])
@pytest.mark.parametrize("cols", [1, 20_000, (2, 300), (700, 19_999), None])
def test_a_part_of_a_sparse_matrix_is_that_of_the_dense_one(rows, cols):
    random = np.random.default_rng(0)
    X = random.random((9, 20_000)) * (random.random((9, 20_000)) < 0.05)
    X[3], X[0, 0], X[8, -1] = 0, 5, 7
    got = indexing.part.sparse_kernel(csr(X), rows, cols)
    np.testing.assert_array_equal(dense(got), indexing.part.kernel(X, rows, cols))
