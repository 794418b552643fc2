"""Loops that run as machine code do what they do in Python."""

import signal
import subprocess
import sys

import numpy as np
import pytest

import dmlrt
from dmlrt.runtime.scalar_loops.formulas import NAMES
from support.native_loops import call_of, outcome, prepared

NUMBERS = [
    *[0, 1, -1, 7, -3, 2**53 + 1, 2**63 - 1, -(2**63), True, False],
    *[0.0, -0.0, 0.5, -2.5, 2.0, 2.0**53, 1e300, np.inf, -np.inf, np.nan],
]


@pytest.mark.parametrize(("name", "count"), sorted(NAMES))
def test_every_formula_on_every_kind(name, count, entries):
    # Each operand may have any kind of number, so one compilation serves all.
    script = f"""r = 0; for (k in 1:n) {{
        a = ifelse(ka == k, ia, ifelse(ka == 2, da, ba))
        b = ifelse(kb == k, ib, ifelse(kb == 2, db, bb))
        r = {call_of(name, count)}{" + 0" * (count == 3 and name != "ifelse")} }}"""

    def given(letter, number):
        kind = type(number)
        return {
            f"k{letter}": [int, float, bool].index(kind) + 1,
            **{f"{k.__name__[0].replace('f', 'd')}{letter}": number if k is kind else k()
               for k in (int, float, bool)},
        }  # fmt: skip

    pairs = [(a, b) for a in NUMBERS for b in (NUMBERS if count > 1 else [0])]
    cases = [{"n": 1, **given("a", a), **given("b", b)} for a, b in pairs]
    with prepared(script, cases[0], ["r"]) as (native, plain):
        for pair, inputs in zip(pairs, cases, strict=True):
            assert outcome(native, inputs) == outcome(plain, inputs), pair
    assert len(entries) == len(cases)


FUNCTIONS = """
whole = function(double x) return (int y) { y = x }
gcd = function(int a, int b) return (int a) { while (b != 0) { r = a %% b; a = b; b = r } }
"""
LOOPS = {
    "int, then double": "r = 0; for (i in 1:n) { if (i > 3) r = r + 0.5 else r = r + 1 }",
    "stays an int": "r = 0; for (i in 1:n) { if (i > 9) r = r + 0.5 else r = r + 1 }",
    "swap": "a = 0; r = 1; for (i in 1:n) { t = a; a = r; r = t + r }",
    "the variable lives on": "for (i in seq(20, 1, -n)) { q = i }; r = i + q",
    "downwards": "r = 0; for (i in 1:n) for (j in i:2.9) r = r * 2 + j",
    "wrong way": "r = 0; for (i in 1:n) for (j in seq(i, 3, 1)) r = r + j",
    "no step": "r = 0; for (i in 1:n) for (j in seq(1, 3, 4 - i)) r = r + j",
    "endless bound": "r = 0; for (i in 1:n) for (j in 1:(6 / (4 - i))) r = r + j",
    "top of the ints": "r = 0; for (i in 1:n) for (j in (9223372036854775807 - i):9223372036854775807) r = r + 1",  # noqa: E501
    "overflow": "r = 3; i = 0; while (i < 99) { i = i + 1\nr = r * n }",
    "calls": "r = 0; for (i in 1:n) { g = gcd(i * 6, 84); r = r + g }",
    "a result that is no int": "r = 0; for (i in 1:n) { g = whole(12 / i); r = r + g }",
    "set in a branch": "r = 0; for (i in 1:n) { if (i < 3) x = i\nr = r + x }",
    "never set": "r = 0; for (i in 1:n) { if (i > 9) x = i\nr = r + x }",
    "table": "r = X * 0; for (i in 2:5) for (j in 2:4) r[i, j] = min(r[i - 1, j], X[i, j - 1]) - 1",
    "transposed": "T = t(X); r = 0; for (i in 1:ncol(T)) r = r * 2 + as.scalar(T[2, i])",
    "an input": "r = X; for (i in 1:n) if (i %% 2 == 0) r[i, 1] = -i",
    "whole rows": "r = X + 1; for (i in 1:n) r[i, ] = i",
    "a copy from before": "A = X + 1; r = A; for (i in 1:n) A[i, 1] = r[n + 1 - i, 1]; r = r + A",
    "read outside": "r = 0; for (i in 1:n)\nr = r + as.scalar(X[1, i])",
    "write outside": "r = X + 1; for (i in 1:n)\nr[1, i] = i",
    "inside another loop": "r = 0; for (k in 1:3) { print(r); for (i in 1:n) r = r + i * k }",
    "reports": 'r = 0; s = "at " + n; for (i in 1:n) { r = r + i; if (i > 3) print(s + i + ": " + r / 2) }',  # noqa: E501
    "formats": 'r = 0; for (i in 1:n) if (i != 2) print("%d %d %d %d %.1f %b", i, i, i, n, i / 2, i > 3)',  # noqa: E501
    "stops": 'r = 0; for (i in 1:n) { if (i == 2) print(i)\nif (i > 3) stop("got to " + i) }',
    "tests text": 's = "a" + n; r = 0; for (i in 1:n) if (i > 1) { if (s == "a" + i) r = r + i }',
    "in a parfor": "r = matrix(0, 4, 1); parfor (k in 1:4) { s = 0; for (i in 1:n) s = s + k; r[k, 1] = s }",  # noqa: E501
}


