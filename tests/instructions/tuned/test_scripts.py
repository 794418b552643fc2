"""The tuned kernels as scripts reach them."""

import numpy as np
import pytest
import scipy.sparse

import dmlrt
from dmlrt.instructions.native.functions import NativeFunction
from dmlrt.instructions.sparsity import dense
from support.tuned import assert_close

IMAGES = "input_shape=[2000, 2, 6, 5]"
FILTERS = f"{IMAGES}, filter_shape=[7, 2, 6, 5]"
WINDOWS = f"{IMAGES}, pool_size=[2, 2], stride=[2, 2]"


def inputs():
    random = np.random.default_rng(0)
    # In packed records, a row's length in bytes is no multiple of a cell's.
    records = np.zeros(2000, [("flag", "u1"), ("cells", "f8", 60)])
    records["cells"] = random.random((2000, 60))
    S, T = (scipy.sparse.random_array((2000, 60), density=0.04, rng=random) for _ in range(2))
    return {"X": records["cells"], "W": random.random((7, 60)), "S": S, "T": T}


def outcome(expression, mode):
    with dmlrt.Runtime() as runtime:
        runtime._engine.native_mode = mode
        return dense(runtime.run(f"result = {expression}", inputs(), ["result"])["result"])


@pytest.mark.parametrize(
    ("expression", "module"),
    [
        ("X %*% t(W)", "dense_products"),
        ("W %*% t(S)", "sparse_products"),
        ("t(S) %*% T", "sparse_pairs"),
        ("S - T", "patterns"),
        ("S * T", "patterns"),
        ("cbind(X, X)", "copying"),
        ("order(target=X, by=3)", "copying"),
        ("cummax(X)", "running"),
        ("table(seq(1, 2000), rowIndexMax(X))", "tables"),
        ("rand(rows=300, cols=200, sparsity=0.05, seed=1)", "uniform"),
        (f"conv2d(X, W, {FILTERS})", "convolution"),
        (f"conv2d_backward_data(W, X[, 1:7], {FILTERS})", "convolution"),
        (f"conv2d_backward_filter(X, X[, 1:7], {FILTERS})", "convolution"),
        (f"max_pool_backward(X, X[, 1:12], {WINDOWS})", "pooling"),
        ("lstm(X, W[, 1:16], W[1, 1:16], X[, 1:4], X[, 5:8], TRUE)", "recurrent"),
    ],
)
def test_a_builtin_uses_its_kernel_only_where_that_is_allowed(monkeypatch, expression, module):
    used, find = set(), NativeFunction.variant

    def watched(function, arguments):
        used.add(function.find("__name__").rpartition(".")[2])
        return find(function, arguments)

    monkeypatch.setattr(NativeFunction, "variant", watched)
    expected = outcome(expression, "never")
    assert not used
    assert_close(outcome(expression, "at once"), expected)
    assert module in used
