"""Matrices joined side by side or one above the other."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ...lang.errors import Fault
from ...lang.gradients.rules import RuleWriter
from ...lang.types import Kind, Shape, size_text
from ..host_memory import require_matrix
from ..registry import builtin
from ..session import Session
from ..shapes import Shaped
from ..sparsity import csr, dense, scipy_sparse, settle, worth_sparse
from ..tuned import copying
from ..values import Dense, ListValue, Matrix, is_sparse, kind_of

_DOWN, _ACROSS = 0, 1
_NAMES = ("rbind", "cbind")


def joined_shape(parts: Sequence[Shaped], axis: int, noun: str = "matrices") -> Shape:
    shared = parts[0].shape[1 - axis]
    for position, part in enumerate(parts, 1):
        if part.shape[1 - axis] != shared:
            raise Fault(
                f"{_NAMES[axis]} needs {noun} with the same number of "
                f"{'rows' if axis == _ACROSS else 'columns'}, but the first is "
                f"{size_text(parts[0].shape)} and number {position} is {size_text(part.shape)}"
            )
    total = sum(part.shape[axis] for part in parts)
    return (shared, total) if axis == _ACROSS else (total, shared)


def _join_dense(session: Session, parts: Sequence[Dense], axis: int) -> Dense:
    shape = joined_shape(parts, axis)
    require_matrix(*shape, itemsize=parts[0].itemsize)
    joined = copying.joined(session, parts, axis, shape)
    return np.concatenate(parts, axis=axis) if joined is None else joined


def _join_any(parts: Sequence[Matrix], axis: int) -> Matrix:
    shape = joined_shape(parts, axis)
    non_zeros = sum(part.nnz if is_sparse(part) else int(np.count_nonzero(part)) for part in parts)
    if not worth_sparse(*shape, non_zeros):
        require_matrix(*shape, was_sparse=True)
        return np.concatenate([dense(part) for part in parts], axis=axis)
    stack = scipy_sparse().hstack if axis == _ACROSS else scipy_sparse().vstack
    return settle(stack([csr(part) for part in parts], format="csr"))


def matrices_in(parts: ListValue, axis: int) -> Iterator[Matrix]:
    for position, item in enumerate(parts.items, 1):
        if isinstance(item, ListValue):
            yield from matrices_in(item, axis)
        elif kind_of(item) == Kind.MATRIX:
            yield item
        else:
            found = kind_of(item).describe()
            raise Fault(f"{_NAMES[axis]} needs a list of matrices, but item {position} is {found}")


def _join_list(session: Session, parts: ListValue, axis: int) -> Matrix:
    matrices = list(matrices_in(parts, axis))
    if any(map(is_sparse, matrices)):
        return _join_any(matrices, axis)
    return _join_dense(session, matrices, axis) if matrices else np.zeros((0, 0))


def _gradient_of_parts(size: str, index: str) -> RuleWriter:
    """A range is never empty, so a part that is has its own case."""
    each = """
        first = last + 1; last = last + {size}({name})
        if (last < first) d{name} = zeros_like({name}) else d{name} = g[{index}]
    """
    return lambda parts: (
        "last = 0" + "".join(each.format(name=name, size=size, index=index) for name in parts)
    )


@builtin(
    "cbind(matrix X, matrix... more) -> matrix",
    aliases=("append",),
    shape=lambda X, *more: joined_shape((X, *more), _ACROSS),
    fresh=True,
    example="cbind(X, y, Y)",
    gradient=_gradient_of_parts("ncol", ", first:last"),
)
def cbind(session: Session, *parts: Dense) -> Dense:
    """Matrices side by side."""
    return _join_dense(session, parts, _ACROSS)


@cbind.sparse
def _(*parts: Matrix) -> Matrix:
    return _join_any(parts, _ACROSS)


@builtin(
    "rbind(matrix X, matrix... more) -> matrix",
    shape=lambda X, *more: joined_shape((X, *more), _DOWN),
    fresh=True,
    example="rbind(X, Y)",
    gradient=_gradient_of_parts("nrow", "first:last, "),
)
def rbind(session: Session, *parts: Dense) -> Dense:
    """Matrices one above the other."""
    return _join_dense(session, parts, _DOWN)


@rbind.sparse
def _(*parts: Matrix) -> Matrix:
    return _join_any(parts, _DOWN)


@builtin(
    "cbind(list parts) -> matrix",
    aliases=("append",),
    fresh=True,
    example="cbind(list(X, Y))",
    gradient="dparts = split(g, TRUE, parts)",
)
def cbind_list(session: Session, parts: ListValue) -> Matrix:
    """The matrices of a list, side by side."""
    return _join_list(session, parts, _ACROSS)


@builtin(
    "rbind(list parts) -> matrix",
    fresh=True,
    example="rbind(list(X, Y))",
    gradient="dparts = split(g, FALSE, parts)",
)
def rbind_list(session: Session, parts: ListValue) -> Matrix:
    """The matrices of a list, one above the other."""
    return _join_list(session, parts, _DOWN)


@builtin(
    "append(string text, string line) -> string",
    aliases=("cbind", "rbind"),
    example='append("first", "second")',
)
def append_line(text: str, line: str) -> str:
    """Two strings with a line break between them."""
    return f"{text}\n{line}"
