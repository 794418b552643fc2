"""The format `safetensors`: the length of a JSON table of tensors, the table, and their bytes.

The format's own library is not used: for NumPy it cannot load bfloat16, the usual type of weights.
"""

from __future__ import annotations

import io
import json
import math
import struct
from itertools import accumulate
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ...lang.errors import Fault
from ..values import Value
from .options import Options
from .source import Source
from .tensors import gather, read_array, spread, value_of

_NOTES, _MARK = "__metadata__", "content"
_LONGEST_TABLE = 10**8
_MOST_AXES = 32
_DTYPES = {
    "BOOL": np.dtype(bool),
    **{f"F{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
    **{f"I{bits}": np.dtype(f"<i{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": np.dtype(f"<u{bits // 8}") for bits in (8, 16, 32, 64)},
    "BF16": np.dtype("<u2"),
}


class _Tensor(NamedTuple):
    start: int
    end: int
    type: str
    shape: list[int]


def read(source: Source) -> Value:
    with source.only_part.open() as stream:
        size = stream.seek(0, io.SEEK_END)
        stream.seek(0)
        length = int.from_bytes(stream.read(8), "little")
        if length > min(size - 8, _LONGEST_TABLE):
            raise source.fault("the file is not safetensors, or is cut short: no table fits in it")
        tensors, mark = _table(source, stream.read(length), size - 8 - length)

        def load(name: str) -> Value:
            start, end, type, shape = tensors[name]
            if type not in _DTYPES:
                raise source.fault(f"the type {type} of '{name}' is not supported")
            if math.prod(shape) * _DTYPES[type].itemsize != end - start:
                raise source.fault(f"the file is damaged: the shape of '{name}' misfits its bytes")
            stream.seek(8 + length + start)
            cells = read_array(source, stream, _DTYPES[type], shape, end - start)
            if type == "BF16":  # the upper half of a float
                cells = (cells.astype(np.uint32) << 16).view(np.float32)
            return value_of(source, cells.reshape(shape))

        return gather(source, list(tensors), load, mark)


def _table(source: Source, text: bytes, data_bytes: int) -> tuple[dict[str, _Tensor], str | None]:
    try:
        table = json.loads(text)
        mark = (table.pop(_NOTES, None) or {}).get(_MARK)
        tensors = {
            name: _Tensor._make([*entry["data_offsets"], entry["dtype"], entry["shape"]])
            for name, entry in table.items()
        }
        for start, end, dtype, shape in tensors.values():
            is_typed = type(dtype) is str and type(shape) is list and len(shape) <= _MOST_AXES
            if not is_typed or any(type(n) is not int or n < 0 for n in (start, end, *shape)):
                raise TypeError
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise source.fault("the file is not safetensors, or its table is damaged") from None
    spans = sorted(tensor[:2] for tensor in tensors.values())
    if [0, *(end for _, end in spans)] != [*(start for start, _ in spans), data_bytes]:
        raise source.fault("the file is cut short or damaged: its tensors do not fill it exactly")
    return tensors, mark


def write(value: Value, stream: BinaryIO, options: Options) -> dict[str, Any]:
    arrays, mark = spread(value)
    if _NOTES in arrays:
        raise Fault(f"a tensor cannot be called {_NOTES}")
    # The widest types go first, so that every tensor is aligned.
    stored = sorted(arrays, key=lambda name: -arrays[name].itemsize)
    ends = dict(zip(stored, accumulate(arrays[name].nbytes for name in stored), strict=True))
    table: dict[str, Any] = {_NOTES: {_MARK: mark}}
    for name, array in arrays.items():
        table[name] = {
            "dtype": next(type for type, dtype in _DTYPES.items() if dtype == array.dtype),
            "shape": array.shape,
            "data_offsets": [ends[name] - array.nbytes, ends[name]],
        }
    text = json.dumps(table).encode()
    text += b" " * (-len(text) % 8)
    stream.write(struct.pack("<Q", len(text)) + text)
    for name in stored:
        stream.write(arrays[name].ravel().view(np.uint8).data)
    return {}
