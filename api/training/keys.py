"""Every key of a config. Those of the built-in layers are in `layers.py`.

A saved config has its defaults filled in, so changing a default changes no run folder.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..lang.errors import DMLError
from ..runtime.config import Config
from ..runtime.setting_records import SETTINGS
from ..runtime.toml_places import KeyPath
from .declarations import (
    Choice,
    Declaration,
    Either,
    Flag,
    Json,
    ListOf,
    Number,
    Problem,
    Table,
    Text,
    Typed,
    Whole,
)
from .layers import ACTIVATION, LAYER_KEYS

CLASS_LOSSES = ("cross_entropy", "binary_cross_entropy")
#: The matrices that each optimiser keeps for a matrix of weights, in the order of its arguments.
MOMENTS = {"sgd": ("velocity",), "rmsprop": ("v",), "adam": ("m", "v"), "adamw": ("m", "v")}


@dataclass(frozen=True)
class _RuntimeSettings(Declaration):
    def wanted(self) -> str:
        return "a table"

    def accepted(self, value: Any, path: KeyPath, problems: list[Problem]) -> Any:
        return dict(self._checked(value, path, problems)) if isinstance(value, Mapping) else None

    def _checked(self, table: Mapping[Any, Any], path: KeyPath, problems: list[Problem]) -> Any:
        for key, value in table.items():
            inner = (*path, *str(key).split("."))
            if isinstance(value, Mapping):
                yield from self._checked(value, inner, problems)
                continue
            dotted = ".".join(map(str, inner[1:]))
            try:
                Config.from_dict({dotted: value})
            except DMLError as error:
                problems.append(Problem(inner, error.message, error.diagnostic.help))
            else:
                yield dotted, _SCALAR.accepted(value, inner, problems)

    def constraints(self) -> Json:
        root: Json = {"type": "object"}
        for key in SETTINGS:
            parts, table = key.split("."), root
            for at, part in enumerate(parts):
                table["additionalProperties"] = False
                table.setdefault("properties", {}).setdefault(".".join(parts[at:]), {})
                table = table["properties"].setdefault(part, {})
        return root


def _column(**about: Any) -> Either:
    return Either((Text(), Whole()), "a column's name, or its number from 1", **about)


def _shape(doc: str) -> ListOf:
    return ListOf(Whole(), "one, two or three sizes", 1, 3, doc=doc, default=None)


def _share(default: float, doc: str = "") -> Number:
    return Number(0, below=1, doc=doc, default=default)


def _optimizer(lr: float, **keys: Declaration) -> Table:
    return Table({"lr": Number(above=0, doc="The learning rate.", default=lr), **keys})


_SCALAR = Either((Flag(), Number(), Text()), "a number, text, true or false")
_EPSILON = Number(above=0, default=1e-8)
_ADAM = {"beta1": _share(0.9), "beta2": _share(0.999), "epsilon": _EPSILON}
_WARMUP = Whole(0, doc="The rate rises from 0 over so many steps.", default=0)

DATA_KEYS = {
    "path": Text(doc="The table, relative to this file.", default=None),
    "target": _column(doc="The column to predict.", default=None),
    "drop": ListOf(_column(), "columns", doc="Columns to leave out.", default=[]),
    "categorical": ListOf(
        _column(), "columns", doc="Columns whose numbers are categories.", default=[]
    ),
    "shape": _shape("Of one row: [channels, height, width] or [steps, features]."),
    "scale": Choice(
        ("standard", "range", "none"),
        doc="standard: each column to mean 0 and variance 1. range: all together to 0..1.",
        default="standard",
    ),
    "validation": _share(0.2, "The share of the rows that is kept out of training."),
    "header": Flag(doc="Whether a CSV file starts with names. Guessed if left out.", default=None),
    "sep": Text(doc="What parts the cells of a CSV file. Guessed if left out.", default=None),
    "decimal": Choice((".", ","), doc="The decimal mark. Guessed if left out.", default=None),
    "encoding": Text(doc="Of a CSV file, such as cp1251.", default=None),
    "missing": ListOf(Text(), "words", doc="Further cells that mean a gap in CSV.", default=[]),
}
_CUSTOM = Table(
    {
        "file": Text(doc="A DML file, relative to this one."),
        "function": Text(doc="The function that applies the layer.", default="forward"),
        "init": Text(doc="The function that makes its weights.", default=None),
        "args": Table({}, _SCALAR, doc="Further arguments of the two, by name.", default={}),
        "shape": _shape("Of its output, for the layers after it."),
        "activation": ACTIVATION,
    },
    doc="A DML function of your own.",
)
_LAYER = Typed(
    {**LAYER_KEYS, "custom": _CUSTOM},
    {
        "flatten": "leave it out: a dense layer flattens its input",
        "linear": "did you mean 'dense'?",
        **{
            mode: f'give the layer before it the key activation = "{mode}"'
            for mode in ACTIVATION.words
        },
        **ACTIVATION.advice,
    },
)
_OPTIMIZERS = {
    "adam": _optimizer(0.001, **_ADAM),
    "adamw": _optimizer(0.001, weight_decay=Number(0, default=0.01), **_ADAM),
    "sgd": _optimizer(0.01, momentum=_share(0)),
    "rmsprop": _optimizer(0.001, decay=_share(0.99), epsilon=_EPSILON),
}
_SCHEDULES = {
    "constant": Table({"warmup": _WARMUP}),
    "step": Table(
        {
            "every": Whole(doc="The epochs between two cuts of the rate."),
            "factor": Number(above=0, below=1, default=0.1),
            "warmup": _WARMUP,
        }
    ),
    "cosine": Table({"final_lr": Number(0, default=0), "warmup": _WARMUP}),
}
TRAIN_KEYS = {
    "loss": Choice(
        (*CLASS_LOSSES, "mse", "mae"),
        doc="Follows from the target and the last layer, if left out.",
        default=None,
    ),
    "optimizer": Typed(_OPTIMIZERS, default="adam"),
    "schedule": Typed(_SCHEDULES, doc="How the learning rate changes.", default="constant"),
    "clip": Table(
        {
            "value": Number(above=0, doc="The largest size of a gradient's cell.", default=None),
            "norm": Number(above=0, doc="The largest joint norm of the gradients.", default=None),
        },
        default=None,
    ),
    "batch_size": Whole(default=32),
    "epochs": Whole(default=10),
    "workers": Whole(doc="Shares each batch among so many. 1 if left out.", default=None),
    "average": Flag(
        doc="Validates an average of the last epochs' weights too, and takes it if it is better.",
        default=True,
    ),
    "early_stopping": Table(
        {"patience": Whole(doc="Stops after so many epochs with no lower validation loss.")},
        default=None,
    ),
    "seed": Whole(0, 2**32 - 1, doc="Fixes all that is random. 0 if left out.", default=None),
}

CONFIG = Table(
    {
        "data": Table(DATA_KEYS, default={}),
        "model": Table({"layers": ListOf(_LAYER, "layers", 1)}),
        "train": Table(TRAIN_KEYS, default={}),
        "runtime": _RuntimeSettings(doc="The runtime's settings.", default={}),
    }
)


def schema_text() -> str:
    draft = "http://json-schema.org/draft-07/schema#"
    whole = {"$schema": draft, "title": "dmlrt training config", **CONFIG.schema()}
    return json.dumps(whole, indent=1) + "\n"
