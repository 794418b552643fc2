"""Pooling and its gradients, one window at a time."""

from __future__ import annotations

import math

import numpy as np

from ...gpu.images.specs import PoolingSpec
from ..images.layout import as_matrix, new_batch
from ..native.functions import NativeFunction, native, parts_for, share
from ..native.language import Array, Real, real
from ..session import Session
from ..values import Dense

# A window up to this size, of an image without padding, is compiled into its kernel.
_MOST_UNROLLED_TAPS = 16
_WINDOW = (0, 0)
_BACKWARD = False


@native
def _peak(x: Array, rows: int, cols: int, pitch: int) -> Real:
    best, has_nan = real(-math.inf), False
    for row in range(rows):
        for at in range(row * pitch, row * pitch + cols):
            best, has_nan = max(x[at], best), has_nan | math.isnan(x[at])
    return math.nan if has_nan else best


@native
def _maximum(x: Array, dx: Array, y: Array, rows: int, cols: int, pitch: int, taps: Real) -> None:
    y[0] = _peak(x, rows, cols, pitch)


@native
def _route(x: Array, dx: Array, dy: Array, rows: int, cols: int, pitch: int, taps: Real) -> None:
    """Counting the cells before the first peak takes no branch, which nothing could foresee."""
    best, is_before, place = _peak(x, rows, cols, pitch), 1, 0
    for row in range(rows):
        for col in range(cols):
            cell = x[row * pitch + col]
            is_before &= (cell != best) & (cell == cell)
            place += is_before * (1 if col + 1 < cols else pitch - col)
    if not is_before:
        dx[place] += dy[0]


@native
def _average(x: Array, dx: Array, y: Array, rows: int, cols: int, pitch: int, taps: Real) -> None:
    total = 0.0
    for row in range(rows):
        for at in range(row * pitch, row * pitch + cols):
            total += x[at]
    y[0] = total / taps


@native
def _spread(x: Array, dx: Array, dy: Array, rows: int, cols: int, pitch: int, taps: Real) -> None:
    portion = dy[0] / taps
    for row in range(rows):
        for at in range(row * pitch, row * pitch + cols):
            dx[at] += portion


_VISIT = _maximum


@native
def _each_window(
    part: int,
    parts: int,
    planes: int,
    height: int,
    tall: int,
    down: int,
    above: int,
    out_height: int,
    width: int,
    wide: int,
    across: int,
    beside: int,
    out_width: int,
    X: Array,
    dX: Array,
    Y: Array,
) -> None:
    first, last = share(part, parts, planes)
    taps, y = float(tall) * wide, Y + first * out_height * out_width
    for plane in range(first, last):
        start = plane * height * width
        if _BACKWARD:
            for at in range(start, start + height * width):
                dX[at] = 0
        for i in range(out_height):
            top = i * down - above
            for j in range(out_width):
                left = j * across - beside
                if _WINDOW[0]:
                    rows, cols, at = _WINDOW[0], _WINDOW[1], start + top * width + left
                else:
                    rows = min(top + tall, height) - max(top, 0)
                    cols = min(left + wide, width) - max(left, 0)
                    at = start + max(top, 0) * width + max(left, 0)
                _VISIT(X + at, dX + at, y, rows, cols, width, taps)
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
    window = spec.pool_size if is_unrolled else _WINDOW
    return _each_window.where(_VISIT=visit, _WINDOW=window, _BACKWARD=backward)


def _time(spec: PoolingSpec) -> float:
    return 0.7 * math.prod(spec.output_shape) * math.prod(spec.pool_size)


def _run(session: Session, spec: PoolingSpec, kernel: NativeFunction, *batches: Dense) -> None:
    sizes = [size for axis in spec.axes for size in (*axis[:4], axis.steps)]
    planes = math.prod(spec.input_shape[:2])
    kernel.parallel(session.threads, parts_for(_time(spec)), planes, *sizes, *batches)
