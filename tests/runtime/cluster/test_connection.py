"""Starting, joining and losing a cluster, and what it keeps."""

import gc
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import dask
import distributed
import numpy as np
import psutil
import pytest

import dmlrt
from dmlrt.runtime.cluster import checkpoints, connection, worker
from support.clusters import on_cluster, small_cluster

X = np.random.default_rng(0).normal(size=(40, 3))
LOOP = """
X = rand(rows=300, cols=4, seed=1); score = X[, 1]
for (i in 1:$rounds) {
  score = score / 2 + X %*% t(colMeans(X * score))
  print(i)
}
R = sum(score)
"""


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def run_loop(config, rounds, on_print=lambda line: None):
    with dmlrt.Control(on_print=on_print):
        return dmlrt.run(LOOP, outputs=["R"], args={"rounds": rounds}, config=config)["R"]


def test_a_local_cluster_outlives_a_worker_but_not_its_driver(tmp_path):
    """The driver is a plain script, with no guard around its code."""
    (tmp_path / "driver.py").write_text(f"""
import sys, dmlrt
settings = {{"exec": "dask", "dask": {{"workers": 2, "partition_above": 0}}}}
def halfway(line):
    if line == "2":
        print("halfway", flush=True)
        sys.stdin.readline()
runtime = dmlrt.Runtime(dmlrt.Config.from_dict(settings))
with dmlrt.Control(on_print=halfway):
    print(runtime.run({LOOP!r}, outputs=["R"], args={{"rounds": 4}})["R"], flush=True)
sys.stdin.readline()
""")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with psutil.Popen([sys.executable, tmp_path / "driver.py"], env=environment, **pipes) as driver:
        try:
            assert driver.stdout.readline() == "halfway\n"
            started = driver.children(recursive=True)
            sockets = [each for process in started for each in process.net_connections()]
            assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
            next(each for each in started if "spawn_main" in " ".join(each.cmdline())).kill()
            print(file=driver.stdin, flush=True)
            assert float(driver.stdout.readline()) == pytest.approx(run_loop(None, 4), 1e-12)
            started = driver.children(recursive=True)
        finally:
            driver.send_signal(signal.SIGKILL)
    eventually(lambda: not any(map(is_alive, started)))
    assert not list(tmp_path.glob("dmlrt-cluster-*"))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("in_folder", [False, True])
def test_a_long_loop_is_forgotten_and_still_survives_a_worker(tmp_path, monkeypatch, in_folder):
    monkeypatch.setattr(checkpoints, "LONGEST_CHAIN", 4)
    settings = {"dask.checkpoint_folder": tmp_path} if in_folder else {}
    with small_cluster() as client:
        scheduler, known = client.cluster.scheduler, []

        def watch(line):
            known.append(len(scheduler.tasks))
            assert len(os.listdir(tmp_path)) <= 2 * in_folder
            if line == "13":
                client.sync(client.cluster.workers[0].close)

        found = run_loop(on_cluster(client, 100, **settings), 16, watch)
        assert found == pytest.approx(run_loop(None, 16), 1e-12)
        assert min(known[8:13]) < 27  # else each round would leave three tasks
        assert sum(len(span.groups) for span in scheduler.extensions["spans"].spans.values()) < 16
        eventually(lambda: not scheduler.tasks)
    assert not os.listdir(tmp_path)


def test_a_folder_for_checkpoints_that_cannot_be_made(client, monkeypatch, tmp_path):
    monkeypatch.setattr(checkpoints, "LONGEST_CHAIN", 1)
    (file := tmp_path / "file").touch()
    with pytest.raises(dmlrt.DMLError, match=r"(?s)cannot save .*file: .*dask\.checkpoint_folder"):
        run_loop(on_cluster(client, 100, **{"dask.checkpoint_folder": file}), 2)


def test_blocks_are_released_at_their_last_use(client, monkeypatch):
    monkeypatch.setattr(connection, "_SECONDS_BETWEEN_CHECKS", 0.001)
    script = "A = rand(rows=1000, cols=100)\nprint(sum(A))\nB = rand(rows=9, cols=1)\nprint(sum(B))"
    tasks, largest = client.cluster.scheduler.tasks, []

    def watch(line):
        eventually(lambda: all(task.nbytes < 1000 for task in list(tasks.values())))
        largest.append(line)

    gc.disable()
    try:
        with dmlrt.Control(on_print=watch):
            dmlrt.run(script, config=on_cluster(client))
    finally:
        gc.enable()
    assert len(largest) == 2


