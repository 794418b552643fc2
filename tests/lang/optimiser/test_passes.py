"""Each rewrite where it must fire and where it must not, against the reference path."""

import tracemalloc
import warnings

import numpy as np
import pytest
import scipy.sparse

import dmlrt
from dmlrt.cli import main
from dmlrt.instructions.builtins import products
from dmlrt.instructions.registry import builtin_table
from dmlrt.lang import ir
from dmlrt.lang.errors import Source, Span
from dmlrt.lang.optimiser import effects
from dmlrt.lang.types import Kind, Type
from support.dml import failure, printed
from support.fuzzing.comparison import Way, difference
from support.fuzzing.programs import Program
from support.verifier import BadIR, verify, verifying

INPUTS = {
    "X": np.array([[1.0, -2, 0], [4, 5, -6]]),
    "Y": np.array([[2.0, 0, 1], [np.nan, 3, np.inf]]),
    "v": np.array([[-0.0], [2.0]]),
    "n": 2,
    "zero": 0,
}
FUNCTIONS = """
twice = function(double x) return (double y) { y = 2 * x }
whole = function(int x) return (int y) { y = x }
cut = function(double x) return (int y) { y = x }
some = function(int x) return (int y) { if (x > 5) y = 1 }
both = function(matrix[double] A, matrix[double] B) return (matrix[double] P, double s) {
  P = A %*% t(B); s = sum(A)
}
count = function(int x) return (int y) { y = 0; if (x > 0) y = 1 + count(x - 1) }
to_count = function(int x) return (int y) { y = count(x) }
"""
LOOP = "R = 0; for (i in 1:n) "


def fired(script):
    """The rewrites of the script's own statements. It must act as it does without them."""
    program = Program(FUNCTIONS + script, INPUTS, ["R"], [], None)
    assert difference(program, Way()) is None
    with dmlrt.Runtime() as runtime:
        kinds = {name: Kind.INT if type(x) is int else Kind.MATRIX for name, x in INPUTS.items()}
        compiler = runtime.prepare(program.script, INPUTS, ["R"])._program.compiler
        entry = compiler.script(kinds, ["R"]).entry
    return {name for name, _ in entry.rewrites}


