"""Random loops, in which matrices share memory and are written, give the same with graphs."""

import random

import numpy as np
import pytest

from support.replay import agreed_outcome, replay_at_once

NAMES = ["A", "B", "C", "D"]
# All cells stay small whole numbers, so the order of a sum does not matter.
PRELUDE = """
poke = function(matrix[double] X, int depth) return (matrix[double] X, matrix[double] old) {
  old = X; X[2, 2] = sum(X) %% 7
  if (depth > 0) { [X, unused] = poke(X, depth - 1) }
}
A = lent; B = t(A); C = A; D = A * 2; K = A + 1; kept = list(A, B); n = 0; x = 0.5; on = TRUE
"""


def random_statement(chance, depth):
    a, b, c = chance.choice(NAMES), chance.choice([*NAMES, "K"]), chance.choice([*NAMES, "lent"])
    i, j = (chance.choice(["2", "(r %% 3 + 1)", "e"]) for _ in range(2))
    if depth < 2 and chance.random() < 0.2:
        body, other = random_block(chance, depth + 1), random_block(chance, depth + 1)
        test = chance.choice(["r %% 2 == 0", "r == 9", "on", f"sum({a}) %% 5 > 0", "e == 2"])
        return chance.choice(
            [f"if ({test}) {{ {body} }} else {{ {other} }}", f"for (i{depth} in 1:2) {{ {body} }}"]
        )
    return chance.choice(
        [
            *[f"{a}[{i}, {j}] = (n + x) %% 9", f"{a}[{i}, ] = {b}[{j}, ]", f"{a} = {b}"] * 2,
            f"{a}[, ] = t({b})",
            f"{a} = t({b})",
            f"{a} = {b}[, ]",
            f"{a} = {b}[abs({c}[, {j}]) %% 4 + 1, ]",
            f"{a} = {b}[sample(4, 4), ]",
            f"{a} = matrix({b}, 4, 4, byrow={chance.choice(['TRUE', 'FALSE'])})",
            f"{a} = matrix(x, 4, 4)",
            f"{a} = ({b} %*% t({c})) %% 11",
            f"{a} = floor(rand(rows=4, cols=4, max=9))",
            f"{a} = rbind({b}[1:2, ], {c}[{i}:({i} + 1), ])",
            f"[{a}, {chance.choice([n for n in NAMES if n != a])}] = poke({b}, 1)",
            f"kept[{chance.randint(1, 2)}] = {b}",
            f"{a} = as.matrix(kept[{chance.randint(1, 2)}])",
            f"x = (x + as.scalar({b}[{i}, {j}])) %% 9",
            f"x = max({b}); on = x > 5",
            f"x = r / 2; n = as.integer(sum({b}))",
            "n = n + 1; on = !on",
            f"print(r + ' ' + x + ' ' + on + ' ' + sum({b}))",
        ]
    )


def random_block(chance, depth):
    return "\n".join(
        random_statement(chance, depth) for _ in range(chance.randint(1, 6 - 2 * depth))
    )


def replays_of_a_random_loop(seed):
    chance = random.Random(seed)
    inner = f"for (r in 1:12) {{ {random_block(chance, 0)}\n{random_block(chance, 0)} }}"
    script = f"{PRELUDE} for (e in 1:3) {{ {inner}\n K = K + 1; {random_block(chance, 2)} }}"
    inputs = {"lent": np.arange(16.0).reshape(4, 4) % 7}
    got = agreed_outcome(script, inputs, [*NAMES, "kept", "n", "x", "on"], tolerance=0)
    assert got.error is None
    return got.replays


@pytest.mark.parametrize("seed", range(8))
def test_a_random_loop_gives_the_same_with_graphs(any_gpu, monkeypatch, seed):
    replay_at_once(monkeypatch)
    assert replays_of_a_random_loop(seed)
