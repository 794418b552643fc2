"""Whole algorithms give the results of one machine, and leave their data on the workers."""

import numpy as np
import pytest

import dmlrt
from dmlrt.runtime.library import find_library
from support.clusters import on_cluster

DATA = """
X = rand(rows=1200, cols=8, min=-1, max=1, seed=1)
y = X %*% seq(1, 8) + rand(rows=1200, cols=1, min=-4, max=4, seed=2)
w = matrix(0, 8, 1)
"""
OWN = {
    "conjugate gradient": """
        r = t(X) %*% y; d = r
        for (i in 1:3) {
          q = t(X) %*% (X %*% d) + d / 100; size = sum(r ^ 2); step = size / sum(d * q)
          w = w + step * d; r = r - step * q; d = r + sum(r ^ 2) / size * d
        }""",
    "reweighted least squares": """
        X = cbind(X, matrix(1, 1200, 1)); root = matrix(1, 1200, 1)
        for (i in 1:2) {
          Z = X * root; w = solve(t(Z) %*% Z, t(Z) %*% (y * root))
          root = sqrt(1 / max(abs(y - X %*% w), 1))
        }""",
    "sparse logistic regression": """
        S = rand(rows=1200, cols=100, sparsity=0.03, seed=3)[1:1100, ]; w = matrix(0, 100, 1)
        for (i in 1:3) {
          p = sigmoid(S %*% w); g = t(S) %*% ((y[1:1100, ] > 0) - p)
          w = w + g * sum(g ^ 2) / sum(g * (t(S) %*% (p * (1 - p) * (S %*% g))))
        }""",
    "squared hinge": """
        y = sign(y); score = 0 * y
        for (i in 1:3) {
          slack = max(1 - y * score, 0); d = t(X) %*% (slack * y); shift = X %*% d
          step = sum(slack * y * shift) / sum((slack > 0) * shift ^ 2)
          w = w + step * d; score = score + step * shift
        }""",
    "Lloyd's k-means": """
        w = X[1:5, ]
        for (i in 1:3) {
          members = table(seq(1, 1200), rowIndexMin(t(rowSums(w ^ 2)) - 2 * X %*% t(w)), 1200, 5)
          w = t(members) %*% X / t(colSums(members))
        }""",
    "cross-validation": """
        fold = seq(1, 1200) %% 2 + 1; w = matrix(0, 8, 2)
        parfor (f in 1:2) {
          Z = removeEmpty(target=X, margin="rows", select=fold != f)
          z = removeEmpty(target=y, margin="rows", select=fold != f)
          w[, f] = solve(t(Z) %*% Z, t(Z) %*% z)
        }""",
}
OF_APACHE = [
    "w = lm(X=X, y=y, icpt=2, verbose=FALSE)",
    "w = multiLogReg(X=X, Y=1 + (y > 0) + (y > 4), maxi=2, maxii=2, verbose=FALSE)",
    "[w, labels] = kmeans(X=X, k=3, runs=2, max_iter=20, eps=0.05, seed=3)",
]


def assert_as_on_one_machine(client, script):
    with dmlrt.Runtime(on_cluster(client, 5000)) as runtime:
        found = runtime.run(DATA + script, outputs=["w"])["w"]
        history = runtime._engine.distribution.history
        assert {how for how, _, shape in history if shape == (1200, 8)} == {"distributed"}
    np.testing.assert_allclose(found, dmlrt.run(DATA + script, outputs=["w"])["w"], 1e-9)
    assert np.abs(found).sum() > 0


@pytest.mark.parametrize("script", OWN.values(), ids=OWN)
def test_written_out(client, script):
    assert_as_on_one_machine(client, script)


@pytest.mark.skipif(find_library(None) is None, reason="needs the extra apache")
@pytest.mark.parametrize("script", OF_APACHE)
def test_from_the_library(client, script):
    assert_as_on_one_machine(client, script)
