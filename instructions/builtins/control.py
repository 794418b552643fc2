"""Ending a run, the clock, and the builtins that dmlrt refuses."""

from __future__ import annotations

import time
from typing import NoReturn

from ...lang.errors import Fault
from ...lang.types import Scalar
from ..registry import builtin
from ..spelling import scalar_text


@builtin("stop(scalar message)", pure=False, example='if (nrow(X) < 2) stop("too few rows")')
def stop(message: Scalar) -> NoReturn:
    """End the run with an error."""
    raise Fault(scalar_text(message))


@builtin("assert(boolean condition)", pure=False, example="assert(nrow(X) > 0)")
def assert_true(condition: bool) -> None:
    """End the run with an error unless the condition holds."""
    if not condition:
        raise Fault("assertion failed")


@builtin("time() -> int", pure=False, example="time() > 0")
def clock() -> int:
    """A clock in nanoseconds. Only differences mean anything."""
    return time.perf_counter_ns()


for _name, _instead in {
    "federated": "read the data on one machine",
    "sql": "export the table and read() it, or pass it in from Python",
    "tensor": "keep a batch of tensors in a matrix, one flattened tensor to a row",
    "lineage": "-explain shows how values are computed",
    "autoDiff": "grad(loss, W) differentiates the script itself",
    "range": "it fails in SystemDS too; use max(X) - min(X)",
    "interQuantile": "it fails in SystemDS too; use quantile or interQuartileMean",
    "stft": "it fails in SystemDS too; use fft_linearized on the windows",
}.items():
    builtin(f"{_name}(any... arguments) -> any", refusal=_instead)(stop.kernel)
