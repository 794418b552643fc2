import copy
import json
import math
import tomllib

import jsonschema
import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

import dmlrt
from dmlrt.cli import main
from dmlrt.training.config import TrainingConfig
from dmlrt.training.keys import CONFIG, schema_text
from support.cases import ROOT
from support.training import config, fruit

GOOD = """[data]
path = "fruit.csv"
target = "kind"
drop = ["price"]

[model]
layers = [
  { type = "dense", units = 8, activation = "relu" },
  { type = "dense", units = 3 },
]

[train]
optimizer = { type = "adam", lr = 0.01 }
epochs = 1

[runtime]
optimize = false
"""
FIRST = '{ type = "dense", units = 8, activation = "relu" }'
# What to replace, with what, the line of the error, and what it must say.
AGAINST_THE_SCHEMA = [
    ("epochs", "epoch", 14, "did you mean 'epochs'?"),
    ("[train]", "[trian]", 12, "did you mean 'train'?"),
    ("[data]", "epochs = 3\n[data]", 1, "did you mean 'train.epochs'?"),
    ("epochs = 1", "lr = 1", 14, "did you mean 'optimizer.lr'?"),
    ("epochs = 1", 'epochs = "1"', 14, "without quotes"),
    ("epochs = 1", "epochs = 0", 14, "train.epochs must be a whole number from 1, but is 0"),
    ("epochs = 1", "epochs = true", 14, "but is true"),
    ("lr = 0.01", "lr = -1", 13, "train.optimizer.lr must be a number above 0"),
    ("lr = 0.01", "momentum = 0.9", 13, "its keys are type, lr, beta1"),
    ('"dense", units = 3', '"dens", units = 3', 9, "did you mean 'dense'?"),
    ("units = 3", "unit = 3", 9, "model.layers[2] has no key 'unit'"),
    ("units = 3", 'units = 3, activation = "softmax"', 9, "leave it out"),
    (FIRST, '{ type = "lstm" }', 8, "needs the key 'hidden'"),
    (FIRST, "{ units = 2 }", 8, "needs the key 'type'"),
    ('["price"]', '"price"', 4, "[brackets]"),
    ("optimize =", "gpu.fre =", 17, "did you mean 'gpu.free'?"),
]
AGAINST_THE_DATA = [
    ("epochs = 1", "epochs = ", 14, "this is not TOML"),
    ("lr = 0.01", "lr = nan", 13, "but is nan"),
    ("optimize = false", 'device = "tpu"', 17, "one of cpu, gpu, auto"),
    ("fruit.csv", "friut.csv", 2, "did you mean 'fruit.csv'?"),
    ('"kind"', '"Kind"', 3, "did you mean 'kind'?"),
    ('"kind"', "6", 3, "there is no column 6"),
    ('["price"]', '["age",\n "prize"]', 5, "did you mean 'price'?"),
    ('["price"]', '["kind"]', 4, "is dropped"),
    ('drop = ["price"]', "shape = [2, 2]", 4, "holds 4 values, but a row has 6"),
    ("units = 3", "units = 4", 9, "has 3 classes: 'apple', 'berry', 'pear'"),
    ("units = 3", 'units = 3, activation = "relu"', 9, "the last layer takes no activation"),
    ("units = 8, ", "", 8, "only the last layer may leave it out"),
    (FIRST, '{ type = "max_pool", size = 2 }', 8, "it takes images"),
    (FIRST, '{ type = "gru", hidden = 2, steps = 4 }', 8, "steps could be 1 or 5"),
    (FIRST, '{ type = "attention", steps = 1, heads = 2 }', 8, "2 heads cannot share"),
    (FIRST, FIRST + ',\n{ type = "embedding", size = 2 }', 9, "make it the first layer"),
    (FIRST, '{ type = "custom", file = "no.dml" }', 8, "there is no file"),
    ("epochs = 1", 'loss = "binary_cross_entropy"', 14, "is for two classes"),
]


@pytest.mark.parametrize(("old", "new", "line", "says"), AGAINST_THE_SCHEMA + AGAINST_THE_DATA)
def test_a_fault_is_placed_before_anything_is_written(tmp_path, old, new, line, says):
    fruit().to_csv(tmp_path / "fruit.csv", index=False)
    (path := tmp_path / "model.toml").write_text(GOOD.replace(old, new))
    with pytest.raises(dmlrt.DMLError) as caught:
        dmlrt.train(path, out=tmp_path / "run")
    assert says in str(caught.value)
    assert (caught.value.file, caught.value.line) == (str(path), line)
    assert not (tmp_path / "run").exists()


