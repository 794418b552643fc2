"""A parfor on a cluster does what it does on one machine."""

import contextlib
import itertools
import os
import signal
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse

import dmlrt
from dmlrt.lang.errors import Source
from dmlrt.runtime.cluster import crew, hosting, parfor
from dmlrt.workspace import Workspace
from support.clusters import on_cluster

NEVER_CUT = "1TB"
ENDLESS = "R = matrix(0, 4, 1)\nparfor (i in 1:4) {\n while (time() > 0) {}\n R[i, 1] = i\n}"


@pytest.fixture(autouse=True)
def every_loop_is_sent(monkeypatch):
    monkeypatch.setattr(crew, "SECONDS_WORTH_SENDING", 0)


@pytest.fixture
def jobs(monkeypatch):
    """The session of each job that a worker takes."""
    begin, sessions = hosting._GuestSession.__init__, []
    monkeypatch.setattr(
        hosting._GuestSession, "__init__", lambda *given: sessions.append(given[0]) or begin(*given)
    )
    return sessions


@pytest.fixture(scope="module")
def runtime(client):
    with dmlrt.Runtime(on_cluster(client, NEVER_CUT)) as runtime:
        yield runtime


def transcript(runtime, script, inputs=None, **more):
    """What the script prints, and then its error."""
    lines = []
    with dmlrt.Control(on_print=lines.append):
        try:
            runtime.run(script, inputs, **more)
        except dmlrt.DMLError as error:
            lines.append(str(error))
    return lines


@contextlib.contextmanager
def traffic(runtime):
    counts, cluster = {}, runtime._engine.cluster
    before = cluster.traffic()
    yield counts
    counts.update({key: value - before[key] for key, value in cluster.traffic().items()})


SCRIPTS = {
    "cells and prints": """R = matrix(7, 9, 3)
        parfor (i in seq(9, 1, -2)) { print("row " + i); R[i, 2:3] = matrix(i, 1, 2) }
        print(toString(R) + i)""",
    "zeros and NaN": """R = matrix(NaN, 6, 2); R[, 2] = seq(1, 6)
        parfor (i in 1:5) R[i, ] = matrix("0 NaN", 1, 2)
        print(toString(R))""",
    "most of a matrix in one run": """R = matrix(1, 2, 9)
        parfor (i in 1:2) if (i == 2) R[i, 1] = 5 else R[i, ] = t(seq(2, 10))
        parfor (i in 1:2, check=0) if (i == 1) R[2, 1] = 0 else R[, 2:9] = matrix(3, 2, 8)
        print(toString(R))""",
    "sparse": """R = rand(rows=300, cols=300, sparsity=0.01, seed=1); S = R
        parfor (i in 1:6) { R[i, ] = S[i + 6, ] * i; R[i, 7] = NaN }
        print(sum(is.nan(R)) + " " + sum(R > 0.5) + " " + sum(R > 2))""",
    "sums": """A = matrix(1, 3, 3); B = matrix(0, 200, 200)
        parfor (i in 1:10) { A += matrix(i, 3, 3); B[1 + i %% 2, 1] += i }
        print(sum(A) + " " + sum(B * seq(1, 200)))""",
    "nested": """R = matrix(0, 3, 4)
        parfor (i in 1:3) parfor (j in 1:4) { print(i + "," + j); R[i, j] = i * j }
        print(toString(R))""",
    "lists and frames": """L = list(a=1, b=2, c=3, d=4); F = as.frame(seq(11, 14))
        given = list(X=matrix(2, 100, 100), text="t")
        parfor (i in 1:3) L[i] = list(as.scalar(F[i, 1]) + sum(as.matrix(given["X"])))
        print(as.scalar(L["b"]) + " " + as.scalar(L["c"]) + " " + as.scalar(L["d"]))""",
    "recursion and eval": """
        f = function(int n) return (int r) { r = 1; if (n > 1) r = n * f(n - 1) }
        g = function(int n) return (matrix[double] R) {
          R = matrix(0, n, 1)
          parfor (i in 1:n) R[i, 1] = f(i) + as.scalar(eval(ifelse(i > 2, "f", "abs"), i))
        }
        print(toString(g(4)) + toString(eval(ifelse(time() > 0, "g", "f"), 3)))""",
    "seeded rand": """R = matrix(0, 4, 3)
        parfor (i in 1:4) R[i, ] = rand(rows=1, cols=3, seed=i)
        print(toString(R))""",
    "a gradient": """R = matrix(0, 3, 2); W = matrix(2, 1, 2)
        parfor (i in 1:3) { loss = sum(W ^ i); R[i, ] = grad(loss, W) }
        print(toString(R))""",
    "a failure deep in calls": """inner = function(int i) return (double r) {
          r = 0; if (i > 4) r = inner(i - 1) else if (i == 4) stop("four")
        }
        small = function(int i) return (double r) { r = inner(i + 1) }
        outer = function() return (matrix[double] R) {
          R = matrix(0, 6, 1)
          parfor (i in 1:6) { print("at " + i); R[i, 1] = small(2 * i) }
        }
        print(sum(outer()))""",
    "a failure with operands": """X = matrix(1, 3, 3); R = matrix(0, 5, 1)
        parfor (i in 1:5) { print(i); R[i, 1] = sum(X[i, ]) }
        print(sum(R))""",
}


