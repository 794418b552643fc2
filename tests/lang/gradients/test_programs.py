"""Gradients through branches, loops, functions and lists, and where `grad` may stand."""

import tracemalloc

import numpy as np
import pytest

import dmlrt
from support.dml import failure, printed
from support.gradients import assert_gradients_match, second_order, smooth_matrices, weighed

INPUTS = smooth_matrices(A=(4, 3), B=(3, 3)) | {"s": 0.7}
FUNCTIONS = """
layer = function(matrix[double] X, matrix[double] W, double scale = 1, boolean squash = TRUE)
    return (matrix[double] Y, double size) {
  Y = scale * X %*% W
  if (squash) Y = tanh(Y)
  size = sum(Y ^ 2)
}
power = function(matrix[double] W, int n) return (matrix[double] P) {
  if (n == 1) P = W
  else if (n %% 2 == 0) P = power(W, n / 2) %*% power(W, n / 2)
  else P = W %*% power(W, n - 1) / 2
}
even = function(double x, int n) return (double y, int calls) {
  y = x; calls = 1
  if (n > 0) y = sin(odd(x * y, n - 1))
}
odd = function(double x, int n) return (double y) {
  y = x
  for (i in 1:2) y = y + even(x / i, n - 1)
}
model = function(list[unknown] P, matrix[double] X) return (matrix[double] Y) {
  Y = X
  for (i in 1:length(P)) Y = tanh(Y %*% as.matrix(P[i]))
}
odd_number = function(int n) return (boolean is) { is = n %% 2 == 1 }
slope = function(matrix[double] X, matrix[double] W) return (matrix[double] dX) {
  dX = grad(sum(sin(X %*% W)), X)
}
adapted = function(matrix[double] W, matrix[double] X, double rate) return (matrix[double] W) {
  W = W - rate * grad(sum(sin(X %*% W)), W)
}
descended = function(double x, int n) return (double x) {
  x = x - grad(sin(x), x) / 2
  if (n > 1) x = descended(x, n - 1)
}
"""
PROGRAMS = {
    "branch": "if (sum(A) > 1) R = A * s else R = B",
    "branch not taken": "R = A %*% B; if (s > 1) R = exp(R) else if (s > 0.9) R = R * A",
    "branch of kinds": "if (s > 1) R = A else R = sum(B); R = R * s + R",
    "for": "R = A; for (i in 1:3) R = sin(R %*% B) * i + s",
    "no rounds": "R = A * s; for (i in seq(1, 0, 1)) R = R %*% B",
    "while": "R = A; while (sum(R) < 50) R = R %*% (B + s)",
    "nested": """R = A
        for (i in 1:3) {
          j = 0; while (j < i) { j = j + 1; if (j == 2) R = R * s else R = tanh(R %*% B) }
        }""",
    "swap": "R = A; Q = A %*% B; for (i in 1:3) { T = R; R = Q * s; Q = T }",
    "last round": "for (i in 1:3) R = A ^ i * s",
    "late first assignment": "for (i in 1:4) { if (i == 2) R = A * s; if (i > 2) R = R %*% B }",
    "branch that the optimiser decides": """R = A
        for (i in 1:2) { R = R %*% B; if (odd_number(4)) R = R * sin(R) + sum(R) }""",
    "growing": "R = matrix(0, 0, 3); for (i in 1:3) R = rbind(R, A[i, ] %*% B)",
    "number to matrix": "R = 0; for (i in 1:3) R = R * s + A %*% B",
    "cells": """R = A
        for (i in 2:4) for (j in 1:3) R[i, j] = R[i - 1, j] * B[j, j] + s * as.scalar(R[i, 1])""",
    "parfor": "R = matrix(0, 4, 3); parfor (i in 1:4) R[i, ] = A[i, ] %*% B * s",
    "parfor sum": "R = A; parfor (i in 1:3) R += A * B[i, ]",
    "functions": "[Y, n] = layer(A, B, s); R = layer(Y, B, squash=FALSE) * n + layer(B, B)[1, ]",
    "recursion": "R = A %*% power(B * s, 7)",
    "mutual recursion": "R = even(s, 4) * A; for (i in 1:2) R = R * odd(mean(B), 3)",
    "eval": 'R = eval("layer", A, B) * eval("sum", B)',
    "eval of a factor": 'R = eval("t", A) %*% eval("%*%", A, B)',
    "list": "R = model(list(B, t(B) * s, B), A)",
    "named list": """L = list(w=B, x=A, inner=list(s, "text")); L["w"] = B * B
        R = as.matrix(L["x"]) %*% as.matrix(L["w"]) * as.scalar(as.list(L["inner"])[1])""",
    "appended list": """L = list()
        for (i in 1:3) L = append(L, A[i, ] * s ^ i)
        [L, gone] = remove(L, 2); L[1:2] = list(as.matrix(L[2]), B)
        R = rbind(L) * as.matrix(gone)""",
    "list of numbers": "R = as.matrix(list(s, sum(A), 2)) * matrix(list(sum(B), s, s), 3, 1)",
    "any kind": "L = list(A, s); x = as.scalar(L[2]); R = x * as.matrix(L[1]) + max(x, 0)",
    "grad in a function": "R = slope(A * s, B)",
    "steps from a start": "R = B; for (i in 1:2) R = R - grad(sum(tanh(R) ^ 2), R) / 4",
    "steps and their start": "R = B; for (i in 1:2) R = R - s * grad(sum(sin(R)), R); R = R * B",
    "a step after a branch": """R = B
        if (s > 0) { R = R * s; G = grad(sum(sin(R)), R) } else G = R
        R = R - G""",
    "steps in a function": "R = A %*% adapted(B, A, s)",
    "steps in a recursion": "R = A * descended(s, 3)",
    "grad in a loop": "R = A; for (i in 1:2) R = tanh(grad(sum(R ^ 3), R)) * s",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_once_and_twice(name):
    code = f"{FUNCTIONS}{PROGRAMS[name]}\nloss = {weighed('R')}"
    assert_gradients_match(code, INPUTS)
    assert_gradients_match(code, INPUTS, optimize=False)
    assert_gradients_match(second_order(code, INPUTS), INPUTS)


def numbers(script, **settings):
    return [float(word) for word in printed(script, **settings).split()]


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("x = 3; print(grad(x * x, x))", [6]),
        ("x = 2; y = x ^ 4; a = grad(y, x); b = grad(a, x); print(grad(b, x))", [48]),
        ("x = 2; print(grad(x, x))", [1]),
        # Copies are different variables, and one depends on the other.
        ("z = 3; x = z; y = z; [a, b] = grad(x * y ^ 2, x, y); print(a); print(b)", [9, 18]),
        ("x = 3; y = x; [a, b] = grad(x * y, x, y); print(a); print(b)", [6, 3]),
        ("x = 3; y = x; print(grad /* of y */ (x * y, y))", [3]),
        ("f = function(double x) { y = x; print(grad(x * y, y)) }; f(3)", [3]),
        ("f = function() { x = 2.0; y = grad(x * x * x, x); print(grad(y, x)) }; f()", [12]),
        ("x = 3; y = detach(x); print(grad(x * y, x))", [3]),
        ("x = 3; y = 5; l = x * y; print(grad(l, x)); print(grad(l, y) + grad(l, x))", [5, 8]),
        ("x = 3; y = 5; a = grad(x * y, x, y); print(a)", [5]),
        ("x = 3; l = x ^ 2; for (i in 1:2) if (i > 1) print(grad(l * i, x))", [12]),
        ("x = as.matrix(3); print(as.scalar(grad(t(x) %*% x, x)))", [6]),
        ("x = 1; while (grad((x - 4) ^ 2, x) < 0) x = x + 1; print(x)", [4]),
        # The present value, and what earlier rounds made of it.
        ("x = 1; for (i in 1:3) { x = 2 * x; print(grad(x ^ 2, x)) }", [4, 8, 16]),
        ("w = 2; h = 1; for (i in 1:3) { h = h * w; print(grad(h, w)) }", [1, 4, 12]),
        ("x = 1; for (i in 1:2) x = 2 * x; print(grad(x ^ 2, x))", [8]),
        # A loss that comes round the loop with its variable.
        ("x = 8; l = x ^ 2; while (l > 1) { x = x - grad(l, x) / 4; l = x ^ 2 }; print(x)", [1]),
        ("x = 3; l = 1; for (i in 1:2) { print(grad(l, x)); x = x + 1; l = x ^ 2 }", [0, 8]),
        ("x = 3; if (time() > 0) { x = 4; l = x ^ 2 } else l = x; print(grad(l, x))", [8]),
        # A training step holds its variable fixed, unless there is no other way.
        ("u = 1; v = 2; u = u - grad(u * v, u); v = v - grad(u * v, v); print(v)", [3]),
        ("w = 1; x = 2; w = w - grad(w * x, w); w = detach(w); print(grad(w * x, x))", [-1]),
        ("u = 1; v = 2; for (i in 1:2) { u = u - grad(u * v, u); v = v - grad(u * v, v) }"
         "print(v)", [7]),
        ("w = 1; x = 3; w = w - x * grad(w ^ 2, w); [a, b] = grad(w ^ 2, w, x); print(b)", [20]),
        ("w = 1; r = 0.25; for (i in 1:2) w = w - r * grad(w ^ 2, w); print(grad(w, r))", [-2]),
        ("w = 1; v = w - grad(w ^ 2, w) / 4; print(grad(v ^ 2, w))", [0.5]),
        ("G = seq(1, 3); w = 2; parfor (i in 1:3) G[i] = grad(w ^ i, w); print(sum(G))", [17]),
        ("grad = function(int a) return (int b) { b = a + 1 }\nprint(grad(1))", [2]),
        ("x = 3; grad = grad(x ^ 2, x); print(grad)", [6]),
    ],
)  # fmt: skip
def test_what_grad_means(script, expected, optimize, capsys):
    assert numbers(script, optimize=optimize) == expected
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    "script",
    [
        'P = list(a=A, b=B, c=s, d=list(A)); l = sum(as.matrix(P["a"])) * as.scalar(P["c"])',
        "D = A + 0; P = list(a=A, b=B, c=s, d=list(D)); l = sum(A) * s",
    ],
)
def test_a_list_gives_a_list_with_its_names(script):
    G = dmlrt.run(f"{script}; G = grad(l, P)", INPUTS, ["G"])["G"]
    assert list(G) == list("abcd")
    np.testing.assert_allclose(G["a"], np.full((4, 3), 0.7))
    np.testing.assert_allclose(G["c"], INPUTS["A"].sum())
    np.testing.assert_array_equal(G["b"], np.zeros((3, 3)))
    np.testing.assert_array_equal(G["d"], [np.zeros((4, 3))])


