"""Training by `paramserv`: workers compute on their own rows, and a server combines their results.

It goes in rounds, and results are combined in the workers' order, so a call always gives the same
model. That holds for asynchronous updates too, which take one of the schedules that they allow.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from ..lang.errors import Fault, count_of
from ..lang.types import Kind, size_text
from .session import Session
from .values import ListValue, Matrix, Value, kind_of


@dataclass(frozen=True)
class Method:
    """What every worker is told."""

    gradient_function: str
    update_function: str
    hyperparams: ListValue
    batch_size: int
    #: Whether workers hand in models, and not gradients.
    averages: bool
    #: Whether a worker updates its own model after the last batch of a round, as after the others.
    updates_last: bool

    def gradients(
        self, session: Session, model: ListValue, features: Matrix, labels: Matrix
    ) -> ListValue:
        offered = {"model": model, "features": features, "labels": labels}
        return self._list_from(session, self.gradient_function, offered, "the gradients")

    def updated(self, session: Session, model: ListValue, gradients: ListValue) -> ListValue:
        offered = {"model": model, "gradients": gradients}
        return self._list_from(session, self.update_function, offered, "the model")

    def _list_from(
        self, session: Session, function: str, offered: dict[str, Value], what: str
    ) -> ListValue:
        results = session.call_function(function, offered | {"hyperparams": self.hyperparams})
        if len(results) != 1 or type(results[0]) is not ListValue:
            raise Fault(f"for paramserv, {function} must return one list, of {what}")
        return results[0]


class Shard(NamedTuple):
    features: Matrix
    labels: Matrix

    def batches(self, size: int) -> range:
        """The first row of each, from 1."""
        return range(1, self.features.shape[0] + 1, size)

    def rows(self, session: Session, index: object) -> Shard:
        return Shard(*(session.call("[]", each, index) for each in self))


def dealt_out(session: Session, data: Shard, scheme: str, workers: int, seed: int) -> list[Shard]:
    """Each worker's rows. None has more than the one before it, and none has no row."""
    rows, random = data.features.shape[0], np.random.default_rng(seed % 2**64)
    size = math.ceil(rows / workers)
    if scheme == "DISJOINT_CONTIGUOUS":
        spans = [(top + 1, min(top + size, rows)) for top in range(0, rows, size)]
        return [data.rows(session, span) for span in spans]
    if scheme == "DISJOINT_ROUND_ROBIN":
        chosen = [np.arange(first, rows, workers) for first in range(min(workers, rows))]
    elif scheme == "DISJOINT_RANDOM":
        chosen = np.split(random.permutation(rows), range(size, rows, size))
    else:
        chosen = [random.permutation(rows) for _ in range(workers)]
    return [data.rows(session, each[:, None] + 1.0) for each in chosen]


def train(
    session: Session,
    method: Method,
    model: ListValue,
    shards: Sequence[Shard],
    *,
    epochs: int,
    batches_a_round: int | None,
    is_synchronous: bool,
    after_round: Callable[[ListValue, bool], None],
) -> ListValue:
    """`after_round` is given the model, and whether an epoch has ended."""
    batches = [shard.batches(method.batch_size) for shard in shards]
    longest = len(batches[0])
    step, models = batches_a_round or longest, [model] * len(shards)
    with closing(session.team([ListValue(tuple(shard)) for shard in shards])) as team:
        for first in (first for _ in range(epochs) for first in range(0, longest, step)):
            turns = [each[first : first + step] for each in batches]
            calls = [(method, *own) for own in zip(shards, turns, models, strict=True) if own[1]]
            results = team.each(_paramserv, calls)
            if is_synchronous:
                model = _combined(session, method, model, results)
                models = [model] * len(shards)
            else:
                for worker, gradients in enumerate(results):
                    models[worker] = model = method.updated(session, model, gradients)
            after_round(model, first + step >= longest)
    return model


def _paramserv(
    session: Session, method: Method, shard: Shard, batches: range, model: ListValue
) -> ListValue:
    """One worker's round: its model afterwards, or else the sum of its gradients."""
    total = None
    for first in batches:
        last = min(first + method.batch_size - 1, shard.features.shape[0])
        gradients = method.gradients(session, model, *shard.rows(session, (first, last)))
        if not method.averages:
            total = gradients if total is None else _sum(session, total, gradients)
        if method.updates_last or first != batches[-1]:
            model = method.updated(session, model, gradients)
    return model if total is None else total


def _combined(
    session: Session, method: Method, model: ListValue, results: Sequence[ListValue]
) -> ListValue:
    if not method.averages:
        return method.updated(session, model, reduce(partial(_sum, session), results))
    if len(results) == 1:
        return results[0]
    return reduce(partial(_sum, session), (_scaled(session, m, 1 / len(results)) for m in results))


def _sum(session: Session, first: Value, second: Value) -> Value:
    if (one := _described(first)) != (other := _described(second)):
        raise Fault(f"paramserv cannot add {one} and {other}", "each call must give the same sizes")
    if type(first) is not ListValue:
        return session.call("+", first, second)
    pairs = zip(first.items, second.items, strict=True)
    if first.names != second.names and first.names and second.names:
        raise Fault("paramserv cannot add lists whose elements have other names, or another order")
    return ListValue(tuple(_sum(session, *pair) for pair in pairs), first.names)


def _scaled(session: Session, value: Value, factor: float) -> Value:
    _described(value)
    if type(value) is not ListValue:
        return session.call("*", value, factor)
    return ListValue(tuple(_scaled(session, item, factor) for item in value.items), value.names)


def _described(value: Value) -> str:
    """The same for values that can be added. Raises `Fault` if none can."""
    kind = kind_of(value)
    if kind == Kind.LIST:
        return f"a list of {count_of(len(value.items), 'element')}"
    if kind == Kind.MATRIX:
        return f"a {size_text(value.shape)} matrix"
    if not kind.within(Kind.NUMBER):
        raise Fault(f"paramserv adds the lists of its workers, but one holds {kind.describe()}")
    return "a number"
