"""The whole state of a run, as one safetensors file with JSON in its header.

One file is replaced in one step, so its matrices and its JSON always belong together. All that is
random follows from the seed and the step, so those two are the whole random state.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

from ..instructions.values import Dense
from ..lang.errors import Fault
from .declarations import Json

FORMAT = 1
_STATE, _CHECKSUM = "dmlrt", "sha256"
_GROUPS = ("weights", "moments", "average")


@dataclass(frozen=True)
class Checkpoint:
    weights: Mapping[str, Dense]
    #: What the optimiser keeps.
    moments: Mapping[str, Dense]
    #: Which run it belongs to.
    run: str
    seed: int
    #: The figures of each finished epoch.
    history: tuple[Json, ...] = ()
    #: The finished batches of the next epoch, the sum of their rows' losses, and their time.
    batch: int = 0
    total: float = 0.0
    seconds: float = 0.0
    #: Of the weights at the ends of the epochs, if the run keeps one.
    average: Mapping[str, Dense] = field(default_factory=dict)

    @property
    def epoch(self) -> int:
        return len(self.history)

    @property
    def best_epoch(self) -> int:
        """The first with the lowest validation loss, or without validation the last."""
        losses = [each.get("validation_loss", -each["epoch"]) for each in self.history]
        return losses.index(min(losses)) + 1 if losses else 0

    def to_bytes(self) -> bytes:
        tensors = {
            f"{group}.{name}": matrix
            for group in _GROUPS
            for name, matrix in getattr(self, group).items()
        }
        facts = {key: value for key, value in vars(self).items() if key not in _GROUPS}
        state = json.dumps({"format": FORMAT, **facts}, allow_nan=False)
        return safetensors.numpy.save(
            tensors, {_STATE: state, _CHECKSUM: _checksum(tensors, state)}
        )

    @staticmethod
    def read(path: Path) -> Checkpoint:
        try:
            with safetensors.safe_open(path, "numpy") as file:
                header = file.metadata()
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            facts = json.loads(header[_STATE])
            require_known_format(facts.pop("format"), path)
            if header[_CHECKSUM] != _checksum(tensors, header[_STATE]):
                raise ValueError("its checksum is wrong")
            for group in _GROUPS:
                members = (name for name in tensors if name.startswith(f"{group}."))
                facts[group] = {name.partition(".")[2]: tensors[name] for name in members}
            return Checkpoint(
                **known_fields(Checkpoint, facts | {"history": tuple(facts["history"])})
            )
        except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
            raise Fault(f"{path} is damaged, or no checkpoint of dmlrt: {error}") from None


def known_fields(record: type, facts: Json) -> Json:
    """A later release may store more in the same format, if it is safe to pass over."""
    return {each.name: facts[each.name] for each in fields(record) if each.name in facts}


def require_known_format(format: Any, path: Path) -> None:
    if format != FORMAT:
        message = f"{path} has the format {format}, and this release of dmlrt reads up to {FORMAT}"
        raise Fault(message, "upgrade dmlrt")


def _checksum(tensors: Mapping[str, Dense], state: str) -> str:
    digest = hashlib.sha256(state.encode())
    for name in sorted(tensors):
        digest.update(f"{name} {tensors[name].shape}".encode())
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()
