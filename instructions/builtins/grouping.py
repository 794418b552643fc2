"""Aggregates over groups of rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...lang.errors import Fault, hint_among
from ...lang.types import Shape, size_text
from ..allocation import checked_shape, from_cells
from ..host_memory import require_matrix
from ..registry import builtin
from ..session import Session
from ..shapes import Shaped, require_shape
from ..sparsity import all_finite, dense, row_numbers
from ..spelling import double_text, parse_double, scalar_text
from ..values import Dense, Matrix, is_sparse
from .products import product, sparse_product
from .statistics import MOMENT_ORDERS

_FUNCTIONS = ("sum", "count", "mean", "variance", "centralmoment", "min", "max")
_BYTES_PER_SLOT = 48
_FEWEST_CELLS_FOR_PRODUCT = 2**18


class _GroupedCells:
    """The stored cells of a matrix, each with the slot of the result that it goes to.

    The slots are the cells of the result in order, or for a sparse matrix those that get a value.
    """

    def __init__(self, X: Matrix, groups: Dense, weights: Dense, count: int) -> None:
        self._shape = count, X.shape[1]
        counted = (groups < count) & (weights != 0)
        if is_sparse(X):
            kept = X[counted]
            rows = np.flatnonzero(counted)[row_numbers(kept)]
            cells = groups[rows] * X.shape[1] + kept.indices
            self._cells, self.slots = np.unique(cells, return_inverse=True)
            self.values, self.weights = kept.data, weights[rows]
        else:
            require_matrix(*self._shape, itemsize=_BYTES_PER_SLOT)
            self._cells = np.arange(count * X.shape[1])
            self.slots = (groups[counted, None] * X.shape[1] + np.arange(X.shape[1])).ravel()
            self.values, self.weights = X[counted].ravel(), weights[counted].repeat(X.shape[1])
        self.size = len(self._cells)
        group = self._cells // X.shape[1]
        members = np.bincount(groups[counted], minlength=count)[group]
        #: For each slot, the weight of its group, and whether any of its cells is not stored.
        self.weight = np.bincount(groups[counted], weights[counted], count)[group]
        self.has_zeros = np.bincount(self.slots, minlength=self.size) < members

    def laid_out(self, results: Dense) -> Matrix:
        if self.size == self._shape[0] * self._shape[1]:
            return results.reshape(self._shape)
        return from_cells(self._shape, *np.divmod(self._cells, self._shape[1]), results)

    def total(self, values: Dense | float) -> Dense:
        return np.bincount(self.slots, values * self.weights, self.size)

    def mean(self) -> Dense:
        return np.where(self.weight != 0, self.total(self.values) / self.weight, 0)

    def centred_total(self, power: int) -> Dense:
        centre = self.mean()
        of_zeros = (self.weight - self.total(1.0)) * (-centre) ** power
        of_stored = self.total((self.values - centre[self.slots]) ** power)
        return of_stored + np.where(self.has_zeros, of_zeros, 0)

    def extreme(self, pick: np.ufunc, neutral: float) -> Dense:
        result = np.where(self.has_zeros | (self.weight == 0), 0, neutral)
        pick.at(result, self.slots, self.values)
        return result


def _is_turned(target: Shaped, groups: Shaped) -> bool:
    """Whether the target is one row, which stands for a column."""
    return target.shape[0] == 1 and groups.shape == target.shape[::-1]


def _aggregate_shape(target: Shaped, groups: Shaped, weights: Shaped | None) -> None:
    why = f"aggregate needs one for each row of its {size_text(target.shape)} target"
    if not _is_turned(target, groups):
        require_shape("groups", groups, (target.shape[0], 1), why)
    if weights is not None:
        require_shape("weights", weights, groups.shape, why)


_AGGREGATE_GRADIENT = """
dgroups = 0; dorder = 0; count = nrow(groups)
X = matrix(target, count, length(target) %/% count)
if (!exists(weights)) weights = matrix(1, count, 1)
member = table(seq(1, count), groups, count, nrow(out))
size = t(member) %*% weights; size = size + (size == 0)
share = member %*% (g / size)
centred = X - member %*% (t(member) %*% (weights * X) / size)
dX = zeros_like(X)
if (fn == "sum") dX = weights * (member %*% g)
if (fn == "mean") dX = weights * share
if (fn == "variance") {
  dX = 2 * weights * centred * (member %*% ifelse(size == 1, 0, g / (size - 1)))
}
if (fn == "min" | fn == "max") {
  hit = X == member %*% out & weights != 0
  dX = hit * (member %*% (g / max(t(member) %*% hit, 1)))
}
if (exists(order)) if (fn == "centralmoment") {
  power = as.double(order); lower = centred ^ (power - 1)
  lower = lower - member %*% (t(member) %*% (weights * lower) / size)
  dX = power * weights * share * lower
}
dtarget = matrix(dX, nrow(target), ncol(target))
"""


@builtin(
    "aggregate(matrix target, matrix groups, string fn, matrix weights = none, "
    "int ngroups = none, scalar order = none) -> matrix",
    aliases=("groupedAggregate",),
    shape=_aggregate_shape,
    fresh=True,
    example='aggregate(target=X, groups=g, fn="variance", ngroups=4)',
    gradient=_AGGREGATE_GRADIENT,
)
def aggregate(
    session: Session,
    target: Matrix,
    groups: Dense,
    fn: str,
    weights: Dense | None,
    ngroups: int | None,
    order: Any,
) -> Matrix:
    """A row for each group number up to the largest, or `ngroups`, with `fn` of the group's rows.

    `fn` is `"sum"`, `"count"`, `"mean"`, `"variance"`, `"min"`, `"max"`, or `"centralmoment"`
    with an `order`. Weights are frequencies. A group without rows gives 0, or NaN as its moment.
    """
    if fn not in _FUNCTIONS:
        raise Fault(f"aggregate has no fn '{fn}'", hint_among(fn, _FUNCTIONS))
    if _is_turned(target, groups):
        target = dense(target).T
    labels = groups[:, 0]
    bad = ~((labels >= 1) & (labels < np.inf))
    if bad.any():
        found = double_text(float(labels[bad][0]))
        raise Fault(f"aggregate needs group numbers from 1 up, but one is {found}")
    shape = checked_shape("aggregate", ngroups or int(labels.max(initial=0)), target.shape[1])
    require_matrix(shape[0], 1, itemsize=_BYTES_PER_SLOT)
    numbers = np.minimum(labels, shape[0] + 1).astype(np.int64) - 1
    frequencies = np.ones(len(labels)) if weights is None else weights[:, 0]
    sizes = np.bincount(numbers, frequencies, shape[0] + 1)[: shape[0], None]
    if fn == "count":
        require_matrix(*shape)
        return sizes.repeat(shape[1], axis=1)
    # A group that holds only zeros gives 0, unless its size makes that NaN.
    if not all_finite(sizes) or (fn == "centralmoment" and not sizes.all()):
        target = dense(target)
    elif fn in ("sum", "mean") and _suits_product(target, shape):
        sums = _sums_by_product(session, target, numbers, frequencies, shape[0])
        return sums if fn == "sum" else np.where(sizes != 0, sums / sizes, 0)
    cells = _GroupedCells(target, numbers, frequencies, shape[0])
    return cells.laid_out(_apply(fn, cells, order))


aggregate.sparse(aggregate.kernel)


def _suits_product(target: Matrix, result: Shape) -> bool:
    stored = target.nnz if is_sparse(target) else target.size
    return result[1] > 1 and stored >= max(_FEWEST_CELLS_FOR_PRODUCT, result[0] * result[1])


def _sums_by_product(
    session: Session, X: Matrix, groups: Dense, weights: Dense, count: int
) -> Dense:
    """This needs no array as large as X."""
    rows = np.flatnonzero(groups < count)
    members = from_cells((X.shape[0], count), rows, groups[rows], weights[rows].astype(X.dtype))
    multiply = sparse_product if is_sparse(members) or is_sparse(X) else product.kernel
    return dense(multiply(session, members, X, True, False))


def _apply(fn: str, cells: _GroupedCells, order: Any) -> Dense:
    match fn:
        case "sum":
            return cells.total(cells.values)
        case "mean":
            return cells.mean()
        case "variance":
            spread = cells.centred_total(2) / (cells.weight - 1)
            return np.where((cells.weight == 0) | (cells.weight == 1), 0, spread)
        case "min":
            return cells.extreme(np.minimum, np.inf)
        case "max":
            return cells.extreme(np.maximum, -np.inf)
    power = None if order is None else parse_double(scalar_text(order))
    if power is None or power not in MOMENT_ORDERS:
        raise Fault('aggregate needs order=2, 3 or 4 with fn="centralmoment"')
    return cells.centred_total(int(power)) / cells.weight
