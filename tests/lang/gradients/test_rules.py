"""Every builtin's rule, against finite differences."""

import numpy as np
import pytest
import scipy.sparse

import dmlrt
from dmlrt.instructions.example_inputs import example_matrices
from dmlrt.instructions.registry import builtin_table
from dmlrt.lang import syntax
from dmlrt.lang.errors import Source
from dmlrt.lang.gradients.rules import FLAT, NoGradient, flat_parameters, gradient_of
from dmlrt.lang.parser import parse
from dmlrt.lang.types import Kind
from support.dml import printed
from support.examples import example_id
from support.gradients import assert_gradients_match, second_order, smooth_matrices, weighed

RECORDS = list(dict.fromkeys(record for forms in builtin_table().values() for record in forms))
CALLABLE = [each for each in RECORDS if not each.refusal and not each.name.startswith("@")]
WITH_RULE = [each for each in CALLABLE if not isinstance(gradient_of(each), NoGradient | None)]
INPUTS = example_matrices() | smooth_matrices(X=(12, 8), Y=(12, 8), x=(12, 1), y=(12, 1))
PRELUDE = "L = list(a=1.5, b=X)\n"
#: Arguments and results for which a rule has no formula. Asking for one is an error.
LEFT_OUT = {
    "activation": ["coef"],
    "batch_norm2d": ["eps", "mu", 3, 4],
    "lstm": [2, 3, 4],
    "qr": [0],
    **{f"{way}{name}": ["df", "df1", "df2"] for way in "pq" for name in ("t", "chisq", "f")},
}
#: Those whose backward pass calls a builtin that declares it has no gradient.
FIRST_ORDER = {"lstm", "rnn", "batch_norm2d", "cdf", "icdf"}
FIRST_ORDER |= {f"{way}{name}" for way in "pq" for name in ("norm", "t", "chisq", "f", "exp")}
#: For a rule whose own example is missing, or lies where the builtin has no derivative.
EXAMPLES = {
    "[]=(matrix": "R = X; R[2:3, ] = Y[4:5, ]; R[5, 2] = sum(y)",
    "[]=(list": "L[1] = Y; R = cbind(L)",
    "asin(double": "R = asin(mean(x))",
    "acos(double": "R = acos(mean(x))",
    "seq(": "R = seq(mean(x), 10.2, 1 + mean(y))",
    "as.double(": "R = as.double(sum(x))",
}


TOTAL = f"""
total = function(list[unknown] L) return (double s) {{
  s = 0
  for (i in seq(1, length(L), 1)) s = s + i * {weighed("L[i]")}
}}
"""


def arguments_of(call):
    match call:
        case syntax.Call():
            return call.arguments, call.names
        case syntax.Chain():
            return [call.first, call.steps[0][1]], [None, None]
        case syntax.Unary():
            return [call.operand], [None]
    return [call.subject], [None]


def trial(record):
    """Code that computes a loss through the builtin, and the inputs to differentiate it by."""
    for start, code in EXAMPLES.items():
        if record.declaration.startswith(start):
            inputs = {name: INPUTS[name] for name in "XYxy"}
            return f"{PRELUDE}{code}\nloss = {weighed('R')}", inputs
    text, left_out = record.example, LEFT_OUT.get(record.name, ())
    arguments, names = arguments_of(parse(Source("", f"r = {text}")).statements[0].value)
    parameters = {at: record.parameter_at(slot) for slot, at in enumerate(record.bind(names))}
    inputs, shift = {"X": INPUTS["X"]}, len("r = ")
    for at, argument in reversed(list(enumerate(arguments))):
        start, end = argument.start - shift, argument.end - shift
        written = text[start:end]
        if parameters[at].accepts.overlaps(Kind.DOUBLE | Kind.MATRIX | Kind.LIST):
            value = dmlrt.run(f"{PRELUDE}v = {written}", INPUTS, ["v"])["v"]
            is_fixed = parameters[at].name in (*flat_parameters(record), *left_out)
            if isinstance(value, np.ndarray) and is_fixed:
                written = (
                    f'matrix("{" ".join(map(str, value.ravel()))}", {len(value)}, {value.shape[1]})'
                )
            elif type(value) in (int, float, np.ndarray) and not is_fixed:
                inputs[written := f"a{at}"] = value + 0.0
            elif "Y" in written:
                inputs["Y"] = INPUTS["Y"]
        text = text[:start] + written + text[end:]
    results = [f"r{place}" for place in range(len(record.results))]
    terms = [
        f"total({name})" if kind == Kind.LIST else weighed(name)
        for place, (name, kind) in enumerate(zip(results, record.results, strict=True))
        if place not in left_out
    ]
    target = f"[{', '.join(results)}]" if results[1:] else results[0]
    return f"{TOTAL}{PRELUDE}{target} = {text}\nloss = {' + '.join(terms)}", inputs


