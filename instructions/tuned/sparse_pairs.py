"""The product of two sparse matrices, a row at a time, by Gustavson's method.

A row's sums are kept in a dense array. A bit marks each column that has one, and a second level of
bits marks the words in use, so that the columns come out in order without a sort.
"""

from __future__ import annotations

import numpy as np

from ...gpu.sizes import pieces
from ..allocation import require_sparse
from ..host_memory import require_matrix
from ..native.functions import native, parts_for
from ..native.language import Array, bits_of, rolled, unsigned
from ..session import Session
from ..sparsity import from_rows, worth_sparse
from ..values import Matrix, Sparse
from .compressed import Compressed, arrays_of, row_share, starts_from

_BITS = 64
# Each thread has a row of sums, so wide rows leave room for fewer threads.
_WIDEST, _MOST_SUMS = 2**24, 2**26
# A result of no more cells is added up in place if it may be dense, without counting first.
_CHEAP_CELLS = 2**23
_EXPONENT_BIAS, _FRACTION_BITS = 1023, 52
_NANOSECONDS_OF_PAIR, _NANOSECONDS_SAVED_ON_PAIR = 2, 8
_COUNTS = False


@native
def _into_dense(
    part: int, parts: int, rows: int, cols: int, A: Compressed, B: Compressed, C: Array
) -> None:
    first, last = row_share(part, parts, rows, A.starts)
    for row in rolled(first, last):
        for a in rolled(A.starts[row], A.starts[row + 1]):
            factor, k = A.values[a], A.columns[a]
            for b in rolled(B.starts[k], B.starts[k + 1]):
                C[row * cols + B.columns[b]] += factor * B.values[b]


@native
def _lowest_bit(word: int) -> int:
    return (bits_of(float(unsigned(word & -word))) >> _FRACTION_BITS) - _EXPONENT_BIAS


@native
def _into_sparse(
    part: int, parts: int, seat: int, rows: int, tops: int, A: Compressed, B: Compressed,
    all_marks: Array, all_sums: Array, C: Compressed,
) -> None:  # fmt: skip
    """Count each row's cells into the next start, or store them from its own. A thread's marks and
    sums are zeros before and after each row."""
    first, last = row_share(part, parts, rows, A.starts)
    marks, sums = all_marks + seat * tops * (_BITS + 1), all_sums + seat * tops * _BITS * _BITS
    top_marks = marks + tops * _BITS
    for row in rolled(first, last):
        for a in rolled(A.starts[row], A.starts[row + 1]):
            factor, k = A.values[a], A.columns[a]
            for b in rolled(B.starts[k], B.starts[k + 1]):
                col = B.columns[b]
                marks[col // _BITS] |= 1 << col % _BITS
                top_marks[col // (_BITS * _BITS)] |= 1 << col // _BITS % _BITS
                if not _COUNTS:
                    sums[col] += factor * B.values[b]
        at = 0 if _COUNTS else C.starts[row]
        for top in rolled(tops):
            words, top_marks[top] = top_marks[top], 0
            while words:
                word, words = top * _BITS + _lowest_bit(words), words & words - 1
                bits, marks[word] = marks[word], 0
                while bits:
                    col, bits = word * _BITS + _lowest_bit(bits), bits & bits - 1
                    if not _COUNTS:
                        C.values[at], C.columns[at], sums[col] = sums[col], col, 0
                    at += 1
        if _COUNTS:
            C.starts[row + 1] = at


def product(session: Session, A: Sparse, B: Sparse) -> Matrix | None:
    """Of two matrices in compressed rows."""
    shape = rows, cols = A.shape[0], B.shape[1]
    pairs, tops = int(np.diff(B.indptr)[A.indices].sum(dtype=np.int64)), pieces(cols, _BITS**2)
    if cols > _WIDEST or rows * (tops - 1) > 8 * pairs or A.dtype != B.dtype:
        return None
    if not session.native.pays(_into_sparse, pairs * _NANOSECONDS_SAVED_ON_PAIR):
        return None
    parts = parts_for(pairs * _NANOSECONDS_OF_PAIR)
    threads = min(session.threads, parts, _MOST_SUMS // max(cols, 1))
    factors = *arrays_of(A), *arrays_of(B)
    if rows * cols > _CHEAP_CELLS or worth_sparse(*shape, pairs):
        marks = np.zeros(threads * tops * (_BITS + 1), np.int64)
        sums, counts = np.zeros(threads * tops * _BITS**2, A.dtype), np.zeros(rows + 1, np.int64)
        operands = threads, parts, rows, tops, *factors, marks, sums
        _into_sparse.where(_COUNTS=True).parallel(*operands, sums, counts, counts)
        starts = starts_from(counts)
        if worth_sparse(*shape, stored := int(starts[-1])):
            require_sparse(shape, stored)
            values, columns = np.empty(stored, A.dtype), np.empty(stored, starts.dtype)
            _into_sparse.parallel(*operands, values, columns, starts)
            return from_rows(shape, values, columns, starts)
    require_matrix(*shape, itemsize=A.dtype.itemsize)
    C = np.zeros(shape, A.dtype)
    _into_dense.parallel(threads, parts, *shape, *factors, C)
    return C
