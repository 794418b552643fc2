"""Resizing images, and its gradient."""

from __future__ import annotations

from typing import Any

from ...gpu.images.specs import ResizeSpec
from ...lang.types import Shape
from ..images import resizing
from ..images.layout import checked, flat, require_batch
from ..registry import builtin
from ..shapes import Shaped
from ..values import Dense

# In the order of ResizeSpec's fields.
_GEOMETRY = (
    'ints input_shape, ints output_size, string mode = "nearest", boolean align_corners = FALSE'
)


def _resized_shape(X: Shaped, *geometry: Any) -> Shape:
    spec = checked(ResizeSpec, *geometry)
    require_batch("X", X, spec.input_shape, "input_shape")
    return flat(spec.output_shape)


def _gradient_shape(dY: Shaped, *geometry: Any) -> Shape:
    spec = checked(ResizeSpec, *geometry)
    require_batch("dY", dY, spec.output_shape, "the resized batch")
    return flat(spec.input_shape)


@builtin(
    f"interpolate(matrix X, {_GEOMETRY}) -> matrix",
    shape=_resized_shape,
    fresh=True,
    example='interpolate(X, input_shape=[12, 1, 2, 4], output_size=[3, 7], mode="bicubic")',
    gradient="dX = interpolate_backward(g, input_shape, output_size, mode, align_corners)",
)
def interpolate(X: Dense, *geometry: Any) -> Dense:
    """Resizes the images `X`, `[N, C, H, W]`. The modes `nearest`, `nearest_exact`, `bilinear`
    and `bicubic` are PyTorch's; `lanczos3` is JAX's. Shrinking does not smooth an image first."""
    return resizing.forward(checked(ResizeSpec, *geometry), X)


@builtin(
    f"interpolate_backward(matrix dY, {_GEOMETRY}) -> matrix",
    shape=_gradient_shape,
    fresh=True,
    example="interpolate_backward(Y, input_shape=[12, 1, 3, 3], output_size=[2, 4], "
    'mode="bilinear")',
    gradient="ddY = interpolate(g, input_shape, output_size, mode, align_corners)",
)
def interpolate_backward(dY: Dense, *geometry: Any) -> Dense:
    """The gradient of the `interpolate` that has the same arguments: its exact adjoint."""
    return resizing.backward(checked(ResizeSpec, *geometry), dY)
