"""Preparing the training data, and finding its columns again in new data."""

import csv
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from safetensors.numpy import load_file

import dmlrt
from dmlrt.cli import main
from support.training import config, fruit


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "run"
    dmlrt.train(config(data={"drop": ["price"]}, epochs=25), fruit(200), out=folder, progress=False)
    return folder


def predicted(run, data, tmp_path, *more):
    assert main(["predict", str(run), str(data), "--out", str(tmp_path / "out.csv"), *more]) == 0
    with open(tmp_path / "out.csv", newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_classes_are_learnt_and_come_back_as_labels(run):
    new = fruit(100, seed=1).set_index(np.arange(100) * 2)
    table = dmlrt.load_model(run).predict(new)
    assert list(table) == ["prediction", *(f"probability_{k}" for k in ("apple", "berry", "pear"))]
    assert (table["prediction"] == new["kind"]).mean() > 0.85
    np.testing.assert_allclose(table.iloc[:, 1:].sum(axis=1), 1)


@pytest.mark.parametrize("loss", ["mse", "mae"])
def test_amounts_come_back_in_their_units(loss):
    settings = config(data={"target": "price"}, loss=loss, epochs=25, schedule="cosine")
    model, new = dmlrt.train(settings, fruit(), progress=False), fruit(seed=1)
    assert model.classes is None
    assert np.abs(model.predict(new)["prediction"] - new["price"]).mean() < 25
    assert 0.01 < model.history[model.best_epoch - 1]["validation_rmse"] < 40


def test_only_the_training_rows_are_fitted(run, tmp_path):
    held = load_file(run / "data.safetensors")["validation_rows"].ravel() - 1
    table = fruit(200)
    assert len(held) == 40
    shares = table["kind"].value_counts() / 5 - table["kind"].iloc[held].value_counts()
    assert shares.abs().max() <= 1
    table.loc[held, ["size", "age", "colour"]] = [1e6, -1e6, "blue"]
    dmlrt.train(config(data={"drop": ["price"]}), table, out=tmp_path, progress=False)
    first, second = (json.loads((each / "run.json").read_text()) for each in (run, tmp_path))
    assert first["preparation"] == second["preparation"]
    size, colour, age = first["preparation"]["features"]
    assert size["centre"] == pytest.approx(table["size"].drop(held).mean())
    assert age["fill"] == table["age"].drop(held).median()
    assert colour["levels"] == ["green", "red", None]


def test_range_gives_all_columns_one_scale(tmp_path):
    X = np.array([[0, 10], [5, 20], [-20, 15], [0, 12]])
    settings = config(data={"scale": "range", "validation": 0})
    dmlrt.train(settings, (X, [0, 1, 0, 1]), out=tmp_path, progress=False)
    np.testing.assert_allclose(load_file(tmp_path / "data.safetensors")["X"], (X + 20) / 40)


LAYOUTS = {
    "reordered": lambda t: t[["age", "colour", "size"]].assign(other=1).to_csv(index=False),
    "with row labels": lambda t: t.to_csv(),
    "no header": lambda t: t.to_csv(index=False, header=False),
    "no header or target": lambda t: t.drop(columns="kind").to_csv(index=False, header=False),
    "only features": lambda t: t[["size", "colour", "age"]].to_csv(index=False, header=False),
    "european": lambda t: (
        "\ufeffFruit\n\n" + t.to_csv(index=False, sep=";", decimal=",", na_rep="NA")
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_files_of_any_layout_give_what_a_table_gives(run, tmp_path, layout):
    new = fruit(12, seed=2)
    (tmp_path / "new.csv").write_text(LAYOUTS[layout](new), "utf-8")
    head, *rows = predicted(run, tmp_path / "new.csv", tmp_path)
    expected = dmlrt.load_model(run).predict(new)
    assert head == list(expected)
    assert [[row[0], *map(float, row[1:])] for row in rows] == expected.to_numpy().tolist()
    assert {each.name for each in tmp_path.iterdir()} == {"new.csv", "out.csv"}


@pytest.mark.parametrize("names", [[0, 1, 2], ["C1", "C2", "C3"]])
def test_columns_that_are_only_numbered_may_be_reordered_too(names):
    table = fruit()[["size", "age", "kind"]].set_axis(names, axis=1)
    model = dmlrt.train(config(data={"target": 3}), table, progress=False)
    pd.testing.assert_frame_equal(model.predict(table[names[1::-1]]), model.predict(table))


def test_predict_can_be_told_how_to_read(run, tmp_path, capsys):
    (data := tmp_path / "new.csv").write_text("size:colour:age\n3:red:-\n")
    rows = predicted(run, data, tmp_path, "--set", "data.sep=:", "--set", 'data.missing=["-"]')
    assert [row[0] for row in rows] == ["prediction", "berry"]
    assert main(["predict", str(run), str(data), "--out", "x", "--set", "data.heder=true"]) == 1
    assert "did you mean 'header'?" in capsys.readouterr().err


def test_results_are_of_the_kind_that_came_in(run):
    model, new = dmlrt.load_model(run), fruit(5)
    labels = list(model.predict(new)["prediction"])
    assert model.predict(pa.Table.from_pandas(new))["prediction"].to_pylist() == labels
    assert list(model.predict(new.to_numpy())["prediction"]) == labels
    assert list(model.predict(new.to_records(index=False))["prediction"]) == labels
    assert list(model.predict(new.iloc[:, ::-1].to_dict("list"))["prediction"]) == labels
    assert list(model.predict(new.iloc[1].to_dict())["prediction"]) == labels[1:2]
    assert model.predict(new[:0]).shape == (0, 4)


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda t: t.rename(columns={"size": "Size"}), "no column 'size'.*\n.*did you mean 'Size'"),
        (lambda t: pd.concat([t, t["age"]], axis=1), "2 columns named 'age'"),
        (lambda t: t.assign(age="old"), "'old' in row 1 of column 'age' is not a number"),
        (lambda t: t.assign(age=np.inf), "is infinite"),
        (lambda t: t.to_numpy()[:, :2], "has 2 columns, but the model was trained on 5"),
        (lambda t: t.to_numpy()[0], "must have rows and columns"),
        (lambda t: {"size": [1, 2], "age": [3]}, "all of one length"),
        (lambda t: {"size": [np.eye(2), np.ones((2, 3))]}, "lists of cells"),
        (lambda t: {"size": [[1], [1, 2]]}, "a cell of the data holds a list"),
        (lambda t: None, "the data is a NoneType"),
    ],
)
def test_new_data_that_does_not_fit(run, change, says):
    with pytest.raises(dmlrt.DMLError, match=says):
        dmlrt.load_model(run).predict(change(fruit(5)))


