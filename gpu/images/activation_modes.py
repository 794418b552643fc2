"""The activation functions, and what their coefficient means."""

from __future__ import annotations

import math

from ..checks import known_mode

# The ceiling of clipped_relu, the scale of elu's negative side, and swish's factor on x.
_DEFAULT_COEFFICIENTS = {"clipped_relu": 6.0, "elu": 1.0, "swish": 1.0}
ACTIVATION_MODES = ("relu", "sigmoid", "tanh", *_DEFAULT_COEFFICIENTS)


def settle_activation(mode: str, coef: float | None) -> tuple[str, float]:
    """The mode in lower case and its coefficient, which is 0 for a mode that has none."""
    mode = known_mode("activation", mode, ACTIVATION_MODES)
    if mode not in _DEFAULT_COEFFICIENTS:
        return mode, 0.0
    if coef is None:
        return mode, _DEFAULT_COEFFICIENTS[mode]
    if mode == "clipped_relu":
        if not coef >= 0:
            raise ValueError(f"coef is the ceiling of clipped_relu: at least 0, not {coef}")
    elif not math.isfinite(coef):
        raise ValueError(f"coef of {mode} must be finite, but is {coef}")
    return mode, float(coef)
