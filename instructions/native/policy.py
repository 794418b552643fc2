"""When native code is worth having.

A kernel is used once the time that it would have saved repays compiling it. That time is
estimated from sizes, and never measured, nor does it matter what the cache holds: native and NumPy
kernels round differently, and a script should give the same bits on every run.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable
from types import ModuleType
from typing import Literal, TypeAlias

Mode: TypeAlias = Literal["never", "when it pays", "at once"]

# In nanoseconds. Both are below the cost of compiling, since most runs find their kernels cached.
_REPAYS_COMPILER = 30e6
_REPAYS_KERNEL = 3e6
_MOST_ACCOUNTS = 4096


class Policy:
    """One runtime's accounts of what its kernels would have saved."""

    def __init__(self, mode: Mode = "when it pays") -> None:
        self.mode = mode
        self._saved: dict[Hashable, float] = {}
        self._total = 0.0
        self._weight = 1

    def pays(self, kernel: Hashable, nanoseconds: float) -> bool:
        """Whether to use `kernel` for a call on which it saves about this long."""
        if self.mode == "never":
            return False
        if self.mode == "when it pays":
            if nanoseconds <= 0:
                return False
            saved = self._saved.get(kernel, 0.0)
            if saved < _REPAYS_KERNEL or self._total < _REPAYS_COMPILER:
                self._add(kernel, nanoseconds * self._weight)
                if self._saved.get(kernel, 0.0) < _REPAYS_KERNEL or self._total < _REPAYS_COMPILER:
                    return False
        return _toolchain().why_unavailable() is None

    def branch(self, alike: int) -> Policy:
        """Accounts for one of `alike` runs of a parfor, which must not depend on their timing."""
        branch = Policy(self.mode)
        branch._saved, branch._total = dict(self._saved), self._total
        branch._weight = self._weight * alike
        return branch

    def join(self, branch: Policy) -> None:
        for kernel, saved in list(branch._saved.items()):
            self._saved[kernel] = max(saved, self._saved.get(kernel, 0.0))
        self._total = max(self._total, branch._total)

    def _add(self, kernel: Hashable, nanoseconds: float) -> None:
        if len(self._saved) >= _MOST_ACCOUNTS and kernel not in self._saved:
            self._saved.clear()
        self._saved[kernel] = self._saved.get(kernel, 0.0) + nanoseconds
        self._total += nanoseconds


@functools.cache
def _toolchain() -> ModuleType:
    from . import toolchain

    return toolchain
