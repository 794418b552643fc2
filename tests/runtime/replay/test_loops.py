"""Loops give the same with graphs as without, on a fake GPU that reorders what it may."""

from functools import partial

import numpy as np
import pytest
from scipy.sparse import random_array

import dmlrt
from dmlrt.cli import main
from dmlrt.runtime.replay import watching
from support.replay import agreed_outcome, assert_same, outcome

RNG = np.random.default_rng(0)
INPUTS = {
    "X": RNG.random((22, 4)),
    "y": RNG.random((22, 1)),
    "labels": RNG.integers(1, 4, (22, 1)),
    "order": RNG.permutation(22)[:, None] + 1,
    "S": random_array((400, 300), density=0.01, rng=RNG, format="csr"),
}
PRELUDE = """\
# It calls itself, so it is never inlined.
scaled = function(matrix[double] A, double by, int times) return (matrix[double] B, double s) {
  B = A * by; s = sum(B)
  if (times > 1) { [B, s] = scaled(B, by, times - 1) }
}
rows_of = function(matrix[double] A, int first) return (matrix[double] B) {
  B = A[first:(first + 1), ] }
w = t(X[1, ]); s = 0
"""
STEP = "w = w - 0.1 * t(X) %*% (X %*% w - y) / 22"
#: Each leaves `w` and `s`, and has 20 rounds or more.
LOOPS = {
    "scalars that change": "for (i in 1:20) w = w * (1 - 0.1 / sqrt(i)) + i %% 3",
    "a running loss": f"for (i in 1:20) {{ {STEP}; s = s + sum(w ^ 2) / 2 }}",
    "prints": f"""for (i in 1:30) {{ {STEP}; s = s - max(w); print("a " + i)
        if (i %% 7 == 0) print("%d %.9f", i, s); print("b") }}""",
    "a short last batch": """for (i in 0:29) { a = i %% 3 * 8 + 1; b = min(a + 7, 22)
        r = X[a:b, ] %*% w - y[a:b, ]; w = w - 0.1 * t(X[a:b, ]) %*% r; s = mean(r) }""",
    "a carried shape that changes": """for (i in 0:29) { w = X[1:(i %% 2 + 2), ] * sum(w) / 9 }""",
    "an index vector": "for (i in 1:20) w = w / 2 + t(colSums(X[order[i:(i + 2), ], ]))",
    "an index on the device": """o = order + 0
        for (i in 1:20) w = w / 2 + t(X[as.scalar(o[i, 1]), ])""",
    "an index on the host": """for (i in 1:20) {
        a = as.scalar(labels[i, 1] + 1); w = w / 2 + t(colSums(X[a:(a + 3), ])) }""",
    "a random start": """for (i in 1:20) { a = as.integer(as.scalar(rand(min=1, max=20)))
        w = w / 2 + t(colSums(X[a:(a + 2), ])) }""",
    "a sequence that moves": "for (i in 1:20) w = w / 2 + t(colSums(X[seq(i, i + 2), ]))",
    "sample": "for (i in 1:20) w = w / 2 + t(colSums(X[sample(22, 5), ]))",
    "dropout": """for (i in 1:20) {
        w = w * (rand(rows=4, cols=1) < 0.8) + rand(rows=4, cols=1, seed=i)
        if (i == 11) w = w + rand(rows=4, cols=1, pdf="normal") }; s = sum(rand(rows=2, cols=2))""",
    "a seed that comes and goes": "for (i in 1:20) w = w + rand(rows=4, cols=1, seed=i %% 2 - 1)",
    "one-hot labels": """for (i in 1:20) { T = table(seq(1, 3), labels[i:(i + 2), ], 3, 4)
        w = w / 2 + t(colSums(T)) }""",
    "a history": f"""H = matrix(0, 20, 5); K = H
        for (i in 1:20) {{ {STEP}; H[i, 1:4] = t(w); H[i, 5] = sum(H) }}; w = H - K""",
    "a history and a branch": """H = matrix(1, 20, 1)
        for (i in 1:20) { H[i, 1] = sum(H); if (sum(H) > 2000) s = s + 1 }; w = H""",
    "a matrix that is kept before it is written": """H = X + 0; P = H
        for (i in 1:20) { P = H; H[i, ] = P[i + 1, ] * 2; s = s + sum(P) }; w = cbind(H, P)""",
    "a write to what the loop does not change": """Z = X + 0
        for (i in 1:20) { T = Z; T[i, 1] = 9; w = w + t(colSums(T)) }""",
    "a swap": """a = w + 1; b = w * 2
        for (i in 1:21) { c = a; a = b; b = c; w = w / 2 + a; v = w }; w = cbind(w, v, a, b)""",
    "an update now and then": """g = 0 * w
        for (i in 1:40) { g = g + w * i; if (i %% 4 == 0) { w = w - g / 999; g = 0 * g } }""",
    "transposes": "w = X[1:4, ]; for (i in 1:20) w = t(w) * 0.5 + i",
    "calls": """for (i in 1:20) { [w, t] = scaled(w + i, 0.5, 2); s = s + t }""",
    "lists": """P = list(a=w, b=w * 2, rate=0.5)
        for (i in 1:20) { r = as.scalar(P["rate"]); a = as.matrix(P["a"])
          P = list(a=as.matrix(P["b"]) * r, b=a + 1, rate=r * 0.99 + sum(a) / 999) }
        w = as.matrix(P[1]); s = as.scalar(P[3])""",
    "layers": """P = list(w, w + 1, w + 2)
        for (i in 1:20) for (k in 1:3) { w = w / 2 + as.matrix(P[k]); P[k] = w / i }""",
    "an inner loop that moves": "for (i in 1:20) for (k in i:(i + 2)) w = w / 2 + t(X[k, ])",
    "conjugate gradient": """A = t(S) %*% S; r = t(colSums(S)); p = r; w = 0 * r; n = sum(r ^ 2)
        while (s < 45 & n > 1e-30) { q = t(S) %*% (S %*% p) + 9 * p; a = n / sum(p * q)
          w = w + a * p; r = r - a * q; m = sum(r ^ 2); p = r + m / n * p; n = m; s = s + 1
          r = r + 1 / s }""",
    "a sparse matrix and a number": """w = t(colSums(S)); k = sum(X) / 99
        for (i in 1:20) w = w / 2 + t(S * k) %*% (S %*% w) / 9""",
    "sparse cells that change between two runs": """w = t(colSums(S)); for (e in 1:3) {
        T = S * (e + sum(w) / 1e9); for (i in 1:15) w = t(T) %*% (T %*% w) / (9 * e * e + i) }""",
    "a sparse pattern that changes between two runs": """w = t(colSums(S)); for (e in 1:5) {
        T = roll(S, e); for (i in 1:14) w = t(T) %*% (T %*% w) / (9 + i) }""",
    "the best so far": """best = w; least = 1e9; for (i in 1:30) { before = w; w = w + sin(i)
        if (sum(w ^ 2) < least) { least = sum(w ^ 2); best = w }
        w[1, 1] = 3; s = s + sum(before - w) }; w = cbind(w, best, before)""",
    "a name and a type that change late": """P = list(a=w, b=2 * w); for (i in 1:30) {
        s = ifelse(i > 27, 2.5, 2); w = w / s + as.matrix(P[ifelse(i > 24, "a", "b")]) }""",
    "a choice between a double and an int": """for (i in 1:30) { n = sqrt(sum(w ^ 2))
        s = ifelse(n > 3, 3 / n, 1); w = w * (0.9 * s) * ifelse(n > 4, -1, 1) + i %% 7 / 4
        print(s) }""",
    "a number that is printed or tested, and then used": """for (i in 1:20) { n = sum(w ^ 2)
        print(n); b = n > 99; if (b) s = s + 1; w = w / sqrt(n) + b + i }""",
    "a test on the device": "while (sum(w) < 1e6) { w = w * 1.2 + 0.1; s = s + 1 }",
    "a flag": "on = TRUE; while (on) { w = w * 1.2 + 0.1; on = max(w) < 1e6; s = s + 1 }",
    "a branch on the device": """for (i in 1:30) {
        if (sum(w) > 9) w = w / 4 else w = w * 2 + rand(rows=4, cols=1) }""",
    "arithmetic on reductions": """b = FALSE; for (i in 1:20) { n = sqrt(sum(w ^ 2)); b = n > 3 & !b
        w = w * min(1, 2 / n) + ifelse(b, -n, n %% 2) + b + as.matrix(n) + matrix(-n, 4, 1) / i
        s = as.integer(n) }; print(b)""",
    "text": """t = ""; for (i in 1:20) { w = w + 1; t = t + " " + round(sum(w)) }; print(t)""",
    "the counter afterwards": "for (i in seq(60, 1, -3)) w = w + i; s = i",
    "epochs": """for (e in 1:4) { Z = X * e; keep = list(Z, w); s = 0.0
        for (i in 1:20) { w = w / e + t(Z[i, ]); s = s + sum(w) }; print(s) }""",
    "a built-in number that changes": """for (e in 1:3) for (i in 1:20)
        w = w / 2 + rand(rows=4, cols=1, min=e, max=9, seed=i)""",
    "a matrix that is printed now and then": f"""for (i in 1:30) {{
        {STEP}; if (i %% 9 == 0) print(toString(w)) }}""",
    "a recurrent layer": """W = rand(rows=5, cols=12, seed=1); b = W[1, ]; z = matrix(0, 2, 3)
        for (i in 1:20) { B = X[i:(i + 1), ]; [H, c, o, cc, g] = lstm(B, W, b, z, z, FALSE)
          [dX, dW, db] = lstm_backward(B, W, b, z, z, FALSE, H, z, o, cc, g)
          W = W - dW; b = b - db }; w = W""",
    "images": """F = X[1:2, ]; for (i in 1:20) { B = matrix(X[i:(i + 1), ], 1, 8)
        C = conv2d(B, F, input_shape=[1,1,2,4], filter_shape=[2,1,2,2], stride=[1,1], padding=[0,0])
        F = F - 0.01 * conv2d_backward_filter(B, activation(C, mode="tanh"), input_shape=[1,1,2,4],
          filter_shape=[2,1,2,2], stride=[1,1], padding=[0,0]) }; w = F""",
    "rows in other places": """for (i in 1:20) {
        w = rev(w) / 2 + roll(diag(diag(w) + i), 1); s = s + trace(w %*% t(w)) }""",
    "many small products": """for (i in 1:20)
        w = t(colMeans(batch_matmul(X * t(w), X, [2, 2, 2], TRUE, i %% 2 == 0)))""",
    "the gradient of a part": """for (i in 1:20) {
        g = grad(sum(w[2:3, ] ^ 2) + sum(w[labels[i:(i + 2), ], ] ^ 2), w); w = w - g / 9 }""",
    "gradients": """for (i in 1:20) { loss = mean(tanh(rows_of(X, i) %*% w - 1) ^ 2)
        g = grad(loss, w); w = w - 0.1 * g; s = s + loss }""",
}


