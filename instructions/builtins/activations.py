"""Activation functions, their gradients, and softmax."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from ...gpu.images.activation_modes import settle_activation
from ...lang.errors import Fault
from ...lang.types import Shape, Type
from ..images.layout import checked
from ..registry import builtin
from ..session import Session
from ..shapes import Shaped, require_shape
from ..sparse_cells import sparse_cellwise
from ..values import Dense, Matrix


def _logistic(X: Dense) -> Dense:
    return 1 / (1 + np.exp(-X))


def _logistic_gradient(X: Dense, dY: Dense, coef: float) -> Dense:
    Y = _logistic(X)
    return dY * Y * (1 - Y)


def _swish_gradient(X: Dense, dY: Dense, coef: float) -> Dense:
    gate = _logistic(coef * X)
    return dY * gate * (1 + coef * X * (1 - gate))


_FUNCTIONS: dict[str, Callable[[Dense, float], Dense]] = {
    "relu": lambda X, coef: np.maximum(X, 0),
    "sigmoid": lambda X, coef: _logistic(X),
    "tanh": lambda X, coef: np.tanh(X),
    "clipped_relu": lambda X, coef: np.clip(X, 0, coef),
    "elu": lambda X, coef: np.maximum(X, 0) + coef * np.expm1(np.minimum(X, 0)),
    "swish": lambda X, coef: X * _logistic(coef * X),
}
_GRADIENTS: dict[str, Callable[[Dense, Dense, float], Dense]] = {
    "relu": lambda X, dY, coef: np.where(X > 0, dY, 0),
    "sigmoid": _logistic_gradient,
    "tanh": lambda X, dY, coef: dY * (1 - np.tanh(X) ** 2),
    "clipped_relu": lambda X, dY, coef: np.where((X > 0) & (coef > X), dY, 0),
    "elu": lambda X, dY, coef: dY * np.where(X > 0, 1, coef * np.exp(X)),
    "swish": _swish_gradient,
}


# The second derivatives in DML, where `s` is `sigmoid(coef * X)`.
_CURVATURES = {
    "sigmoid": "sigmoid(X) * (1 - sigmoid(X)) * (1 - 2 * sigmoid(X))",
    "tanh": "-2 * tanh(X) * (1 - tanh(X) ^ 2)",
    "elu": "ifelse(X > 0, 0, coef * exp(X))",
    "swish": "coef * s * (1 - s) * (2 + coef * X * (1 - 2 * s))",
}


def _second_gradient(arguments: Mapping[str, Type]) -> str:
    if not isinstance(mode := arguments["mode"].constant, str):
        raise Fault("activation_backward has no gradient unless its mode is known before the run")
    mode, usual = checked(settle_activation, mode, None)
    curved = f"g * dY * ({_CURVATURES[mode]})" if mode in _CURVATURES else "0"
    return f"""
        ddY = activation_backward(X, g, mode, coef=coef)
        if (!exists(coef)) coef = {usual}
        s = sigmoid(coef * X)
        dX = {curved}
    """


def _activated_shape(X: Shaped, mode: str, coef: float | None) -> Shape:
    checked(settle_activation, mode, coef)
    return X.shape


def _gradient_shape(X: Shaped, dY: Shaped, mode: str, coef: float | None) -> Shape:
    require_shape("dY", dY, X.shape, "it is the gradient of a result with the shape of X")
    return _activated_shape(X, mode, coef)


@builtin(
    "activation(matrix X, string mode, double coef = none) -> matrix",
    shape=_activated_shape,
    fresh=True,
    example='activation(X, mode="elu", coef=0.5)',
    gradient="dX = activation_backward(X, g, mode, coef=coef)",
)
def activation(X: Dense, mode: str, coef: float | None) -> Dense:
    """Applies `relu`, `sigmoid`, `tanh`, `clipped_relu`, `elu` or `swish` to each cell. `coef` is
    the ceiling of `clipped_relu` (6 if left out), the scale of `elu`'s negative side (1), or the
    `b` in `swish`, `x * sigmoid(b * x)` (1)."""
    mode, coef = settle_activation(mode, coef)
    return _FUNCTIONS[mode](X, coef)


@activation.sparse
def _(session: Session, X: Matrix, mode: str, coef: float | None) -> Matrix:
    return sparse_cellwise(session, lambda cells: activation.kernel(cells, mode, coef), [X])


@builtin(
    "activation_backward(matrix X, matrix dY, string mode, double coef = none) -> matrix",
    shape=_gradient_shape,
    fresh=True,
    example='activation_backward(X, Y, mode="tanh")',
    gradient=_second_gradient,
)
def activation_backward(X: Dense, dY: Dense, mode: str, coef: float | None) -> Dense:
    """The gradient of `activation` at its input `X`. At a corner of `relu` or `clipped_relu` it
    is 0."""
    mode, coef = settle_activation(mode, coef)
    return _GRADIENTS[mode](X, dY, coef)


@activation_backward.sparse
def _(session: Session, X: Matrix, dY: Matrix, mode: str, coef: float | None) -> Matrix:
    return sparse_cellwise(
        session, lambda *cells: activation_backward.kernel(*cells, mode, coef), [X, dY]
    )


@builtin(
    "softmax(matrix S) -> matrix",
    shape=lambda S: S.shape,
    fresh=True,
    example="softmax(X)",
    gradient="dS = out * (g - rowSums(g * out))",
)
def softmax(S: Dense) -> Dense:
    """Turns each row of scores into probabilities, in proportion to `exp(S)`."""
    P = S - S.max(axis=1, keepdims=True, initial=-np.inf)
    np.exp(P, out=P)
    P /= P.sum(axis=1, keepdims=True)
    return P
