import json
import threading

import numpy as np
import pytest
import threadpoolctl

import dmlrt
from dmlrt.cli import main
from dmlrt.instructions.builtins.control import clock
from support.dml import failure, printed

SETUP = """
R = matrix(seq(1, 144), 12, 12); R[1, 12] = NaN
l = list(1, 2, 3, 4, 5, 6); k = ncol(R) %/% 6
"""

INDEPENDENT = [
    "R[i, ] = R[i, ] * 0",
    "R[i, 1] = R[i, 2] + R[1, 3]",
    "R[2 * i, 1] = R[2 * i - 1, 1]",
    "R[(i - 1) * k + 1:i * k, ] = -i",
    "R[(i - 1) * 2 + 1:min(i * 2, nrow(R)), 1] = i",
    "for (j in 1:k) R[(i - 1) * k + j, j] = i * j",
    "parfor (j in 1:12) R[j, i] = i - j",
    "if (i > 3) R[7 - i, 3] = i",
    "R += i * matrix(1, 12, 12)",
    "for (j in 1:2) if (i > j) R += seq(1, 12)",
    "R[i, ] += R[i, ] / 3",
    "R[1, 1] += i; R[2:3, 1] += seq(1, 2)",
    "R[i %% 2 + 1, ] += i",
    "l[i] = list(i * ncol(R))",
    "T = R; T[1, 1] = i; l[i] = sum(T[1, 1:2])",
    "k = i; R[i, 1] = k",
]
UNDECIDED = [
    "R[i %% 3 + 1, 1] = R[i %% 3 + 1, 1] * 2 + i",
    "R[as.scalar(l[i]), 1] = i",
    "for (j in 1:6) R[i, 1] = R[i, 1] + R[j, 1]",
]
DEPENDENT = [
    "R[i + 1, 1] = R[i, 1]",
    "R[1, 1] = i",
    "R[i:i + 1, ] = i",
    "R[i, 1] = sum(R)",
    "R[i, 1] = R[7 - i, 1]",
    "R[i, ] = t(R[, i])",
    "for (j in 1:3) R[j, 1] = i",
    "for (j in 1:3) R[i + 1, j] = R[i, j]",
    "for (j in 1:6) R[i, j] = R[j, i]",
    "for (j in 1:3) R[i + j, 1] = i",
    "R = R + i",
    "R += R * i",
    "R[1, 1] += R[1, 1]",
    "l = append(l, i)",
    "k += i; R[i, 1] = k",
]


def script(keyword, body, options=""):
    return (
        f"{SETUP}{keyword} (i in 1:6{options}) {{ {body}; print(i) }}\nprint(R); print(l); print(i)"
    )


def findings(body, capsys):
    main(["check", "-s", script("parfor", body), "--json"])
    return [each["severity"] for each in json.loads(capsys.readouterr().out)["diagnostics"]]


@pytest.mark.parametrize("body", INDEPENDENT + UNDECIDED)
def test_the_result_and_the_output_are_those_of_for(body, capsys):
    assert findings(body, capsys) == ["warning"] * (body in UNDECIDED)
    for threads in (1, 4):
        assert printed(script("parfor", body), threads=threads) == printed(script("for", body))


@pytest.mark.parametrize("body", DEPENDENT)
def test_dependencies_are_refused(body, capsys):
    assert findings(body, capsys) == ["error"]


@pytest.mark.parametrize("body", ["R[1, 1] = i", "R = R + i", "l = append(l, i)"])
def test_without_the_check_the_last_write_wins(body):
    assert printed(script("parfor", body, ", check=0"), threads=4) == printed(script("for", body))


@pytest.mark.parametrize("body", ["R[1, 1] += i", "R += i; l[i] = sum(R[1, 1:2])"])
def test_without_the_check_all_that_is_added_arrives(body):
    assert printed(script("parfor", body, ", check=0"), threads=4) == printed(script("for", body))


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("update", ["n = n + i", "n = i"])
def test_a_shared_scalar_is_refused_or_without_the_check_keeps_its_value(threads, update):
    assert "all update 'n'" in failure(f"n = 7; parfor (i in 1:9) {update}; print(n)").message
    assert printed(f"n = 7; parfor (i in 1:9, check=0) {update}; print(n)", threads=threads) == "7"


