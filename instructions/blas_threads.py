"""How many threads are of use, and limits on BLAS's, which are one setting for the process."""

from __future__ import annotations

import functools
import math
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

# For each version of cgroups, the files with a container's CPU time and the period that it is for.
_QUOTA_FILES = (
    ("/sys/fs/cgroup/cpu.max",),
    ("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "/sys/fs/cgroup/cpu/cpu.cfs_period_us"),
)

_lock = threading.Lock()
_limits: list[int] = []
_original: list[Any] = []


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _cores_in_quota(_QUOTA_FILES))


@functools.cache
def _cores_in_quota(versions: tuple[tuple[str, ...], ...]) -> int:
    for files in versions:
        with suppress(OSError, ValueError):  # No quota is spelt `max` or -1.
            quota, period = map(int, " ".join(Path(file).read_text() for file in files).split())
            if quota > 0:
                return math.ceil(quota / period)
    return sys.maxsize


@contextmanager
def limited_blas(threads: int) -> Iterator[None]:
    """Limits may overlap in any order. The lowest holds, and the last to end restores BLAS."""
    _change(_limits.append, threads)
    try:
        yield
    finally:
        _change(_limits.remove, threads)


def _change(update: Callable[[int], None], threads: int) -> None:
    with _lock:
        before = min(_limits, default=None)
        update(threads)
        after = min(_limits, default=None)
        if after != before:
            while _original:
                _original.pop().restore_original_limits()
            if after is not None:
                _original.append(
                    _controller("scipy.linalg" in sys.modules).limit(limits=after, user_api="blas")
                )


@functools.cache
def _controller(has_scipy_blas: bool) -> Any:
    """Finding the loaded libraries is slow, so it is repeated only once SciPy adds its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
