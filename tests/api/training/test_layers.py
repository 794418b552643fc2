"""Every layer, loss, optimiser and schedule trains, and onnxruntime predicts the same."""

import json
import sys

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest

import dmlrt
from dmlrt.cli import main
from dmlrt.training.layers import ACTIVATION, LAYER_KEYS
from support.training import config, fruit, matrices, same_bits

IMAGE, SEQUENCE = (2, 5, 4), (3, 4)
STACKED = {"hidden": 3, "layers": 2, "bidirectional": True, "dropout": 0.2}
CASES = [
    (IMAGE, {"type": "conv2d", "filters": 3, "size": 3, "stride": 2, "padding": 1}),
    (IMAGE, {"type": "max_pool", "size": 2}),
    (IMAGE, {"type": "max_pool", "size": 3, "stride": 2, "padding": 2}),
    (IMAGE, {"type": "avg_pool", "size": 3, "stride": 2, "padding": 1}),
    (IMAGE, {"type": "resize", "size": [3, 7]}),
    (IMAGE, {"type": "resize", "size": [7, 3], "mode": "lanczos3", "align_corners": True}),
    *((shape, {"type": "batch_norm"}) for shape in (IMAGE, SEQUENCE, (4,))),
    *((shape, {"type": "layer_norm"}) for shape in (IMAGE, SEQUENCE, (4,))),
    ((4,), {"type": "dropout"}),
    ((4,), {"type": "embedding", "size": 3}),
    (SEQUENCE, {"type": "rnn", "hidden": 3}),
    (SEQUENCE, {"type": "rnn", "nonlinearity": "relu", **STACKED}),
    (SEQUENCE, {"type": "gru", "sequences": True, **STACKED}),
    (IMAGE, {"type": "lstm", "steps": 5, **STACKED}),
    (SEQUENCE, {"type": "attention", "heads": 2}),
    ((12,), {"type": "attention", "steps": 2, "heads": 3, "causal": True}),
    *(((4,), {"type": "dense", "units": 5, "activation": mode}) for mode in ACTIVATION.words),
]


def by_onnx(model, tmp_path, **inputs):
    model.export_onnx(path := tmp_path / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path).run(None, inputs)


def test_the_cases_cover_every_layer():
    assert {layer["type"] for _, layer in CASES} == set(LAYER_KEYS)


@pytest.mark.parametrize(("shape", "layer"), CASES, ids=[str(each) for each in CASES])
def test_a_layer_learns_and_exports(tmp_path, shape, layer):
    X = np.random.default_rng(0).integers(-3, 4, (61, *shape)).astype(float)
    flat = X.reshape(len(X), -1)
    labels = np.digitize(flat[:, -1] + flat[:, -2], [-1, 2])
    settings = config([layer, {"type": "dense", "units": 3}], epochs=6)
    model = dmlrt.train(settings, (X, labels), progress=False)
    assert model.history[-1]["loss"] < model.history[0]["loss"]
    flat[0, :2] = np.nan, 30
    ours = pd.DataFrame(model.predict(X))
    prediction, probabilities = by_onnx(model, tmp_path, numbers=flat)
    np.testing.assert_allclose(probabilities, ours.iloc[:, 1:], atol=1e-5)
    np.testing.assert_array_equal(prediction, ours["prediction"])


@pytest.mark.parametrize(
    ("data", "last"),
    [
        ({"target": "kind", "categorical": ["age"]}, {}),
        ({"target": "colour"}, {"units": 1}),
        ({"target": "size"}, {}),
    ],
)
def test_onnx_takes_raw_cells(tmp_path, data, last):
    table = fruit().assign(day=1.7e9 + np.arange(90), same=3.0)
    model = dmlrt.train(config([{"type": "dense", **last}], data), table, progress=False)
    table.loc[:1, ["colour", "kind", "age"]] = [["blue", "plum", 77], ["NA", "", np.nan]]
    table.loc[2, "same"] = 500
    model.export_onnx(tmp_path / "model.onnx")
    listed = {each.key: each.value for each in onnx.load(tmp_path / "model.onnx").metadata_props}
    numbers, text = (table[json.loads(listed[name])] for name in ("numbers", "text"))
    inputs = {"numbers": numbers.to_numpy(float), "text": text.fillna("").to_numpy(object)}
    prediction, *probabilities = by_onnx(model, tmp_path, **inputs)
    ours = model.predict(table)
    if model.classes:
        assert list(prediction) == list(ours["prediction"])
        np.testing.assert_allclose(probabilities[0], ours.iloc[:, 1:], atol=1e-5)
    else:
        np.testing.assert_allclose(prediction, ours["prediction"], atol=1e-5)


def test_words_are_tokens(tmp_path):
    words = np.random.default_rng(0).choice(["to", "be", "or", "not", ""], (80, 3)).astype(object)
    layers = [{"type": "embedding", "size": 4}, {"type": "gru", "hidden": 6}, {"type": "dense"}]
    model = dmlrt.train(config(layers, epochs=40), (words, words[:, 1] == "be"), progress=False)
    assert (model.predict(words)["prediction"] == (words[:, 1] == "be")).all()
    words[0] = "unheard"
    _, probabilities = by_onnx(model, tmp_path, text=words)
    np.testing.assert_allclose(
        probabilities[:, 1], model.predict(words)["probability_True"], atol=1e-5
    )


