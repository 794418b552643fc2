"""The settings of a runtime."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..gpu.settings import MEMORY_KINDS, GPUSettings
from ..lang.errors import Source, did_you_mean, error_at
from .cluster.settings import DaskSettings
from .config_files import place_of, read_settings, systemds_setting
from .setting_records import SETTINGS, Refused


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
        if not isinstance(settings, Mapping):
            given = type(settings).__name__
            raise TypeError(f"settings are a dict, not {given}; for a path use Config.from_file")
        return self._updated(settings, None)

    def _updated(self, settings: Mapping[str, Any], source: Source | None) -> Config:
        config = Config()
        config._values = self._values
        for written, value in _flattened(settings):
            key, value = systemds_setting(written, value) or (written, value)
            if key not in SETTINGS:
                hint = _nearest_key(key)
                raise error_at(place_of(written, source), f"there is no setting '{key}'", hint)
            try:
                config._values = config._values.replace(key, SETTINGS[key].check(value))
            except Refused as refusal:
                message = f"{written} must be {refusal.args[0]}, but is {value!r}"
                raise error_at(place_of(written, source), message, *refusal.args[1:]) from None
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
