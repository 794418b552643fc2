"""The format `binary`: SystemDS's blocks in a SequenceFile."""

from __future__ import annotations

from typing import Any, BinaryIO

from ...frames.casts import quoted
from ...frames.frame import Frame
from ...values import Matrix, Value
from ..options import Options, schema_text
from ..pieces import Place, Readers
from ..source import Source
from . import frame, matrix
from .matrix import rows_of_band as rows_of_band
from .sequence_file import classes_of


def read(source: Source) -> Value:
    classes = classes_of(source.parts[0])
    if classes == matrix.CLASSES:
        return matrix.read(source)
    if classes == frame.CLASSES:
        return frame.read(source)
    name = quoted(classes.value.decode("latin-1"))
    raise source.fault(
        f"the file is damaged, or holds {name}: not SystemDS's matrix or frame blocks"
    )


def read_in_pieces(source: Source, readers: Readers) -> Matrix | None:
    is_matrix = classes_of(source.parts[0]) == matrix.CLASSES
    return matrix.read_in_pieces(source, readers) if is_matrix else None


def write_piece(X: Matrix, place: Place, stream: BinaryIO, options: Options) -> dict[str, Any]:
    return matrix.write(X, stream, options, place.top)


def write(value: Value, stream: BinaryIO, options: Options) -> dict[str, Any]:
    if isinstance(value, Frame):
        return {"schema": schema_text(frame.write(value, stream))}
    return matrix.write(value, stream, options)
