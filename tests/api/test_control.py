"""Time limits, cancelling, captured printing, and what a server counts on besides."""

import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dmlrt

ENDLESS = {
    "scalar": "x = 1.0; while (x > 0) x = x + 1",
    "text": 'x = 1; while (x > 0) x = as.integer("" + x)',
    "matrix": "X = matrix(1, 9, 9); while (sum(X) > 0) X = X + 1; x = sum(X)",
    "recursion": """f = function(int n) return (int r) {
        r = 1; if (n > 0) { a = f(n - 1); r = f(n - 1) } }
        x = f(99)""",
    "parfor": """x = matrix(1, 4, 1)
        parfor (i in 1:4) { k = 1.0; while (k > 0) k = k + i; x[i, 1] = k }""",
}


@pytest.mark.parametrize("script", ENDLESS.values(), ids=ENDLESS)
def test_a_time_limit_ends_any_loop(script):
    with pytest.raises(dmlrt.Cancelled, match=r"limit of 0\.3 s") as caught:  # noqa: SIM117
        with dmlrt.Control(time_limit=0.3):
            dmlrt.run(script, outputs=["x"])
    assert caught.value.timed_out and caught.value.line is not None
    assert pickle.loads(pickle.dumps(caught.value)).timed_out


def test_another_thread_cancels_and_the_script_stays_usable():
    started = threading.Event()
    control = dmlrt.Control(on_print=lambda line: started.set())
    script = dmlrt.Runtime().prepare('print("on"); while (x != 9) x = x + 1', ["x"], ["x"])

    def call():
        with control:
            script(x=10)

    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(call)
        started.wait()
        control.cancel()
        assert isinstance(outcome.exception(), dmlrt.Cancelled)
    assert not outcome.exception().timed_out
    assert script(x=1) == {"x": 9}


def test_a_script_without_loops_stops_at_its_next_line():
    control = dmlrt.Control(on_print=lambda line: control.cancel())
    with pytest.raises(dmlrt.Cancelled) as caught, control:
        dmlrt.run("X = rand(rows=9, cols=9); print(1)\nprint(sum(X))")
    assert caught.value.line == 2


def test_an_inner_block_keeps_the_outer_limit_and_printing(capsys):
    lines = []
    with dmlrt.Control(on_print=lines.append) as outer, dmlrt.Control(time_limit=99):
        dmlrt.run("parfor (i in 1:3) print(i)")
        outer.cancel()
        with pytest.raises(dmlrt.Cancelled):
            dmlrt.run("print(4)")
    dmlrt.run("print(5)")
    assert (lines, capsys.readouterr().out) == (["1", "2", "3"], "5\n")


def test_an_exception_of_the_application_comes_back_as_it_is():
    with pytest.raises(KeyError), dmlrt.Control(on_print={}.__getitem__):
        dmlrt.run("print(1)")


@pytest.mark.parametrize("keys", [{"time_limit": -1}, {"time_limit": np.nan}, {"on_print": []}])
def test_bad_arguments(keys):
    with pytest.raises((ValueError, TypeError), match=next(iter(keys))):
        dmlrt.Control(**keys)


def test_threads_share_a_script_and_nothing_else():
    text = "Y = X; for (i in 1:3) Y[i, 1] = k * i; print(k); s = sum(Y %*% t(X) + 1)"
    script, X = dmlrt.Runtime().prepare(text, ["X", "k"], ["s"]), np.ones((3, 2))

    def serve(k):
        lines = []
        with dmlrt.Control(on_print=lines.append):
            return {script(X=X, k=k)["s"] for _ in range(200)}, lines

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(serve, range(8))) == [
            ({18.0 * k + 18}, [str(k)] * 200) for k in range(8)
        ]


def test_importing_and_running_change_no_global_state():
    code = """if True:
        import gc, logging, os, random, signal, sys, threading, warnings
        import numpy as np, scipy.sparse
        def state():
            return (
                np.geterr(), np.get_printoptions(), np.random.get_state()[1].tolist(),
                random.getstate(), sys.getrecursionlimit(), sys.getswitchinterval(),
                logging.root.level, list(logging.root.handlers), list(warnings.filters),
                [signal.getsignal(each) for each in signal.valid_signals()], dict(os.environ),
                gc.isenabled(), gc.get_freeze_count(), sys.excepthook, list(sys.meta_path),
            )
        before = state()
        from dmlrt import *
        assert state() == before
        run("X = rand(rows=3e3, cols=3e3, sparsity=0.01); for (i in 1:9) s = sum(X %*% t(X[1:9, ]) / 0)", outputs=["s"])
        assert state() == before"""  # noqa: E501
    subprocess.run([sys.executable, "-c", code], check=True)
