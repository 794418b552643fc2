"""With partitioning forced on, scripts give the results of one machine."""

import contextlib
import io
import re

import numpy as np
import pytest
import scipy.sparse

import dmlrt
from dmlrt.instructions import sparsity
from dmlrt.instructions.example_inputs import EXAMPLE_PRELUDE, example_matrices
from dmlrt.runtime.cluster import transfers
from dmlrt.runtime.cluster.rules import rule_of
from support.clusters import history, on_cluster
from support.examples import WITH_EXAMPLE
from support.fuzzing.comparison import difference, on_a_cluster, way_of
from support.fuzzing.programs import random_program

INPUTS = example_matrices()


def outcome(runtime, script, inputs, outputs):
    inputs = {name: X for name, X in inputs.items() if re.search(rf"\b{name}\b", script)}
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        return [*runtime.run(script, inputs, outputs).values(), printed.getvalue()]


def assert_same(found, expected, what):
    if isinstance(expected, list | dict):
        pairs = [each.values() if isinstance(each, dict) else each for each in (found, expected)]
        for pair in zip(*pairs, strict=True):
            assert_same(*pair, what)
    elif isinstance(expected, float | np.ndarray) or scipy.sparse.issparse(expected):
        found, expected = map(sparsity.dense, (found, expected))
        assert np.shape(found) == np.shape(expected), what
        np.testing.assert_allclose(found, expected, 1e-10, 1e-12, err_msg=what)
    else:
        assert str(found) == str(expected), what


def compare(client, script, inputs=INPUTS, outputs=("R",), *, at_once=False, **settings):
    """Gives the names of what was distributed, and of what collected its operands."""
    with dmlrt.Runtime(dmlrt.Config.from_dict({"seed": 1, "optimize": False})) as alone:
        expected = outcome(alone, script, inputs, outputs)
    with dmlrt.Runtime(on_cluster(client, seed=1, **settings)) as runtime:
        if at_once:
            runtime._engine.native_mode = "at once"
        assert_same(outcome(runtime, script, inputs, outputs), expected, script)
        return history(runtime, "distributed"), history(runtime, "collected")


@pytest.fixture(params=["dense", "sparse"])
def inputs(request, monkeypatch):
    """With NaN and Infinity in N, and in sparse form the zeros of X and Y left out."""
    odd = INPUTS["X"].copy()
    odd[1, 2], odd[9, 2], odd[8, 5], odd[3:8] = np.nan, np.inf, -np.inf, 0
    given = INPUTS | {"N": odd}
    if request.param == "dense":
        return given
    for name, value in {"FEWEST_CELLS": 1, "DENSEST": 0.8, "NARROW": 1}.items():
        monkeypatch.setattr(sparsity, name, value)
    return given | {name: scipy.sparse.csr_array(given[name]) for name in "XYN"}


def test_the_example_of_every_builtin(client):
    with (
        dmlrt.Runtime(dmlrt.Config.from_dict({"seed": 1})) as alone,
        dmlrt.Runtime(on_cluster(client, seed=1, optimize=False)) as runtime,
    ):
        for record in WITH_EXAMPLE:
            if not re.search(r"\b[XYAxyghL]\b", record.example) and not rule_of(record):
                continue
            names = [f"R{at}" for at in range(len(record.results))]
            target = "" if not names else f"[{', '.join(names)}] = " if names[1:] else "R0 = "
            prelude = EXAMPLE_PRELUDE * bool(re.search(r"\b[FL]\b", record.example))
            script = prelude + target + record.example
            expected = outcome(alone, script, INPUTS, names)
            assert_same(outcome(runtime, script, INPUTS, names), expected, script)


