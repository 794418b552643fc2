"""Maximum and average pooling, and their gradients."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...gpu.images.specs import PoolingSpec
from ...lang.types import Shape
from ..images import pooling
from ..images.layout import checked, flat, require_batch
from ..registry import builtin
from ..session import Session
from ..shapes import Shaped
from ..tuned import pooling as tuned
from ..values import Dense

# In the order of PoolingSpec's fields.
_GEOMETRY = "ints input_shape, ints pool_size, ints stride = [1, 1], ints padding = [0, 0]"
_PASSED = "input_shape, pool_size, stride, padding"
_EXAMPLE = "input_shape=[12, 1, 2, 4], pool_size=[2, 2], stride=[1, 2], padding=[0, 0]"


def _pooled_shape(X: Shaped, *geometry: Any) -> Shape:
    spec = checked(PoolingSpec, "max", *geometry)  # Both modes have the same sizes.
    require_batch("X", X, spec.input_shape, "input_shape")
    return flat(spec.output_shape)


def _gradient_shape(X: Shaped, dout: Shaped, *geometry: Any) -> Shape:
    spec = checked(PoolingSpec, "max", *geometry)
    require_batch("X", X, spec.input_shape, "input_shape")
    require_batch("dout", dout, spec.output_shape, "the pooling's output")
    return X.shape


def _pooled(session: Session, spec: PoolingSpec, X: Dense) -> Dense:
    Y = tuned.forward(session, spec, X)
    return pooling.forward(spec, X) if Y is None else Y


@builtin(
    f"max_pool(matrix X, {_GEOMETRY}) -> matrix",
    shape=_pooled_shape,
    fresh=True,
    example=f"max_pool(X, {_EXAMPLE})",
    gradient=f"dX = max_pool_backward(X, g, {_PASSED})",
)
def max_pool(session: Session, X: Dense, *geometry: Any) -> Dense:
    """The largest cell of each window of the images `X`, `[N, C, H, W]`. Padding never wins, and
    NaN always does."""
    return _pooled(session, checked(PoolingSpec, "max", *geometry), X)


@builtin(
    f"avg_pool(matrix X, {_GEOMETRY}) -> matrix",
    shape=_pooled_shape,
    fresh=True,
    example=f"avg_pool(X, {_EXAMPLE})",
    gradient=f"dX = avg_pool_backward(X, g, {_PASSED})",
)
def avg_pool(session: Session, X: Dense, *geometry: Any) -> Dense:
    """The mean of each window of the images `X`, `[N, C, H, W]`. Padding counts as zeros."""
    return _pooled(session, checked(PoolingSpec, "avg", *geometry), X)


@builtin(
    f"max_pool_backward(matrix X, matrix dout, {_GEOMETRY}) -> matrix",
    shape=_gradient_shape,
    fresh=True,
    example=f"max_pool_backward(X, Y[, 1:2], {_EXAMPLE})",
    gradient=f"dX = 0; ddout = at_maxima(X, g, {_PASSED})",
)
def max_pool_backward(session: Session, X: Dense, dout: Dense, *geometry: Any) -> Dense:
    """The gradient of `max_pool`. Of equal maxima, the first in row order receives it."""
    spec = checked(PoolingSpec, "max", *geometry)
    dX = tuned.backward(session, spec, X, dout)
    return pooling.max_backward(spec, X, dout) if dX is None else dX


@builtin(
    f"avg_pool_backward(matrix X, matrix dout, {_GEOMETRY}) -> matrix",
    shape=_gradient_shape,
    fresh=True,
    example=f"avg_pool_backward(X, Y[, 1:2], {_EXAMPLE})",
    gradient=f"dX = 0; ddout = avg_pool(g, {_PASSED})",
)
def avg_pool_backward(session: Session, X: Dense, dout: Dense, *geometry: Any) -> Dense:
    """The gradient of `avg_pool`. Only the shape of `X` matters."""
    spec = checked(PoolingSpec, "avg", *geometry)
    dX = tuned.backward(session, spec, X, dout)
    return pooling.avg_backward(spec, dout) if dX is None else dX


@builtin(
    f"@at_maxima(matrix X, matrix cells, {_GEOMETRY}) -> matrix",
    shape=lambda X, cells, *geometry: _pooled_shape(X, *geometry),
    fresh=True,
    gradient=f"dX = 0; dcells = max_pool_backward(X, g, {_PASSED})",
)
def at_maxima(X: Dense, cells: Dense, *geometry: Any) -> Dense:
    """For each window, the one of `cells` that is where `max_pool` finds its maximum in `X`."""
    # Ranks tell equal maxima apart, with the first highest, and lead back to their places.
    descending = np.argsort(np.where(np.isnan(X), -np.inf, -X), axis=1, kind="stable")
    ranks = np.argsort(descending, axis=1).astype(X.dtype)
    best = -pooling.forward(checked(PoolingSpec, "max", *geometry), -ranks)
    places = np.take_along_axis(descending, best.astype(np.intp), axis=1)
    return np.take_along_axis(cells, places, axis=1)
