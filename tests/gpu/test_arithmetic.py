"""Cell-wise kernels, reductions, scans, sorts and sparse products, at odd sizes and layouts."""

import numpy as np
import pytest
from scipy.sparse import random_array

from dmlrt.gpu import GPUContext, reductions, scans
from dmlrt.gpu.cellwise import map_cells
from dmlrt.gpu.copying import window
from dmlrt.gpu.sorting import sorted_by_key
from dmlrt.gpu.sparse import DeviceSparse, Pattern, as_dense, cells_at
from dmlrt.gpu.sparse_products import sample_product, sparse_times_dense, terms_of_product

SHAPES = [(1, 1), (3, 5), (129, 7), (2, 9001), (9001, 3), (131, 257)]


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def layouts(gpu, X):
    return gpu.upload(X), gpu.upload(X.T).T


def uploaded(gpu, S):
    starts, columns = gpu.upload(S.indptr, np.int64), gpu.upload(S.indices, np.int32)
    pattern = Pattern(gpu, S.shape, starts, columns)
    return DeviceSparse(pattern, gpu.upload(S.data[:, None]))


@pytest.mark.parametrize("other", [(131, 257), (131, 1), (1, 257), (1, 1)])
def test_cells_stretch_on_either_side(gpu, other):
    X, Y = normal(131, 257), normal(*other) + 9
    for left in layouts(gpu, X):
        for right in layouts(gpu, Y):
            assert np.array_equal(map_cells(gpu, "a - b", [left, right]).to_host(), X - Y)
            assert np.array_equal(map_cells(gpu, "a - b", [right, left]).to_host(), Y - X)


def test_an_empty_matrix_stays_empty(gpu):
    operands = [gpu.empty((0, 3)), gpu.upload(normal(1, 3))]
    assert map_cells(gpu, "a - b", operands).shape == (0, 3)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_reductions_agree_with_numpy(gpu, shape, axis):
    X = 1 + normal(*shape) / 100
    references = {
        reductions.SUM: np.sum,
        reductions.PRODUCT: np.prod,
        reductions.MAXIMUM: np.max,
        reductions.MINIMUM: np.min,
    }
    for array in layouts(gpu, X):
        for kernel, reference in references.items():
            found = reductions.reduce(gpu, kernel, array, axis).to_host()
            np.testing.assert_allclose(found, reference(X, axis, keepdims=True), rtol=1e-11)
        spread = X.var(axis, keepdims=True, ddof=reductions.cells_per_line(array, axis) > 1)
        np.testing.assert_allclose(reductions.variance(gpu, array, axis).to_host(), spread)


@pytest.mark.parametrize("width", [5, 1001])
def test_nan_spreads_but_is_passed_over_for_places(gpu, width):
    X = np.zeros((3, width))
    X[0], X[1, 1], X[1, 2], X[1, -2], X[2, -1] = np.nan, 4, np.nan, 4, np.nan

    def by_row(kernel):
        return reductions.reduce(gpu, kernel, gpu.upload(X), 1).to_host().ravel()

    assert np.isnan([by_row(reductions.MAXIMUM), by_row(reductions.MINIMUM)]).all()
    assert by_row(reductions.PLACE_OF_MAXIMUM).tolist() == [1, width - 1, width - 1]
    assert by_row(reductions.PLACE_OF_MINIMUM).tolist() == [1, width, width - 1]
    assert by_row(reductions.PRODUCT)[1:].tolist() == [0, 0]


