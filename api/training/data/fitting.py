"""Choosing the columns, the loss and the rows to train on, and learning how to prepare them."""

from __future__ import annotations

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ...instructions.host_memory import require_matrix
from ...instructions.values import Dense
from ...lang.errors import Fault, count_of, did_you_mean
from ...runtime.toml_places import KeyPath
from ..declarations import Json, Problem
from ..keys import CLASS_LOSSES
from . import cells
from .cells import Level, Levels
from .preparation import (
    Category,
    Feature,
    Preparation,
    Quantity,
    Target,
    Token,
    listed,
    read_levels,
)
from .reading import Rows, note

# The rarest beyond these count as unknown.
_MOST_CATEGORIES, _MOST_TOKENS = 1000, 100_000
# A target with so few whole numbers could as well be classes.
_FEW_VALUES = 20
# Its square is still finite, with room for a sum.
_LARGEST_NUMBER = 1e140
# What pandas calls an index with no name in Parquet and Arrow.
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
_SLIP_HELP = "correct it, or list the word in data.missing, or the column in data.categorical"


@dataclass(frozen=True)
class Examples:
    """Rows as the network takes them."""

    X: Dense
    Y: Dense
    #: Their places in the user's table, from 0.
    rows: Dense


class Dataset:
    """The user's rows, as a config sees them. It fills in the config's loss."""

    def __init__(self, rows: Rows, config: Json) -> None:
        self._rows, self._keys = rows, config["data"]
        if "target" not in self._keys:
            hint = "it is the name of the column to predict, or its number from 1"
            raise Problem(("data",), "data needs the key 'target'", hint)
        self._target = self._column(("data", "target"), self._keys["target"])
        self._categorical = self._columns("categorical")
        self._features = self._feature_columns()
        train, layers = config["train"], config["model"]["layers"]
        self._has_tokens = layers[0]["type"] == "embedding"
        if not rows.frame.shape[0]:
            raise Fault(f"{rows.origin} has no rows")
        self._loss = train["loss"] = train.get("loss") or self._likely_loss(layers)
        self._labels: Levels | None = None
        if self._loss in CLASS_LOSSES:
            self._labels = cells.labels(rows, self._target)
            self._classes = cells.in_order({*self._labels.levels} - {None})
            found = self._labels.positions(self._classes)
            self._truth = np.where(found < 0, np.nan, found)
        else:
            hint = f"the loss {self._loss} needs numbers; for classes there is cross_entropy"
            self._truth = cells.numbers(rows, self._target, hint)
        self._training, self._validation = self._split(train["seed"])

    def _column(self, path: KeyPath, wanted: str | int) -> int:
        rows = self._rows
        width = rows.frame.shape[1]
        if isinstance(wanted, int):
            if wanted > width:
                message = f"there is no column {wanted}: {rows.origin} has {width}"
                raise Problem(path, message, "columns count from 1")
            return wanted - 1
        names = rows.frame.names
        if names.count(wanted) == 1:
            return names.index(wanted)
        if wanted in names:
            raise Problem(path, f"several columns are named {wanted!r}", "give its number instead")
        hint = "its columns have no names, so give a number from 1, without quotes"
        if rows.names:
            hint = did_you_mean(wanted, names) or f"it has {listed(names)}"
        raise Problem(path, f"{rows.origin} has no column {wanted!r}", hint)

    def _columns(self, key: str) -> set[int]:
        return {self._column(("data", key, at), each) for at, each in enumerate(self._keys[key])}

    def _feature_columns(self) -> list[int]:
        rows, dropped = self._rows, self._columns("drop")
        names = rows.frame.names
        if self._target in dropped:
            raise Problem(("data", "drop"), f"the target, {rows.label(self._target)}, is dropped")
        mentioned = dropped | self._categorical | {self._target}
        for column, name in enumerate(names):
            is_index = (column == 0 and not name) or _PANDAS_INDEX.fullmatch(name)
            if is_index and column not in mentioned:
                note(f"{rows.origin}: {rows.label(column)} is left out, as it only labels the rows")
                dropped.add(column)
        kept = [each for each in range(len(names)) if each not in dropped and each != self._target]
        if not kept:
            raise Problem(("data",), f"{rows.origin} has no column to learn from, only the target")
        uses = Counter(names)
        if twice := [column for column in kept if uses[names[column]] > 1]:
            message = f"{rows.origin} has several columns named {names[twice[0]]!r}"
            raise Fault(message, "rename them, since predictions find columns by name")
        return kept

    def _likely_loss(self, layers: Sequence[Json]) -> str:
        rows, target, units = self._rows, self._target, layers[-1].get("units")
        if units is not None and units > 1:
            return "cross_entropy"
        if target in self._categorical or not cells.is_meant_as_numbers(rows, target):
            count = len({*cells.labels(rows, target).levels} - {None})
            return "binary_cross_entropy" if units == 1 and count == 2 else "cross_entropy"
        values = cells.numbers(rows, target, _SLIP_HELP)
        values = np.unique(values[~np.isnan(values)])
        if len(values) == 2:
            return "binary_cross_entropy" if units == 1 else "cross_entropy"
        if units is None and 2 < len(values) <= _FEW_VALUES and (values % 1 == 0).all():
            raise Problem(
                ("train",),
                f"the target's {len(values)} whole numbers may be classes or amounts",
                'set train.loss to "cross_entropy" for classes, or to "mse" for amounts',
            )
        return "mse"

    def _split(self, seed: int) -> tuple[Dense, Dense]:
        """Each class keeps its share on both sides, and at least one row in training."""
        (usable,) = np.nonzero(~np.isnan(self._truth))
        label = self._rows.label(self._target)
        if not len(usable):
            raise Problem(("data", "target"), f"the target, {label}, is empty")
        if missing := len(self._truth) - len(usable):
            note(f"{self._rows.origin}: {count_of(missing, 'row')} left out, with a gap in {label}")
        # NumPy keeps the stream of RandomState the same in every release.
        shuffled = np.random.RandomState(seed).permutation(usable)
        groups = self._truth[shuffled] if self._labels else np.zeros(len(usable))
        by_group = np.argsort(groups, kind="stable")
        is_first = np.diff(groups[by_group], prepend=-1) != 0
        candidates = shuffled[by_group][~is_first]
        share = self._keys["validation"]
        count = min(max(round(share * len(usable)), share > 0), len(candidates))
        if share and not count:
            message = f"{self._rows.origin} has too few rows to keep any for validation"
            hint = "every class has only one row; amounts need the loss mse and one unit"
            is_spread_thin = self._labels and len(usable) > 2
            raise Problem(("data", "validation"), message, hint if is_spread_thin else None)
        evenly = (2 * np.arange(count) + 1) * len(candidates) // max(2 * count, 1)
        held = np.sort(candidates[evenly])
        return np.setdiff1d(usable, held), held

    def preparation(self) -> Preparation:
        """What the training rows alone say. Only the kind of a column is judged from all rows."""
        vocabulary = self._vocabulary() if self._has_tokens else []
        features = [
            Token(each) if self._has_tokens else self._feature(each) for each in self._features
        ]
        if self._keys["scale"] == "range":
            features = self._in_one_range(features)
        rows, target = self._rows, self._fitted_target()
        width, has_commas = rows.frame.shape[1], rows.decimal == ","
        return Preparation(rows.names, width, features, target, vocabulary, has_commas)

    def _fitted_target(self) -> Target:
        label = self._rows.label(self._target)
        if self._labels is None:
            self._require_modest(self._target, self._truth)
            centre, spread = _moments(self._truth[self._training])
            return Target(self._target, None, centre, spread or 1.0)
        if len(self._classes) < 2:
            raise Problem(("data", "target"), f"{label} has only the class {listed(self._classes)}")
        if self._loss == "binary_cross_entropy" and len(self._classes) > 2:
            message = f"this loss is for two classes, but {label} has {listed(self._classes)}"
            raise Problem(("train", "loss"), message, "did you mean 'cross_entropy'?")
        self._tell_lookalikes(self._target, self._classes)
        if words := [each for each in self._classes if each in cells.GAP_WORDS]:
            note(f"{self._rows.origin}: {words[0]!r} is a class, unless data.missing lists it")
        return Target(self._target, self._classes)

    def _tell_lookalikes(self, column: int, levels: Iterable[Level]) -> None:
        if pair := cells.lookalikes(levels):
            where = f"{self._rows.origin}: in {self._rows.label(column)}"
            note(f"{where}, {pair[0]!r} and {pair[1]!r} look alike, but are kept apart")

    def _require_modest(self, column: int, values: Dense) -> None:
        if (np.abs(values) > _LARGEST_NUMBER).any():
            raise Fault(f"{self._rows.origin}: {self._rows.label(column)} is too large to scale")

    def _feature(self, column: int) -> Feature:
        rows = self._rows
        if column not in self._categorical and cells.is_meant_as_numbers(rows, column):
            values = cells.numbers(rows, column, _SLIP_HELP)[self._training]
            gaps = np.isnan(values)
            self._require_modest(column, values)
            fill = 0.0 if gaps.all() else float(np.median(values[~gaps]))
            values[gaps] = fill
            scale = _moments(values) if self._keys["scale"] == "standard" else (0.0, 1.0)
            return Quantity(column, fill, *scale)
        as_text = not cells.holds_numbers(rows, column)
        counts = read_levels(rows, column, as_text=as_text).counts(self._training)
        if len(counts) > max(_FEW_VALUES, len(self._training) // 2):
            note(
                f"{rows.origin}: {rows.label(column)} is taken as {len(counts)} categories, "
                "nearly one for each row; data.drop leaves it out"
            )
        self._tell_lookalikes(column, counts)
        return Category(column, _commonest(counts, _MOST_CATEGORIES, rows.label(column)))

    def _in_one_range(self, features: list[Feature]) -> list[Feature]:
        ends = []
        for each in features:
            if isinstance(each, Quantity):
                values = np.append(
                    cells.numbers(self._rows, each.column)[self._training], each.fill
                )
                ends += [float(np.nanmin(values)), float(np.nanmax(values))]
        least = min(ends, default=0.0)
        size = max(ends, default=0.0) - least or 1.0
        return [
            Quantity(each.column, each.fill, least, size) if isinstance(each, Quantity) else each
            for each in features
        ]

    def _vocabulary(self) -> list[Level]:
        as_text = not all(cells.holds_numbers(self._rows, column) for column in self._features)
        counts: Counter[Level] = Counter()
        for column in self._features:
            counts += read_levels(self._rows, column, as_text=as_text).counts(self._training)
        return _commonest(counts, _MOST_TOKENS, "the tokens")

    def examples(self, preparation: Preparation) -> tuple[Examples, Examples]:
        """The training rows and the validation rows."""
        X, target = preparation.encode(self._rows, self._features), preparation.target

        def part(rows: Dense) -> Examples:
            Y = (self._truth[rows, None] - target.centre) / target.spread
            if self._loss == "cross_entropy":
                require_matrix(len(rows), len(self._classes))
                Y = (np.arange(len(self._classes)) == Y).astype(np.float64)
            return Examples(X[rows], Y, rows)

        return part(self._training), part(self._validation)

    def fingerprint(self) -> str:
        """Equal for equal cells in the columns that are used, however the file spells them."""
        digest = hashlib.sha256()
        for column in (*self._features, self._target):
            role = [column, self._rows.frame.names[column], column in self._categorical]
            digest.update(json.dumps(role).encode())
            if cells.holds_numbers(self._rows, column):
                values = np.nan_to_num(cells.numbers(self._rows, column) + 0.0, nan=np.inf)
            else:
                gaps = [""] if column == self._target else cells.GAP_WORDS
                levels = cells.text_levels(self._rows.frame.columns[column], gaps)
                known = cells.in_order({*levels.levels})
                digest.update(json.dumps(known).encode())
                values = levels.positions(known)
            digest.update(values.astype("<f8").tobytes())
        return digest.hexdigest()


def _moments(values: Dense) -> tuple[float, float]:
    # The deviation of equal numbers can be a rounding error, which must not become their scale.
    if values.min() == values.max():
        return float(values[0]), 0.0
    return float(values.mean()), float(values.std())


def _commonest(counts: Counter[Level], most: int, what: str) -> list[Level]:
    ranked = sorted(cells.in_order(counts), key=lambda level: -counts[level])
    if len(ranked) > most:
        note(f"only the {most} commonest of the {len(ranked)} values of {what} are told apart")
    return cells.in_order(ranked[:most])
