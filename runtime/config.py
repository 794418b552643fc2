"""The settings of a runtime."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ..gpu.settings import EVICTION_POLICIES, FREE_POLICIES, MEMORY_KINDS, PRECISIONS, GPUSettings
from ..lang.errors import Source, Span, did_you_mean, error_at
from .cluster.settings import DaskSettings
from .config_files import read_settings, systemds_setting

_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)


class _Refused(Exception):
    """What a setting must be, and perhaps a hint."""


def _choice(*choices: str) -> Callable[[Any], str]:
    def check(value: Any) -> str:
        if not isinstance(value, str) or value.lower() not in choices:
            raise _Refused(f"one of {', '.join(choices)}", did_you_mean(str(value), choices))
        return value.lower()

    return check


def _flag(value: Any) -> bool:
    if type(value) is not bool:
        raise _Refused("true or false")
    return value


def _whole(least: int | None) -> Callable[[Any], int]:
    def check(value: Any) -> int:
        whole = hasattr(value, "__index__") and type(value) is not bool
        if not whole or (least is not None and value < least):
            raise _Refused("a whole number" + (f" from {least}" if least is not None else ""))
        return int(value)

    return check


def _size(value: Any) -> int:
    if type(value) is int and value >= 0:
        return value
    if not isinstance(value, str) or not (found := _SIZE.fullmatch(value.strip())):
        raise _Refused('a size such as "256MiB" or "2GB"')
    power = " kmgt".index((found[2] or " ").lower())
    return int(float(found[1]) * (1024 if found[3] else 1000) ** power)


def _size_or_share(value: Any) -> int | float:
    if isinstance(value, str) and re.fullmatch(r"\d+(\.\d+)?%", value):
        value = float(value[:-1]) / 100
    if type(value) in (int, float) and 0 < value <= 1:
        return float(value)
    with suppress(_Refused):
        if size := _size(value):
            return size
    raise _Refused('a size such as "8GiB", or a share of the card such as 0.9')


def _path(value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise _Refused("a path")
    return str(value)


def _scheduler(value: Any) -> Any:
    if not (isinstance(value, str) and value.strip()) and not hasattr(value, "scheduler_info"):
        raise _Refused('an address such as "tcp://host:8786", or a distributed.Client')
    return value


def _memory(value: Any) -> int:
    if not (size := _size(value)):
        raise _Refused("more than 0")
    return size


#: Every key, and what checks its value.
SETTINGS: dict[str, Callable[[Any], Any]] = {
    "device": _choice("cpu", "gpu", "auto"),
    "precision": _choice(*PRECISIONS),
    "threads": _whole(1),
    "seed": _whole(None),
    "optimize": _flag,
    "allow_io": _flag,
    "library": _path,
    "gpu.force": _flag,
    "gpu.index": _whole(0),
    "gpu.free": _choice(*FREE_POLICIES),
    **{f"gpu.free.{kind}": _choice(*FREE_POLICIES) for kind in MEMORY_KINDS},
    "gpu.eager_above": _size,
    "gpu.cache_limit": _size,
    "gpu.memory_limit": _size_or_share,
    "gpu.eviction": _choice(*EVICTION_POLICIES),
    "gpu.deterministic": _flag,
    "gpu.graphs": _flag,
    "gpu.convolution": _choice("auto", "cudnn", "implicit"),
    "gpu.rnn": _choice("auto", "cudnn", "persistent", "stepwise"),
    "exec": _choice("singlenode", "dask"),
    "dask.address": _scheduler,
    "dask.workers": _whole(1),
    "dask.memory_limit": _memory,
    "dask.partition_above": _size,
    "dask.checkpoint_folder": _path,
}


class Config:
    """Immutable settings. `Config()` has the defaults; a bad setting raises `DMLError`.

    Keys are nested, as in `{"gpu": {"free": "eager"}}`, or dotted: `{"gpu.free": "eager"}`.
    """

    def __init__(self) -> None:
        self._values = Settings()

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> Config:
        return cls().updated(settings)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Config:
        """From TOML, or from SystemDS's XML."""
        settings, source = read_settings(path)
        return cls()._updated(settings, source)

    def updated(self, settings: Mapping[str, Any]) -> Config:
        """A copy in which these settings replace the present ones."""
        return self._updated(settings, None)

    def _updated(self, settings: Mapping[str, Any], source: Source | None) -> Config:
        config = Config()
        config._values = self._values
        for written, value in _flattened(settings):
            key, value = systemds_setting(written, value) or (written, value)
            if key not in SETTINGS:
                hint = _nearest_key(key)
                raise error_at(_place(source, written), f"there is no setting '{key}'", hint)
            try:
                config._values = config._values.replace(key, SETTINGS[key](value))
            except _Refused as refusal:
                message = f"{written} must be {refusal.args[0]}, but is {value!r}"
                raise error_at(_place(source, written), message, *refusal.args[1:]) from None
        return config

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Config) and self._values == other._values

    def __repr__(self) -> str:
        return "Config" + repr(self._values).removeprefix("Settings")


@dataclass(frozen=True)
class Settings:
    """The checked values of a `Config`, as the runtime reads them."""

    device: str = "cpu"
    precision: str = "double"
    threads: int | None = None
    seed: int | None = None
    optimize: bool = True
    allow_io: bool = True
    library: str | None = None
    force_gpu: bool = False
    gpu: GPUSettings = field(default_factory=GPUSettings)
    exec: str | None = None
    dask: DaskSettings = field(default_factory=DaskSettings)

    @property
    def uses_cluster(self) -> bool:
        return self.exec == "dask" if self.exec else self.dask.address is not None

    def replace(self, key: str, value: Any) -> Settings:
        match key.split("."):
            case ["gpu", "force"]:
                key = "force_gpu"
            case ["gpu", "free", kind]:
                by_kind = {each: self.gpu.free_policy(each) for each in MEMORY_KINDS}
                key, value = "gpu", dataclasses.replace(self.gpu, free=by_kind | {kind: value})
            case ["gpu", name]:
                key, value = "gpu", dataclasses.replace(self.gpu, **{name: value})
            case ["dask", name]:
                key, value = "dask", self.dask._replace(**{name: value})
        return dataclasses.replace(self, **{key: value})


def settings_of(config: Config) -> Settings:
    return config._values


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _nearest_key(key: str) -> str:
    in_gpu = f"did you mean 'gpu.{key}'?" if f"gpu.{key}" in SETTINGS else None
    return in_gpu or did_you_mean(key, SETTINGS) or f"the settings are {', '.join(SETTINGS)}"


def _place(source: Source | None, key: str) -> Span | None:
    """Where a file has this key: as an XML element, or as the last part of a TOML key."""
    name = re.escape(key.rpartition(".")[2])
    pattern = rf"<({re.escape(key)})>|^[^#\n]*?\b({name})[\"']?\s*="
    found = re.search(pattern, source.text, re.MULTILINE) if source else None
    return Span(source, *found.span(found.lastindex or 0)) if source and found else None
