import itertools
import tracemalloc

import numpy as np
import pytest
import scipy.sparse

from dmlrt.instructions.tuned import dense_products, sparse_products
from support.tuned import assert_close, each_precision, session, with_odd_cells

WIDTHS = [1, 2, 5, 16, 17, 37]


def uneven(random, rows, cols, dtype, index=np.int32):
    """Rows of all lengths, from empty to nearly full."""
    cells = random.standard_normal((rows, cols))
    cells *= random.random((rows, cols)) < random.random((rows, 1)) ** 4
    S = scipy.sparse.csr_array(cells.astype(dtype))
    S.indices, S.indptr = S.indices.astype(index), S.indptr.astype(index)
    return S


@pytest.fixture(autouse=True)
def short_products_count(monkeypatch):
    monkeypatch.setattr(dense_products, "_SHORTEST", 0)


def layouts(X):
    """By row, by column, backwards with gaps, and one row repeated."""
    wide = np.repeat(X[::-1], 2, axis=1)
    return X, np.asfortranarray(X), wide[::-1, ::2], np.broadcast_to(X[0], X.shape)


@each_precision
@pytest.mark.parametrize(
    "sizes",
    [(2, 1, 2), (7, 3, 5), (601, 7, 8), (5000, 6, 13), (50, 700, 131), (3, 90, 999), (9, 5000, 3)],
)
def test_dense_products_in_any_layout(dtype, sizes):
    random = np.random.default_rng(0)
    factors = (random.standard_normal(shape).astype(dtype) for shape in (sizes[:2], sizes[1:]))
    for A, B in itertools.product(*map(layouts, factors)):
        results = [dense_products.product(session(dtype, threads), A, B) for threads in (1, 3)]
        assert_close(results[0], A @ B)
        np.testing.assert_array_equal(*results)


@each_precision
@pytest.mark.parametrize(("rows", "cols"), [(2, 2), (3, 101), (101, 7), (20, 50)])
def test_a_cross_product_is_the_same_on_any_number_of_threads(dtype, rows, cols):
    random = np.random.default_rng(1)
    X, Y = (random.standard_normal((9001, side)).astype(dtype) for side in (rows, cols))
    results = [dense_products.product(session(dtype, threads), X.T, Y) for threads in (1, 2, 5)]
    assert_close(results[0], X.T @ Y)
    np.testing.assert_array_equal(results[1:], results[:2])


def test_odd_cells_reach_only_their_own_rows_and_columns():
    random = np.random.default_rng(2)
    X, Y, B = (with_odd_cells(random, random.random(shape)) for shape in ((99, 9), (99, 7), (9, 7)))
    with np.errstate(all="ignore"):
        assert_close(dense_products.product(session(), X, B), X @ B)
        assert_close(dense_products.product(session(), X.T, Y), X.T @ Y)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("dtype", "index", "width"),
    [(np.float64, np.int32, width) for width in WIDTHS]
    + [(np.float32, np.int64, width) for width in (1, 37)],
)
def test_a_sparse_matrix_times_a_dense_one(transposed, dtype, index, width):
    random = np.random.default_rng(3)
    for shape in ((1, 1), (3000, 90), (5, 700)):
        S = uneven(random, *shape, dtype, index)
        D = random.standard_normal((width, shape[not transposed])).astype(dtype).T
        for cells in (D, with_odd_cells(random, D)):
            results = [
                sparse_products.product(session(dtype, threads), S, transposed, cells)
                for threads in (1, 4)
            ]
            assert_close(results[0], (S.T if transposed else S) @ cells)
            np.testing.assert_array_equal(*results)


def test_the_parts_of_a_large_transposed_product_take_bounded_memory(monkeypatch):
    monkeypatch.setattr(sparse_products, "_MOST_CELLS_OF_OWN_RESULTS", 2**16)
    S, D = scipy.sparse.csr_array(np.ones((300, 256))), np.ones((300, 256))
    result = sparse_products.product(session(), S, True, D)
    tracemalloc.start()
    try:
        sparse_products.product(session(), S, True, D)
        assert tracemalloc.get_traced_memory()[1] < 4 * result.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", [(0, 4), (4, 0), (4, 3)])
@pytest.mark.parametrize("width", [1, 2])
def test_a_sparse_matrix_without_cells_gives_zeros(shape, width):
    S = scipy.sparse.csr_array(shape)
    for transposed in (False, True):
        got = sparse_products.product(
            session(), S, transposed, np.ones((shape[not transposed], width))
        )
        assert_close(got, np.zeros((shape[transposed], width)))


@pytest.mark.parametrize(
    ("dtype", "width"), [*((np.float64, width) for width in WIDTHS), (np.float32, 37)]
)
def test_a_product_at_the_cells_of_a_mask(dtype, width):
    random = np.random.default_rng(4)
    W = uneven(random, 3000, 90, dtype)
    U, V = (random.standard_normal((side, width)).astype(dtype) for side in W.shape)
    assert_close(sparse_products.masked_product(session(dtype), W, U, V), (U @ V.T)[W.nonzero()])


@pytest.mark.parametrize("band", [slice(0, 0), slice(0, 1), slice(30, 41), slice(80, 90)])
def test_a_dense_factor_that_selects_columns(band):
    random = np.random.default_rng(5)
    S, D = uneven(random, 3000, 90, np.float64), np.zeros((90, 5))
    D[band] = random.standard_normal(D[band].shape)
    assert_close(sparse_products.product(session(), S, False, D), S @ D)


@each_precision
@pytest.mark.parametrize("shape", [(131, 2047), (30_001, 9), (1003, 263)])
def test_a_large_matrix_and_a_vector(dtype, shape):
    random = np.random.default_rng(6)
    X = with_odd_cells(random, random.standard_normal((shape[0], shape[1] + 3)).astype(dtype))[
        :, 3:
    ]
    u, v = (random.standard_normal((side, 2)).astype(dtype)[:, :1] for side in shape)
    for A, B in ((X, v), (X.T, u), (u.T, X), (v.T, X.T)):
        with np.errstate(all="ignore"):
            results = [dense_products.product(session(dtype, threads), A, B) for threads in (1, 3)]
            assert_close(results[0], A @ B)
        np.testing.assert_array_equal(*results)
