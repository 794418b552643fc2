"""Cell-wise builtins on the GPU, each from the CUDA expression in its record."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...gpu import reductions
from ...gpu.array import DeviceArray
from ...gpu.cellwise import map_cells
from ...gpu.context import GPUContext
from ...gpu.errors import NotCapturable
from ...gpu.scalars import DeviceScalar
from ...gpu.sparse import DeviceSparse, as_dense, cells_at
from ..builtins.named_operators import binary_function, outer, ppred
from ..cell_functions import CELL_FUNCTIONS, CellFunction
from ..registry import Kernel, builtin_table, import_all_builtins
from .calling import traits


def _kernel_of(function: CellFunction, numbers: tuple[str, ...] = ()) -> Kernel:
    @traits(transposed=True, sparse=True, numbers=numbers)
    def kernel(gpu: GPUContext, *operands: Any) -> Any:
        if DeviceSparse in map(type, operands):
            return _with_sparse(gpu, function, operands)
        return map_cells(gpu, function.cuda, operands)

    return kernel


def _with_sparse(gpu: GPUContext, function: CellFunction, operands: Sequence[Any]) -> Any:
    """Sparse if the function keeps zeros. Then the host takes matrices of different patterns."""
    if DeviceScalar in map(type, operands):
        raise NotCapturable("a number that changes decides whether a matrix stays sparse")
    shape = np.broadcast_shapes(*(X.shape for X in operands if type(X) is not float))
    operands = [X if type(X) is float or X.shape == shape else as_dense(gpu, X) for X in operands]
    patterns = {X.pattern for X in operands if type(X) is DeviceSparse}
    if not (patterns and _keeps_zeros(gpu, function, operands)):
        dense = [X if type(X) is float else as_dense(gpu, X) for X in operands]
        return map_cells(gpu, function.cuda, dense)
    pattern = patterns.pop()
    if patterns:
        return NotImplemented
    cells = [X if type(X) is float else cells_at(gpu, pattern, X) for X in operands]
    return DeviceSparse(pattern, map_cells(gpu, function.cuda, cells))


def _keeps_zeros(gpu: GPUContext, function: CellFunction, operands: Sequence[Any]) -> bool:
    if DeviceArray not in map(type, operands):
        zero = np.zeros(1, gpu.dtype)
        return not np.any(function.numpy(*(X if type(X) is float else zero for X in operands)))
    at_zeros = [0.0 if type(X) is DeviceSparse else X for X in operands]
    non_zeros = map_cells(gpu, f"T({function.cuda}) != 0", at_zeros)
    return reductions.of_all(gpu, reductions.SUM, non_zeros) == 0


def _fold_of(name: str) -> Kernel:
    expression = binary_function(name).cuda

    @traits(transposed=True, numbers=("X", "Y", "Z", "more"))
    def fold(gpu: GPUContext, *operands: Any) -> Any:
        ordered = sorted(operands, key=lambda X: type(X) is not DeviceArray)
        return functools.reduce(lambda a, b: map_cells(gpu, expression, (a, b)), ordered)

    return fold


import_all_builtins()
for _record, _function in CELL_FUNCTIONS.items():
    _record.gpu(_kernel_of(_function, tuple(each.name for each in _record.parameters)))

for _name in ("min", "max"):
    for _record in builtin_table()[_name]:
        if _record.parameters[-1].variadic and _record.shape is not None:
            _record.gpu(_fold_of(_name))


@outer.gpu
@traits(cells=lambda x, y, op: x.shape[0] * y.shape[1])
def _(gpu: GPUContext, x: DeviceArray, y: DeviceArray, op: str) -> DeviceArray:
    return map_cells(gpu, binary_function(op).cuda, (x, y))


@ppred.gpu
@traits(transposed=True, sparse=True)
def _(gpu: GPUContext, X: Any, Y: Any, op: str) -> Any:
    return _kernel_of(binary_function(op))(gpu, X, Y)
