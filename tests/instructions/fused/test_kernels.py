"""Fused kernels on the CPU give what the separate calls do."""

import itertools

import numpy as np
import pytest
import scipy.sparse

import dmlrt
from dmlrt.instructions.cell_functions import CELL_FUNCTIONS
from dmlrt.instructions.fused.target import HostTarget
from dmlrt.instructions.registry import import_all_builtins

RANDOM = np.random.default_rng(3)
SPECIAL = [0, -0.0, 1, -1, 0.5, -2.5, 2, 3, 7.3, 1e-30, 3e9, -1e30, np.inf, -np.inf, np.nan]
TOLERANCES = {"double": 1e-12, "single": 3e-5}
PRECISIONS = pytest.mark.parametrize("precision", TOLERANCES)
AGGREGATES = [
    *("sum", "mean", "min", "max", "colSums", "colMeans", "colMins", "colMaxs"),
    *("rowSums", "rowMeans", "rowMins", "rowMaxs", "rowIndexMin", "rowIndexMax"),
]


class Watched(HostTarget):
    """Notes whether each call of a kernel ran natively."""

    def __init__(self):
        super().__init__()
        self.ran = []

    def kernel(self, groups):
        kernel = super().kernel(groups)

        def call(session, operands):
            outputs = kernel(session, operands)
            self.ran.append(outputs is not NotImplemented)
            return outputs

        return kernel and call


def fused(expressions, inputs, start="", **settings):
    names = [f"r{at}" for at in range(len(expressions))]
    script = start + "".join(map("\n{} = {}".format, names, expressions))
    target = Watched()
    with dmlrt.Runtime(dmlrt.Config.from_dict({"threads": 3, **settings})) as runtime:
        if settings.get("optimize", True):
            runtime._engine.native_mode = "at once"
            runtime._engine.fusion_target = lambda operands: target
        results = runtime.run(script, inputs, names)
    return [results[name] for name in names], target.ran


def check(expressions, inputs, start="", precision="double", declines=False, floor=1):
    given, ran = fused(expressions, inputs, start, precision=precision)
    wanted, _ = fused(expressions, inputs, start, precision=precision, optimize=False)
    assert ran and all(ran) != declines
    for expression, one, other in zip(expressions, given, wanted, strict=True):
        tolerance = TOLERANCES[precision]
        np.testing.assert_allclose(
            one, other, tolerance, tolerance * floor, err_msg=expression, strict=True
        )
    return ran


def cell_calls():
    import_all_builtins()
    for function in CELL_FUNCTIONS.values():
        name, operands = function.name, ["X", "Y", "Z"][: function.arity]
        if name == "replace":
            yield "replace(target=X, pattern=Y, replacement=Z)"
        elif name[0].isalpha():
            yield f"{name}({', '.join(operands)})"
        elif name[0] != "@":
            yield f"X {name} Y" if function.arity == 2 else f"{name}X"


@PRECISIONS
def test_every_cell_function_on_special_values(precision):
    X, Y = np.array(list(itertools.product(SPECIAL, SPECIAL))).T[:, :, None].copy()
    check(list(cell_calls()), {"X": X, "Y": Y, "Z": X[::-1].copy()}, "", precision, floor=0)


@pytest.mark.parametrize("exponent", [0, 0.5, 1, 2, 3, -1, -2.5, np.inf, np.nan])
def test_powers_of_a_number(exponent):
    check(["X ^ k", "k ^ X"], {"X": np.array([SPECIAL]), "k": exponent}, floor=0)


@pytest.mark.parametrize(
    ("shape", "precision"),
    [
        *itertools.product([(1, 1), (37, 1), (1, 45), (61, 6), (3001, 35)], ["double"]),
        *itertools.product([(1501, 3), (9, 4099)], ["single"]),
    ],
)
def test_aggregates_and_broadcasting(shape, precision):
    inputs = {
        "X": RANDOM.integers(1, 5, shape).astype(float),
        "c": RANDOM.integers(1, 9, (shape[0], 1)) / 2,
        "r": RANDOM.integers(0, 2, (1, shape[1])) / 4,
        "o": np.full((1, 1), 3.0),
    }
    expressions = ["D", *(f"{name}(D)" for name in AGGREGATES)]
    check(expressions, inputs, "D = (X + r) * c - o", precision)


def test_aggregates_of_special_values():
    rows = np.array(list(itertools.product([1, np.inf, -np.inf, np.nan], repeat=5)))
    for X in (rows, rows[np.isfinite(rows[:, 1:]).all(axis=1)][:2].repeat(512, axis=0)):
        check([f"{name}(X)" for name in AGGREGATES], {"X": X})


