"""When kernels are compiled, how they are cached, and what happens where they cannot be."""

import math
import os
import subprocess
import sys
from typing import NamedTuple

import pytest

from dmlrt.instructions.native import llvm, loading
from dmlrt.instructions.native.functions import native_source
from dmlrt.instructions.native.policy import Policy

SHORT = "X = rand(rows=1000, cols=300); print(sum(exp(X) - tanh(X)))"
LONG = """
X = rand(rows=4000, cols=4000, seed=1)
X = X[1:1000, 1:300]
s = 0
for (i in 1:40) { s = s + sum(exp(X * i / 50) - tanh(X)) }
print(s)
"""


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    made, compile = [], llvm.object_file
    monkeypatch.setattr(
        llvm, "object_file", lambda text, **how: made.append(text) or compile(text, **how)
    )
    return made


def cosine(scale=1.0, helper="return math.cos(x)"):
    inner = native_source(f"def g(x): {helper}", "g")
    return native_source("def f(x: float): return K * g(x) + 0.25", "f", {"K": scale, "g": inner})


def test_the_cache_follows_all_that_a_function_uses(compilations):
    assert cosine()(2) == cosine()(2) == math.cos(2) + 0.25
    assert len(compilations) == 1
    assert cosine(scale=2.0)(0) == 2.25
    assert cosine(helper="return x")(0) == 0.25


def test_the_cache_follows_the_fields_of_records(compilations):
    for fields, first in (("ab", 1), ("ba", 2)):
        names = {"Pair": NamedTuple("Pair", [(field, int) for field in fields])}
        assert native_source("def f(pair: Pair): return pair.a", "f", names)(1, 2) == first


def test_a_damaged_cache_only_costs_time(compilations, tmp_path):
    cosine()(0)
    (path,) = (each for each in tmp_path.rglob("*") if each.is_file())
    path.write_bytes(path.read_bytes()[:-99] + bytes(99))
    assert cosine()(0) == cosine()(0) == 1.25
    assert len(compilations) == 2


def test_llvm_can_link_in_our_place(compilations, monkeypatch):
    monkeypatch.setattr(loading, "LINKS_ITSELF", False)
    assert cosine()(2) == cosine()(2) == math.cos(2) + 0.25
    assert len(compilations) == 1


def run(cache, script=LONG, before="", optimize=True):
    """What the script prints, and whether it loaded LLVM."""
    config = f"dmlrt.Config.from_dict({{'optimize': {optimize}}})"
    code = f"import dmlrt, sys\n{before}\ndmlrt.run({script!r}, config={config})"
    code += "\nprint(bool(sys.modules.get('llvmlite.binding')))"
    environment = {**os.environ, "XDG_CACHE_HOME": str(cache)}
    total, loaded = subprocess.check_output([sys.executable, "-c", code], env=environment).split()
    return float(total), loaded == b"True"


@pytest.fixture(scope="module")
def plain_total(tmp_path_factory):
    total, loaded = run(tmp_path_factory.mktemp("cache"), optimize=False)
    assert not loaded
    return total


def test_only_a_long_script_on_a_cold_cache_loads_llvm(tmp_path, plain_total):
    assert not run(tmp_path, SHORT)[1]
    cold, loaded = run(tmp_path)
    assert loaded and cold == pytest.approx(plain_total, rel=1e-13)
    assert run(tmp_path) == (cold, not loading.LINKS_ITSELF)


REFUSED = """
from dmlrt.instructions.native import llvm, loading
loading._process().mprotect = lambda *_: -1
def refuse(): raise PermissionError
llvm._binding().check_jit_execution = refuse
"""
BROKEN_SINCE_CACHED = """
import subprocess
probe = 'from dmlrt.instructions.native.toolchain import why_unavailable as w; assert not w()'
subprocess.check_call([sys.executable, '-c', probe])
sys.modules['llvmlite.binding'] = None
"""


@pytest.mark.parametrize(
    "before",
    ["sys.modules['llvmlite'] = None", REFUSED, BROKEN_SINCE_CACHED],
    ids=["not installed", "no executable memory", "broken since the cache was filled"],
)
def test_scripts_run_where_native_code_cannot(tmp_path, before, plain_total):
    assert run(tmp_path, before=before)[0] == pytest.approx(plain_total, rel=1e-13)


def test_a_kernel_pays_once_its_savings_add_up():
    policy = Policy()
    answers = [policy.pays("kernel", 1e6) for _ in range(50)]
    assert answers == sorted(answers) and not answers[0] and answers[-1]
    assert not policy.pays("kernel", -1) and not policy.pays("another", 1e3)
    assert Policy("at once").pays("kernel", 0) and not Policy("never").pays("kernel", 1e12)


def test_a_kernel_for_ever_new_sizes_must_save_more_and_more():
    policy = Policy()
    assert sum(policy.pays(size, 40e6, "family") for size in range(100)) == 4
    assert policy.pays(0, 1, "family") and policy.pays("large", 1e9, "family")
    assert policy.pays("other", 40e6, "other family")


def test_the_runs_of_a_parfor_do_not_see_each_other():
    policy = Policy()
    first, second = policy.branch(2), policy.branch(2)
    assert first.pays("kernel", 1e9)
    assert not second.pays("kernel", 1) and not policy.pays("kernel", 1)
    policy.join(first)
    assert policy.pays("kernel", 1)