@pytest.mark.parametrize("shape", [*SHAPES, (70001, 1), (0, 2)])
def test_scans_agree_with_numpy(gpu, shape):
    X = 1 + normal(*shape) / 100
    X[len(X) // 2 :: 500, 1:2] = np.nan
    for kernel, reference in (
        (scans.SUM, np.add),
        (scans.PRODUCT, np.multiply),
        (scans.MINIMUM, np.minimum),
        (scans.MAXIMUM, np.maximum),
    ):
        for array in layouts(gpu, X):
            found = scans.scan(gpu, kernel, array).to_host()
            np.testing.assert_allclose(found, reference.accumulate(X), rtol=1e-11)


def test_a_running_product_stays_zero_where_later_cells_would_overflow(gpu):
    assert not scans.scan(gpu, scans.PRODUCT, gpu.upload(np.arange(999)[:, None])).to_host().any()


@pytest.mark.gpu
def test_kernels_index_past_two_billion_cells(real_gpu):
    rows, cols = 2**16 + 1, 2**15 + 1
    with GPUContext(precision="single") as gpu:
        if gpu.memory.obtainable() < 24 * 2**30:
            pytest.skip("needs 24 GiB of free GPU memory")
        column, row = gpu.upload(np.arange(rows)[:, None]), gpu.upload(np.ones((1, cols)))
        X = map_cells(gpu, "a * b", [column, row])
        assert window(gpu, X, rows - 1, cols - 1, (1, 1)).to_host() == rows - 1
        assert reductions.of_all(gpu, reductions.MAXIMUM, X) == rows - 1
        assert (reductions.mean(gpu, X, 0).to_host() == (rows - 1) / 2).all()
        running = scans.scan(gpu, scans.MAXIMUM, X)
        assert window(gpu, running, rows - 1, cols - 1, (1, 1)).to_host() == rows - 1


@pytest.mark.parametrize(("density", "rank"), [(0, 3), (0.02, 3), (0.02, 37), (0.4, 1), (0.4, 9)])
def test_sparse_products_with_empty_and_long_rows(gpu, density, rank):
    S = random_array((37, 901), density=density, random_state=0).tolil()
    S[[0, 5, 36]] = 0
    S = S.tocsr()
    on_device, at = uploaded(gpu, S), S.nonzero()
    pattern, other = on_device.pattern, random_array(S.shape, density=0.3, random_state=1).tocsr()
    U, V = normal(37, rank), normal(901, rank)
    for u, v in zip(layouts(gpu, U), layouts(gpu, V), strict=True):
        for found, expected in (
            (sparse_times_dense(gpu, on_device, v), S @ V),
            (sparse_times_dense(gpu, on_device.transpose(gpu), u), S.T @ U),
            (sample_product(gpu, pattern, u, v.T), (U @ V.T)[at][:, None]),
            (cells_at(gpu, pattern, gpu.upload(U[:, :1])), U[at[0], :1]),
            (cells_at(gpu, pattern, uploaded(gpu, other)), other.toarray()[at][:, None]),
            (as_dense(gpu, on_device), S.toarray()),
        ):
            np.testing.assert_allclose(found.to_host(), expected, atol=1e-12)


@pytest.mark.parametrize("count", [0, 1, 2, 7, 65, 4099, 33001])
def test_a_sort_keeps_equal_keys_in_their_order(gpu, count):
    given = np.random.default_rng(count).integers(-1, count // 2 + 1, count)
    given = np.where(given > 0, given << 21, given)
    possible = range(-1, int(given.max(initial=0)) + 1)
    keys, places = gpu.upload(given, np.int64), gpu.upload(np.arange(count))
    keys, places = sorted_by_key(gpu, keys, places, possible)
    assert places.to_host().tolist() == np.argsort(given, kind="stable").tolist()
    assert keys.to_host().tolist() == sorted(given)


@pytest.mark.parametrize("density", [0, 0.01, 0.3])
def test_the_terms_of_a_sparse_product_add_up_in_either_form(gpu, density):
    A = random_array((37, 101), density=0.05, random_state=0).tocsr()
    B = random_array((101, 53), density=density, random_state=1).tocsr()
    terms, expected = terms_of_product(gpu, uploaded(gpu, A), uploaded(gpu, B)), A @ B
    total = terms.sparse_sum(gpu, gpu.dtype)
    assert total.nnz == expected.nnz
    for found in terms.dense_sum(gpu), as_dense(gpu, total):
        np.testing.assert_allclose(found.to_host(), expected.toarray(), atol=1e-12)
