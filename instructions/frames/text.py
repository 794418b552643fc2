"""A frame as `toString` and `print` show it."""

from __future__ import annotations

from ..java.formats import fixed_text
from ..spelling import scalar_text
from .casts import float_text
from .frame import Cell, CellType, Frame


def frame_text(frame: Frame, rows: int, cols: int, decimal: int, sep: str, linesep: str) -> str:
    """Three lines for the size, the names and the types, then the first `rows` and `cols`.

    A negative limit is none.
    """
    height, width = frame.shape
    shown = frame.part(
        range(height if rows < 0 else min(rows, height)),
        range(width if cols < 0 else min(cols, width)),
    )
    texts = [
        [_shown(cell, column.type, decimal) for cell in column.cells()] for column in shown.columns
    ]
    lines = [
        f"# FRAME: nrow = {height}, ncol = {width}",
        f"#{sep}{sep.join(shown.names)}",
        f"#{sep}{sep.join(shown.types)}",
        *map(sep.join, zip(*texts, strict=True)),
    ]
    return linesep.join(lines) + linesep


def _shown(cell: Cell, type: CellType, decimal: int) -> str:
    if cell is None:
        return "null"
    if isinstance(cell, float) and type is CellType.FP64:
        return fixed_text(cell, decimal)
    return float_text(cell) if isinstance(cell, float) and abs(cell) < 1e38 else scalar_text(cell)
