"""Convolution and its two gradients."""

from __future__ import annotations

from typing import Any

from ...gpu.images.specs import ConvolutionSpec
from ...lang.types import Shape
from ..images import convolution
from ..images.layout import checked, flat, require_batch
from ..registry import builtin
from ..session import Session
from ..shapes import Shaped
from ..tuned import convolution as tuned
from ..values import Dense

# In the order of ConvolutionSpec's fields.
_GEOMETRY = (
    "ints input_shape, ints filter_shape, ints stride = [1, 1], ints padding = [0, 0], "
    "ints dilation = [1, 1], int groups = 1, boolean flip = FALSE"
)
_PASSED = "input_shape, filter_shape, stride, padding, dilation, groups, flip"
_EXAMPLE = "input_shape=[12, 2, 2, 2], filter_shape=[8, 2, 2, 2], stride=[1, 1], padding=[0, 0]"


def _output_shape(X: Shaped, W: Shaped, *geometry: Any) -> Shape:
    spec = checked(ConvolutionSpec, *geometry)
    require_batch("X", X, spec.input_shape, "input_shape")
    require_batch("W", W, spec.filter_shape, "filter_shape")
    return flat(spec.output_shape)


def _filter_shape(X: Shaped, dout: Shaped, *geometry: Any) -> Shape:
    spec = checked(ConvolutionSpec, *geometry)
    require_batch("X", X, spec.input_shape, "input_shape")
    require_batch("dout", dout, spec.output_shape, "the convolution's output")
    return flat(spec.filter_shape)


def _input_shape(W: Shaped, dout: Shaped, *geometry: Any) -> Shape:
    spec = checked(ConvolutionSpec, *geometry)
    require_batch("W", W, spec.filter_shape, "filter_shape")
    require_batch("dout", dout, spec.output_shape, "the convolution's output")
    return flat(spec.input_shape)


@builtin(
    f"conv2d(matrix X, matrix W, {_GEOMETRY}) -> matrix",
    shape=_output_shape,
    fresh=True,
    example=f"conv2d(X, A, {_EXAMPLE})",
    gradient=f"""
        dX = conv2d_backward_data(W, g, {_PASSED})
        dW = conv2d_backward_filter(X, g, {_PASSED})
    """,
)
def conv2d(session: Session, X: Dense, W: Dense, *geometry: Any) -> Dense:
    """Slides the filters `W`, `[K, C / groups, R, S]`, over the images `X`, `[N, C, H, W]`, each
    stored in one row. The filters are mirrored only with `flip`."""
    spec = checked(ConvolutionSpec, *geometry)
    Y = tuned.forward(session, spec, X, W)
    return convolution.forward(spec, X, W, session.threads) if Y is None else Y


@builtin(
    f"conv2d_backward_filter(matrix X, matrix dout, {_GEOMETRY}) -> matrix",
    shape=_filter_shape,
    fresh=True,
    example=f"conv2d_backward_filter(X, Y, {_EXAMPLE})",
    gradient=f"dX = conv2d_backward_data(g, dout, {_PASSED}); ddout = conv2d(X, g, {_PASSED})",
)
def conv2d_backward_filter(session: Session, X: Dense, dout: Dense, *geometry: Any) -> Dense:
    """The gradient of `conv2d` with respect to its filters."""
    spec = checked(ConvolutionSpec, *geometry)
    dW = tuned.backward_filter(session, spec, X, dout)
    return convolution.backward_filter(spec, X, dout, session.threads) if dW is None else dW


@builtin(
    f"conv2d_backward_data(matrix W, matrix dout, {_GEOMETRY}) -> matrix",
    shape=_input_shape,
    fresh=True,
    example=f"conv2d_backward_data(A, Y, {_EXAMPLE})",
    gradient=f"dW = conv2d_backward_filter(g, dout, {_PASSED}); ddout = conv2d(g, W, {_PASSED})",
)
def conv2d_backward_data(session: Session, W: Dense, dout: Dense, *geometry: Any) -> Dense:
    """The gradient of `conv2d` with respect to its images, which is a transposed convolution."""
    spec = checked(ConvolutionSpec, *geometry)
    dX = tuned.backward_data(session, spec, W, dout)
    return convolution.backward_data(spec, W, dout, session.threads) if dX is None else dX
