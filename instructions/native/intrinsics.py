"""The functions that native code may call: `language`'s primitives, and some of Python's own."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from .builder import Builder
from .errors import CompileError
from .language import IN_C_LIBRARY, IN_LLVM, Primitive
from .machine import architecture, has_fma, register_bytes
from .values import (
    BOOL,
    BYTE,
    DOUBLE,
    INT,
    INT32,
    UNSIGNED,
    Number,
    Operand,
    Pointer,
    Value,
    literal,
    type_of,
    vector_literal,
)

#: Each takes the builder, then the call's arguments.
INTRINSICS: dict[object, Callable[..., Any]] = {}
# Threads have small stacks on some systems.
_MOST_SCRATCH_BYTES = 2**16


def _primitive(define: Callable[..., Any]) -> Callable[..., Any]:
    INTRINSICS[Primitive(define.__name__)] = define
    return define


def _cell(like: Operand) -> Number:
    type = type_of(like)
    return (type.cell if isinstance(type, Pointer) else type).times(0)


def _as(to: Number, code: Builder, x: Operand) -> Value:
    return code.convert(x, to.times(type_of(x).lanes))


def _floats(code: Builder, *operands: Operand) -> list[Value]:
    values = code.alike(*operands)
    return [each if each.type.kind == "f" else _as(DOUBLE, code, each) for each in values]


def _in_llvm(name: str, code: Builder, *operands: Operand) -> Value:
    values = _floats(code, *operands)
    return code.call(f"llvm.{name}.{values[0].type.suffix}", values[0].type, *values)


def _in_c_library(name: str, code: Builder, *operands: Operand) -> Value:
    values = _floats(code, *operands)
    type = values[0].type
    if not type.lanes:
        return code.call(name + "f" * (type.bits == 32), type, *values)
    result = Value(type, "undef")
    for place in range(type.lanes):
        one = _in_c_library(name, code, *(lane(code, each, place) for each in values))
        result = code.emit(type, f"insertelement {result}, {one}, i32 {place}")
    return result


def lane(code: Builder, vector: Value, place: Operand) -> Value:
    return code.emit(_cell(vector), f"extractelement {vector}, {code.convert(place, INT)}")


def _absolute(code: Builder, x: Operand) -> Operand:
    if not isinstance(x, Value):
        return abs(x)
    if x.type.kind == "f":
        return _in_llvm("fabs", code, x)
    return code.select(code.compare("<", x, 0), code.binary("-", 0, x), x)


def _extreme(symbol: str, code: Builder, *operands: Any) -> Any:
    if not any(isinstance(each, Value) for each in operands):
        return min(operands) if symbol == "<" else max(operands)
    return reduce(lambda a, b: code.select(code.compare(symbol, a, b), a, b), operands)


def _overflows(operation: str, code: Builder, a: Operand, b: Operand) -> Value:
    name = f"llvm.s{operation}.with.overflow.i64"
    pair = code.call(name, "{i64, i1}", code.convert(a, INT), code.convert(b, INT))
    return code.emit(BOOL, f"extractvalue {pair}, 1")


def _atomic(operation: str, code: Builder, array: Value, at: Operand, x: Operand) -> Value:
    operands = f"{code.offset(array, at)}, {code.convert(x, _cell(array))}"
    return code.emit(_cell(array), f"atomicrmw {operation} {operands} seq_cst")


INTRINSICS |= {
    int: partial(_as, INT),
    float: partial(_as, DOUBLE),
    bool: partial(_as, BOOL),
    abs: _absolute,
    min: partial(_extreme, "<"),
    max: partial(_extreme, ">"),
    math.isnan: lambda code, x: code.compare("!=", x, x),
    math.isinf: lambda code, x: code.compare("==", _absolute(code, x), math.inf),
    math.isfinite: lambda code, x: code.compare("<", _absolute(code, x), math.inf),
    Primitive("unsigned"): partial(_as, UNSIGNED),
    Primitive("int32"): partial(_as, INT32),
    Primitive("real"): lambda code, x: _as(code.real, code, x),
    Primitive("cast"): lambda code, x, like: _as(_cell(like), code, x),
    Primitive("width_of"): lambda code, x: _cell(x).bits,
    Primitive("fma"): partial(_in_llvm, "fmuladd"),
    Primitive("fuses"): lambda code: has_fma(),
    Primitive("where"): Builder.select,
    Primitive("quotient"): lambda code, a, b: code.binary("quotient", a, b),
    Primitive("remainder"): lambda code, a, b: code.binary("remainder", a, b),
    Primitive("add_overflows"): partial(_overflows, "add"),
    Primitive("subtract_overflows"): partial(_overflows, "sub"),
    Primitive("multiply_overflows"): partial(_overflows, "mul"),
    Primitive("splat"): lambda code, x, lanes: code.convert(x, _cell(x).times(lanes)),
    Primitive("iota"): lambda code, lanes: vector_literal(range(lanes), INT.times(lanes)),
    Primitive("atomic_add"): partial(_atomic, "add"),
    Primitive("atomic_swap"): partial(_atomic, "xchg"),
}
INTRINSICS |= {getattr(math, name): partial(_in_llvm, name) for name in IN_LLVM}
INTRINSICS |= {getattr(math, name): partial(_in_c_library, name) for name in IN_C_LIBRARY}


@_primitive
def scratch(code: Builder, count: int, like: Operand) -> Value:
    type = type_of(like)
    cell = type.cell if isinstance(type, Pointer) else type
    size = cell.bits // 8 * (cell.lanes or 1)
    if not isinstance(count, int) or count * size > _MOST_SCRATCH_BYTES:
        raise CompileError("the size of scratch must be small, and known while compiling")
    return Value(Pointer(cell), code.allocate(cell, count))


@_primitive
def registers(code: Builder, count: int, array: Value) -> Value:
    zeros = literal(0, _cell(array).times(lanes_of(code, array)))
    vectors = scratch(code, count, zeros)
    for place in range(count):
        code.write(vectors, place, zeros)
    return vectors


@_primitive
def bits_of(code: Builder, x: Operand) -> Value:
    (value,) = code.alike(x)
    return code.reinterpret(value, value.type._replace(kind="i"))


@_primitive
def from_bits(code: Builder, x: Operand) -> Value:
    (value,) = code.alike(x)
    return code.reinterpret(value, value.type._replace(kind="f"))


@_primitive
def lanes_of(code: Builder, x: Operand) -> int:
    type = type_of(x)
    return 8 * register_bytes() // type.cell.bits if isinstance(type, Pointer) else type.lanes


def _first_lanes(code: Builder, count: Operand, type: Number) -> Value:
    # Masks are cheapest at the width of the cells.
    index = Number("i", max(type.bits, 32), type.lanes)
    limit = code.convert(_extreme("<", code, count, type.lanes), index)
    return code.compare("<", vector_literal(range(type.lanes), index), limit)


@_primitive
def load(code: Builder, array: Value, at: Operand, lanes: int, count: Any = None) -> Value:
    type = _cell(array).times(lanes)
    place = code.reinterpret(code.offset(array, at), Pointer(type))
    if count is None or (isinstance(count, int) and count >= lanes):
        return code.emit(type, f"load {type}, {place}, align 1")
    mask = _first_lanes(code, count, type)
    name = f"llvm.masked.load.{type.suffix}.p0{type.suffix}"
    return code.call(name, type, place, literal(1, INT32), mask, literal(0, type))


@_primitive
def store(code: Builder, array: Value, at: Operand, vector: Value, count: Any = None) -> None:
    value = _as(_cell(array), code, vector)
    if isinstance(count, int) and 0 < count < value.type.lanes:  # masked stores are slow on AMD
        value = shuffle(code, value, value, *range(count))
    type = value.type
    place = code.reinterpret(code.offset(array, at), Pointer(type))
    if count is None or (isinstance(count, int) and count >= type.lanes):
        code.do(f"store {value}, {place}, align 1")
    else:
        name = f"llvm.masked.store.{type.suffix}.p0{type.suffix}"
        code.call(name, None, value, place, literal(1, INT32), _first_lanes(code, count, type))


@_primitive
def gather(code: Builder, array: Value, indexes: Value) -> Value:
    # Separate loads are as quick as a gathering instruction, and on some processors much quicker.
    type = _cell(array).times(indexes.type.lanes)
    result = Value(type, "undef")
    for place in range(type.lanes):
        one = code.convert(code.read(array, lane(code, indexes, place)), _cell(array))
        result = code.emit(type, f"insertelement {result}, {one}, i32 {place}")
    return result


@_primitive
def shuffle(code: Builder, a: Value, b: Value, *places: int) -> Value:
    mask = vector_literal(places, INT32.times(len(places)))
    return code.emit(a.type.times(len(places)), f"shufflevector {a}, {b}, {mask}")


@_primitive
def halves(code: Builder, vector: Value) -> list[Value]:
    half, is_odd = divmod(vector.type.lanes, 2)
    if is_odd:
        raise CompileError(f"{vector.type} has no halves")
    return [shuffle(code, vector, vector, *range(first, first + half)) for first in (0, half)]


@_primitive
def sum_of(code: Builder, vector: Value) -> Value:
    while vector.type.lanes > 1:
        vector = code.binary("+", *halves(code, vector))
    return lane(code, vector, 0) if vector.type.lanes else vector


@_primitive
def any_of(code: Builder, tests: Operand) -> Value:
    mask = _as(BOOL, code, tests)
    if not mask.type.lanes:
        return mask
    return code.call(f"llvm.vector.reduce.or.{mask.type.suffix}", BOOL, mask)


@_primitive
def prefetch(code: Builder, array: Value, at: Operand) -> None:
    place = code.reinterpret(code.offset(array, at), Pointer(BYTE))
    for_reading, keep_close, is_data = (literal(each, INT32) for each in (0, 3, 1))
    code.call("llvm.prefetch.p0i8", None, place, for_reading, keep_close, is_data)


@_primitive
def address_of(code: Builder, array: Value) -> Value:
    return code.emit(INT, f"ptrtoint {array} to i64")


@_primitive
def array_at(code: Builder, address: Operand, like: Operand) -> Value:
    type = Pointer(_cell(like))
    return code.emit(type, f"inttoptr {code.convert(address, INT)} to {type}")


@_primitive
def call_at(code: Builder, address: Operand, *arguments: Operand) -> Value:
    values = [code.convert(each, type_of(each)) for each in arguments]
    type = f"i64 ({', '.join(str(each.type) for each in values)})*"
    callee = code.emit(type, f"inttoptr {code.convert(address, INT)} to {type}")
    return code.invoke(callee.name, INT, *values)


@_primitive
def pause(code: Builder) -> None:
    if architecture() == "x86_64":
        code.call("llvm.x86.sse2.pause", None)


@_primitive
def atomic_read(code: Builder, array: Value, at: Operand) -> Value:
    cell = _cell(array)
    place = code.offset(array, at)
    return code.emit(cell, f"load atomic {cell}, {place} seq_cst, align {cell.bits // 8}")


@_primitive
def atomic_replace(code: Builder, array: Value, at: Operand, old: Operand, new: Operand) -> Value:
    cell = _cell(array)
    operands = f"{code.offset(array, at)}, {code.convert(old, cell)}, {code.convert(new, cell)}"
    pair = code.emit(f"{{{cell}, i1}}", f"cmpxchg {operands} seq_cst seq_cst")
    return code.emit(BOOL, f"extractvalue {pair}, 1")
