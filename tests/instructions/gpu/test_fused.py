"""Generated kernels against the CPU's unfused calls, on shapes that fit no block."""

import contextlib
import random

import numpy as np
import pytest
from scipy.sparse import csr_array, random_array

import dmlrt
from dmlrt.gpu import GPUUnavailable
from dmlrt.gpu.nvidia.library import Loader
from dmlrt.gpu.nvidia.nvrtc import Nvrtc
from dmlrt.instructions.gpu.fused import launches, sweeps, tiles

REFERENCE = dmlrt.Config.from_dict({"optimize": False})
SOFTMAX = """
    E = exp(S - rowMaxs(S))
    P = E / rowSums(E)
    loss = -sum(Y * log(P)) / nrow(P)
    D = P - Y"""
LAYER_NORM = """
    C = X - rowMeans(X)
    R = C / sqrt(rowMeans(C ^ 2) + 1e-5) * g + g"""


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def on_gpu(precision="double", **gpu):
    settings = {"device": "gpu", "precision": precision, "gpu": {"force": True, **gpu}}
    return dmlrt.Runtime(dmlrt.Config.from_dict(settings))


@pytest.fixture
def launched(any_gpu, monkeypatch):
    """For each fused launch, its programs. NVRTC compiles them too, where it is installed."""
    seen, run, text_of = [], launches._Launch.run, launches._kernel

    def noting(launch, operands):
        seen.append(launch._programs)
        return run(launch, operands)

    def compiling(text):
        with contextlib.suppress(GPUUnavailable):
            Nvrtc(Loader()).compile(text_of(text).text(np.dtype("f8"), {}), (9, 0))
        return text_of(text)

    monkeypatch.setattr(launches._Launch, "run", noting)
    monkeypatch.setattr(launches, "_kernel", compiling if any_gpu else text_of)
    return seen


def check(script, inputs, outputs="R", tolerance=1e-10, **settings):
    """Twice, since the second run finds the tickets as the first left them."""
    names = outputs.split()
    expected = dmlrt.run(script, inputs, names, config=REFERENCE)
    with on_gpu(**settings) as runtime:
        prepared = runtime.prepare(script, list(inputs), names)
        runs = [prepared(**inputs) for _ in range(2)]
    for name in names:
        for found in runs:
            np.testing.assert_allclose(
                found[name], expected[name], tolerance, tolerance, err_msg=f"{name} of {script}"
            )
    return runs


ENDS = [
    *(f"{name}({{}})" for name in ("", "sum", "mean", "min", "max", "rowSums", "rowIndexMax")),
    *(f"col{name}({{}})" for name in ("Sums", "Means", "Mins", "Maxs")),
    *("({}) %*% t(B)", "t({}) %*% A", "t(col) %*% ({})"),
]


def random_cells(rng, depth):
    if depth == 0:
        return rng.choice(["X", "X", "Y", "(A %*% B)"])
    whole, pick = random_cells(rng, depth - 1), rng.random()
    if pick < 0.2:
        return f"{rng.choice(['abs', 'tanh', 'sin', '-'])}({whole})"
    other = rng.choice(["col", "row", "s", "0.25", more := random_cells(rng, depth - 1)])
    if pick < 0.45:
        other = f"row{rng.choice(['Sums', 'Means', 'Mins', 'Maxs'])}({more})"
    return rng.choice(["({} + {})", "({} * {})", "({} - {})", "max({}, {})"]).format(whole, other)


def random_case(seed, rows, cols):
    """A chain with products and row aggregates inside it, four results of it, and its inputs."""
    rng = random.Random(seed)
    ends = [end.format(f"Z * {n + 2}") for n, end in enumerate(rng.sample(ENDS, 4))]
    lines = [f"Z = {random_cells(rng, rng.randint(1, 3))}"]
    lines += [f"R{n} = {end}" for n, end in enumerate(ends)]
    inner, whole = rng.choice([1, 3, 9]), (rows, cols)
    shapes = {"X": whole, "Y": whole, "col": (rows, 1), "row": (1, cols)}
    shapes |= {"A": (rows, inner), "B": (inner, cols)}
    inputs = {
        name: normal(*shape, seed=n).copy(rng.choice("CCF"))
        for n, (name, shape) in enumerate(shapes.items())
    }
    return "\n".join(lines), {**inputs, "s": 3}


