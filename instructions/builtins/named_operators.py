"""`outer` and `ppred`, which are given their operator as a string."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import numpy as np

from ...lang.errors import Fault, hint_among
from ...lang.gradients.rules import FLAT, RuleWriter
from ...lang.types import Shape, Type, size_text
from ..cell_functions import CELL_FUNCTIONS, CellFunction
from ..host_memory import require_matrix
from ..registry import Builtin, builtin, builtin_table, import_all_builtins
from ..session import Session
from ..shapes import Shaped, broadcast
from ..sparse_cells import sparse_cellwise
from ..values import Dense, Matrix

_OTHER_SPELLINGS = {"&&": "&", "||": "|"}


def binary_function(op: str) -> CellFunction:
    """The operator, or the cell-wise function of two arguments, that a string names."""
    return CELL_FUNCTIONS[_record_of(op)]


@functools.cache
def _record_of(op: str) -> Builtin:
    for record in builtin_table().get(_OTHER_SPELLINGS.get(op, op), ()):
        if record in CELL_FUNCTIONS and len(record.parameters) == 2:
            return record
    import_all_builtins()
    names = sorted(each.name for each in CELL_FUNCTIONS.values() if each.arity == 2)
    raise Fault(f"'{op}' is no operator", hint_among(op, names))


def _gradient_of_op(first: str, second: str) -> RuleWriter:
    """The rule of the function that `op` names, on both operands stretched."""

    def write(arguments: Mapping[str, Type]) -> str:
        if not isinstance(op := arguments["op"].constant, str):
            raise Fault("the operator is not known before the run, so it has no gradient")
        record = _record_of(op)
        if not isinstance(rule := record.gradient, str) or rule == FLAT:
            return f"d{first} = 0; d{second} = 0"
        left, right = (parameter.name for parameter in record.parameters)
        return f"""
            given1 = {first}; given2 = {second}
            {left} = spread(given1, out); {right} = spread(given2, out)
            {rule}
            d{first} = sum_to(d{left}, given1); d{second} = sum_to(d{right}, given2)
        """

    return write


def _outer_shape(x: Shaped, y: Shaped) -> Shape:
    # Apache's `mdedup` passes two square matrices, which SystemDS combines cell by cell.
    if x.shape[1] != y.shape[0] or not (x.shape[1] == 1 or x.shape == y.shape):
        sizes = f"{size_text(x.shape)} and {size_text(y.shape)}"
        hint = "t() turns one into the other" if 1 in x.shape and 1 in y.shape else None
        raise Fault(f"outer needs a column and a row, but is given {sizes}", hint)
    return x.shape[0], y.shape[1]


@builtin(
    "outer(matrix x, matrix y, string op) -> matrix",
    shape=_outer_shape,
    fresh=True,
    example='outer(x, t(y), "+")',
    gradient=_gradient_of_op("x", "y"),
)
def outer(x: Dense, y: Dense, op: str) -> Dense:
    """The operator `op` on every pair of a cell of the column `x` and one of the row `y`."""
    require_matrix(x.shape[0], y.shape[1])
    return binary_function(op).numpy(x, y)


@builtin(
    "ppred(matrix|double X, matrix|double Y, string op) -> matrix",
    shape=lambda X, Y: broadcast(X, Y) or (1, 1),
    fresh=True,
    example='ppred(X, 0, ">")',
    gradient=_gradient_of_op("X", "Y"),
)
def ppred(X: Dense | float, Y: Dense | float, op: str) -> Dense:
    """The comparison, or other operator, that `op` names, cell by cell."""
    return np.atleast_2d(binary_function(op).numpy(X, Y))


@ppred.sparse
def _(session: Session, X: Matrix, Y: Matrix, op: str) -> Matrix:
    return sparse_cellwise(session, binary_function(op).numpy, (X, Y))