@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
def test_as_on_one_machine(runtime, jobs, script):
    with dmlrt.Runtime(dmlrt.Config.from_dict({"threads": 1})) as alone:
        expected = transcript(alone, script)
    assert transcript(runtime, script) == expected
    assert len(jobs) > 1


@pytest.mark.parametrize("name", ["cells and prints", "sparse", "sums", "lists and frames"])
def test_with_every_matrix_partitioned(client, runtime, jobs, name):
    script = SCRIPTS[name].replace("matrix(7, 9, 3)", "rand(rows=9, cols=3, seed=1)")
    with dmlrt.Runtime(on_cluster(client)) as cutting:
        found = transcript(cutting, script)
    assert jobs
    assert found == transcript(runtime, script)


ROW_SUMS = "R = matrix(0, 4, 1); T = t(X)\nparfor (i in 1:4) R[i, 1] = sum(X[i, ]) + sum(T[, i])"


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_partitioned_inputs_do_not_pass_through_the_driver(client, jobs, form):
    X = np.random.default_rng(0).random((400, 400))
    X[X > 0.08] = 0
    with dmlrt.Runtime(on_cluster(client, 1000)) as cutting, traffic(cutting) as moved:
        R = cutting.run(ROW_SUMS, {"X": form(X)}, ["R"])["R"]
    np.testing.assert_allclose(R.ravel(), 2 * X[:4].sum(axis=1))
    assert len(jobs) == 4
    assert moved["fetched"] < 20_000


def test_a_loop_over_what_no_worker_can_hold_stays_on_the_driver(client, jobs, monkeypatch):
    X = np.arange(4000.0).reshape(40, 100)
    with dmlrt.Runtime(on_cluster(client, 1000)) as cutting:
        monkeypatch.setattr(cutting._engine.cluster, "refresh", lambda: None)
        cutting._engine.cluster.least_memory = 2 * X.nbytes
        R = cutting.run(ROW_SUMS, {"X": X}, ["R"])["R"]
    np.testing.assert_allclose(R.ravel(), 2 * X[:4].sum(axis=1))
    assert not jobs


def test_inputs_go_once_and_only_changed_cells_come_back(runtime):
    X = np.ones((500, 500))
    script = """total = 0
        R = X + 1
        for (again in 1:3) {
          S = R
          parfor (i in 1:8) S[i, 1] = sum(X[i, ]) * again
          total = total + sum(S[1:8, 1])
        }"""
    with traffic(runtime) as moved:
        assert runtime.run(script, {"X": X}, ["total"])["total"] == 8 * 6 * 500
    assert 2 * X.nbytes < moved["sent"] < 2.1 * X.nbytes
    assert moved["between"] < 2.1 * X.nbytes
    assert moved["fetched"] < 0.02 * X.nbytes


