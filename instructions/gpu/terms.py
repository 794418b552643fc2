"""Adding terms up to a matrix, in the form that the host would give it."""

from __future__ import annotations

from typing import Any

from ...gpu.array import DeviceArray
from ...gpu.context import GPUContext
from ...gpu.sparse import DeviceSparse, Terms, as_dense
from ..sparsity import worth_sparse

_BYTES_TO_SORT_A_TERM = 44
# The operands must fit too.
_SHARE_OF_THE_LIMIT = 0.5


def fits(gpu: GPUContext, shape: tuple[int, int], terms: int, *, sort: bool) -> bool:
    """Whether there is room to add up this many terms."""
    rows, cols = shape
    sparse = worth_sparse(rows, cols, terms)
    room = 0 if sparse else rows * cols * gpu.dtype.itemsize
    if sparse or sort:
        room += 8 * rows + terms * _BYTES_TO_SORT_A_TERM
    return room <= _SHARE_OF_THE_LIMIT * gpu.memory.limit


def added_up(gpu: GPUContext, terms: Terms, *, sort: bool) -> Any:
    """`sort` asks for `sparse_sum`'s arithmetic in any case. The host takes what is too large."""
    if not fits(gpu, terms.shape, terms.number, sort=sort):
        return NotImplemented
    if not (sort or worth_sparse(*terms.shape, terms.number)):
        return terms.dense_sum(gpu)
    return settled(gpu, terms.sparse_sum(gpu, gpu.dtype))


def settled(gpu: GPUContext, S: DeviceSparse) -> DeviceArray | DeviceSparse:
    return S if worth_sparse(*S.shape, S.nnz) else as_dense(gpu, S)
