"""Distribution functions and their inverses, for scalars."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...lang.errors import Fault, hint_among
from ...lang.gradients.rules import NoGradient
from ..registry import builtin
from ..spelling import double_text


@dataclass(frozen=True)
class _Distribution:
    """Each function takes `scipy.special`, a value or a probability, and the parameters."""

    title: str
    suffix: str
    #: Each parameter's default, or None where it must be given.
    parameters: Mapping[str, float | None]
    below: Callable[..., float]
    above: Callable[..., float]
    inverse: Callable[..., float]
    log_density: Callable[..., float]
    #: For a rule: how a quantile `x` moves with each parameter, as far as that has a formula.
    shifts: Mapping[str, str]


_DISTRIBUTIONS = {
    "normal": _Distribution(
        "normal",
        "norm",
        {"mean": 0.0, "sd": 1.0},
        lambda f, x, mean, sd: f.ndtr((x - mean) / sd),
        lambda f, x, mean, sd: f.ndtr((mean - x) / sd),
        lambda f, p, mean, sd: mean + sd * f.ndtri(p),
        lambda f, x, mean, sd: -np.square((x - mean) / sd) / 2 - math.log(sd * math.tau**0.5),
        {"mean": "1", "sd": "(x - mean) / sd"},
    ),
    "t": _Distribution(
        "Student's t",
        "t",
        {"df": None},
        lambda f, x, df: f.stdtr(df, x),
        lambda f, x, df: f.stdtr(df, -x),
        lambda f, p, df: f.stdtrit(df, p) if 0 < p < 1 else f.ndtri(p),
        lambda f, x, df: (
            -f.xlog1py((df + 1) / 2, x * x / df) - f.betaln(df / 2, 0.5) - math.log(df) / 2
        ),
        {},
    ),
    "chisq": _Distribution(
        "chi-squared",
        "chisq",
        {"df": None},
        lambda f, x, df: f.chdtr(df, max(x, 0)),
        lambda f, x, df: f.chdtrc(df, max(x, 0)),
        lambda f, p, df: 2 * f.gammaincinv(df / 2, p),
        lambda f, x, df: f.xlogy(df / 2 - 1, x / 2) - x / 2 - f.gammaln(df / 2) - math.log(2),
        {},
    ),
    "f": _Distribution(
        "F",
        "f",
        {"df1": None, "df2": None},
        lambda f, x, df1, df2: 1.0 if x == math.inf else f.fdtr(df1, df2, max(x, 0)),
        lambda f, x, df1, df2: f.fdtrc(df1, df2, max(x, 0)),
        lambda f, p, df1, df2: math.inf if p == 1 else f.fdtri(df1, df2, p),
        lambda f, x, df1, df2: (
            f.xlogy(df1 / 2 - 1, x * df1 / df2)
            + (math.log(df1) - math.log(df2))
            - f.xlog1py((df1 + df2) / 2, x * df1 / df2)
            - f.betaln(df1 / 2, df2 / 2)
        ),
        {},
    ),
    "exp": _Distribution(
        "exponential",
        "exp",
        {"rate": 1.0},
        lambda f, x, rate: 0.0 - f.expm1(-rate * max(x, 0)),
        lambda f, x, rate: math.exp(-rate * max(x, 0)),
        lambda f, p, rate: 0.0 - f.log1p(-p) / rate,
        lambda f, x, rate: math.log(rate) - rate * x,
        {"rate": "-x / rate"},
    ),
}
_ALL_PARAMETERS = {
    name: default for each in _DISTRIBUTIONS.values() for name, default in each.parameters.items()
}


def _evaluate(name: str, target: float, given: Mapping[str, Any], lower_tail: bool | None) -> float:
    """A probability, or where there is no tail to choose, the inverse."""
    import scipy.special

    distribution = _DISTRIBUTIONS.get(name.lower())
    if distribution is None:
        raise Fault(f"there is no distribution '{name}'", hint_among(name, _DISTRIBUTIONS))
    for parameter in distribution.parameters:
        value = given[parameter]
        if value is None:
            raise Fault(f"the {distribution.title} distribution needs the argument '{parameter}'")
        if value <= 0 and parameter != "mean":
            raise Fault(f"{parameter} must be above 0, but is {double_text(value)}")
    if lower_tail is not None:
        function = distribution.below if lower_tail else distribution.above
    elif target < 0 or target > 1:
        raise Fault(f"a probability must be from 0 to 1, but is {double_text(target)}")
    else:
        function = distribution.inverse
    return float(function(scipy.special, target, *(given[p] for p in distribution.parameters)))


@builtin(
    "@density(double x, string dist, "
    + ", ".join(f"double {name} = none" for name in _ALL_PARAMETERS)
    + ") -> double",
    gradient=NoGradient("a distribution function has only a first gradient"),
)
def density(x: float, dist: str, *values: float | None) -> float:
    """The slope of a distribution function."""
    import scipy.special

    distribution = _DISTRIBUTIONS[dist.lower()]
    given = dict(zip(_ALL_PARAMETERS, values, strict=True))
    parameters = [given[name] for name in distribution.parameters]
    if math.isinf(x) or (x < 0 and distribution.below(scipy.special, 0, *parameters) == 0):
        return 0.0
    return np.exp(distribution.log_density(scipy.special, x, *parameters))


def _gradient(dist: str | None, *, inverse: bool) -> str:
    passed = ", ".join(f"{name}={name}" for name in _ALL_PARAMETERS)
    lines = [f'dist = "{dist}"'] * (dist is not None)
    if inverse:
        lines.append(f"x = out; dtarget = g / density(x, dist, {passed}); moved = g")
    else:
        lines.append(
            f"x = target; dtarget = ifelse(lower.tail, g, -g) * density(x, dist, {passed})"
        )
        lines.append("moved = -dtarget")
    shifts = _DISTRIBUTIONS[dist].shifts if dist else {}
    return "\n".join([*lines, *(f"d{name} = moved * ({shift})" for name, shift in shifts.items())])


def _declare(name: str, dist: str | None, doc: str, *, inverse: bool) -> None:
    """Declare a function of one distribution or, without `dist`, one that is told which."""
    parameters = _DISTRIBUTIONS[dist].parameters if dist else _ALL_PARAMETERS
    declared = ["double target"] + ["string dist"] * (dist is None)
    shown = ["target=0.3"] + ['dist="normal"'] * (dist is None)
    for parameter, default in parameters.items():
        if default is None and dist:
            declared.append(f"double {parameter}")
            shown.append(f"{parameter}=4")
        else:
            declared.append(f"double {parameter} = {'none' if default is None else default}")
    declared += ["boolean lower.tail = TRUE"] * (not inverse)

    @builtin(
        f"{name}({', '.join(declared)}) -> double",
        doc=doc,
        example=f"{name}({', '.join(shown)})",
        gradient=_gradient(dist, inverse=inverse),
    )
    def _(target: float, *arguments: Any) -> float:
        values = list(arguments)
        chosen = dist or values.pop(0)
        lower_tail = None if inverse else values.pop()
        return _evaluate(chosen, target, dict(zip(parameters, values, strict=True)), lower_tail)


_BELOW = "The probability of a value up to `target`, or above it if `lower.tail` is FALSE, in {}."
_INVERSE = "The value up to which the probability is `target`, in {}."
_CHOSEN = 'the distribution `"normal"`, `"t"`, `"chisq"`, `"f"` or `"exp"`'

_declare("cdf", None, _BELOW.format(_CHOSEN), inverse=False)
_declare("icdf", None, _INVERSE.format(_CHOSEN), inverse=True)
for _dist, _each in _DISTRIBUTIONS.items():
    _title = f"the {_each.title} distribution"
    _declare(f"p{_each.suffix}", _dist, _BELOW.format(_title), inverse=False)
    _declare(f"q{_each.suffix}", _dist, _INVERSE.format(_title), inverse=True)
