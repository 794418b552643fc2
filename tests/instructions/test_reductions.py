import math

import numpy as np
import pytest
import scipy.sparse

from dmlrt.instructions import reductions

REFERENCES = {
    reductions.total: np.sum,
    reductions.mean: np.mean,
    reductions.largest: np.max,
    reductions.smallest: np.min,
    reductions.variance: lambda X, axis: np.var(X, axis, ddof=1),
}


@pytest.mark.parametrize("shape", [(5, 3), (9000, 7), (300, 40)])
@pytest.mark.parametrize("form", [np.ascontiguousarray, np.asfortranarray, scipy.sparse.csr_array])
@np.errstate(invalid="ignore")
def test_every_path_agrees_with_numpy(shape, form):
    random = np.random.default_rng(0)
    X = random.normal(size=shape) * (random.random(shape) < 0.7)
    X[1], X[2], X[-1, 0] = 0, -1, np.nan
    for reduce, reference in REFERENCES.items():
        for axis in (0, 1, None):
            np.testing.assert_allclose(reduce(np, form(X), axis), reference(X, axis), atol=1e-11)


def test_the_column_of_an_extreme_is_the_last_and_never_that_of_nan():
    cells = [-np.inf, -1, 0, 0, 1, np.inf, np.nan]
    X = np.random.default_rng(1).choice(cells, (3000, 4))
    for of_largest, sign in ((True, 1), (False, -1)):
        known = [[(sign * v, j) for j, v in enumerate(row, 1) if v == v] for row in X]
        expected = [max(row, default=(0, 1))[1] for row in known]
        S = scipy.sparse.csr_array(X)
        assert reductions.column_of_extreme(np, X, of_largest=of_largest).tolist() == expected
        assert reductions.sparse_column_of_extreme(S, of_largest=of_largest).tolist() == expected


@pytest.mark.skipif(np.finfo(np.longdouble).nmant != 63, reason="needs x86's extended precision")
def test_short_sums_do_not_depend_on_the_order_of_their_terms():
    X = np.array([[0.1, 0.2, 0.3], [0.3, 0.2, 0.1]])
    assert reductions.total(np, X, 1).tolist() == [math.fsum(X[0])] * 2


@pytest.mark.parametrize("form", [np.ascontiguousarray, np.asfortranarray, scipy.sparse.csr_array])
def test_long_sums_in_single_precision_keep_their_digits(form):
    X = np.full((300_000, 2), 0.1, np.float32)
    for sums in (reductions.total(np, form(X), 0), reductions.total(np, form(X.T), 1)):
        np.testing.assert_allclose(sums, np.float32([30_000, 30_000]), rtol=1e-4, strict=True)


@pytest.mark.parametrize("shape", [(700, 90), (2, 70_000), (70_000, 1), (1, 70_000)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_the_variance_of_more_than_a_cache_holds(shape, order, axis):
    X = np.asarray(np.random.default_rng(2).random(shape) + 1e4, order=order)
    expected = np.var(X, axis, ddof=int(reductions.cells_per_result(X, axis) > 1))
    np.testing.assert_allclose(reductions.variance(np, X, axis), expected, 1e-12, strict=True)
