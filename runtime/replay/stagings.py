"""Builtins that a trace splits: the host's share goes to its early part, and the rest to a step.

Each takes the recorder and the builtin's arguments. It gives the results, or `NotImplemented`
for the host to take the whole call.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...gpu import parts
from ...gpu.array import DeviceArray
from ...gpu.errors import NotCapturable
from ...gpu.scalars import DeviceScalar, number_in
from ...instructions.allocation import fills_sparse
from ...instructions.builtins import casts, construction, indexing, random, tables
from ...instructions.gpu.construction import draws_on_device, table_needs_order, table_terms
from ...instructions.registry import Builtin
from ...instructions.selection import select
from ...instructions.session import NO_SEED
from ...lang.errors import DMLError, Fault
from .recording import Recorder
from .symbols import Symbol, Traced, is_early, value_of
from .traces import Blame

# An instruction would make a larger table sparse.
_MOST_CELLS_OF_A_TABLE = 2**24


def dense_operand(recorder: Recorder, matrix: Traced) -> Traced:
    """A matrix or a number as a step's operand."""
    operand = recorder.on_device(matrix)
    if hasattr(operand, "shape") and type(operand.value) is not DeviceArray:
        raise NotCapturable("it takes a matrix that is not dense")
    return operand


def check_cells(
    recorder: Recorder,
    on_host: Callable[[Any], object],
    end: float,
    *matrices: Traced,
    whole: bool = False,
) -> None:
    """Check the first matrix on the device. `on_host` raises for a matrix of one wrong cell."""
    gpu, number = recorder.gpu, recorder.check(partial(_complaint, recorder.blame(), on_host))

    def work(session: Any, operands: list[Any]) -> tuple[()]:
        report, cells, *others = operands
        parts.check(gpu, report, number, _cells(recorder, cells), end, others, whole)
        return ()

    recorder.launch(work, [recorder.report, *matrices])


def _complaint(blame: Blame, on_host: Callable[[Any], object], value: float) -> DMLError:
    try:
        on_host(np.array([[value]]))
    except Fault as fault:
        return blame(fault)
    raise AssertionError(f"the host takes the index {value}, which the GPU refuses")


def _cells(recorder: Recorder, operand: Any) -> DeviceArray:
    if type(operand) is DeviceArray:
        return operand
    if type(operand) is DeviceScalar:
        return operand.cell
    return recorder.gpu.upload([operand], np.float64)


def _span(recorder: Recorder, index: Traced, size: int, axis: str) -> tuple[Traced, int]:
    """The first position of a range or of one number, from 0, and how many there are."""
    if hasattr(index, "shape") or not is_early(index):
        raise NotCapturable("its place comes from the GPU")
    chosen = select(value_of(index), size, axis)
    assert isinstance(chosen, slice)
    count = chosen.stop - chosen.start
    if type(index) is not Symbol:
        return chosen.start, count
    found = recorder.compute(chosen, "{0}({1}, {2}, {3})", select, index, size, axis)
    recorder.require("{0}.stop - {0}.start == {1}", found, count)
    return recorder.on_device(recorder.compute(chosen.start, "{0}.start", found), "q"), count


def _part(recorder: Recorder, X: Traced, rows: Traced, cols: Traced) -> Any:
    X, places, shape, listed = dense_operand(recorder, X), [], [], []
    for index, size, axis in zip((rows, cols), X.shape, ("row", "column"), strict=True):
        is_listed = hasattr(index, "shape") or (
            type(value_of(index)) is float and not is_early(index)
        )
        if is_listed and X.value.size:
            place, count = dense_operand(recorder, index), math.prod(getattr(index, "shape", ()))
            check_cells(recorder, partial(select, size=size, axis=axis), size + 1, place)
        else:
            place, count = _span(recorder, index, size, axis)
        places.append(place)
        shape.append(count)
        listed.append(is_listed)

    def work(session: Any, operands: list[Any]) -> list[DeviceArray]:
        matrix, *given = operands
        down, across = (_cells(recorder, p) if v else p for p, v in zip(given, listed, strict=True))
        return [parts.take(recorder.gpu, matrix, down, across, (shape[0], shape[1]))]

    return recorder.launch(work, [X, *places])


