"""Cells that are read and written as numbers give what 1x1 matrices would."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import dmlrt
from dmlrt.cli import main
from support.dml import failure, printed

CELLS = [0.0, -0.0, 1.0, -2.5, 0.1, 1e38, np.inf, -np.inf, np.nan]
INPUTS = {
    "X": np.array([CELLS, CELLS[::-1]]),
    "S": scipy.sparse.csr_array(([4.0], ([1], [2])), (200, 200)),
    "F": pd.DataFrame({"a": ["p", "q"], "b": [1, 2]}),
}


def fires(script, capsys, *flags):
    main(["-s", f"X = rand(rows=2, cols=9); v = t(X[1, ]) {script}", "-explain", *flags])
    return "unbox-cells" in capsys.readouterr().out


@pytest.mark.parametrize("precision", ["double", "single"])
@pytest.mark.parametrize(
    "expression",
    [
        *(f"a {op} b" for op in ["+", "-", "*", "/", "==", "!=", "<", ">=", "&", "|"]),
        *(f"{name}(a)" for name in ["sqrt", "abs", "floor", "ceil", "round", "!", "-", "sum"]),
        *["1 / a", "1 / (a * 0)", "1 / -a", "a == 0.1", "max(a, b) + 0", "min(a, i)", "a + TRUE"],
        "(a > 0) + (b > 0)",
    ],
)
def test_arithmetic(expression, precision):
    script = f"""R = matrix(0, 9, 9)
        for (i in 1:9) for (j in 1:9) {{
          a = X[1, i]; b = X[2, j]
          R[i, j] = {expression}
          print(as.scalar({expression}))
        }}
        print(toString(1 / R))"""
    wanted = printed(script, INPUTS, optimize=False, precision=precision)
    assert printed(script, INPUTS, precision=precision) == wanted


@pytest.mark.parametrize(
    ("read", "value"),
    [
        ("X[i - 0.5, 3.9]", "1.0"),
        ("X[TRUE, i]", "0.0"),
        ("S[i, 3]", "4.0"),
        ("S[i, 4]", "0.0"),
        ("S[, 3][i]", "4.0"),
        ("F[, 1][i]", "q"),
        ("F[i, 1]", "q"),
        ("F[i, 2]", "2"),
        ("t(X[1, ])[i + 1]", "1.0"),
    ],
)
def test_reads(read, value):
    script = f"for (i in 1:2) if (i == 2) print(as.scalar({read}))"
    assert printed(script, INPUTS) == printed(script, INPUTS, optimize=False) == value


@pytest.mark.parametrize(
    "statement",
    [
        "print(as.scalar(X[i - 1, 1]))",
        "print(as.scalar(X[1, 10 * i] + 1))",
        "print(as.scalar(X[i / 0 * 0, 1]))",
        "print(as.scalar(X[i]))",
        "print(as.scalar(S[i, ]))",
        "print(as.scalar(S[i, 201]))",
        "Y[i - 1, 1] = 5",
        "Y[1, -i] = X[1, 1]",
        "Y[i + 1, 1] = 5",
    ],
)
def test_an_index_out_of_range_fails_as_it_would(statement):
    script = f"Y = X * 2\nfor (i in 1:2) {{\n{statement}\n}}\nprint(sum(Y))"
    given, wanted = failure(script, INPUTS), failure(script, INPUTS, optimize=False)
    assert (given.message, given.line) == (wanted.message, 3)


def test_a_write_reaches_no_other_variable_and_no_input():
    X = np.zeros((2, 2))
    script = "for (i in 1:2) { Y = X; X[i, 1] = i; Z = X; X[i, 2] = 7 }"
    result = dmlrt.run(script, {"X": X}, ["X", "Y", "Z"])
    assert [each.ravel().tolist() for each in result.values()] == [
        [1, 7, 2, 7], [1, 7, 0, 0], [1, 7, 2, 0],
    ]  # fmt: skip
    assert not X.any()


@pytest.mark.parametrize(
    ("script", "fired"),
    [
        ("print(as.scalar(X[1, 2] * 2 > v[3]))", True),
        ("print(as.scalar(removeEmpty(target=v, margin='cols')[3]))", True),
        ("X[1, 1] = X[2, 2] + 1; print(sum(X))", True),
        ("a = X[1, 2] * 2; print(as.scalar(a)); print(sum(a %*% v[1]))", False),
        ("X[1:2, 1] = X[, 2] + X[1, 1]; print(sum(X))", False),
        ("print(as.scalar(X[1, 2] ^ 3))", False),
    ],
)
def test_where_it_fires(script, fired, capsys):
    assert fires(script, capsys) == fired


def test_single_precision_keeps_its_rounding(capsys):
    assert not fires("print(as.scalar(X[1, 2] * 2))", capsys, "--set", "precision=single")
