"""Putting cells into a frame.

A cell takes the type of its column. A number that does not fit widens the column instead.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ...lang.types import Scalar
from ..spelling import scalar_text
from .casts import BadCell, common_type, convert, convert_cell, narrowest_type
from .frame import FEW_ROWS, Cell, CellType, Column, Frame, Rows, indexer

SCALAR_TYPES = {
    str: CellType.STRING,
    bool: CellType.BOOLEAN,
    int: CellType.INT64,
    float: CellType.FP64,
}


def assign_scalar(frame: Frame, rows: Rows, cols: Sequence[int], value: Scalar) -> Frame:
    # Among text a boolean is spelt as DML spells it, not as Java does.
    cells = [scalar_text(value) if frame.types[col] is CellType.STRING else value for col in cols]
    types = [SCALAR_TYPES[type(cell)] for cell in cells]
    if made := _assign_few(frame, rows, cols, lambda _, across: cells[across], types):
        return made
    patches = [repeated(cell, type, len(rows)) for cell, type in zip(cells, types, strict=True)]
    return _assign_columns(frame, rows, cols, patches)


def assign_frame(frame: Frame, rows: Rows, cols: Sequence[int], value: Frame) -> Frame:
    made = _assign_few(frame, rows, cols, value.cell, value.types)
    return made or _assign_columns(frame, rows, cols, value.columns)


def repeated(cell: Cell, type: CellType, rows: int) -> Column:
    return Column.of_cells([cell], type).take(np.zeros(rows, np.int32))


def patched(column: Column, rows: Rows, patch: Column, name: str) -> Column:
    try:
        patch = convert(patch, column.type)
    except BadCell as bad:
        if patch.words is not None or column.words is not None:
            bad.row = int(rows[bad.row])
            raise bad.in_column(name) from None
        needed = narrowest_type(patch.values[~np.isnan(patch.values)])
        wider = CellType.FP64 if needed is CellType.FP32 else common_type(column.type, needed)
        column, patch = convert(column, wider), convert(patch, wider)
    if isinstance(rows, range) and len(rows) == len(column):
        return patch
    return column.patched(indexer(rows), patch)


def _assign_few(
    frame: Frame,
    rows: Rows,
    cols: Sequence[int],
    cell_at: Callable[[int, int], Cell],
    types: Sequence[CellType],
) -> Frame | None:
    """Without copying a column; None if there are many rows, or a cell does not fit as it is."""
    if len(rows) > FEW_ROWS:
        return None
    try:
        cells = {
            (int(row), col): convert_cell(cell_at(down, across), types[across], frame.types[col])
            for down, row in enumerate(rows)
            for across, col in enumerate(cols)
        }
    except BadCell:
        return None
    return frame.with_cells(cells)


def _assign_columns(
    frame: Frame, rows: Rows, cols: Sequence[int], patches: Sequence[Column]
) -> Frame:
    columns = list(frame.columns)
    for col, patch in zip(cols, patches, strict=True):
        columns[col] = patched(columns[col], rows, patch, frame.names[col])
    return frame.with_columns(columns)
