"""Each GPU kernel beside its reference on the CPU, on seeded inputs."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

import numpy as np

from dmlrt.instructions import gpu as gpu_kernels
from dmlrt.instructions.example_inputs import example_matrices
from dmlrt.instructions.registry import Builtin, builtin_table, import_modules_of
from dmlrt.lang.errors import DMLError, count_of
from dmlrt.runtime.config import Config
from dmlrt.runtime.placement.calls import gpu_kernel_of

from .embedding import Runtime

#: The largest difference that is allowed, as a share of the largest value or of 1.
TOLERANCES = {"double": 1e-10, "single": 1e-4}
_BAR_WIDTH = 30
# The sign of each vector of these is arbitrary, and LAPACK and cuSOLVER choose differently.
_UNSIGNED = ("eigen", "svd")
_LARGE = """
B = rand(rows=1031, cols=1033, min=-1, max=1, seed=1)
S = rand(rows=1031, cols=1033, sparsity=0.01, seed=2)
U = B[, 1:3]
V = t(B[4:6, ])
"""
# What the examples are too small, too dense or too short for.
_OTHER_SCRIPTS = {
    "indexed assignment": "r1 = X + 1; r1[2:3, 4:5] = Y[1:2, 1:2]; r1[7, ] = X[g[1, 1], ]",
    "long aggregates": f"{_LARGE} r1 = cbind(rowVars(B), rowIndexMax(B)) + max(colSums(B))",
    "normal draws": 'r1 = rand(rows=3, cols=1201, pdf="normal", seed=3)',
    "sparse products": f"{_LARGE} r1 = rbind(S %*% V, t(t(U) %*% S ^ 2), t(colSums(S)) %*% U[1, ])",
    "two sparse factors": f"{_LARGE} r1 = S %*% t(S) - S %*% t(S > 0.9)",
    "sparse tables": f"{_LARGE} r1 = table(seq(1031, 1), seq(1, 1031), B[, 2]) %*% U",
    "masked products": f"{_LARGE} r1 = (S * (U %*% t(V) - S + U[, 1])) %*% V",
}


class Check(NamedTuple):
    title: str
    script: str
    outputs: tuple[str, ...] = ("r1",)
    record: Builtin | None = None


def all_checks() -> list[Check]:
    table = builtin_table()
    import_modules_of(gpu_kernels.__name__)
    checks = []
    for record in dict.fromkeys(record for forms in table.values() for record in forms):
        if record.example and gpu_kernel_of(record):
            outputs = tuple(f"r{place + 1}" for place in range(len(record.results)))
            targets = f"[{', '.join(outputs)}]" if outputs[1:] else outputs[0]
            checks.append(Check(record.example, f"{targets} = {record.example}", outputs, record))
    return checks + [Check(*named) for named in _OTHER_SCRIPTS.items()]


def forced_gpu(precision: str) -> Runtime:
    return Runtime(Config.from_dict({"device": "gpu", "gpu.force": True, "precision": precision}))


def what_is_wrong(check: Check, gpu: Runtime, precision: str) -> str | None:
    inputs = example_matrices()
    with Runtime(Config.from_dict({"precision": precision})) as cpu:
        expected = cpu.run(check.script, inputs, check.outputs)
    try:
        found = gpu.run(check.script, inputs, check.outputs)
    except DMLError as error:
        return error.message
    unsigned = check.record is not None and check.record.name in _UNSIGNED
    for place, name in enumerate(check.outputs, 1):
        got, want = found[name], expected[name]
        if type(got) is not type(want) or np.shape(got) != np.shape(want):
            return f"result {place} has another type or shape than on the CPU"
        if unsigned:
            got, want = abs(got), abs(want)
        if not _agree(got, want, TOLERANCES[precision]):
            return f"result {place} differs from the CPU's"
    return None


def _agree(got: Any, want: Any, tolerance: float) -> bool:
    scale = np.abs(np.asarray(want, float)).max(where=np.isfinite(want), initial=1)
    return np.allclose(got, want, rtol=0, atol=tolerance * scale, equal_nan=True)


def run_selftest() -> bool:
    """Print what fails, and say whether all passed."""
    checks, failures, done = all_checks(), [], 0
    total = len(checks) * len(TOLERANCES)
    for precision in TOLERANCES:
        with forced_gpu(precision) as gpu:
            for check in checks:
                if wrong := what_is_wrong(check, gpu, precision):
                    failures.append(f"FAILED in {precision} precision: {check.title}: {wrong}")
                done += 1
                _show_progress(done, total)
    print(*failures, f"{total - len(failures)} of {count_of(total, 'check')} passed", sep="\n")
    return not failures


def _show_progress(done: int, total: int) -> None:
    """A bar that is redrawn on a terminal, and elsewhere is printed at each tenth."""
    bar = f"[{'#' * (_BAR_WIDTH * done // total):<{_BAR_WIDTH}}] {done}/{total}"
    if sys.stderr.isatty():
        print(f"\r{bar}", end="\n" * (done == total), file=sys.stderr, flush=True)
    elif 10 * done // total > 10 * (done - 1) // total:
        print(bar, file=sys.stderr)
