"""Large matrices that the workers make for themselves."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....instructions.allocation import fills_sparse
from ....instructions.builtins import random
from ....instructions.builtins.construction import counts_exactly, sequence_steps
from ....instructions.random.blocks import BLOCK, block_grid
from ....instructions.registry import Builtin
from ....instructions.session import NO_SEED, Session
from ....instructions.sparsity import settle, worth_sparse
from ....instructions.values import Dense, Matrix
from ..blocks import run_builtin
from ..work import Each, Work
from . import rule


@rule("matrix(double", makes=True)
def fill(work: Work, record: Builtin, value: float, rows: int, cols: int, byrow: bool) -> Matrix:
    nbytes = 4 * rows if fills_sparse(value, (rows, cols)) else work.dense_bytes(rows, cols)
    if not work.transfers.is_large(rows, nbytes):
        return NotImplemented
    layout = work.transfers.layout_for(rows, work.dense_bytes(rows, cols) if value else nbytes)
    arguments = record.declaration, value, Each(layout.heights), cols, byrow
    return work.matrix(layout, cols, work.each(run_builtin, layout, *arguments))


@rule("seq(", makes=True)
def sequence(work: Work, record: Builtin, start: float, to: float, step: float | None) -> Matrix:
    rows, step = sequence_steps(start, to, step)
    nbytes = work.dense_bytes(rows, 1)
    # Any other sequence adds its step again and again, and each value needs the one before.
    if not work.transfers.is_large(rows, nbytes) or not counts_exactly(start, to, step):
        return NotImplemented
    layout = work.transfers.layout_for(rows, nbytes)
    return work.matrix(layout, 1, work.each(_counted, layout, Each(layout.spans), start, step))


def _counted(session: Session, span: tuple[int, int], start: float, step: float) -> Dense:
    return (start + step * np.arange(*span, dtype=np.float64)).astype(session.dtype)[:, None]


@rule("rand(", makes=True)
def draw(work: Work, record: Builtin, rows: int, cols: int, *arguments: Any) -> Matrix:
    low, high, sparsity, pdf, mean, seed = arguments
    nbytes = work.dense_bytes(rows, cols)
    if worth_sparse(rows, cols, sparsity * rows * cols):
        nbytes = 4 * rows + 12 * sparsity * rows * cols
    if not 0 < sparsity <= 1 or not work.transfers.is_large(rows, nbytes):
        return NotImplemented
    block_grid((rows, cols))
    stream = random.value_stream(pdf, low, high, mean, seeded=seed != NO_SEED)
    if (value := random.constant_value(stream, sparsity)) is not None:
        return work.session.call("matrix", value, rows, cols)
    seed = work.session.next_seed() if seed == NO_SEED else seed
    layout = work.transfers.layout_for(rows, nbytes)
    made = work.each(_drawn, layout, Each(layout.spans), (rows, cols), stream, sparsity, seed)
    return work.matrix(layout, cols, made)


def _drawn(session: Session, span: tuple[int, int], shape: tuple[int, int], *how: Any) -> Matrix:
    """Only whole bands of the generator's blocks can be drawn."""
    top, bottom = span
    first, last = top - top % BLOCK, min(shape[0], bottom + -bottom % BLOCK)
    X = random.drawn_rows(session, first, (last - first, shape[1]), *how)
    return X if (first, last) == (top, bottom) else settle(X[top - first : bottom - first].copy())
