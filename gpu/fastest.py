"""Choosing among rival algorithms by timing them, once for each card, library and problem."""

from __future__ import annotations

import json
import math
import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING, TypeAlias

from . import disk_cache
from .errors import GPUUnavailable, NotSupported, OutOfDeviceMemory
from .kernels import Kernel

if TYPE_CHECKING:
    from .context import GPUContext

#: Sets a rival up and gives its work. None or `NotSupported` means that it can never do the
#: problem, and a lack of memory or of its library that it cannot now.
Trial: TypeAlias = Callable[[str], AbstractContextManager[Callable[[], object] | None]]

_LEAST_TIMED = 2**22
_TIMED_RUNS = 3
_HOPELESS = 4
_LONGEST_DELAY_SECONDS = 0.02
_DELAY = Kernel(
    "delay",
    r"""
KERNEL delay(unsigned long long nanoseconds) {
#ifdef __CUDACC_RTC__
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - start < nanoseconds);
#endif
}
""",
)


def ranked(
    gpu: GPUContext, problem: str, multiplications: int, rivals: Sequence[str], trial: Trial
) -> list[str]:
    """The rivals, fastest first. `problem` says all that their times depend on, bar the machine.

    With times that are remembered, no rival is set up, and so a loser's library is never loaded.
    Under `deterministic` the given order stands, as a timing may differ from run to run. So it
    does for a problem too small to repay a trial.
    """
    if gpu.settings.deterministic or len(rivals) < 2 or multiplications < _LEAST_TIMED:
        return list(rivals)
    known, driver = gpu.timings, gpu.driver
    key = f"{driver.card_name} {driver.processors} {driver.version} {gpu.compiler_version}"
    key = f"{key} {sys.prefix} {gpu.precision} {problem}"
    if key not in known:
        known[key] = _recall(key)
    times = known[key]
    if not gpu.capturing and (untimed := [rival for rival in rivals if rival not in times]):
        for rival in untimed:
            try:
                with trial(rival) as work:
                    to_beat = min(times.values(), default=math.inf)
                    times[rival] = device_milliseconds(gpu, work, to_beat) if work else math.inf
            except NotSupported:
                times[rival] = math.inf
            except (OutOfDeviceMemory, GPUUnavailable):
                continue
            gpu.memory.trim()  # a loser's workspace can be large, and nothing will reuse it
        _remember(key, times, [__file__, *gpu.library_files()])
    return sorted(rivals, key=lambda rival: times.get(rival, math.inf))


def device_milliseconds(
    gpu: GPUContext, work: Callable[[], object], to_beat: float = math.inf
) -> float:
    """The card's own time, as in a graph: it is kept waiting until the host has issued it all."""
    work()  # loads its code
    start = time.perf_counter()
    work()
    delay = min(2 * (time.perf_counter() - start), _LONGEST_DELAY_SECONDS)
    best = math.inf
    for _ in range(_TIMED_RUNS):
        gpu.kernel(_DELAY)(1, 1, int(delay * 1e9))
        best = min(best, gpu.driver.milliseconds(work))
        if best > _HOPELESS * to_beat:
            break
    return best


def _recall(key: str) -> dict[str, float]:
    """A library, this one too, is known by its file: asking for its version would load it."""
    stored = disk_cache.read("timings", key)
    if stored is None:
        return {}
    times, files = json.loads(stored)
    return times if all(_mark(path) == mark for path, mark in files.items()) else {}


def _remember(key: str, times: dict[str, float], paths: Sequence[str]) -> None:
    disk_cache.write("timings", key, json.dumps([times, {p: _mark(p) for p in paths}]).encode())


def _mark(path: str) -> list[int] | None:
    with suppress(OSError):
        status = os.stat(path)
        return [status.st_size, status.st_mtime_ns]
    return None
