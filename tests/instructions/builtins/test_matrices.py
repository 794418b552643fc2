"""Corners of the matrix builtins that the conformance cases leave out."""

import numpy as np
import pytest

import dmlrt
from dmlrt.instructions.sparse_einsum import contract
from dmlrt.instructions.sparsity import csr, dense
from support.dml import failure, printed, value_of

NAN, INF = np.nan, np.inf
INPUTS = {
    "X": np.array([[3.0, 1, 2], [3, 0, 1], [0, 7, 7], [3, 1, 2]]),
    "x": np.array([5.0, 1, 4, 2, 3, 6]),
    "g": np.array([1.0, 2, 1, 4, 2, 1]),
    "w": np.array([1.0, 2, 3, 1, 2, 2]),
    "n": np.array([1, NAN, -INF, NAN]),
    "E": np.zeros((0, 3)),
}


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("matrix(list(1, TRUE, '3', 4.5), 2, 2, FALSE)", [[1, 3], [1, 4.5]]),
        ("matrix('', 0, 0)", np.zeros((0, 0))),
        ("t(seq(3, 1, 1))", [[3, 2, 1]]),
        ("seq(0, 1, 0.1)[11, 1] == 0.9999999999999999", [[1]]),
        ("rbind(list(X[1, ], list(X[2, ], E)))", [[3, 1, 2], [3, 0, 1]]),
        ("cbind(list())", np.zeros((0, 0))),
        ("roll(E, 2)", np.zeros((0, 3))),
        ("t(order(target=n, decreasing=TRUE, index.return=TRUE))", [[2, 4, 1, 3]]),
        ("removeEmpty(target=E, margin='rows')", [[0, 0, 0]]),
        ("colMaxs(E) + colMeans(E) + colVars(E)", [[0, 0, 0]]),
        ("var(E)", NAN),
        ("table(t(g), g, 2, 2)", [[3, 0], [0, 2]]),
        ("table(g, 2, -1, 1)", [[0, 3], [0, 2], [0, 0], [0, 1]]),
        ("table(g * 1e12 - 1e12 + 1, 1, 2, 1)", [[3], [0]]),
        ("table(seq(1, 4), 1, n)", [[1], [0], [-INF]]),
        ("qr(matrix('0 1 3 4', 2, 2))", [[1, 0], [-1, 2]]),
        ("rcm(matrix('3 1 2 2 1', 1, 5), matrix('1 2 1 1 1', 1, 5))", [[4, 3, 1, 1, 2]]),
        ("t(cumsumprod(cbind(x, w)))", [[5, 11, 37, 39, 81, 168]]),
        ("t(aggregate(target=x - 9, groups=g, fn='max'))", [[-3, -6, 0, -7]]),
        ("t(aggregate(target=x, groups=g, fn='min', weights=w - 1))", [[4, 1, 0, 0]]),
        ("t(aggregate(target=t(x), groups=g, fn='sum'))", [[15, 4, 0, 2]]),
        ("median(matrix('0 0 0 3 3 3', 6, 1))", 1.5),
        ("median(x[1:2, ], matrix(3, 2, 1))", 3),
        ("median(n)", NAN),
        ("quantile(x, 0) + 10 * quantile(x, 1)", 61),
        ("quantile(matrix('0 0 0 1 2 3', 6, 1), 0.6)", 1),
        ("interQuartileMean(rbind(x, as.matrix(Inf), as.matrix(-Inf)))", 3.5),
        ("cov(x[1, ], x[1, ])", 0),
        ("t(unique(seq(1, 13)))", [[2, 8, 9, 10, 11, 3, 12, 13, 1, 4, 5, 6, 7]]),
        ("unique(X, dir='c')", [[0, 1, 2], [3, 0, 1], [0, 7, 7]]),
        ("countDistinct(X, dir='C') + countDistinct(X, dir='RC')", [[7, 8, 8]]),
        ("t(unique(n))", [[1, -INF, NAN]]),
        ("countDistinct(n) + 10 * countDistinct(E)", 3),
        ("einsum('i, j -> ij', X[1, ], x[1:2, ])", [[15, 3], [5, 1], [10, 2]]),
        ("inv(X[1:2, 1:2] * NaN)", [[NAN, NAN], [NAN, NAN]]),
        ("quantize_compress(X[1:2, ], matrix('0.4 2', 2, 1))", [[1, 0, 0], [6, 0, 2]]),
        ("pchisq(target=-1, df=2) + pf(target=Inf, df1=2, df2=3)", 1),
        ("sample(5, 3, 1e30) - sample(5, 3, FALSE, 1e30)", [[0], [0], [0]]),
        ("qt(target=0, df=3)", -INF),
        ("pnorm(target=10, lower.tail=FALSE) * 1e24", 7.61985302416047),
    ],
)
def test_result(expression, expected):
    result = value_of(expression, **INPUTS)
    assert np.shape(result) == np.shape(expected)
    np.testing.assert_allclose(result, expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("matrix(1, 1e7, 1e7)", "memory"),
        ("cumsum(table(seq(1, 9e4), seq(1, 9e4), 1e6, 1e6))", "sparse 1000000x1000000"),
        ("matrix(0, 1e15, 2)", "at most 2147483647 rows"),
        ("matrix('1,2', 1, 2)", "by spaces"),
        ("matrix('1 2 3', 2, 2)", "3 numbers for 4 cells"),
        ("matrix(list(X), 1, 1)", "list of scalars"),
        ("seq(1, 5, -1)", "wrong sign"),
        ("seq(1, NaN)", "finite"),
        ("seq(0, 1, 1e-12)", "too long"),
        ("seq(1, 5, 0)", "too small"),
        ("seq(1e16, 1e16 + 8)", "too small"),
        ("outer(x, x, '*')", "6x1 and 6x1"),
        ("outer(t(x), x, '*')", "1x6 and 6x1"),
        ("x[x > 2, ]", "picks by a mask"),
        ("cbind(X, X, x)", "number 3 is 6x1"),
        ("rbind(list(X, 1))", "item 2 is an int"),
        ("diag(t(x))", "with t()"),
        ("trace(X)", "square"),
        ("order(target=X, by=4)", "column 4"),
        ("removeEmpty(target=X, margin='row')", '"rows" or "cols"'),
        ("removeEmpty(target=X, margin='rows', select=x)", "select is 6x1"),
        ("table(g - 1, g)", "labels that start at 0"),
        ("table(g, g / 0)", "Infinity"),
        ("table(g * 1e12, g)", "too large"),
        ("table(g, X)", "another is 4x3"),
        ("aggregate(target=x, groups=g - 1, fn='sum')", "from 1 up"),
        ("aggregate(target=x, groups=g, fn='varience')", "'variance'"),
        ("aggregate(target=x, groups=g, fn='centralmoment')", "order=2, 3 or 4"),
        ("median(X)", "single column"),
        ("median(x, w / 2)", "0.5"),
        ("quantile(x, 1.5)", "from 0 to 1"),
        ("moment(x, 5)", "2, 3 or 4"),
        ("cov(x, n)", "6 and 4"),
        ("unique(X, dir='x')", "dir must be"),
        ("contains(target=X, pattern=x)", "1x3 row"),
        ("solve(t(X), x[1:3, ])", "too few equations"),
        ("inv(matrix(0, 2, 2))", "singular"),
        ("cholesky(X[1:3, ])", "not symmetric"),
        ("sqrtMatrixJava(-t(X) %*% X)", "positive definite"),
        ("svd(n)", "NaN or Infinity"),
        ("einsum('ij,jk->ik', X, X)", "3 and 4 for 'j'"),
        ("einsum('ij->k', X)", "that its inputs use"),
        ("cdf(target=1, dist='t')", "'df'"),
        ("qnorm(target=2)", "from 0 to 1"),
        ("pexp(target=1, rate=0)", "above 0"),
    ],
)
def test_refusal(expression, words):
    assert words in str(failure(f"result = {expression}; print(result)", INPUTS))


