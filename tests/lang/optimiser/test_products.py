"""The rewrites of products: where they fire, and that they change no result."""

import numpy as np
import pytest
import scipy.sparse

import dmlrt
from dmlrt.cli import main
from dmlrt.instructions.builtins.product_chain import cheapest_order
from dmlrt.lang.optimiser.products import PRODUCT_REWRITES
from support.dml import failure, printed

SETUP = """
W = rand(rows=1100, cols=1000, sparsity=0.01, seed=1)
X = rand(rows=1100, cols=1000, sparsity=0.02, seed=2)
U = rand(rows=1100, cols=3, min=0.1, seed=3); V = rand(rows=1000, cols=3, min=0.1, seed=4)
A = rand(rows=4, cols=3, seed=5); B = rand(rows=3, cols=5, seed=6); C = rand(rows=5, cols=4, seed=7)
"""
FOLD, CHAIN, MASK = "fold-transposes", "order-chain", "mask-product"
AGGREGATE = "aggregate-product"


@pytest.mark.parametrize(
    ("script", "fired"),
    [
        ("R = t(A) %*% A", {FOLD}),
        ("R = t(W) %*% U", {FOLD}),
        ("T = t(A); R = (T %*% A) * sum(T)", {FOLD}),
        ("R = A %*% B %*% C", {CHAIN}),
        ("R = t(A %*% B) %*% t(C)", {FOLD, CHAIN}),
        ("R = t(W) %*% (W %*% V)", {FOLD, CHAIN}),
        ("P = A %*% B; R = (P %*% C) * sum(P)", set()),
        ("P = A %*% B; A[1, 1] = 9; R = P %*% C + sum(A)", {CHAIN}),
        ("P = A %*% B; for (i in 1:2) R = P %*% C", set()),
        ("R = W * (U %*% t(V))", {FOLD, MASK}),
        ("R = (U %*% t(V) - X) ^ 2 * W", {FOLD, MASK}),
        ("R = W / (U %*% t(V) + 1e-8)", {FOLD, MASK}),
        ("R = W * log(U %*% t(V) + rowSums(U) + t(rowSums(V)))", {FOLD, MASK}),
        ("R = (W + 1) * (U %*% t(V))", {FOLD, MASK}),
        ("U[1, 1] = NaN; R = W * (U %*% t(V))", {FOLD, MASK}),
        ("R = W[, 1] * (U %*% t(V))", {FOLD, MASK}),
        ("R = (U %*% t(V)) / W", {FOLD}),
        ("R = W + U %*% t(V)", {FOLD}),
        ("R = W * cumsum(U %*% t(V))", {FOLD}),
        ("R = (A %*% B) * t(C)", set()),
        ("R = (X + 1) * (W * (U %*% t(V)))", {FOLD, MASK}),
        ("R = W * ((X + 1) * (U %*% t(V)))", {FOLD, MASK}),
        ("R = sum(U %*% t(V))", {FOLD, AGGREGATE}),
        ("R = rowSums(t(W) %*% X)", {FOLD}),
        ("R = rowSums(W %*% t(X))", {FOLD, AGGREGATE}),
        ("T = t(U); R = colSums(t(T) %*% T)", {FOLD, AGGREGATE}),
        ("R = trace(W %*% t(W + X))", {FOLD, AGGREGATE}),
        ("T = t(U); R = diag(U %*% T) + sum(T)", {FOLD, AGGREGATE}),
        ("R = max(U %*% t(V))", {FOLD}),
        ("R = sum(A %*% B)", set()),
    ],
)
def test_rewrites_fire_where_they_should_and_change_nothing(script, fired, capsys):
    assert main(["-s", SETUP + script + "\nprint(length(list(R)))", "-explain"]) == 0
    lines = capsys.readouterr().out.splitlines()
    names = {line.split()[2] for line in lines if " rewrite " in line}
    assert names & {FOLD, *PRODUCT_REWRITES} == fired
    results = [
        dmlrt.run(SETUP + script, outputs=["R"], config=dmlrt.Config.from_dict({"optimize": on}))
        for on in (True, False)
    ]
    np.testing.assert_allclose(results[0]["R"], results[1]["R"], rtol=1e-12)


def test_a_masked_product_is_never_formed_whole():
    n = 1_000_000
    W = scipy.sparse.csr_array(([2.0, 3.0], ([0, n - 1], [5, 7])), (n, n))
    assert printed("print(sum(W * (U %*% t(U) - 1) ^ 2))", {"W": W, "U": np.ones((n, 3))}) == "20.0"


@pytest.mark.parametrize(
    ("expression", "output"),
    [
        ("sum(W * (U %*% t(U) - k) ^ 2)", "20.0"),
        ("sum(k * (t(U[, 1]) * (W / (U %*% t(U) - 2))))", "5.0"),
        ("round(exp(sum((W != 0) * log(W))))", "6.0"),
        ("sum(U %*% t(U))", "3.0E12"),
        ("sum(diag(U %*% t(U))) + trace(U %*% t(U))", "6000000.0"),
        ("max(rowSums(U %*% t(U))) + max(colSums(U %*% t(U)))", "6000000.0"),
        ("max(U %*% t(U) %*% U)", "3000000.0"),
    ],
)
def test_large_products_are_avoided_where_kinds_are_known_only_in_the_run(expression, output):
    n = 1_000_000
    W = scipy.sparse.csr_array(([2.0, 3.0], ([0, n - 1], [5, 7])), (n, n))
    unknown = "k = 1; if (nrow(U) < 0) { k = U; W = 'text'; U = list() }\n"
    assert printed(f"{unknown}print({expression})", {"W": W, "U": np.ones((n, 3))}) == output


@pytest.mark.parametrize("expression", ["U * (W %*% U)", "W %*% U %*% U", "sum(U %*% t(W))"])
def test_a_wrong_kind_in_a_rewritten_product_is_named(expression):
    script = f"W = U; if (nrow(U) > 0) W = as.frame(U); R = {expression}"
    message = failure(script, {"U": np.eye(2)}).message
    assert "%*%" in message and "a frame" in message


def test_a_chain_is_never_formed_in_its_costly_order():
    assert printed("e = matrix(1, 1e6, 1); print(sum(e %*% t(e) %*% e))") == "1.0E12"


def test_the_order_counts_sparsity_and_keeps_ties_as_written():
    assert cheapest_order((5, 5, 5, 5), (1.0, 1.0, 1.0)) == ((0, 1), 2)
    assert cheapest_order((999, 999, 999, 999), (1.0, 0.001, 0.001)) == (0, (1, 2))


def test_a_misfit_in_a_rewritten_product_names_the_sizes():
    inputs = {"A": np.ones((2, 3)), "B": np.ones((4, 5))}
    for script in ("R = A %*% t(A) %*% B", "R = B * (t(A) %*% B)"):
        assert "by a 4x5 matrix" in failure(script, inputs).message


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(
    ("expression", "output"),
    [
        ("(X != 0) * log(X, 2)", "3.0"),
        ("ppred(X, 0, '!=') * log(X) / log(2)", "3.0"),
        ("(X != 8) * log(X, 2)", "-Infinity"),
        ("(t(t(X)) != 0) * log(X)", "NaN"),
    ],
)
def test_the_log_of_non_zeros_is_zero_elsewhere(expression, output, optimize):
    X = np.array([[0.0, 8.0]])
    assert printed(f"print(sum({expression}))", {"X": X}, optimize=optimize) == output