@pytest.mark.parametrize("optimize", [True, False])
def test_draws_and_effects_happen_once(optimize):
    script = """
        noisy = function(matrix[double] X, int n) return (matrix[double] Y) {
          print("called"); Y = X * (rand(rows=20, cols=20) > 0.2)
          if (n > 1) Y = noisy(Y, n - 1)
        }
        X = matrix(1, 20, 20); Y = X
        for (i in 1:2) Y = noisy(Y, 2) * rand(rows=20, cols=20)
        print(max(abs(grad(sum(Y), X) - Y)) < 1e-14)
    """
    assert printed(script, optimize=optimize).split() == ["called"] * 4 + ["TRUE"]


def test_each_call_of_rnn_keeps_its_own_dropout_mask():
    # With no bias, ReLU layers are linear along X, so the loss is its gradient times X.
    script = """
        X = rand(rows=30, cols=8); part = rbind(rand(rows=8, cols=1), matrix(0, 4, 1))
        W = rbind(part, part); loss = 0
        for (i in 1:3) loss = loss + i * sum(rnn(X, W, "rnn_relu", 4, 2, layers=2, dropout=0.5))
        print(sum(grad(loss, X) * X) / loss)
    """
    assert numbers(script) == [pytest.approx(1)]


def test_a_gradient_shares_no_memory():
    script = """
        A = matrix(1, 2, 2); B = matrix(2, 2, 2); C = matrix(3, 2, 2)
        [dA, dB] = grad(sum((A + B) * C), A, B); dA[1, 1] = 9
        print(sum(dB)); print(sum(C))
    """
    assert numbers(script) == [12, 12]


