"""What acts on each channel of a batch of images: bias and batch normalisation."""

from __future__ import annotations

import numpy as np

from ...gpu.checks import known_mode
from ...lang.errors import Fault
from ...lang.gradients.rules import NoGradient
from ...lang.types import Shape, size_text
from ..images.layout import checked
from ..registry import builtin
from ..shapes import Shaped, require_shape
from ..sparsity import all_finite, with_values
from ..values import Dense, Matrix, Sparse


def _by_channel(X: Dense, per_channel: Dense) -> Dense:
    """`X` as (image, channel, pixel), against which a column of channels broadcasts."""
    channels = per_channel.shape[0]
    return X.reshape(X.shape[0], channels, X.shape[1] // channels)


def is_training(mode: str) -> bool:
    return checked(known_mode, "batch_norm2d", mode, ("train", "test")) == "train"


builtin("@is_training(string mode) -> boolean", doc="Whether the mode is `train`.")(is_training)


def _channel_shape(X: Shaped, **vectors: Shaped) -> Shape:
    """The shape of the vectors, of which the first says how many channels there are."""
    (first, leader), *others = vectors.items()
    channels, columns = leader.shape
    if columns != 1 or channels == 0:
        raise Fault(
            f"{first} must be a column with a value for each channel, "
            f"but is {size_text(leader.shape)}"
        )
    if X.shape[1] % channels:
        raise Fault(
            f"{first} has {channels} channels, which do not divide the {X.shape[1]} columns of X"
        )
    for name, vector in others:
        require_shape(name, vector, leader.shape, f"it has a value for each channel, like {first}")
    return leader.shape


def _biased_shape(X: Shaped, b: Shaped) -> Shape:
    _channel_shape(X, b=b)
    return X.shape


def _normalised_shapes(
    X: Shaped, gamma: Shaped, beta: Shaped, run_mean: Shaped, run_var: Shaped, mode: str
) -> list[Shape]:
    is_training(mode)
    vector = _channel_shape(X, gamma=gamma, beta=beta, run_mean=run_mean, run_var=run_var)
    return [X.shape, *[vector] * 4]


def _gradient_shapes(
    X: Shaped, dout: Shaped, gamma: Shaped, mean: Shaped, inv_sd: Shaped
) -> list[Shape]:
    require_shape("dout", dout, X.shape, "it is the gradient of a result with the shape of X")
    vector = _channel_shape(X, gamma=gamma, mean=mean, inv_sd=inv_sd)
    return [X.shape, vector, vector]


def _summed(cells: str, per_channel: str) -> str:
    """DML for the sum of each channel."""
    channels = f"nrow({per_channel})"
    return f"rowSums(matrix(colSums({cells}), {channels}, ncol(X) %/% {channels}))"


@builtin(
    "bias_add(matrix X, matrix b) -> matrix",
    shape=_biased_shape,
    fresh=True,
    example="bias_add(X, x[1:4, ])",
    gradient=f"dX = g; db = {_summed('g', 'b')}",
)
def bias_add(X: Dense, b: Dense) -> Dense:
    """Adds to each channel its value in the column `b`. A channel is `ncol(X) / nrow(b)` adjacent
    columns."""
    return (_by_channel(X, b) + b).reshape(X.shape)


@builtin(
    "bias_multiply(matrix X, matrix b) -> matrix",
    shape=_biased_shape,
    fresh=True,
    example="bias_multiply(X, x[1:4, ])",
    gradient=f"dX = bias_multiply(g, b); db = {_summed('g * X', 'b')}",
)
def bias_multiply(X: Dense, b: Dense) -> Dense:
    """Multiplies each channel by its value in the column `b`."""
    return (_by_channel(X, b) * b).reshape(X.shape)


@bias_multiply.sparse
def _(X: Sparse, b: Dense) -> Matrix:
    if not all_finite(b):
        return NotImplemented
    return with_values(X, X.data * b[X.indices // (X.shape[1] // len(b)), 0])


_NORMALISING_GRADIENT = f"""
centred = bias_add(X, -out4); count = length(X) / nrow(gamma)
if (is_training(mode)) {{
  [dX, dgamma, dbeta] = batch_norm2d_backward(X, g1, gamma, eps, out4, out5)
  drun_mean = zeros_like(run_mean); drun_var = zeros_like(run_var)
  if (exists(g2)) {{ dX = bias_add(dX, (1 - mu) * g2 / count); drun_mean = mu * g2 }}
  if (exists(g3)) {{
    dX = dX + bias_multiply(centred, 2 * (1 - mu) * g3 / count); drun_var = mu * g3
  }}
}} else {{
  dX = bias_multiply(g1, gamma * out5)
  dgamma = {_summed("g1 * centred", "gamma")} * out5; dbeta = {_summed("g1", "gamma")}
  drun_mean = g2 - dbeta * gamma * out5; drun_var = g3 - dgamma * gamma * out5 ^ 2 / 2
}}
"""


@builtin(
    "batch_norm2d(matrix X, matrix gamma, matrix beta, matrix run_mean, matrix run_var, "
    "string mode, double eps, double mu) "
    "-> matrix out, matrix new_mean, matrix new_var, matrix mean, matrix inv_sd",
    shape=_normalised_shapes,
    fresh=True,
    example='batch_norm2d(X, x[1:2, ], y[1:2, ], x[3:4, ], g[1:2, ], "train", 1e-5, 0.9)',
    gradient=_NORMALISING_GRADIENT,
)
def batch_norm2d(
    X: Dense,
    gamma: Dense,
    beta: Dense,
    run_mean: Dense,
    run_var: Dense,
    mode: str,
    eps: float,
    mu: float,
) -> tuple[Dense, ...]:
    """Normalises each channel, then scales it by `gamma` and shifts it by `beta`. Mode `"train"`
    uses the batch's mean and population variance, and blends them into the running ones, which
    keep the share `mu`; `"test"` uses the running ones."""
    images = _by_channel(X, gamma)
    if is_training(mode):
        count = X.size // len(gamma)
        mean = _channel_sums(images) / count
        out = images - mean
        variance = _channel_dots(out, out) / count
        new_mean, new_var = mu * run_mean + (1 - mu) * mean, mu * run_var + (1 - mu) * variance
    else:
        out, mean, variance = images - run_mean, run_mean.copy(), run_var
        new_mean, new_var = run_mean.copy(), run_var.copy()
    inv_sd = 1 / np.sqrt(variance + eps)
    out *= gamma * inv_sd
    out += beta
    return out.reshape(X.shape), new_mean, new_var, mean, inv_sd


@builtin(
    "batch_norm2d_backward(matrix X, matrix dout, matrix gamma, double eps, matrix mean, "
    "matrix inv_sd) -> matrix dX, matrix dgamma, matrix dbeta",
    shape=_gradient_shapes,
    fresh=True,
    example="batch_norm2d_backward(X, Y, x[1:2, ], 1e-5, y[1:2, ], g[1:2, ])",
    gradient=NoGradient("for a second gradient, write the normalisation out in DML"),
)
def batch_norm2d_backward(
    X: Dense, dout: Dense, gamma: Dense, eps: float, mean: Dense, inv_sd: Dense
) -> tuple[Dense, ...]:
    """The gradients of `batch_norm2d` in mode `"train"`, from the `mean` and `inv_sd` that it
    gave. `inv_sd` already holds `eps`."""
    count = X.size // len(gamma)
    gradient, dX = _by_channel(dout, gamma), _by_channel(X, gamma) - mean
    dgamma, dbeta = _channel_dots(gradient, dX) * inv_sd, _channel_sums(gradient)
    dX *= -inv_sd * dgamma / count
    dX += gradient
    dX -= _channel_sums(dX) / count
    dX *= gamma * inv_sd
    return dX.reshape(X.shape), dgamma, dbeta


def _channel_sums(images: Dense) -> Dense:
    return images.sum(axis=(0, 2), dtype=np.float64).astype(images.dtype)[:, None]


def _channel_dots(left: Dense, right: Dense) -> Dense:
    return np.einsum("ncp,ncp->c", left, right, dtype=np.float64).astype(left.dtype)[:, None]
