"""Pooling and its gradients, one window at a time."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ...gpu.images.specs import PoolingSpec
from ..images.layout import as_matrix, new_batch
from ..native.functions import NativeFunction, native, parts_for, share
from ..native.language import Array, Real, real
from ..session import Session
from ..values import Dense

# A window up to this size, of an image without padding, is compiled into its kernel.
_MOST_UNROLLED_TAPS = 16
_UNROLLED = (0, 0)
_BACKWARD = False


class _Side(NamedTuple):
    """How the window slides along one side of an image."""

    size: int
    taps: int
    stride: int
    padding: int
    steps: int


class _Window(NamedTuple):
    """The part of a window that is inside the image, there and in its gradient."""

    x: Array
    dx: Array
    rows: int
    cols: int
    pitch: int
    #: Those outside the image count too.
    taps: Real


@native
def _peak(window: _Window) -> Real:
    best, has_nan = real(-math.inf), False
    for row in range(window.rows):
        for at in range(row * window.pitch, row * window.pitch + window.cols):
            best, has_nan = max(window.x[at], best), has_nan | math.isnan(window.x[at])
    return math.nan if has_nan else best


@native
def _maximum(window: _Window, y: Array) -> None:
    y[0] = _peak(window)


@native
def _route(window: _Window, dy: Array) -> None:
    """Counting the cells before the first peak takes no branch, which nothing could foresee."""
    best, is_before, place = _peak(window), 1, 0
    for row in range(window.rows):
        for col in range(window.cols):
            cell = window.x[row * window.pitch + col]
            is_before &= (cell != best) & (cell == cell)
            place += is_before * (1 if col + 1 < window.cols else window.pitch - col)
    if not is_before:
        window.dx[place] += dy[0]


@native
def _average(window: _Window, y: Array) -> None:
    total = 0.0
    for row in range(window.rows):
        for at in range(row * window.pitch, row * window.pitch + window.cols):
            total += window.x[at]
    y[0] = total / window.taps


@native
def _spread(window: _Window, dy: Array) -> None:
    portion = dy[0] / window.taps
    for row in range(window.rows):
        for at in range(row * window.pitch, row * window.pitch + window.cols):
            window.dx[at] += portion


_VISIT = _maximum


@native
def _each_window(
    part: int, parts: int, planes: int, down: _Side, across: _Side, X: Array, dX: Array, Y: Array
) -> None:
    first, last = share(part, parts, planes)
    height, width = down.size, across.size
    taps, y = float(down.taps) * across.taps, Y + first * down.steps * across.steps
    for plane in range(first, last):
        start = plane * height * width
        if _BACKWARD:
            for at in range(start, start + height * width):
                dX[at] = 0
        for i in range(down.steps):
            top = i * down.stride - down.padding
            for j in range(across.steps):
                left = j * across.stride - across.padding
                if _UNROLLED[0]:
                    rows, cols, at = _UNROLLED[0], _UNROLLED[1], start + top * width + left
                else:
                    rows = min(top + down.taps, height) - max(top, 0)
                    cols = min(left + across.taps, width) - max(left, 0)
                    at = start + max(top, 0) * width + max(left, 0)
                _VISIT(_Window(X + at, dX + at, rows, cols, width, taps), y)
                y += 1


def forward(session: Session, spec: PoolingSpec, X: Dense) -> Dense | None:
    kernel = _kernel(spec, _maximum if spec.mode == "max" else _average, backward=False)
    if not session.native.pays(kernel, 2 * _time(spec)):
        return None
    X, Y = np.ascontiguousarray(X), new_batch(spec.output_shape, X.dtype)
    _run(session, spec, kernel, X, X, Y)
    return as_matrix(Y)


def backward(session: Session, spec: PoolingSpec, X: Dense, dY: Dense) -> Dense | None:
    kernel = _kernel(spec, _route if spec.mode == "max" else _spread, backward=True)
    if not session.native.pays(kernel, 6 * _time(spec)):
        return None
    dX = new_batch(spec.input_shape, dY.dtype)
    images = np.ascontiguousarray(X) if spec.mode == "max" else dX
    _run(session, spec, kernel, images, dX, np.ascontiguousarray(dY))
    return as_matrix(dX)


def _kernel(spec: PoolingSpec, visit: NativeFunction, *, backward: bool) -> NativeFunction:
    is_unrolled = not any(spec.padding) and math.prod(spec.pool_size) <= _MOST_UNROLLED_TAPS
    window = spec.pool_size if is_unrolled else _UNROLLED
    return _each_window.where(_VISIT=visit, _UNROLLED=window, _BACKWARD=backward)


def _time(spec: PoolingSpec) -> float:
    return 0.7 * math.prod(spec.output_shape) * math.prod(spec.pool_size)


def _run(session: Session, spec: PoolingSpec, kernel: NativeFunction, *batches: Dense) -> None:
    down, across = (_Side(*axis[:4], axis.steps) for axis in spec.axes)
    planes = math.prod(spec.input_shape[:2])
    kernel.parallel(session.threads, parts_for(_time(spec)), planes, *down, *across, *batches)
