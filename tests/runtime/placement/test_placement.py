"""Scripts on the GPU: where they run, what they copy, and what they leave behind."""

import itertools

import numpy as np
import pytest
from scipy.sparse import random_array

import dmlrt
from dmlrt.cli import main
from dmlrt.gpu.settings import EVICTION_POLICIES
from support.foreign_arrays import address_of, get, put

X = np.random.default_rng(0).normal(size=(300, 200))
MIB = 2**20


def on_gpu(**gpu):
    return dmlrt.Runtime(dmlrt.Config.from_dict({"device": "gpu", "gpu": {"force": True, **gpu}}))


def assert_as_on_cpu(runtime, script, inputs=None, outputs=("R",)):
    found, expected = runtime.run(script, inputs, outputs), dmlrt.run(script, inputs, outputs)
    for name in outputs:
        got, want = (each[name] for each in (found, expected))
        got, want = (each.toarray() if hasattr(each, "indptr") else each for each in (got, want))
        np.testing.assert_allclose(got, want, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("force", [True, False])
def test_matrices_stay_on_the_device(fake, force):
    script = "R = t(X[1, ]); for (i in 1:3) R = t(X) %*% tanh(X %*% R) / 300"
    with on_gpu(force=force) as runtime:
        assert_as_on_cpu(runtime, script, {"X": X})
    assert fake.launches["fused"] >= 3
    assert fake.calls["cuMemcpyHtoDAsync_v2"] <= 2
    assert fake.calls["cuMemcpyDtoHAsync_v2"] == 1


def test_tiny_matrices_stay_on_the_host_unless_forced(fake):
    script = "R = matrix(1, 3, 3); for (i in 1:20) { R = R %*% R / sum(R); R[2, ] = R[1, ] > 0 }"
    with on_gpu(force=False) as runtime:
        assert_as_on_cpu(runtime, script)
    assert not fake.launches and not fake.calls["cuMemAlloc_v2"]


@pytest.mark.parametrize("force", [True, False])
def test_a_loop_over_single_cells_moves_to_the_host(fake, force):
    script = """
        R = X * 2
        for (i in 2:300) for (j in 1:10) R[i, j] = as.scalar(R[i - 1, j]) + 1
        R = R + 1
    """
    with on_gpu(force=force) as runtime:
        assert_as_on_cpu(runtime, script, {"X": X})
    assert fake.launches.total() < 300


@pytest.mark.parametrize("force", [True, False])
@pytest.mark.parametrize("made", ["X + 1", "round(X) + median(X[, 1]) + cumsumprod(X[, 1:2])", "X"])
@pytest.mark.parametrize("alias", ["R", "t(R)", "matrix(R, 200, 300)", "R[1:9, ]", "list(R)"])
def test_a_write_reaches_no_alias_and_no_stale_copy(any_gpu, force, made, alias):
    script = f"""
        R = {made}
        for (i in 1:2) {{
            A = {alias}
            before = sum(R) + median(R[, 1])
            R[1:200, ] = i
            R[seq(1, 3), ] = -i
            R[5, 5] = sum(R) + median(R[, 1]) + before
        }}
        A = as.matrix(A{"[1]" * ("list" in alias)})
    """
    given = X.copy()
    with on_gpu(force=force) as runtime:
        assert_as_on_cpu(runtime, script, {"X": given}, ["R", "A"])
    assert np.array_equal(given, X)


def test_an_input_that_changes_between_calls_is_read_again(any_gpu):
    given = X.copy()
    with on_gpu() as runtime:
        total = runtime.prepare("s = sum(X)", ["X"], ["s"])
        total(X=given)
        given[:] = 1
        assert total(X=given)["s"] == given.size


@pytest.mark.parametrize(
    "expression",
    [
        "S %*% t(X)",
        "X %*% t(S * 2 > 1)",
        "t(S) + 1",
        "S %*% t(S)",
        "S %*% t(X / (X > -3))",
        "rowSums(S) + mean(S) + max(colSums(S - S))",
        "cumsum(S)[1:9, ] * X[1, ]",
    ],
)
def test_sparse_matrices_give_the_hosts_results(any_gpu, expression):
    S = random_array((400, 200), density=0.02, random_state=0).tocsr()
    with on_gpu() as runtime:
        assert_as_on_cpu(runtime, f"R = {expression}", {"S": S, "X": X})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize(
    ("expression", "builtin"),
    [
        ("S %*% t(S * (S > 0.8))", "%*%"),
        ("t(S) %*% S", "%*%"),
        ("S / (rowSums(S) + 1)", "/"),
        ("S / rowSums(S)", "/"),
        ("rbind((S * 2)[7:390, ], (S * 3)[400, ])", "[]"),
        ("S - X %*% t(X[1:200, ])", "-"),
        ("table(ceil(abs(X) * 300), ceil(X * X * 90), X, 700, 900)", "table"),
        ("table(ceil(abs(X)), 2, X)", "table"),
        ("det(X[1:9, 1:9]) + det(rev(X[1:9, 1:9]) * 2) + det(X[1:3, 1:3] * 0)", "det"),
    ],
)
def test_sparse_work_and_det_stay_on_the_gpu(any_gpu, capsys, expression, builtin, deterministic):
    script = f"""
        S = rand(rows=400, cols=200, sparsity=0.02, seed=1)
        X = rand(rows=400, cols=20, pdf="normal", seed=2)
        R = {expression}
    """
    with on_gpu(deterministic=deterministic) as runtime:
        assert_as_on_cpu(runtime, script)
    options = [
        "-gpu",
        "force",
        "-stats",
        "30",
        "--set",
        f"gpu.deterministic={deterministic}".lower(),
    ]
    assert main(["-s", f"{script} print(sum(as.matrix(R)))", *options]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [row[1] for row in rows if row[0] == builtin] == ["gpu"]


@pytest.mark.parametrize("rest", ["U %*% t(U) - S", "U %*% t(U) - t(S)", "S[, 1:2] %*% t(U)"])
def test_a_mask_that_stores_zeros_is_counted_alike_in_each_step(any_gpu, rest):
    S = random_array((1100, 1100), density=0.002, random_state=0).tocsr()
    with on_gpu() as runtime:
        script = f"W = S > 0.5; R = rowSums(W * ({rest}))"
        assert_as_on_cpu(runtime, script, {"S": S, "U": X.reshape(-1, 2)[:1100]})
        assert runtime.memory().peak < MIB


def test_a_masked_product_never_goes_dense(any_gpu):
    script = """
        W = rand(rows=4000, cols=3000, sparsity=0.001, seed=1)
        U = rand(rows=4000, cols=2, seed=2); V = rand(rows=3000, cols=2, seed=3)
        R = t(U) %*% (W * (U %*% t(V) - W))
    """
    with on_gpu() as runtime:
        assert_as_on_cpu(runtime, script)
        assert 0 < runtime.memory().peak < 2 * MIB


@pytest.mark.parametrize("shape", [(1001, 3), (2, 2001)])
def test_seeded_uniform_draws_are_the_hosts_bit_for_bit(any_gpu, shape):
    script = "R = rand(rows={}, cols={}, min=-3, max=0.1, seed=-77)".format(*shape)
    with on_gpu() as runtime:
        assert np.array_equal(runtime.run(script, {}, "R")["R"], dmlrt.run(script, {}, "R")["R"])
        assert runtime.memory().peak > 0


@pytest.mark.parametrize("free", ["lazy", "eager"])
@pytest.mark.parametrize("eviction", EVICTION_POLICIES)
def test_three_times_the_limit_gives_the_unlimited_result(any_gpu, eviction, free):
    script = """
        parts = list()
        for (i in 1:20) parts = append(parts, X * i)
        R = X
        for (round in 1:2) for (i in 1:20) {
            P = as.matrix(parts[i])
            P[1:2, ] = X[3:4, ]
            parts[i] = t(t(tanh(P + R)))
            R = R + cumsum(P) / 1000
        }
    """
    with on_gpu() as unlimited, on_gpu(memory_limit=3 * MIB, eviction=eviction, free=free) as small:
        found = small.run(script, {"X": X}, ["R"])["R"]
        figures = small.memory()
        assert figures.evictions > 20 and figures.peak <= 3 * MIB
        assert any_gpu is None or any_gpu.peak <= 3 * MIB
        assert np.array_equal(found, unlimited.run(script, {"X": X}, ["R"])["R"])
        assert unlimited.memory().peak > 9 * MIB


def test_evicting_the_copy_of_a_host_matrix_needs_no_transfer(fake):
    inputs = {name: X + number for number, name in enumerate("ABC")}
    with on_gpu(memory_limit=MIB + MIB // 8) as runtime:
        assert_as_on_cpu(runtime, "R = max(A) + max(B) + max(C) + min(A)", inputs)
        assert runtime.memory().evictions == 2
    assert fake.calls["cuMemcpyDtoHAsync_v2"] == 4


def test_running_out_names_the_line_and_leaves_the_runtime_usable(any_gpu):
    with on_gpu(memory_limit=MIB) as runtime:
        with pytest.raises(dmlrt.DMLError, match=r"requested.*live.*kept.*pinned") as caught:
            runtime.run("A = X + 1\nR = A %*% t(A)", {"X": X}, ["R"])
        assert caught.value.line == 2
        assert runtime.memory().live == runtime.memory().kept == 0
        assert_as_on_cpu(runtime, "R = X + 1", {"X": X})


def test_a_failure_of_any_call_is_an_error_of_the_script(fake):
    script = "A = X + 1; A[1, ] = colSums(A); R = sum(t(A) %*% A) + median(A[, 1])"
    with on_gpu(free="eager") as runtime:
        run = runtime.prepare(script, ["X"], ["R"])
        expected = run(X=X[:9])
        for number in itertools.count(1):
            fake.fail_call(number)
            try:
                assert run(X=X[:9]) == expected
                break
            except dmlrt.DMLError as error:
                assert fake.failed and "internal error" not in error.message
            assert fake.used == 0
        assert number > 15 and not fake.failed
        fake.fail_call(None)


def test_ctrl_c_releases_all_memory(fake, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("dmlrt.gpu.scans.scan", interrupt)
    with on_gpu() as runtime:
        with pytest.raises(KeyboardInterrupt):
            runtime.run("A = X + 1; B = A * 2; R = A * cumsum(B)", {"X": X}, ["R"])
        assert fake.peak > 0 == fake.used


def test_values_are_released_at_their_last_use(any_gpu):
    with on_gpu(free="eager") as runtime:
        runtime.run("R = X; for (i in 1:9) R = exp(-R * R) + i", {"X": X}, ["R"])
        assert runtime.memory().peak <= 4.3 * X.nbytes


def test_runtimes_share_no_settings_and_trim_gives_back(any_gpu):
    with on_gpu(free="eager") as eager, on_gpu() as lazy:
        for runtime in eager, lazy:
            runtime.run("s = sum(X + 1)", {"X": X}, ["s"])
        assert eager.memory().kept == 0 < lazy.memory().kept
        lazy.trim()
        assert lazy.memory().kept == 0


def test_device_arrays_go_through_without_a_copy_and_are_never_written(any_gpu):
    foreign, address = put(any_gpu, X)
    with on_gpu() as runtime:
        found = runtime.run("T = t(X); X[1, ] = X[2, ]; s = sum(X)", {"X": foreign}, ["T", "X"])
        assert runtime.memory().peak < 1.2 * X.nbytes
    assert address_of(found["T"]) == address
    assert np.array_equal(get(found["X"]), X[[1, *range(1, 300)]])
    assert np.array_equal(get(foreign), X)


def test_a_device_array_with_no_dimensions_is_a_scalar(any_gpu):
    inputs = {"n": put(any_gpu, np.array(3))[0], "x": put(any_gpu, np.array(0.5, "f4"))[0]}
    with on_gpu() as runtime:
        assert runtime.run("s = n + ' ' + x", inputs, ["s"]) == {"s": "3 0.5"}


@pytest.mark.gpu
def test_a_sparse_matrix_of_cupy_is_taken(real_gpu):
    from cupyx.scipy.sparse import eye

    with on_gpu() as runtime:
        assert runtime.run("s = sum(S)", {"S": eye(3)}, ["s"]) == {"s": 3}


def test_two_results_on_the_device_share_no_memory(any_gpu):
    with on_gpu() as runtime:
        found = runtime.run("A = X + 1; B = t(A)", {"X": put(any_gpu, X)[0]}, ["A", "B"])
    found["A"][...] = 0
    assert np.array_equal(get(found["B"]), X.T + 1)


def test_explain_and_stats_say_where_work_runs(any_gpu, capsys):
    script = "X = rand(rows=5, cols=5000, seed=1); print(countDistinct(X %*% t(X)))"
    assert main(["-s", script, "-gpu", "force", "-explain", "-stats"]) == 0
    lines = capsys.readouterr().out.splitlines()
    for name, device in ("%*%", "gpu"), ("countDistinct", "cpu"):
        assert sum(name in line and device in line for line in lines) == 2
    assert any("cuBLAS calls: cublasGemmEx_64 1" in line for line in lines)


def test_a_udf_of_a_transform_may_run_on_the_device(fake):
    script = """
        squashed = function(matrix[double] X) return (matrix[double] Y) { Y = tanh(X) * 2 }
        spec = "{ids: true, udf: {name: squashed, ids: [2]}}"
        [R, M] = transformencode(target=as.frame(X[, 1:3]), spec=spec)
    """
    with on_gpu(force=True) as runtime:
        assert_as_on_cpu(runtime, script, {"X": X})
    assert fake.launches


@pytest.mark.parametrize(
    "product",
    ["G %*% A", "t(A) %*% t(G)", "P %*% A", "A %*% t(A)", "(P * A[, 1]) %*% A", "t(A) %*% P"],
)
def test_a_zero_adds_nothing_to_a_product(any_gpu, product):
    A = np.where(X[:, :7] > 0, X[:, :7], 0)
    A[3, 0], A[5, 2], A[8, 2] = np.nan, np.inf, -np.inf
    picks = "G = table(seq(1, 9), seq(10, 2), 9, 300); P = table(seq(1, 300), seq(300, 1))\n"
    with on_gpu() as runtime:
        assert_as_on_cpu(runtime, f"{picks}R = {product}", {"A": A})
