"""The settings under `dask`."""

from __future__ import annotations

from typing import Any, NamedTuple


class DaskSettings(NamedTuple):
    #: A scheduler's address, or a `distributed.Client`. None starts a local cluster.
    address: Any = None
    workers: int | None = None
    memory_limit: int | None = None
    partition_above: int | None = None
    checkpoint_folder: str | None = None
