"""Products of many small matrices, each stored in one row."""

from __future__ import annotations

from typing import Any

from ...lang.errors import Fault
from ...lang.types import Shape
from ..allocation import require_room
from ..registry import builtin
from ..shapes import Shaped, require_shape
from ..values import Dense


def _product_shape(A: Shaped, B: Shaped, sizes: tuple[int, ...]) -> Shape:
    if len(sizes) != 3 or min(sizes) < 1:
        raise Fault("the sizes of batch_matmul must be three positive numbers, [M, K, N]")
    rows, inner, cols = sizes
    count = A.shape[0]
    require_shape("A", A, (count, rows * inner), "each row holds a matrix of M x K cells")
    require_shape("B", B, (count, inner * cols), "it has K x N cells for each row of A")
    return count, rows * cols


def _stack(X: Dense, rows: int, cols: int, transposed: bool) -> Dense:
    if transposed:
        return X.reshape(len(X), cols, rows).transpose(0, 2, 1)
    return X.reshape(len(X), rows, cols)


@builtin(
    "batch_matmul(matrix A, matrix B, ints sizes, boolean transpose_a = FALSE, "
    "boolean transpose_b = FALSE) -> matrix",
    shape=_product_shape,
    fresh=True,
    example="batch_matmul(X, Y, sizes=[2, 4, 2], transpose_b=TRUE)",
    gradient="""
        M = size_at(sizes, 1); K = size_at(sizes, 2); N = size_at(sizes, 3)
        if (transpose_a) dA = batch_matmul(B, g, [K, N, M], transpose_b, TRUE)
        else dA = batch_matmul(g, B, [M, N, K], FALSE, !transpose_b)
        if (transpose_b) dB = batch_matmul(g, A, [N, M, K], TRUE, transpose_a)
        else dB = batch_matmul(A, g, [K, M, N], !transpose_a, FALSE)
    """,
)
def batch_matmul(
    xp: Any, A: Dense, B: Dense, sizes: tuple[int, ...], transpose_a: bool, transpose_b: bool
) -> Dense:
    """For each row, the product of the M x K matrix in that row of `A` and the K x N matrix in that
    of `B`. `sizes` is `[M, K, N]`, after any transposing."""
    shape = _product_shape(A, B, sizes)
    require_room(xp, shape, A.dtype)
    rows, inner, cols = sizes
    left, right = _stack(A, rows, inner, transpose_a), _stack(B, inner, cols, transpose_b)
    return xp.matmul(left, right).reshape(shape)


@builtin("@size_at(ints sizes, int position) -> int")
def size_at(sizes: tuple[int, ...], position: int) -> int:
    """One of the numbers in brackets."""
    return sizes[position - 1]
