"""Graphs in a server: many threads, other runtimes, interruptions, and too little memory."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dmlrt
from dmlrt.runtime.replay import capturing
from support.replay import assert_same, replay_at_once

SCORE = "Y = X %*% t(X) + k"
LOOP = "Y = X; for (i in 1:12) Y = X %*% Y / 9 + k"
X = np.arange(36.0).reshape(6, 6) / 36


@pytest.fixture(autouse=True)
def everything_is_replayed(monkeypatch):
    replay_at_once(monkeypatch)


def runtime_with(**settings):
    return dmlrt.Runtime(dmlrt.Config.from_dict({"device": "gpu", "gpu.force": True, **settings}))


def replays_of(runtime):
    return runtime._engine.gpu.memory.counts["replays"]


def assert_right(prepared, script, k):
    assert_same(prepared(X=X * k, k=k), dmlrt.run(script, {"X": X * k, "k": k}, ["Y"]))


@pytest.mark.parametrize("script", [SCORE, LOOP])
def test_threads_share_the_graphs_of_a_prepared_script(any_gpu, script):
    with runtime_with() as runtime, ThreadPoolExecutor(4) as pool:
        prepared = runtime.prepare(script, ["X", "k"], ["Y"])
        list(pool.map(lambda k: assert_right(prepared, script, k), np.linspace(0, 1, 24).tolist()))
        assert replays_of(runtime) >= 20


@pytest.mark.gpu
def test_runtimes_open_and_close_while_others_capture(real_gpu):
    script = f"{LOOP}; B = matrix(k, 600, 600); for (i in 1:6) Y = Y + mean(B %*% (B + i))"

    def serve(k):
        with runtime_with() as runtime:
            prepared = runtime.prepare(script, ["X", "k"], ["Y"])
            for _ in range(3):
                assert_right(prepared, script, k)
            return replays_of(runtime)

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(serve, np.linspace(0, 1, 40).tolist()))


def test_no_runtime_closes_while_another_captures(any_gpu, monkeypatch):
    other, run, is_closing = runtime_with(), capturing._Pass._run, []
    other.run("s = sum(X %*% X)", {"X": np.eye(600)}, ["s"])  # opens cuBLAS
    closer = threading.Thread(target=other.close)

    def run_and_close(*arguments):
        run(*arguments)
        if not is_closing:
            closer.start()
            closer.join(0.1)
            is_closing.append(closer.is_alive())

    monkeypatch.setattr(capturing._Pass, "_run", run_and_close)
    with runtime_with() as runtime:
        assert_right(runtime.prepare(LOOP, ["X", "k"], ["Y"]), LOOP, 0.5)
        closer.join()
    assert is_closing == [True]


def test_closing_waits_for_a_replayed_loop(any_gpu):
    with runtime_with() as runtime:
        closer = threading.Thread(target=runtime.close)
        script = "Y = X; for (i in 1:12) { Y = X %*% Y / 9 + k; if (i == 6) print(i) }"
        prepared = runtime.prepare(script, ["X", "k"], ["Y"])
        with dmlrt.Control(on_print=lambda _: (closer.start(), closer.join(0.05))):
            assert_right(prepared, LOOP, 0.5)
        closer.join()
        with pytest.raises(dmlrt.DMLError, match="closed"):
            prepared(X=X, k=0.5)


@pytest.mark.parametrize("script", [SCORE, LOOP])
def test_a_time_limit_ends_a_replayed_call_and_the_next_is_right(any_gpu, script):
    with runtime_with() as runtime:
        prepared = runtime.prepare(script, ["X", "k"], ["Y"])
        for _ in range(3):
            assert_right(prepared, script, 0.5)
        with dmlrt.Control(time_limit=0), pytest.raises(dmlrt.Cancelled) as caught:
            prepared(X=X, k=0.5)
        assert caught.value.timed_out
        before = replays_of(runtime)
        assert_right(prepared, script, 0.25)
        assert replays_of(runtime) > before


@pytest.mark.parametrize("ending", [KeyboardInterrupt, dmlrt.Cancelled])
@pytest.mark.parametrize("step", [0, 1, 2])
def test_a_run_that_ends_in_a_capture_leaves_nothing(any_gpu, monkeypatch, ending, step):
    steps, run, control = itertools.count(), capturing._Pass._run, dmlrt.Control()

    def run_and_end(*arguments):
        run(*arguments)
        if next(steps) == step:
            if ending is KeyboardInterrupt:
                raise ending
            control.cancel()

    monkeypatch.setattr(capturing._Pass, "_run", run_and_end)
    with runtime_with() as runtime:
        prepared = runtime.prepare(LOOP, ["X", "k"], ["Y"])
        with control, pytest.raises(ending):
            prepared(X=X, k=0.5)
        assert runtime.memory().live == 0
        assert_right(prepared, LOOP, 0.25)
        assert replays_of(runtime) > 5


def test_however_full_the_card_is_a_call_is_right_or_names_the_lack(fake):
    outcomes = set()
    with runtime_with() as runtime:
        for fake.capacity in range(512, 9 * 1024, 512):
            runtime.trim()
            try:
                before = replays_of(runtime)
                assert_right(runtime.prepare(LOOP, ["X", "k"], ["Y"]), LOOP, 0.5)
                outcomes.add("graphs" if replays_of(runtime) > before else "instructions")
            except dmlrt.DMLError as error:
                assert "out of GPU memory" in str(error)
                outcomes.add("error")
            assert runtime.memory().live == 0
    assert outcomes == {"error", "instructions", "graphs"}
