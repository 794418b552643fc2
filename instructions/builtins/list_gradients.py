"""The gradients of lists, and the records in which a forward pass leaves values for a backward one.

The gradient of a list is a list as long. In it the number 0 stands for the zeros of any element,
so that reading one of many matrices does not cost the zeros of all.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...lang.gradients.rules import each_of
from ...lang.types import Kind, Type
from ..registry import builtin
from ..session import Session
from ..values import ListValue, Matrix, Value, kind_of
from .gradients import zeros_like

_AS_THEY_ARE: dict[str, Any] = {"reads_cells": False}
_LIKE: dict[str, Any] = {"infer": lambda *types: types[-1].of_gradient(), **_AS_THEY_ARE}


def _is_number(value: Value) -> bool:
    return kind_of(value).within(Kind.NUMBER)


def _formed(session: Session, gradient: Value, like: Value) -> Value:
    """An element of a list's gradient, with the zeros that it may stand for."""
    is_zeros = _is_number(gradient) and not _is_number(like)
    return zeros_like.kernel(session, like) if is_zeros else gradient


@builtin(
    "@plus(any first, any second) -> any",
    infer=lambda first, second: Type(first.kind | second.kind),
    gradient="dfirst = g; dsecond = g",
    **_AS_THEY_ARE,
)
def plus(session: Session, first: Value, second: Value) -> Value:
    """The sum of two gradients of one value."""
    if _is_number(first) != _is_number(second):
        return second if _is_number(first) else first
    if isinstance(first, ListValue):
        return add_at.kernel(session, first, 1, True, second)
    return session.call("+", first, second)


@builtin(
    "@element(any gradients, int position, boolean several, any|unset like) -> any",
    gradient="dgradients = add_at(so_far, position, several, g); dlike = 0",
    **_LIKE,
)
def element(
    session: Session, gradients: ListValue, position: int, several: bool, like: Value
) -> Value:
    """The gradient of `like`, which is one element of a list, or a list of several."""
    if several:
        return ListValue(gradients.items[position - 1 :][: len(like.items)], like.names)
    return _formed(session, gradients.items[position - 1], like)


@builtin(
    "@add_at(any gradients, int position, boolean several, any more) -> list",
    gradient="dgradients = g; dmore = element(g, position, several, more)",
    **_AS_THEY_ARE,
)
def add_at(
    session: Session, gradients: ListValue, position: int, several: bool, more: Value
) -> ListValue:
    """The gradient of a list, with more added to one element or to several."""
    items = list(gradients.items)
    for at, item in enumerate(more.items if several else (more,), position - 1):
        items[at] = plus.kernel(session, items[at], item)
    return ListValue(tuple(items), gradients.names)


@builtin("@has_elements(any value, int count) -> boolean", **_AS_THEY_ARE)
def has_elements(value: Value, count: int) -> bool:
    """Whether it is a list of so many elements."""
    return isinstance(value, ListValue) and len(value.items) == count


@builtin("@filled(any gradient, any like) -> any", gradient="dgradient = g; dlike = 0", **_LIKE)
def filled(session: Session, gradient: Value, like: Value) -> Value:
    """The gradient as a script gets it: with all its zeros, and with the names of `like`."""
    gradient = _formed(session, gradient, like)
    if not isinstance(like, ListValue):
        return gradient
    pairs = zip(gradient.items, like.items, strict=True)
    return ListValue(tuple(filled.kernel(session, *pair) for pair in pairs), like.names)


@builtin(
    "@recast(any gradient, any like) -> any",
    gradient="dgradient = recast(g, gradient); dlike = 0",
    **_LIKE,
)
def recast(session: Session, gradient: Value, like: Value) -> Value:
    """The numbers of a gradient in the form of `like`: undoes `as.matrix` or `as.scalar`."""
    if isinstance(like, ListValue):
        parts = [gradient]
        if len(like.items) != 1:
            column = session.call("matrix", gradient, len(like.items), 1)
            parts = [session.call("[]", column, row + 1) for row in range(len(like.items))]
        pairs = zip(parts, like.items, strict=True)
        return ListValue(tuple(recast.kernel(session, *pair) for pair in pairs), like.names)
    if kind_of(like) != Kind.MATRIX:
        return session.call("as.scalar", gradient)
    cells = session.call("as.matrix", gradient)
    if cells.shape == (1, 1) != like.shape:
        return zeros_like.kernel(session, like)
    return session.call("matrix", cells, *like.shape)


@builtin(
    "@split(matrix joined, boolean across, list like) -> list",
    gradient="whole = filled(g, like); dlike = 0\n"
    "if (across) djoined = cbind(whole) else djoined = rbind(whole)",
    **_AS_THEY_ARE,
)
def split(session: Session, joined: Matrix, across: bool, like: ListValue) -> ListValue:
    """The parts of a matrix that `cbind` or `rbind` made of a list like this."""
    done = 0

    def parts(items: tuple[Value, ...]) -> Iterator[Value]:
        nonlocal done
        for item in items:
            if isinstance(item, ListValue):
                yield ListValue(tuple(parts(item.items)), item.names)
            elif 0 in item.shape:
                done += item.shape[across]
                yield 0.0
            else:
                first, done = done + 1, done + item.shape[across]
                yield session.call("[]", joined, *[(None, None)] * across, (first, done))

    return ListValue(tuple(parts(like.items)), like.names)


@builtin(
    "@record(any|scalars|unset... fields) -> list",
    gradient=each_of("fields", "d{name} = element(g, {position}, FALSE, {name})"),
    **_AS_THEY_ARE,
)
def record(*fields: Value) -> ListValue:
    """A list that can hold whatever a forward pass computes, or has left unassigned."""
    return ListValue(fields)


@builtin(
    "@field(any record, int position, int kinds) -> any",
    infer=lambda record, position, kinds: Type(Kind(kinds.constant)),
    gradient="drecord = add_at(so_far, position, FALSE, g)",
    **_AS_THEY_ARE,
)
def field(record: ListValue, position: int, kinds: int) -> Value:
    """An element of a record, which is known to be of these kinds."""
    return record.items[position - 1]
