"""The optimised path against the reference, on random programs. support/fuzz.py runs more."""

from collections import Counter
from unittest import mock

import pytest

from dmlrt.lang.optimiser.algebra import IDENTITIES
from dmlrt.lang.optimiser.products import PRODUCT_REWRITES
from support.fuzzing.comparison import difference, report, shrunk, way_of
from support.fuzzing.programs import random_program
from support.fuzzing.sabotage import SABOTAGE


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def compare(seeds, native_every=0, device="cpu"):
    counts = Counter()
    for seed in seeds:
        program, way = random_program(seed), way_of(seed, native_every, device)
        assert not difference(program, way, counts), report(seed, program, way)
    return counts


def test_no_program_differs_and_every_rewrite_is_met():
    assert set(compare(range(250))) >= {
        *IDENTITIES, *PRODUCT_REWRITES, "inline", "fold-constants", "decide-branch", "drop-cast",
        "unbox-cells", "fold-transposes", "common-subexpression", "dead-code", "hoist-invariant",
        "failed", "a fused plan ran (planned)", "a product was masked",
    }  # fmt: skip


def test_no_program_differs_in_native_code():
    counts = compare(range(250, 262), native_every=1)
    assert counts["a native fused kernel ran"] and counts["a native loop ran"]


@pytest.mark.gpu
def test_no_program_differs_on_the_gpu(real_gpu):
    assert compare(range(40), device="gpu")["a fused plan ran (gpu)"]


@pytest.mark.parametrize("name", SABOTAGE)
def test_a_broken_guard_is_caught(name):
    *patch, seed = SABOTAGE[name]
    with mock.patch.object(*patch):
        # The seed only saves time: if the generator changes, a later one is found.
        assert any(difference(random_program(s), way_of(s, 0)) for s in range(seed, seed + 2000))


def test_a_program_that_differs_is_shrunk():
    *patch, seed = SABOTAGE["skip conversions"]
    with mock.patch.object(*patch):
        pairs = ((random_program(each), way_of(each, 0)) for each in range(seed, seed + 2000))
        program, way = next(pair for pair in pairs if difference(*pair))
        small = shrunk(program, way)
        assert difference(small, way) and len(small.script) < len(program.script)