@pytest.mark.parametrize(
    ("expression", "total"),
    [
        ("S + matrix(0, n, n)", 3),
        ("diag(diag(S))", 1),
        ("cbind(S, S)", 6),
        ("rbind(list(S, S))", 6),
        ("matrix(S, n / 2, 2 * n, FALSE)", 3),
        ("rev(S) + roll(S, 5)", 6),
        ("order(target=S, by=7, decreasing=TRUE)", 3),
        ("upper.tri(target=S, values=TRUE)", 2),
        ("removeEmpty(target=S, margin='cols', select=seq(1, n) > 1)", 2),
        ("rowIndexMax(S) == 7", 1),
        ("rowMaxs(S) + t(colMins(S)) + 0 * rowVars(S) + rowProds(S)", 3),
        ("aggregate(target=S, groups=matrix(1, n, 1), fn='sum')", 3),
        ("unique(S) + 0 * countDistinct(S) * trace(S)", 3),
        ("colCountDistinct(S) - 1", 2),
        ("quantize_compress(compress(S), 1.6)", 4),
        ("aggregate(target=S, groups=seq(n, 1), fn='mean')[n - 1, ]", 2),
        ("cumsum(S)[n, ] + cummax(S)[n, ] + cummin(-S)[n, ] + cumprod(S)[1, ]", 4),
        ("rowcumsum(S)[, n]", 3),
        ("bias_multiply(S, seq(1, n / 2))", 9),
        ("activation(S, 'relu') + activation_backward(S, S, 'relu')", 6),
        ("rowClassMeet(S, S)", 2),
        ("einsum('ij,kj,k->ik', S, S, seq(1, n))", 9),
        ("as.matrix(einsum('ij,ij->', S, S))", 5),
    ],
)
def test_a_matrix_too_large_to_be_dense_stays_sparse(expression, total):
    script = "n = 400000; S = table(seq(1, 2), seq(1, 7, 6), seq(1, 2), n, n)"
    assert printed(f"{script}; print(sum({expression}))") == f"{total}.0"