def run_loop(loop, **settings):
    return agreed_outcome(PRELUDE + loop, INPUTS, ["w", "s"], **settings)


def runtime_with(**settings):
    return dmlrt.Runtime(dmlrt.Config.from_dict({"device": "gpu", "gpu.force": True, **settings}))


@pytest.fixture(autouse=True)
def short_loops_are_replayed_whatever_the_clock_says(monkeypatch):
    monkeypatch.setattr(watching, "BUSY_SECONDS", float("inf"))
    monkeypatch.setattr(watching, "WARM_UP_IF_OPEN", 8)
    monkeypatch.setattr(watching, "FEWEST_TO_RECORD", 12)


@pytest.mark.parametrize("name", LOOPS)
def test_a_replayed_loop_gives_the_same(any_gpu, name):
    got = run_loop(LOOPS[name])
    assert got.error is None
    assert got.replays >= 12, got.explanation


@pytest.mark.parametrize("name", ["a running loss", "an index on the device", "one-hot labels"])
def test_in_single_precision(any_gpu, name):
    assert run_loop(LOOPS[name], precision="single", tolerance=1e-5).replays >= 12


def test_placement_by_cost_replays_large_work_and_leaves_small_work_on_the_host(any_gpu):
    by_cost = {"gpu.force": False}
    assert "leaves the GPU idle" in run_loop(LOOPS["a running loss"], **by_cost).explanation
    large = (
        "Z = rand(rows=9000, cols=4, seed=1); for (i in 1:20) { w = w / 2 + t(colMeans(Z + i)) }"
    )
    assert run_loop(large, **by_cost).replays >= 12