@pytest.mark.parametrize("call", ["sums(X, 2)", 'eval(ifelse(time() > 0, "sums", ""), X, 2)'])
@pytest.mark.parametrize("change", ["X[1, 1] = 10 * again", "X = X * 2 + again"])
def test_an_input_that_has_changed_is_sent_again(runtime, call, change):
    script = f"""sums = function(matrix[double] X, int n) return (matrix[double] R) {{
          R = matrix(0, n, 1)
          if (n > 2) R = sums(X, n - 1)
          else parfor (i in 1:n) R[i, 1] = sum(X[i, ])
        }}
        X = matrix(1, 100, 100)
        for (again in 1:3) {{
          {change}
          print(sum({call}))
        }}"""
    with dmlrt.Runtime() as alone:
        assert transcript(runtime, script) == transcript(alone, script)


def test_unseeded_numbers_differ_by_iteration_and_repeat_with_the_setting(client):
    script = "R = matrix(0, 16, 1)\nparfor (i in 1:16) R[i, 1] = rand(rows=1, cols=1)"
    first, again, other = (
        dmlrt.run(script, None, ["R"], config=on_cluster(client, NEVER_CUT, seed=seed))["R"]
        for seed in (1, 1, 2)
    )
    assert len(np.unique([first, other])) == 32
    assert np.array_equal(first, again)


def test_workers_need_no_file(runtime, tmp_path, monkeypatch, jobs):
    monkeypatch.chdir(tmp_path)
    for name, factor in (("sourced", 2), ("late", 3)):
        text = f"times = function(double x) return (double y) {{ y = {factor} * x }}"
        (tmp_path / f"{name}.dml").write_text(text)
    script = """source("sourced.dml") as own
        R = matrix(0, 4, 1)
        parfor (i in 1:4) R[i, 1] = own::times($n) + sum(eval(name + ".dml::times", i))
        print(sum(R))"""
    assert transcript(runtime, script, {"name": "late"}, args={"n": 5}) == ["70.0"]
    assert not any("_library" in vars(job.engine.files) for job in jobs)
    [error] = transcript(runtime, script, {"name": "missing"}, args={"n": 5})
    assert "cannot find the file missing.dml" in error and ":3:" in error


@pytest.mark.parametrize("is_shared", [True, False])
def test_files_are_those_of_the_driver(runtime, tmp_path, monkeypatch, capsys, is_shared):
    monkeypatch.chdir(tmp_path)
    if not is_shared:
        names = {threading.main_thread(): "driver"}
        monkeypatch.setattr("socket.gethostname", lambda: names.get(threading.current_thread(), ""))
    script = """parfor (i in 1:6) {
          print(i)
          if (i > 2) write(matrix(i, 1, 1), i + ".csv", format="csv")
        }"""
    assert transcript(runtime, script) == list("123456")
    assert [float((tmp_path / f"{i}.csv").read_text()) for i in range(3, 7)] == [3, 4, 5, 6]
    assert ("runs on the driver: it uses files" in capsys.readouterr().err) != is_shared


def test_a_notebook_sends_the_latest_functions_of_its_earlier_pieces(runtime, jobs, capsys):
    workspace = Workspace(runtime._engine)
    pieces = [
        "f = function(int i) return (int r) { r = i }",
        "g = function(int n) return (int r) { r = 0; parfor (i in 1:n) print(f(i)) }",
        "f = function(int i) return (int r) { r = 10 * i }",
        'r = g(2); r = eval(ifelse(time() > 0, "g", "f"), 2)',
    ]
    for number, text in enumerate(pieces):
        workspace.run(Source(f"<{number}>", text))
    assert capsys.readouterr() == ("10\n20\n" * 2, "")
    assert len(jobs) == 4