def test_sparse_einsum_equals_numpy_s_on_random_equations():
    random, lengths = np.random.default_rng(0), dict(zip("ijkl", (3, 4, 5, 2), strict=True))
    for _ in range(200):
        terms = ["".join(random.choice([*lengths], random.integers(1, 3))) for _ in range(4)]
        result = "".join(random.permutation(sorted(set("".join(terms))))[: random.integers(3)])
        arrays = [random.integers(-1, 3, [lengths[index] for index in term]) for term in terms]
        expected = np.einsum(f"{','.join(terms)}->{result}", *arrays)
        got = dense(contract(terms, [csr(1.0 * np.atleast_2d(X)) for X in arrays], result))
        np.testing.assert_array_equal(got, expected[:, None] if len(result) == 1 else expected)


def test_sparse_einsum_passes_on_what_needs_three_indices_at_once():
    X = csr(np.eye(2))
    assert contract(["ij", "ik", "il", "jk", "jl", "kl"], [X] * 6, "") is NotImplemented


@pytest.mark.parametrize("fn", ["sum", "count", "mean", "variance", "min", "max", "centralmoment"])
@pytest.mark.parametrize("groups", [4, 5])
def test_aggregate_of_a_sparse_matrix_equals_that_of_the_dense_one(fn, groups):
    random = np.random.default_rng(1)
    X = random.normal(size=(40, 500)) * (random.random((40, 500)) < 0.03)
    inputs = {"g": random.choice([1.0, 2, 3, 4, 6], 40), "w": random.integers(4, size=40) / 2}
    call = f"aggregate(target=X, groups=g, weights=w, fn='{fn}', order=3, ngroups={groups})"
    got = dense(value_of(call, X=csr(X), **inputs))
    np.testing.assert_allclose(got, value_of(call, X=X, **inputs), atol=1e-13)


@pytest.mark.parametrize(
    ("x", "call", "slope"), [(1e200, "pnorm(x)", "0.0"), (0, "pnorm(x, 0, 1e-320)", "Infinity")]
)
def test_a_density_beyond_the_doubles_is_no_error(x, call, slope):
    assert printed(f"x = as.double({x}); p = {call}; print(grad(p, x))") == slope


def test_a_singular_system_with_a_solution_gives_one_and_a_warning(capsys):
    A = np.array([[1.0, 2], [2, 4]])
    np.testing.assert_allclose(value_of("A %*% solve(A, A[, 1])", A=A), A[:, :1])
    assert "singular" in capsys.readouterr().err


def test_the_factors_of_lu_multiply_to_the_permuted_matrix():
    script = "[P, L, U] = lu(A); print(max(abs(P %*% A - L %*% U)) < 1e-12); print(sum(P[1, 2]))"
    assert printed(script, {"A": np.array([[1.0, 2, 3], [4, 5, 7], [2, 1, 9]])}) == "TRUE\n1.0"


def test_complex_eigenvalues_are_not_dropped_in_silence(capsys):
    np.testing.assert_allclose(value_of("eigen(matrix('1 -2 3 1', 2, 2))"), [[1], [1]])
    assert "complex" in capsys.readouterr().err


@pytest.mark.parametrize("script", ["Y = cumsum(X)", "Y = t(rowcumsum(t(X)))"])
def test_long_running_sums_in_single_precision_keep_their_digits(script):
    single = dmlrt.Config.from_dict({"precision": "single"})
    Y = dmlrt.run(script, {"X": np.full((300_000, 2), 0.1)}, ["Y"], config=single)["Y"]
    np.testing.assert_allclose(Y[-1], np.float32([30_000, 30_000]), rtol=1e-6, strict=True)