@pytest.mark.parametrize(
    ("text", "output"),
    [
        ("parfor (i in 2:nrow(R)) R[i, 1] = R[1, 1] + i; print(sum(R))", "13.0"),
        ("parfor (i in nrow(R) - 2:4) R[i, 1] = R[1, 1] + i; print(sum(R))", "13.0"),
        ("parfor (i in 1:4, par=nrow(R)) R[i, 1] = i; print(sum(R))", "10.0"),
        ("s = R; if (nrow(R) > 1) s = 0; parfor (i in 1:4) s += i; print(s)", "10"),
        (
            """for (k in 1:2) { parfor (i in 1:4) { if (i > 2) x = i; if (i > 2) R[i, 1] = x }
            x = 0 } print(sum(R))""",
            "9.0",
        ),
    ],
)
def test_what_is_known_only_in_the_run_is_not_refused(text, output):
    assert printed(text, {"R": np.ones((4, 1))}, threads=4) == output


def test_names_that_come_with_elements_are_merged():
    text = """l = list(a=1, b=2); new = list(c=3, d=4); parfor (i in 1:2) l[i] = new[i]
    print(as.scalar(l["c"]) + " " + as.scalar(l["d"]))"""
    assert printed(text, threads=2) == "3 4"


def test_sparse_results_are_merged():
    text = """S = table(seq(1, 9), seq(1, 9), 50000, 50000)
    parfor (i in 1:8) { S[i, i] = 0; S[i, 100] = i }
    print(sum(S) + " " + sum(S != 0))"""
    assert printed(text, threads=4) == "37.0 9.0"


def test_iterations_overlap_and_blas_shares_the_threads(monkeypatch):
    together, seen = threading.Barrier(2, timeout=30), []

    def meet():
        together.wait()
        pools = threadpoolctl.threadpool_info()
        seen.extend(pool["num_threads"] for pool in pools if "numpy" in pool["filepath"])
        return 0

    monkeypatch.setattr(clock, "kernel", meet)
    with threadpoolctl.threadpool_limits(2):
        before = threadpoolctl.threadpool_info()
        printed("parfor (i in 1:2) t = time()", threads=2)
        assert threadpoolctl.threadpool_info() == before
    assert set(seen) == {1}


def test_the_first_failing_iteration_is_reported_after_what_came_before(capsys):
    text = """f = function(int i) {
      if (i >= 5) stop('bad ' + i)
    }
    parfor (i in 1:40) { f(i); print(i) }"""
    with pytest.raises(dmlrt.DMLError, match="in f\\(\\), called from <script>:4") as caught:
        dmlrt.run(text, config=dmlrt.Config.from_dict({"threads": 4}))
    assert (caught.value.message, caught.value.line) == ("bad 5", 2)
    assert capsys.readouterr().out == "1\n2\n3\n4\n"


@pytest.mark.parametrize(
    "endless", ["while (TRUE) x = time()", "parfor (j in 1:2) while (TRUE) x = time()"]
)
def test_a_failure_ends_the_iterations_that_are_still_running(endless, monkeypatch):
    threads = set()

    def threads_seen():
        threads.add(threading.current_thread())
        return len(threads)

    monkeypatch.setattr(clock, "kernel", threads_seen)
    first = "while (time() < 2) {} stop('first')"
    text = f"parfor (i in 1:2) {{ if (i == 1) {{ {first} }} {endless} }}"
    assert failure(text, threads=4).message == "first"
    for thread in list(threads):
        thread.join(30)
        assert not thread.is_alive()


def test_recursion_and_eval_inside():
    text = """f = function(int n) return (int r) { r = 1; if (n > 1) r = n * f(n - 1) }
    R = matrix(0, 4, 1); parfor (i in 1:4) R[i, 1] = eval("f", i); print(sum(R))"""
    assert printed(text, threads=4) == "33.0"


def test_a_seed_repeats_random_iterations():
    text = "R = matrix(0, 8, 1); parfor (i in 1:8) R[i, 1] = rand(rows=1, cols=1)"
    config = dmlrt.Config.from_dict({"threads": 4, "seed": 1})
    first, second = (dmlrt.run(text, outputs=["R"], config=config)["R"] for _ in range(2))
    assert np.array_equal(first, second)
    assert len(np.unique(first)) == 8


def test_bounds_beyond_an_int_are_an_error():
    assert "range of an int" in failure("parfor (i in 1:1e300) x = i").message


def test_a_step_that_is_cut_to_zero_is_an_error():
    assert "never end" in failure("parfor (i in seq(1, 2, 0.5)) x = i").message