def _assign(
    recorder: Recorder, X: Traced, value: Traced, _: bool, rows: Traced, cols: Traced
) -> Any:
    top, height = _span(recorder, rows, X.shape[0], "row")
    left, width = _span(recorder, cols, X.shape[1], "column")

    def work(session: Any, operands: list[Any]) -> list[DeviceArray]:
        target, cells, down, across = operands
        parts.put(recorder.gpu, target, (down, across), (height, width), cells)
        return [target]

    operands = dense_operand(recorder, X), dense_operand(recorder, value), top, left
    return recorder.launch(work, operands, overwrites=True)


def _fill(recorder: Recorder, data: Traced, *sizes: Traced) -> Any:
    rows, cols, _ = map(recorder.constant, sizes)
    if fills_sparse(value_of(data), (rows, cols)):
        raise NotCapturable("it makes a sparse matrix")

    def work(session: Any, operands: list[Any]) -> list[DeviceArray]:
        made = recorder.gpu.empty((rows, cols))
        parts.put(recorder.gpu, made, (0, 0), (rows, cols), operands[0])
        return [made]

    return recorder.launch(work, [recorder.on_device(data)])


def _one_by_one(recorder: Recorder, x: Traced) -> Any:
    return NotImplemented if type(value_of(x)) is str else _fill(recorder, x, 1, 1, True)


def _only_cell(recorder: Recorder, X: Traced) -> Any:
    def work(session: Any, operands: list[Any]) -> list[Any]:
        return [number_in(recorder.gpu, operands[0])]

    [cell] = recorder.launch(work, [dense_operand(recorder, X)])
    return [recorder.formula(cell.value + 0.0, "a + 0.0", [cell])]


def _rand(recorder: Recorder, *arguments: Traced) -> Any:
    *settings, seed = arguments
    settings, kernel = list(map(recorder.constant, settings)), random.rand.gpu_kernel
    if kernel is None or not draws_on_device(*settings):
        return NotImplemented
    is_given = value_of(seed) != NO_SEED
    if type(seed) is Symbol:
        recorder.require("({0} != {1}) == {2}", seed, NO_SEED, is_given)
    if not is_given:
        seed, recorder.draws_seeds = recorder.compute(0, "s.next_seed()"), True

    def work(session: Any, operands: list[Any]) -> list[DeviceArray]:
        return [kernel(recorder.gpu, session, *settings, operands[0])]

    return recorder.launch(work, [recorder.on_device(seed, "q")])


def _table(recorder: Recorder, A: Traced, B: Traced, W: Traced, *sizes: Traced) -> Any:
    gpu, (rows, cols) = recorder.gpu, map(recorder.constant, sizes[:2])
    if -1 in (rows, cols):
        raise NotCapturable("its size depends on cells")
    A, B, W = (
        dense_operand(recorder, x) if hasattr(x, "shape") else recorder.constant(x)
        for x in (A, B, W)
    )
    if rows * cols > _MOST_CELLS_OF_A_TABLE or table_needs_order(gpu, A.value, value_of(W)):
        raise NotCapturable("it has to sort")
    matrices: Sequence[Symbol] = [each for each in (A, B, W) if type(each) is Symbol]
    if not (type(B) is Symbol or 1 <= B < math.inf) or (type(W) is float and math.isnan(W)):
        return NotImplemented
    if any(each.value.transposed for each in matrices):
        raise NotCapturable("it takes a transposed matrix")
    for indices, which in ((A, "first"), (B, "second")):
        if type(indices) is Symbol:
            on_host = partial(tables.largest_index, which=which)
            check_cells(recorder, on_host, math.inf, indices, *matrices)

    def work(session: Any, operands: list[Any]) -> list[DeviceArray]:
        first, second, weights = operands
        return [table_terms(first, second, weights, (rows, cols)).dense_sum(gpu)]

    return recorder.launch(work, [A, B, W])


def _counts(recorder: Recorder, A: Traced, B: Traced, *sizes: Traced) -> Any:
    return _table(recorder, A, B, 1.0, *sizes)


STAGINGS: dict[Builtin, Callable[..., Any]] = {
    indexing.part: _part,
    indexing.assign: _assign,
    construction.fill: _fill,
    casts.one_by_one: _one_by_one,
    casts.only_cell: _only_cell,
    random.rand: _rand,
    tables.sized_table: _counts,
    tables.sized_weighted_table: _table,
}
