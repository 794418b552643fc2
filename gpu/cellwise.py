"""Cell-wise kernels, generated from C expressions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .array import DeviceArray
from .kernels import Kernel
from .scalars import Number, passed

if TYPE_CHECKING:
    from .context import GPUContext

# How an operand is passed and read: a number, a matrix laid out as the result is, or any other.
NUMBER, ALIGNED, STRIDED = "n", "a", "s"
_PARAMETERS = {NUMBER: "const double* {0}_at, double {0}_given", ALIGNED: "const T* {0}_given"}
_PARAMETERS[STRIDED] = _PARAMETERS[ALIGNED]
_READS = {
    NUMBER: "number_of({0}_at, {0}_given)",
    ALIGNED: "{0}_given[i]",
    STRIDED: "{0}_given[i / cols * {0}_down + i % cols * {0}_across]",
}
_MOST_LAYOUTS = 1024

Operand: TypeAlias = DeviceArray | Number
#: None for a number; for a matrix, its shape and whether it is stored by columns.
_Layout: TypeAlias = tuple[tuple[int, ...], bool] | None


@functools.cache
def cell_kernel(expression: str, forms: str) -> Kernel:
    """The kernel of an expression over `a`, `b` and `c`, with a letter of `forms` for each."""
    operands = list(zip("abc", forms, strict=False))
    strides = "".join(
        f"index_t {name}_down, index_t {name}_across, "
        for name, form in operands
        if form == STRIDED
    )
    parameters = ", ".join(_PARAMETERS[form].format(name) for name, form in operands)
    reads = ", ".join(f"{name} = {_READS[form].format(name)}" for name, form in operands)
    return Kernel(
        "map_cells",
        f"""
typedef T real;
KERNEL map_cells(index_t count, index_t cols, {strides}T* out, {parameters}) {{
  FOR_EACH(i, count) {{
    const T {reads};
    out[i] = {expression};
  }}
}}
""",
    )


def map_cells(gpu: GPUContext, expression: str, operands: Sequence[Operand]) -> DeviceArray:
    """`expression` on each cell. Numbers, rows and columns stretch; other shapes must agree.

    Most of a training step's instructions come here, so all that depends only on the operands'
    layouts is worked out once.
    """
    key: list[Any] = [expression]
    given: list[Any] = []
    for operand in operands:
        if isinstance(operand, DeviceArray):
            key.append((operand.shape, operand.transposed))
            given.append(operand.address)
        else:
            key.append(None)
            given += passed(operand)
    prepared = gpu.prepared_launches.get(tuple(key))
    if prepared is None:
        if len(gpu.prepared_launches) >= _MOST_LAYOUTS:
            gpu.prepared_launches.clear()
        prepared = gpu.prepared_launches[tuple(key)] = _prepare(gpu, expression, key[1:])
    launch, shape, by_columns = prepared
    made = gpu.empty(shape)
    made.transposed = by_columns
    launch(made.block.address, *given)
    return made


def _prepare(
    gpu: GPUContext, expression: str, layouts: Sequence[_Layout]
) -> tuple[Callable[..., None], tuple[int, ...], bool]:
    """The launch, and the result's layout: by columns if all operands of its shape are so."""
    matrices = [layout for layout in layouts if layout is not None]
    shape = np.broadcast_shapes(*(each for each, _ in matrices))
    by_columns = {turned for each, turned in matrices if each == shape} == {True}
    order = -1 if by_columns else 1
    forms, strides = "", []
    for layout in layouts:
        if layout is None or layout == (shape, by_columns):
            forms += NUMBER if layout is None else ALIGNED
            continue
        (rows, cols), turned = layout
        down, across = (1, rows) if turned else (cols, 1)
        forms += STRIDED
        strides += [down * (rows > 1), across * (cols > 1)][::order]
    count, launcher = shape[0] * shape[1], gpu.kernel(cell_kernel(expression, forms))
    return launcher.bound(count, count, shape[::order][1], *strides), shape, by_columns
