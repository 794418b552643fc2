"""The threads that share the parts of a native call.

They never run Python, so they start work within a microsecond or so. A caller works on its own
job, and waits only for parts that others have begun: a helper that wakes late costs nothing.
Callers that overlap each take a team of helpers, from the cores that the others leave.
"""

from __future__ import annotations

import ctypes
import functools
import os
from typing import Any

import numpy as np

from ..blas_threads import usable_cores
from .functions import native
from .language import (
    Array,
    array_at,
    atomic_add,
    atomic_read,
    atomic_replace,
    atomic_swap,
    call_at,
    pause,
)
from .loading import Code, address_in_process

# The words of the shared state. Those that change often have cache lines of their own.
_ACQUIRE, _RELEASE, _YIELD, _ENTRY, _ARGUMENTS, _PARTS = range(6)
_UNCLAIMED, _UNFINISHED, _SUM = 16, 24, 25
#: Then two words for each helper: its lock, and whether it sleeps on that.
_LOCKS = 32
_MOST_THREADS = 256
# An idle helper offers its core to others between looks for work, because BLAS's threads spin on
# the same cores. After this many looks, or about 0.2 ms, it sleeps.
_LOOKS = 600
# The caller keeps its core for about 0.05 ms, since a busy machine is slow to give it back.
_PAUSES = 2000


@native
def _work(state: Array, seat: int) -> None:
    while True:
        # The job's seats share a word with its count, so one swap checks both.
        word = atomic_read(state, _UNCLAIMED)
        left = word // _MOST_THREADS
        if left == 0 or seat > word % _MOST_THREADS:
            return
        if atomic_replace(state, _UNCLAIMED, word, word - _MOST_THREADS):
            parts = state[_PARTS]
            result = call_at(state[_ENTRY], state[_ARGUMENTS], parts - left, parts, seat)
            atomic_add(state, _SUM, result)
            atomic_add(state, _UNFINISHED, -1)


@native
def _has_work(state: Array, seat: int) -> bool:
    word = atomic_read(state, _UNCLAIMED)
    return word >= _MOST_THREADS and seat <= word % _MOST_THREADS


@native
def _help(state: Array, seat: int) -> None:
    lock = state + _LOCKS + 2 * seat
    while True:
        looks = 0
        while looks < _LOOKS:
            looks += 1
            if _has_work(state, seat):
                _work(state, seat)
                looks = 0
            call_at(state[_YIELD])
        atomic_swap(lock, 1, 1)
        # Whoever clears the flag releases the lock, unless that is the helper itself.
        if not _has_work(state, seat) or atomic_swap(lock, 1, 0) == 0:
            call_at(state[_ACQUIRE], lock[0], 1)


@native
def _lead(state: Array, entry: int, arguments: int, threads: int, count: int) -> int:
    total = 0
    if threads == 1:
        for each in range(count):
            total += call_at(entry, arguments, each, count, 0)
        return total
    state[_ENTRY], state[_ARGUMENTS], state[_PARTS] = entry, arguments, count
    state[_UNFINISHED], state[_SUM] = count, 0
    atomic_swap(state, _UNCLAIMED, count * _MOST_THREADS + threads - 1)
    for helper in range(1, threads):
        lock = state + _LOCKS + 2 * helper
        if atomic_read(lock, 1) and atomic_swap(lock, 1, 0):
            call_at(state[_RELEASE], lock[0])
    _work(state, 0)
    pauses = 0
    while atomic_read(state, _UNFINISHED):
        pauses += 1
        if pauses < _PAUSES:
            pause()
        else:
            call_at(state[_YIELD])
    return atomic_read(state, _SUM)


@native
def _enter(shared: int, helper: int, entry: int, threads: int, count: int, part: int) -> int:
    """Both roles are one kernel, so a cold start compiles once. `part` carries the arguments."""
    state = array_at(shared, 0)
    if helper:
        _help(state, helper)
    return _lead(state, entry, part, threads, count)


def _python_function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)(address_in_process(name))


class _Team:
    """Helpers that serve one caller at a time."""

    def __init__(self) -> None:
        self._variant = _enter.variant((0,) * 5)
        words, text = ctypes.c_int64, ctypes.c_char_p
        self._enter = ctypes.CFUNCTYPE(words, text, text)(self._variant.code.address)
        self._state = np.zeros(_LOCKS + 2 * _MOST_THREADS, np.int64)
        self._address = self._state.ctypes.data
        functions = "PyThread_acquire_lock", "PyThread_release_lock", "sched_yield"
        self._state[[_ACQUIRE, _RELEASE, _YIELD]] = list(map(address_in_process, functions))
        self._helpers: list[bytes] = []
        self._most_threads = _MOST_THREADS
        # Helpers outlive the interpreter, so their code and state must never be freed.
        _python_function("Py_IncRef", None, ctypes.py_object)(self)

    def run(self, code: Code, arguments: bytes, threads: int, parts: int) -> int:
        if threads > len(self._helpers) + 1:
            self._hire(threads)
            threads = min(threads, len(self._helpers) + 1)
        return self._enter(
            self._variant.pack(self._address, 0, code.address, threads, parts), arguments
        )

    def _hire(self, threads: int) -> None:
        pointer = ctypes.c_void_p
        new_lock = _python_function("PyThread_allocate_lock", pointer)
        acquire = _python_function("PyThread_acquire_lock", None, pointer, ctypes.c_int)
        start = _python_function(
            "PyThread_start_new_thread", ctypes.c_long, pointer, ctypes.c_char_p
        )
        while (seat := len(self._helpers) + 1) < min(threads, self._most_threads):
            self._state[_LOCKS + 2 * seat] = lock = new_lock()
            acquire(lock, 1)
            self._helpers.append(self._variant.pack(self._address, seat, 0, 0, 0))
            if start(self._variant.code.address, self._helpers[-1]) == -1:
                self._most_threads = seat
                self._helpers.pop()


_idle_teams: list[_Team] = []
#: The threads of each call that is running.
_in_use: list[int] = []
if hasattr(os, "register_at_fork"):  # A child has none of its parent's threads.
    os.register_at_fork(after_in_child=_idle_teams.clear)
    os.register_at_fork(after_in_child=_in_use.clear)


@functools.cache
def alone() -> _Team:
    """The team of all calls on one thread, which touch none of its state."""
    return _Team()


def run(code: Code, arguments: bytes, threads: int, parts: int) -> int:
    if threads > 1 and _in_use:
        threads = min(threads, usable_cores() - sum(_in_use))
    if threads <= 1:
        return alone().run(code, arguments, 1, parts)
    try:
        team = _idle_teams.pop()
    except IndexError:
        team = _Team()
    _in_use.append(threads)
    try:
        return team.run(code, arguments, threads, parts)
    finally:
        _in_use.remove(threads)
        _idle_teams.append(team)