REWRITES = {
    "inline": (
        ["R = twice(n)", "R = whole(n * 1.7)", "R = cut(n / 4)", "R = some(n)", "R = whole(n > 1)",
         "R = 0; while (twice(R) < n) R += 1", "R = 0; parfor (i in 1:2) print(twice(i))",
         "R = twice(ifelse(n > 1, 'a', 1))", "y = some(n); R = 1", "y = some(n); z = y; R = 1"],
        ["R = count(n)", "R = to_count(n)", "R = eval('twice', n)"],
    ),
    "fold-constants": (
        ["R = 1 + 2", "R = twice(3)", "R = nrow(matrix(0, 3, 2))", "R = 0.0 * -1", "R = 'a' + 1"],
        ["R = n + 2", "R = n; if (n > 1) R = 1 %/% 0", "R = n * 0", "R = time() * 0"],
    ),
    "decide-branch": (
        ["R = 1; if (FALSE) stop('no')", "if (twice(1) > 1) R = 1 else R = X",
         "R = n; while (FALSE) { R = 1 }", "if (FALSE) R = 1", "if (NaN) R = 1 else R = 2"],
        ["R = 1; if (n > 1) R = 2", "a = 1; R = 0; for (i in 1:2) { if (a == 2) R = 1; a = 2 }"],
    ),
    "drop-cast": (
        ["R = as.matrix(X)", "R = as.integer(n)", "R = as.double(sum(X))"],
        ["R = as.double(n)", "R = as.matrix(n)", "R = as.scalar(X)"],
    ),
    "common-subexpression": (
        ["R = sum(X) / sum(X)", "R = exp(X) + exp(X)", "A = X + 1; R = A * (X + 1)",
         "s = sum(X); R = 0; if (n > 1) R = sum(X) + s", "R = t(X[, 1:n]) %*% X[, 1:n]"],
        ["R = (n + 1) + ' ' + (n + 1.0)", "R = 1 / (n * 0.0) + 1 / (n * -0.0)",
         "R = rand(rows=n, cols=n, max=0) + rand(rows=n, cols=n, max=0)",
         "print(sum(X + 1)); R = max(X + 1)", "if (n > 5) print(sum(X)); R = sum(X)",
         "A = exp(X); B = exp(X); A[1, 1] = 0; R = A + B",
         "R = X; while (sum(exp(R)) > 9) R = R - exp(R)"],
    ),
    "dead-code": (
        ["A = exp(X); R = 1", "[P, R] = both(X, Y)", "[P, R] = both(X, v)",
         "A = X[n + 1, ]; R = 1",
         "A = t(X) %*% Y + X; R = 1", "A = X; for (i in 1:n) A = exp(A); R = 1",
         "A = cbind(X, t(X)); R = 1", "A = seq(1, 5, zero); R = 1", "X[n, ] = v; R = 1",
         "A = matrix(X, 4, 2); R = 1"],
        ["a = n %/% zero; R = 1", "A = solve(X[, 1:2] * 0, v); R = 1", "A = X[v, ]; R = 1",
         "A = rand(rows=n, cols=n); R = 1", "a = count(n); R = 1"],
    ),
    "hoist-invariant": (
        [LOOP + "R += sum(X)", LOOP + "R += sum(seq(1, n) * i)", LOOP + "R += sum(t(X) * i)",
         "R = 0; for (i in seq(1, zero, 1)) R += sum(X %*% X)",
         "R = 0; while (R < zero) R += sum(X %*% X)", "R = 0; while (R < sum(X)) R += 1",
         LOOP + "{ print(i); R += sum(exp(X)) }", LOOP + "R += sum(X %*% X)",
         "R = v; parfor (i in 1:2) R[i, 1] = sum(X)", LOOP + "R += sum(X ^ 3 * i)"],
        [LOOP + "if (i > 5) R += sum(X)", LOOP + "{ print(i); R += n %/% zero }",
         LOOP + "{ X = X + 1; R += sum(X) }", LOOP + "R += sum((X + 1) * i)",
         LOOP + "R += sum(rand(rows=2, cols=2, max=0))",
         LOOP + "{ A = exp(X); A[i, 1] = 0; R += sum(A) }",
         "R = 0; for (i in seq(1, zero, n)) R += sum(X %*% X)"],
    ),
    "cancel-transposes": (
        ["R = t(t(Y))"], ["R = t(t(X) + 1)", "R = X; if (n > 1) R = 1; R = t(t(R))"],
    ),
    "aggregate-transpose": (
        ["R = sum(t(X))", "R = rowMaxs(t(Y))", "R = colSums(t(X))", "R = nrow(t(X))"],
        ["R = max(t(X), 1)", "R = rowIndexMax(t(X))", "R = cumsum(t(X))"],
    ),
    "broadcast-vector": (
        ["R = matrix(n, 3, 2) / (matrix('-0.0 NaN Infinity', 3, 1) %*% matrix(1, 1, 2))",
         "R = matrix(1, 2, 1) %*% t(seq(1, 3)) - matrix(n, 2, 3)"],
        ["R = X * (v %*% matrix(1, 1, 3))", "R = 2 * (seq(1, 2) %*% matrix(1, 1, 3))",
         "R = matrix(n, 2, 3) * (seq(1, 2) %*% matrix(2, 1, 3))",
         "R = matrix(n, 2, 3) * (matrix(n, 2, 3) %*% matrix(1, 3, 3))"],
    ),
    "fold-transposes": (
        ["T = t(X); R = X; for (i in 1:n) R = R + t(T %*% R[, 1])",
         "T = t(X); X[1, 1] = 7; R = T %*% X"],
        ["T = t(X); if (n > 1) T = t(Y); R = T %*% X", "R = t(X) * 2"],
    ),
    "negate-product": (
        ["R = -t(X) %*% Y", "R = 1 / (-t(X) %*% v)"],
        ["N = -t(X); R = N %*% v + sum(N)", "R = (1 - t(X)) %*% v"],
    ),
}  # fmt: skip


def cases(side):
    return [(name, script) for name, scripts in REWRITES.items() for script in scripts[side]]


@pytest.mark.parametrize(("name", "script"), cases(0))
def test_it_fires(name, script):
    assert name in fired(script)


@pytest.mark.parametrize(("name", "script"), cases(1))
def test_it_must_not_fire(name, script):
    assert name not in fired(script)


def listing(script, capsys):
    assert main(["-s", script, "-explain"]) == 0
    return capsys.readouterr().out


def test_explain_says_what_fired_and_where_inlined_text_is_from(capsys):
    lines = listing(
        "f = function(double x) return (double y) {\ny = x * 2 }\nprint(f(time()))", capsys
    )
    assert "3  rewrite inline" in lines and "(f, line 2)" in lines


def test_what_is_never_called_is_checked_but_not_generated(capsys):
    assert "unused" not in listing("unused = function() { print(1) }\nprint(2)", capsys)
    assert "'x' is not defined" in failure("unused = function() { print(x) }").message


def test_an_error_in_inlined_functions_names_each_call():
    script = """inner = function(matrix[double] A) return (matrix[double] B) { B = A %*% A }
    outer = function(matrix[double] A) return (matrix[double] B) { B = inner(A) }
    deep = function(matrix[double] A, int d) { if (d > 0) deep(A, d - 1) else print(outer(A)) }
    parfor (i in 1:2) deep(X, 2)"""
    errors = [failure(script, INPUTS, optimize=on) for on in (True, False)]
    assert str(errors[0]) == str(errors[1])
    assert "in inner(), called from <script>:2" in str(errors[0]) and "(2 times)" in str(errors[0])


def test_a_fault_that_only_inlining_reveals_is_no_new_diagnostic(capsys):
    script = "f = function(matrix[double] A) { if (sum(A) > 9) print(A %*% A) }\nf(matrix(0, 2, 3))"
    assert "warning" not in listing(script, capsys)