@pytest.mark.parametrize(
    "loop",
    [
        "for (i in 1:30) { print(i); w = w + t(colSums(rows_of(X, i))); print(sum(w)) }",
        "for (i in 1:30) { w = w + t(colSums(X[order[1:2, ] * 0 + i, ])); if (i > 24) print(i) }",
        "for (i in 1:30) { print(i); w = w + t(colSums(X[labels * 0 + i, ])); print(-i) }",
        "for (i in 1:30) w = w + t(colSums(X[labels * 0 + i, ])); print('after')",
        "for (i in 1:30) { w = w + t(colSums(X[labels * 0 + i, ])); if (i == 26) stop('later') }",
        "for (i in 1:30) w = w + t(table(labels[1, ] * 0 + 1, labels[1, ] * 0 + 19 - i, 1, 4))",
        "for (i in 1:30) { w = w * 2; if (sum(w) > 1e6) stop('at ' + i); print(i) }",
        "for (i in 1:30) { w = w * 2; assert(sum(w) < 1e6); print(i) }",
        "n = 1; for (i in 1:99) { n = n * 3; w = w + n; print(n) }",
        "while (TRUE) { s = s + 1; w = w + t(X[labels[1, ] * 0 + s, ]) }",
    ],
)
def test_an_error_keeps_its_place_and_its_order_among_prints(any_gpu, monkeypatch, loop):
    monkeypatch.setattr("dmlrt.runtime.replay.replayer._STEPS_BETWEEN_WAITS", 128)
    got = run_loop(loop)
    assert got.error is not None
    assert got.replays >= 8, got.explanation


