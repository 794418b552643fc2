"""Whether a config and its data may go on with a run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ..lang.errors import Fault, count_of
from ..runtime.toml_places import KeyPath
from .checkpoints import Checkpoint
from .data.reading import note
from .declarations import Json, Problem, key_text, shown
from .folder import Record

_FIXED = (
    *(("data", key) for key in ("scale", "shape", "validation")),
    *(("train", key) for key in ("loss", "batch_size", "seed")),
    ("train", "optimizer", "type"),
    ("model",),
)
_HELP = "train into another folder, or start again with --overwrite"


def require_same_data(saved: Record, data_sha256: str) -> None:
    if saved.data_sha256 != data_sha256:
        message = "cannot resume with other data: its rows or the columns in use are not the run's"
        raise Fault(message, _HELP)


def require_same_config(saved: Json, config: Json) -> None:
    """Tells of the changes to [train] that are allowed."""
    changes = list(_changes(saved, config, ()))
    for path, old, new in changes:
        if any(path[: len(fixed)] == fixed for fixed in _FIXED):
            what = {"model": "another model", "data": "other data"}.get(str(path[0]), "this config")
            raise Problem(path, f"cannot resume with {what}: {_change_text(path, old, new)}", _HELP)
    for path, old, new in changes:
        if path[0] == "train":
            note(_change_text(path, old, new))


def require_enough_epochs(latest: Checkpoint, config: Json) -> None:
    if (epochs := config["train"]["epochs"]) < latest.epoch:
        message = f"cannot resume with {count_of(epochs, 'epoch')}: the run has done {latest.epoch}"
        raise Problem(("train", "epochs"), message, _HELP)


def _change_text(path: KeyPath, old: Any, new: Any) -> str:
    if path == ("model", "layers"):
        return f"it has {len(new)} layers, and the run has {len(old)}"
    if path[-1] == "file":
        return f"the code in {key_text(path)} has changed"
    now, before = ("left out" if each is None else shown(each) for each in (new, old))
    return f"{key_text(path)} is {now}, and was {before}"


def _changes(old: Any, new: Any, path: KeyPath) -> Iterator[tuple[KeyPath, Any, Any]]:
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in {**old, **new}:
            yield from _changes(old.get(key), new.get(key), (*path, key))
    elif path == ("model", "layers") and len(old) == len(new):
        for at, pair in enumerate(zip(old, new, strict=True)):
            yield from _changes(*pair, (*path, at))
    elif old != new:
        yield path, old, new