@pytest.mark.parametrize("script", LOOPS.values(), ids=LOOPS)
def test_loops(script, entries):
    inputs = {"X": np.arange(20.0).reshape(5, 4), "n": 5}
    with prepared(FUNCTIONS + script, inputs, ["r"]) as (native, plain):
        assert outcome(native, inputs) == outcome(plain, inputs)
    assert entries
    assert inputs["X"].sum() == 190


@pytest.mark.parametrize(
    "script",
    [
        "r = X + 1; Y = r; for (i in 1:n) { Y = r; r[i, 1] = 0 }; r = r + Y",
        'r = ""; for (i in 1:n) if (i > 1) r = r + i',
        "r = X + 1; Y = X * 2; for (i in 1:n) { T = r; r = Y; Y = T; r[i, 1] = 0 }; r = r - Y",
        "r = X + 1; for (i in 1:n) { Y = X; if (i > 2) Y = r; r[1, 1] = i; r[i, 2] = Y[1, 1] }",
        'r = 0; for (i in 1:n) r = ifelse(i > 3, "a", i) + r',
    ],
)
def test_shared_matrices_and_text_stay_in_python(script, entries):
    inputs = {"X": np.arange(20.0).reshape(5, 4), "n": 5}
    with prepared(script, inputs, ["r"]) as (native, plain):
        assert outcome(native, inputs) == outcome(plain, inputs)
    assert not entries


def test_cells_of_single_precision(entries):
    inputs = {"X": np.full((3, 1), 0.1)}
    script = "r = X * 1; for (i in 2:3) r[i, 1] = as.scalar(r[i - 1, 1]) / 3"
    with prepared(script, inputs, ["r"], precision="single") as (native, plain):
        assert outcome(native, inputs) == outcome(plain, inputs)
    assert entries


def test_only_a_long_loop_is_compiled(entries):
    script = "r = 0; for (i in 1:n) r = r + i %% 7"
    assert dmlrt.run(script, {"n": 7000}, ["r"]) == {"r": 21000}
    assert not entries
    assert dmlrt.run(script, {"n": 7 * 10**7}, ["r"]) == {"r": 21 * 10**7}


def test_a_loop_that_often_prints_stays_in_python(entries, capsys):
    script = "r = 0; for (i in 1:300000) { r = r + i %% 7; if (i %% n == 0) print(r) }"
    dmlrt.run(script, {"n": 20})
    assert not entries
    often = capsys.readouterr().out.split()
    dmlrt.run(script, {"n": 10**5})
    assert entries
    assert capsys.readouterr().out.split() == often[4999::5000]


@pytest.mark.skipif(sys.platform == "win32", reason="it has no interval timers")
def test_a_signal_ends_an_endless_loop():
    code = f"""if True:
        import dmlrt, signal
        from dmlrt.runtime.scalar_loops.running import NativeLoop
        run = NativeLoop.run
        def armed(*given):
            signal.signal({signal.SIGVTALRM}, signal.default_int_handler)
            signal.setitimer(signal.ITIMER_VIRTUAL, 1)
            return run(*given)
        NativeLoop.run = armed
        try:
            dmlrt.run("x = 1.0; while (x > 0) x = x + 1; print(x)")
        except KeyboardInterrupt:
            print("stopped")"""
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True, timeout=120) == "stopped\n"
    )
