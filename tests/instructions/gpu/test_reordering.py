import numpy as np
import pytest

import dmlrt

SPECIAL = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1e-310, -1e-310, 1.0, 1 + 2**-40, -3.5]


@pytest.mark.parametrize("precision", ["double", "single"])
@pytest.mark.parametrize("matrix", ["X", "t(T)", "X[1, ]"])
def test_cells_go_where_the_host_puts_them(any_gpu, precision, matrix):
    X = np.random.default_rng(0).choice(SPECIAL, (70, 9))
    X[:, 8] = np.arange(70)
    script = f"""M = {matrix}
        R = list(order(M, 2), order(M, matrix("3 1", 2, 1), TRUE), order(M, 1, TRUE, TRUE), rev(M),
                 roll(M, -3), roll(M, 0), diag(M[, 9]), diag(t(X[1:9, ])), trace(diag(M[, 9])))"""
    want, got = (
        dmlrt.run(script, {"X": X, "T": X.T.copy()}, ["R"], config=dmlrt.Config.from_dict(each))
        for device in ({}, {"device": "gpu", "gpu.force": True})
        for each in [{**device, "precision": precision}]
    )
    for pair in zip(got["R"], want["R"], strict=True):
        np.testing.assert_array_equal(*pair)
