"""Functions of the bits of whole numbers. They work on 32 bits, as in SystemDS."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ...lang.gradients.rules import FLAT
from ..cell_functions import cellwise
from ..scalar_maths import bitwise, number_type

_CUT_IN_CUDA = "({0} != {0} ? 0 : int(fmax(fmin(double({0}), 2147483647.0), -2147483648.0)))"


def _cut(a: Any) -> Any:
    """The nearest 32-bit integer towards zero, and 0 for NaN."""
    return np.clip(np.nan_to_num(np.asarray(a, np.float64)), -(2**31), 2**31 - 1).astype(np.int32)


def _declare(
    name: str,
    operation: Callable[[Any, Any], Any],
    cuda: str,
    doc: str,
    of_ints: Callable[[int, int], int] | None = None,
) -> None:
    def of_doubles(a: Any, b: Any) -> Any:
        return operation(_cut(a), _cut(b))

    def low_bits(a: int, b: int) -> int:
        return (operation(a, b) + 2**31) % 2**32 - 2**31

    two_ints = "Two ints keep all their 64 bits" if of_ints else "Two ints give the low 32 bits"
    cellwise(
        f"{name}(X, Y)",
        of_doubles,
        cuda.format(_CUT_IN_CUDA.format("a"), _CUT_IN_CUDA.format("b")),
        f"{doc}, of numbers cut to the range of a 32-bit integer. {two_ints}.",
        scalar=bitwise(of_ints or low_bits, of_doubles),
        gives="number",
        infer=number_type,
        gradient=FLAT,
    )


_declare("bitwAnd", operator.and_, "{} & {}", "Bitwise and")
_declare("bitwOr", operator.or_, "{} | {}", "Bitwise or")
_declare("bitwXor", operator.xor, "{} ^ {}", "Bitwise exclusive or")
_declare("bitwShiftL", lambda a, b: a << (b & 31), "int(unsigned({}) << ({} & 31))", "Left shift")
_declare(
    "bitwShiftR",
    lambda a, b: a >> (b & 31),
    "{} >> ({} & 31)",
    "Right shift",
    of_ints=lambda a, b: a >> (b & 63),
)
