"""Which calls the planner groups, and that a plan computes what the calls would."""

import weakref

import numpy as np
import pytest
import scipy.sparse

import dmlrt
from dmlrt.lang.fusion.groups import Role
from support.fusion import RecordingTarget, runtime_on

RANDOM = np.random.default_rng(5)
INPUTS = {
    "X": RANDOM.random((200, 100)),
    "Y": RANDOM.random((200, 100)),
    "S": scipy.sparse.random_array((200, 100), density=0.02, rng=RANDOM, format="csr"),
    "C": RANDOM.random((4, 100)),
    "y": RANDOM.random((200, 1)),
    "v": RANDOM.random((100, 1)),
    "E": np.zeros((0, 3)),
    "k": 3,
}


def kernels_of(script, outputs=("r",), target=None):
    target = target or RecordingTarget()
    with runtime_on(target) as runtime:
        fused = runtime.run(script, INPUTS, outputs)
    plain = dmlrt.run(script, INPUTS, outputs, config=dmlrt.Config.from_dict({"optimize": False}))
    for name in outputs:
        given, wanted = (
            r[name].toarray() if hasattr(r[name], "nnz") else r[name] for r in (fused, plain)
        )
        np.testing.assert_allclose(given, wanted, rtol=1e-12, strict=True)
    return target.kernels


@pytest.mark.parametrize(
    ("script", "kernels"),
    [
        ("r = sum(exp(X) * y - k)", ["exp * - sum"]),
        ("Z = X + Y; r = 2 * sum(Z) + max(Z * y)", ["+ sum * max"]),
        ("r = sum(X ^ 2) / min(X)", ["^ sum min"]),
        ("Z = exp(X - rowMaxs(X)); r = Z / rowSums(Z)", ["rowMaxs - exp rowSums /"]),
        ("r = t(X) %*% (X %*% v)", ["%*% %*%"]),
        ("r = t(X) %*% X %*% v", ["%*% %*%"]),
        ("r = t(S) %*% (y * (S %*% v))", ["%*% * %*%"]),
        ("r = rowIndexMin(X %*% t(C) + t(rowSums(C ^ 2)))", ["^ rowSums", "%*% + rowIndexMin"]),
        ("r = exp(X[1:200, ]) * Y[, 2] + nrow(X) * k", ["exp * +"]),
        ("Z = exp(X); r = Z / sqrt(sum(Y))", ["sum", "exp /"]),
        ("r = replace(replacement=k, target=floor(X), pattern=0)", ["floor replace"]),
        ("r = (X - 1) / colSds(Y)", ["- /"]),
        # What is complete only after the last row ends a pass.
        ("Z = X * 2; r = Z - colMeans(Z)", ["* colMeans", "-"]),
        ("Z = X * 2; r = Z / sum(Z)", ["* sum", "/"]),
        ("r = X %*% (v + 1)", ["+", "%*%"]),
        # A group never waits for a call that waits for it.
        ("Z = X * 2; r = Z + t(t(Z) * 3)", ["*", "*", "+"]),
        ("r = sum(S * X * 2) + sum(Y)", ["sum"]),
        ("r = sum(E + 1)", []),
    ],
)
def test_groups(script, kernels):
    assert kernels_of(script) == kernels


def test_a_large_sparse_mask_keeps_its_product_from_being_formed():
    script = """W = rand(rows=1100, cols=1000, sparsity=0.001, seed=1)
        U = rand(rows=1100, cols=2, seed=2); V = rand(rows=1000, cols=2, seed=3)
        r = sum(W * (U %*% t(V) - k) ^ 2)"""
    assert kernels_of(script) == ["- ^ *"]
    assert kernels_of(script.replace("0.001", "0.9")) == ["%*% - ^ * sum"]


def test_only_what_is_read_later_is_stored():
    target = RecordingTarget()
    kernels_of("A = X + 1; B = A * A; r = B - Y; q = rowSums(B)", ["r", "q"], target)
    assert target.stored == [2]


def test_what_a_target_refuses_runs_as_calls():
    target = RecordingTarget(lambda group: all(node.role is Role.CELL for node in group.nodes))
    assert kernels_of("r = t(X) %*% exp(2 * (X %*% v))", target=target) == ["* exp"]


def test_a_kernel_may_decline_after_its_inputs_were_given_up():
    script = "r = X; for (i in 1:3) { A = rev(r); r = A * A + colSums(A + i) / 500 }"
    assert kernels_of(script, target=RecordingTarget(declines=True))


def test_updates_that_nothing_waits_for_share_a_kernel():
    script = "G = t(X) %*% Y; a = v - 0.1 * G; b = C * 2; c = y + 1"
    kernels = kernels_of(script, ["a", "b", "c"], RecordingTarget(most_groups=2))
    assert kernels == ["%*%", "* - | *", "+"]


def test_each_set_of_shapes_is_planned_once():
    script = "r = 0; for (i in 1:9) r = r + sum(X[1:(2 + i %% 2), ] * 2)"
    assert kernels_of(script) == ["* sum", "* sum"]


def test_a_transpose_does_not_see_a_later_write():
    script = "A = X * 2; r = t(A); q = A + 1; A[1, 1] = 7; q[2, 2] = 8"
    assert kernels_of(script, ["r", "q", "A"])


def test_an_input_is_let_go_at_its_last_use():
    alive = []

    class Watching(RecordingTarget):
        def kernel(self, groups):
            compute = super().kernel(groups)

            def watch(session, operands):
                alive.append([first() is not None for first in firsts])
                firsts.append(weakref.ref(operands[0]))
                return compute(session, operands)

            return watch

    firsts = []
    kernels_of("A = cumsum(X); r = exp(colMeans(A) / 99) %*% v", target=Watching())
    assert alive == [[], [False]]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("B = A + v", "cannot combine a 200x100"),
        ("B = matrix(1, 1e7, 1) %*% t(seq(1, 1e7))", "needs"),
    ],
)
def test_a_failure_names_its_own_line(statement, message):
    script = f"A = rev(X)\nA = exp(A)\n{statement}\nr = A + 1"
    target = RecordingTarget(lambda group: not group.by_rows)
    with runtime_on(target) as runtime, pytest.raises(dmlrt.DMLError, match=message) as caught:
        runtime.run(script, INPUTS, ["r", "B"])
    assert caught.value.line == 3


def test_shapes_that_keep_changing_are_not_planned_for_ever():
    target = RecordingTarget()
    with runtime_on(target) as runtime:
        runtime._engine.native_mode = "when it pays"
        runtime.run("for (i in 1:50) print(sum(seq(1, 2e5 + i) * 2))")
    assert 1 < len(target.kernels) < 10


def test_small_matrices_are_planned_only_once_they_repeat():
    target = RecordingTarget()
    with runtime_on(target) as runtime:
        runtime._engine.native_mode = "when it pays"
        script = runtime.prepare("r = 0; for (i in 1:n) r = r + sum(v * i)", ["v", "n"], ["r"])
        for _ in range(10):  # each run counts for itself
            script(v=INPUTS["v"], n=20)
        assert not target.kernels
        script(v=INPUTS["v"], n=200)
    assert target.kernels == ["* sum"]
