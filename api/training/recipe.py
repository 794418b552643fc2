"""All that a script is made from, and what follows from it."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass

from .data.preparation import Preparation
from .declarations import Json
from .keys import MOMENTS
from .network import Layer


@dataclass(frozen=True)
class Recipe:
    config: Json
    preparation: Preparation
    layers: Sequence[Layer]
    training_rows: int
    #: How many share each batch.
    workers: int = 1

    @property
    def batches(self) -> int:
        """The steps of an epoch. A last row by itself has no variance, so batch_norm skips it."""
        needs_two = any(layer.keys["type"] == "batch_norm" for layer in self.layers)
        return math.ceil((self.training_rows - needs_two) / self.config["train"]["batch_size"])

    def rows_in(self, batches: int) -> int:
        return min(self.training_rows, batches * self.config["train"]["batch_size"])

    @property
    def variables(self) -> list[str]:
        return [name for layer in self.layers for name in layer.variables]

    @property
    def trained(self) -> list[str]:
        return [name for layer in self.layers for name in layer.trained]

    def moments_of(self, variable: str) -> list[str]:
        # No matrix of a layer has a name that starts so.
        return [f"{each}_{variable}" for each in MOMENTS[self.config["train"]["optimizer"]["type"]]]

    @property
    def moments(self) -> list[str]:
        return [name for variable in self.trained for name in self.moments_of(variable)]

    @property
    def metric(self) -> str:
        return "accuracy" if self.preparation.target.classes else "rmse"

    def seed(self, purpose: str) -> int:
        """Where a stream of seeds starts. Each step or epoch adds its number."""
        digest = hashlib.sha256(f"{self.config['train']['seed']} {purpose}".encode()).digest()
        return int.from_bytes(digest[:4], "big") >> 2
