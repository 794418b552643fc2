"""What a trace knows of values: symbols while it is recorded, and layouts at its two ends."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import Enum
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from ...gpu.array import DeviceArray
from ...gpu.errors import NotCapturable
from ...gpu.sparse import DeviceSparse
from ...instructions.values import ListValue, Value, is_sparse, kind_of
from ...lang.types import Kind, Shape

#: A symbol, a list of such values, or a plain value that is the same in every round.
Traced: TypeAlias = Any


class Formula(NamedTuple):
    """A C expression over `a`, `b` and `c`, which is computed only if something needs it."""

    expression: str
    operands: Sequence[Traced]
    #: How many formulas it is made of.
    size: int


class Symbol:
    """A value that may differ from round to round, though not in its type or its shape.

    It has a kind and a shape as values do, so builtins that read no cells can take it as it is.
    """

    __slots__ = ("formula", "is_late", "leaf", "name", "slot", "value")

    def __init__(self, value: Value, *, name: str = "", slot: int | None = None) -> None:
        #: What it is in the rehearsal.
        self.value = value
        #: Its variable on the host, and whether that is set only after the graph has run.
        self.name, self.is_late = name, False
        #: Its number among the values of the steps.
        self.slot = slot
        self.formula: Formula | None = None
        #: Its number among the round's inputs, if the steps can be given it.
        self.leaf: int | None = None

    @property
    def dml_kind(self) -> Kind:
        return kind_of(self.value)

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def nnz(self) -> int:
        return self.value.nnz

    @property
    def is_on_device(self) -> bool:
        """Or can be computed there."""
        return self.slot is not None or self.leaf is not None or self.formula is not None

    def _refuse(self, *others: object) -> NoReturn:
        raise NotCapturable("it needs on the host a value that changes")

    __bool__ = __float__ = __index__ = __eq__ = __ne__ = _refuse


def value_of(traced: Traced) -> Value:
    return traced.value if type(traced) is Symbol else traced


def is_named(traced: Traced) -> bool:
    """Whether the host has it, early or late."""
    return type(traced) is not Symbol or bool(traced.name)


def is_early(traced: Traced) -> bool:
    """Whether the host has it before the graph runs."""
    if type(traced) is ListValue:
        return all(map(is_early, traced.items))
    return type(traced) is not Symbol or (bool(traced.name) and not traced.is_late)


class Where(Enum):
    HOST = "on the host"
    DEVICE = "on the device"
    #: A matrix on the host that the loop does not change, and whose copy the steps can read.
    BOTH = "on both"


class Leaf(NamedTuple):
    """All that a trace assumes of one input or output that is no list."""

    where: Where
    type: type
    shape: tuple[int, ...] | None = None
    transposed: bool = False
    non_zeros: int | None = None


#: For a list, its names and the nesting of each element. None for anything else.
_Nesting: TypeAlias = "tuple[tuple[str, ...] | None, tuple[_Nesting, ...]] | None"


class Layout(NamedTuple):
    """Some values, by their lists and by what is in those."""

    nestings: tuple[_Nesting, ...]
    leaves: tuple[Leaf, ...]

    def nested(self, leaves: Sequence[Any]) -> list[Any]:
        given = iter(leaves)
        return [_nested(nesting, given) for nesting in self.nestings]


def flattened(values: Sequence[Any]) -> tuple[tuple[_Nesting, ...], list[Any]]:
    leaves: list[Any] = []
    return tuple([_nesting(value, leaves) for value in values]), leaves


def _nesting(value: Any, leaves: list[Any]) -> _Nesting:
    if type(value) is ListValue:
        return value.names, tuple([_nesting(item, leaves) for item in value.items])
    leaves.append(value)
    return None


def _nested(nesting: _Nesting, leaves: Iterator[Any]) -> Any:
    if nesting is None:
        return next(leaves)
    names, inner = nesting
    return ListValue(tuple(_nested(each, leaves) for each in inner), names)


def carried_leaf(value: Value) -> Leaf:
    """A dense matrix that a loop changes moves to the device."""
    if type(value) is np.ndarray:
        by_columns = value.flags.f_contiguous and not value.flags.c_contiguous
        return Leaf(Where.DEVICE, DeviceArray, value.shape, by_columns)
    if type(value) is DeviceArray:
        return Leaf(Where.DEVICE, DeviceArray, value.shape, value.transposed)
    return Leaf(Where.HOST, type(value), getattr(value, "shape", None))


def captured_leaf(value: Value) -> Leaf:
    if type(value) is DeviceSparse or is_sparse(value):
        where = Where.DEVICE if type(value) is DeviceSparse else Where.BOTH
        return Leaf(where, DeviceSparse, value.shape, non_zeros=value.nnz)
    leaf = carried_leaf(value)
    return leaf._replace(where=Where.BOTH) if type(value) is np.ndarray else leaf