STAYS_ON_WORKERS = [
    "N * x + N[2, ] / 2, ifelse(N > 0, Y, x), max(N, Y, x), exp(t(N)) + t(x), N + X[1, 1]",
    "sum(N), min(N), max(N), prod(N), mean(X), var(X + 1e6), sd(t(X)), contains(N, NaN)",
    "colSums(N), colMins(N), colMaxs(N), colProds(N), colMeans(N), colVars(N), colSds(X)",
    "rowSums(t(N)), colMeans(t(N)), rowIndexMax(N), rowVars(X)",
    "N %*% A, t(N) %*% Y, t(X) %*% X, A %*% t(N), t(t(X)) %*% t(A), X %*% t(X)",
    "N[2:11, 2:4], N[7, ], N[, 3], N[g * 3, ], N[g[1:3, ], h], t(N)[2:3, 4:9], N[12:12, 8]",
    "cbind(N, x, Y), rbind(N, X[1, ], Y), rbind(N, Y) + rbind(Y[1:3, ], N, X[1:9, ])",
    "rbind(list(N, list(X))), cbind(list(X, x)), toString(N, rows=3)",
    "table(g, h), table(g, 2, N[, 3]), table(g, h, 2, 9), table(seq(1, 12), g), table(g + 0.5, h)",
    "table(seq(12, 1), h, x, 12, 3), table(g * NaN, h), table(g + 20, h, 12, 4)",
    "removeEmpty(N, 'rows'), removeEmpty(N, 'rows', g > 2), removeEmpty(N, 'rows', g < 0, FALSE)",
    "removeEmpty(N * 0, 'rows'), removeEmpty(cbind(N, 0 * x), 'cols'), removeEmpty(N * 0, 'cols')",
]


@pytest.mark.parametrize("calls", STAYS_ON_WORKERS)
def test_what_is_distributed(client, inputs, calls):
    distributed, collected = compare(client, f"R = list({calls})", inputs, optimize=False)
    assert distributed and not collected


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
def test_products_leave_the_range_as_on_one_machine(client, form, monkeypatch):
    monkeypatch.setattr(sparsity, "FEWEST_CELLS", 1)
    columns = [
        [1e-200, 1e-200, np.nan, 1],
        [1e200, 1e200, 1e-200, 1e-200],
        [1e-200, 1, 1e200, 1e200],
        [np.inf, np.nan, 0, 1],
    ]
    X = np.hstack([np.transpose(columns), np.zeros((4, 96))])
    script = "R = cbind(colProds(X[, 1:4]), colProds(X)); for (j in 1:4) R[1, j] = prod(X[, j])"
    R = dmlrt.run(script, {"X": form(X)}, ["R"], config=on_cluster(client))["R"]
    np.testing.assert_allclose(sparsity.dense(R)[0], [np.nan, np.inf, 1e200, 0] * 2 + [0] * 96)


def test_a_tall_matrix_is_printed_from_its_top(client):
    script = "Z = rand(rows=150, cols=2, seed=1); print(Z); R = toString(Z)"
    distributed, collected = compare(client, script)
    assert {"print", "toString"} <= distributed and not collected


def test_assignment_leaves_other_variables_alone(client, inputs):
    script = """
    B = N + 0; old = B; T = t(B); reversed = rev(B)
    B[2:9, 2:3] = Y[3:10, 1:2]; B[, 1] = x; B[12, ] = X[1, ]; B[4, 4] = 7; before = B
    B[g[1:2, ], ] = 1; B[1, 1] = 2
    R = list(B, old, T, before, reversed, N)
    """
    assert "[]=" in compare(client, script, inputs)[0]
    compare(client, script, inputs, partition_above=100)


@pytest.mark.parametrize("at_once", [False, True])
def test_fused_groups(client, inputs, at_once):
    script = """
    w = A[, 1]; P = exp(X / 9); P = P / rowSums(P); d = y - X %*% w
    R = list(P, d, t(X) %*% (d * x), mean(d ^ 2), colMeans(P * Y), max(P), colMins(P - 1))
    """
    distributed, collected = compare(client, script, inputs, at_once=at_once)
    assert any(name.startswith("fused") for name in distributed) and not collected


def test_many_blocks_of_unequal_heights(client, monkeypatch):
    monkeypatch.setattr(transfers, "_LARGEST_BLOCK", 50)
    script = """
    Z = rand(rows=47, cols=3, seed=1); v = seq(47, 1)
    for (i in 1:2) Z = rbind(Z[2:47, ], Z[1, ])
    R = list(t(Z) %*% (v * Z), colSds(Z), Z[v, ], table(v, 1 + (Z[, 1] > 0.5)), max(Z * v))
    """
    assert not compare(client, script)[1]


def test_a_fused_group_is_one_task_for_each_block(client):
    with dmlrt.Runtime(on_cluster(client, 200)) as runtime:
        runtime.run("s = sum(exp(X) * X + 1)", {"X": INPUTS["X"]}, ["s"])
        assert runtime._engine.cluster.traffic()["tasks"] == 2 + 2  # of which two bring X