def test_a_tape_keeps_no_cells_that_the_backward_pass_does_not_read():
    script = """
        X = matrix(0.5, 300, 300); H = X
        for (i in 1:30) H = (H + X) - X
        print(mean(grad(sum(H), X)))
    """
    tracemalloc.start()
    try:
        assert numbers(script, optimize=False) == [1]
        assert tracemalloc.get_traced_memory()[1] < 15 * 300 * 300 * 8
    finally:
        tracemalloc.stop()


def test_a_long_tape_and_a_deep_recursion():
    script = """
        down = function(double x, int n) return (double y) {
          y = x; if (n > 0) y = x + down(x, n - 1)
        }
        x = 0.5; y = down(x, 4999)
        for (i in 1:20000) y = y + x * x
        print(grad(y, x))
    """
    assert numbers(script) == [25000]


@pytest.mark.parametrize(
    ("script", "line", "message"),
    [
        ("U = unique(X)\nG = grad(sum(U), X)", 2, "unique has no gradient"),
        ("F = as.frame(X)\nG = grad(sum(as.matrix(F)), X)", 3, "as.matrix has no gradient"),
        ('t = "" + x\ng = grad(as.double(t), x)', 2, "+ has no gradient"),
        ("p = pt(target=1, df=x)\ng = grad(p, x)", 2, "pt has no gradient with respect to 'df'"),
        ("[H, R] = qr(X)\nG = grad(sum(H), X)", 2, "no gradient through its result number 1"),
        ("if (sum(X) > 0)\nY = unique(X) else Y = X\nG = grad(sum(Y), X)", 3, "unique has no"),
        ('Y = eval(ifelse(time() > 0, "t", "rev"), X)\nG = grad(sum(Y), X)', 2, "eval has no"),
        ("G = grad(X, X)", 2, "grad needs one number as its loss, but is given a 2x2 matrix"),
        ("G = grad(sum(X), X[1, ])", 2, "grad needs variables after the loss, not X[1, ]"),
        ("G = grad(sum(X))", 2, "grad takes a loss and then variables"),
        ("[G, H] = grad(sum(X), X)", 2, "grad gives 1 result, but the call takes 2"),
        ('name = "x"; G = grad(sum(X), name)', 2, "but is given a string"),
        ("l = x ^ 2; if (time() < 0) x = 1\ng = grad(l, x)", 3, "before the end of a branch"),
        ("for (i in 1:2) { x = 2 * x; l = x }\ng = grad(l + 1, x)", 3, "before the end of a"),
        ("f = function(double l, double x) { print(grad(l, x)) }", 2, "is an argument of f"),
        ("f = function(double x) return (double y) { y = f(sum(rand(min=x))) }\n"
         "g = grad(f(x), x); h = grad(f(x), x)", 2, "rand has no gradient"),
        ("h = 1; for (i in 1:2) {\nh = grad(h * x ^ 2, x) }", 3, "in earlier rounds of its loop"),
        ("f = function(double x) return (double g) { g = grad(f(x), x) }", 2, "calling itself"),
    ],
)  # fmt: skip
def test_errors_name_the_cause_and_the_line(script, line, message):
    error = failure(f"X = matrix(1, 2, 2); x = 3\n{script}")
    assert message in error.message
    assert error.line == line


def test_a_builtin_off_the_path_needs_no_gradient():
    script = """
        X = matrix(1, 2, 2); Y = X * sum(unique(X + 1) > 0); print(nrow(unique(X)))
        if (sum(X) < 0) Y = unique(X)
        print(sum(grad(sum(Y), X)))
    """
    assert numbers(script) == [1, 4]


@pytest.mark.parametrize(
    ("script", "warning"),
    [
        ("x = 3; l = x ^ 2; x = x + 1; g = grad(l, x)", "read an earlier 'x'"),
        ("w = 1; x = 2; w = w - grad(w * x, w); g = grad(w * x, x)", "steps that read 'x'"),
        ("x = 3.2; g = grad(round(x), x)", "all get zeros"),
        ("x = 3; h = x ^ 2; if (time() < 0) x = 1; g = grad(h * x, x)", "holds fixed"),
        ("x = 3; h = x; for (i in 1:2) { x = x - grad(h * x, x); h = 2 * x }", "holds fixed"),
    ],
)
def test_a_doubtful_gradient_is_warned_of(script, warning, capsys):
    printed(script)
    assert warning in capsys.readouterr().err