def test_all_faults_of_form_are_told_at_once(tmp_path):
    (path := tmp_path / "model.toml").write_text(GOOD.replace("units", "unit").replace("drop", "x"))
    with pytest.raises(dmlrt.DMLError, match=r"(?s):4:1.*also on line 8.*also on line 9"):
        dmlrt.train(path)


@pytest.mark.parametrize(("old", "new"), [case[:2] for case in AGAINST_THE_SCHEMA])
def test_the_schema_refuses_what_the_check_refuses(old, new):
    assert not jsonschema.Draft7Validator(json.loads(schema_text())).is_valid(
        tomllib.loads(GOOD.replace(old, new))
    )


@pytest.mark.parametrize("path", sorted(ROOT.glob("benchmarks/configs/*")), ids=lambda p: p.stem)
def test_the_schema_takes_a_config_with_and_without_its_defaults(path):
    for values in (tomllib.loads(path.read_text()), TrainingConfig(path).values):
        jsonschema.validate(values, json.loads(schema_text()))


def test_the_shipped_schema_is_current(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--schema"])
    shipped = (ROOT / "docs" / "training.schema.json").read_text()
    assert shipped == capsys.readouterr().out, "dmlrt train --schema > docs/training.schema.json"


def test_every_key_and_word_is_documented():
    def words(schema):
        yield from (word for word in schema.get("enum", ()))
        for key, inner in schema.get("properties", {}).items():
            yield from (key, *words(inner)) if key != "runtime" else ()
        for inner in (*schema.get("anyOf", ()), schema.get("items")):
            yield from words(inner) if inner else ()

    page = (ROOT / "docs" / "training.md").read_text("utf-8")
    spelt = ("`{}`", "`{} = ", "`[{}]`", '"{}"', "\n{} = ")
    assert {
        w for w in words(CONFIG.schema()) if not any(s.format(w) in page for s in spelt)
    } == set()


def test_set_reaches_any_key_and_the_runtime():
    changes = [
        ("train.schedule.warmup", 5),
        ("model.layers[1].units", 2),
        ("model.layers.2.units", 3),
        ("gpu.free", "eager"),
    ]
    base = config()
    values = TrainingConfig(base, changes).values
    assert values["train"]["schedule"] == {"type": "constant", "warmup": 5}
    assert [layer["units"] for layer in values["model"]["layers"]] == [2, 3]
    assert values["runtime"]["gpu.free"] == "eager"
    assert base == config()
    with pytest.raises(dmlrt.DMLError, match=r"(?s)in --set seed.*did you mean 'train.seed'"):
        TrainingConfig(base, [("seed", 1)])
    with pytest.raises(dmlrt.DMLError, match="there is no item 3"):
        TrainingConfig(base, [("model.layers.3.units", 1)])


def test_filling_in_defaults_twice_changes_nothing():
    values = TrainingConfig(config(runtime={"gpu": {"free": {"matrix": "eager"}}})).values
    assert TrainingConfig(tomllib.loads(tomli_w.dumps(values))).values == values


ODD = st.sampled_from(
    [
        0,
        -1,
        1,
        2,
        3,
        0.5,
        10**30,
        math.inf,
        True,
        "",
        "kind",
        "lstm",
        "a\0",
        [],
        [1],
        [[]],
        {},
        {"type": []},
    ]
)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_any_value_at_any_key_trains_or_is_refused_clearly(data):
    def places(holder):
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            yield holder, key
            yield from places(holder[key]) if isinstance(holder[key], dict | list) else ()

    layers = [{"type": "gru", "hidden": 2, "steps": 1}, "batch_norm", "dense"]
    values = TrainingConfig(config(layers, {"drop": [5]}, epochs=1, batch_size=64)).values
    holder, key = data.draw(
        st.sampled_from([each for each in places(values) if each[1] != "runtime"])
    )
    holder[key] = copy.deepcopy(data.draw(ODD))
    try:
        assert dmlrt.train(values, fruit(20), progress=False).history
    except dmlrt.DMLError as error:
        assert "internal error" not in error.message