def test_a_wrong_index_on_a_path_that_is_not_taken_is_no_error(any_gpu):
    loop = "for (i in 1:30) { k = labels[1, ] * 0 + i; if (sum(k) <= 22) w = w + t(X[k, ]) }"
    got = run_loop(loop)
    assert got.error is None
    assert got.replays >= 20


@pytest.mark.parametrize(
    ("loop", "settings", "reason"),
    [
        (
            "for (i in 1:20) w = lower.tri(w) + w",
            {},
            "lower.tri at <script>:9:21: it goes through CuPy",
        ),
        ("for (i in 1:20) { w = w + 1; t = time(); s = t > 0 }", {}, "an effect on the host"),
        ("for (i in 1:20) w = removeEmpty(target=w + 1, margin='rows')", {}, "cells on the host"),
        ("for (i in 1:20) w = w + median(w)", {}, "it runs on the CPU"),
        ("for (i in 1:40) w = rbind(w, w[i, ])", {}, "keep changing"),
        ("for (i in 1:5) w = w * w", {}, "too few rounds"),
        (LOOPS["calls"], {"gpu.free": "eager"}, "gpu.free is eager for matrix"),
        (LOOPS["calls"], {"gpu.free.workspace": "eager"}, "gpu.free is eager for workspace"),
        (LOOPS["calls"], {"gpu.cache_limit": "4KiB"}, "over gpu.cache_limit"),
        (LOOPS["calls"], {"gpu.memory_limit": "5KiB"}, "out of GPU memory"),
        (LOOPS["calls"], {"optimize": False}, "optimize is false"),
    ],
)
def test_explain_says_why_a_loop_runs_as_instructions(fake, loop, settings, reason):
    got = run_loop(loop, **settings)
    assert got.error is None
    assert got.replays <= 5
    assert reason in got.explanation


