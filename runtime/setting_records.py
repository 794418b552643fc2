"""Every setting: what checks its value, and what the manual says of it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from ..gpu.settings import (
    CONVOLUTIONS,
    EVICTION_POLICIES,
    FREE_POLICIES,
    MEMORY_KINDS,
    PRECISIONS,
    RNNS,
)
from ..lang.errors import did_you_mean

_SIZE = re.compile(r"(\d{1,20}(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)
_LARGEST_COUNT = 4096


class Refused(Exception):
    """What a setting must be, and perhaps a hint."""


class Setting(NamedTuple):
    check: Callable[[Any], Any]
    #: In Markdown. The default is that of `Settings`, and `otherwise` says what None means there.
    values: str
    meaning: str
    otherwise: str = "none"


def _choice(choices: tuple[str, ...], meaning: str, otherwise: str = "") -> Setting:
    def check(value: Any) -> str:
        if not isinstance(value, str) or value.lower() not in choices:
            raise Refused(f"one of {', '.join(choices)}", did_you_mean(str(value), choices))
        return value.lower()

    return Setting(check, ", ".join(f"`{each}`" for each in choices), meaning, otherwise)


def _flag(meaning: str) -> Setting:
    def check(value: Any) -> bool:
        if type(value) is not bool:
            raise Refused("true or false")
        return value

    return Setting(check, "`true`, `false`", meaning)


def _whole(least: int | None) -> Callable[[Any], int]:
    """A count from `least`, or without one any whole number."""

    def check(value: Any) -> int:
        whole = hasattr(value, "__index__") and type(value) is not bool
        if not whole or (least is not None and value < least):
            raise Refused("a whole number" + (f" from {least}" if least is not None else ""))
        if least is not None and value > _LARGEST_COUNT:
            raise Refused(f"at most {_LARGEST_COUNT}")
        return int(value)

    return check


def _size(value: Any) -> int:
    if type(value) is int and value >= 0:
        return value
    if not isinstance(value, str) or not (found := _SIZE.fullmatch(value.strip())):
        raise Refused('a size such as "256MiB" or "2GB"')
    power = " kmgt".index((found[2] or " ").lower())
    return int(float(found[1]) * (1024 if found[3] else 1000) ** power)


def _size_or_share(value: Any) -> int | float:
    if isinstance(value, str) and re.fullmatch(r"\d+(\.\d+)?%", value):
        value = float(value[:-1]) / 100
    if type(value) in (int, float) and 0 < value <= 1:
        return float(value)
    with suppress(Refused):
        if size := _size(value):
            return size
    raise Refused('a size such as "8GiB", or a share of the card such as 0.9')


def _path(value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise Refused("a path")
    return str(value)


def _scheduler(value: Any) -> Any:
    if not (isinstance(value, str) and value.strip()) and not hasattr(value, "scheduler_info"):
        raise Refused('an address such as "tcp://host:8786", or a distributed.Client')
    return value


def _memory(value: Any) -> int:
    if (size := _size(value)) < 256_000_000:
        raise Refused('at least "256MB"', "a worker needs most of that before it holds a block")
    return size


SETTINGS: dict[str, Setting] = {
    "device": _choice(("cpu", "gpu", "auto"), "`auto` falls back to the CPU, and says so"),
    "precision": _choice(PRECISIONS, "of matrices; on the CPU the last three mean `single`"),
    "threads": Setting(_whole(1), "a count", "for BLAS, `parfor` and kernels", "all cores"),
    "seed": Setting(
        _whole(None),
        "a whole number",
        "makes unseeded random numbers repeat, given equal `threads`",
    ),
    "optimize": _flag("`false` is the reference for results: see [the optimiser](optimiser.md)"),
    "allow_io": _flag("`false` denies `read`, `write`, and `source` outside the library"),
    "library": Setting(
        _path,
        "a path",
        "`SystemDS.jar`, or a folder with Apache's DML library",
        "`DMLRT_LIBRARY`, else the extra `apache`",
    ),
    "gpu.force": _flag("puts on the GPU all that it can do, as `-gpu force` does"),
    "gpu.index": Setting(_whole(0), "from 0", "the card"),
    "gpu.free": _choice(
        FREE_POLICIES, "`lazy` keeps released [memory](gpu-memory.md) for reuse; `eager` returns it"
    ),
    **{
        f"gpu.free.{kind}": _choice(FREE_POLICIES, f"the same for {kind} memory", "`gpu.free`")
        for kind in MEMORY_KINDS
    },
    "gpu.eager_above": Setting(_size, "a size", "larger blocks are always freed eagerly"),
    "gpu.cache_limit": Setting(_size, "a size", "the most that lazy free keeps"),
    "gpu.memory_limit": Setting(
        _size_or_share,
        "a size, or a share such as 0.5",
        "the most to take, live and kept",
        "the card",
    ),
    "gpu.eviction": _choice(EVICTION_POLICIES, "which matrix goes to the host first"),
    "gpu.deterministic": _flag("keeps to algorithms that repeat bit for bit"),
    "gpu.graphs": _flag("[replays hot loops](gpu.md#graph-replay) as CUDA graphs"),
    "gpu.convolution": _choice(CONVOLUTIONS, "forces one family of algorithms"),
    "gpu.rnn": _choice(RNNS, "forces one family of algorithms"),
    "exec": _choice(
        ("singlenode", "dask"),
        "this machine, or a [cluster](clusters.md)",
        "`singlenode`, unless there is a `dask.address`",
    ),
    "dask.address": Setting(
        _scheduler,
        "an address, or from Python a `Client`",
        "the scheduler to join",
        "a local cluster",
    ),
    "dask.workers": Setting(
        _whole(1), "a count", "the processes of a local cluster", "one for each core, up to 8"
    ),
    "dask.memory_limit": Setting(
        _memory, "a size", "the memory of each of them", "an equal share of the machine's"
    ),
    "dask.partition_above": Setting(
        _size, "a size", "a larger matrix lives on the workers", "an eighth of the driver's memory"
    ),
    "dask.checkpoint_folder": Setting(
        _path, "a path", "where long loops save partitioned matrices on a cluster that was joined"
    ),
}
