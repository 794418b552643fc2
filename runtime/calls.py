"""What generated code needs to call functions, test conditions and count loops."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Sequence
from typing import Any

from ..instructions.scalar_maths import to_int
from ..instructions.spelling import scalar_text
from ..instructions.values import Value, kind_of
from ..lang.errors import Fault
from ..lang.ir import Statement
from ..lang.misfits import BOUND, convertible, not_a_number, wrong_kind, wrong_result
from ..lang.types import INT_MAX, Kind

DEEPEST_CALL = 50_000

#: A call of a function that may recurse. It yields the calls that it makes, and is sent results.
DeepCall = Generator[Any, Any, Any]

_CASTS: dict[Kind, Callable[[Any], Any]] = {
    Kind.INT: to_int,
    Kind.DOUBLE: float,
    Kind.BOOLEAN: bool,
    Kind.STRING: scalar_text,
}


class FailedAt(Exception):
    """Says where its cause arose, if one line of generated code ran many statements."""

    def __init__(self, statement: Statement, operands: Sequence[Value] | None = None) -> None:
        self.statement, self.operands = statement, operands


def drive(call: DeepCall) -> Any:
    """Run calls on a stack of our own, since Python's is short and its limit is global."""
    callers: list[DeepCall] = []
    result: Any = None
    error: Exception | None = None
    while True:
        try:
            callee = call.send(result) if error is None else call.throw(error)
        except StopIteration as finished:
            if not callers:
                return finished.value
            call, result, error = callers.pop(), finished.value, None
        except Exception as raised:
            if not callers:
                raise
            call, error = callers.pop(), raised  # so that the traceback shows every caller
        else:
            if len(callers) < DEEPEST_CALL:
                callers.append(call)
                call, result = callee, None
            else:
                message = f"calls are nested deeper than the limit of {DEEPEST_CALL}"
                error = Fault(message, "does the recursion ever end?")


def conversion(
    declared: Kind, function: str, name: str, *, is_result: bool
) -> Callable[[Value], Value]:
    """What makes a value fit a function's parameter or result."""
    accepted, cast = convertible(declared), _CASTS.get(declared)

    def convert(value: Value) -> Value:
        if value is None:
            return None
        kind = kind_of(value)
        if not kind.within(accepted):
            raise (wrong_result if is_result else wrong_kind)(function, name, declared, kind)
        if is_result and declared == Kind.INT and kind == Kind.DOUBLE and not value.is_integer():
            raise Fault(
                f"{function} declares '{name}' as an int, but it is {scalar_text(value)}",
                "declare it as a double, or cut it with as.integer()",
            )
        return cast(value) if cast else value

    return convert


def number(role: str, value: Value) -> Value:
    if not kind_of(value).within(Kind.NUMBER):
        raise not_a_number(role, kind_of(value))
    return value


def steps(first: Value, last: Value, step: Value = None) -> range:
    """The values of a `for` loop's variable."""
    for bound in (first, last, step):
        if bound is not None and type(bound) is not int and not math.isfinite(number(BOUND, bound)):
            raise Fault(f"a loop's bound cannot be {scalar_text(bound)}")
    start, end = int(first), int(last)
    if abs(end - start) >= INT_MAX or max(abs(start), abs(end)) > INT_MAX:
        raise Fault("this loop's bounds are beyond the range of an int")
    stride = (1 if start <= end else -1) if step is None else int(step)
    if stride == 0:
        message = f"a step of {scalar_text(step)} is cut to 0, so the loop would never end"
        raise Fault(message, "count in whole numbers, and scale the variable in the body")
    return range(start, end + (1 if stride > 0 else -1), stride)


def is_collection(value: Value) -> bool:
    return kind_of(value).overlaps(Kind.LIST | Kind.FRAME)


def is_set(name: Value, variables: dict[str, Value]) -> bool:
    if type(name) is not str:
        raise wrong_kind("exists", "name", Kind.STRING, kind_of(name))
    return variables.get(name) is not None


def fail(message: str) -> None:
    raise Fault(message)
