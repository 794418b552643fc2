"""Arrays of any type and rank as DML's values, for the formats `npy`, `npz` and `safetensors`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

import numpy as np

from ...lang.errors import Fault, hint_among
from ...lang.types import Kind
from ..allocation import LONGEST_SIDE
from ..host_memory import require_bytes
from ..sparsity import dense
from ..values import Dense, ListValue, Value, kind_of
from .source import Source

#: A mark in the file: it holds a matrix, or a list with or without names.
MATRIX, NAMED_LIST, PLAIN_LIST = "dmlrt matrix", "dmlrt named list", "dmlrt list"

_EXACT_INTEGERS = 2**53
# A stream that unpacks makes a copy of what it is asked for.
_PIECE_BYTES = 2**24


def read_array(
    source: Source, stream: BinaryIO, dtype: np.dtype[Any], shape: Sequence[int], room: int
) -> Dense:
    """The next bytes of a stream, which has `room` of them at most, as a flat array."""
    size = math.prod(shape) * dtype.itemsize
    what = f"an array of shape {tuple(shape)}"
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) > LONGEST_SIDE**2 or size > room:
        raise source.fault(f"the file is cut short or damaged: {what} is too large for it")
    require_bytes(size, f"{source.path}: {what}")
    raw = np.empty(size, np.uint8)
    for start in range(0, size, _PIECE_BYTES):
        piece = raw[start : start + _PIECE_BYTES]
        if stream.readinto(piece) != len(piece):  # type: ignore[attr-defined]
            raise source.fault(f"the file is cut short: it ends inside {what}")
    return raw.view(dtype)


def value_of(source: Source, array: Dense) -> Value:
    """A vector becomes a column, and more than two axes become rows of all but the first."""
    if array.dtype.kind not in "biuf":
        raise source.fault(f"an array of type {array.dtype} cannot be a matrix")
    if array.ndim == 0 and source.options.data_type != "matrix":
        number = array.item()
        return float(number) if array.dtype.kind == "f" or number >= 2**63 else number
    shape = (len(array), math.prod(array.shape[1:])) if array.ndim else (1, 1)
    if max(shape) > LONGEST_SIDE:
        raise source.fault(f"an array of shape {array.shape} is too large to be a matrix")
    tell_if_flattened(source, array.shape)
    tell_if_rounded(source, array)
    dtype = source.session.dtype
    require_bytes(array.size * dtype.itemsize * (array.dtype != dtype), source.path)
    return array.reshape(shape).astype(dtype, copy=False)


def tell_if_flattened(source: Source, shape: tuple[int, ...]) -> None:
    if len(shape) > 2:
        what = f"an array of shape {shape} is read as {shape[0]} rows of {math.prod(shape[1:])}"
        source.tell("rank", what)


def tell_if_rounded(source: Source, array: Dense) -> None:
    if array.dtype.kind in "iu" and array.size:
        largest = max(int(array.max()), -int(array.min()))
        if largest > _EXACT_INTEGERS:
            source.tell("rounded", f"integers as large as {largest} are rounded in a matrix")


def gather(
    source: Source, names: Sequence[str], load: Callable[[str], Value], mark: str | None
) -> Value:
    """The array that `name` asks for, or the only one, or else a list of all."""
    wanted, data_type = source.options.name, source.options.data_type
    if wanted is not None:
        if wanted not in names:
            raise source.fault(f"the file has no array '{wanted}'", hint_among(wanted, names))
        return load(wanted)
    is_list = data_type == "list" or (data_type is None and mark in (NAMED_LIST, PLAIN_LIST))
    if len(names) == 1 and not is_list:
        return load(names[0])
    if data_type not in (None, "list"):
        hint = f"choose one with `name`: {', '.join(names[:20])}"
        raise source.fault(f"the file holds {len(names)} arrays, not one", hint)
    return ListValue(tuple(map(load, names)), None if mark == PLAIN_LIST else tuple(names))


def spread(value: Value) -> tuple[dict[str, Dense], str]:
    """A matrix or a list as named arrays, and the mark that `gather` needs to undo that."""
    if not isinstance(value, ListValue):
        return {"arr_0": array_of(value)}, MATRIX
    names = value.names or tuple(f"arr_{position}" for position in range(len(value.items)))
    if len(set(names)) < len(names):
        raise Fault("two items of the list have the same name")
    arrays = dict(zip(names, map(array_of, value.items), strict=True))
    return arrays, NAMED_LIST if value.names else PLAIN_LIST


def array_of(value: Value) -> Dense:
    kind = kind_of(value)
    if not kind.within(Kind.MATRIX | Kind.NUMBER):
        raise Fault(f"an array cannot hold {kind.describe()}", 'format="binary" holds any list')
    return np.asarray(dense(value))