def name_of(record):
    return record.declaration[:50]


def test_every_builtin_has_a_rule_or_a_reason_to_have_none():
    assert [each.declaration for each in CALLABLE if gradient_of(each) is None] == []


@pytest.mark.parametrize("record", [r for r in WITH_RULE if gradient_of(r) != FLAT], ids=name_of)
def test_a_rule_matches_finite_differences_once_and_twice(record):
    code, inputs = trial(record)
    assert_gradients_match(code, inputs)
    if record.name in FIRST_ORDER:
        with pytest.raises(dmlrt.DMLError, match="has no gradient"):
            assert_gradients_match(second_order(code, inputs), inputs)
    else:
        assert_gradients_match(second_order(code, inputs), inputs, optimize=False)


@pytest.mark.parametrize(
    "record",
    [r for r in WITH_RULE if r.gradient == FLAT and r.example and r.results == (Kind.MATRIX,)],
    ids=example_id,
)
def test_a_builtin_that_is_declared_flat_is_so(record):
    fixed = "g = seq(1, 12) %% 4 + 1; h = rev(g)\n"
    inputs = {name: INPUTS[name] for name in "XY"}
    assert_gradients_match(f"{fixed}R = {record.example}\nloss = {weighed('R')}", inputs)


IMAGES = "input_shape=[12, 2, 2, 2]"
RNN = "steps=4, hidden=2, layers=2, bidirectional=TRUE"
VARIANTS = [
    *(f"R = {a} {op} {b}" for op in "+-*/^" for a, b in [("X", "x"), ("Y[2, ]", "X"), ("s", "X")]),
    "R = X[1, 1] * Y + s",
    "R = X * X - X / X",
    "R = (X - 0.5) ^ 2 + (X * 0) ^ 0 + (X * 0) ^ (1 + s)",
    "R = max(X, Y) + min(X, x) + max(X, s) + min(s, X) + max(X, X)",
    "R = X[g, ] + X[g, rev(seq(1, 8))]",
    "R = X[2:3, g] + X[1:2, 1:1]",
    "R = X; R[g, ] = Y",
    "R = X; R[g, 2:3] = s; R[1, ] += Y[2, ]",
    "R = cbind(X, removeEmpty(Y, 'cols', matrix(0, 1, 8), FALSE), x)",
    "R = removeEmpty(target=X * (t(seq(1, 8)) > 3), margin='cols')",
    "R = removeEmpty(target=X, margin='rows', select=g > 9)",
    "R = order(target=X, by=2, index.return=TRUE) * x",
    "R = solve(X, Y)",
    "[U, S, V] = svd(t(X)); R = cbind(t(U ^ 2), S, t(V ^ 2))",
    "[e, V] = eigen(X[1:4, 1:4] + diag(seq(4, 16, 4))); R = cbind(e, V ^ 2)",
    "[R, I] = fft(X, Y); R = R * I",
    "R = outer(x, t(y), '^') + outer(x, t(y), '<')",
    "R = quantile(x, seq(0.1, 0.9, 0.2)) + median(x, g) + interQuartileMean(y) + cov(x, y, x + y)",
    "R = table(g, 2, s) + sum(table(g, t(g), t(x), 2, 3))",
    *(
        f"R = aggregate(target=X, groups=g, fn='{fn}', weights=g, ngroups=3, order=3)"
        for fn in ("sum", "count", "mean", "variance", "min", "max", "centralmoment")
    ),
    *(
        f"R = einsum('{equation}', {operands})"
        for equation, operands in [
            ("ij,ij->", "X, Y"),
            ("ij->j", "X"),
            ("ii,i->i", "X[1:8, ], Y[1, ]"),
            ("ij,i,k->kj", "X, x, y"),
        ]
    ),
    *(
        f"R = batch_matmul(X[, 1:6], cbind(Y, X[, 1:4]), [2, 3, 4], {a}, {b})"
        for a in ("TRUE", "FALSE")
        for b in ("TRUE", "FALSE")
    ),
    *(
        f"R = activation(4 * X - 2, mode='{mode}') + activation_backward(X - 0.5, Y, mode='{mode}')"
        for mode in ("relu", "sigmoid", "tanh", "clipped_relu", "ELU", "swish")
    ),
    f"R = conv2d(X, Y[1:4, 1:4], {IMAGES}, filter_shape=[4, 1, 2, 2], padding=[1, 1], "
    "dilation=[2, 1], groups=2, flip=TRUE)",
    f"R = max_pool(X, {IMAGES}, pool_size=[2, 2], padding=[1, 1])",
    "[R, m, v] = batch_norm2d(X, x[1:2], x[3:4], y[1:2], y[3:4], 'test', 0.1, 0.9)\n"
    "R = R + sum(m * v)",
    "[H, R] = lstm(X, Y[1:4, ], Y[5, ], X[, 1:2], X[, 3:4], FALSE)",
    f"W = matrix(Y, 96, 1); [H, R] = rnn(X, W[1:56], mode='rnn_tanh', {RNN}, lengths=g)",
    f"W = matrix(Y, 96, 1); R = rnn(X, W[1:56], mode='rnn_relu', {RNN}, dropout=0.4, seed=3)",
    "W = matrix(Y, 96, 1); [H, h, R] = rnn(X, W[1:48], 'lstm', 4, 2, c0=X[, 1:2])",
    "R = pnorm(target=s, mean=mean(x), sd=mean(y), lower.tail=FALSE) + qnorm(s, mean(x), mean(y))",
    "R = pexp(target=s, rate=mean(x)) + qexp(target=s, rate=mean(y)) + pexp(target=-s)",
]


