"""The report's charts, as SVG that takes its colours from the page."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ...instructions.values import Dense
from .markup import Markup, tag

_WIDTH, _HEIGHT = 440, 270
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 422, 12, 226
_MOST_MARKED_POINTS = 40
_MOST_DOTS = 2000


class _Axis:
    """Round ticks that span some values, and where a value lies between two pixels."""

    def __init__(
        self, values: Sequence[float], start: int, end: int, least_step: float = 0
    ) -> None:
        low, high = min(values), max(values)
        span = (high - low) or abs(high) / 10 or 1
        unit = 10.0 ** math.floor(math.log10(span / 5))
        step = max(next(unit * m for m in (1, 2, 5, 10, 20) if span / (unit * m) <= 5), least_step)
        first = math.floor(low / step)
        self.ticks = [
            step * each for each in range(first, max(math.ceil(high / step), first + 1) + 1)
        ]
        self._start, self._end = start, end

    def __call__(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return self._start + share * (self._end - self._start)


def tick_text(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if max(size, 1e4) <= abs(value) < 1e12:
            return f"{value / size:.6g}{suffix}"
    return f"{value:.6g}"


def _plot(
    about: str, x: _Axis, y: _Axis, x_label: str, y_text: Callable[[float], str], *marks: Markup
) -> Markup:
    parts = [tag("text", x_label, x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 4, text_anchor="middle")]
    for tick in y.ticks:
        parts.append(tag("line", x1=_LEFT, x2=_RIGHT, y1=y(tick), y2=y(tick), class_="grid"))
        parts.append(tag("text", y_text(tick), x=_LEFT - 8, y=y(tick) + 4, text_anchor="end"))
    for tick in x.ticks:
        parts.append(tag("text", tick_text(tick), x=x(tick), y=_BOTTOM + 19, text_anchor="middle"))
    return tag(
        "svg", *parts, *marks, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=about
    )


def curves(
    about: str, series: Mapping[str, Sequence[float]], kept: int, y_text: Callable[[float], str]
) -> Markup:
    """Figures by epoch, with a mark at the one that is kept. A series' name is its CSS class."""
    epochs = max(map(len, series.values()))
    x = _Axis([1, epochs], _LEFT, _RIGHT, least_step=1)
    y = _Axis([value for values in series.values() for value in values], _BOTTOM, _TOP)
    marks = [tag("line", x1=x(kept), x2=x(kept), y1=_TOP, y2=_BOTTOM, class_="kept")]
    for name, values in series.items():
        points = " ".join(f"{x(epoch):.1f},{y(value):.1f}" for epoch, value in enumerate(values, 1))
        marks.append(tag("polyline", points=points, class_=name))
        for epoch, value in enumerate(values, 1):
            if epochs <= _MOST_MARKED_POINTS or epoch == kept:
                hint = tag("title", f"{name}, epoch {epoch}: {value:.5g}")
                marks.append(tag("circle", hint, cx=x(epoch), cy=y(value), r=3, class_=name))
    return _plot(about, x, y, "epoch", y_text, *marks)


def residuals(predicted: Dense, errors: Dense) -> Markup:
    """Of many rows it shows an even choice, and the largest errors."""
    largest = np.argsort(-np.abs(errors))[:20]
    shown = np.union1d(np.linspace(0, len(errors) - 1, _MOST_DOTS).astype(int), largest)
    across, up = predicted[shown].tolist(), errors[shown].tolist()
    x, y = _Axis(across, _LEFT, _RIGHT), _Axis([0, *up], _BOTTOM, _TOP)
    dots = (tag("circle", cx=x(a), cy=y(b), r=2) for a, b in zip(across, up, strict=True))
    zero = tag("line", x1=_LEFT, x2=_RIGHT, y1=y(0), y2=y(0), class_="kept")
    return _plot("Residuals", x, y, "predicted", tick_text, tag("g", *dots, class_="dots"), zero)


def heat_map(pairs: Counter[tuple[int, int]], labels: Sequence[str]) -> Markup:
    """A confusion matrix with too many classes to label. A cell names its pair on hover."""
    totals: Counter[int] = Counter()
    for (actual, _), count in pairs.items():
        totals[actual] += count
    cells = (
        tag(
            "rect",
            tag("title", f"{labels[actual]} taken for {labels[predicted]}: {count}"),
            x=predicted,
            y=actual,
            width=1,
            height=1,
            opacity=f"{0.25 + 0.75 * count / totals[actual]:.2f}",
            class_="right" if actual == predicted else "wrong",
        )
        for (actual, predicted), count in sorted(pairs.items())
    )
    box = f"0 0 {len(labels)} {len(labels)}"
    return tag("svg", *cells, viewBox=box, class_="heat", role="img", aria_label="Confusion matrix")
