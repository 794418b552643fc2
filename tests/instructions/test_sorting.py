import numpy as np
import pytest

from dmlrt.instructions.sorting import stable_order


@pytest.mark.parametrize("count", [0, 5, 3000])
def test_equal_keys_keep_their_order(count):
    random = np.random.default_rng(0)
    tied = random.choice([-np.inf, -1, -0.0, 0.0, 2, np.inf, np.nan], (2, count))
    distinct, constant = random.permutation(count), np.ones(count)
    for keys in ([tied[0]], [distinct], tied, [constant, tied[1]], [tied[0], constant, distinct]):
        np.testing.assert_array_equal(stable_order(keys), np.lexsort(keys[::-1]))
