"""Python's values on their way into a script, and the script's on their way out."""

from __future__ import annotations

import importlib
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from dmlrt.instructions.frames.frame import Frame
from dmlrt.instructions.sparsity import csr, dense, scipy_sparse, settle
from dmlrt.instructions.values import Dense, ListValue, Value, is_sparse, kind_of
from dmlrt.lang.errors import DMLError, Fault, error_at
from dmlrt.lang.types import INT_MAX, INT_MIN, Kind, Scalar
from dmlrt.runtime.engine import Engine

from .tables import frame_from_table, is_table, table_from_frame

_DLPACK_CUDA = (2, 13)  # plain and managed memory
_ARRAY_LIBRARIES = {"torch": "torch", "jax": "jax.numpy", "jaxlib": "jax.numpy"}
_MOST_CELLS_MADE_DENSE = 2**27


def scalar_from(value: Any) -> Scalar | None:
    """The DML scalar for a Python or NumPy one; None for anything else."""
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.ndim == 0):
        if value.dtype.kind in "mM":  # `item` would give the count of some unit of time
            return None
        value = math.nan if getattr(value, "mask", False) else value.item()
    if isinstance(value, os.PathLike):
        value = os.fsdecode(value)
    if isinstance(value, int) and not INT_MIN <= value <= INT_MAX:
        raise Fault("it is an int that does not fit in 64 bits")
    return next((kind(value) for kind in (bool, int, float, str) if isinstance(value, kind)), None)


def _lent(matrix: Dense) -> Dense:
    # Kernels count strides in cells, which a field of packed records does not allow.
    view = matrix.view() if matrix.flags.aligned else matrix.copy()
    view.setflags(False)  # type: ignore[call-arg]  # `write`, which by name takes longer
    return view


class Exchange:
    """One call. Results come back in the kinds of array and table that the inputs had."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._table: object = None
        self._device_library: str | None = None
        self._likes_sparse = False
        self._handed_out: list[Any] = []

    def take(self, name: str, value: Any) -> Value:
        is_plain = type(value) is np.ndarray and value.dtype is self._engine.dtype
        distribution = self._engine.distribution
        if is_plain and value.ndim == 2 and distribution is None:
            return _lent(value)
        try:
            return distribution.take(self._take(value)) if distribution else self._take(value)
        except Fault as fault:
            raise error_at(None, f"cannot take '{name}': {fault.message}", fault.help) from None
        except RecursionError:
            raise DMLError(f"cannot take '{name}': it holds itself, or nests too deeply") from None

    def give(self, name: str, value: Value) -> Any:
        is_plain = not (self._likes_sparse or self._handed_out or self._engine.placement)
        if is_plain and type(value) is np.ndarray:
            self._handed_out.append(value)
            return value
        try:
            if (distribution := self._engine.distribution) is not None:
                value = distribution.to_driver(value, "Python")
            return self._give(value)
        except Fault as fault:
            raise error_at(None, f"cannot return '{name}': {fault.message}", fault.help) from None
        except RecursionError:
            raise DMLError(f"cannot return '{name}': it nests too deeply") from None

    def _take(self, value: Any) -> Value:
        if (scalar := scalar_from(value)) is not None:
            return scalar
        if type(value) is np.ndarray:
            return self._array(value)
        if isinstance(value, list | tuple):
            return ListValue(tuple(map(self._take, value)))
        if isinstance(value, Mapping):
            if not all(isinstance(key, str) for key in value):
                raise Fault("the keys of a dict must be strings")
            return ListValue(tuple(map(self._take, value.values())), tuple(value) or None)
        if is_table(value):
            self._table = value if self._table is None else self._table
            return frame_from_table(value)
        if hasattr(value, "tocsr"):
            return self._sparse(value)
        if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _DLPACK_CUDA:
            if self._engine.placement is None:
                raise Fault("it is on a GPU, and this runtime has none", 'set device = "gpu"')
            self._device_library = self._device_library or type(value).__module__.split(".")[0]
            return self._engine.placement.take(value)
        if isinstance(value, np.ma.MaskedArray):
            return self._array(np.where(np.ma.getmaskarray(value), np.nan, self._real(value.data)))
        if hasattr(value, "__array__") and not isinstance(value, np.generic):
            return self._take(np.asarray(value.detach() if hasattr(value, "detach") else value))
        hint = "pass a number, a string, an array, a sparse matrix, a table, a list or a dict"
        raise Fault(f"DML has no value like a {type(value).__name__}", hint)

    def _real(self, matrix: Any) -> Any:
        if matrix.dtype.kind not in "fiub":
            hint = "pass text as a pandas or Arrow table" if matrix.dtype.kind in "OSUT" else None
            raise Fault(f"a matrix holds real numbers, not {matrix.dtype}", hint)
        if matrix.ndim > 2:
            hint = "reshape it to one row for each item, as in x.reshape(len(x), -1)"
            raise Fault(f"a matrix has two dimensions, but it has {matrix.ndim}", hint)
        return matrix.astype(self._engine.dtype, copy=False)

    def _array(self, array: Any) -> Value:
        matrix = self._real(array)
        return _lent(matrix.reshape(-1, 1) if matrix.ndim < 2 else matrix)

    def _sparse(self, matrix: Any) -> Value:
        self._likes_sparse = True
        matrix = matrix.get() if type(matrix).__module__.startswith("cupyx") else matrix
        matrix = self._real(matrix)
        matrix = matrix.reshape(-1, 1) if matrix.ndim == 1 else matrix
        return settle(scipy_sparse().csr_array(matrix, copy=True))

    def _give(self, value: Value) -> Any:
        if isinstance(value, ListValue):
            items = map(self._give, value.items)
            return dict(zip(value.names, items, strict=True)) if value.names else list(items)
        if isinstance(value, Frame):
            return table_from_frame(value, self._table)
        if kind_of(value) != Kind.MATRIX:
            return value
        if (placement := self._engine.placement) is not None:
            if self._device_library is not None:
                return self._in_callers_library(placement.hand_out(value))
            value = placement.to_host(value)
        return self._host_matrix(value)

    def _in_callers_library(self, array: Any) -> Any:
        library = _ARRAY_LIBRARIES.get(self._device_library or "")
        if library is None or not hasattr(array, "__dlpack__"):
            return array
        return importlib.import_module(library).from_dlpack(array)

    def _host_matrix(self, X: Value) -> Any:
        rows, cols = X.shape
        if self._likes_sparse and (
            is_sparse(X) or (cols > 1 and 2 * np.count_nonzero(X) <= X.size)
        ):
            return csr(X).copy()
        if is_sparse(X):
            return dense(X) if rows * cols <= _MOST_CELLS_MADE_DENSE else X.copy()
        # Two results never share memory that the caller could write to.
        if X.flags.writeable and any(np.may_share_memory(X, other) for other in self._handed_out):
            return X.copy()
        self._handed_out.append(X)
        return X
