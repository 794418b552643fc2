"""Moving values between the host and the device, and keeping the copies that result."""

from __future__ import annotations

import dataclasses
import weakref
from collections import deque
from functools import partial
from typing import Any

import numpy as np

from ...gpu.array import DeviceArray
from ...gpu.blocks import Block
from ...gpu.context import GPUContext
from ...gpu.sparse import DeviceSparse, Pattern
from ...instructions.gpu.calling import Deferred
from ...instructions.sparsity import scipy_sparse, settle
from ...instructions.values import Dense, ListValue, Matrix, Value

MAY_BE_ON_DEVICE = frozenset((DeviceArray, DeviceSparse, Deferred, ListValue))


class _Copy(weakref.ref[Any]):
    """A weak reference to a host matrix, with its copy on the device."""

    __slots__ = ("key", "on_device")
    key: int
    on_device: Any


class Copies:
    """A host matrix keeps its copy on the device until it dies, is written, or the run ends."""

    def __init__(self, context: GPUContext) -> None:
        self._context = context
        self._by_id: dict[int, _Copy] = {}
        #: Filled without running Python code, as in the memory manager's Note [Dropping].
        self.dead: deque[_Copy] = deque()
        self._downloaded: weakref.WeakKeyDictionary[DeviceSparse, Matrix] = (
            weakref.WeakKeyDictionary()
        )

    def of(self, host: Matrix) -> Any:
        """The copy of a host matrix, or None."""
        copy = self._by_id.get(id(host))
        return copy.on_device if copy is not None and copy() is host else None

    def block_of(self, matrix: Value) -> Block | None:
        """The device memory of a dense matrix, or of its copy."""
        return getattr(matrix if type(matrix) is DeviceArray else self.of(matrix), "block", None)

    def on_device(self, matrix: Matrix) -> Any:
        """A matrix from either side, on the device."""
        if type(matrix) is Deferred:
            return matrix.result()
        return matrix if type(matrix) in MAY_BE_ON_DEVICE else self.to_device(matrix)

    def to_device(self, host: Matrix) -> Any:
        known = self.of(host)
        if known is not None:
            return known
        copy = _Copy(host, self.dead.append)
        copy.key = id(host)
        if isinstance(host, np.ndarray):
            copy.on_device = self._upload_dense(host)
            copy.on_device.block.let_go = partial(self._by_id.pop, copy.key, None)
        else:
            starts = self._context.upload(host.indptr, np.int64)
            columns = self._context.upload(host.indices, np.int32)
            pattern = Pattern(self._context, host.shape, starts, columns)
            copy.on_device = DeviceSparse(pattern, self._context.upload(host.data[:, None]))
        self._by_id[copy.key] = copy
        return copy.on_device

    def to_host(self, value: Value, *, keep: bool) -> Value:
        """With `keep`, later calls share the result, so nobody may write to it."""
        kind = type(value)
        if kind is DeviceArray:
            return value.to_host(keep=keep)
        if kind is Deferred:
            return value.result().to_host(keep=keep)
        if kind is DeviceSparse:
            if keep and value not in self._downloaded:
                self._downloaded[value] = _download_sparse(value)
            return self._downloaded[value] if keep else _download_sparse(value)
        if kind is ListValue:
            items = tuple(self.to_host(item, keep=keep) for item in value.items)
            changed = any(new is not old for new, old in zip(items, value.items, strict=True))
            return dataclasses.replace(value, items=items) if changed else value
        return value

    def if_downloaded(self, value: Value) -> Value:
        """The host's copy of a dense matrix if it has one, else the value. Nobody may write it."""
        has_copy = type(value) is DeviceArray and value.block.host is not None
        return value.to_host(keep=True) if has_copy else value

    def forget(self, host: Matrix) -> None:
        """Part a host matrix from its copy, because one of them is about to be written."""
        copy = self._by_id.pop(id(host), None)
        if copy is not None and type(copy.on_device) is DeviceArray:
            copy.on_device.block.let_go = None

    def next_operation(self) -> None:
        """Drop the copies of host matrices that have died, and unpin all else."""
        while self.dead:
            self._bury(self.dead.popleft())
        self._context.memory.next_operation()

    def clear(self) -> None:
        self._by_id.clear()
        self.dead.clear()
        self._downloaded.clear()

    def _bury(self, copy: _Copy) -> None:
        if self._by_id.get(copy.key) is copy:  # a new matrix may have the dead one's id
            del self._by_id[copy.key]

    def _upload_dense(self, host: Dense) -> DeviceArray:
        by_columns = host.flags.f_contiguous and not host.flags.c_contiguous
        return self._context.upload(host.T).T if by_columns else self._context.upload(host)


def _download_sparse(S: DeviceSparse) -> Matrix:
    starts = S.pattern.starts.to_host().astype(np.int32 if S.nnz < 2**31 else np.int64)
    parts = S.values.to_host().ravel(), S.pattern.columns.to_host(), starts
    return settle(scipy_sparse().csr_array(parts, S.shape))
