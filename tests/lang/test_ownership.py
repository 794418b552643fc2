"""Writing in place must really happen. That it is invisible, the random programs show."""

import tracemalloc

import pytest

import dmlrt


def peak_in_matrices(script):
    with dmlrt.Runtime() as runtime:
        prepared = runtime.prepare(script)
        prepared()
        tracemalloc.start()
        try:
            prepared()
            return tracemalloc.get_traced_memory()[1] / 8e6
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize(
    "body",
    [
        "M[i, i] = i",
        "if (i > 2) M[i, ] = M[i - 1, ] * 2",
        "for (j in 1:2) M[i, j] = sum(M)",
        "row = M[i, ]; M[i, ] = M[i + 1, ]; M[i + 1, ] = row",
        "M[i, 1] += total(M)",
        "M[i, 1] = max(t(M[1:900, ]) %*% M[1:900, 1])",
    ],
)
@pytest.mark.parametrize("blur", ["", "if (nrow(M) < 0) M = list()"])
def test_a_matrix_with_one_owner_is_not_copied(body, blur):
    total = "total = function(matrix[double] X) return (double s) { s = sum(X) }\n"
    script = f"{total} M = matrix(1, 1000, 1000) {blur} for (i in 1:5) {{ {body} }} s = sum(M)"
    assert peak_in_matrices(script) < 1.2


def test_values_are_released_at_their_last_use():
    steps = "\n".join(f"X{k + 1} = X{k} + 1" for k in range(8))
    loop = "for (i in 1:3) { T = X8 * 2; X8 = T - 1 }"
    assert peak_in_matrices(f"X0 = matrix(1, 1000, 1000)\n{steps}\n{loop}\ns = sum(X8)") < 2.2


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("use", ["print({})", 'write({}, "seen.csv")', "eval('print', {})"])
def test_a_view_may_go_to_a_builtin_that_gives_nothing(use, optimize, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = f"""M = matrix(1, 3, 3); V = t(M); M[1, 1] = 2
        for (i in 1:2) {{ {use.format("M[1:2, ]")}; M[i, 3] = 0; {use.format("t(M)")} }}
        s = sum(M) + 100 * sum(V)"""
    config = dmlrt.Config.from_dict({"optimize": optimize})
    assert dmlrt.run(script, outputs=["s"], config=config) == {"s": 908}