def first_steps(folder, steps, **train):
    """How far each of some steps on all rows moves the bias, which starts at 0."""
    X = np.arange(8.0)[:, None]
    reached = [0.0]
    for epochs in range(1, steps + 1):
        settings = config(
            [{"type": "dense"}], {"validation": 0}, loss="mae", epochs=epochs, **train
        )
        # With one input of 0, the gradient of the bias is 0.75 for as long as it stays above -0.37.
        dmlrt.train(settings, (0 * X, X[:, 0] // 7), out=folder, overwrite=True, progress=False)
        reached.append(matrices(folder)["weights.dense_1_b"].item())
    return -np.diff(reached)


SGD = {"type": "sgd", "lr": 0.01}


@pytest.mark.parametrize(
    ("train", "moves"),
    [
        ({"optimizer": SGD | {"momentum": 0.5}}, [0.0075, 0.01125]),
        ({"optimizer": {"type": "rmsprop", "lr": 0.01, "decay": 0.75}}, [0.02]),
        ({"optimizer": {"type": "adam", "lr": 0.01}}, [0.01, 0.01]),
        ({"optimizer": {"type": "adamw", "lr": 0.1, "weight_decay": 2}}, [0.1, 0.08]),
        ({"optimizer": SGD, "clip": {"value": 0.5}}, [0.005]),
        ({"optimizer": SGD, "clip": {"norm": 0.25}}, [0.0025]),
        ({"optimizer": SGD, "schedule": {"type": "constant", "warmup": 3}}, [0.0025, 0.005]),
        ({"optimizer": SGD, "schedule": {"type": "step", "every": 2}}, [0.0075, 0.0075, 0.00075]),
        ({"optimizer": SGD, "schedule": "cosine"}, [0.0075, 0.00375]),
    ],
)
def test_the_keys_of_an_update_take_effect(tmp_path, train, moves):
    np.testing.assert_allclose(first_steps(tmp_path, len(moves), **train), moves, rtol=1e-4)


MINE = """source("parts/maths.dml") as maths
source("dmlrt/layers/dense.dml") as dense

init = function(int inputs, int width, int seed)
    return (matrix[double] W, matrix[double] b, matrix[double] seen) {
  [W, b] = dense::init(inputs, width, seed=seed)
  seen = matrix(0, 1, 1)
}
forward = function(matrix[double] X, matrix[double] b, matrix[double] W, matrix[double] seen,
                   boolean training, string remark = "")
    return (matrix[double] Y, matrix[double] seen) {
  Y = maths::bent(dense::forward(X, W, b))
  if (training) seen = seen + nrow(X)
}
one_row = function(matrix[double] X) return (matrix[double] Y) { Y = colSums(X) }
"""


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "own" / "parts").mkdir(parents=True)
    (tmp_path / "own" / "parts" / "maths.dml").write_text(
        "bent = function(matrix[double] X) return (matrix[double] Y) { Y = X * sigmoid(X) }"
    )
    (path := tmp_path / "own" / "my layer.dml").write_text(MINE)
    return {"type": "custom", "file": path, "args": {"width": 7, "remark": '"); stop("\n'}}


def test_a_custom_layer_outlives_its_files_and_a_move(tmp_path, mine, capsys):
    layers = [mine, {"type": "dense"}]
    expected = dmlrt.train(config(layers), fruit(), out=tmp_path / "a", progress=False).predict(
        fruit()
    )
    dmlrt.train(config(layers, epochs=3), fruit(), out=tmp_path / "whole", progress=False)
    assert matrices(tmp_path / "a")["weights.custom_1_seen"] == 2 * 72
    (tmp_path / "own").rename(tmp_path / "gone")
    run = (tmp_path / "a").rename(tmp_path / "b")
    pd.testing.assert_frame_equal(dmlrt.load_model(run).predict(fruit()), expected)
    assert main([str(run / "train.dml")]) == 0

    saved = (run / "config.toml").read_text()
    (run / "config.toml").write_text(saved.replace("epochs = 2", "epochs = 3"))
    dmlrt.train(run / "config.toml", fruit(), out=run, resume=True, progress=False)
    assert same_bits(matrices(run), matrices(tmp_path / "whole"))

    assert main(["export", str(run), "--onnx", str(tmp_path / "model.onnx")]) == 1
    assert "layer 1 is a DML function of your own" in capsys.readouterr().err
    next((run / "layers").glob("maths-*")).write_text("")
    with pytest.raises(dmlrt.DMLError, match="has been changed"):
        dmlrt.load_model(run)


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"args": {}}, "init needs the argument 'width'"),
        ({"args": {"widht": 2}}, "did you mean 'width'"),
        ({"function": "forwards"}, "did you mean 'forward'"),
        ({"function": "one_row", "args": {}}, "must give a row for each row"),
        ({"function": "one_row", "init": "init"}, "one_row has no such parameter"),
        ({"shape": [2, 3]}, "it gives 7 values for a row, not 2 × 3"),
    ],
)
def test_a_custom_layer_that_does_not_fit(mine, change, says):
    with pytest.raises(dmlrt.DMLError, match=says):
        dmlrt.train(config([mine | change, {"type": "dense"}]), fruit(), progress=False)


def test_a_fault_in_a_custom_layer_is_placed_in_the_users_file(mine):
    mine["file"].write_text(MINE.replace("(X, W, b)", "(X, t(W) %*% W, b)"))
    with pytest.raises(dmlrt.DMLError, match=r"my layer\.dml:12"):
        dmlrt.train(config([mine, {"type": "dense"}]), fruit(), progress=False)


def test_exporting_without_onnx_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "dmlrt.training.onnx.model", raising=False)
    with pytest.raises(dmlrt.DMLError, match=r"dmlrt\[onnx\]"):
        dmlrt.train(config(epochs=1), fruit(), progress=False).export_onnx(tmp_path / "model.onnx")