def test_inlining_stays_within_the_nesting_that_python_allows():
    def nest(call):
        return "for (i in 1:1) " * 12 + "if (n > 0) " * 30 + call

    script = (
        f"g = function(int n) {{ {nest('print(n)')} }} f = function(int n) {{ {nest('g(n)')} }}"
    )
    assert printed(script + nest("f(n)"), {"n": 1}) == "1"


def test_calls_that_multiply_stay_within_a_budget():
    level = (
        "f{} = function(double x) return (double y) {{ y = x; if (x < 0) y = f{}(f{}(f{}(x))) }}\n"
    )
    script = "".join(level.format(k, *[k + 1] * 3) for k in range(30))
    script += "f30 = function(double x) return (double y) { y = x }\nfor (i in 1:1) print(f0(x))"
    assert printed(script, {"x": 1.0}) == "1.0"


def peak_in_matrices(script):
    inputs = {"X": np.ones((1000, 500))}
    with dmlrt.Runtime() as runtime:
        runtime._engine.native_mode = "never"
        prepared = runtime.prepare(FUNCTIONS + script, inputs)
        prepared(**inputs)
        tracemalloc.start()
        try:
            prepared(**inputs)
            return tracemalloc.get_traced_memory()[1] / inputs["X"].nbytes
        finally:
            tracemalloc.stop()


def test_an_unread_result_is_not_computed():
    assert (
        peak_in_matrices("for (i in 1:2) { [P, s] = both(X, X); Q = exp(P) + P; print(s) }") < 0.1
    )


def test_a_cheap_matrix_is_computed_again_rather_than_kept():
    assert peak_in_matrices("print(sum(X + 1)); print(sum(X * 2)); print(max(X + 1))") < 1.2


def test_few_large_invariants_are_kept():
    steps = " ".join(f"print(sum(sin(X * {k}) * i))" for k in range(2, 12))
    assert peak_in_matrices(f"for (i in 1:2) {{ {steps} }}") < 6.2


@pytest.mark.parametrize(
    ("term", "hoisted"),
    [("s * i + s ^ 2", False), ("i * s ^ 2", True), ("s * i + 1 / s", True)],
)
def test_a_long_vector_is_not_kept_if_its_pass_can_compute_it(term, hoisted):
    script = f"s = rand(rows=99999, cols=1); for (i in 1:2) print(sum({term}))"
    with verifying(True) as fired:
        printed(script)
    assert ("hoist-invariant" in fired) == hoisted


def test_sharing_and_hoisting_leave_a_masked_product_unformed():
    n = 1_000_000
    W = scipy.sparse.csr_array(([2.0, 3.0], ([0, n - 1], [5, 7])), (n, n))
    script = "for (i in 1:2) print(sum((W * i) * (U %*% t(U))) + sum((W != 0) * (U %*% t(U))))"
    assert printed(script, {"W": W, "U": np.ones((n, 1))}) == "7.0\n12.0"


@pytest.mark.parametrize(
    "script",
    [
        "R = t(X) %*% X",
        "R = X %*% t(X)",
        "T = t(X); R = T %*% X + sum(T)",
        "T = t(X); for (i in 1:2) R = T %*% X + i",
        "R = t(X[, 1:n]) %*% X[, 1:n]",
        "R = t(X * 2) %*% (X * 2)",
        "[R, s] = both(X, X)",
        "R = t(X) %*% X %*% matrix(1, 3, 50)",
    ],
)
def test_a_symmetric_product_is_given_one_matrix_twice(script, monkeypatch):
    """That is how BLAS and cuBLAS know to compute half of it."""
    shape, symmetric = products.product.shape, []

    def watched(A, B, transpose_a, transpose_b):
        symmetric.append(A is B and transpose_a != transpose_b)
        return shape(A, B, transpose_a, transpose_b)

    monkeypatch.setattr(products.product, "shape", watched)
    dmlrt.run(FUNCTIONS + script, {"X": np.ones((40, 3)), "n": 2}, ["R"])
    assert symmetric[0]


def test_the_builtins_that_the_optimiser_knows_by_name_exist():
    table = builtin_table()
    assert all(form.pure for name in effects.TAKE_ANY_MATRIX for form in table[name])
    assert all(any(form.shape for form in table[name]) for name in effects.NEED_ONLY_SHAPES)


@pytest.mark.parametrize("name", sorted(effects.TAKE_ANY_MATRIX))
@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (1, 1)])
def test_what_is_said_to_take_any_matrix_does(name, shape):
    with warnings.catch_warnings(action="error"):
        assert "R" in dmlrt.run(f"R = {name}(X)", {"X": np.full(shape, np.nan)}, ["R"])


def test_the_verifier_finds_a_value_that_is_read_outside_its_branch():
    span, made = Span(Source("test", "x"), 0, 1), ir.Value(Type(Kind.INT), "x")
    arm = ir.Block([ir.IsSet(span, [], [made], [])])
    branch = ir.If(span, [ir.literal(True)], [], [], arm, ir.Block())
    with pytest.raises(BadIR, match="x is not made yet"):
        verify(ir.Function("main", span, [], ir.Block([branch]), [made]))
