"""Calls that compute each row from the same row of their operands, and products."""

from __future__ import annotations

from typing import Any

from ....instructions.builtins.products import product_shape
from ....instructions.registry import Builtin
from ....instructions.sparsity import FEWEST_CELLS
from ....instructions.values import Matrix
from ....lang.types import Shape
from ..blocks import run_builtin
from ..matrices import Layout, Partitioned, Turned
from ..transfers import size_of
from ..work import Rows, Work, largest_partitioned
from . import CELLWISE, rule
from .aggregates import plus

_ROW_AGGREGATES = ("Sums", "Means", "Mins", "Maxs", "Prods", "Vars", "Sds")


def _shape(record: Builtin, arguments: tuple[Any, ...]) -> Shape:
    assert record.shape is not None
    return record.shape(*record.shape_arguments(arguments))


def _by_rows(work: Work, record: Builtin, layout: Layout, cols: int, *arguments: Any) -> Matrix:
    blocks = work.each(run_builtin, layout, record.declaration, *arguments)
    return work.matrix(layout, cols, blocks)


def layout_to_make(work: Work, lead: Matrix, cols: int) -> Layout:
    """That of the leading operand, unless a dense result would be too large for its blocks."""
    nbytes = work.dense_bytes(lead.shape[0], cols)
    if type(lead) is Partitioned:
        room = 2 * work.transfers.block_bytes * len(lead.blocks)
        if nbytes <= max(room, lead.nbytes):
            return lead.layout
    return work.transfers.layout_for(lead.shape[0], nbytes)


@rule("t(")
def transpose(work: Work, record: Builtin, X: Matrix) -> Matrix:
    return X.original if type(X) is Turned else Turned(X)


@rule(CELLWISE, "ppred(", "max(matrix|double X", "min(matrix|double X")
def cell_by_cell(work: Work, record: Builtin, *arguments: Any) -> Matrix:
    shape = _shape(record, arguments)
    is_tall = [getattr(X, "shape", (0,))[0] == shape[0] for X in arguments]
    lead = largest_partitioned(X for X, tall in zip(arguments, is_tall, strict=True) if tall)
    if any(
        type(X) is Turned and X.shape == shape and size_of(X) > size_of(lead) for X in arguments
    ):
        turned = [work.session.call("t", X) if hasattr(X, "shape") else X for X in arguments]
        return Turned(cell_by_cell(work, record, *turned))
    if lead is None:
        return NotImplemented
    given = [Rows(X) if tall else X for X, tall in zip(arguments, is_tall, strict=True)]
    layout = layout_to_make(work, lead, shape[1])
    if layout is not lead.layout and _top_is_sparse(work, record, shape, given):
        layout = lead.layout
    return _by_rows(work, record, layout, shape[1], *given)


def _top_is_sparse(work: Work, record: Builtin, shape: Shape, arguments: list[Any]) -> bool:
    """Whether the first rows of a cell-wise result are, which tells if the call keeps zeros."""
    rows = 1, min(shape[0], 1 + 4 * FEWEST_CELLS // shape[1])
    tops = [work.session.call("[]", X.matrix, rows) if type(X) is Rows else X for X in arguments]
    local = [work.local(X) if hasattr(X, "shape") else X for X in tops]
    return hasattr(work.session.call(record.name, *local), "nnz")


@rule(
    *(f"row{name}(" for name in (*_ROW_AGGREGATES, "IndexMin", "IndexMax", "cumsum")),
    *("softmax(", "activation(", "bias_add(", "bias_multiply("),
)
def row_by_row(work: Work, record: Builtin, X: Matrix, *others: Any) -> Matrix:
    if type(X) is Partitioned:
        return _by_rows(work, record, X.layout, _shape(record, (X, *others))[1], Rows(X), *others)
    if type(X) is Turned and (name := record.name.removeprefix("row")) in _ROW_AGGREGATES:
        return work.session.call("t", work.session.call(f"col{name}", X.original))
    return NotImplemented


@rule("cbind(matrix")
def side_by_side(work: Work, record: Builtin, *parts: Matrix) -> Matrix:
    if (lead := largest_partitioned(parts)) is None:
        return NotImplemented
    return _by_rows(work, record, lead.layout, _shape(record, parts)[1], *map(Rows, parts))


@rule("%*%(", makes=True)
def product(
    work: Work, record: Builtin, A: Matrix, B: Matrix, transpose_a: bool, transpose_b: bool
) -> Matrix:
    rows, cols = product_shape(A, B, transpose_a, transpose_b)
    if type(A) is Turned:
        A, transpose_a = A.original, not transpose_a
    if type(B) is Turned:
        B, transpose_b = B.original, not transpose_b
    lead, call = largest_partitioned([A, B]), work.session.call
    if not rows * cols:
        return work.session.call("matrix", 0.0, rows, cols)
    if lead is None:
        nbytes = work.dense_bytes(rows, cols)
        grows = nbytes > size_of(A) + size_of(B) and not (hasattr(A, "nnz") or hasattr(B, "nnz"))
        if transpose_a or not grows or not work.transfers.is_large(rows, nbytes):
            return NotImplemented
        lead = A
    if lead is A and not transpose_a:
        return _rows_times(work, record, A, B, transpose_b, cols)
    if lead is B and transpose_b:
        return Turned(_rows_times(work, record, B, A, not transpose_a, rows))
    left, right = A if transpose_a else call("t", A), call("t", B) if transpose_b else B
    arguments = record.declaration, Rows(left), Rows(right), True, False
    return work.fold(plus, lead.layout, work.each(run_builtin, lead.layout, *arguments))


def _rows_times(
    work: Work, record: Builtin, A: Matrix, B: Matrix, transpose_b: bool, cols: int
) -> Partitioned:
    may_be_sparse = hasattr(A, "nnz") and hasattr(B, "nnz")
    layout = A.layout if may_be_sparse else layout_to_make(work, A, cols)
    return _by_rows(work, record, layout, cols, Rows(A), B, False, transpose_b)


@rule("@can_mask(matrix")
def cannot_mask(work: Work, record: Builtin, *operands: Any) -> bool:
    """The product and its mask then run as they are written, block by block."""
    return False
