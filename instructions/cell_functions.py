"""What a cell-wise builtin is made of, and how its forms follow from that."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..lang.gradients.rules import Gradient
from ..lang.types import Kind, Type
from .host_memory import require_matrix
from .registry import Builtin, builtin
from .shapes import broadcast
from .sparse_cells import sparse_cellwise

Inline = Callable[[Sequence[Kind]], str | None]


@dataclass(frozen=True)
class CellFunction:
    """A function of one, two or three cells.

    `numpy` takes arrays or floats and broadcasts. `cuda` is the same as a C++ expression over
    `a`, `b` and `c`, which have the type `real`; its value is converted to `real`.
    """

    name: str
    arity: int
    numpy: Callable[..., Any]
    cuda: str


#: The matrix form of each cell-wise builtin. GPU kernels are generated from these.
CELL_FUNCTIONS: dict[Builtin, CellFunction] = {}


def cellwise(
    declaration: str,
    numpy: Callable[..., Any],
    cuda: str,
    doc: str,
    *,
    aliases: tuple[str, ...] = (),
    example: str | None = None,
    scalar: Callable[..., Any] | None = None,
    takes: str = "number",
    gives: str = "double",
    infer: Callable[..., Type] | None = None,
    inline: Inline | None = None,
    gradient: Gradient | None = None,
) -> Builtin:
    """Declare `name(X, Y)` for scalars and for dense, sparse and device matrices.

    On scalars it is `scalar`, from the kind `takes` to the kind `gives`, or else `numpy`.
    """
    name, _, rest = declaration.partition("(")
    names = rest.rstrip(")").split(", ")
    if example is None:
        operands = ["X", "Y", "x"][: len(names)]
        example = f"{name}({', '.join(operands)})"
        if not name[0].isalpha():
            example = f"X {name} Y" if len(names) == 2 else f"{name}X"

    def form(kind: str, result: str) -> str:
        return f"{name}({', '.join(f'{kind} {each}' for each in names)}) -> {result}"

    builtin(
        form(takes if scalar else "double", gives),
        aliases=aliases,
        doc=doc,
        example=re.sub(r"\bX\b", "7", example).replace("Y", "2").replace(", x)", ", 3)"),
        infer=infer,
        inline=inline,
        gradient=gradient,
    )(scalar or _on_doubles(name, numpy))
    record = builtin(
        form("matrix|double", "matrix"),
        aliases=aliases,
        doc=doc,
        example=example,
        shape=broadcast,
        fresh=True,
        cellwise=True,
        gradient=gradient,
    )(lambda *operands: _dense_cellwise(numpy, operands))
    record.sparse(lambda session, *operands: sparse_cellwise(session, numpy, operands))
    CELL_FUNCTIONS[record] = CellFunction(name, len(names), numpy, cuda)
    return record


def _on_doubles(name: str, numpy: Callable[..., Any]) -> Callable[..., float]:
    """Python's own function is quicker, but raises where the result is not finite."""
    quick = getattr(math, name, None) if isinstance(numpy, np.ufunc) and numpy.nin == 1 else None
    if quick is None or name in ("floor", "ceil"):  # which give ints
        return lambda *numbers: float(numpy(*numbers))

    def kernel(x: float) -> float:
        try:
            return quick(x)
        except (ValueError, OverflowError):
            return float(numpy(x))

    return kernel


def _dense_cellwise(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    for operand in operands:
        if type(operand) is np.ndarray:
            require_matrix(*operand.shape, itemsize=operand.itemsize)
    return function(*operands)
