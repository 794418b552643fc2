"""When native code is worth having.

A kernel is used once the time that it would have saved repays compiling it. That time is
estimated from sizes, and never measured, nor does it matter what the cache holds: native and NumPy
kernels round differently, and a script should give the same bits on every run.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Hashable
from types import ModuleType
from typing import Literal, TypeAlias

Mode: TypeAlias = Literal["never", "when it pays", "at once"]

# In nanoseconds. The first two are below the cost of compiling, which is about the third, since
# most runs find their kernels cached.
_REPAYS_COMPILER = 30e6
_REPAYS_KERNEL = 3e6
_REPAYS_IN_FULL = 200e6
_MOST_ACCOUNTS = 4096


class Policy:
    """One run's accounts of what its kernels would have saved, in so many `runs` like it."""

    def __init__(self, mode: Mode = "when it pays", runs: int = 1) -> None:
        self.mode = mode
        self._saved: dict[Hashable, float] = {}
        #: The kernels that are in use, with their families.
        self._admitted: dict[Hashable, Hashable] = {}
        self._total = 0.0
        self._weight = runs

    def pays(self, kernel: Hashable, nanoseconds: float, family: Hashable = None) -> bool:
        """Whether to use `kernel` for a call on which it saves about this long.

        A `family` is one computation, compiled for different sizes. Each member must save twice as
        much as the last, or a matrix that grows in a loop would keep the compiler busy.
        """
        if self.mode == "when it pays":
            if nanoseconds <= 0:
                return False
            if kernel not in self._admitted and not self._admit(kernel, nanoseconds, family):
                return False
        return self.mode != "never" and _toolchain().why_unavailable() is None

    def branch(self, alike: int) -> Policy:
        """Accounts for one of `alike` runs of a parfor, which must not depend on their timing."""
        branch = Policy(self.mode)
        branch._saved, branch._admitted = dict(self._saved), dict(self._admitted)
        branch._total, branch._weight = self._total, self._weight * alike
        return branch

    def join(self, branch: Policy) -> None:
        for kernel, saved in branch._saved.items():
            self._saved[kernel] = max(saved, self._saved.get(kernel, 0.0))
        self._admitted |= branch._admitted
        self._total = max(self._total, branch._total)

    def _admit(self, kernel: Hashable, nanoseconds: float, family: Hashable) -> bool:
        if len(self._saved) >= _MOST_ACCOUNTS and kernel not in self._saved:
            self._saved.clear()
        saved = self._saved[kernel] = self._saved.get(kernel, 0.0) + nanoseconds * self._weight
        self._total += nanoseconds * self._weight
        if saved < _REPAYS_KERNEL or self._total < _REPAYS_COMPILER:
            return False
        members = 0 if family is None else operator.countOf(self._admitted.values(), family)
        if saved < _REPAYS_IN_FULL and math.log2(saved / _REPAYS_KERNEL) < members:
            return False
        self._admitted[kernel] = family
        return True


@functools.cache
def _toolchain() -> ModuleType:
    from . import toolchain

    return toolchain