SHAPES = [(1, 1), (1, 301), (301, 1), (67, 3), (131, 10), (700, 37), (19, 259), (5, 1031)]


@pytest.mark.parametrize("seed", range(len(SHAPES)))
def test_random_groups(launched, seed):
    precision, tolerance = ("single", 1e-3) if seed % 3 == 2 else ("double", 1e-9)
    check(*random_case(seed, *SHAPES[seed]), "R0 R1 R2 R3", tolerance, precision=precision)
    assert launched


@pytest.mark.parametrize("shape", [(37, 10), (3, 9001)], ids=["held", "streamed"])
def test_layer_norm_is_one_launch(launched, shape):
    check(LAYER_NORM, {"X": normal(*shape), "g": normal(1, shape[1])})
    assert len(launched) == 2


@pytest.mark.parametrize("shape", [(2, 67), (131, 45), (2111, 3)])
def test_a_matrix_that_is_stored_by_columns_is_walked_so(launched, shape):
    inputs = {"X": normal(*shape).copy("F"), "row": normal(1, shape[1])}
    check("R = X + row; C = colMaxs(R)", inputs, "R C")
    check("R = X + row; s = sum(R)", inputs, "R s")
    check("R = X * 2 + 1; s = sum(R)", inputs, "R s")
    assert [programs[0].stores_by_columns for programs in launched] == [True] * 6


def test_long_rows_that_are_stored_by_columns_go_call_by_call(launched, monkeypatch):
    monkeypatch.setattr("dmlrt.instructions.gpu.fused.rows.FEW_CELLS", 0)
    check("R = X / rowSums(X ^ 2)", {"X": normal(9, 70).copy("F")})
    assert not launched


def test_sums_of_many_blocks_repeat_bit_for_bit(launched):
    inputs = {"X": normal(1100, 29), "c": normal(1100, 1)}
    script = "Z = X * c; s = sum(Z); m = max(Z); R = colSums(Z); L = colMins(Z)"
    first, second = check(script, inputs, "s m R L")
    assert launched[0][0].blocks > 32 and len(launched) == 2
    assert first["s"] == second["s"] and np.array_equal(first["R"], second["R"])


@pytest.mark.parametrize("cols", [3, 70])
def test_nan_and_ties_in_aggregates(launched, cols):
    X = np.round(normal(9, cols))
    X[0], X[1, 1], X[2], X[3], X[4, -1] = np.nan, np.nan, np.inf, -np.inf, np.inf
    script = """Z = X * 2; A = rowIndexMin(Z); B = rowIndexMax(Z); C = rowMins(Z); D = rowMaxs(Z)
        E = colMaxs(Z); f = min(Z)"""
    check(script, {"X": X}, "A B C D E f")
    assert len(launched) == 2


def test_a_product_is_rounded_before_it_is_added(launched):
    check("R = X * Y - Z", {"X": (X := normal(9, 9)), "Y": X.T, "Z": X * X.T}, tolerance=0)
    assert launched


def test_the_updates_of_a_step_share_a_launch(launched):
    shapes = {"A": (33, 17), "B": (1, 17), "C": (300, 5)}
    script = "\n".join(f"M{n} = 0.9 * {n} + s * {n} ^ 2; W{n} = {n} - M{n} / s" for n in shapes)
    inputs = {name: normal(*shape) for name, shape in shapes.items()} | {"s": 0.3}
    check(script, inputs, "MA WA MB WB MC WC")
    assert [len(programs) for programs in launched] == [3, 3]


def with_zeros_against_nan(A, B):
    A[0, :], B[:, 0], A[1, 1], B[2, -1] = 0, 0, np.nan, np.inf
    return A, B


