"""Calling a builtin's GPU kernel: its operands as it wants them, and its results as declared."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...gpu.array import DeviceArray
from ...gpu.context import GPUContext
from ...gpu.copying import by_rows
from ...gpu.errors import GPUError
from ...gpu.scalars import DeviceScalar
from ...gpu.sparse import DeviceSparse, as_dense
from ...instructions.gpu.calling import Deferred, traits_of
from ...instructions.registry import Builtin, Kernel, context_of
from ...instructions.session import Session, Site
from ...instructions.values import is_sparse
from ...lang.errors import Fault
from ...lang.types import PYTHON_TYPES, SCALAR_KINDS, Kind
from .copies import Copies

_ON_DEVICE, _ON_HOST, _AS_IS = range(3)
NO_MATRIX = frozenset([*SCALAR_KINDS, DeviceScalar, tuple, type(None)])


def as_fault(failure: GPUError) -> Fault:
    return Fault(failure.message, failure.help)


def gpu_kernel_of(record: Builtin) -> Kernel | None:
    return record.gpu_kernel or (record.kernel if "xp" in context_of(record.kernel) else None)


class GpuCall:
    """One builtin's GPU kernel at one site. `run` gives `NotImplemented` if the host must run."""

    def __init__(
        self, context: GPUContext, copies: Copies, record: Builtin, kernel: Kernel, site: Site
    ) -> None:
        self._context = context
        self._copies = copies
        self._record = record
        self._kernel = kernel
        self._site = site
        self._asked = context_of(kernel)
        self.traits = traits_of(kernel)
        self.uses_cupy = "xp" in self._asked
        self._asks_gpu_only = self._asked == ("gpu",)
        self._is_particular = bool(self.traits.on_host or self.traits.as_is)
        self._takes_transposed = self.traits.transposed or self.uses_cupy

    def run(self, session: Session, arguments: Sequence[Any]) -> Any:
        context, ready = self._context, True
        for argument in arguments:
            kind = type(argument)
            if kind is DeviceArray:
                argument.block.last_use = context.memory.clock  # pinned before any allocation
                if self._is_particular or (argument.transposed and not self._takes_transposed):
                    ready = False
            elif kind not in NO_MATRIX:
                ready = False
        if not ready:
            if self._host_is_better(arguments):
                return NotImplemented
            arguments = [self._operand(slot, each) for slot, each in enumerate(arguments)]
        if self._asks_gpu_only:
            made = self._kernel(context, *arguments)
        elif self.uses_cupy:
            return self._call_through_cupy(session, arguments)
        else:
            made = self._kernel(*self._leading(session, None), *arguments)
        return made if type(made) is DeviceArray else self._declared(made, self._own)

    def _leading(self, session: Session, xp: Any) -> list[Any]:
        given = {"gpu": self._context, "session": session, "site": self._site, "xp": xp}
        return [given[name] for name in self._asked]

    def _place(self, slot: int) -> int:
        name = self._record.parameter_at(slot).name
        if name in self.traits.on_host:
            return _ON_HOST
        return _AS_IS if name in self.traits.as_is else _ON_DEVICE

    def _host_is_better(self, arguments: Sequence[Any]) -> bool:
        """A sparse matrix does not go dense for the GPU's sake."""
        return (
            not self.traits.sparse
            and self._record.sparse_kernel is not None
            and any(
                (type(each) is DeviceSparse or is_sparse(each)) and self._place(slot) == _ON_DEVICE
                for slot, each in enumerate(arguments)
            )
        )

    def _operand(self, slot: int, value: Any) -> Any:
        if type(value) in NO_MATRIX or hasattr(value, "dml_kind"):
            return value
        if self._is_particular and (place := self._place(slot)) != _ON_DEVICE:
            return value if place == _AS_IS else self._copies.to_host(value, keep=True)
        if type(value) is Deferred:
            value = value.result()
        elif type(value) not in (DeviceArray, DeviceSparse):
            value = self._copies.to_device(value)
        if type(value) is DeviceSparse:
            if self.traits.sparse:
                return value
            value = as_dense(self._context, value)
        value.block.last_use = self._context.memory.clock
        return value if self._takes_transposed else by_rows(self._context, value)

    def _call_through_cupy(self, session: Session, operands: Sequence[Any]) -> Any:
        if any(type(each) is DeviceArray and each.size == 0 for each in operands):
            return NotImplemented
        arrays = self._context.arrays
        with arrays.scope() as xp:
            views = [arrays.view(each) if type(each) is DeviceArray else each for each in operands]
            return self._declared(self._kernel(*self._leading(session, xp), *views), arrays.adopt)

    def _declared(self, made: Any, as_matrix: Kernel) -> Any:
        if made is NotImplemented:
            return made
        kinds = self._record.results
        if len(kinds) == 1:
            return _converted(made, kinds[0], as_matrix)
        return tuple(_converted(*pair, as_matrix) for pair in zip(made, kinds, strict=False))

    def _own(self, matrix: Any) -> Any:
        is_dense_on_host = type(matrix) is np.ndarray
        return matrix.astype(self._context.dtype, copy=False) if is_dense_on_host else matrix


def _converted(value: Any, kind: Kind, as_matrix: Kernel) -> Any:
    if value is None or type(value) is DeviceScalar or is_sparse(value):
        return value
    if getattr(value, "shape", ()):
        return as_matrix(value)
    return PYTHON_TYPES.get(kind, float)(value)