def test_an_unknown_category_is_told(run, capsys):
    dmlrt.load_model(run).predict(fruit(3).assign(colour="Red"))
    assert "3 cells of column 'colour' taken as unknown" in capsys.readouterr().err


def test_words_that_look_alike_are_told(capsys):
    table = fruit()
    table.loc[:9, ["colour", "kind"]] = "Red", "pear."
    dmlrt.train(config(epochs=1), table, progress=False)
    told = capsys.readouterr().err
    assert "'Red' and 'red' look alike" in told and "'pear' and 'pear.' look alike" in told


def test_predictions_replace_neither_the_data_nor_the_run(run, tmp_path, capsys):
    fruit(5).to_csv(data := tmp_path / "new.csv", index=False)
    for out in (data, run / "metrics.csv"):
        before = out.read_bytes()
        assert main(["predict", str(run), str(data), "--out", str(out)]) == 1
        assert "is not replaced" in capsys.readouterr().err
        assert out.read_bytes() == before


@pytest.mark.parametrize(
    ("written", "classes"),
    [
        (["10", "9", "-1"], [-1, 9, 10]),
        (["007", "7a", "None"], ["007", "7a", "None"]),
        (["01", "02", "10"], ["01", "02", "10"]),
        (["1", "1.0", "2"], [1, 2]),
        ([f"{2**60}", f"{2**60 + 1}"], [f"{2**60}", f"{2**60 + 1}"]),
        (["True", "False", ""], ["False", "True"]),
    ],
)
def test_labels_in_a_file_keep_their_spelling(tmp_path, written, classes):
    (tmp_path / "d.csv").write_text("x,kind\n" + "".join(f"1,{each}\n" for each in written * 5))
    model = dmlrt.train(config(loss="cross_entropy"), tmp_path / "d.csv", progress=False)
    assert model.classes == classes


