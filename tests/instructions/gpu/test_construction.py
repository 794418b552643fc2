"""The kernels that make and pick cells, at odd sizes."""

import numpy as np
import pytest

import dmlrt
from dmlrt.selftest import forced_gpu

INDEX = "floor(rand(rows=1031, cols=1, min=1, max={}, seed={}))"


@pytest.mark.parametrize(
    "expression",
    [
        "seq(1031, -7, -3)",
        "rand(rows=1001, cols=3, seed=1)",
        'rand(rows=3, cols=1001, pdf="normal", seed=2)',
        f"table({INDEX.format(8, 3)}, {INDEX.format(6, 4)})",
        f"table({INDEX.format(8, 3)}, 2, rand(rows=1031, cols=1, seed=5), 5, 3)",
        f"table({INDEX.format(8, 3)}, t({INDEX.format(6, 4)}), 3, -1)",
        f"t(rand(rows=5, cols=7, seed=6))[{INDEX.format(8, 3)}, {INDEX.format(6, 4)}]",
        'removeEmpty(target=rand(rows=3, cols=131, seed=7) > 0.8, margin="cols")',
    ],
)
def test_the_gpu_makes_what_the_host_makes(any_gpu, expression):
    script = f"R = {expression}"
    with forced_gpu("double") as gpu:
        found = gpu.run(script, outputs=["R"])["R"]
        assert gpu.memory().peak >= found.nbytes
    np.testing.assert_allclose(found, dmlrt.run(script, outputs=["R"])["R"], atol=1e-12)


@pytest.mark.parametrize(("rows", "cols", "sparsity"), [(2001, 1001, 0.002), (1003, 2050, 0.0004)])
def test_a_sparse_rand_has_the_hosts_cells(any_gpu, monkeypatch, rows, cols, sparsity):
    monkeypatch.setattr("dmlrt.instructions.gpu.sparse_random.pays", lambda *_: True)
    script = f"R = rand(rows={rows}, cols={cols}, min=-2, max=3, sparsity={sparsity}, seed=8)"
    with forced_gpu("double") as gpu:
        found = gpu.run(script, outputs=["R"])["R"]
        assert gpu.memory().peak >= 12 * np.count_nonzero(found) > 0
    assert np.array_equal(found, dmlrt.run(script, outputs=["R"])["R"])
