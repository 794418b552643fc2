"""The format `binary`: SystemDS's blocks in a SequenceFile."""

from __future__ import annotations

from typing import Any, BinaryIO

from ..frame import Frame
from ..frame_casts import quoted
from ..values import Matrix, Value
from . import binary_frame, binary_matrix
from .binary_matrix import rows_of_band as rows_of_band
from .options import Options, schema_text
from .pieces import Place, Readers
from .sequence_file import classes_of
from .source import Source


def read(source: Source) -> Value:
    classes = classes_of(source.parts[0])
    if classes == binary_matrix.CLASSES:
        return binary_matrix.read(source)
    if classes == binary_frame.CLASSES:
        return binary_frame.read(source)
    name = quoted(classes.value.decode("latin-1"))
    raise source.fault(
        f"the file is damaged, or holds {name}: not SystemDS's matrix or frame blocks"
    )


def read_in_pieces(source: Source, readers: Readers) -> Matrix | None:
    is_matrix = classes_of(source.parts[0]) == binary_matrix.CLASSES
    return binary_matrix.read_in_pieces(source, readers) if is_matrix else None


def write_piece(X: Matrix, place: Place, stream: BinaryIO, options: Options) -> dict[str, Any]:
    return binary_matrix.write(X, stream, options, place.top)


def write(value: Value, stream: BinaryIO, options: Options) -> dict[str, Any]:
    if isinstance(value, Frame):
        return {"schema": schema_text(binary_frame.write(value, stream))}
    return binary_matrix.write(value, stream, options)
