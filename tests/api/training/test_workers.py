"""`train.workers` changes a result only by rounding."""

import numpy as np
import pytest

import dmlrt
from support.training import config, fruit, matrices, same_bits

LAST = {"type": "dense"}
WIDE = {"type": "dense", "units": 8, "activation": "tanh"}
NETWORKS = {
    "dropout": [WIDE, {"type": "dropout", "rate": 0.4}, LAST],
    "recurrent": [
        WIDE,
        {"type": "gru", "hidden": 3, "steps": 4, "layers": 2, "dropout": 0.3},
        LAST,
    ],
}
CUSTOM = "forward = function(matrix[double] X, int seed) return (matrix[double] Y) {{ Y = {} }}"


def train(folder, layers, runtime=(), resume=False, **keys):
    runtime = {"threads": 2, **dict(runtime)}
    given = config(layers, runtime=runtime, **{"batch_size": 14} | keys)
    dmlrt.train(given, fruit(), out=folder, resume=resume, progress=False)
    return matrices(folder)


def assert_close(found, expected):
    assert found.keys() == expected.keys()
    for name, matrix in expected.items():
        np.testing.assert_allclose(found[name], matrix, rtol=1e-7, atol=1e-11, err_msg=name)


@pytest.mark.parametrize("layers", NETWORKS.values(), ids=NETWORKS)
def test_the_result_is_that_of_one_worker(tmp_path, layers):
    keys = {"clip": {"norm": 0.1}}
    # The last batch has two rows, so one worker has nothing to do.
    shared = train(tmp_path / "shared", layers, workers=3, **keys)
    assert_close(shared, train(tmp_path / "alone", layers, **keys))
    assert "parfor" in (tmp_path / "shared" / "train.dml").read_text()


def test_resuming_is_exact_and_may_change_the_workers(tmp_path):
    layers = NETWORKS["dropout"]
    unbroken = train(tmp_path / "unbroken", layers, workers=2)
    for workers in (2, 1):
        train(tmp_path / str(workers), layers, workers=2, epochs=1)
        resumed = train(tmp_path / str(workers), layers, resume=True, workers=workers)
        assert_close(resumed, unbroken)
        assert same_bits(resumed, unbroken) or workers == 1


def test_the_script_runs_by_itself(tmp_path, capsys):
    train(tmp_path / "run", NETWORKS["dropout"], workers=2)
    dmlrt.run_file(tmp_path / "run" / "train.dml")
    loss = float((tmp_path / "run" / "metrics.csv").read_text().split()[-1].split(",")[1])
    assert f"epoch 2: loss {loss:.4f}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("formula", "is_shared"),
    [
        (None, False),
        ("X - colMeans(X)", False),
        ("X + X[2, ]", False),
        ("X / sqrt(rowSums(X ^ 2)) + rand(rows=nrow(X), cols=1, seed=seed)", True),
    ],
)
def test_a_layer_that_mixes_rows_gets_the_whole_batch(tmp_path, capsys, formula, is_shared):
    (tmp_path / "own.dml").write_text(CUSTOM.format(formula))
    own = {"type": "custom", "file": str(tmp_path / "own.dml")}
    layers = [WIDE, own if formula else {"type": "batch_norm"}, LAST]
    shared = train(tmp_path / "shared", layers, workers=2)
    assert ("_2 needs the whole batch" in capsys.readouterr().err) != is_shared
    assert_close(shared, train(tmp_path / "alone", layers))


def test_on_the_gpu(tmp_path, any_gpu):
    layers, on_gpu = NETWORKS["dropout"], {"device": "gpu", "gpu.force": True}
    shared = train(tmp_path / "shared", layers, on_gpu, workers=2, epochs=1)
    assert_close(shared, train(tmp_path / "alone", layers, epochs=1))
