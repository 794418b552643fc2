"""`paramserv`, and a training config with `workers`, on a cluster."""

import numpy as np
import pytest

import dmlrt
from dmlrt.runtime.cluster import crew, hosting
from support import training
from support.clusters import on_cluster
from support.parameter_server import FUNCTIONS, SCHEDULES, X, Y, by_hand, call, trained


@pytest.fixture(autouse=True)
def all_is_sent(monkeypatch):
    monkeypatch.setattr(crew, "SECONDS_WORTH_SENDING", 0)


@pytest.mark.parametrize("options", SCHEDULES[::4], ids=str)
@pytest.mark.parametrize("partition_above", [0, "1TB"])
def test_paramserv_gives_the_same_model(client, options, partition_above):
    found = trained(on_cluster(client, partition_above), **options)
    np.testing.assert_allclose(found, by_hand(**options), rtol=1e-12)


def test_each_worker_gets_its_own_rows_once(client):
    rows = np.ones((2000, 100))
    script = FUNCTIONS + call(k=2, utype="BSP", freq="BATCH", batchsize=400)
    with dmlrt.Runtime(on_cluster(client, "1TB")) as runtime:
        runtime.run(script, {"X": rows, "y": rows[:, :1]})
        moved = runtime._engine.cluster.traffic()
    assert rows.nbytes < moved["sent"] < 1.2 * rows.nbytes
    assert moved["between"] < 0.1 * rows.nbytes


def test_quick_rounds_move_to_the_driver(client, monkeypatch):
    monkeypatch.setattr(crew, "SECONDS_WORTH_SENDING", 1000)
    script = FUNCTIONS + call(**SCHEDULES[0]) + 'W = as.matrix(model["W"])'
    with dmlrt.Runtime(on_cluster(client, "1TB")) as runtime:
        W = runtime.run(script, {"X": X, "y": Y}, ["W"])["W"]
        tasks = runtime._engine.cluster.traffic()["tasks"]
    np.testing.assert_allclose(W, by_hand(**SCHEDULES[0]), rtol=1e-12)
    assert tasks == 3 + 2  # one round, and the script for each worker


def test_a_failure_of_a_worker_reads_as_on_one_machine(client):
    script = """failing = function(matrix[double] features) return (list[unknown] L) {
          L = list(features[3, ])
        }
        X = matrix(1, 5, 2); y = matrix(1, 5, 1)
        """ + call(upd="failing", k=2)
    reports = []
    for config in (None, on_cluster(client, "1TB")):
        with pytest.raises(dmlrt.DMLError, match=r"in failing\(\), called from") as caught:
            dmlrt.run(FUNCTIONS + script, config=config)
        reports.append(str(caught.value))
    assert reports[0] == reports[1]


def test_a_config_trains_and_resumes(client, tmp_path):
    table, runtime = training.fruit(60), {"dask": {"address": client.scheduler.address}}
    hosting._programs.clear()
    dmlrt.train(training.config(), table, out=tmp_path / "alone", progress=False)
    for epochs in (1, 2):
        config = training.config(runtime=runtime, workers=2, epochs=epochs)
        model = dmlrt.train(config, table, out=tmp_path / "shared", resume=True, progress=False)
    assert len(hosting._programs) == 2
    alone, shared = (training.matrices(tmp_path / name) for name in ("alone", "shared"))
    for name, matrix in alone.items():
        np.testing.assert_allclose(shared[name], matrix, rtol=1e-8, atol=1e-12)
    assert len(model.predict(table)) == 60
