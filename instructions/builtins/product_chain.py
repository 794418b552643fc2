"""A chain of matrix products, computed in the order that costs least."""

from __future__ import annotations

from itertools import pairwise

from ...lang.chain_order import Order, cheapest_order
from ...lang.types import Shape
from ..registry import builtin
from ..session import Session
from ..shapes import Shaped
from ..values import Matrix
from .products import product_shape


def _chain_shape(transposed: str, *factors: Shaped) -> Shape:
    flagged = [(factor, flag == "t") for factor, flag in zip(factors, transposed, strict=True)]
    shapes = [product_shape(A, B, first, second) for (A, first), (B, second) in pairwise(flagged)]
    return shapes[0][0], shapes[-1][1]


@builtin(
    "@chain(string transposed, matrix... factors) -> matrix",
    shape=_chain_shape,
    fresh=True,
    reads_cells=False,
)
def chain(session: Session, transposed: str, *factors: Matrix) -> Matrix:
    """The product of the factors. `transposed` has a `t` or an `n` for each."""
    shapes = [
        X.shape[::-1] if flag == "t" else X.shape
        for X, flag in zip(factors, transposed, strict=True)
    ]
    sizes = (shapes[0][0], *(cols for _, cols in shapes))
    order = cheapest_order(sizes, tuple(map(_density, factors)))
    return _compute(session, order, transposed, factors)[0]


def _compute(
    session: Session, order: Order, transposed: str, factors: tuple[Matrix, ...]
) -> tuple[Matrix, bool]:
    if isinstance(order, int):
        return factors[order], transposed[order] == "t"
    (A, first), (B, second) = (_compute(session, part, transposed, factors) for part in order)
    return session.call("%*%", A, B, first, second), False


def _density(X: Matrix) -> float:
    non_zeros = getattr(X, "nnz", None)
    return 1.0 if non_zeros is None else non_zeros / max(1, X.shape[0] * X.shape[1])
