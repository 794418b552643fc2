"""Numbers that may live on the device, so that a graph can run on other values than it was made on.

Note [Numbers]. A kernel takes such a number as two parameters, `const double* x_at, double x`
(or `long long` twice), reads it as `number_of(x_at, x)`, and is given `*passed(x)`. So one compiled
kernel serves inside a graph and outside. Outside, every number is Python's own.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn, TypeAlias

import numpy as np

from .array import DeviceArray
from .copying import converted
from .errors import NotCapturable
from .kernels import Kernel

if TYPE_CHECKING:
    from .context import GPUContext

_DOUBLE = np.dtype(np.float64)


class DeviceScalar:
    """One double, or one int of 64 bits, of a graph that is being captured. It has no value yet."""

    __slots__ = ("cell",)

    def __init__(self, cell: DeviceArray) -> None:
        self.cell = cell

    def _refuse(self, *others: object) -> NoReturn:
        raise NotCapturable("it needs on the host a number that changes")

    __bool__ = __float__ = __index__ = __eq__ = __ne__ = __hash__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __neg__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse
    __truediv__ = __rtruediv__ = __pow__ = __rpow__ = _refuse


Number: TypeAlias = float | DeviceScalar


def passed(number: Number) -> tuple[int, float]:
    """A number as a kernel's two arguments. See Note [Numbers]."""
    return (number.cell.address, 0) if isinstance(number, DeviceScalar) else (0, number)


def number_in(gpu: GPUContext, cell: DeviceArray) -> Number:
    """The one cell of an array, which waits for the device unless a graph is being captured.

    A cell that is no double costs the graph one more kernel.
    """
    return DeviceScalar(converted(gpu, cell, _DOUBLE)) if gpu.capturing else cell.to_host().item()


@functools.lru_cache(maxsize=1024)
def _formula_kernel(steps: tuple[str, ...], count: int) -> Kernel:
    parameters = "".join(f", const double* x{k}_at, double x{k}_given" for k in range(count))
    values = [f"number_of(x{k}_at, x{k}_given)" for k in range(count)] + list(steps)
    # Volatile, so that each step is rounded by itself as it is on the host.
    lines = "".join(f"  const volatile real x{k} = {text};\n" for k, text in enumerate(values))
    body = f"{lines}  *out = x{len(values) - 1};\n"
    return Kernel(
        "formula", f"typedef double real;\nKERNEL formula(double* out{parameters}) {{\n{body}}}\n"
    )


def evaluate(
    gpu: GPUContext, steps: Sequence[str], numbers: Sequence[Number], out: DeviceArray
) -> None:
    """Store the last of x0, x1, ...: the numbers, and then C expressions over those before."""
    arguments = [each for number in numbers for each in passed(number)]
    out.written()
    gpu.kernel(_formula_kernel(tuple(steps), len(numbers)), _DOUBLE)(1, 1, out, *arguments)
