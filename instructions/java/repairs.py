"""The two calls by which Apache's `dmv` and `ema` hand `map` a whole frame to repair."""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter
from collections.abc import Callable

import numpy as np

from ...lang.errors import Fault
from ..frames.casts import column_numbers, convert
from ..frames.frame import CellType, Column, Frame
from ..session import Session
from ..values import Dense
from .strings import parse_fraction, parse_whole

# A text's shape has d for a digit, l and u for letters by case, s for a space and y for the
# unusual. These steps make shapes ever more alike.
_COARSER: tuple[Callable[[str], str], ...] = (
    lambda shape: shape,
    lambda shape: "".join(kind for kind, _ in itertools.groupby(shape)),
    lambda shape: re.sub("[lu]+", "a", shape),
    lambda shape: re.sub("d[d.]*", "d", shape),
    lambda shape: re.sub("a[as]*", "a", shape),
    lambda shape: shape.replace("-d", "d"),
)
_MODES = ("single", "double", "triple")


def repaired(session: Session, frame: Frame, function: str, arguments: str) -> Frame:
    if function == "syntacticalPatternDiscovery":
        threshold, _, mark = arguments.partition(",")
        share = parse_fraction(threshold)
        return frame.with_columns(_undisguised(column, share, mark) for column in frame.columns)
    if function != "exponentialMovingAverageImputation" or arguments.count(";") != 5:
        raise Fault(
            f"map needs a lambda, but is given a call of UtilFunctions.{function}",
            f"write x -> UtilFunctions.{function}(x)",
        )
    tries, mode, period, *texts = arguments.split(";")
    rates = np.array([parse_fraction(text) for text in texts])
    if mode not in _MODES:
        raise Fault(f"the mode of smoothing must be {' or '.join(_MODES)}, not '{mode}'")
    order = _MODES.index(mode) + 1
    if ((rates[:order] < 0) | (rates[:order] > 1)).any():
        raise Fault("the rates of smoothing must be from 0 to 1, or NaN to have them searched")
    guesses = np.random.default_rng(session.next_seed()).random(
        (max(parse_whole(32, tries), 1) if np.isnan(rates[:order]).any() else 1, 3)
    )
    candidates = np.where(np.isnan(rates), guesses, rates).tolist()

    def best(column: Column, name: str) -> Column:
        series = column_numbers(column, name)
        fits = (_smoothed(series, order, parse_whole(32, period), *each) for each in candidates)
        return Column.of_numbers(
            CellType.FP64, min(fits, key=lambda f: np.nansum((f - series) ** 2))
        )

    return frame.with_columns(map(best, frame.columns, frame.names))


def _letter_kind(letter: str) -> str:
    tests = (letter.isdecimal(), letter.islower(), letter.isupper(), letter.isspace())
    return next(itertools.compress("dlus", tests), letter if letter in ".-" else "y")


def _undisguised(column: Column, threshold: float, mark: str) -> Column:
    """`mark` for each cell that lacks the shape that more than this share of cells has."""
    cells = convert(column, CellType.STRING).cells()
    shape_of = {cell: "".join(map(_letter_kind, cell or "")) for cell in set(cells)}
    for coarsen in _COARSER:
        shape_of = {cell: coarsen(shape) for cell, shape in shape_of.items()}
        for usual, count in Counter(map(shape_of.get, cells)).most_common(1):
            if count / len(cells) > threshold:
                return Column.of_cells(cell if shape_of[cell] == usual else mark for cell in cells)
    return column


def _smoothed(
    series: Dense, order: int, period: int, alpha: float, beta: float, gamma: float
) -> Dense:
    """Exponential smoothing of a level, of a trend too, or of a season as well (Holt and Winters).

    With a trend the result is the forecast of each value, and without it the level after each.
    """
    if order == 3 and period < 2:
        raise Fault(f"a season must be at least 2 values long, but freq is {period}")
    known = {1: 1, 2: 2, 3: 2 * period}[order]
    if len(series) <= known or np.isnan(series[:known]).any():
        raise Fault(
            f"this smoothing needs more than {known} values, and no gap among those first ones"
        )
    values = series.tolist()
    if order == 3:
        level, trend, season = _first_season(series[:known], period)
        made = values[:period]
    else:
        level, trend, season = values[order - 1], values[order - 1] - values[0], [0.0]
        made, beta, gamma = values[:order], beta * (order == 2), 0.0
    for step, value in enumerate(values[len(made) :]):
        phase = step % len(season)
        forecast = level + trend + season[phase]
        value = forecast if math.isnan(value) else value
        before, level = level, alpha * (value - season[phase]) + (1 - alpha) * (level + trend)
        trend = beta * (level - before) + (1 - beta) * trend
        season[phase] = gamma * (value - level) + (1 - gamma) * season[phase]
        made.append(level if order == 1 else forecast)
    return np.array(made)


def _first_season(start: Dense, period: int) -> tuple[float, float, list[float]]:
    """The level, trend and season in two periods, apart by a centred moving average."""
    weights = np.ones(period) if period % 2 else np.convolve(np.ones(period), [0.5, 0.5])
    average = np.convolve(start, weights / period, "valid")
    places = np.arange(len(average)) + period // 2
    phases = places % period
    season = np.bincount(phases, start[places] - average) / np.bincount(phases)
    trend, level = np.polyfit(np.arange(1, len(average) + 1), average, 1)
    return level, trend, (season - season.mean()).tolist()
