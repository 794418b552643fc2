"""Running instructions on the cluster or on the driver, with their matrices wherever they are."""

from __future__ import annotations

import dataclasses
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, cast

import numpy as np

from ...instructions.registry import Builtin, import_modules_of
from ...instructions.values import ListValue, Value, is_sparse, kind_of
from ...lang import ir
from ...lang.errors import count_of
from ...lang.fusion.targets import Target
from ...lang.types import Kind, Shape, size_text
from ..host_kernels import Instruction
from ..session import RunSession
from . import rules
from .connection import Cluster
from .fused import ClusterTarget
from .matrices import ON_CLUSTER, Lineage, Partitioned, Turned
from .transfers import Transfers, size_of
from .work import Work

_MAY_HOLD_BLOCKS = ON_CLUSTER | {ListValue}
_MOST_LINES_EXPLAINED = 200


def held_on_cluster(values: Iterable[Value]) -> Iterator[Partitioned | Turned]:
    for value in values:
        if type(value) is ListValue:
            yield from held_on_cluster(value.items)
        elif type(value) in ON_CLUSTER:
            yield value


def _replaced(value: Value, replace: Callable[[Value], Value]) -> Value:
    """The value with `replace` applied to each matrix, also within lists."""
    if type(value) is ListValue:
        return dataclasses.replace(value, items=tuple(_replaced(X, replace) for X in value.items))
    return replace(value) if kind_of(value) == Kind.MATRIX else value


class Distribution:
    def __init__(self, cluster: Cluster, partition_above: int | None) -> None:
        import_modules_of(rules.__name__)
        self._transfers = Transfers(cluster, partition_above)
        #: How often each operation, on a matrix of each shape, was distributed or collected that.
        self.history: Counter[tuple[str, str, Shape]] = Counter()
        self._lock = threading.Lock()

    def instruction(self, record: Builtin, on_driver: Instruction) -> Instruction:
        """`on_driver` for matrices on either side."""
        rule = rules.rule_of(record)
        makes = rule is not None and rule.makes

        def run(session: RunSession, *arguments: Any) -> Any:
            if not makes and _MAY_HOLD_BLOCKS.isdisjoint(map(type, arguments)):
                return on_driver(session, *arguments)
            held = max(held_on_cluster(arguments), key=size_of, default=None)
            if held is None and not makes:
                return on_driver(session, *arguments)
            work = Work(session, self._transfers, record.name)
            result = rule.run(work, record, *arguments) if rule else NotImplemented
            if result is NotImplemented:
                if held is None:
                    return on_driver(session, *arguments)
                self._note("collected", record.name, held.shape)
                return on_driver(session, *self._collected(work, record, arguments))
            if (shown := held or next(held_on_cluster([result]), None)) is not None:
                self._note("distributed", record.name, shown.shape)
                session.last_device = "cluster"
            return result

        return run

    def _collected(self, work: Work, record: Builtin, arguments: tuple[Any, ...]) -> list[Any]:
        copies = {id(X): X for X in held_on_cluster(arguments)}
        copies = {key: work.local(X) for key, X in copies.items()}
        local = [_replaced(each, lambda X: copies.get(id(X), X)) for each in arguments]
        if record.name == "[]=" and type(arguments[0]) in ON_CLUSTER:
            local[2] = False  # the driver's copy is not owned: views of it may live on
        return local

    def fusion_target(self, local: Target) -> Target:
        return ClusterTarget(self._perform, local)

    def _perform(
        self, session: RunSession, name: str, shape: Shape, run: Callable[..., Any]
    ) -> Any:
        results = run(Work(session, self._transfers, name))
        self._note("distributed", name, shape)
        session.last_device = "cluster"
        return results

    def holds_any(self, values: Iterable[Value]) -> bool:
        return next(held_on_cluster(values), None) is not None

    def fits(self, values: Iterable[Value]) -> bool:
        """Whether the driver has room for all the partitioned matrices among the values."""
        return self._transfers.fits(sum(map(size_of, held_on_cluster(values))))

    def to_driver(self, value: Value, purpose: str = "this") -> Value:
        """The value with new local matrices in the place of partitioned ones."""
        return (
            _replaced(value, partial(self._collect, purpose)) if self.holds_any([value]) else value
        )

    def _collect(self, purpose: str, X: Value) -> Value:
        if type(X) is Turned:
            whole = self._transfers.collect(X.original, purpose).T
            return whole.tocsr() if hasattr(whole, "tocsr") else whole
        return self._transfers.collect(X, purpose) if type(X) is Partitioned else X

    def take(self, value: Value) -> Value:
        """An input from Python, with its large matrices partitioned."""
        return _replaced(value, self._partition)

    def _partition(self, X: Value) -> Value:
        transfers, nbytes = self._transfers, size_of(X)
        is_on_host = type(X) is np.ndarray or is_sparse(X)
        if not (is_on_host and transfers.is_large(X.shape[0], nbytes)):
            return X
        layout = transfers.layout_for(X.shape[0], nbytes)
        return Partitioned(layout, X.shape[1], transfers.send_once(X, layout), nbytes, Lineage())

    def may_distribute(self, statement: ir.Apply) -> bool:
        values = *statement.operands, *statement.results
        return any(value.type.kind.overlaps(Kind.MATRIX) for value in values) and any(
            rules.rule_of(cast(Builtin, form.signature)) or form.signature.name == "@chain"
            for form in statement.forms
        )

    def _note(self, *entry: Any) -> None:
        with self._lock:
            if entry in self.history or len(self.history) < _MOST_LINES_EXPLAINED:
                self.history[entry] += 1

    def explanation(self) -> list[str]:
        """What `-explain` prints after the run."""
        lines = [
            f"  {how:<12}{size_text(shape):>16}  {name}, {count_of(times, 'time')}"
            for (how, name, shape), times in self.history.items()
        ]
        moved = [f"  {line}" for line in self._transfers.cluster.statistics_lines()]
        return ["On the cluster", *(lines or ["  no matrix was partitioned"]), *moved]
