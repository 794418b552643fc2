"""The run folder, its checkpoints, and resuming."""

import csv
import errno
import functools
import hashlib
import json
import os
import pickle
import re
import shutil
import signal
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import dmlrt
from dmlrt.cli import main
from dmlrt.training import epochs
from dmlrt.training.execution import Functions
from dmlrt.training.folder import RunFolder
from support.training import config, contents, fruit, matrices, same_bits

KEPT = Path(__file__).with_name("format_1")
LAYERS = [
    {"type": "dense", "units": 8},
    {"type": "batch_norm", "activation": "relu"},
    {"type": "dropout", "rate": 0.2},
    {"type": "dense"},
]


def train(out, settings=None, data=None, **wishes):
    data = fruit() if data is None else data
    return dmlrt.train(settings or config(LAYERS), data, out=out, progress=False, **wishes)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    train(folder := tmp_path_factory.mktemp("runs") / "run")
    return folder


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


@pytest.fixture
def short_stretches(monkeypatch):
    """One batch at a time, each of which is saved."""
    for name in ("_STRETCH_SECONDS", "_SECONDS_BETWEEN_SAVES", "_WORK_PER_PAUSE"):
        monkeypatch.setattr(epochs, name, 0)


def test_the_command_says_how_it_goes_and_fills_the_folder(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fruit().to_csv("fruit.csv", index=False)
    Path("c.toml").write_text(
        'data = { path = "fruit.csv", target = "kind" }\nmodel.layers = ["dense"]'
    )
    changes = ["--set", "train.epochs=3", "--set", "optimize=false"]
    assert main(["train", "c.toml", "--out", "run", *changes]) == 0
    said = capsys.readouterr().out
    assert "epoch 3/3: loss" in said and "\x1b" not in said
    saved = tomllib.loads(Path("run/config.toml").read_text())
    assert saved["model"]["layers"] == [{"type": "dense", "units": 3}]
    assert (saved["train"]["loss"], saved["train"]["batch_size"]) == ("cross_entropy", 32)
    with open("run/metrics.csv") as file:
        logged = [{key: float(row[key]) for key in row} for row in csv.DictReader(file)]
    assert len(logged) == 3 and logged == dmlrt.load_model("run").history
    assert "Confusion matrix" in Path("run/report.html").read_text("utf-8")


def test_a_terminal_gets_a_bar(capsys, monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    dmlrt.train(config(), fruit())
    assert "rows/s" in capsys.readouterr().out


def test_the_script_by_itself_trains_the_same_weights_after_a_move(tmp_path):
    train(tmp_path / "run")
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    out, before = tmp_path / "weights.safetensors", contents(moved)
    assert main([str(moved / "train.dml"), "--set=optimize=false", "-nvargs", f"out={out}"]) == 0
    alone = {f"weights.{name}": matrix for name, matrix in load_file(out).items()}
    best = matrices(moved, "best")
    assert same_bits(alone, {name: best[name] for name in best if name.startswith("weights")})
    assert contents(moved) == before


def test_resuming_a_finished_run_says_so(run, capsys):
    dmlrt.train(config(LAYERS), fruit(), out=run, resume=True)
    assert "finished already" in capsys.readouterr().out


def test_early_stopping_keeps_the_best_epoch(tmp_path):
    noise = fruit().assign(kind=np.random.default_rng(0).permutation(fruit()["kind"]))
    settings = config(epochs=99, early_stopping={"patience": 3})
    model = train(tmp_path / "a", settings, noise)
    losses = [each["validation_loss"] for each in model.history]
    assert len(losses) == model.best_epoch + 3 and losses[model.best_epoch - 1] == min(losses)
    train(tmp_path / "b", config(epochs=model.best_epoch), noise)
    assert same_bits(matrices(tmp_path / "a", "best"), matrices(tmp_path / "b", "best"))
    assert train(tmp_path / "a", settings, noise, resume=True).history == model.history


def test_an_average_of_the_epochs_is_kept_where_it_is_better(tmp_path):
    """So high a rate makes the weights jump about their best values."""
    keys = {"layers": [{"type": "dense"}], "data": {"target": "price"}, "loss": "mae"}
    keys |= {"optimizer": {"type": "sgd", "lr": 0.5}}
    ends = []
    for count in range(1, 7):
        plain = train(tmp_path / "plain", config(epochs=count, average=False, **keys), resume=True)
        ends.append(matrices(tmp_path / "plain")["weights.dense_1_W"])
    model = train(run := tmp_path / "run", config(epochs=6, **keys))
    ours, theirs = (pd.DataFrame(each.history) for each in (model, plain))
    assert ours["loss"].equals(theirs["loss"])
    assert (ours["validation_loss"] <= theirs["validation_loss"]).all()
    assert ours["validation_loss"].min() < theirs["validation_loss"].min()
    expected = functools.reduce(lambda a, b: (a + b) / 2, ends[: model.best_epoch])
    np.testing.assert_array_equal(matrices(run, "best")["weights.dense_1_W"], expected)
    assert main([str(run / "train.dml"), "--set=optimize=false", "-nvargs", f"out={run}/w"]) == 0
    np.testing.assert_array_equal(load_file(run / "w")["dense_1_W"], expected)


def test_another_seed_gives_other_weights(finished, tmp_path):
    train(tmp_path, config(LAYERS, seed=1))
    assert not same_bits(matrices(tmp_path), matrices(finished))


def test_a_model_can_be_copied_to_another_process(finished):
    model = dmlrt.load_model(finished)
    model.predict(fruit(1))
    pd.testing.assert_frame_equal(
        pickle.loads(pickle.dumps(model)).predict(fruit()), model.predict(fruit())
    )


@pytest.mark.parametrize("optimize", [False, True])
def test_ctrl_c_saves_and_resuming_changes_no_bit(tmp_path, monkeypatch, request, optimize):
    settings = config(LAYERS, runtime={"optimize": optimize}, schedule="cosine", clip={"norm": 1})
    whole = train(tmp_path / "whole", settings)
    request.getfixturevalue("short_stretches")
    monkeypatch.setattr(epochs, "_SECONDS_BETWEEN_SAVES", 1000)
    call, steps = Functions.call, []

    def interrupted(self, name, *arguments):
        results = call(self, name, *arguments)
        steps.extend([arguments[-3:]] * (name == "train_batches"))
        if name == "train_batches" and len(steps) == 8:
            raise KeyboardInterrupt
        return results

    monkeypatch.setattr(Functions, "call", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "cut", settings)
    resumed = train(tmp_path / "cut", settings, resume=True)
    assert steps[7] == steps[8] == (2, 3, 3)
    assert same_bits(matrices(tmp_path / "cut"), matrices(tmp_path / "whole"))
    assert [each["loss"] for each in resumed.history] == [each["loss"] for each in whole.history]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_sigkill_at_any_rename_changes_no_bit(finished, tmp_path, short_stretches):
    def is_killed_at(renames):
        if child := os.fork():
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            assert status in (0, -signal.SIGKILL)
            return bool(status)
        rename, left = os.replace, iter(range(renames))

        def dying(*paths):
            if next(left, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)
            rename(*paths)

        try:
            os.replace = dying
            train(tmp_path, resume=True)
            os._exit(0)
        finally:
            os._exit(1)

    kills = next(count for count in range(99) if not is_killed_at(1 + 2 * count + count // 3))
    assert kills > 10
    for name in ("best", "latest"):
        assert same_bits(matrices(tmp_path, name), matrices(finished, name))
    assert [each.name for each in tmp_path.rglob(".dmlrt*")] == []


def test_a_run_moves_between_the_devices_and_is_replayed(any_gpu, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(epochs, "_STRETCH_SECONDS", 1e6)
    on_gpu = {"device": "gpu", "gpu.force": True, "gpu.deterministic": True, "optimize": True}

    def settings(epochs, runtime=()):
        return config(LAYERS[2:], runtime=runtime, epochs=epochs, batch_size=2, optimizer="sgd")

    train(tmp_path / "moved", settings(1))
    there = dmlrt.train(settings(4, on_gpu), fruit(), out=tmp_path / "moved", resume=True)
    said = capsys.readouterr().out
    rounds, graphs = re.search(r"(\d+) rounds replayed by (\d+)", said).groups()
    assert int(rounds) > 40 and int(graphs) < 10, said
    here = dmlrt.load_model(tmp_path / "moved")
    np.testing.assert_allclose(*(m.predict(fruit()).iloc[:, 1:] for m in (there, here)), atol=1e-12)
    train(tmp_path / "moved", settings(5), resume=True)
    train(tmp_path / "stayed", settings(5))
    for name, matrix in matrices(tmp_path / "stayed").items():
        np.testing.assert_allclose(matrices(tmp_path / "moved")[name], matrix, atol=1e-12)


def test_a_loss_that_turns_nan_keeps_the_last_good_checkpoint(tmp_path):
    amounts = {"target": "price"}
    train(tmp_path, config(data=amounts, optimizer={"type": "sgd"}))
    before = matrices(tmp_path)
    with pytest.raises(dmlrt.DMLError, match=r"became (NaN|infinite) in epoch 3"):
        train(
            tmp_path,
            config(data=amounts, optimizer={"type": "sgd", "lr": 1e90}, epochs=5),
            resume=True,
        )
    assert same_bits(matrices(tmp_path), before)
    assert "Diverged" in (tmp_path / "report.html").read_text("utf-8")
    assert (
        len(train(tmp_path, config(data=amounts, optimizer="sgd", epochs=3), resume=True).history)
        == 3
    )


def test_weights_that_overflow_without_validation_still_get_a_report(tmp_path):
    keys = {"batch_size": 100, "optimizer": {"type": "sgd", "lr": 1e200}}
    with pytest.raises(dmlrt.DMLError, match="in epoch 2"):
        train(tmp_path, config(data={"target": "price", "validation": 0}, **keys))
    assert "no usable predictions" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("settings", "data", "wishes", "says"),
    [
        (None, None, {}, "already holds a run"),
        (config(LAYERS, epochs=0), None, {"overwrite": True}, "train.epochs must be"),
        (config(), None, {"resume": True}, "another model: it has 2 layers, and the run has 4"),
        (
            config([{"type": "dense", "units": 9}, *LAYERS[1:]]),
            None,
            {"resume": True},
            "is 9, and was 8",
        ),
        (config(LAYERS, seed=5), None, {"resume": True}, "train.seed is 5"),
        (config(LAYERS, optimizer="sgd"), None, {"resume": True}, "optimizer.type is 'sgd'"),
        (config(LAYERS, {"drop": ["age"]}), None, {"resume": True}, "other data"),
        (config(LAYERS, {"scale": "range"}), None, {"resume": True}, "other data"),
        (None, fruit()[::-1], {"resume": True}, "other data"),
        (None, fruit().replace(8.37, 8.38), {"resume": True}, "other data"),
    ],
)
def test_a_refusal_leaves_the_run_as_it_is(run, settings, data, wishes, says):
    before = contents(run)
    with pytest.raises(dmlrt.DMLError, match=says):
        train(run, settings, data, **wishes)
    assert contents(run) == before


def test_a_run_is_not_resumed_to_fewer_epochs_than_it_has(run):
    with pytest.raises(dmlrt.DMLError, match="with 1 epoch: the run has done 2"):
        train(run, config(LAYERS, epochs=1), resume=True)


def test_a_full_disk_leaves_a_run_that_resumes(finished, tmp_path, monkeypatch):
    write_bytes, written = Path.write_bytes, []

    def until_full(path, content):
        written.append(path)
        if len(written) > 5:
            write_bytes(path, content[:9])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, content)

    with monkeypatch.context() as patch, pytest.raises(dmlrt.DMLError, match="No space left"):
        patch.setattr(Path, "write_bytes", until_full)
        train(tmp_path)
    train(tmp_path, resume=True)
    assert same_bits(matrices(tmp_path), matrices(finished))


def test_the_same_cells_may_come_from_another_file(run, tmp_path):
    fruit().to_csv(tmp_path / "fruit.csv", sep=";", index=False)
    model = train(run, config(LAYERS, epochs=3), tmp_path / "fruit.csv", resume=True)
    assert model.history[:2] == dmlrt.load_model(run).history[:2] and len(model.history) == 3


def test_overwriting_touches_only_a_runs_own_files(run, tmp_path):
    (run / "notes.txt").write_text("mine")
    assert len(train(run, config(epochs=1), overwrite=True).history) == 1
    assert (run / "notes.txt").read_text() == "mine"
    (tmp_path / "run.json").write_text('{"of": "another program"}')
    with pytest.raises(dmlrt.DMLError, match=r"holds no run, but has a file run\.json"):
        train(tmp_path, overwrite=True)


def test_one_folder_takes_one_training_at_a_time(run, tmp_path):
    for folder in (run, tmp_path / "new"):
        with RunFolder(folder).locked(), pytest.raises(dmlrt.DMLError, match="another training"):
            train(folder, resume=True)
        train(folder, resume=True)


@pytest.mark.parametrize(
    ("name", "damage", "says"),
    [
        ("checkpoints/best.safetensors", lambda b: b[:-9], "is damaged"),
        (
            "checkpoints/best.safetensors",
            lambda b: b[:-1] + bytes([b[-1] ^ 1]),
            "checksum is wrong",
        ),
        (
            "checkpoints/best.safetensors",
            lambda b: b.replace(b'format\\": 1', b'format\\": 2'),
            "upgrade",
        ),
        ("run.json", lambda b: b[:-9], "is damaged"),
        ("run.json", lambda b: b.replace(b'"format": 1', b'"format": 2'), "upgrade dmlrt"),
        ("run.json", lambda b: b.replace(b'"units": 8', b'"units": 9'), "was edited"),
    ],
)
def test_damage_is_noticed(run, name, damage, says):
    (run / name).write_bytes(damage((run / name).read_bytes()))
    with pytest.raises(dmlrt.DMLError, match=says):
        dmlrt.load_model(run)


def as_another_release_wrote_it(run, change):
    facts = json.loads((run / "run.json").read_text())
    del facts["sha256"]
    change(facts)
    facts["sha256"] = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
    (run / "run.json").write_text(json.dumps(facts))


@pytest.mark.parametrize(
    "change",
    [
        lambda facts: facts.update(more=1),
        lambda facts: facts["config"]["train"].update(more=1),
        lambda facts: facts["config"]["model"]["layers"][1].pop("epsilon"),
    ],
    ids=["a later field", "a later key", "a key that did not exist yet"],
)
def test_a_run_of_another_release_predicts_the_same(run, change):
    expected = dmlrt.load_model(run).predict(fruit())
    as_another_release_wrote_it(run, change)
    pd.testing.assert_frame_equal(dmlrt.load_model(run).predict(fruit()), expected)


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda facts: facts["config"]["model"]["layers"][2].update(type="new"), "upgrade dmlrt"),
        (lambda facts: facts["config"]["model"]["layers"][0].update(bias=False), "upgrade dmlrt"),
        (lambda facts: facts.update(run="0" * 16), "belongs to another run"),
    ],
)
def test_a_run_that_cannot_be_understood_is_refused(run, change, says):
    as_another_release_wrote_it(run, change)
    with pytest.raises(dmlrt.DMLError, match=says):
        dmlrt.load_model(run)


