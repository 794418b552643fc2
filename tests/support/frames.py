"""Small frames for tests, written column by column."""

from dmlrt.instructions.frames.frame import CellType, Column, Frame

_TYPES = {str: CellType.STRING, bool: CellType.BOOLEAN, int: CellType.INT64, float: CellType.FP64}


def column(cells):
    """Its type is that of the first cell that is not None."""
    first = next((cell for cell in cells if cell is not None), "")
    return Column.of_cells(cells, _TYPES[type(first)])


def frame_of(**columns):
    return Frame(map(column, columns.values()), columns)


def cells(frame):
    return [each.cells() for each in frame.columns]
