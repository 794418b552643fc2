"""Kernels on machines that are unlike this one."""

import platform
import subprocess
import sys

import pytest

from dmlrt.instructions.native import machine

WITHOUT_CPUINFO = """
def missing(*_, **__): raise FileNotFoundError
machine.open = missing
"""
SCRIPT = """
S = rand(rows=301, cols=203, sparsity=0.02, seed=1); D = rand(rows=203, cols=37, seed=2)
X = S %*% D; P = abs(sin(X %*% t(D[1:19, ]))) ^ 1.5
Y = conv2d(X[, 1:35], D[1:3, 1:6], input_shape=[301, 1, 5, 7], filter_shape=[3, 1, 2, 3])
total = sum(t(S) %*% X) + sum(t(X) %*% P) + sum(Y)
"""


def run(before, mode):
    """The script's result in a new process, and whether that loaded LLVM."""
    code = f"""
import platform, sys, dmlrt
from dmlrt.instructions.native import machine
{before}
with dmlrt.Runtime() as runtime:
    runtime._engine.native_mode = {mode!r}
    total = runtime.run({SCRIPT!r}, outputs=["total"])["total"]
print(total, bool(sys.modules.get("llvmlite.binding")))
"""
    total, loaded = subprocess.check_output([sys.executable, "-c", code]).split()
    return pytest.approx(float(total), rel=1e-12), loaded == b"True"


@pytest.fixture(scope="module")
def expected():
    return run("", "never")[0].expected


@pytest.mark.parametrize("features", ["sse2", "sse2 avx fma avx512f"])
def test_registers_of_another_width(expected, features, monkeypatch, tmp_path):
    """LLVM splits the vectors that are too wide for this processor."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert run(f"machine._x86_features = {features!r}.split", "at once") == (expected, True)


def test_a_system_without_cpuinfo_needs_no_compiler(expected):
    assert run(f"{WITHOUT_CPUINFO}sys.modules['llvmlite'] = None", "at once") == (expected, False)


def test_an_arm_processor_is_known_without_llvm(expected):
    before = f"{WITHOUT_CPUINFO}platform.machine = lambda: 'arm64'"
    assert run(before, "never") == (expected, False)


def test_an_emulator_does_not_lend_its_hosts_features(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    monkeypatch.setattr(machine, "processor", lambda: "flags : sse2 avx avx512f")
    assert machine.register_bytes.__wrapped__() == 16
