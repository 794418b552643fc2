"""`paramserv` on threads. The conformance cases hold what SystemDS itself gives."""

import numpy as np
import pytest

import dmlrt
from support.dml import failure, printed
from support.parameter_server import FUNCTIONS, SCHEDULES, by_hand, call, rows_seen, trained


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("options", SCHEDULES, ids=str)
def test_the_model_is_that_of_the_schedule(options, threads):
    config = dmlrt.Config.from_dict({"threads": threads})
    np.testing.assert_allclose(trained(config, **options), by_hand(**options), rtol=1e-12)


def test_on_the_gpu_also_in_a_hot_loop(any_gpu):
    config = dmlrt.Config.from_dict({"device": "gpu", "gpu.force": True})
    options = {"utype": "BSP", "freq": "BATCH", "scheme": "DISJOINT_ROUND_ROBIN", "k": 2}
    options |= {"batchsize": 9, "epochs": 1}
    np.testing.assert_allclose(trained(config, 18, **options), by_hand(**options), rtol=1e-10)


@pytest.mark.parametrize(
    ("scheme", "k", "expected"),
    [
        ("DISJOINT_CONTIGUOUS", 3, [[1, 2, 3], [4, 5, 6], [7]]),
        ("DISJOINT_CONTIGUOUS", 5, [[1, 2], [3, 4], [5, 6], [7]]),
        ("DISJOINT_ROUND_ROBIN", 3, [[1, 4, 7], [2, 5], [3, 6]]),
        ("DISJOINT_ROUND_ROBIN", 9, [[row] for row in range(1, 8)]),
    ],
)
def test_rows_are_dealt_out(scheme, k, expected):
    assert rows_seen(7, scheme=scheme, k=k) == expected


def test_random_schemes_shuffle_by_their_seed():
    everything = list(range(1, 21))
    parts = rows_seen(20, scheme="DISJOINT_RANDOM", k=3, seed=1)
    assert list(map(len, parts)) == [7, 7, 6]
    assert sorted(np.concatenate(parts)) == everything != list(np.concatenate(parts))
    assert parts == rows_seen(20, scheme="DISJOINT_RANDOM", k=3, seed=1)
    assert parts != rows_seen(20, scheme="DISJOINT_RANDOM", k=3, seed=2)
    first, second = rows_seen(20, scheme="OVERLAP_RESHUFFLE", k=2)
    assert sorted(first) == sorted(second) == everything and first != second


@pytest.mark.parametrize(("freq", "times"), [("BATCH", 2), ("EPOCH", 2), ("NBATCHES", 6)])
def test_validation_follows_each_epoch_or_each_group_of_batches(freq, times):
    script = """judge = function(matrix[double] val_labels, list[unknown] model)
        return (double loss, double accuracy) { print(sum(val_labels)); loss = 0; accuracy = 0 }
        X = matrix(1, 6, 2); y = matrix(1, 6, 1)
        """ + call(freq=freq, k=2, batchsize=1, val="judge", val_features="X", val_labels="y")
    assert printed(FUNCTIONS + script).split() == ["6.0"] * times


def test_functions_of_a_sourced_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.dml").write_text(FUNCTIONS)
    script = 'source("model.dml") as own\nX = matrix(1, 4, 2); y = matrix(1, 4, 1)\n'
    script += call(upd="./model.dml::slope", agg="own::descend", k=1, epochs=1)
    assert printed(script + 'print(sum(as.matrix(model["W"])))') == "0.2"


ODD = """
scalar = function(matrix[double] features) return (double d) { d = 1 }
needy = function(list[unknown] model, double rate) return (list[unknown] L) { L = model }
uneven = function(matrix[double] features) return (list[unknown] L) { L = list(features) }
text = function(matrix[double] features) return (list[unknown] L) { L = list("a") }
failing = function(matrix[double] features) return (list[unknown] L) { L = list(features[9, ]) }
X = matrix(1, 5, 2); y = matrix(1, 5, 1); short = y[1:4, ]
"""


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"freq": "BACH"}, "did you mean 'BATCH'?"),
        ({"utype": "SSP"}, "utype must be one of BSP, ASP, SBP"),
        ({"utype": "SBP"}, "does not support utype=SBP"),
        ({"utype": "ASP", "modelAvg": True}, "modelAvg needs synchronous updates"),
        ({"epochs": 0}, "epochs must be at least 1"),
        ({"k": -1}, "k must be at least 1"),
        ({"batch_size": 2}, "did you mean 'batchsize'?"),
        ({"labels": "short"}, "5 rows of features and 4 of labels"),
        ({"upd": "slopes"}, "did you mean 'slope'?"),
        ({"upd": "sum"}, "sum is a builtin"),
        ({"upd": "scalar"}, "scalar must return one list"),
        ({"agg": "needy"}, "nothing is passed for the parameter 'rate' of needy"),
        ({"upd": "uneven"}, "cannot add a 3x2 matrix and a 2x2 matrix"),
        ({"upd": "text"}, "holds a string"),
        ({"upd": "failing"}, "in failing(), called from <script>:18:9"),
    ],
)
def test_bad_calls(options, words):
    assert words in str(failure(FUNCTIONS + ODD + call(**{"utype": "BSP", "k": 2} | options)))
