"""How a table becomes the numbers that a network takes, and its outputs become predictions.

All that is here is learnt once, by `fitting.py`, and is stored in the run folder as JSON.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ...instructions.frames.frame import default_names
from ...instructions.host_memory import require_matrix
from ...instructions.values import Dense
from ...lang.errors import Fault, count_of, did_you_mean
from ..declarations import Json, shown
from . import cells
from .cells import Level, Levels
from .reading import Rows, note


@dataclass(frozen=True)
class Quantity:
    """A column of numbers, which enter as `(number - centre) / spread`. A gap is `fill`.

    One that never varied in training has the spread 0, and enters as 0: its weights learnt nothing.
    """

    column: int
    fill: float
    centre: float
    spread: float

    @property
    def divisor(self) -> float:
        return self.spread or math.inf


@dataclass(frozen=True)
class Category:
    """A column that enters as a 0 or 1 for each level. An unknown level has only zeros."""

    column: int
    levels: list[Level]


@dataclass(frozen=True)
class Token:
    """A column that enters as its level's place in the vocabulary, from 2. An unknown one is 1."""

    column: int


Feature = Quantity | Category | Token
_FEATURES: dict[str, Any] = {"quantity": Quantity, "category": Category, "token": Token}


@dataclass(frozen=True)
class Target:
    """Classes, or else a number, which is learnt as `(number - centre) / spread`."""

    column: int
    classes: list[Level] | None = None
    centre: float = 0.0
    spread: float = 1.0


@dataclass(frozen=True)
class Preparation:
    #: Of all the columns of the training data, which are counted from 0.
    names: list[str] | None
    columns: int
    features: list[Feature]
    target: Target
    vocabulary: list[Level]
    decimal_commas: bool = False

    def as_json(self) -> Json:
        features = [{"kind": type(each).__name__.lower(), **vars(each)} for each in self.features]
        return {**vars(self), "features": features, "target": asdict(self.target)}

    @staticmethod
    def from_json(stored: Json) -> Preparation:
        features = [
            _FEATURES[each["kind"]](**{key: each[key] for key in each if key != "kind"})
            for each in stored["features"]
        ]
        parts: Json = {"features": features, "target": Target(**stored["target"])}
        return Preparation(**stored | parts)

    @property
    def width(self) -> int:
        return sum(map(width_of, self.features))

    def name(self, column: int) -> str:
        return self.names[column] if self.names and self.names[column] else f"column {column + 1}"

    def levels(self, feature: Feature) -> list[Level]:
        if isinstance(feature, Token):
            return self.vocabulary
        return feature.levels if isinstance(feature, Category) else []

    def encode(self, rows: Rows, places: Sequence[int], *, tell_unknown: bool = False) -> Dense:
        """`places` says where in `rows` each feature is."""
        if self.decimal_commas:
            pairs = zip(self.features, places, strict=True)
            rows.require_clear_points([at for each, at in pairs if not is_text(self.levels(each))])
        count = rows.frame.shape[0]
        require_matrix(2 * count, self.width)
        by_column, at = np.zeros((self.width, count)), 0
        for feature, place in zip(self.features, places, strict=True):
            if isinstance(feature, Quantity):
                values = cells.numbers(rows, place, "the model was trained on numbers there")
                filled = np.where(np.isnan(values), feature.fill, values)
                by_column[at] = (filled - feature.centre) / feature.divisor
            else:
                known = self.levels(feature)
                found = read_levels(rows, place, as_text=is_text(known))
                positions = found.positions(known)
                if isinstance(feature, Token):
                    by_column[at] = positions + 2
                else:
                    (seen,) = np.nonzero(positions >= 0)
                    by_column[at + positions[seen], seen] = 1
                if tell_unknown:
                    _tell_unknown(rows, place, found, positions)
            at += width_of(feature)
        return np.ascontiguousarray(by_column.T)

    def places_in(self, rows: Rows) -> list[int]:
        """Where the features are in new data: by name if both have names, and else by position."""
        columns = [feature.column for feature in self.features]
        if self.names and rows.names:
            return [self._place_by_name(rows, column) for column in columns]
        # Columns with no names are called C1, C2 ... by DML, and 0, 1 ... by pandas.
        for implied in (default_names(self.columns), tuple(map(str, range(self.columns)))):
            place = {name: at for at, name in enumerate(rows.names or ())}
            if {implied[column] for column in columns} <= place.keys() <= {*implied}:
                return [place[implied[column]] for column in columns]
        if self.names and rows.is_file:
            note(f"{rows.origin} has no header, so its columns must be in the order of training")
        width, target = rows.frame.shape[1], self.target.column
        if width == self.columns:
            return columns
        if width == self.columns - 1:
            return [column - (column > target) for column in columns]
        if width == len(columns):
            return list(range(width))
        raise Fault(
            f"{rows.origin} has {count_of(width, 'column')}, but the model was trained on "
            f"{self.columns}, or {self.columns - 1} without the target",
            f"give it a header with the names {listed(map(self.name, columns))}"
            if self.names
            else None,
        )

    def _place_by_name(self, rows: Rows, column: int) -> int:
        assert self.names
        name, names = self.names[column], rows.frame.names
        if names.count(name) == 1:
            return names.index(name)
        if name in names:
            raise Fault(f"{rows.origin} has {names.count(name)} columns named {name!r}")
        spare = [each for each in names if each not in self.names]
        hint = did_you_mean(name, spare) or f"it has {listed(names)}"
        raise Fault(f"{rows.origin} has no column {name!r}, which the model needs", hint)

    def probabilities(self, outputs: Dense) -> Dense:
        scores = np.hstack([np.zeros_like(outputs), outputs]) if outputs.shape[1] == 1 else outputs
        shares = np.exp(scores - scores.max(axis=1, keepdims=True))
        return shares / shares.sum(axis=1, keepdims=True)

    def in_units(self, outputs: Dense) -> Dense:
        return outputs[:, 0] * self.target.spread + self.target.centre


def width_of(feature: Feature) -> int:
    return len(feature.levels) if isinstance(feature, Category) else 1


def scaling_text(scaled: Quantity | Target) -> str:
    sign = "+" if scaled.centre < 0 else "-"
    return f"(x {sign} {abs(scaled.centre):.6g}) / {scaled.spread:.6g}"


def is_text(levels: Sequence[Level]) -> bool:
    return bool(levels) and isinstance(levels[0], str | None)


def read_levels(rows: Rows, column: int, *, as_text: bool) -> Levels:
    if as_text:
        return cells.text_levels(rows.frame.columns[column])
    return cells.number_levels(cells.numbers(rows, column))


def listed(items: Iterable[object], most: int = 12) -> str:
    texts = list(map(shown, items))
    return ", ".join(texts[:most]) + f" and {len(texts) - most} more" * (len(texts) > most)


def _tell_unknown(rows: Rows, place: int, found: Levels, positions: Dense) -> None:
    unknown = found.counts(positions < 0)
    del unknown[None]
    if unknown:
        where = f"{rows.origin}: {count_of(unknown.total(), 'cell')} of {rows.label(place)}"
        note(f"{where} taken as unknown, since training did not see {listed(unknown, 3)}")
