"""Instructions that choose their device at each call.

They run millions of times, so they are closures over locals, and the commonest have short ways.
A short way has seen that its operands are dense, so it calls the CPU's main kernel itself. That
saves about as much as choosing a device costs.
"""

from __future__ import annotations

import math
import weakref
from typing import Any

from numpy import ndarray

from ...gpu.array import DeviceArray
from ...gpu.cellwise import map_cells
from ...gpu.context import GPUContext
from ...gpu.errors import GPUError
from ...instructions.builtins import indexing
from ...instructions.cell_functions import CELL_FUNCTIONS
from ...instructions.gpu.calling import Deferred, Traits
from ...instructions.registry import Builtin
from ...instructions.session import Site
from ...instructions.values import Value
from ..host_kernels import Instruction, finisher, with_context
from .calls import NO_MATRIX, GpuCall, as_fault, gpu_kernel_of
from .copies import MAY_BE_ON_DEVICE, Copies
from .costs import LARGE, LARGE_FOR_CUPY, LARGE_FOR_MULTIPLYING, Costs


class Instructions:
    def __init__(self, context: GPUContext, copies: Copies, force: bool) -> None:
        self._context = context
        self._copies = copies
        self._force = force
        self.costs = Costs()
        self._deferred: weakref.WeakSet[Deferred] = weakref.WeakSet()

    def end_run(self) -> None:
        self.costs.reset()
        self._deferred.clear()

    def build(self, record: Builtin, site: Site, on_cpu: Instruction) -> Instruction:
        names = [parameter.name for parameter in record.parameters]
        owned_slot = names.index("owned") if "owned" in names else None
        general = self._on_host(on_cpu, owned_slot)
        large, traits = LARGE, Traits()
        if kernel := gpu_kernel_of(record):
            call = GpuCall(self._context, self._copies, record, kernel, site)
            large, traits = LARGE_FOR_CUPY if call.uses_cupy else LARGE, call.traits
            general = self._by_cost(traits, large, self._on_gpu(call, general, owned_slot), general)
        if record in CELL_FUNCTIONS:
            return self._cellwise(record, general)
        if record in (indexing.part, indexing.assign):
            return self._for_small_parts(record, general)
        if owned_slot is not None or (kernel and self._force):
            return general
        return _for_small_operands(record, site, traits, large, general)

    def _on_host(self, on_cpu: Instruction, owned_slot: int | None) -> Instruction:
        copies, dropped = self._copies, self._context.memory.dropped

        def on_host(session: Any, *arguments: Any) -> Any:
            writes = owned_slot is not None and arguments[owned_slot]
            if writes:
                copies.forget(arguments[0])
            if not (dropped or copies.dead) and MAY_BE_ON_DEVICE.isdisjoint(map(type, arguments)):
                return on_cpu(session, *arguments)
            try:
                copies.next_operation()
                downloaded = [
                    copies.to_host(each, keep=not (writes and slot == 0))
                    for slot, each in enumerate(arguments)
                ]
            except GPUError as failure:
                raise as_fault(failure) from failure
            return on_cpu(session, *downloaded)

        return on_host

    def _on_gpu(self, call: GpuCall, on_host: Instruction, owned_slot: int | None) -> Instruction:
        copies, run = self._copies, call.run

        def on_gpu(session: Any, *arguments: Any) -> Any:
            writes = owned_slot is not None and arguments[owned_slot]
            try:
                copies.next_operation()
                if writes:
                    self._compute_readers_of(arguments[0])
                made = run(session, arguments)
            except GPUError as failure:
                raise as_fault(failure) from failure
            if type(made) is not DeviceArray:
                if made is NotImplemented:
                    return on_host(session, *arguments)
                several = made if type(made) is tuple else (made,)
                self._deferred.update(each for each in several if type(each) is Deferred)
            if writes:
                copies.forget(arguments[0])
            session.last_device = "gpu"
            return made

        return on_gpu

    def _by_cost(
        self, traits: Traits, large: int, on_gpu: Instruction, on_host: Instruction
    ) -> Instruction:
        force, part, prefer_gpu = self._force, traits.part, self.costs.prefer_gpu
        if force and part is None:
            return on_gpu

        def by_cost(session: Any, *arguments: Any) -> Any:
            # Even under force, a loop over single cells must not spend its time on transfers.
            forced = force and part is not None and part(*arguments) != 1
            chosen = on_gpu if forced or prefer_gpu(arguments, traits, large) else on_host
            return chosen(session, *arguments)

        return by_cost

    def _cellwise(self, record: Builtin, general: Instruction) -> Instruction:
        """Short ways for operands that are all small and on the host, or all on the device."""
        kernel, expression = record.kernel, CELL_FUNCTIONS[record].cuda
        context, copies, force, stays = self._context, self._copies, self._force, self.costs.stays
        next_operation = context.memory.next_operation

        def cellwise(session: Any, *operands: Any) -> Any:
            on_device = on_host = 0
            for operand in operands:
                if type(operand) is DeviceArray:
                    on_device += operand.size or 1
                elif type(operand) is ndarray:
                    on_host += operand.size or 1
                elif type(operand) is not float:
                    return general(session, *operands)
            if 0 < on_host < LARGE and not (force or on_device):
                made = kernel(*operands)
                return made if made.dtype == session.dtype else made.astype(session.dtype)
            if on_host or copies.dead or not (force or stays(on_device, on_device)):
                return general(session, *operands)
            session.last_device = "gpu"
            try:
                next_operation()
                return map_cells(context, expression, operands)
            except GPUError as failure:
                raise as_fault(failure) from failure

        return cellwise

    def _for_small_parts(self, record: Builtin, general: Instruction) -> Instruction:
        """A short way for what loops do with the cells, rows and columns of a host matrix."""
        kernel, forget, large = record.kernel, self._copies.forget, 2 if self._force else LARGE

        def read(session: Any, X: Any, rows: Any, cols: Any) -> Any:
            if type(X) is ndarray and _most_cells(X, rows, cols) < large:
                return kernel(X, rows, cols)
            return general(session, X, rows, cols)

        def write(session: Any, X: Any, value: Any, owned: bool, rows: Any, cols: Any) -> Any:
            on_host = type(X) is ndarray and type(value) in (float, ndarray)
            if not (on_host and owned and _most_cells(X, rows, cols) < large):
                return general(session, X, value, owned, rows, cols)
            forget(X)
            return kernel(X, value, owned, rows, cols)

        return read if record is indexing.part else write

    def _compute_readers_of(self, target: Value) -> None:
        """Compute the deferred results that would read a matrix that is about to change."""
        block = self._copies.block_of(target)
        for deferred in list(self._deferred):
            if any(array.block is block for array in deferred.reads):
                deferred.result()


def _most_cells(X: Any, rows: Any, cols: Any) -> float:
    """A bound on the cells that the indices select. An index vector may repeat its numbers."""
    if type(rows) is int:
        return 1 if type(cols) is int else X.shape[1] if type(cols) in NO_MATRIX else math.inf
    if type(rows) not in NO_MATRIX or type(cols) not in NO_MATRIX:
        return math.inf
    return X.shape[0] if type(cols) is int else X.size


def _for_small_operands(
    record: Builtin, site: Site, traits: Traits, large: int, general: Instruction
) -> Instruction:
    kernel, finish = with_context(record.kernel, site), finisher(record.results)
    cells_made, large = traits.cells, large if traits.work is None else LARGE_FOR_MULTIPLYING

    def small_on_host(session: Any, *arguments: Any) -> Any:
        cells = 0
        for argument in arguments:
            if type(argument) is ndarray:
                cells += argument.size
            elif type(argument) not in NO_MATRIX:
                return general(session, *arguments)
        if (cells + cells_made(*arguments) if cells_made else cells) < large:
            return finish(kernel(session, *arguments), session)
        return general(session, *arguments)

    return small_on_host
