"""Loops over small matrices do in machine code what they do in Python."""

import numpy as np
import pytest
import scipy.sparse

import dmlrt
from dmlrt.instructions.cell_functions import CELL_FUNCTIONS
from dmlrt.instructions.registry import import_all_builtins
from dmlrt.lang.fusion.regions import AGGREGATES
from support.native_loops import call_of, outcome, prepared

X = np.arange(20.0).reshape(5, 4) % 7 - 2
ODD = np.array([[0, np.nan, 1, 1], [np.inf, 0, -np.inf, 2], [np.nan] * 4, [3, 3, 0, -1], [0] * 4])
LOOPS = {
    "a carried cell": "r = matrix(0, 1, 1); for (i in 1:n) r = r + X[i, 1] * X[i, 2]",
    "insertion sort": """r = X[, 2] + 0; for (i in 2:n) { key = r[i]; j = i
        while (as.scalar(r[max(j - 1, 1)] > key) & j > 1) { r[j] = r[j - 1]; j = j - 1 }
        r[j] = key }""",
    "perceptron": """r = t(X[1, ]); for (i in 1:n) { x = X[i, ]
        if (as.scalar(X[i, 1] * (x %*% r)) <= 0) r = r + t(x) }""",
    "chain": "r = X[, 1]; for (i in 1:n) r = X %*% t(X + i) %*% r %% 5",
    "swap": "a = X; r = X * 2; for (i in 1:n) { T = a; a = r; r = T + r }; r = r - a",
    "a row outlives": "r = X + 0; for (i in 2:n) { x = r[i, ]; r[i, ] = r[1, ]; r[1, ] = x }",
    "columns and ranges": "r = X + 0; for (j in 1:3) r[2:3, j] = r[4:5, j + 1] + sum(r[, j])",
    "an index in a cell": "P = X + 3; r = 0; for (i in 1:3) r = r + sum(X[P[1, i], ])",
    "a bad index in a cell": "r = 0; for (i in 1:n)\nr = r + sum(X[X[i, 1] * 3, ])",
    "a bad row": "r = X[1, ]; for (i in 1:9)\nr = r + X[i, ]",
    "a bad cell of a row": "r = 0; for (i in 1:n) { x = X[i, ] + 1\nx[1, i] = 0; r = r + sum(x) }",
    "a bad range": "r = 0; for (i in 1:n)\nr = r + sum(X[i, 3:5])",
    "made and written": """r = X; for (i in 1:4) { v = matrix(i, 1, 4); v[1, i] = 0
        for (j in 1:2) v[1, j] = v[1, j + 1] * 2
        r = r + v }""",
    "one of two inputs": "A = X + 1; r = X; for (i in 1:n) { Y = X; if (i > 2) Y = A; r = r + Y }",
    "stretching": "r = X; for (i in 1:n) r = ifelse(r > i, r - X[i, ], r * X[, 2]) + X[i, 1]",
    "sizes": "r = 0; for (i in 1:n) r = r + ncol(X[i, ] * i) + length(X + i) + nrow(X)",
    "numbers without a formula": "r = 0; for (i in 1:n) r = r + bitwXor(i, 6) + sign(i - 3)",
    "an int stays one": "for (i in 1:n) { r = bitwAnd(i, 6); if (i > 3) print(r) }",
    "a call": "r = X; for (i in 1:n) r = twice(r) - as.matrix(i)",
    "a rare report": 'r = X; for (i in 1:n) { r = r * 2; if (i == 4) print("sum " + sum(r)) }',
    "seeded draws": """r = X[1, ]; for (i in 1:n) { z = rand(pdf="normal", seed=7 - i)
        r = r * rand(rows=1, cols=4, min=-2, max=0.5, seed=i) + z }""",
    "in a parfor": """r = X * 0
        parfor (k in 1:n) { v = X[k, ]; for (i in 1:3) v = v * i + 1; r[k, ] = v }""",
    "nested parfors": """r = matrix(0, n, n)
        parfor (i in 1:n, par=1) parfor (j in 1:n, par=1) r[i, j] = sum((X[i, ] - X[j, ]) ^ 2)""",
}
TWICE = "twice = function(matrix[double] A) return (matrix[double] B) { B = A + A }\n"


