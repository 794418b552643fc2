"""Convolution and its gradients, with an image in each lane of a vector.

A few images at a time are interleaved in a work area, padding included. There, the cell under any
tap of any window is at the sum of two offsets, whatever the stride and the dilation. So no patch
is copied, and no lane is lost to a narrow image.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from ...gpu.images.specs import ConvolutionSpec
from ..images.layout import as_matrix, flat, new_batch
from ..native.functions import NativeFunction, native, parts_for, share
from ..native.language import (
    Array,
    Constant,
    Constants,
    fma,
    gather,
    iota,
    lanes_of,
    load,
    rolled,
    scratch,
    store,
    sum_of,
    unrolled,
    where,
)
from ..session import Session
from ..values import Dense
from .tiles import aligned, lanes, round_up, zeros_like

#: Rows and vectors of the tiles that fit in sixteen registers.
_TILES = ((4, 3), (6, 2), (1, 6))
_TILE = _TILES[0]
_BACKWARD = False
_MOST_WORK_BYTES = 2**23
_MOST_CELLS_OF_SUMS = 2**22
_NANOSECONDS_OF_TERM = 0.05


class _Layout(NamedTuple):
    """One group of an image in the work area. Places are counted in cells."""

    #: Of each cell of the input and of the output, in the order of the script's matrices.
    inputs: Dense
    outputs: Dense
    #: An input is at a tap plus a window, and an output at a filter plus a pixel.
    taps: Dense
    windows: Dense
    filters: Dense
    pixels: Dense
    size: int


@native
def _interleave(
    images: int, pitch: int, count: int, source: Array, places: Array, work: Array
) -> None:
    lane = iota(lanes_of(work))
    starts = min(lane, images - 1) * pitch
    for at in rolled(count):
        store(work, places[at], where(lane < images, gather(source + at, starts), 0.0))


@native
def _separate(
    images: int, pitch: int, count: int, work: Array, places: Array, target: Array
) -> None:
    for at in rolled(count):
        cells = work + places[at]
        # Lanes without an image go first, to a place that a real one then overwrites.
        for lane in unrolled(lanes_of(work) - 1, -1, -1):
            target[min(lane, images - 1) * pitch + at] = cells[lane]


@native
def _clear(count: int, cells: Array) -> None:
    for at in range(count):
        cells[at] = 0


@native
def _weigh(
    tile: Constants,
    adds: Constant,
    rows: int,
    cols: int,
    depth: int,
    W: Array,
    w_row: int,
    w_step: int,
    work: Array,
    steps: Array,
    sources: Array,
    targets: Array,
    target_cols: Array,
) -> None:
    """Weights times the vectors at `steps[k] + sources[j]`, to `targets[i] + target_cols[j]`."""
    width = lanes_of(work)
    sums, right = scratch(tile[0] * tile[1], zeros_like(W)), scratch(tile[1], zeros_like(W))
    offsets = scratch(tile[1], 0)
    for left in rolled(0, cols, tile[1]):
        for j in unrolled(tile[1]):
            offsets[j] = sources[min(left + j, cols - 1)]
        for top in rolled(0, rows, tile[0]):
            for i in unrolled(tile[0] * tile[1]):
                sums[i] = zeros_like(W)
            for k in rolled(depth):
                for j in unrolled(tile[1]):
                    right[j] = load(work + offsets[j], steps[k], width)
                for i in unrolled(tile[0]):
                    weight = W[min(top + i, rows - 1) * w_row + k * w_step]
                    for j in unrolled(tile[1]):
                        sums[i * tile[1] + j] = fma(weight, right[j], sums[i * tile[1] + j])
            for i in unrolled(tile[0]):
                for j in unrolled(tile[1]):
                    if top + i < rows and left + j < cols:
                        at, total = targets[top + i] + target_cols[left + j], sums[i * tile[1] + j]
                        store(work, at, total + load(work, at, width) if adds else total)


@native
def _convolve(
    part: int,
    parts: int,
    seat: int,
    images: int,
    groups: int,
    ins: int,
    tap_count: int,
    filter_count: int,
    pixel_count: int,
    inputs: Array,
    outputs: Array,
    taps: Array,
    windows: Array,
    filters: Array,
    pixels: Array,
    size: int,
    areas: Array,
    W: Array,
    X: Array,
    Y: Array,
) -> None:
    """From X to Y, or from the gradient of Y to that of X."""
    width, outs, work = lanes_of(W), filter_count * pixel_count, areas + seat * size
    first, last = share(part, parts, (images + width - 1) // width * groups)
    for item in range(first, last):
        image, group = item // groups * width, item % groups
        x, y = X + (image * groups + group) * ins, Y + (image * groups + group) * outs
        w, count = W + group * filter_count * tap_count, images - image
        if _BACKWARD or item == first:
            _clear(outputs[0], work)
        if _BACKWARD:
            _interleave(count, groups * outs, outs, y, outputs, work)
            _weigh(_TILE, True, tap_count, pixel_count, filter_count, w, 1, tap_count,
                   work, filters, pixels, taps, windows)  # fmt: skip
            _separate(count, groups * ins, ins, work, inputs, x)
        else:
            _interleave(count, groups * ins, ins, x, inputs, work)
            _weigh(_TILE, False, filter_count, pixel_count, tap_count, w, tap_count, 1,
                   work, taps, windows, filters, pixels)  # fmt: skip
            _separate(count, groups * outs, outs, work, outputs, y)


@native
def _add_correlations(
    tile: Constants,
    tap_count: int,
    filter_count: int,
    pixel_count: int,
    taps: Array,
    windows: Array,
    filters: Array,
    pixels: Array,
    work: Array,
    dW: Array,
) -> None:
    width = lanes_of(work)
    sums, right = scratch(tile[0] * tile[1], zeros_like(dW)), scratch(tile[1], zeros_like(dW))
    rows, cols = scratch(tile[0], 0), scratch(tile[1], 0)
    for top in rolled(0, filter_count, tile[0]):
        for i in unrolled(tile[0]):
            rows[i] = filters[min(top + i, filter_count - 1)]
        for left in rolled(0, tap_count, tile[1]):
            for j in unrolled(tile[1]):
                cols[j] = taps[min(left + j, tap_count - 1)]
            for i in unrolled(tile[0] * tile[1]):
                sums[i] = zeros_like(dW)
            for p in rolled(pixel_count):
                for j in unrolled(tile[1]):
                    right[j] = load(work + windows[p], cols[j], width)
                for i in unrolled(tile[0]):
                    gradient = load(work + pixels[p], rows[i], width)
                    for j in unrolled(tile[1]):
                        sums[i * tile[1] + j] = fma(gradient, right[j], sums[i * tile[1] + j])
            for i in unrolled(tile[0]):
                for j in unrolled(tile[1]):
                    if top + i < filter_count and left + j < tap_count:
                        dW[(top + i) * tap_count + left + j] += sum_of(sums[i * tile[1] + j])


@native
def _correlate(
    part: int,
    parts: int,
    seat: int,
    images: int,
    groups: int,
    ins: int,
    tap_count: int,
    filter_count: int,
    pixel_count: int,
    inputs: Array,
    outputs: Array,
    taps: Array,
    windows: Array,
    filters: Array,
    pixels: Array,
    size: int,
    areas: Array,
    sums: Array,
    X: Array,
    dY: Array,
) -> None:
    width, outs, work = lanes_of(X), filter_count * pixel_count, areas + seat * size
    first, last = share(part, parts, (images + width - 1) // width)
    weights = filter_count * tap_count
    _clear(outputs[0], work)
    _clear(groups * weights, sums + part * groups * weights)
    for item in range(first * groups, last * groups):
        image, group = item // groups * width, item % groups
        plane, count = image * groups + group, images - image
        _interleave(count, groups * ins, ins, X + plane * ins, inputs, work)
        _interleave(count, groups * outs, outs, dY + plane * outs, outputs, work)
        _add_correlations(_TILE, tap_count, filter_count, pixel_count, taps, windows, filters,
                          pixels, work, sums + (part * groups + group) * weights)  # fmt: skip


def forward(session: Session, spec: ConvolutionSpec, X: Dense, W: Dense) -> Dense | None:
    kernel = _convolve.where(_TILE=_best_tile(spec.filter_shape[0] // spec.groups))
    if not (parts := _parts(session, spec, kernel, spec.groups)):
        return None
    Y = new_batch(spec.output_shape, session.dtype)
    _run(session, spec, kernel, parts, W, X, Y)
    return as_matrix(Y)


def backward_data(session: Session, spec: ConvolutionSpec, W: Dense, dY: Dense) -> Dense | None:
    kernel = _convolve.where(_TILE=_best_tile(W.shape[1]), _BACKWARD=True)
    if not (parts := _parts(session, spec, kernel, spec.groups)):
        return None
    dX = new_batch(spec.input_shape, session.dtype)
    _run(session, spec, kernel, parts, W, dX, dY)
    return as_matrix(dX)


def backward_filter(session: Session, spec: ConvolutionSpec, X: Dense, dY: Dense) -> Dense | None:
    kernel = _correlate.where(_TILE=_best_tile(spec.filter_shape[0] // spec.groups))
    rows, cols = flat(spec.filter_shape)
    if not (parts := _parts(session, spec, kernel, 1)):
        return None
    parts = max(1, min(parts, _MOST_CELLS_OF_SUMS // (rows * cols)))
    sums = new_batch((parts * rows, cols), session.dtype).reshape(parts, rows, cols)
    _run(session, spec, kernel, parts, sums, X, dY)
    return sums.sum(axis=0)


def _best_tile(rows: int) -> tuple[int, int]:
    return _TILES[-1] if rows <= 2 else min(_TILES[:-1], key=lambda tile: round_up(rows, tile[0]))


def _parts(session: Session, spec: ConvolutionSpec, kernel: NativeFunction, each: int) -> int:
    """How many parts to make, up to `each` of every vector of images. With 0, it does not pay."""
    (down, across), width, images = spec.axes, lanes(session.dtype), spec.input_shape[0]
    filters, taps = flat(spec.filter_shape)
    pixels = down.steps * across.steps
    cells = spec.filter_shape[1] * down.padded * across.padded + filters // spec.groups * pixels
    if images < width or cells * width * session.dtype.itemsize > _MOST_WORK_BYTES:
        return 0
    time = images * filters * pixels * (taps * _NANOSECONDS_OF_TERM + 1)
    pays = session.native.pays(kernel, 2 * time)
    return min(parts_for(time), -(-images // width) * each) if pays else 0


def _run(
    session: Session, spec: ConvolutionSpec, kernel: NativeFunction, parts: int, *matrices: Dense
) -> None:
    layout, threads = _layout(spec, lanes(session.dtype)), min(session.threads, parts)
    counts = map(len, (layout.inputs, layout.taps, layout.filters, layout.pixels))
    areas = aligned(threads * layout.size, session.dtype)
    operands = *counts, *layout, areas, *map(np.ascontiguousarray, matrices)
    kernel.parallel(threads, parts, spec.input_shape[0], spec.groups, *operands)


@functools.lru_cache(maxsize=32)
def _layout(spec: ConvolutionSpec, width: int) -> _Layout:
    def places(start: int, *axes: tuple[int, int]) -> Dense:
        steps = (np.arange(count) * stride for count, stride in axes)
        return ((start + functools.reduce(np.add.outer, steps)) * width).astype(np.int32).ravel()

    (down, across), count = spec.axes, spec.filter_shape[0] // spec.groups
    # Odd pitches spread a tile's cells over the sets of the cache.
    row, pitch = across.padded, count | 1
    channels = spec.filter_shape[1], down.padded * row | 1
    end, pixels = channels[0] * channels[1], (down.steps * across.steps, pitch)
    corner = down.padding * row + across.padding
    taps = places(0, channels, (down.taps, down.dilation * row), (across.taps, across.dilation))
    return _Layout(
        inputs=places(corner, channels, (down.size, row), (across.size, 1)),
        outputs=places(end, (count, 1), pixels),
        taps=taps.reshape(channels[0], -1)[:, ::-1].flatten() if spec.flip else taps,
        windows=places(0, (down.steps, down.stride * row), (across.steps, across.stride)),
        filters=places(end, (count, 1)),
        pixels=places(0, pixels),
        size=(end + pixels[0] * pitch) * width,
    )