@pytest.mark.parametrize("code", VARIANTS)
def test_other_arguments_of_a_rule(code):
    inputs = {name: INPUTS[name] for name in "XYxy"} | {"s": 0.45}
    assert_gradients_match(f"g = seq(1, 12) %% 4 + 1\n{code}\nloss = {weighed('R')}", inputs)


@pytest.mark.parametrize("call", ["prod(X)", "rowProds(X)", "cumprod(X)", "det(X)"])
def test_a_product_with_zeros_has_its_exact_gradient(call):
    X = np.array(
        [[2.0, 0, 3], [0.5, 0, 4], [1.5, 0, 2]] if "det" in call else [[2.0, 3], [0, 4], [5, 6]]
    )
    assert_gradients_match(f"loss = {weighed(call)}", {"X": X})


def test_sparse_operands():
    S = scipy.sparse.random_array((300, 200), density=0.01, format="csr", rng=0)
    inputs = smooth_matrices(U=(300, 3), V=(200, 3)) | {"S": S}
    code = "loss = sum((S * (U %*% t(V))) ^ 2) + sum(tanh(S %*% V)) + sum(S[2:90, ] ^ 2)"
    assert_gradients_match(code, inputs)


@pytest.mark.parametrize(
    ("loss", "gradient"),
    [
        ("sum(max(X, 0))", "0 0 1 1"),
        ("sum(max(0, X))", "0 0 1 1"),
        ("sum(max(X, X * 0))", "0 0.5 1 1"),
        ("max(X)", "0 0 0.5 0.5"),
        ("sum(abs(X))", "-1 0 1 1"),
        ("sum(sqrt(max(X, 0)))", "0 0 0.25 0.25"),
        ("sum((X != 0) * log(X))", "-1 0 0.25 0.25"),
    ],
)
def test_corners_and_ties(loss, gradient):
    code = f'X = matrix("-1 0 4 4", 1, 4); print(toString(grad({loss}, X)))'
    assert list(map(float, printed(code).split())) == list(map(float, gradient.split()))