@pytest.mark.parametrize(
    "call",
    [
        "rand(rows=2500, cols=3, seed=7)",
        "rand(rows=9001, cols=2, pdf='normal', seed=7)",
        "rand(rows=2100, cols=1100, sparsity=0.01, seed=7)",
        "rand(rows=2100, cols=5, sparsity=0.5, pdf='poisson', lambda=3, seed=7)",
        "rand(rows=30, cols=4, pdf='cb_uniform')",
        "rand(rows=30, cols=4, min=2, max=2)",
        "seq(20, -7, -3)",
    ],
)
@pytest.mark.parametrize("at_once", [False, True])
def test_workers_make_the_same_cells(client, call, at_once):
    assert compare(client, f"R = {call}", at_once=at_once)[0]


def test_functions_lists_scalar_loops_masks_and_gradients(client, inputs):
    script = """
    scaled = function(list[unknown] parts, int n) return (matrix[double] Z) {
      Z = as.matrix(parts["m"]) * 2
      if (n > 0) Z = scaled(list(m=Z), n - 1)
    }
    total = 0; C = X + 0
    for (i in 1:3) { total = total + as.scalar(C[i, 2]); C[i + 1, 2] = total }
    w = A[, 1:2]
    [dX, dw] = grad(sum(sigmoid(X[2:9, ] %*% w) ^ 2) + mean(X * x), X, w)
    R = list(scaled(list(m=X), 2), total, C, dX, dw, (X != 0) * (Y %*% A), sum(X %*% t(Y)))
    """
    compare(client, script, inputs, at_once=True)


@pytest.mark.parametrize("seed", range(8))
def test_random_programs(client, seed):
    assert difference(random_program(seed), on_a_cluster(way_of(seed, 0), seed, client)) is None


def test_a_matrix_of_the_driver_is_sent_again_once_it_has_changed(client):
    script = """
    v = matrix(1, 12, 1); R = matrix(0, 3, 1)
    for (i in 1:3) { v[i, 1] = i + 1; R[i, 1] = sum(X * v) }
    """
    compare(client, script, partition_above=200)


def test_blocks_of_a_sparse_matrix_are_cut_before_they_go_dense(client, monkeypatch):
    monkeypatch.setattr(transfers, "_LARGEST_BLOCK", 400_000)
    tasks = {}
    for call in ("S * 2", "S + 2"):
        script = f"S = rand(rows=2000, cols=200, sparsity=0.01, seed=1); R = {call}"
        with dmlrt.Runtime(on_cluster(client, 1000)) as runtime:
            assert_same(runtime.run(script, outputs=["R"]), dmlrt.run(script, outputs=["R"]), call)
            tasks[call] = runtime._engine.cluster.traffic()["tasks"]
    assert tasks["S + 2"] == tasks["S * 2"] - 2 + 2 * 8


def test_single_precision_stays_single(client):
    script = "R = list(colMeans(X * 2), colVars(X), t(X) %*% X, table(g, h), seq(1, 9), X[2:5, ])"
    for R in dmlrt.run(script, INPUTS, ["R"], config=on_cluster(client, precision="single"))["R"]:
        assert R.dtype == np.float32


@pytest.mark.parametrize(
    "call", ["table(g - 1, h)", "X[g * 4, ]", "X[, g * 4]", "X + A", "activation(X, mode='none')"]
)
def test_errors_are_those_of_one_machine(client, call):
    errors = []
    for config in (dmlrt.Config(), on_cluster(client)):
        with pytest.raises(dmlrt.DMLError) as caught:
            dmlrt.run(f"X = X * 2\nR = {call}\nR = R + 1", INPUTS, ["R"], config=config)
        errors.append(str(caught.value))
    assert errors[0] == errors[1] and caught.value.line == 2


def test_what_does_not_fit_is_not_collected(client, monkeypatch):
    monkeypatch.setattr(transfers, "available_bytes", lambda: 1000)
    with pytest.raises(dmlrt.DMLError, match=r"order needs .* 12x8 matrix .* 768 B") as caught:
        dmlrt.run("s = sum(X)\nprint(order(X + s))", {"X": INPUTS["X"]}, config=on_cluster(client))
    assert caught.value.line == 2
