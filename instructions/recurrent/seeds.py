"""The dropout seeds of forward passes that the script gave none, kept for their backward passes."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

from ...lang.errors import Fault
from ..session import NO_SEED, Session
from .arguments import RnnCall

_MOST_REMEMBERED = 4096
Digests: TypeAlias = Callable[[Sequence[Any]], list[int]]


class DropoutSeeds:
    """A forward pass is known by the values of its arguments, whatever variable or device has them.

    Each thread has its own entries, since iterations of a parfor may run on equal arguments.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seeds: dict[Hashable, int] = {}
        self._unanswered: dict[Hashable, int] = {}

    def remember(self, key: Hashable, seed: int) -> None:
        with self._lock:
            self._seeds.pop(key, None)
            self._seeds[key] = seed
            self._unanswered[key] = self._unanswered.get(key, 0) + 1
            if len(self._seeds) > _MOST_REMEMBERED:
                oldest = next(iter(self._seeds))
                del self._seeds[oldest]
                self._unanswered.pop(oldest, None)

    def recall(self, key: Hashable) -> tuple[int | None, int]:
        """The latest seed, and how many forward passes had these arguments since the last call."""
        with self._lock:
            return self._seeds.get(key), self._unanswered.pop(key, 0)

    def forget_answered(self) -> None:
        with self._lock:
            self._seeds = {key: self._seeds[key] for key in self._unanswered}

    def close(self) -> None:
        self._seeds.clear()
        self._unanswered.clear()


def seed_forward(
    session: Session, call: RnnCall, matrices: Sequence[Any], digests: Digests, training: bool
) -> RnnCall:
    """The call with a seed, if it needs one."""
    if call.spec.dropout and not call.spec.drops:
        session.warn("rnn applies dropout between layers, so with one layer it has no effect")
    if not _needs_seed(call):
        return call
    seed = session.next_seed()
    if training:
        session.kept(DropoutSeeds).remember(_key(call, matrices, digests), seed)
    return call._replace(seed=seed)


def seed_backward(
    session: Session, call: RnnCall, matrices: Sequence[Any], digests: Digests
) -> RnnCall:
    """The call with the seed of its forward pass."""
    if not _needs_seed(call):
        return call
    seed, candidates = session.kept(DropoutSeeds).recall(_key(call, matrices, digests))
    if seed is None:
        raise Fault(
            "rnn_backward needs the dropout mask of its forward pass, "
            "but rnn has not run with these arguments",
            "call it before changing X, W or the first states, or give both calls the same seed",
        )
    if candidates > 1:
        session.warn(
            "rnn ran more than once on the arguments of an rnn_backward, which uses the latest "
            "dropout mask; give a seed to choose another"
        )
    return call._replace(seed=seed)


def seed_for_replay(session: Session) -> int:
    """A graph's pass is not remembered, so no older one may be taken for it afterwards."""
    session.kept(DropoutSeeds).forget_answered()
    return session.next_seed()


def _needs_seed(call: RnnCall) -> bool:
    """In a graph, a seed that is given may be a number on the device."""
    return call.spec.drops and type(call.seed) is int and call.seed == NO_SEED


def _key(call: RnnCall, matrices: Sequence[Any], digests: Digests) -> Hashable:
    shapes = [None if X is None else X.shape for X in matrices]
    return threading.get_ident(), call, *shapes, *digests([X for X in matrices if X is not None])
