"""What a GPU kernel of a builtin can say about itself.

A kernel that says nothing gets each matrix as a dense `DeviceArray`, stored by rows, in the
context's type. It gives device arrays, host matrices or Python scalars.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...gpu.array import DeviceArray
from ..registry import K, Kernel


@dataclass(frozen=True)
class Traits:
    #: It copes with a matrix that is stored by columns.
    transposed: bool = False
    #: It takes a sparse matrix as a `DeviceSparse`.
    sparse: bool = False
    #: The parameters for which it takes a `Deferred`, or a host matrix, as it is.
    as_is: tuple[str, ...] = ()
    #: The parameters whose matrices it wants on the host.
    on_host: tuple[str, ...] = ()
    #: The parameters whose numbers it also takes as a `DeviceScalar`. A graph has any other number
    #: built in, and so serves only while that stays the same.
    numbers: tuple[str, ...] = ()
    #: These take the builtin's arguments and tell its cost, if that is not one pass over them:
    #: the cells that it makes, the multiplications that it does, the few cells that it touches.
    cells: Callable[..., int] | None = None
    work: Callable[..., float] | None = None
    part: Callable[..., int] | None = None


def traits(**fields: Any) -> Callable[[K], K]:
    def mark(kernel: K) -> K:
        vars(kernel)["traits"] = Traits(**fields)
        return kernel

    return mark


def traits_of(kernel: Kernel | None) -> Traits:
    return getattr(kernel, "traits", Traits())


class Deferred:
    """A result that is computed only if something reads it.

    The arrays that `compute` reads are listed in `reads`, so that it is called before any of
    them is written in place.
    """

    def __init__(
        self,
        shape: tuple[int, int],
        compute: Callable[[], DeviceArray],
        reads: Sequence[DeviceArray],
    ) -> None:
        self.shape = shape
        self.reads = reads
        self._result: DeviceArray | Callable[[], DeviceArray] = compute

    def result(self) -> DeviceArray:
        if not isinstance(self._result, DeviceArray):
            self._result, self.reads = self._result(), ()
        return self._result
