"""Distinct values and their counts. NaN is one value, and so are 0 and -0."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...lang.errors import Fault
from ...lang.gradients.rules import FLAT, NoGradient
from ...lang.types import Kind, Shape, Type
from ..frame import CellType
from ..host_memory import require_matrix
from ..java.hashing import buckets, number_hashes
from ..registry import builtin
from ..shapes import Shaped
from ..sorting import stable_order
from ..sparsity import csr, row_numbers
from ..values import Dense, Matrix, is_sparse

_DIRECTIONS = ("rc", "r", "c")


def _direction(given: str) -> str:
    if given.lower() not in _DIRECTIONS:
        raise Fault(f'dir must be "rc", "r" or "c", not "{given}"')
    return given.lower()


def _lines(X: Matrix, direction: str) -> Matrix:
    """`X` arranged so that each row is one set of values."""
    if direction == "c":
        return csr(X.T) if is_sparse(X) else X.T
    if direction == "r":
        return X
    return (_squeezed(X)[1] if is_sparse(X) else X).reshape(1, -1)


def _squeezed(S: Matrix) -> tuple[Dense, Dense]:
    """The row and the value of each stored cell, and of each row's first zero, in order."""
    rows = row_numbers(S)
    leading = np.bincount(rows[S.indices == np.arange(S.nnz) - S.indptr[rows]], None, S.shape[0])
    with_zero = np.flatnonzero(leading < S.shape[1])
    places = S.indptr[with_zero] + leading[with_zero]
    return np.insert(rows, places, with_zero), np.insert(S.data, places, 0)


def _differ(one: Dense, other: Dense) -> Dense:
    return (one != other) & ~(np.isnan(one) & np.isnan(other))


def _first_occurrences(X: Matrix) -> tuple[Dense, Dense]:
    """The row and the value of each cell whose value is new to its row, in order."""
    if is_sparse(X):
        rows, values = _squeezed(X)
    else:
        rows, values = np.arange(len(X)).repeat(X.shape[1]), X.reshape(-1)
    ascending = stable_order((rows, values))
    earlier, later = ascending[:-1], ascending[1:]
    is_new = np.ones(len(values), bool)
    is_new[later] = (rows[earlier] != rows[later]) | _differ(values[earlier], values[later])
    return rows[is_new], values[is_new]


@builtin(
    'unique(matrix data, string dir = "rc") -> matrix',
    fresh=True,
    example="unique(X)",
    gradient=NoGradient("it merges equal values, which have different gradients; order keeps them"),
)
def unique(data: Matrix, direction: str) -> Dense:
    """The distinct values as a column, unsorted and in SystemDS's order.

    With `dir="r"` or `"c"`, those of each row or column, padded with zeros.
    """
    direction = _direction(direction)
    lines = _lines(data, direction)
    rows, values = _first_occurrences(lines)
    values = np.where(np.isnan(values), np.nan, values + 0.0)
    places = np.arange(len(rows)) - np.searchsorted(rows, rows)
    shape = lines.shape[0], int(places.max(initial=-1)) + 1
    require_matrix(*shape)
    result = np.zeros(shape, values.dtype)
    codes = number_hashes(values.astype(np.float64), CellType.FP64)
    result[rows, places] = values[np.lexsort((buckets(codes, shape[1]), rows))]
    return result if direction == "r" else result.T


unique.sparse(unique.kernel)


def _count(data: Matrix, direction: str) -> Dense | int:
    lines = _lines(data, direction)
    if is_sparse(lines):
        counts = np.bincount(_first_occurrences(lines)[0], minlength=lines.shape[0])
    else:
        ascending = np.sort(lines, axis=1)
        counts = _differ(ascending[:, :-1], ascending[:, 1:]).sum(axis=1) + (lines.shape[1] > 0)
    if direction == "rc":
        return int(counts[0])
    return counts[:, None] if direction == "r" else counts[None, :]


def _count_shape(data: Shaped, dir: str) -> Shape | None:
    return {"r": (data.shape[0], 1), "c": (1, data.shape[1])}.get(_direction(dir))


def _count_type(data: Type, direction: Type, *others: Type) -> Type:
    if direction.constant is None:
        return Type(Kind.MATRIX | Kind.INT)
    return Type(Kind.INT if str(direction.constant).lower() == "rc" else Kind.MATRIX)


def _require_sketch(sketch: str) -> None:
    if sketch.upper() != "KMV":
        raise Fault(f'the type of an approximate count must be "KMV", not "{sketch}"')


def _declare_counts(suffix: str, more_parameters: str, remark: str) -> None:
    def declare(name: str, direction: str | None, doc: str, **fields: Any) -> None:
        def kernel(data: Matrix, *options: str) -> Dense | int:
            if more_parameters:
                _require_sketch(options[-1])
            return _count(data, direction or _direction(options[0]))

        parameters = "matrix data" + ("" if direction else ', string dir = "rc"') + more_parameters
        result = "matrix" if direction else "matrix|int"
        builtin(
            f"{name}{suffix}({parameters}) -> {result}",
            doc=doc + remark,
            fresh=True,
            example=f"{name}{suffix}(X)",
            **fields,
            gradient=FLAT,
        )(kernel).sparse(kernel)

    declare(
        "countDistinct",
        None,
        'The number of distinct values, or with `dir="r"` or `"c"` that of each row or column.',
        shape=_count_shape,
        infer=_count_type,
    )
    declare(
        "rowCountDistinct",
        "r",
        "The number of distinct values in each row.",
        shape=lambda data: _count_shape(data, "r"),
    )
    declare(
        "colCountDistinct",
        "c",
        "The number of distinct values in each column.",
        shape=lambda data: _count_shape(data, "c"),
    )


_declare_counts("", "", "")
_declare_counts("Approx", ', string type = "KMV"', " The count is exact, in spite of the name.")
