"""Aggregates and running aggregates on the GPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from ...gpu import reductions, scans
from ...gpu.array import DeviceArray
from ...gpu.cellwise import map_cells
from ...gpu.context import GPUContext
from ...gpu.copying import full
from ...gpu.kernels import Kernel
from ...gpu.scalars import number_in
from ...gpu.sparse import DeviceSparse
from ...gpu.sparse_products import sparse_times_dense
from ..builtins import cumulative
from ..registry import builtin_table
from .calling import traits

Reduction: TypeAlias = Callable[[GPUContext, Any, int | None], DeviceArray]


def _attach(name: str, reduce: Reduction, axis: int | None) -> None:
    @traits(transposed=True, sparse=reduce is _total)
    def kernel(gpu: GPUContext, X: Any) -> Any:
        if 0 in X.shape:
            return NotImplemented
        result = reduce(gpu, X, axis)
        return number_in(gpu, result) if axis is None else result

    (record,) = (
        form for form in builtin_table()[name] if form.declaration.startswith(f"{name}(matrix X) ")
    )
    record.gpu(kernel)


def _by(kernel: Kernel) -> Reduction:
    return lambda gpu, X, axis: reductions.reduce(gpu, kernel, X, axis)


def _total(gpu: GPUContext, X: DeviceArray | DeviceSparse, axis: int | None) -> DeviceArray:
    if isinstance(X, DeviceArray):
        return reductions.reduce(gpu, reductions.SUM, X, axis)
    if axis is None:
        return _total(gpu, X.values, None)
    if axis == 0:
        return _total(gpu, X.transpose(gpu), 1).T
    return sparse_times_dense(gpu, X, full(gpu, (X.shape[1], 1), 1.0))


def _deviation(gpu: GPUContext, X: DeviceArray, axis: int | None) -> DeviceArray:
    return map_cells(gpu, "sqrt(a)", [reductions.variance(gpu, X, axis)])


for _whole, _suffix, _reduce in (
    ("sum", "Sums", _total),
    ("prod", "Prods", _by(reductions.PRODUCT)),
    ("mean", "Means", reductions.mean),
    ("max", "Maxs", _by(reductions.MAXIMUM)),
    ("min", "Mins", _by(reductions.MINIMUM)),
    ("var", "Vars", reductions.variance),
    ("sd", "Sds", _deviation),
):
    _attach(_whole, _reduce, None)
    _attach(f"row{_suffix}", _reduce, 1)
    _attach(f"col{_suffix}", _reduce, 0)

_attach("rowIndexMax", _by(reductions.PLACE_OF_MAXIMUM), 1)
_attach("rowIndexMin", _by(reductions.PLACE_OF_MINIMUM), 1)

_any_layout = traits(transposed=True)
cumulative.cumsum.gpu(_any_layout(lambda gpu, X: scans.scan(gpu, scans.SUM, X)))
cumulative.rowcumsum.gpu(_any_layout(lambda gpu, X: scans.scan(gpu, scans.SUM, X.T).T))
cumulative.cumprod.gpu(_any_layout(lambda gpu, X: scans.scan(gpu, scans.PRODUCT, X)))
cumulative.cummin.gpu(_any_layout(lambda gpu, X: scans.scan(gpu, scans.MINIMUM, X)))
cumulative.cummax.gpu(_any_layout(lambda gpu, X: scans.scan(gpu, scans.MAXIMUM, X)))