def agree(script, X=X, **settings):
    inputs = {"X": X, "n": 5}
    before = X.copy()
    with prepared(TWICE + script, inputs, ["r"], **settings) as (native, plain):
        assert outcome(native, inputs) == outcome(plain, inputs)
    assert repr(before) == repr(X)


@pytest.mark.parametrize("script", LOOPS.values(), ids=LOOPS)
def test_loops(script, entries):
    agree(script)
    assert entries


@pytest.mark.parametrize(
    "laid_out",
    [np.asfortranarray(X), X[::-1, ::-1], np.broadcast_to(X[1], X.shape), np.tile(X, 2)[:, ::2]],
)
def test_any_layout(laid_out, entries):
    agree(LOOPS["stretching"], laid_out)
    assert entries


@pytest.mark.parametrize("cells", [X, ODD, -ODD])
def test_aggregates(cells, entries):
    lines = [f"r[{at}, ] = matrix(0, 1, 5) + {'t' * name.startswith('row')}({name}(Y))"
             for at, name in enumerate(AGGREGATES, 1)]  # fmt: skip
    body = "\n".join(lines)
    square = np.hstack([cells, cells[:, :1]])
    agree(f"r = matrix(0, {len(lines)}, 5); for (i in 1:n) {{ Y = X * i\n{body} }}", square)
    assert entries


def test_every_cell_function(entries):
    import_all_builtins()
    calls = [call_of(each.name, each.arity) for each in CELL_FUNCTIONS.values()]
    lines = [f"r[{at}, ] = {call}" for at, call in enumerate(calls, 1)]
    body = "\n".join(lines)
    script = f"""r = matrix(0, {len(lines)}, ncol(X))
        for (i in 1:n) {{ a = X[i, ]; b = X[i + 1, ]\n{body} }}"""
    numbers = [0, 1, -1, 2, 0.3, -2.5, 1e9, np.inf, -np.inf, np.nan]
    inputs = {"X": np.reshape(np.meshgrid(numbers, numbers), (2, -1)), "n": 1}
    with prepared(script, inputs, ["r"]) as runs:
        native, plain = (run(**inputs)["r"] for run in runs)
    np.testing.assert_allclose(native, plain, 1e-14)
    assert entries


def test_a_zero_adds_nothing_to_a_product(entries):
    agree("r = X %*% t(X); for (i in 1:n) r[i, ] = X[i, ] %*% t(X)", ODD)
    assert entries


def test_unseeded_draws_follow_the_same_series(entries):
    loop = 'r = X; for (i in 1:n) r = r + rand(rows=5, cols=4, pdf="normal") * rand(rows=5)'
    agree(f"{loop}\nr = r + rand()", seed=3)
    assert entries


def test_rows_of_a_large_matrix(entries):
    agree("r = X + 0; for (i in 2:nrow(X)) r[i, ] = r[i - 1, ] + X[i, ]", np.tile(X, (999, 1)))
    assert entries


@pytest.mark.parametrize(
    ("script", "cells"),
    [
        ("r = X; for (i in 1:n) r = r * 2 + X", np.tile(X, (60, 1))),
        ("r = 0; for (i in 1:n) r = r + sum(X[, 1] * i)", np.tile(X, (999, 1))),
        ("r = X; for (i in 1:n) r = t(r)", X),
        ("r = X; for (i in 1:n)\nr = r + t(r)", X),
        ("r = X; for (i in 1:n)\nr = r %*% r", X),
        ("r = X + 0; for (i in 1:n)\nr[i, ] = r[, 1]", X),
        ("r = X; for (i in 1:n) r = r + sum(r)", np.zeros((0, 3))),
        ("r = 0; for (i in 1:n) r = r + sum(X[i, ])", scipy.sparse.eye_array(2999, format="csr")),
    ],
)
def test_large_changing_misfitting_and_empty_matrices_stay_in_python(script, cells, entries):
    agree(script, cells)
    assert not entries


