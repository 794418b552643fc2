"""The run folder. docs/training.md has its format, which every later release must read."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..instructions.formats import atomic
from ..lang.errors import Fault, Source
from ..runtime.text_files import read_source
from ..version import __version__
from . import custom_layers
from .checkpoints import FORMAT, Checkpoint, known_fields, require_known_format
from .data.preparation import Preparation
from .declarations import Json, Problem
from .keys import CONFIG as CONFIG_KEYS

RECORD, CONFIG, SCRIPT, DATA = "run.json", "config.toml", "train.dml", "data.safetensors"
METRICS, REPORT = "metrics.csv", "report.html"
BEST, LATEST = "checkpoints/best.safetensors", "checkpoints/latest.safetensors"
# While a run is removed in this order, what is left of it can still be resumed or overwritten.
_FILES = (LATEST, BEST, REPORT, METRICS, DATA, SCRIPT, CONFIG, RECORD)
_LOCK, _CHECKSUM = ".lock", "sha256"


@dataclass(frozen=True)
class Record:
    """What a run is, apart from how far it has come."""

    config: Json
    preparation: Preparation
    training_rows: int
    validation_rows: int
    data_sha256: str
    #: The copies of the custom layers' files, by name.
    copies: Mapping[str, Source]
    #: Its checkpoints carry the same. It is stored, so that no later release has to derive it.
    run: str

    def to_bytes(self) -> bytes:
        facts = vars(self) | {"preparation": self.preparation.as_json(), "copies": [*self.copies]}
        whole = {"format": FORMAT, "written_by": f"dmlrt {__version__}", **facts}
        whole[_CHECKSUM] = _digest(whole)
        return json.dumps(whole, indent=1, allow_nan=False).encode() + b"\n"


def name_of_run(config: Json, preparation: Preparation, data_sha256: str) -> str:
    return _digest([config["model"], preparation.as_json(), data_sha256])[:16]


def _digest(facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


def _with_later_keys(config: Json, path: Path) -> Json:
    """A key that came after the run was written gets its default."""
    for section in ("data", "model", "train"):
        problems: list[Problem] = []
        checked = CONFIG_KEYS.keys[section].check(config[section], (section,), problems)
        if not problems:
            config = config | {section: checked}
        elif section == "model":
            raise Fault(f"{path} is of a later release: {problems[0].message}", "upgrade dmlrt")
    return config


def write_file(path: Path, content: bytes) -> None:
    """In one step, or not at all."""
    try:
        if path.is_dir():
            raise Fault(f"cannot write {path}: it is a folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic.replacing(path) as staged:
            staged.write_bytes(content)
    except OSError as error:
        raise Fault(f"cannot write {path}: {error.strerror or error}") from None


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not os.fspath(path):
            raise Fault("the name of the run folder is empty")
        self.path = Path(path)

    def has(self, name: str) -> bool:
        atomic.recover(self.path / name)
        return (self.path / name).exists()

    def owns(self, path: str | os.PathLike[str]) -> bool:
        own = [*(self.path / name for name in _FILES), *self._copies()]
        return os.path.realpath(path) in map(os.path.realpath, own)

    def _copies(self) -> list[Path]:
        return [*(self.path / custom_layers.FOLDER).glob(f"*-{'[0-9a-f]' * 12}.dml")]

    def holds_run(self) -> bool:
        if not self.has(RECORD):
            return False
        try:
            return "written_by" in json.loads((self.path / RECORD).read_bytes())
        except (ValueError, TypeError):
            return self.has(LATEST)  # a damaged record, rather than another program's file

    def require_free(self) -> None:
        """For a folder that holds no run. It may hold other files, but none under our names."""
        if self.path.exists() and not self.path.is_dir():
            raise Fault(f"{self.path} is a file, not a folder")
        if taken := [name for name in _FILES if self.has(name)]:
            message = f"{self.path} holds no run, but has a file {taken[-1]} that one would replace"
            raise Fault(message, "train into another folder")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Makes the folder. The system frees the lock if the process dies."""
        import filelock

        lock = filelock.FileLock(self.path / _LOCK)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise Fault(f"another training is writing to {self.path}") from None
        except OSError as error:
            raise Fault(f"cannot write to {self.path}: {error.strerror or error}") from None
        try:
            yield
        finally:
            lock.release()

    def clear(self) -> None:
        """Removes a run's own files and no others, but for the record, which is replaced next."""
        for name in _FILES[:-1]:
            if self.has(name):
                (self.path / name).unlink()

    def write(self, name: str, content: str | bytes) -> None:
        encoded = content.encode(errors="backslashreplace") if isinstance(content, str) else content
        write_file(self.path / name, encoded)

    def write_record(self, record: Record) -> None:
        for name, source in record.copies.items():
            self.write(f"{custom_layers.FOLDER}/{name}", source.text)
        self.write(RECORD, record.to_bytes())

    def write_metrics(self, history: Sequence[Json]) -> None:
        if history:
            rows = [history[0], *(map(repr, each.values()) for each in history)]
            self.write(METRICS, "".join(",".join(row) + "\n" for row in rows))

    def record(self) -> Record:
        path = self.path / RECORD
        if not self.has(RECORD):
            reason = f"it has no {RECORD}" if self.path.is_dir() else "it is not a folder"
            raise Fault(f"{self.path} holds no run: {reason}", "name the --out of dmlrt train")
        try:
            facts = json.loads(path.read_bytes())
            require_known_format(facts["format"], path)
            if facts.pop(_CHECKSUM) != _digest(facts):
                raise Fault(f"{path} is damaged or was edited: its checksum is wrong")
            facts["config"] = _with_later_keys(facts["config"], path)
            facts["preparation"] = Preparation.from_json(facts["preparation"])
            facts["copies"] = {name: self._copy(name) for name in facts["copies"]}
            return Record(**known_fields(Record, facts))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise Fault(f"{path} is damaged: {error!r}") from None

    def _copy(self, name: str) -> Source:
        if not re.fullmatch(r"[\w-]+\.dml", name):
            raise ValueError(name)
        source = read_source(self.path / custom_layers.FOLDER / name)
        if not name.endswith(custom_layers.ending_for(source.text)):
            raise Fault(f"{source.name} has been changed since the model was trained with it")
        return source

    def checkpoint(self, name: str, record: Record) -> Checkpoint | None:
        if not self.has(name):
            return None
        checkpoint = Checkpoint.read(self.path / name)
        if checkpoint.run != record.run:
            raise Fault(f"{self.path / name} belongs to another run than {self.path / RECORD}")
        return checkpoint
