"""Lists. Indexing one gives a list, and a cast takes its one element out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...lang.errors import Fault, count_of, hint_among
from ...lang.gradients.rules import each_of
from ...lang.types import Kind
from ..registry import Builtin, Kernel, builtin
from ..scalar_maths import to_double
from ..selection import Index, select
from ..session import Session, Site
from ..values import ListValue, Matrix, Value, kind_of, type_of

_INDICES = "scalar|scalars rows = none, scalar|scalars cols = none"


def _on_lists(declaration: str, **fields: Any) -> Callable[[Kernel], Builtin]:
    return builtin(declaration, reads_cells=False, **fields)


@_on_lists(
    "list(any... items) -> list",
    named_rest=True,
    example="list(rate=0.1, W=X)",
    gradient=each_of("items", "d{name} = element(g, {position}, FALSE, {name})"),
)
def make_list(site: Site, *items: Value) -> ListValue:
    """A list of any values, all with names or all without."""
    names = tuple(name for name in site.names if name is not None)
    if names and len(names) < len(items):
        raise Fault("either all the elements of a list have names, or none has")
    _require_distinct(names)
    return ListValue(items, names or None)


def _require_distinct(names: tuple[str, ...]) -> None:
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise Fault(f"the list would have two elements named '{twice}'")


def _number(items: ListValue, index: Any) -> Any:
    if type(index) is not str:
        return index
    names = items.names or ()
    if index not in names:
        raise Fault(f"the list has no element named '{index}'", hint_among(index, names))
    return names.index(index) + 1


def _chosen(items: ListValue, rows: Index, cols: Index) -> slice:
    select(cols, 1, "column")
    numbers = (
        tuple(_number(items, end) for end in rows) if type(rows) is tuple else _number(items, rows)
    )
    chosen = select(numbers, len(items.items), "element")
    assert isinstance(chosen, slice)
    return chosen


@_on_lists("@position(list X, scalar|scalars rows = none) -> int")
def first_position(items: ListValue, rows: Index) -> int:
    """The number of the first element that an index selects."""
    return _chosen(items, rows, None).start + 1


@_on_lists(
    f"[](list X, {_INDICES}) -> list",
    example='L["a"]',
    gradient="drows = 0; dcols = 0; dX = add_at(so_far, position(X, rows=rows), TRUE, g)",
)
def sublist(items: ListValue, rows: Index, cols: Index) -> ListValue:
    """The list of the elements at a position, a name, or a range of either."""
    chosen = _chosen(items, rows, cols)
    return ListValue(items.items[chosen], items.names and items.names[chosen])


@_on_lists(
    f"[]=(list X, any value, boolean owned = FALSE, {_INDICES}) -> list",
    gradient="""
        drows = 0; dcols = 0; first = position(X, rows=rows); old = X[rows, cols]
        dvalue = element(g, first, has_elements(value, length(old)), value)
        dX = element(g, 1, TRUE, X); dX[first:(first + length(old) - 1)] = zeros_like(old)
    """,
)
def assign_elements(
    items: ListValue, value: Value, owned: bool, rows: Index, cols: Index
) -> ListValue:
    """The list with a value at one position, or with a list's elements over a range. Those of
    a named list bring their names, unless the index is one name."""
    chosen = _chosen(items, rows, cols)
    count = chosen.stop - chosen.start
    spreads = isinstance(value, ListValue) and len(value.items) == count
    new = value if spreads else ListValue((value,))
    if len(new.items) != count:
        raise Fault(f"a range of {count} elements needs a list of as many on the right side")
    names = items.names
    if names and new.names and type(rows) is not str:
        names = _spliced(names, chosen, new.names)
    return ListValue(_spliced(items.items, chosen, new.items), names)


def _spliced(old: tuple[Any, ...], chosen: slice, new: tuple[Any, ...] = ()) -> tuple[Any, ...]:
    return old[: chosen.start] + new + old[chosen.stop :]


@_on_lists(
    "append(list X, any value) -> list",
    aliases=("rbind", "cbind"),
    example="append(L, list(c=3))",
    gradient="""
        dX = element(g, 1, TRUE, X)
        dvalue = element(g, length(X) + 1, has_elements(value, length(g) - length(X)), value)
    """,
)
def append(items: ListValue, value: Value) -> ListValue:
    """The list with one more element. To a named list, it adds those of another named list."""
    if items.names is None:
        # `l[i]` is a list of one, and it is the element that is meant.
        is_single = isinstance(value, ListValue) and len(value.items) == 1
        return ListValue((*items.items, value.items[0] if is_single else value))
    if not isinstance(value, ListValue) or (value.items and value.names is None):
        raise Fault("an element of a named list needs a name", "append list(name=value)")
    names = items.names + (value.names or ())
    _require_distinct(names)
    return ListValue(items.items + value.items, names)


@_on_lists(
    "remove(list X, scalar position) -> list rest, list taken",
    example="remove(L, 1)",
    gradient="""
        dposition = 0; at = position(X, position); dX = add_at(so_far, at, TRUE, g2)
        if (at > 1) dX = add_at(dX, 1, TRUE, g1[1:(at - 1)])
        if (at < length(X)) dX = add_at(dX, at + 1, TRUE, g1[at:length(g1)])
    """,
)
def remove(items: ListValue, position: Any) -> tuple[ListValue, ListValue]:
    """The list without one element, and the list of that element."""
    chosen = _chosen(items, position, None)
    rest = ListValue(_spliced(items.items, chosen), _spliced(items.names or (), chosen) or None)
    return rest, sublist.kernel(items, position, None)


for _name in ("length", "nrow"):
    _on_lists(f"{_name}(list X) -> int", doc="The number of elements.", example=f"{_name}(L)")(
        lambda items: len(items.items)
    )
_on_lists("ncol(list X) -> int", doc="Always 1.", example="ncol(L)")(lambda items: 1)


@_on_lists(
    "as.scalar(list X) -> scalar",
    aliases=("castAsScalar",),
    example="as.scalar(L[1])",
    gradient="dX = recast(g, X)",
)
def scalar_element(session: Session, items: ListValue) -> Value:
    """The one element of a list, as a scalar."""
    if len(items.items) != 1:
        raise Fault(f"as.scalar needs a list of one element, but this has {len(items.items)}")
    [element] = items.items
    return element if kind_of(element).within(Kind.SCALAR) else session.call("as.scalar", element)


@_on_lists("as.matrix(list X) -> matrix", example="as.matrix(L[2])", gradient="dX = recast(g, X)")
def matrix_element(session: Session, items: ListValue) -> Matrix:
    """The one element of a list as a matrix, or a list of scalars as a column."""
    if len(items.items) == 1:
        return session.call("as.matrix", items.items[0])
    for item in items.items:
        if not kind_of(item).within(Kind.SCALAR):
            has = count_of(len(items.items), "element")
            raise Fault(
                f"as.matrix needs one element or only scalars, but of the list's {has} "
                f"one is {type_of(item).describe()}",
                "rbind and cbind join a list of matrices",
            )
    return np.array([to_double(item) for item in items.items], session.dtype).reshape(-1, 1)


@_on_lists(
    "as.list(any X) -> list",
    example="as.list(L)",
    gradient="""
        if (!has_kind(X, LIST)) dX = element(g, 1, FALSE, X)
        else if (is_nested(X)) dX = add_at(zeros_like(X), 1, FALSE, g)
        else dX = g
    """,
)
def list_element(value: Value) -> ListValue:
    """The list that is a list's one element. Any other list stays as it is, and any other value
    becomes a list of one."""
    if not isinstance(value, ListValue):
        return ListValue((value,))
    return value.items[0] if is_nested.kernel(value) else value


@_on_lists("@is_nested(list X) -> boolean")
def is_nested(items: ListValue) -> bool:
    """Whether the list's one element is a list."""
    return len(items.items) == 1 and isinstance(items.items[0], ListValue)
