"""Making frames, and casting them to and from matrices and scalars."""

from __future__ import annotations

import math

import numpy as np

from ...lang.errors import Fault, count_of
from ...lang.types import Kind, Scalar, Shape, size_text
from ..allocation import LONGEST_SIDE
from ..frames.assignment import SCALAR_TYPES, repeated
from ..frames.casts import cell_text, column_numbers, convert_named, narrowest_type
from ..frames.frame import CellType, Column, Frame, default_names
from ..host_memory import require_bytes, require_matrix
from ..registry import builtin
from ..session import Session
from ..shapes import Shaped, same_shape
from ..sparsity import dense
from ..spelling import scalar_text
from ..values import Dense, ListValue, Value, kind_of

# What a column costs beside its cells.
_COLUMN_BYTES = 600


def _made_shape(rows: int, cols: int) -> Shape:
    if min(rows, cols) < 0 or max(rows, cols) > LONGEST_SIDE:
        raise Fault(f"cannot make a {rows}x{cols} frame", f"a size is from 0 to {LONGEST_SIDE}")
    return rows, cols


def _require_room(rows: int, cols: int) -> None:
    require_bytes((8 * rows + _COLUMN_BYTES) * cols, f"a {rows}x{cols} frame")


def _schema_types(schema: str | tuple[Scalar, ...], cols: int) -> list[CellType]:
    names = schema.rstrip(", ").split(",") if isinstance(schema, str) else map(scalar_text, schema)
    types = [CellType.named(name) for name in names]
    if len(types) not in (1, cols):
        raise Fault(
            f"the schema has {count_of(len(types), 'type')} for {count_of(cols, 'column')}",
            "give one type for each column, or one for all",
        )
    return types * cols if len(types) == 1 else types


@builtin(
    'frame(scalar|scalars data, int rows, int cols, string|scalars schema = "STRING") -> frame',
    shape=_made_shape,
    example='frame(["a", 1, "b", 2], rows=2, cols=2, schema=["STRING", "INT64"])',
)
def frame(
    session: Session,
    data: Scalar | tuple[Scalar, ...],
    rows: int,
    cols: int,
    schema: str | tuple[Scalar, ...],
) -> Frame:
    """A frame from all its cells row by row, from one row, or from one value."""
    _require_room(rows, cols)
    values = data if isinstance(data, tuple) else (data,)
    texts = [cell_text(value, CellType.FP64) for value in values]
    if len(texts) in (1, cols):
        cells = texts * cols if len(texts) == 1 else texts
        columns = [repeated(text, CellType.STRING, rows) for text in cells]
    else:
        problem = f"frame is given {count_of(len(texts), 'value')} for {rows}x{cols} cells"
        if len(texts) < rows * cols:
            raise Fault(problem, "give one value, one row, or every cell")
        if len(texts) > rows * cols:
            session.warn(f"{problem}; the rest are left out")
        columns = [Column.of_cells(texts[col : rows * cols : cols]) for col in range(cols)]
    types = _schema_types(schema, cols)
    return Frame(map(convert_named, columns, types, default_names(cols)), rows=rows)


@builtin(
    "as.frame(matrix X, list names = none) -> frame",
    shape=same_shape,
    example='as.frame(cbind(x, g), list("size", "group"))',
)
def matrix_as_frame(X: Dense, names: ListValue | None) -> Frame:
    """A matrix as a frame. Each column gets the narrowest type that shows its numbers."""
    if names is not None:
        if len(names.items) != X.shape[1]:
            given, cols = count_of(len(names.items), "name"), count_of(X.shape[1], "column")
            raise Fault(f"as.frame is given {given} for {cols}")
        for item in names.items:
            if not kind_of(item).within(Kind.SCALAR):
                raise Fault(f"{kind_of(item).describe()} cannot be the name of a column")
    _require_room(*X.shape)
    # Each column is copied, since a script may go on to assign to the matrix in place.
    columns = (np.array(X[:, col]) for col in range(X.shape[1]))
    return Frame(
        (Column.of_numbers(narrowest_type(values), values) for values in columns),
        None if names is None else map(scalar_text, names.items),
        rows=X.shape[0],
    )


@builtin("as.frame(scalar X) -> frame", shape=lambda: (1, 1), example='as.frame("word")')
def scalar_as_frame(X: Scalar) -> Frame:
    """A frame of one cell."""
    return Frame([Column.of_cells([X], SCALAR_TYPES[type(X)])])


@builtin("as.frame(frame|list X) -> frame", example="as.frame(list(F))")
def item_as_frame(X: Frame | ListValue) -> Frame:
    """A frame as it is, or the only item of a list as a frame."""
    item: Value = X
    while isinstance(item, ListValue):
        if len(item.items) != 1:
            raise Fault(
                f"as.frame needs a list of one item, but it has {len(item.items)}",
                "choose one, as in as.frame(L[1])",
            )
        item = item.items[0]
    if isinstance(item, Frame):
        return item
    if kind_of(item).within(Kind.SCALAR):
        return scalar_as_frame.kernel(item)
    return matrix_as_frame.kernel(dense(item), None)


@builtin(
    "as.matrix(frame X) -> matrix", shape=same_shape, fresh=True, example="as.matrix(F[, 2:3])"
)
def frame_as_matrix(session: Session, X: Frame) -> Dense:
    """The cells of a frame as numbers, with NaN for a gap or a word such as NA."""
    require_matrix(*X.shape)
    made = np.empty(X.shape, order="F")
    help = "encode text with transformencode, or name the marks of gaps in read's naStrings"
    for col, column in enumerate(X.columns):
        made[:, col] = column_numbers(column, X.names[col], help, session.warn)
    return made


def _require_one_cell(X: Shaped) -> None:
    if X.shape != (1, 1):
        raise Fault(f"as.scalar needs a 1x1 frame, but is given a {size_text(X.shape)} one")


@builtin(
    "as.scalar(frame X) -> scalar",
    aliases=("castAsScalar",),
    shape=_require_one_cell,
    example="as.scalar(F[1, 1])",
)
def frame_as_scalar(X: Frame) -> Scalar:
    """The only cell of a frame. A gap is `"null"` among text and NaN among numbers."""
    cell = X.cell(0, 0)
    if cell is None:
        return "null" if X.types[0].dtype is None else math.nan
    return cell


@builtin("@widened(scalar X) -> scalar", gradient="dX = g")
def widened(X: Scalar) -> Scalar:
    """The result of arithmetic on a cell of a frame: an int as a double, and all else as it is."""
    return float(X) if type(X) is int else X