def test_the_command_line_reports_replays(fake, capsys):
    script = "w = rand(rows=2, cols=2); for (i in 1:20) w = w * i; print(sum(w))"
    assert main(["-gpu", "force", "-explain", "-stats", "-s", script]) == 0
    out = capsys.readouterr().out
    assert "loop at <script>:1:27: 18 rounds replayed by 2 graphs" in out
    assert "GPU graphs: 2 captured, 18 rounds replayed" in out


def test_more_steps_need_no_more_waits_copies_or_graphs(fake):
    def calls(steps):
        fake.calls.clear()
        loop = f"""for (i in 1:{steps}) {{
            B = X[order[(i %% 9 + 1):(i %% 9 + 4), ], ]; w = w - t(B) %*% (B %*% w) / (9 + i)
            s = s + sum(w) }}"""
        assert outcome(PRELUDE + loop, INPUTS, ["w", "s"]).replays == steps - 2
        return fake.calls.copy()

    few, many = calls(20), calls(50)
    assert many - few == {"cuGraphLaunch": 30, "cuMemcpyHtoDAsync_v2": 30}
    assert not any("Memcpy" in node.name for node in fake.last_graph.nodes)


def test_only_work_that_conflicts_is_ordered(fake):
    loop = "a = w + 1; for (i in 1:20) { a = cumsum(a); w = cumsum(cumsum(w)) }; s = sum(a)"
    run_loop(loop)
    assert sorted(len(node.after) for node in fake.last_graph.nodes) == [0, 0, 1]


def test_a_loop_that_keeps_the_gpu_busy_is_left_alone_unless_results_must_repeat(fake, monkeypatch):
    monkeypatch.setattr(watching, "BUSY_SECONDS", 0.0)
    assert "a graph would save little" in run_loop(LOOPS["a swap"]).explanation
    assert run_loop(LOOPS["a swap"], **{"gpu.deterministic": True}).replays


@pytest.mark.parametrize(
    ("epochs", "batches", "fate"),
    [(14, 40, "its inner loops are replayed"), (20, 2, "part of the graphs of a loop around it")],
)
def test_of_two_nested_loops_the_one_that_gains_more_is_replayed(fake, epochs, batches, fate):
    assert fate in run_loop(f"for (e in 1:{epochs}) for (i in 1:{batches}) w = w + i").explanation


def test_no_round_is_run_in_vain_after_the_last(fake):
    got = outcome(PRELUDE + "while (s < 99) { w = w + 1; s = sum(w) }", INPUTS, ["w"])
    assert 0 < got.replays == fake.calls["cuGraphLaunch"]


@pytest.mark.parametrize("limit", ["192KiB", "256KiB"])
def test_graphs_are_made_again_when_memory_that_they_use_has_gone(fake, limit):
    script = """w = t(colSums(S)); for (e in 1:4) {
        for (i in 1:16) w = t(S) %*% (S %*% w) / (9 + i)
        L = list(); for (k in 1:9) L = append(L, matrix(k + e, 50, 50) + sum(w))
        for (k in 1:9) s = s + sum(as.matrix(L[k])) }"""
    got = run_loop(script, **{"gpu.memory_limit": limit})
    assert got.replays > 50, got.explanation
    assert got.graphs > 2


def test_a_loop_leaves_no_memory_behind(any_gpu):
    with runtime_with() as runtime:
        runtime.run(PRELUDE + LOOPS["scalars that change"], INPUTS, ["w"])
        assert runtime._engine.gpu.memory.counts["replays"]
        assert runtime.memory().live == 0


