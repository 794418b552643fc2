import numpy as np
import pytest

from dmlrt.instructions.builtins import grouping
from dmlrt.instructions.sparsity import csr, dense
from support.tuned import assert_close, session, with_odd_cells


@pytest.mark.parametrize("fn", ["sum", "mean"])
@pytest.mark.parametrize("form", [np.asarray, csr])
@pytest.mark.parametrize("count", [4, 40])
def test_sums_by_a_product_are_those_by_cells(monkeypatch, fn, form, count):
    random = np.random.default_rng(0)
    X = form(with_odd_cells(random, random.random((900, 30)) * (random.random((900, 30)) < 0.09)))
    groups = random.integers(2, count + 3, (900, 1)).astype(float)  # one is empty, two are cut off
    arguments = session(), X, groups, fn, random.integers(3, size=(900, 1)) / 2, count, None
    with np.errstate(all="ignore"):
        expected = dense(grouping.aggregate.kernel(*arguments))
        monkeypatch.setattr(grouping, "_FEWEST_CELLS_FOR_PRODUCT", 0)
        monkeypatch.delattr(grouping, "_GroupedCells")
        assert_close(grouping.aggregate.kernel(*arguments), expected)