class TestTheFirstFormat:
    """format_1/ was written by the first release, from made-up data. It is never written anew."""

    def test_it_predicts_as_it_did(self):
        expected = pd.read_csv(KEPT / "predictions.csv")
        found = pd.DataFrame(dmlrt.load_model(KEPT / "run").predict(KEPT / "fruit.csv"))
        assert json.loads((KEPT / "run" / "run.json").read_text())["format"] == 1
        assert list(found["prediction"]) == list(expected["prediction"])
        np.testing.assert_allclose(found.iloc[:, 1:], expected.iloc[:, 1:], atol=1e-9)

    def test_it_resumes_and_its_script_runs(self, tmp_path, capsys):
        run = shutil.copytree(KEPT / "run", tmp_path / "run")
        assert main([str(run / "train.dml"), "-nvargs", f"folder={run}"]) == 0
        before = dmlrt.load_model(run).history
        assert "epoch 8: loss" in capsys.readouterr().out
        changes = [f"data.path={KEPT / 'fruit.csv'}", "train.epochs=9", "optimize=false"]
        words = ["train", str(run / "config.toml"), "--out", str(run), "--resume"]
        assert main([*words, *(f"--set={each}" for each in changes)]) == 0
        after = dmlrt.load_model(run).history
        assert after[:-1] == before and after[-1]["loss"] < before[0]["loss"]

    @pytest.mark.parametrize("name", ["images", "tokens"])
    def test_the_other_layers_mean_what_they_did(self, name):
        found = pd.DataFrame(dmlrt.load_model(KEPT / name).predict(KEPT / name / "rows.csv"))
        np.testing.assert_allclose(found, pd.read_csv(KEPT / name / "predictions.csv"), atol=1e-9)