def test_a_prepared_script_is_replayed_on_new_inputs_and_gives_its_memory_up(any_gpu):
    script = "P = exp(X %*% W * scale); P = P / rowSums(P); best = max(P); print(nrow(X))"
    with runtime_with() as runtime:
        score, found = runtime.prepare(script, ["X", "W", "scale"], ["P", "best"]), []
        W = RNG.random((4, 3))
        for call in range(40):
            W += 0.01  # the same array with other cells
            given = {"X": RNG.random((5 + call % 2, 4)), "W": W.copy(), "scale": 1 + call / 9}
            found.append((given, score(**given | {"W": W})))
            if call == 30:
                runtime.trim()
                assert runtime.memory().live == 0
        assert runtime._engine.gpu.memory.counts["replays"] >= 28
        with pytest.raises(dmlrt.DMLError, match="cannot multiply"):
            score(X=W.T, W=W.T, scale=1.0)
    for given, results in found:
        assert_same(results, dmlrt.run(script, given, ["P", "best"]))


def test_a_prepared_script_follows_a_sparse_input_that_is_changed_in_place(any_gpu):
    S, v = INPUTS["S"].copy(), RNG.random((300, 1))
    with runtime_with() as runtime:
        script = runtime.prepare("P = t(S * 2) %*% v2 + t(S) %*% v2", ["S", "v2"], ["P"])
        for _ in range(20):
            S.data += 1
            assert_same(script(S=S, v2=S @ v)["P"], 3 * S.T @ (S @ v))


def test_equal_calls_replay_the_same_rounds_if_results_must_repeat(any_gpu):
    loop = "for (i in 1:20) w = w / sum(exp(w)) ^ 0.3 + i"
    with runtime_with(**{"gpu.deterministic": True}) as runtime:
        script = runtime.prepare(PRELUDE + loop, INPUTS, ["w"])
        assert len({script(**INPUTS)["w"].tobytes() for _ in range(12)}) == 1
        assert runtime._engine.gpu.memory.counts["replays"] == 12 * 18


def test_the_host_runs_only_so_far_ahead(fake, monkeypatch):
    def waits(steps):
        monkeypatch.setattr("dmlrt.runtime.replay.replayer._STEPS_BETWEEN_WAITS", steps)
        fake.calls.clear()
        outcome(PRELUDE + "for (i in 1:42) w = w * i", INPUTS, ["w"])
        return fake.calls["cuStreamSynchronize"]

    assert waits(20) - waits(1000) == 4


@pytest.mark.parametrize("use", ["trim", "close", "run"])
def test_printing_cannot_take_a_graphs_memory_away(fake, use):
    script = PRELUDE + "for (i in 1:20) { w = w / 2 + i; print(i) }"
    with runtime_with() as runtime:
        intrude = partial(getattr(runtime, use), *["x = 1"] * (use == "run"))
        with (
            dmlrt.Control(on_print=lambda line: line == "9" and intrude()),
            pytest.raises(dmlrt.DMLError, match="from within one of its own runs"),
        ):
            runtime.run(script, INPUTS, ["w"])
        live = []
        with dmlrt.Control(on_print=lambda _: live.append(runtime.memory().live)):
            got = runtime.run(script, INPUTS, ["w"])
    assert min(live) > 0
    assert_same(got, outcome(script, INPUTS, ["w"], **{"gpu.graphs": False}).results)


def test_cancelling_ends_a_replayed_loop(any_gpu):
    with runtime_with() as runtime:
        control = dmlrt.Control(on_print=lambda _: control.cancel())
        loop = "while (TRUE) { w = w / 2 + 1; s = s + 1; if (s == 40) print(s) }"
        with control, pytest.raises(dmlrt.Cancelled):
            runtime.run(PRELUDE + loop, INPUTS, ["w"])
        assert runtime._engine.gpu.memory.counts["replays"] > 20
        assert runtime.memory().live == 0


def test_a_failing_call_of_the_driver_gives_the_right_result_or_an_error_and_leaks_nothing(fake):
    script = PRELUDE + "for (i in 1:14) { w = w / i + sum(w); if (i == 9) print(sum(w)) }"
    want = outcome(script, INPUTS, ["w"])
    total = fake.calls.total()
    for number in range(1, total, 7):
        with runtime_with() as runtime:
            fake.fail_call(number)
            try:
                assert_same(runtime.run(script, INPUTS, ["w"]), want.results)
            except dmlrt.DMLError as error:
                assert "an injected failure" in str(error)
            fake.fail_call(None)
        assert not fake.alive()
