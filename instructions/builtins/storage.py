"""Hints about how SystemDS should store a value. dmlrt chooses that itself."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...lang.gradients.rules import FLAT
from ..registry import builtin
from ..shapes import Shaped, require_shape
from ..sparsity import all_finite, row_numbers, with_values
from ..values import Dense, Matrix, Sparse, Value

for _name in ("compress", "decompress", "local"):

    @builtin(
        f"{_name}(matrix|frame X) -> matrix|frame",
        infer=lambda X: X,
        reads_cells=False,
        example=f"{_name}(X)",
        gradient="dX = g",
    )
    def unchanged(X: Value) -> Value:
        """`X` itself. In SystemDS this changes only how or where it is stored."""
        return X


def _quantized_shape(X: Shaped, scale: Any) -> tuple[int, int]:
    if hasattr(scale, "shape"):
        require_shape("scale", scale, (X.shape[0], 1), "give one factor, or one for each row")
    return X.shape


@builtin(
    "quantize_compress(matrix X, matrix|double scale) -> matrix",
    shape=_quantized_shape,
    fresh=True,
    example="quantize_compress(X, 10)",
    gradient=FLAT,
)
def quantize_compress(xp: Any, X: Dense, scale: Dense | float) -> Dense:
    """`floor(X * scale)`, where `scale` is a number or a column with one for each row."""
    return xp.floor(X * scale)


@quantize_compress.sparse
def _(X: Sparse, scale: Dense | float) -> Matrix:
    factors = np.broadcast_to(scale, (X.shape[0], 1))
    if not all_finite(factors):
        return NotImplemented
    return with_values(X, np.floor(X.data * factors[row_numbers(X), 0]))