@PRECISIONS
def test_long_sums_lose_no_digits(precision):
    X = np.full((1, 3_000_000), 0.1, np.float64 if precision == "double" else np.float32)
    (total, by_row), _ = fused(["sum(X)", "rowSums(X)"], {"X": X}, precision=precision)
    exact = 3_000_000 * float(X[0, 0])
    assert [total, by_row[0, 0]] == pytest.approx(
        [exact] * 2, rel=float(np.finfo(X.dtype).eps), abs=0
    )


def test_small_sums_do_not_depend_on_their_order():
    cells = RANDOM.random(11)
    X = np.array([RANDOM.permutation(cells) for _ in range(50)])
    (by_row, by_column), _ = fused(["rowSums(X)", "colSums(T)"], {"X": X, "T": X.T.copy()})
    assert len({*by_row.flat, *by_column.flat}) == 1


def test_sums_do_not_depend_on_the_threads():
    inputs = {"X": RANDOM.normal(size=(20000, 30)), "v": RANDOM.normal(size=(30, 1))}
    expressions = ["t(X) %*% exp(X %*% v / 9)", "sum(X ^ 2)", "colSums(X * 3)"]
    first, *others = (fused(expressions, inputs, threads=n)[0] for n in (1, 2, 5, 5))
    for other in others:
        assert all(map(np.array_equal, first, other))


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("rows", "depth", "cols", "precision"),
    [
        *((1, 1, 1, "double"), (2003, 103, 1, "double"), (1001, 37, 7, "double")),
        *((203, 5, 29, "double"), (999, 70, 1, "single"), (507, 41, 19, "single")),
    ],
)
def test_products(rows, depth, cols, precision, sparse):
    X = RANDOM.random((rows, depth)) * (RANDOM.random((rows, depth)) < 0.05 if sparse else 1)
    B = RANDOM.random((depth, cols)) / depth
    inputs = {"X": scipy.sparse.csr_array(X) if sparse else X, "B": B, "C": B.T.copy()}
    start = "E = exp(X %*% B); P = E / (1 + rowSums(E))"
    check(["t(X) %*% P", "sum(P)", "rowMaxs(2 - X %*% t(C))"], inputs, start, precision)


def test_short_sparse_rows_beside_long_ones():
    lengths = RANDOM.permutation([*range(40), 1024, 1025, 1500, *[0, 1] * 400])
    X = (np.arange(1500) < lengths[:, None]) * RANDOM.random((len(lengths), 1500))
    check(["X %*% v + 1"], {"X": scipy.sparse.csr_array(X), "v": RANDOM.random((1500, 1))})


def test_a_step_of_k_means():
    X = RANDOM.integers(0, 9, (700, 23)).astype(float)
    start = "D = -2 * X %*% t(C) + t(rowSums(C ^ 2)); P = D <= rowMins(D); P = P / rowSums(P)"
    check(["t(P) %*% X", "colSums(P)", "rowIndexMin(D)"], {"X": X, "C": X[:19]}, start)


@pytest.mark.parametrize("odd", ["X", "v", "w"])
def test_a_zero_adds_nothing_to_a_product(odd):
    inputs = {"X": RANDOM.random((50, 9)), "v": RANDOM.random((9, 1)), "w": RANDOM.random((50, 1))}
    inputs["X"][3], inputs["v"][0] = 0, 0
    inputs[odd][{"X": 7, "v": 2, "w": 3}[odd], 0] = np.inf
    check(["t(X) %*% (w * (1 + min(X %*% v, 5)))"], inputs, declines=True)


@pytest.mark.parametrize(
    "view",
    [
        np.asfortranarray,
        lambda X: np.hstack([X, X])[:, 3:14],
        lambda X: X[::-1],
        lambda X: X[:, ::-1],
    ],
)
@pytest.mark.parametrize("other", ["X", "Y"])
def test_layouts(view, other):
    X, Y = RANDOM.random((2, 40, 11))
    inputs = {"X": view(X), "Y": Y, "c": Y[:, 2:3], "r": Y[4:5]}
    expressions = ["D", "rowMeans(D)", "colMaxs(D)", "mean(D)"]
    check(expressions, inputs, f"D = X * c + {other} * r")


def test_the_callers_matrices_and_live_values_are_not_overwritten():
    X = RANDOM.random((30, 8))
    before = X.copy()
    start = "A = cumsum(X); V = A[2:9, ]; B = rev(X + 0 * A); K = cumprod(X)"
    check(["exp(A) + B", "V", "K * 2", "cummax(K)"], {"X": X}, start)
    np.testing.assert_array_equal(X, before)