@pytest.mark.parametrize("labels", [[False, True], ["0", "1"], [3, 2**60 + 1], [0.5, 1.5]])
def test_labels_from_python_keep_their_type(labels):
    X = np.arange(20.0)[:, None]
    model = dmlrt.train(config([{"type": "dense", "units": 1}]), (X, labels * 10), progress=False)
    assert repr(model.classes) == repr(labels)
    assert {*model.predict(X)["prediction"].tolist()} <= {*labels}


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda t: t.astype({"size": str}).replace({"size": {"8.37": "8 cm"}}), "'8 cm' in row 1"),
        (lambda t: t.assign(age=t["size"].where(t.index % 2 > 0, "unknown")), "data.missing"),
        (lambda t: t.assign(kind=t["size"].where(t.index % 2 > 0, "unknown")), "data.missing"),
        (lambda t: t.assign(kind="pear"), "only the class 'pear'"),
        (lambda t: t.assign(kind=None), "is empty"),
        (lambda t: t.assign(kind=t.index % 5), "may be classes or amounts"),
        (lambda t: t.assign(size=t["size"] * 1e300), "too large to scale"),
        (lambda t: t[["kind"]], "no column to learn from"),
        (lambda t: t[:0], "has no rows"),
        (lambda t: t[:1], "too few rows"),
        (lambda t: (t, t["kind"].to_numpy()), "X has the column 'kind', which is the target"),
        (lambda t: (t, [0, 1]), "one value for each of the 90 rows"),
    ],
)
def test_training_data_that_cannot_be_used(change, says):
    with pytest.raises(dmlrt.DMLError, match=says):
        dmlrt.train(config(), change(fruit()), progress=False)


@pytest.mark.parametrize("name", ["fruit.csv", "fruit.parquet"])
def test_a_saved_index_is_not_learnt(tmp_path, capsys, name):
    table = fruit().sample(50, random_state=0)
    (table.to_csv if name.endswith("csv") else table.to_parquet)(tmp_path / name)
    model = dmlrt.train(config(), tmp_path / name, progress=False)
    assert "only labels the rows" in capsys.readouterr().err
    assert len(model.predict(fruit(5))) == 5


def test_unsigned_numbers_do_not_wrap_around(tmp_path):
    X = np.array([[0], [2**63], [2**64 - 1]], np.uint64)
    settings = config(data={"scale": "range", "validation": 0})
    dmlrt.train(settings, (X, [0, 1, 0]), out=tmp_path, progress=False)
    assert load_file(tmp_path / "data.safetensors")["X"].tolist() == [[0], [0.5], [1]]


def test_predictions_are_not_csv_under_the_name_of_another_format(run, tmp_path, capsys):
    fruit(5).to_csv(data := tmp_path / "new.csv", index=False)
    assert main(["predict", str(run), str(data), "--out", str(tmp_path / "out.npy")]) == 1
    assert "npy cannot hold a frame" in capsys.readouterr().err


def test_a_header_over_words_is_not_learnt(tmp_path, capsys):
    fruit()[["colour", "kind"]].to_csv(path := tmp_path / "words.csv", index=False)
    model = dmlrt.train(config(data={"target": 2}), path, progress=False)
    assert model.classes == ["apple", "berry", "pear"]
    assert "taken to be a header" in capsys.readouterr().err


def test_a_class_that_looks_like_a_gap_is_told(tmp_path, capsys):
    fruit().replace("berry", "NA").to_csv(path := tmp_path / "fruit.csv", index=False)
    assert "NA" in dmlrt.train(config(), path, progress=False).classes
    assert "'NA' is a class" in capsys.readouterr().err
    assert "NA" not in dmlrt.train(config(data={"missing": ["NA"]}), path, progress=False).classes


@pytest.mark.parametrize("always", [7.0, np.nan])
def test_a_column_that_never_varied_sways_no_prediction(always):
    model = dmlrt.train(config(), fruit().assign(age=always), progress=False)
    first, second = (model.predict(fruit(5).assign(age=age)) for age in (always, 500))
    pd.testing.assert_frame_equal(first, second)


def test_an_export_does_not_replace_the_training_data(tmp_path, capsys):
    fruit().to_csv(path := tmp_path / "fruit.csv", index=False)
    dmlrt.train(config(), path, out=tmp_path / "run", progress=False)
    assert main(["export", str(tmp_path / "run"), "--onnx", str(path)]) == 1
    assert "is the data" in capsys.readouterr().err
    assert path.read_text().startswith("size,")


