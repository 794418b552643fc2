"""Statistics of a column of values. Weights say how often each value occurs."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...lang.errors import Fault
from ...lang.types import Kind, Shape, Type, size_text
from ..registry import builtin
from ..shapes import Shaped
from ..spelling import double_text
from ..values import Dense

MOMENT_ORDERS = (2, 3, 4)
_WEIGHTS = "if (!exists(w)) w = matrix(1, nrow(x), 1)"
_MOMENT_GRADIENT = f"""
{_WEIGHTS}
k = as.integer(k); centred = x - mean(x, w); lower = mean(centred ^ (k - 1), w)
dx = g * k * w * (centred ^ (k - 1) - lower) / sum(w)
dw = g * (centred ^ k - out - k * lower * centred) / sum(w)
"""
# A quantile is a value, or halfway between two. Equal values share their part.
_QUANTILE_GRADIENT = f"""
{_WEIGHTS}
dw = 0; dp = 0
levels = as.matrix(out); count = length(levels)
gap = outer(x, matrix(levels, 1, count), "-")
below = ifelse(gap <= 0 & w > 0, gap, -Inf); below = below == colMaxs(below)
above = ifelse(gap >= 0 & w > 0, gap, Inf); above = above == colMins(above)
dx = (below / colSums(below) + above / colSums(above)) %*% matrix(as.matrix(g), count, 1) / 2
"""


def _require_columns(name: str, *columns: Shaped | None) -> None:
    shapes = [column.shape for column in columns if column is not None]
    for shape in shapes:
        if shape[1] != 1:
            raise Fault(
                f"{name} needs a single column, but is given a {size_text(shape)} matrix",
                "turn a row into a column with t()" if shape[0] == 1 else None,
            )
        if shape != shapes[0]:
            raise Fault(
                f"{name} needs columns of one length, but is given {shapes[0][0]} "
                f"and {shape[0]} values"
            )


def _weighted_column(name: str) -> Callable[..., None]:
    return lambda x, w: _require_columns(name, x, w)


def _average(values: Dense, w: Dense | None) -> Any:
    return values.sum() / len(values) if w is None else (values * w).sum() / w.sum()


@builtin(
    "mean(matrix x, matrix w) -> double",
    aliases=("avg",),
    shape=_weighted_column("mean with weights"),
    example="mean(x, g)",
    gradient="dx = g * w / sum(w); dw = g * (x - out) / sum(w)",
)
def weighted_mean(xp: Any, x: Dense, w: Dense) -> Any:
    """The mean of a column with the weights `w`."""
    return _average(x, w)


@builtin(
    "moment(matrix x, int k) -> double",
    aliases=("centralMoment",),
    shape=lambda x: _require_columns("moment", x),
    example="moment(x, 3)",
    gradient=_MOMENT_GRADIENT,
)
def moment(xp: Any, x: Dense, k: int) -> Any:
    """The central moment of order 2, 3 or 4 of a column, with divisor n."""
    return weighted_moment.kernel(xp, x, None, k)


@builtin(
    "moment(matrix x, matrix w, int k) -> double",
    aliases=("centralMoment",),
    shape=_weighted_column("moment"),
    example="moment(x, g, 3)",
    gradient=_MOMENT_GRADIENT,
)
def weighted_moment(xp: Any, x: Dense, w: Dense | None, k: int) -> Any:
    """The central moment of order 2, 3 or 4 of a column, whose values each occur `w` times."""
    if k not in MOMENT_ORDERS:
        raise Fault(f"the order of moment must be 2, 3 or 4, not {k}")
    offsets = x - _average(x, w)
    return _average(math.prod([offsets] * (k - 1), start=offsets), w)  # pow() is much slower


@builtin(
    "cov(matrix x, matrix y, matrix w = none) -> double",
    shape=lambda x, y, w: _require_columns("cov", x, y, w),
    example="cov(x, y)",
    gradient=f"""
        {_WEIGHTS}
        x = x - mean(x, w); y = y - mean(y, w); scale = ifelse(sum(w) == 1, 0, g / (sum(w) - 1))
        dx = scale * w * y; dy = scale * w * x; dw = scale * (x * y - out)
    """,
)
def cov(xp: Any, x: Dense, y: Dense, w: Dense | None) -> Any:
    """The covariance of two columns, with divisor n - 1. With `w`, each pair occurs so often."""
    count = xp.asarray(len(x), x.dtype) if w is None else w.sum()
    biased = _average((x - _average(x, w)) * (y - _average(y, w)), w)
    return biased * xp.where(count == 1, 0, count / (count - 1))


class _Ranking:
    """A column's values in ascending order, each repeated as its weight says."""

    def __init__(self, name: str, x: Dense, w: Dense | None) -> None:
        if w is None:
            self.values, self.last_ranks = np.sort(x[:, 0]), np.arange(1.0, len(x) + 1)
        else:
            bad = ~((w >= 0) & (w % 1 == 0))
            if bad.any():
                raise Fault(
                    f"the weights of {name} must be whole numbers from 0 up, "
                    f"but one is {double_text(float(w[bad][0]))}"
                )
            x, w = x[w > 0], w[w > 0]
            ascending = np.argsort(x)
            self.values, self.last_ranks = x[ascending], np.cumsum(w[ascending], dtype=np.float64)
        self.defined = len(x) > 0 and not np.isnan(self.values[-1])
        self.count = float(self.last_ranks[-1]) if len(x) else 0.0

    def at(self, ranks: Dense) -> Dense:
        if not self.defined:
            return np.full(ranks.shape, np.nan)
        return self.values[np.searchsorted(self.last_ranks, np.minimum(ranks, self.count))]


