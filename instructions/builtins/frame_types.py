"""The types of a frame's columns: asking, detecting and enforcing them."""

from __future__ import annotations

import numpy as np

from ...lang.types import Shape
from ..frames.casts import convert, convert_named
from ..frames.frame import CellType, Column, Frame
from ..registry import builtin
from ..session import Session
from ..shapes import Shaped, beside_row, one_per_column
from ..values import Dense


def _with_schema(X: Shaped, schema: Shaped) -> Shape:
    return beside_row(X, schema, "the schema")


def _types(schema: Frame) -> list[CellType]:
    return [CellType.named(str(schema.cell(0, col) or "")) for col in range(schema.shape[1])]


@builtin("typeof(frame X) -> frame", shape=one_per_column, example="typeof(F)")
def column_types(X: Frame) -> Frame:
    """The types of the columns, as one row."""
    return Frame.of_row(type.value for type in X.types)


@builtin("detectSchema(frame X) -> frame", shape=one_per_column, example="detectSchema(F)")
def detect_schema(X: Frame) -> Frame:
    """The narrowest type for each column, as one row. `·n` marks a typed column with gaps."""
    from ..frames.schema import detected_type

    return Frame.of_row(map(detected_type, X.columns))


@builtin(
    "applySchema(frame X, frame schema) -> frame",
    shape=_with_schema,
    example="applySchema(F, detectSchema(F))",
)
def apply_schema(session: Session, X: Frame, schema: Frame) -> Frame:
    """A frame with its columns converted to a row of types."""
    help = "dropInvalidType turns such cells into gaps"
    parts = zip(X.columns, _types(schema), X.names, strict=True)
    return X.with_columns(convert_named(*part, help, session.warn) for part in parts)


@builtin(
    "dropInvalidType(frame X, frame schema) -> frame",
    shape=_with_schema,
    example='dropInvalidType(F, frame("INT64", rows=1, cols=3))',
)
def drop_invalid_type(session: Session, X: Frame, schema: Frame) -> Frame:
    """A frame with a gap for each cell that is not of its column's type in `schema`.

    As in SystemDS, a whole number other than 0 and 1 is not of type FP32 or FP64.
    """
    from ..frames.schema import looks_like

    def valid(column: Column, type: CellType, name: str) -> Column:
        if type is CellType.STRING:
            return column
        dropped = ~looks_like(column, type)
        if type.dtype is np.float64:
            whole = looks_like(column, CellType.INT64) & ~looks_like(column, CellType.BOOLEAN)
            if whole.any():
                session.warn(
                    f"dropInvalidType drops the whole numbers in the {type} column '{name}'"
                )
            dropped |= whole
        return column.without(dropped)

    return X.with_columns(map(valid, X.columns, _types(schema), X.names))


@builtin(
    "dropInvalidLength(frame X, matrix lengths) -> frame",
    shape=lambda X, lengths: beside_row(X, lengths, "lengths"),
    example="dropInvalidLength(F, matrix(1, rows=1, cols=3))",
)
def drop_invalid_length(X: Frame, lengths: Dense) -> Frame:
    """A frame with a gap for each cell that is longer than its column's limit. -1 is no limit."""

    def within(column: Column, limit: float) -> Column:
        if limit == -1:
            return column
        codes, words = convert(column, CellType.STRING).coded()
        return column.without(np.append(np.strings.str_len(words) > limit, False)[codes])

    return X.with_columns(map(within, X.columns, lengths[0]))


@builtin(
    "valueSwap(frame X, frame schema) -> frame",
    shape=_with_schema,
    example="valueSwap(F, detectSchema(F))",
)
def value_swap(X: Frame, schema: Frame) -> Frame:
    """A frame in which two cells of a row change places, if that puts both under their types."""
    from ..frames.schema import swap_misplaced

    return swap_misplaced(X, _types(schema))
