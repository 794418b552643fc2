"""The format `npy`: one NumPy array. Arrays of objects are refused, so nothing is unpickled."""

from __future__ import annotations

import io
import math
import tokenize
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy_format

from ..allocation import LONGEST_SIDE
from ..values import Dense, Matrix, Value
from .options import Options
from .pieces import Place, Readers
from .source import Source
from .tensors import array_of, read_array, tell_if_flattened, value_of

_HEADER_READERS = {1: npy_format.read_array_header_1_0, 2: npy_format.read_array_header_2_0}


def read(source: Source) -> Value:
    with source.only_part.open() as stream:
        size = stream.seek(0, io.SEEK_END)
        stream.seek(0)
        array = load(source, stream, size)
    return value_of(source, array)


def load(source: Source, stream: BinaryIO, size: int) -> Dense:
    """The array that is all `size` bytes of a stream. Its header is checked against that first."""
    shape, by_columns, dtype = _header(source, stream)
    if dtype.hasobject:
        raise source.fault("the array holds pickled Python objects, which are never loaded")
    if dtype.kind not in "biufSU" or not dtype.itemsize:
        raise source.fault(f"an array of type {dtype} cannot be a matrix")
    cells = read_array(source, stream, dtype, shape, size)
    if stream.read(1):
        raise source.fault("the file is damaged, or holds several arrays: bytes follow the first")
    try:
        return cells.reshape(shape, order="F" if by_columns else "C")
    except (ValueError, TypeError) as error:
        raise source.fault(f"the shape {shape} is impossible: {error}") from None


def _header(source: Source, stream: BinaryIO) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    try:
        major, _ = npy_format.read_magic(stream)
        return _HEADER_READERS[min(major, 2)](stream)
    except (ValueError, LookupError, SyntaxError, TypeError, tokenize.TokenError) as error:
        raise source.fault(f"the file is not a NumPy array, or is damaged: {error}") from None


def read_in_pieces(source: Source, readers: Readers) -> Matrix | None:
    with source.only_part.open() as stream:
        shape, _, dtype = _header(source, stream)
        start, cells = stream.tell(), math.prod(shape)
        is_whole = stream.seek(0, io.SEEK_END) - start == cells * dtype.itemsize
    if not is_whole or dtype.kind not in "biuf" or min(shape, default=0) < 1:
        return None
    if max(shape[0], cells // shape[0]) > LONGEST_SIDE:
        return None
    if not (spans := readers.spans(shape[0], cells * source.session.dtype.itemsize)):
        return None
    tell_if_flattened(source, shape)
    return readers.read(_read_piece, spans)[0]


def _read_piece(source: Source, span: tuple[int, int]) -> tuple[Matrix, None]:
    mapped = np.load(source.only_part.path, mmap_mode="r")
    return value_of(source, np.array(mapped[slice(*span)], order="C")), None


def write_piece(X: Matrix, place: Place, stream: BinaryIO, options: Options) -> dict[str, Any]:
    save(array_of(X), stream, place)
    return {}


def write(value: Value, stream: BinaryIO, options: Options) -> dict[str, Any]:
    save(array_of(value), stream)
    return {}


def save(array: Dense, stream: BinaryIO, place: Place | None = None) -> None:
    # `np.save` would write past a stream's buffer, and report a full disk without its cause.
    array = np.asarray(array, order="C")
    top, whole = place or (0, array.shape)
    if not top:
        header = npy_format.header_data_from_array_1_0(array) | {"shape": whole}
        npy_format.write_array_header_1_0(stream, header)
    stream.write(array.reshape(-1).view(np.uint8).data)
