"""Aggregates over all rows: each block gives a partial result, and those are combined."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ....instructions.reductions import Axis, cells_per_result
from ....instructions.registry import Builtin
from ....instructions.session import Session
from ....instructions.values import Matrix, is_sparse
from ....lang.types import Shape
from ..blocks import run_builtin
from ..matrices import Partitioned, Turned
from ..work import Rows, Work
from . import rule


def plus(session: Session, a: Any, b: Any) -> Any:
    return a + b if type(a) is float else session.call("+", a, b)


def _least(session: Session, a: Any, b: Any) -> Any:
    return np.minimum(a, b)


def _greatest(session: Session, a: Any, b: Any) -> Any:
    return np.maximum(a, b)


def _either(session: Session, a: bool, b: bool) -> bool:
    return a or b


class Split(NamedTuple):
    #: The builtin that gives a block's part.
    partial: str
    combine: Callable[..., Any]
    is_mean: bool = False

    def finished(self, session: Session, combined: Any, of: Shape) -> Any:
        """The aggregate of a matrix of this shape, from its combined parts."""
        if not self.partial.startswith("col"):
            return float(combined) / (math.prod(of) if self.is_mean else 1) + 0.0
        return session.call("/", combined, of[0]) if self.is_mean else combined


SPLITS = {
    "sum": Split("sum", plus),
    "mean": Split("sum", plus, is_mean=True),
    "min": Split("min", _least),
    "max": Split("max", _greatest),
    "colSums": Split("colSums", plus),
    "colMeans": Split("colSums", plus, is_mean=True),
    "colMins": Split("colMins", _least),
    "colMaxs": Split("colMaxs", _greatest),
}
_SPREADS = ("var", "sd", "colVars", "colSds")
_PRODUCTS = ("prod", "colProds")


def _call(session: Session, name: str, X: Matrix) -> Any:
    return session.call(name, X)


@rule(*(f"{name}(matrix X)" for name in (*SPLITS, *_SPREADS, *_PRODUCTS)))
def aggregate(work: Work, record: Builtin, X: Matrix) -> Any:
    name, call = record.name, work.session.call
    if type(X) is Turned and name.startswith("col"):
        return call("t", call(name.replace("col", "row"), X.original))
    X = X.original if type(X) is Turned else X
    if name in _SPREADS:
        return _spread(work, name, X)
    if name in _PRODUCTS:
        return _product(work, 0 if name == "colProds" else None, X)
    split = SPLITS[name]
    parts = work.fold(split.combine, X.layout, work.each(_call, X.layout, split.partial, Rows(X)))
    return split.finished(work.session, parts, X.shape)


def _product(work: Work, axis: Axis, X: Partitioned) -> Any:
    """The blocks take turns, since it depends on the order whether a product leaves the range."""
    so_far = None
    for block, lane in zip(work.blocks(X), X.layout.lanes, strict=True):
        [so_far] = work.cluster.submit(work.name, _multiplied, [[axis, block, so_far]], [lane])
    [(product, has_zero)] = work.cluster.fetch([so_far])
    result = np.where(has_zero, 0, product)
    return float(result) if axis is None else result[None, :]


def _multiplied(
    session: Session, axis: Axis, X: Matrix, so_far: tuple[Any, Any] | None
) -> tuple[Any, Any]:
    """The product so far, and whether a cell was zero, which wins over NaN and Infinity."""
    product, has_zero = so_far or (np.ones(() if axis is None else X.shape[1], X.dtype), False)
    has_zero = has_zero | ((X != 0).sum(axis=axis) < cells_per_result(X, axis))
    if axis is None:
        return (X.data if is_sparse(X) else X).prod(initial=product), has_zero
    if not is_sparse(X):
        return np.vstack([product, X]).prod(axis=0), has_zero
    np.multiply.at(product := product.copy(), X.indices, X.data)
    return product, has_zero


def _spread(work: Work, name: str, X: Partitioned) -> Any:
    by_column = name.startswith("col")
    moments = work.each(_moments, X.layout, by_column, Rows(X))
    count, _, squares = work.fold(_pooled, X.layout, moments)
    variance = squares / max(1, count - 1)
    spread = np.sqrt(variance) if name in ("sd", "colSds") else variance
    return spread if by_column else float(spread)


def _moments(session: Session, by_column: bool, X: Matrix) -> tuple[int, Any, Any]:
    """The count, the mean, and the sum of squared distances from that."""
    count = X.shape[0] if by_column else math.prod(X.shape)
    mean, variance = ("colMeans", "colVars") if by_column else ("mean", "var")
    return count, session.call(mean, X), session.call(variance, X) * max(1, count - 1)


def _pooled(session: Session, a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[int, Any, Any]:
    count, gap = a[0] + b[0], b[1] - a[1]
    return count, a[1] + gap * (b[0] / count), a[2] + b[2] + gap * gap * (a[0] * b[0] / count)


@rule("contains(")
def contains(work: Work, record: Builtin, target: Matrix, pattern: Any) -> Any:
    if type(target) is not Partitioned:
        return NotImplemented
    found = work.each(run_builtin, target.layout, record.declaration, Rows(target), pattern)
    return work.fold(_either, target.layout, found)
