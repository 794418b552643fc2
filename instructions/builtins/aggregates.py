"""Aggregates over all cells, by row and by column."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ...lang.errors import Fault
from ...lang.gradients.rules import FLAT
from ...lang.types import size_text
from .. import reductions
from ..registry import Kernel, builtin
from ..shapes import Shaped, one_per_column, one_per_row, require_square
from ..sparsity import dense, row_numbers
from ..values import Dense, Matrix, Sparse, is_sparse

Reduction: TypeAlias = Callable[[Any, Matrix, reductions.Axis], Any]


def _declare(name: str, result: str, kernel: Kernel, **fields: Any) -> None:
    """Declare an aggregate whose kernel takes sparse matrices as well."""
    record = builtin(f"{name}(matrix X) -> {result}", example=f"{name}(X)", **fields)(kernel)
    record.sparse(lambda X: kernel(np, X))


def _declare_family(
    whole: str,
    suffix: str,
    reduce: Reduction,
    what: str,
    *aliases: str,
    gradient: str,
    neutral: float = 0,
) -> None:
    """Declare `sum`, `rowSums` and `colSums`, or the like. A line with no cells gives `neutral`.

    In `gradient`, `{sum}` and `{prod}` aggregate along the same lines, of `{count}` cells each.
    """

    def of_all(xp: Any, X: Matrix) -> Any:
        return float(reduce(xp, X, None)) + 0.0  # never -0.0, which a sparse matrix cannot hold

    def by_row(xp: Any, X: Matrix) -> Dense:
        return reduce(xp, X, 1)[:, None] if X.shape[1] else xp.full(one_per_row(X), neutral)

    def by_column(xp: Any, X: Matrix) -> Dense:
        return reduce(xp, X, 0)[None, :] if X.shape[0] else xp.full(one_per_column(X), neutral)

    doc = f"{what.format('all cells')}."
    rule = gradient.format(sum="sum", prod="prod", count="length(X)")
    _declare(whole, "double", of_all, doc=doc, aliases=aliases, gradient=rule)
    for prefix, kernel, shape, line, count in (
        ("row", by_row, one_per_row, "each row", "ncol(X)"),
        ("col", by_column, one_per_column, "each column", "nrow(X)"),
    ):
        doc = f"{what.format(line)}."
        rule = gradient.format(sum=f"{prefix}Sums", prod=f"{prefix}Prods", count=count)
        _declare(prefix + suffix, "matrix", kernel, doc=doc, shape=shape, fresh=True, gradient=rule)


# Equal extremes share the gradient.
_OF_EXTREME = "hit = X == out; dX = hit * (g / {sum}(hit))"
# The product of the other cells, without dividing by zero.
_OF_PRODUCT = """
zero = X == 0; safe = X + zero
dX = ifelse({sum}(zero) == zero, g * {prod}(safe) / safe, 0)
"""
_CENTRED = "(X - {sum}(X) / {count}) / max({count} - 1, 1)"


_declare_family("sum", "Sums", reductions.total, "The sum of {}", gradient="dX = spread(g, X)")
_declare_family(
    "prod",
    "Prods",
    reductions.product,
    "The product of {}, which is 0 if any cell is",
    gradient=_OF_PRODUCT,
    neutral=1,
)
_declare_family(
    "mean",
    "Means",
    reductions.mean,
    "The mean of {}",
    "avg",
    gradient="dX = spread(g / {count}, X)",
)
_declare_family(
    "max", "Maxs", reductions.largest, "The maximum of {}", "pmax", gradient=_OF_EXTREME
)
_declare_family(
    "min", "Mins", reductions.smallest, "The minimum of {}", "pmin", gradient=_OF_EXTREME
)
_declare_family(
    "var",
    "Vars",
    reductions.variance,
    "The variance of {}, with divisor n - 1",
    gradient=f"dX = 2 * g * {_CENTRED}",
)
_declare_family(
    "sd",
    "Sds",
    reductions.deviation,
    "The standard deviation of {}, with divisor n - 1",
    gradient=f"dX = ifelse(out == 0, 0, g / out) * {_CENTRED}",
)


def _declare_row_index(name: str, what: str, *, of_largest: bool) -> None:
    def kernel(xp: Any, X: Matrix) -> Dense:
        if X.shape[1] == 0:
            return xp.zeros(one_per_row(X))
        find = (
            reductions.sparse_column_of_extreme
            if is_sparse(X)
            else partial(reductions.column_of_extreme, xp)
        )
        return find(X, of_largest=of_largest)[:, None]

    doc = f"The column of each row's {what}. The last of equal cells wins, and NaN is passed over."
    _declare(name, "matrix", kernel, doc=doc, shape=one_per_row, fresh=True, gradient=FLAT)


_declare_row_index("rowIndexMax", "maximum", of_largest=True)
_declare_row_index("rowIndexMin", "minimum", of_largest=False)


@builtin(
    "trace(matrix X) -> double",
    aliases=("tr",),
    shape=lambda X: require_square("trace", X),
    example="trace(A)",
    gradient="dX = diag(matrix(g, nrow(X), 1))",
)
def trace(xp: Any, X: Dense) -> Any:
    """The sum of the diagonal of a square matrix."""
    return X.diagonal().sum()


@trace.sparse
def _(X: Sparse) -> Any:
    return X.diagonal().sum()


def _matches(xp: Any, cells: Dense, pattern: Dense | float) -> Dense:
    return (cells == pattern) | (xp.isnan(cells) & (pattern != pattern))


@builtin(
    "contains(matrix target, double pattern) -> boolean", example="contains(target=X, pattern=0)"
)
def contains_value(xp: Any, target: Dense, pattern: float) -> Any:
    """Whether any cell has this value, which may be NaN."""
    return (target == pattern if pattern == pattern else xp.isnan(target)).any()


@contains_value.sparse
def _(target: Sparse, pattern: float) -> Any:
    return pattern == 0 or _matches(np, target.data, pattern).any()


def _require_row_pattern(target: Shaped, pattern: Shaped) -> None:
    if pattern.shape != (1, target.shape[1]):
        raise Fault(
            f"contains looks for a 1x{target.shape[1]} row in a {size_text(target.shape)} matrix, "
            f"but the pattern is {size_text(pattern.shape)}"
        )


@builtin(
    "contains(matrix target, matrix pattern) -> boolean",
    shape=_require_row_pattern,
    example="contains(target=X, pattern=X[2, ])",
)
def contains_row(xp: Any, target: Dense, pattern: Dense) -> Any:
    """Whether any row equals the row `pattern`."""
    return _matches(xp, target, pattern).all(axis=1).any()


@contains_row.sparse
def _(target: Matrix, pattern: Matrix) -> Any:
    if not is_sparse(target):
        return NotImplemented
    row = dense(pattern)[0]
    matching = row_numbers(target)[_matches(np, target.data, row[target.indices])]
    matches = np.bincount(matching, minlength=target.shape[0])
    return ((matches == np.count_nonzero(row)) & (matches == np.diff(target.indptr))).any()