def test_a_loop_that_a_worker_compiles_otherwise_runs_on_the_driver(runtime, monkeypatch, capsys):
    monkeypatch.setattr(parfor, "fingerprint", lambda _: threading.get_ident())
    assert transcript(runtime, "parfor (i in 1:3) print(i)") == list("123")
    assert "compiled it in another way" in capsys.readouterr().err


def test_a_loop_that_proves_quick_stays_on_the_driver(runtime, jobs, monkeypatch):
    monkeypatch.setattr(crew, "SECONDS_WORTH_SENDING", 1000)
    script = "R = matrix(0, 4, 1)\nfor (k in 1:20) parfor (i in 1:4) R[i, 1] += k\nprint(sum(R))"
    assert transcript(runtime, script) == ["840.0"]
    assert len(jobs) == 4


def test_the_rest_of_a_loop_that_turns_slow_is_sent(runtime, jobs, monkeypatch):
    monkeypatch.setattr(crew, "SECONDS_WORTH_SENDING", 1000)
    script = runtime.prepare("parfor (i in 1:4) print(i)")
    script()
    clock = itertools.count(step=1000)
    monkeypatch.setattr(parfor, "time", SimpleNamespace(perf_counter=clock.__next__))
    with dmlrt.Control(on_print=(lines := []).append):
        script()
    assert lines == list("1234")
    assert len(jobs) == 4 + 3


def test_a_time_limit_ends_the_jobs_too(runtime):
    with pytest.raises(dmlrt.Cancelled) as caught, dmlrt.Control(time_limit=0.3):
        runtime.run(ENDLESS, outputs=["R"])
    assert caught.value.line == 2
    with dmlrt.Control(time_limit=30):
        assert transcript(runtime, "parfor (i in 1:4) print(i)") == list("1234")


def test_ctrl_c_ends_the_jobs_too(runtime, jobs):
    def interrupt():
        while len(jobs) < 2:
            time.sleep(0.01)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        runtime.run(ENDLESS, outputs=["R"])
    with dmlrt.Control(time_limit=30):
        assert transcript(runtime, "parfor (i in 1:4) print(i)") == list("1234")


def test_workers_use_their_gpu(client, fake, jobs, monkeypatch):
    monkeypatch.setattr(hosting, "_programs", type(hosting._programs)())
    script = """R = matrix(0, 4, 3); A = matrix(0, 3, 3); X = rand(rows=4, cols=3, seed=1)
        parfor (i in 1:4) { R[i, ] = X[i, ] * 2; A += t(X[i, ]) %*% X[i, ] }
        print(toString(R) + toString(A))"""
    config = on_cluster(client, NEVER_CUT, **{"device": "gpu", "gpu.force": True})
    try:
        with dmlrt.Runtime(config) as on_gpu, dmlrt.Runtime() as alone:
            assert transcript(on_gpu, script) == transcript(alone, script)
        assert [job.engine.gpu is not None for job in jobs] == [True] * 4
    finally:
        for job in jobs:
            job.engine.close()
        hosting._engine_for.cache_clear()


def test_a_killed_worker_changes_nothing():
    script = """X = rand(rows=200, cols=200, seed=1); R = matrix(0, 8, 1)
        parfor (i in 1:8) {
          until = time() + 5e7
          while (time() < until) {}
          R[i, 1] = sum(X[i, ])
          print(i)
        }
        print(max(abs(R - rowSums(X[1:8, ]))) < 1e-9)"""
    lines = []
    with dmlrt.Runtime(dmlrt.Config.from_dict({"exec": "dask", "dask.workers": 2})) as runtime:
        victim, _ = runtime._engine.cluster.client.run(os.getpid).values()

        def kill_at_first(line):
            if not lines:
                os.kill(victim, signal.SIGKILL)
            lines.append(line)

        with dmlrt.Control(on_print=kill_at_first):
            runtime.run(script)
    assert lines == [*"12345678", "TRUE"]