@pytest.mark.parametrize("read", ["sum(X[i, ] * i)", "as.scalar(X[i, i + 1])"])
def test_a_sparse_matrix_that_is_only_read_goes_in_as_a_copy(read, entries):
    cells = scipy.sparse.diags_array(np.arange(1.0, 300), offsets=1, format="csr")
    agree(f"r = 0; for (i in 1:n) r = r + {read}", cells)
    assert entries


@pytest.mark.parametrize("threads", [1, 2])
def test_the_runs_of_a_parfor_go_into_machine_code(threads, entries):
    script = """A = matrix(0, 40, 4); B = X[1, ]
        parfor (i in 1:40) { x = X[i %% n + 1, ]; A[i, ] = x * i; B += x }
        r = rbind(A, B)"""
    agree(script, threads=threads)
    assert entries


def test_single_precision_stays_in_python(entries):
    agree(LOOPS["a carried cell"], X / 3, precision="single")
    assert not entries


def test_work_in_any_branch_counts(entries):
    script = "r = X; for (i in 1:n) { if (i < 0) n = 0 else r = (r * 3 + X) %% 7 }"
    dmlrt.run(script, {"X": X, "n": 9000}, ["r"])
    assert entries


def test_every_run_of_a_script_gives_the_same_bits(entries):
    inputs = {"X": np.random.default_rng(1).random((4000, 9))}
    script = "w = t(X[1, ]); for (i in 1:nrow(X)) w = w + t(X[i, ]) * exp(-as.scalar(X[i, ] %*% w))"
    with dmlrt.Runtime() as runtime:
        run = runtime.prepare(script, inputs, ["w"])
        assert len({run(**inputs)["w"].tobytes() for _ in range(3)}) == 1
    assert len(entries) == 3


@pytest.mark.parametrize(
    ("outer", "inner", "least", "most"), [(1, 500, 0, 0), (1, 9000, 1, 1), (9000, 2, 1, 20)]
)
def test_a_short_loop_seldom_enters_machine_code(outer, inner, least, most, entries):
    script = "r = X; for (k in 1:outer) { r = rev(r); for (i in 1:inner) r = (r * 3 + X) %% 7 }"
    dmlrt.run(script, {"X": X, "outer": outer, "inner": inner}, ["r"])
    assert least <= len(entries) <= most


@pytest.mark.parametrize("script", LOOPS.values(), ids=LOOPS)
def test_loops_beside_an_open_gpu(script, any_gpu, entries):
    agree(script, device="gpu")
    assert entries


def test_a_forced_gpu_keeps_its_loops(any_gpu, entries):
    agree(LOOPS["swap"], device="gpu", gpu={"force": True})
    assert not entries


def test_the_gpu_sees_what_machine_code_wrote(any_gpu, entries):
    script = """Y = X; Y[1, 1] = 0; r = max(Y %*% t(Y))
        for (i in 2:n) Y[i, ] = Y[i - 1, ] + 1
        r = r + max(Y %*% t(Y))"""
    agree(script, np.tile(X, (40, 10)), device="gpu")
    assert entries


@pytest.mark.parametrize(("before", "is_entered"), [("0", False), ("median(Y)", True)])
def test_a_matrix_of_the_gpu_is_read_only_once_it_is_on_the_host_too(
    before, is_entered, any_gpu, entries
):
    script = f"Y = rowSums(X * 2); r = {before}; for (i in 1:n) r = r + sum(Y[i, ] * 2)"
    agree(script, np.tile(X, (2000, 1)), device="gpu")
    assert bool(entries) == is_entered