@pytest.mark.parametrize("tile", [*tiles._TILES, None], ids=str)
@pytest.mark.usefixtures("hopper")
def test_bias_and_activation_follow_a_product(launched, monkeypatch, tile):
    monkeypatch.setattr(tiles, "_TILES", [tile] if tile else [])
    monkeypatch.setitem(tiles._HIGHEST_COST, 8, np.inf)
    X, W = with_zeros_against_nan(normal(67, 45), normal(45, 35))
    inputs = {"X": X, "W": W.copy("F"), "b": normal(1, 35)}
    check("R = max(X %*% W + b, 0); c = sum(R > 1)", inputs, "R c")
    assert [programs[0].tile for programs in launched] == [tile, tile]


@pytest.mark.parametrize("precision", ["double", "single", "bf16"])
@pytest.mark.usefixtures("hopper")
def test_a_small_product_reads_either_factor_transposed(launched, precision):
    inputs = {"A": normal(21, 19), "B": normal(21, 9), "C": normal(7, 19)}
    tolerance = {"double": 1e-10, "single": 1e-5, "bf16": 0.05}[precision]
    check("R = t(A) %*% B; S = A %*% t(C)", inputs, "R S", tolerance, precision=precision)
    assert all(program.tile for programs in launched for program in programs) and launched


@pytest.mark.parametrize("classes", [3, 7, 10, 29, 45, 75])
def test_scores_softmax_and_loss_are_one_launch(launched, classes):
    inputs = {"X": normal(37, 23), "W": normal(23, classes), "Y": normal(37, classes) ** 2}
    check(f"S = X %*% W{SOFTMAX}", inputs, "loss D")
    assert len(launched) == 2


@pytest.mark.parametrize(
    ("orders", "precision"), [("CC", "double"), ("FF", "double"), ("CF", "single")]
)
@pytest.mark.usefixtures("hopper")
def test_a_large_product_that_is_only_aggregated_is_never_stored(
    launched, monkeypatch, orders, precision
):
    monkeypatch.setattr(sweeps, "_FEWEST_PANELS_DOWN", 0)
    A, B = with_zeros_against_nan(np.round(normal(777, 11) * 3), np.round(normal(11, 75) * 3))
    inputs = {"A": A.copy(orders[0]), "B": B.copy(orders[1]), "b": np.round(normal(1, 75))}
    script = "D = A %*% B + b; I = rowIndexMin(D); M = rowMaxs(D); R = rowMeans(D); s = sum(D > 0)"
    check(script, inputs, "I M R s", 1e-6, precision=precision)
    assert [type(programs[0]) for programs in launched] == [sweeps.SweepProgram] * 2


@pytest.mark.parametrize(
    ("rows", "cols", "vectors"), [(301, 20, 1), (45, 1031, 1), (99, 3, 2), (83, 70, 3)]
)
def test_both_products_read_the_matrix_in_one_pass(launched, rows, cols, vectors):
    X, V = normal(rows, cols), normal(cols, vectors)
    X[5, 1], V[1], weights = np.nan, 0, np.arange(rows)[:, None] % 5.0
    check("R = t(X) %*% (w * tanh(X %*% V))", {"X": X, "V": V, "w": weights})
    assert len(launched) == 2


def test_a_narrow_factor_on_the_left(launched):
    inputs = {"A": normal(83, 2), "B": normal(2, 41)}
    check("Z = abs(tanh(A * 2) %*% B); R = t(A) %*% Z", inputs)
    assert len(launched) == 2


@pytest.mark.parametrize("deterministic", [False, True])
def test_one_pass_over_a_sparse_matrix(launched, deterministic):
    S = csr_array(random_array((131, 1100), density=0.02, random_state=0))
    inputs = {"S": S, "V": normal(1100, 2), "w": normal(131, 1)}
    check("R = t(S) %*% (w * (S %*% V))", inputs, deterministic=deterministic)
    assert [bool(programs[0].zeroed) for programs in launched] == [not deterministic] * 2


def test_operands_that_do_not_fit_together_go_call_by_call(launched):
    inputs = {name: normal(128, 256, seed=n) for n, name in enumerate("ABCDEF")}
    check("R = A + B + C + D + E + F", inputs, memory_limit="1MiB")
