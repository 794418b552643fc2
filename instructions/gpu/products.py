"""Products on the GPU: dense, sparse and masked."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...gpu import reductions, sparse_products
from ...gpu.array import DeviceArray
from ...gpu.context import GPUContext
from ...gpu.copying import converted
from ...gpu.products import product_past_zeros
from ...gpu.sparse import DeviceSparse, as_dense, cells_at
from ..builtins import batches, product_parts, products
from ..sparsity import all_finite, worth_sparse
from ..values import is_sparse
from .calling import Deferred, traits
from .terms import added_up


def _stored_cells(X: Any) -> int:
    return getattr(X, "nnz", X.shape[0] * X.shape[1])


def _multiplications(A: Any, B: Any, transpose_a: bool, transpose_b: bool) -> float:
    return _stored_cells(A) * _stored_cells(B) / max(A.shape[0 if transpose_a else 1], 1)


def _turned(gpu: GPUContext, X: Any) -> Any:
    return X.T if type(X) is DeviceArray else X.transpose(gpu)


products.transpose.gpu(traits(transposed=True, sparse=True)(_turned))


@products.product.gpu
@traits(transposed=True, sparse=True, work=_multiplications)
def _(gpu: GPUContext, A: Any, B: Any, transpose_a: bool, transpose_b: bool) -> Any:
    if type(A) is type(B) is DeviceArray:
        return product_past_zeros(gpu, A.T if transpose_a else A, B.T if transpose_b else B)
    if type(A) is type(B):
        A, B = A.transpose(gpu) if transpose_a else A, B.transpose(gpu) if transpose_b else B
        return _product_of_two_sparse(gpu, A, B)
    if type(A) is DeviceSparse:
        return _sparse_product(gpu, A, B, transpose_a, transpose_b)
    result = _sparse_product(gpu, B, A, not transpose_b, not transpose_a)
    return result if result is NotImplemented else result.T


@batches.batch_matmul.gpu
@traits(work=lambda A, B, sizes, *rest: A.shape[0] * math.prod(sizes))
def _(gpu: GPUContext, A: DeviceArray, B: DeviceArray, sizes: Any, *turned: bool) -> DeviceArray:
    count, narrow = A.shape[0], gpu.narrows
    out = gpu.empty((count, sizes[0] * sizes[2]))
    if count:
        A, B = (converted(gpu, X, gpu.narrow_dtype) for X in (A, B))
        left, right = zip((A.address, B.address), turned, strict=True)
        gpu.cublas.gemm(sizes, left, right, out.address, A.dtype, 1.0, 0.0, narrow, count=count)
    return out


def _sparse_product(
    gpu: GPUContext, S: DeviceSparse, D: DeviceArray, transpose_s: bool, transpose_d: bool
) -> Any:
    """The host takes the products that are sparse themselves."""
    D = D.T if transpose_d else D
    rows, cols = S.shape[transpose_s], D.shape[1]
    if worth_sparse(rows, cols, S.nnz * cols):
        return NotImplemented
    return sparse_products.sparse_times_dense(gpu, S.transpose(gpu) if transpose_s else S, D)


def _product_of_two_sparse(gpu: GPUContext, A: DeviceSparse, B: DeviceSparse) -> Any:
    if not (A.nnz and _is_finite(gpu, A) and _is_finite(gpu, B)):
        return NotImplemented
    terms = sparse_products.terms_of_product(gpu, A, B)
    return added_up(gpu, terms, sort=gpu.settings.deterministic)


def _is_sparse(X: Any) -> bool:
    return type(X) is DeviceSparse or is_sparse(X)


def _is_finite(gpu: GPUContext, X: Any) -> bool:
    if type(X) is float:
        return math.isfinite(X)
    if type(X) is np.ndarray or is_sparse(X):
        return all_finite(X)
    if type(X) is DeviceSparse:
        return reductions.all_finite(gpu, X.values)
    return reductions.all_finite(gpu, X.result() if type(X) is Deferred else X)


@product_parts.can_mask.gpu
@traits(as_is=("W", "A", "B", "others"))
def _(gpu: GPUContext, W: Any, A: Any, B: Any, turn_a: bool, turn_b: bool, *others: Any) -> bool:
    left, right = A.shape[:: -1 if turn_a else 1], B.shape[:: -1 if turn_b else 1]
    return (
        _is_sparse(W)
        and not (_is_sparse(A) and _is_sparse(B))
        and product_parts.fits_mask(
            W.shape, left, right, [getattr(X, "shape", (1, 1)) for X in others]
        )
        and all(_is_finite(gpu, X) for X in (A, B, *others))
    )


# A W on the device may store zeros, which the host would drop. So that all three steps count the
# same cells, none of them passes such a W on to the host.


@product_parts.masked_product.gpu
@traits(transposed=True, sparse=True)
def _(gpu: GPUContext, W: Any, A: Any, B: Any, transpose_a: bool, transpose_b: bool) -> Any:
    A, B = as_dense(gpu, A), as_dense(gpu, B)
    A, B = A.T if transpose_a else A, B.T if transpose_b else B
    return sparse_products.sample_product(gpu, W.pattern, A, B)


@product_parts.masked_cells.gpu
@traits(transposed=True, sparse=True)
def _(gpu: GPUContext, W: DeviceSparse, X: Any) -> DeviceArray:
    return cells_at(gpu, W.pattern, X)


@product_parts.unmask.gpu
@traits(sparse=True)
def _(gpu: GPUContext, W: DeviceSparse, cells: DeviceArray) -> DeviceSparse:
    return DeviceSparse(W.pattern, cells)