def test_the_bytes_of_a_round_do_not_grow_with_the_rows(client):
    script = """
    X = rand(rows=$rows, cols=20, seed=1); y = rand(rows=$rows, cols=1, seed=2); w = X[1, ]
    for (i in 1:3) { w = w - 1e-9 * t(t(X) %*% (X %*% t(w) - y)); print(sum(w)) }
    """
    moved = []
    for rows in (2000, 40000):
        with dmlrt.Runtime(on_cluster(client, 100_000)) as runtime:
            totals, cluster = [], runtime._engine.cluster

            def watch(line, totals=totals, cluster=cluster):
                totals.append(sum(cluster.traffic()[way] for way in ("sent", "fetched", "between")))

            with dmlrt.Control(on_print=watch):
                runtime.run(script, args={"rows": rows})
        moved.append(totals[2] - totals[1])
    assert 0 < moved[1] < 2 * moved[0] < 8000


def test_a_lent_client_stays_open_and_an_own_one_closes(client):
    dmlrt.run("print(sum(X))", {"X": X}, config=on_cluster(client))
    with dmlrt.Runtime(on_cluster(client.scheduler.address)) as runtime:
        own = runtime._engine.cluster.client
    assert (client.status, own.status) == ("running", "closed")


@pytest.mark.parametrize("listens", [False, True])
def test_an_unreachable_scheduler(monkeypatch, listens):
    monkeypatch.setattr(connection, "_SECONDS_TO_CONNECT", 0.3)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        if listens:
            reserved.listen()
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        # Dask tries again until the time is up, so its last try may end either way.
        reason = "(nothing answers there|Connection refused)"
        with pytest.raises(dmlrt.DMLError, match=f"Dask scheduler at {address}: {reason}"):
            dmlrt.Runtime(on_cluster(address))


def test_a_scheduler_that_goes_away():
    with small_cluster() as client:
        config = on_cluster(client.scheduler.address)
        with pytest.raises(dmlrt.DMLError, match="scheduler is lost") as caught:
            run_loop(config, 3, lambda line: client.cluster.close())
    assert caught.value.line == 4


def test_workers_of_another_version(client, monkeypatch):
    with dmlrt.Runtime(on_cluster(client)) as runtime:
        ours = runtime._engine.cluster.terms
        monkeypatch.setattr(connection.Cluster, "terms", ours._replace(version="0.0"))
        with pytest.raises(dmlrt.DMLError, match=r"the worker .* has dmlrt .* this is dmlrt 0\.0"):
            runtime.run("print(sum(rand(rows=9, cols=1)))")
    monkeypatch.setattr(connection, "version", lambda: "0.0")
    with pytest.raises(dmlrt.DMLError, match=f"the worker .* has dmlrt {worker.version()}"):
        dmlrt.Runtime(on_cluster(client))


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, connection.__name__)
    with pytest.raises(dmlrt.DMLError, match=r"dmlrt\[dask\]"):
        dmlrt.Runtime(dmlrt.Config.from_dict({"exec": "dask"}))


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls_as_the_manual_sets_it_up(tmp_path):
    key, certificate = str(tmp_path / "key.pem"), str(tmp_path / "cluster.pem")
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=dask".split()  # noqa: SIM905
    subprocess.run([*make, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    pair = {"key": key, "cert": certificate}
    tls = {"ca-file": certificate, "scheduler": pair, "worker": pair, "client": pair}
    secured = {f"distributed.comm.tls.{name}": value for name, value in tls.items()}
    with dask.config.set(secured | {"distributed.comm.require-encryption": True}):
        security = distributed.Security()
    with small_cluster(protocol="tls://", security=security) as client:
        config = on_cluster(client.scheduler.address)
        with pytest.raises(dmlrt.DMLError, match="cannot reach"):
            dmlrt.Runtime(config)
        with dask.config.set(secured):
            assert dmlrt.run("s = sum(X)", {"X": X}, ["s"], config=config)["s"] == pytest.approx(
                X.sum()
            )
