"""Random programs give the host's results wherever each instruction runs, in little memory too."""

import random

import numpy as np
import pytest
from scipy.sparse import csr_array

import dmlrt
from dmlrt.gpu.settings import EVICTION_POLICIES
from dmlrt.runtime.placement.costs import Costs

NAMES = ["A", "B", "C", "S", "W"]
SIDE = 12
# Plain placement then sends work on two matrices to the GPU, and leaves the rest to chance.
LARGE = 200
# All cells stay small whole numbers, so the order of a sum does not matter.
PRELUDE = """
same = function(matrix[double] X) return (matrix[double] Y) { Y = X }
twice = function(matrix[double] X) return (matrix[double] P, matrix[double] Q) { P = X + 0; Q = P }
poke = function(matrix[double] X) return (matrix[double] X) { X[2, 2] = -sum(X) %% 7 }
A = matrix(seq(1, 144), 12, 12) %% 5; B = t(A * 2); C = lent; W = S > 1; kept = list(A, W); n = 0
"""


def random_statement(chance, depth):
    a, b, c, d = (chance.choice(NAMES) for _ in range(4))
    s, z = (chance.choice(NAMES[3:]) for _ in range(2))
    i, j = chance.randint(1, SIDE - 1), chance.randint(1, SIDE - 1)
    if depth < 2 and chance.random() < 0.25:
        body, other = random_block(chance, depth + 1), random_block(chance, depth + 1)
        return chance.choice(
            [
                f"if (sum({a}) %% 2 == 0) {{ {body} }} else {{ {other} }}",
                f"for (i{depth} in 1:3) {{ {body} }}",
                f"parfor (p in 1:2, check=0) {{ {a}[p, ] = {b}[12, ] + p }}",
            ]
        )
    return chance.choice(
        [
            *[f"n += 1; {a}[{i}, {j}] = n %% 9", f"{a}[{i}, ] = {b}[{j}, ]"] * 3,
            f"{a}[{i}:{i + 1}, ] = t({b}[, {j}:{j + 1}])",
            f"{a}[, ] = t({b})",
            f"{a}[seq(1, {i}), {j}] = {b}[1:{i}, 1]",
            f"{a}[{i}, {j}] = {b}[{j}, {i}]",
            f"n += as.scalar({a}[{i}, {j}]) + max({b}) + median({c}[, {j}])",
            f"{a} = {b}",
            f"{a} = t({b})",
            f"{a} = {b}[, ]",
            f"{a} = rev({b})",
            f"{a} = matrix({b}, 12, 12, byrow={chance.choice(['TRUE', 'FALSE'])})",
            f"{a} = ({b} + t({c})) %% 11",
            f"{a} = ({b} * {c} - rowSums({d})) %% 11",
            f"{a} = ({b} %*% t({c})) %% 11",
            f"{a} = (t({b}) %*% {c} %*% {d}) %% 11",
            f"{a} = cumsum({b}) %% 11",
            f"{a} = order(target={b}, by={j})",
            f"{a} = rbind({b}[1:{i}, ], {c}[{i + 1}:12, ])",
            f"{a} = table(abs({b}[, {i}]) %% 12 + 1, abs({c}[, {j}]) %% 12 + 1, 12, 12)",
            f"{s} = table(abs({b}[, {i}]) %% 12 + 1, seq(1, 12), {c}[, {j}], 12, 12) %% 11",
            f"{s} = {z} > {i % 3}",
            f"{s} = ({z} * {b}) %% 11",
            f"{s} = ({z} * colSums({b})) %% 11",
            f"{s} = ({s} %*% t({z})) %% 11",
            f"{a} = ({z} * ({b} %*% t({c}) - {d})) %% 11",
            f"{a} = same({b})",
            f"{a} = poke({b})",
            f"[{a}, {b}] = twice({c})",
            f"{a} = eval('poke', {b})",
            f"kept[{i % 2 + 1}] = {a}",
            f"{a} = as.matrix(kept[{i % 2 + 1}])",
            f"{a} = rbind(kept)[{i}:{i + 11}, ]",
            f"{a} = as.matrix(as.frame({b}))",
        ]
    )


def random_block(chance, depth):
    return "\n".join(random_statement(chance, depth) for _ in range(chance.randint(2, 6)))


def outcome(script, settings):
    lent = np.arange(SIDE * SIDE, dtype=float).reshape(SIDE, SIDE) % 7
    S = csr_array(np.diag(np.arange(SIDE) % 4.0)[::-1])
    config = dmlrt.Config.from_dict(settings)
    found = dmlrt.run(script, {"lent": lent, "S": S}, [*NAMES, "kept", "n"], config=config)
    values = [*(found[name] for name in NAMES), *found["kept"]]
    return found["n"], [csr_array(value).toarray().tolist() for value in values]


@pytest.fixture(autouse=True)
def small_matrices_count_as_large(monkeypatch):
    for name in (
        "instructions.sparsity.FEWEST_CELLS",
        "instructions.builtins.product_parts.FEWEST_CELLS_TO_MASK",
        "lang.optimiser.products.FEWEST_CELLS_TO_MASK",
        "runtime.placement.instructions.LARGE",
        "runtime.placement.instructions.LARGE_FOR_CUPY",
        "runtime.placement.instructions.LARGE_FOR_MULTIPLYING",
    ):
        monkeypatch.setattr(f"dmlrt.{name}", LARGE if "LARGE" in name else SIDE * SIDE)
    monkeypatch.setattr("dmlrt.instructions.sparsity.NARROW", 1)


@pytest.mark.parametrize("seed", range(16))
def test_a_random_program_gives_the_hosts_results(any_gpu, monkeypatch, seed):
    chance = random.Random(seed)
    script = PRELUDE + "\n".join(random_block(chance, 0) for _ in range(3))
    expected = outcome(script, {})
    monkeypatch.setattr(
        Costs, "stays", lambda _, cells, *rest: cells >= LARGE or chance.random() < 0.6
    )
    tight = {"memory_limit": 16 * 1024, "eviction": chance.choice(EVICTION_POLICIES)}
    for gpu in {"force": True}, {"force": True, **tight}, {"free": "eager", **tight}:
        assert outcome(script, {"device": "gpu", "gpu": gpu}) == expected, script
