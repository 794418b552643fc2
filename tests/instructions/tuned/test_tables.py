import numpy as np
import pytest

from dmlrt.instructions.builtins.tables import sized_weighted_table
from dmlrt.instructions.sparsity import dense
from dmlrt.instructions.tuned.tables import table
from support.tuned import assert_close, each_precision, reference, session


@each_precision
@pytest.mark.parametrize("shape", [(-1, -1), (900, 40), (4000, 90), (7, 5), (0, 0)])
@pytest.mark.parametrize("rising", [False, True])
def test_a_table_is_that_of_the_reference(dtype, shape, rising):
    random = np.random.default_rng(0)
    rows = random.integers(1, 4, 600).cumsum() if rising else random.uniform(1, 30, 600)
    A, B = rows.reshape(200, 3).astype(dtype), random.uniform(1, 70, (3, 200)).astype(dtype).T
    weights = random.integers(-1, 3, A.shape).astype(dtype)
    for operands in ((A, B, 1.0), (A, B, weights), (A, 25.5, weights), (A, B, 0.0)):
        got = table(session(dtype), *operands, *shape)
        if got is None:
            assert not rising and shape in ((900, 40), (4000, 90))
            continue
        expected = sized_weighted_table.kernel(reference(dtype), *operands, *shape, True)
        assert_close(dense(got).astype(dtype), dense(expected))


@pytest.mark.parametrize("odd", [0.0, 0.99, -1.0, np.nan, np.inf, 2.0**31])
def test_odd_indices_are_left_to_the_reference(odd):
    good, bad = np.array([[1.0], [2.0]]), np.array([[1.0], [odd]])
    assert table(session(), good, bad, 1.0, 2, 2) is None
    assert table(session(), bad, good, 1.0, 2, 2) is None
