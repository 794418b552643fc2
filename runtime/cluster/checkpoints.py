"""Cutting the chains of tasks that a loop builds.

To recover a block, Dask keeps every task that led to it. A matrix that a loop updates would keep
them all, so one whose chain is long is saved, and its blocks become tasks that load it.
"""

from __future__ import annotations

import os
import pickle
import shutil
import uuid
import weakref
from pathlib import Path

from ...instructions.session import Session
from ...instructions.values import Matrix
from ...lang.errors import Fault
from .matrices import Lineage, Partitioned
from .transfers import Transfers
from .worker import seen_by_worker

LONGEST_CHAIN = 96
# If a loop kept reading a matrix whose chain is nearly too long, each round would need a cut.
_MANY_USES = 8


class _Saved:
    def __init__(self, shared_folder: str) -> None:
        self.folder = Path(shared_folder, f"dmlrt-checkpoint-{uuid.uuid4().hex}").absolute()
        try:
            self.folder.mkdir(parents=True)
        except OSError as error:
            raise Fault(
                f"cannot save a partitioned matrix in {shared_folder}: {error.strerror}",
                "set dask.checkpoint_folder to a folder that all machines can write",
            ) from None
        weakref.finalize(self, _remove, self.folder, os.getpid())


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def before_use(X: Partitioned, transfers: Transfers) -> None:
    X.uses += 1
    if X.lineage.depth < (LONGEST_CHAIN if X.uses < _MANY_USES else LONGEST_CHAIN // 2):
        return
    cluster, lanes = transfers.cluster, X.layout.lanes
    if cluster.shared_folder is not None:
        saved = _Saved(cluster.shared_folder)
        paths = [str(saved.folder / str(place)) for place in range(len(lanes))]
        cluster.wait(cluster.submit("save", _save, [*zip(X.blocks, paths, strict=True)], lanes))
        blocks = cluster.submit("load", _load, [[path] for path in paths], lanes)
        lineage = Lineage(0, frozenset([saved]))
    elif X.nbytes <= max(transfers.partition_above, transfers.block_bytes):
        blocks, lineage = cluster.send(cluster.fetch(X.blocks), lanes), Lineage()
    else:
        return
    X.blocks, X.lineage, X.recut = blocks, lineage, None


def _save(session: Session, block: Matrix, path: str) -> None:
    with seen_by_worker("write", path), open(path, "wb") as file:
        pickle.dump(block, file, pickle.HIGHEST_PROTOCOL)


def _load(session: Session, path: str) -> Matrix:
    with seen_by_worker("read", path), open(path, "rb") as file:
        return pickle.load(file)
