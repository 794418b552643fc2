'''The table of builtins. One record declares a builtin, and everything else reads that.

    @builtin("cumsum(matrix X) -> matrix", shape=same_shape, fresh=True, example="cumsum(X)")
    def cumsum(xp, X):
        """Running sums down each column."""
        return xp.cumsum(X, axis=0)

A kernel takes the builtin's arguments in order, defaults filled in and scalars converted. It
never writes to them, and raises `Fault` for bad ones. It may give a view, and a matrix of any
numeric type: the runtime converts results to what is declared. Ahead of the arguments it may
ask, by these names, for:

    xp        NumPy or CuPy. A kernel that asks for it is thereby the GPU's kernel too.
    session   the `Session` of the run
    site      the `Site` of the call
    gpu       the `GPUContext`, in a kernel given to `.gpu`

The main kernel sees dense matrices only. One given to `.sparse` is tried first if any argument
is sparse; it may give `NotImplemented`, as may one given to `.gpu`, to pass the call on.

`example` is one call in DML, which the reference shows and the tests run on dense and sparse
inputs and on each device. It may use `X` and `Y` (12x8, with zeros), `A` (8x8, symmetric and
positive definite), `x` and `y` (12x1), `g` and `h` (12x1, whole numbers from 1 to 4), `F`
(a frame) and `L` (the list `list(a=1, b=X)`).
'''

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ..lang.signatures import Signature, python_parameters
from ..lang.types import PYTHON_TYPES, Kind, Type
from .table import Table

Kernel: TypeAlias = Callable[..., Any]
K = TypeVar("K", bound=Kernel)

_LONGEST_FOLDED_STRING = 4096


@dataclass(eq=False, kw_only=True)
class Builtin(Signature):
    """A signature with its kernels and its documentation.

    `inline` is asked with the arguments' kinds, and may give a Python expression over `{0}`,
    `{1}` ... that stands in for the kernel; `{call}` in it is the ordinary call.

    A kernel that only passes matrices on, or asks their shape, sets `reads_cells=False`. It gets
    them as they are, sparse or on a device.
    """

    kernel: Kernel
    doc: str = ""
    example: str | None = None
    sparse_kernel: Kernel | None = None
    gpu_kernel: Kernel | None = None
    reads_cells: bool = True
    inline: Callable[[Sequence[Kind]], str | None] | None = None

    @functools.cached_property
    def scalar_result(self) -> Callable[[Any], Any] | None:
        """What makes the one result a Python scalar of its declared kind, if it has one."""
        return PYTHON_TYPES.get(self.results[0]) if len(self.results) == 1 else None

    def fold(self, arguments: Sequence[Any]) -> Type | None:
        simple = self.pure and len(self.results) == 1 and not context_of(self.kernel)
        if not simple or not self.results[0].within(Kind.SCALAR | Kind.BRACKETS):
            return None
        with np.errstate(all="ignore"):
            value = self.kernel(*arguments)
        if type(value) is tuple:
            return Type(Kind.BRACKETS, None, value)
        if type(value) is str and len(value) > _LONGEST_FOLDED_STRING:
            return None
        return Type.of_constant(self.scalar_result(value) if self.scalar_result else value)

    def sparse(self, kernel: K) -> K:
        self.sparse_kernel = kernel
        return kernel

    def gpu(self, kernel: K) -> K:
        self.gpu_kernel = kernel
        return kernel


def context_of(kernel: Kernel) -> tuple[str, ...]:
    """What a kernel asks for ahead of its arguments."""
    return tuple(
        takewhile(("xp", "session", "site", "gpu").__contains__, python_parameters(kernel))
    )


_TABLE: Table[Builtin] = Table(f"{__package__}.builtins")


def builtin(declaration: str, **fields: Any) -> Callable[[Kernel], Builtin]:
    """Declare one form of a builtin. Of the forms of a name, the first that fits is called:
    in the order of their modules' names, and then of their declarations."""

    def register(kernel: Kernel) -> Builtin:
        record = Builtin(declaration, kernel=kernel, **{"doc": kernel.__doc__ or "", **fields})
        for name in (record.name, *record.aliases):
            _TABLE.declare(name, record)
        return record

    return register


def import_modules_of(package: str) -> None:
    import pkgutil

    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")


@functools.cache
def import_all_builtins() -> None:
    import_modules_of(f"{__package__}.builtins")


def builtin_table() -> Mapping[str, Sequence[Builtin]]:
    return _TABLE
