"""Every part runs once, whoever else is calling."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dmlrt.instructions.native.functions import native, share
from dmlrt.instructions.native.language import Array, atomic_add, atomic_read


@native
def mark(part: int, parts: int, seat: int, count: int, visits: Array, seats: Array) -> int:
    first, last = share(part, parts, count)
    for i in range(first, last):
        visits[i] += 1
    seats[part] = seat
    return last - first


@native
def meet(part: int, parts: int, arrived: Array) -> int:
    """1 if all parts run at the same time."""
    atomic_add(arrived, 0, 1)
    for _ in range(2**33):
        if atomic_read(arrived, 0) == parts:
            return 1
    return 0


def call_often(times):
    visits = np.zeros(5000, np.int64)
    for turn in range(times):
        threads, seats = 1 + turn % 4, np.full(1 + turn % 13, 99)
        assert mark.parallel(threads, len(seats), len(visits), visits, seats) == len(visits)
        assert seats.max() < threads
    assert (visits == times).all()


def threads_that_meet(count):
    return meet.parallel(count, count, np.zeros(1, np.int64))


def test_callers_may_overlap():
    with ThreadPoolExecutor(4) as callers:
        list(callers.map(call_often, [1000] * 4))


def test_helpers_wake_after_they_have_slept():
    for _ in range(3):
        assert threads_that_meet(3) == 3
        time.sleep(0.02)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_gets_helpers_of_its_own():
    assert threads_that_meet(2) == 2
    if not (child := os.fork()):
        met = 0
        try:
            met = threads_that_meet(2)
        finally:
            os._exit(met)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
