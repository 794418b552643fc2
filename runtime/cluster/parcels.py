"""A job's arguments on their way to a worker. A large one travels apart, and only once."""

from __future__ import annotations

import io
import pickle
import threading
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...instructions.frames.frame import Frame
from ...instructions.values import ListValue, Matrix, is_sparse
from .matrices import Partitioned, Turned
from .texts import Texts
from .transfers import size_of, stacked

if TYPE_CHECKING:
    from ..session import RunSession
    from .connection import Cluster, Future

# Below this, a value in each job costs less than the tasks that would keep it on the workers.
_FEWEST_BYTES_APART = 2**16


class _Copies(NamedTuple):
    watcher: weakref.ref[Any]
    stamp: object
    by_lane: dict[int, Future]


class Parcels:
    """Keeps the workers' copies of each large value, until the driver's dies.

    A value is known by its identity. That is sound because none is written in place afterwards:
    generated code disowns what a parfor may see, and fused kernels heed weak references.
    A matrix on a GPU may be, but then its stamp changes.
    """

    def __init__(self) -> None:
        self._copies: dict[int, _Copies] = {}
        self._lock = threading.RLock()

    def packed(self, session: RunSession, content: Any, lane: int) -> tuple[bytes, list[Future]]:
        """The arguments of `unpacked`, for a task in the lane."""
        apart: list[Future] = []
        placement = session.engine.placement

        class Pickler(pickle.Pickler):
            def persistent_id(_, value: Any) -> int | None:
                if placement is not None and _is_on_device(value):
                    value = placement.copies.on_device(value)
                elif not _travels_apart(value):
                    return None
                apart.append(self._copy(session, value, lane))
                return len(apart) - 1

        Pickler(stream := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(content)
        return stream.getvalue(), apart

    def _copy(self, session: RunSession, value: Any, lane: int) -> Future:
        cluster, key = session.engine.cluster, id(value)
        assert cluster is not None
        known, stamp = self._copies, getattr(value, "stamp", None)
        with self._lock:
            if key not in known or known[key].stamp != stamp:
                known[key] = _Copies(weakref.ref(value, lambda _: known.pop(key, None)), stamp, {})
            copies = known[key].by_lane
            if lane not in copies and copies:
                # Dask drops a replica that no task waits for, so each lane has its own result.
                source = next(iter(copies.values()))
                [copies[lane]] = cluster.submit("keep", _same, [[source]], [lane])
            elif lane not in copies:
                [copies[lane]] = _first_copy(cluster, session, value, lane)
            return copies[lane]

    def close(self) -> None:
        self._copies.clear()


def unpacked(pickled: bytes, apart: Sequence[Any]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: int) -> Any:
            return apart[place]

    return Unpickler(io.BytesIO(pickled)).load()


def _travels_apart(value: Any) -> bool:
    if type(value) is np.ndarray or is_sparse(value):
        return size_of(value) >= _FEWEST_BYTES_APART
    return isinstance(value, Texts | Frame | Partitioned | Turned)


def _is_on_device(value: Any) -> bool:
    from ..placement.copies import MAY_BE_ON_DEVICE

    return type(value) in MAY_BE_ON_DEVICE and type(value) is not ListValue


def _first_copy(cluster: Cluster, session: RunSession, value: Any, lane: int) -> list[Future]:
    """The blocks of a partitioned matrix go from worker to worker."""
    is_turned = type(value) is Turned
    if is_turned or type(value) is Partitioned:
        blocks = list((value.original if is_turned else value).blocks)
        return cluster.submit("assemble", _assembled, [[blocks, is_turned]], [lane])
    return cluster.send([session.on_host(value)], [lane])


def _same(session: RunSession, value: Any) -> Any:
    return value


def _assembled(session: RunSession, blocks: Sequence[Matrix], is_turned: bool) -> Matrix:
    whole = stacked(blocks)
    return session.call("t", whole) if is_turned else whole
