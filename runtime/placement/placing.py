"""Running instructions on the GPU or on the host, with their matrices wherever they are."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...gpu import exchange
from ...gpu.array import DeviceArray
from ...gpu.context import GPUContext
from ...gpu.copying import converted, copy
from ...gpu.errors import GPUError
from ...instructions import gpu as gpu_kernels
from ...instructions.gpu.calling import Deferred
from ...instructions.registry import Builtin, import_all_builtins, import_modules_of
from ...instructions.session import Site
from ...instructions.values import ListValue, Value
from ...lang.errors import Fault, error_at
from ...lang.types import Kind, Type, size_text
from ..host_kernels import Instruction
from .calls import as_fault, gpu_kernel_of
from .copies import MAY_BE_ON_DEVICE, Copies
from .fused import PlacedFusion
from .instructions import Instructions


class Placement:
    """Places by cost, or with `force` puts on the GPU all that it can."""

    def __init__(self, context: GPUContext, force: bool) -> None:
        import_all_builtins()
        import_modules_of(gpu_kernels.__name__)
        self._context = context
        self._force = force
        self.copies = Copies(context)
        #: To be called before a matrix on the host is written in place.
        self.forget = self.copies.forget
        self._instructions = Instructions(context, self.copies, force)
        self.fusion = PlacedFusion(context, self.copies, self._instructions.costs, force)
        #: Other libraries' arrays, which must outlive the work that is queued on them.
        self._taken: list[DeviceArray] = []
        self._handed_out: set[int] = set()
        self._is_running = False

    def planned_device(self, record: Builtin, types: Sequence[Type]) -> str:
        kinds = [each.kind for each in types] + list(record.results)
        on_matrices = record.reads_cells and any(kind.overlaps(Kind.MATRIX) for kind in kinds)
        if not on_matrices or gpu_kernel_of(record) is None:
            return "cpu"
        return "gpu" if self._force else "by cost"

    def instruction(self, record: Builtin, site: Site, on_cpu: Instruction) -> Instruction:
        """`on_cpu` for matrices on either side, which runs on the GPU where that is chosen."""
        return self._instructions.build(record, site, on_cpu)

    def require_idle(self) -> None:
        """A run counts on its memory staying where it is, also while it prints."""
        if self._is_running:
            message = "a runtime with a GPU cannot be used from within one of its own runs"
            raise error_at(None, message, "in on_print, use another Runtime")

    @contextmanager
    def run_scope(self) -> Iterator[None]:
        """At its end, all device memory that the run took and did not hand out is released."""
        self.require_idle()
        try:
            self._is_running = True
            with self._context.scope():
                yield
        except GPUError as failure:  # of work that was still queued at the end
            raise error_at(None, failure.message, failure.help) from failure
        finally:
            self._is_running = False
            self.copies.clear()
            self._instructions.end_run()
            self._taken.clear()
            self._handed_out.clear()

    def to_host(self, value: Value) -> Value:
        """The value with all its matrices on the host, where they share no memory with others."""
        if type(value) not in MAY_BE_ON_DEVICE:
            return value
        with self._operation():
            return self.copies.to_host(value, keep=False)

    def take(self, foreign: Any) -> Value:
        """Another library's array on the GPU, as a matrix that is never written or as a scalar."""
        with self._operation():
            array = exchange.take(self._context, foreign)
            self._taken.append(array)
            if len(array.shape) > 2:
                raise Fault(f"a matrix has two dimensions, but this is {size_text(array.shape)}")
            if not array.shape:
                exact = array.dtype if array.dtype.kind in "biu" else np.dtype(np.float64)
                return converted(self._context, array, exact).to_host().item()
            if len(array.shape) == 1:
                array = array.view((array.size, 1))
            return converted(self._context, array, self._context.dtype)

    def hand_out(self, value: Value) -> Value:
        """The value with its dense matrices as CuPy arrays, which outlive the run."""
        if type(value) is ListValue:
            return dataclasses.replace(value, items=tuple(map(self.hand_out, value.items)))
        with self._operation():
            if type(value) is np.ndarray:
                value = self._context.upload(value)
            elif type(value) is Deferred:
                value = value.result()
            if type(value) is DeviceArray:
                # Two results never share memory that the caller could write to.
                if value.block.serial in self._handed_out:
                    value = copy(self._context, value)
                self._handed_out.add(value.block.serial)
                return exchange.hand_out(self._context, value)
        return self.to_host(value)

    def unshared(self, value: Value, owner: Value) -> Value:
        """`value`, or a copy of it if a write to the matrix `owner` could reach it."""
        if type(value) is np.ndarray:
            # What was downloaded is never written: a write on the host downloads afresh.
            shared = type(owner) is np.ndarray and np.may_share_memory(value, owner)
            return value.copy() if shared else value
        if type(value) is not DeviceArray or value.block is not self.copies.block_of(owner):
            return value
        with self._operation():
            return copy(self._context, value)

    @contextmanager
    def _operation(self) -> Iterator[None]:
        try:
            self.copies.next_operation()
            yield
        except GPUError as failure:
            raise as_fault(failure) from failure