def _quantile(name: str, x: Dense, w: Dense | None, p: Dense | float) -> Dense | float:
    levels = np.asarray(p, np.float64)
    outside = ~((levels >= 0) & (levels <= 1))
    if outside.any():
        found = double_text(float(levels[outside][0]))
        raise Fault(f"the level of {name} must be from 0 to 1, but is {found}")
    ranking = _Ranking(name, x, w)
    rank = np.ceil(levels * ranking.count)
    if levels.ndim:
        return ranking.at(rank)
    # Away from the median, SystemDS averages only at ranks below the count of non-zero values.
    # Either answer is a quantile, so its choice is kept.
    averages = ranking.count % 2 == 0 and (p == 0.5 or rank < np.count_nonzero(x))
    lower, upper = ranking.at(np.array([rank, rank + averages]))
    return lower / 2 + upper / 2


def _like_levels(*arguments: Type) -> Type:
    levels = arguments[-1]
    if levels.kind.within(Kind.NUMBER):
        return Type(Kind.DOUBLE)
    return Type(Kind.MATRIX if levels.kind == Kind.MATRIX else Kind.MATRIX | Kind.DOUBLE)


def _quantile_shape(x: Shaped, w: Shaped | None, p: object) -> Shape | None:
    _require_columns("quantile", x, w)
    return getattr(p, "shape", None)


@builtin(
    "quantile(matrix x, matrix|double p) -> matrix|double",
    shape=lambda x, p: _quantile_shape(x, None, p),
    infer=_like_levels,
    fresh=True,
    example="quantile(x, 0.25)",
    gradient=_QUANTILE_GRADIENT,
)
def quantile(x: Dense, p: Dense | float) -> Dense | float:
    """The value of rank ceil(p * n) in a column, for one level `p` or a matrix of them.

    With a scalar `p` and an even n, it is the mean of that value and the next. As in SystemDS,
    away from the median that holds only for ranks below the number of non-zeros.
    """
    return _quantile("quantile", x, None, p)


@builtin(
    "quantile(matrix x, matrix w, matrix|double p) -> matrix|double",
    shape=_quantile_shape,
    infer=_like_levels,
    fresh=True,
    example="quantile(x, g, h / 5)",
    gradient=_QUANTILE_GRADIENT,
)
def weighted_quantile(x: Dense, w: Dense, p: Dense | float) -> Dense | float:
    """The quantiles of a column whose values each occur `w` times, a whole number."""
    return _quantile("quantile", x, w, p)


@builtin(
    "median(matrix x, matrix w = none) -> double",
    shape=_weighted_column("median"),
    example="median(x)",
    gradient=_QUANTILE_GRADIENT,
)
def median(x: Dense, w: Dense | None) -> Dense | float:
    """The median of a column. With `w`, each value occurs that whole number of times."""
    return _quantile("median", x, w, 0.5)


@builtin(
    "interQuartileMean(matrix x, matrix w = none) -> double",
    shape=_weighted_column("interQuartileMean"),
    example="interQuartileMean(x, g)",
    gradient=f"""
        {_WEIGHTS}
        dw = 0
        ascending = order(x, 1, FALSE, TRUE); w = w[ascending, ]; quarter = sum(w) / 4
        inside = max(min(cumsum(w), 3 * quarter) - max(cumsum(w) - w, quarter), 0)
        dx = scatter(g * inside / (2 * quarter), nrow(x), 1, rows=ascending)
    """,
)
def inter_quartile_mean(x: Dense, w: Dense | None) -> float:
    """The mean of the middle half of a column. Values on its borders count in part."""
    ranking = _Ranking("interQuartileMean", x, w)
    if not ranking.defined:
        return np.nan
    quarter = ranking.count / 4
    shares = np.diff(np.clip(ranking.last_ranks, quarter, 3 * quarter), prepend=quarter)
    return (ranking.values * shares)[shares > 0].sum() / (2 * quarter)
