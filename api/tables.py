"""pandas and Arrow tables as frames, and back. Neither library is imported before it is needed."""

from __future__ import annotations

import importlib
import sys
from typing import Any

import numpy as np

from dmlrt.gpu.extras import install_advice
from dmlrt.instructions.frames.frame import CellType, Column, Frame
from dmlrt.lang.errors import Fault

_PANDAS_CLASSES = ("DataFrame", "Series")
_ARROW_CLASSES = ("Table", "RecordBatch")
_NUMBERS_AMONG_OBJECTS = {
    "boolean": "boolean",
    "integer": "Int64",
    "floating": "float64",
    "mixed-integer-float": "float64",
}


def is_table(value: object) -> bool:
    return _is_one_of(value, "pandas", _PANDAS_CLASSES) or _is_arrow(value)


def frame_from_table(table: Any) -> Frame:
    """The columns of a table. The index of a pandas table is not among them."""
    if _is_arrow(table):
        from dmlrt.instructions.frames.arrow import frame_from_arrow

        return frame_from_arrow(table)
    if table.ndim == 1:
        table = table.to_frame()
    is_numbered = list(table.columns) == list(range(table.shape[1]))
    columns = [_column_from_series(series) for _, series in table.items()]
    return Frame(columns, None if is_numbered else map(str, table.columns), rows=len(table))


def table_from_frame(frame: Frame, like: object = None) -> Any:
    """An Arrow table if `like` is one, else a pandas table. It shares no memory with the frame."""
    if _is_arrow(like):
        from dmlrt.instructions.frames.arrow import arrow_from_frame

        return arrow_from_frame(frame)
    try:
        pandas = importlib.import_module("pandas")
    except ImportError:
        raise Fault(
            "a frame comes back to Python as a pandas table, and pandas is not installed",
            f"turn it into a matrix with as.matrix(), or {install_advice('pandas')}",
        ) from None
    arrays = {col: _pandas_array(pandas, column) for col, column in enumerate(frame.columns)}
    table = pandas.DataFrame(arrays, index=pandas.RangeIndex(frame.shape[0]), copy=False)
    table.columns = list(frame.names)
    return table


def _is_arrow(value: object) -> bool:
    return _is_one_of(value, "pyarrow", _ARROW_CLASSES)


def _is_one_of(value: object, library: str, classes: tuple[str, ...]) -> bool:
    # A value cannot come from a library that nobody has imported.
    module = sys.modules.get(library)
    return module is not None and isinstance(value, tuple(getattr(module, c) for c in classes))


def _column_from_series(series: Any) -> Column:
    pandas = sys.modules["pandas"]
    if isinstance(series.dtype, pandas.CategoricalDtype):
        categories = _column_from_series(series.cat.categories.to_series(name=series.name))
        return categories.spread(series.cat.codes.to_numpy())
    try:
        if series.dtype == object:
            content = pandas.api.types.infer_dtype(series, skipna=True)
            if content in _NUMBERS_AMONG_OBJECTS:
                series = series.where(series.notna()).astype(_NUMBERS_AMONG_OBJECTS[content])
        if series.dtype.kind in "biuf":
            return _number_column(series)
        if series.dtype.kind == "c":
            raise TypeError("its numbers are complex")
        return _text_column(pandas, series)
    except (TypeError, ValueError, OverflowError, NotImplementedError) as error:
        raise Fault(
            f"a frame cannot hold the column '{series.name}', of type {series.dtype}: {error}",
            "a column holds numbers, booleans, text or dates",
        ) from None


def _number_column(series: Any) -> Column:
    dtype = np.dtype(getattr(series.dtype, "numpy_dtype", None) or series.to_numpy().dtype)
    values = series.to_numpy(dtype, copy=True, na_value=dtype.type(0))
    if dtype == np.uint64 and (values >= 2**63).any():
        raise OverflowError(f"{values.max()} is beyond a signed integer of 64 bits")
    return Column.of_numbers(CellType.holding(dtype), values, series.isna().to_numpy())


def _text_column(pandas: Any, series: Any) -> Column:
    if series.dtype == object:
        # To a hash table 1, 1.0 and True are one value, but their texts differ.
        return Column.of_cells(map(_text, series.to_numpy(na_value=None)))
    codes, items = pandas.factorize(series)
    return Column.of_codes(codes, items.astype(str).tolist())


def _text(item: object) -> str | None:
    if isinstance(item, bytes):
        return item.decode()
    if isinstance(item, list | tuple | set | dict | np.ndarray):
        raise TypeError(f"a cell holds a {type(item).__name__}")
    return None if item is None else str(item)


def _pandas_array(pandas: Any, column: Column) -> Any:
    if column.words is not None:
        return np.array(column.cells(), object)
    values, gaps = column.narrow_values(), column.gaps
    if not gaps.any():
        return values
    if values.dtype.kind == "f":
        values[gaps] = np.nan
        return values
    masked = pandas.arrays.BooleanArray if values.dtype.kind == "b" else pandas.arrays.IntegerArray
    return masked(values, gaps.copy())
