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
from ...gpu.sizes import pieces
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
    registers,
    rolled,
    scratch,
    store,
    sum_of,
    unrolled,
    where,
)
from ..session import Session
from ..values import Dense
from .tiles import View, aligned, lanes, round_up

#: Rows and vectors of the tiles that fit in sixteen registers.
_TILES = ((4, 3), (6, 2), (1, 6))
_TILE = _TILES[0]
_BACKWARD = False
_MOST_WORK_BYTES = 2**23
_MOST_CELLS_OF_SUMS = 2**22
_NANOSECONDS_OF_TERM = 0.05


class _Batch(NamedTuple):
    """Where one group of a vector of images lies in a work area of `size` cells."""

    images: int
    groups: int
    size: int
    #: The cells of a group of an input image.
    ins: int
    #: The place of each cell of the input and of the output, in the order of the script's matrices.
    inputs: Array
    outputs: Array


class _Grid(NamedTuple):
    """A matrix of vectors in a work area, with the vector (i, j) at `rows[i] + cols[j]`.

    The patches have a row for each tap, and the results for each filter. A column is a window.
    """

    height: int
    width: int
    rows: Array
    cols: Array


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
    tile: Constants, adds: Constant, W: View, work: Array, source: _Grid, target: _Grid
) -> None:
    """Set the target to W times the source, or add that to it."""
    rows, cols, width = target.height, source.width, lanes_of(work)
    right, offsets = registers(tile[1], work), scratch(tile[1], 0)
    for left in rolled(0, cols, tile[1]):
        for j in unrolled(tile[1]):
            offsets[j] = source.cols[min(left + j, cols - 1)]
        for top in rolled(0, rows, tile[0]):
            sums = registers(tile[0] * tile[1], work)
            for k in rolled(source.height):
                for j in unrolled(tile[1]):
                    right[j] = load(work + offsets[j], source.rows[k], width)
                for i in unrolled(tile[0]):
                    weight = W.cells[min(top + i, rows - 1) * W.down + k * W.across]
                    for j in unrolled(tile[1]):
                        sums[i * tile[1] + j] = fma(weight, right[j], sums[i * tile[1] + j])
            for i in unrolled(tile[0]):
                for j in unrolled(tile[1]):
                    if top + i < rows and left + j < cols:
                        at = target.rows[top + i] + target.cols[left + j]
                        total = sums[i * tile[1] + j]
                        store(work, at, total + load(work, at, width) if adds else total)