def test_axes_in_another_order_are_refused():
    X, y = np.random.default_rng(0).random((20, 2, 3, 4)), [0, 1] * 10
    model = dmlrt.train(config(), (X, y), progress=False)
    assert (model.predict(X.reshape(20, -1)) == model.predict(X)).all()
    with pytest.raises(dmlrt.DMLError, match=r"\[3, 4, 2\], but data.shape is \[2, 3, 4\]"):
        model.predict(X.transpose(0, 2, 3, 1))
    with pytest.raises(dmlrt.DMLError, match="transpose"):
        dmlrt.train(config(data={"shape": [4, 2, 3]}), (X, y))


def test_x_and_y_are_paired_by_position_whatever_their_names(capsys):
    X, y = fruit()[["size", "age"]].set_axis(["target", "age"], axis=1), fruit()["kind"]
    assert len(dmlrt.train(config(), (X, y.to_numpy()), progress=False).classes) == 3
    assert capsys.readouterr().err == ""
    dmlrt.train(config(), (X, y[::-1]), progress=False)
    assert "paired by position" in capsys.readouterr().err


def test_numbers_can_be_categories_and_rows_need_a_target(tmp_path, capsys):
    table = pd.DataFrame({"zip": [7, 20, 100, 7] * 5, "kind": ["a", "b", "b", None] * 5})
    dmlrt.train(config(data={"categorical": [1]}), table, out=tmp_path, progress=False)
    assert "5 rows left out" in capsys.readouterr().err
    assert load_file(tmp_path / "data.safetensors")["X"].shape == (12, 3)


HOSTILE = ['=cmd|"/c calc"!A1', '"); stop("x\n#', "</title><script>alert(1)</script>", "@a,\\\r*/"]


def test_names_and_labels_stay_text(tmp_path, capsys):
    table = pd.DataFrame({name: np.arange(40) % 4 for name in HOSTILE[1:]})
    table[HOSTILE[0]] = HOSTILE * 10
    run = tmp_path / 'a"<b>\nrun'
    settings = config(data={"target": HOSTILE[0], "categorical": [HOSTILE[1]]}, epochs=20)
    dmlrt.train(settings, table, out=run, progress=False)
    assert main([str(run / "train.dml")]) == 0
    page = (run / "report.html").read_text("utf-8")
    assert "<script" not in page and "&lt;script&gt;alert(1)" in page
    table.to_parquet(tmp_path / "new.parquet")
    head, *rows = predicted(run, tmp_path / "new.parquet", tmp_path)
    assert [row[0] for row in rows[:4]] == ["'" + HOSTILE[0], *HOSTILE[1:3], "'" + HOSTILE[3]]
    assert all(name.startswith("pr") for name in head)


def test_a_point_is_not_guessed_at_after_training_on_decimal_commas(tmp_path):
    rows = "".join(f"{n}.250,5;{n % 2}\n" for n in range(1, 21))
    (tmp_path / "old.csv").write_text(f"size;kind\n{rows}")
    dmlrt.train(config(), tmp_path / "old.csv", out=tmp_path / "run", progress=False)

    def chance(cell, *more):
        (tmp_path / "new.csv").write_text(f"size;other\n{cell};1\n")
        return predicted(tmp_path / "run", tmp_path / "new.csv", tmp_path, *more)[1][1]

    assert chance("1250.0") == chance("1250,0") == chance("1.250", "--set", "data.decimal=,")
    assert chance("1.25") == chance("1.250", "--set", "data.decimal=.") != chance("1250")
    (tmp_path / "new.csv").write_text("size;other\n1.250;1\n")
    with pytest.raises(dmlrt.DMLError, match="ambiguous"):
        dmlrt.load_model(tmp_path / "run").predict(tmp_path / "new.csv")


def test_beside_decimal_commas_a_point_groups_thousands(run, tmp_path):
    (tmp_path / "plain.csv").write_text("size;colour;age\n2.5;red;1250\n")
    (tmp_path / "grouped.csv").write_text("size;colour;age\n2,5;red;1.250\n")
    plain, grouped = (predicted(run, tmp_path / f"{n}.csv", tmp_path) for n in ("plain", "grouped"))
    assert grouped == plain
