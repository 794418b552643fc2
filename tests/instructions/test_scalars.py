import itertools
import math

import numpy as np
import pytest

import dmlrt
from dmlrt.instructions.cell_functions import CELL_FUNCTIONS, _on_doubles
from dmlrt.instructions.registry import import_all_builtins
from dmlrt.instructions.spelling import double_text
from support.dml import failure, printed, value_of

CORNERS = [0.0, 1.0, -1.0, 2.0, -7.0, 0.5, -2.5, 1e300, math.inf, -math.inf, math.nan]
import_all_builtins()


@pytest.mark.parametrize("function", CELL_FUNCTIONS.values(), ids=lambda f: f"{f.name}{f.arity}")
def test_scalars_and_cells_follow_the_same_rules(function):
    names = "abc"[: function.arity]
    call = f"{function.name}({', '.join(names)})"
    if not function.name[0].isalpha():
        call = f"a {function.name} b" if function.arity == 2 else f"{function.name}a"
    # In a loop, scalar operators become Python's own, which must agree too.
    compute = dmlrt.Runtime().prepare(f"for (i in 1:1) r = {call}", list(names), ["r"])
    rows = list(itertools.product(CORNERS, repeat=function.arity))
    one_by_one = [float(compute(**dict(zip(names, row, strict=True)))["r"]) for row in rows]
    together = compute(**dict(zip(names, np.array(rows).T, strict=True)))["r"]
    np.testing.assert_allclose(together.ravel(), one_by_one, rtol=1e-14)


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("9007199254740993 + 2", "9007199254740995"),
        ("-7 %/% 2 + ' ' + -7 %% 2 + ' ' + 7 %% -2", "-3 -1 1"),
        ("-2.0 %/% 3", "0.0"),
        ("1e20 %/% 3", "3.333333333333333E19"),
        ("-1 / 0 + ' ' + 0 / 0 + ' ' + 1 / -0.0", "-Infinity NaN -Infinity"),
        ("(-10) ^ 401", "-Infinity"),
        ("round(-2.5) + ' ' + round(0.49999999999999994) + ' ' + round(NaN)", "-2.0 0.0 NaN"),
        ("min(1, 2) + ' ' + max(TRUE, FALSE) + ' ' + min(1, 2, 3)", "1 1.0 1.0"),
        ("(!1) + ' ' + (1 | 0)", "FALSE TRUE"),
        ("as.integer('9007199254740993')", "9007199254740993"),
        ("as.integer('-9007199254740993')", "-9007199254740993"),
        ("bitwAnd(4294967297, 3) + ' ' + bitwXor(-4294967297, 2)", "1 -3"),
        ("bitwShiftR(4294967304, 1) + ' ' + bitwShiftR(8, 33)", "2147483652 0"),
        ("bitwAnd(4294967297.0, 3) + ' ' + bitwOr(6, 1.0)", "3.0 7.0"),
        ("toString(matrix('1e30 0.5 100', 1, 3), decimal=-1)", f"{10**30} 0.5 100\n"),
        ("as.integer(-1e30)", "-9223372036854775808"),
        ("toString(matrix(0.1, 1, 1), decimal=20)", "0.10000000000000000000\n"),
        ("toString(matrix(-1, 1, 1) * 0)", "0.000\n"),
        ("'%5.1e|%g|%10b|%S|%o|%X|%(d|% d|%2$s', -2.0, -2.0, TRUE, 'ab', 8, 255, -2, 3",
         "-2.0e+00|-2.00000|      true|AB|10|FF|(2)| 3|-2.0"),
        ("'%,.2f %08.2f %.0e %.1f', 1234567.895, -1.005, 95.0, 1e20",
         "1,234,567.90 -0001.01 1e+02 100000000000000000000.0"),
    ],
)  # fmt: skip
def test_printed_values(expression, text):
    assert printed(f"print({expression})") == text
    assert printed(f"for (i in 1:1) print({expression})") == text


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("x = n * n", "64 bits"),
        ("x = -n - n - n", "64 bits"),
        ("x = n %% 0", "by zero"),
        ("print('%d', 1.5)", "needs an int"),
        ("print('%d %d', 1)", "has no value"),
        ("print('%c', 55296)", "number of a character"),
        ("print('50%', 1)", "no format"),
        ("x = as.double('1_000')", "not a number"),
        ("for (i in 1:NaN) x = 1", "cannot be NaN"),
        ("l = list(rate=1); x = l['rat']", "did you mean 'rate'"),
        ("l = list(1, a=2)", "all the elements"),
        ("l = list(1); l[2] = 5", "outside 1:1"),
        ("x = eval('nothing_' + n)", "not defined"),
        ("X = matrix(1, 1e6, 1); print(X %*% t(X))", "1000000x1000000 matrix needs 7.3 TiB"),
        ("X = diag(matrix(1, 1e6, 1)); print(exp(X))", "would go dense"),
    ],
)
def test_faults(script, words):
    assert words in str(failure(script, {"n": 2**62}))
    assert words in str(failure(f"for (k in 1:1) {{ {script} }}", {"n": 2**62}))


def test_a_function_of_two_doubles_is_not_taken_for_pythons_of_that_name():
    assert _on_doubles("remainder", np.remainder)(5.0, 3.0) == 2


def test_the_text_of_a_double_reads_back_exactly():
    for value in np.random.default_rng(0).integers(0, 2**63 - 2**52, 2000).view(float).tolist():
        assert float(double_text(value)) == value
        assert ("E" in double_text(value)) != (1e-3 <= value < 1e7)


def test_a_slice_does_not_keep_a_large_matrix_alive():
    assert value_of("matrix(1, 1000, 10)[3, ]").base is None


def test_the_square_root_as_a_power_follows_pow():
    assert value_of("X ^ 0.5", X=np.array([-np.inf, 4])).tolist() == [[np.inf], [2]]