@native
def _convolve(
    part: int, parts: int, seat: int, batch: _Batch, patches: _Grid, results: _Grid,
    areas: Array, W: Array, X: Array, Y: Array,
) -> None:  # fmt: skip
    """From X to Y, or from the gradient of Y to that of X."""
    width, work, groups = lanes_of(W), areas + seat * batch.size, batch.groups
    ins, outs, taps = batch.ins, results.height * results.width, patches.height
    first, last = share(part, parts, (batch.images + width - 1) // width * groups)
    for item in range(first, last):
        image, group = item // groups * width, item % groups
        x, y = X + (image * groups + group) * ins, Y + (image * groups + group) * outs
        w, count = W + group * results.height * taps, batch.images - image
        if _BACKWARD or item == first:
            _clear(batch.outputs[0], work)
        if _BACKWARD:
            _interleave(count, groups * outs, outs, y, batch.outputs, work)
            _weigh(_TILE, True, View(w, 1, taps), work, results, patches)
            _separate(count, groups * ins, ins, work, batch.inputs, x)
        else:
            _interleave(count, groups * ins, ins, x, batch.inputs, work)
            _weigh(_TILE, False, View(w, taps, 1), work, patches, results)
            _separate(count, groups * outs, outs, work, batch.outputs, y)


@native
def _add_correlations(
    tile: Constants, work: Array, patches: _Grid, results: _Grid, dW: Array
) -> None:
    filters, taps, width = results.height, patches.height, lanes_of(work)
    right, rows, cols = registers(tile[1], work), scratch(tile[0], 0), scratch(tile[1], 0)
    for top in rolled(0, filters, tile[0]):
        for i in unrolled(tile[0]):
            rows[i] = results.rows[min(top + i, filters - 1)]
        for left in rolled(0, taps, tile[1]):
            for j in unrolled(tile[1]):
                cols[j] = patches.rows[min(left + j, taps - 1)]
            sums = registers(tile[0] * tile[1], work)
            for window in rolled(patches.width):
                for j in unrolled(tile[1]):
                    right[j] = load(work + patches.cols[window], cols[j], width)
                for i in unrolled(tile[0]):
                    gradient = load(work + results.cols[window], rows[i], width)
                    for j in unrolled(tile[1]):
                        sums[i * tile[1] + j] = fma(gradient, right[j], sums[i * tile[1] + j])
            for i in unrolled(tile[0]):
                for j in unrolled(tile[1]):
                    if top + i < filters and left + j < taps:
                        dW[(top + i) * taps + left + j] += sum_of(sums[i * tile[1] + j])


@native
def _correlate(
    part: int, parts: int, seat: int, batch: _Batch, patches: _Grid, results: _Grid,
    areas: Array, sums: Array, X: Array, dY: Array,
) -> None:  # fmt: skip
    """From X and the gradient of Y to each part's share of the gradient of the filters."""
    width, work, groups = lanes_of(X), areas + seat * batch.size, batch.groups
    ins, outs, weights = batch.ins, results.height * results.width, results.height * patches.height
    first, last = share(part, parts, (batch.images + width - 1) // width)
    _clear(batch.outputs[0], work)
    _clear(groups * weights, sums + part * groups * weights)
    for item in range(first * groups, last * groups):
        image, group = item // groups * width, item % groups
        plane, count = image * groups + group, batch.images - image
        _interleave(count, groups * ins, ins, X + plane * ins, batch.inputs, work)
        _interleave(count, groups * outs, outs, dY + plane * outs, batch.outputs, work)
        _add_correlations(_TILE, work, patches, results, sums + (part * groups + group) * weights)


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
    return min(parts_for(time), pieces(images, width) * each) if pays else 0


def _run(
    session: Session, spec: ConvolutionSpec, kernel: NativeFunction, parts: int, *matrices: Dense
) -> None:
    batch, patches, results = _layout(spec, lanes(session.dtype))
    threads = min(session.threads, parts)
    arrays = aligned(threads * batch.size, session.dtype), *map(np.ascontiguousarray, matrices)
    kernel.parallel(threads, parts, *batch, *patches, *results, *arrays)


@functools.lru_cache(maxsize=32)
def _layout(spec: ConvolutionSpec, width: int) -> tuple[_Batch, _Grid, _Grid]:
    """The padded input comes first in a work area, and then the output."""

    def places(start: int, *axes: tuple[int, int]) -> Dense:
        steps = (np.arange(count) * stride for count, stride in axes)
        return ((start + functools.reduce(np.add.outer, steps)) * width).astype(np.int32).ravel()

    (down, across), filters = spec.axes, spec.filter_shape[0] // spec.groups
    # Odd pitches spread a tile's cells over the sets of the cache.
    row, pitch = across.padded, filters | 1
    channels = spec.filter_shape[1], down.padded * row | 1
    end, pixels = channels[0] * channels[1], (down.steps * across.steps, pitch)
    corner, size = down.padding * row + across.padding, (end + pixels[0] * pitch) * width
    inputs = places(corner, channels, (down.size, row), (across.size, 1))
    outputs = places(end, (filters, 1), pixels)
    taps = places(0, channels, (down.taps, down.dilation * row), (across.taps, across.dilation))
    taps = taps.reshape(channels[0], -1)[:, ::-1].flatten() if spec.flip else taps
    windows = places(0, (down.steps, down.stride * row), (across.steps, across.stride))
    return (
        _Batch(spec.input_shape[0], spec.groups, size, len(inputs), inputs, outputs),
        _Grid(len(taps), len(windows), taps, windows),
        _Grid(filters, len(windows), places(end, (filters, 1)), places(0, pixels)),
    )
