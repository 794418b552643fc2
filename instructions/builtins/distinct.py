"""Distinct values and their counts. NaN is one value, and so are 0 and -0."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...lang.errors import Fault
from ...lang.gradients.rules import FLAT, NoGradient
from ...lang.types import Kind, Shape, Type
from ..frames.frame import CellType
from ..host_memory import require_matrix
from ..java.hashing import buckets, number_hashes
from ..registry import builtin
from ..shapes import Shaped, one_per_column, one_per_row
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
    return {"r": one_per_row(data), "c": one_per_column(data)}.get(_direction(dir))


def _count_type(data: Type, direction: Type, *others: Type) -> Type:
    if direction.constant is None:
        return Type(Kind.MATRIX | Kind.INT)
    return Type(Kind.INT if str(direction.constant).lower() == "rc" else Kind.MATRIX)


def _declare_count(name: str, along: str | None, doc: str, **fields: Any) -> None:
    """Declare a count along rows or columns, or else along `dir`, and its `Approx` twin."""

    def exact(data: Matrix, *given: str) -> Dense | int:
        return _count(data, along or _direction(given[0]))

    def approximate(data: Matrix, *given: str) -> Dense | int:
        if given[-1].upper() != "KMV":
            raise Fault(f'the type of an approximate count must be "KMV", not "{given[-1]}"')
        return exact(data, *given)

    parameters = "matrix data" if along else 'matrix data, string dir = "rc"'
    for called, more, kernel, text in (
        (name, "", exact, doc),
        (
            f"{name}Approx",
            ', string type = "KMV"',
            approximate,
            f"`{name}`, exact in spite of this name.",
        ),
    ):
        builtin(
            f"{called}({parameters}{more}) -> {'matrix' if along else 'matrix|int'}",
            doc=text,
            fresh=True,
            example=f"{called}(X)",
            gradient=FLAT,
            **fields,
        )(kernel).sparse(kernel)


_declare_count(
    "countDistinct",
    None,
    'The number of distinct values, or with `dir="r"` or `"c"` that of each row or column.',
    shape=_count_shape,
    infer=_count_type,
)
_declare_count(
    "rowCountDistinct",
    "r",
    "The number of distinct values in each row.",
    shape=lambda data: one_per_row(data),
)
_declare_count(
    "colCountDistinct",
    "c",
    "The number of distinct values in each column.",
    shape=lambda data: one_per_column(data),
)
