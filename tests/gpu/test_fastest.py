"""Choosing by timing, and remembering the times."""

from contextlib import contextmanager

import pytest

from dmlrt.gpu import (
    GPUContext,
    GPUSettings,
    GPUUnavailable,
    OutOfDeviceMemory,
    RnnAlgorithm,
    RnnSpec,
)
from dmlrt.gpu.errors import NotSupported
from dmlrt.gpu.fastest import ranked

# On the fake, each call takes a millisecond.
CALLS = {"slow": 3, "refuses": NotSupported("f", 1, ""), "quick": 1, "middling": 2}
FASTEST_FIRST = ["quick", "middling", "slow", "refuses"]


@pytest.fixture
def cache(fake, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "dmlrt" / "timings"


def rank(calls=CALLS, problem="problem", size=10**9, precision="double", **settings):
    """In a new context, as in a new process. Gives the order, and those that were tried."""
    tried = []

    @contextmanager
    def trial(rival):
        tried.append(rival)
        if isinstance(calls[rival], Exception):
            raise calls[rival]
        with gpu.empty((1,)) as cell:
            yield lambda: [gpu.zero(cell) for _ in range(calls[rival])]

    with GPUContext(GPUSettings(**settings), precision) as gpu:
        return ranked(gpu, problem, size, list(calls), trial), tried


def test_times_are_taken_once_for_each_problem_and_type(cache):
    assert rank() == (FASTEST_FIRST, list(CALLS))
    assert rank() == (FASTEST_FIRST, [])
    assert rank(problem="another")[1] == rank(precision="single")[1] == list(CALLS)
    assert rank({**CALLS, "new": 0}) == (["new", *FASTEST_FIRST], ["new"])


def test_a_changed_library_is_timed_again(fake, cache, tmp_path):
    library = tmp_path / "library.so"
    library.write_text("old")
    fake.files = lambda: [str(library)]
    rank()
    assert not rank()[1]
    library.write_text("newer")
    assert rank()[1] == list(CALLS)


@pytest.mark.parametrize("lack", [OutOfDeviceMemory("full"), GPUUnavailable("no library")])
def test_what_a_rival_lacks_today_is_not_held_against_it(cache, lack):
    assert rank({**CALLS, "quick": lack})[0][0] == "middling"
    assert rank() == (FASTEST_FIRST, ["quick"])


@pytest.mark.parametrize("damage", [lambda text: text[:-1], lambda text: b"", bytes.swapcase])
def test_damaged_times_are_taken_again(cache, damage):
    rank()
    (stored,) = cache.iterdir()
    stored.write_bytes(damage(stored.read_bytes()))
    assert rank() == (FASTEST_FIRST, list(CALLS))
    assert rank() == (FASTEST_FIRST, [])


def test_a_cache_that_cannot_be_written_only_costs_time(cache):
    cache.parent.touch()
    assert rank() == rank() == (FASTEST_FIRST, list(CALLS))


def test_the_given_order_stands_if_results_must_repeat_or_the_problem_is_tiny(cache):
    rank()
    assert rank(deterministic=True) == rank(size=1000) == (list(CALLS), [])


def test_a_remembered_choice_of_our_kernels_does_not_load_cudnn(cache, monkeypatch):
    monkeypatch.setattr("dmlrt.gpu.fastest._LEAST_TIMED", 0)
    monkeypatch.setattr("dmlrt.gpu.rnn.persistent_plans._MOST_PLANS", 1)
    for batch, is_first in ((15, True), (15, False), (16, False), (15 + 16, True)):
        with GPUContext() as gpu, RnnAlgorithm(gpu, RnnSpec("lstm", 3, 5), batch, 4) as rnn:
            assert rnn.algorithm.startswith("persistent")
            assert ("cudnn" in vars(gpu)) == is_first
