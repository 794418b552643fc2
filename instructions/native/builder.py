"""Writing one function's LLVM instructions, with the language's rules for mixing types."""

from __future__ import annotations

import itertools
from typing import Any

from .errors import CompileError
from .values import (
    BOOL,
    DOUBLE,
    INT,
    Number,
    Operand,
    Pointer,
    Type,
    Value,
    common_type,
    literal,
    type_of,
)

_ON_FLOATS = {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv"}
_ON_INTS = {"+": "add", "-": "sub", "*": "mul", "&": "and", "|": "or", "^": "xor", "<<": "shl"}
_ON_SIGNED = _ON_INTS | {">>": "ashr", "quotient": "sdiv", "remainder": "srem"}
_ON_UNSIGNED = _ON_INTS | {">>": "lshr", "quotient": "udiv", "remainder": "urem"}
_ON_UNSIGNED |= {"//": "udiv", "%": "urem"}
_OPCODES = {"f": _ON_FLOATS, "i": _ON_SIGNED, "u": _ON_UNSIGNED, "b": _ON_INTS}
_ORDERS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_ROLLED = """
!0 = distinct !{!0, !1, !2, !3}
!1 = !{!"llvm.loop.unroll.runtime.disable"}
!2 = !{!"llvm.loop.vectorize.width", i32 1}
!3 = !{!"llvm.loop.interleave.count", i32 1}
"""


class Builder:
    def __init__(self, declarations: set[str], real: Number) -> None:
        self.real = real
        self._declarations = declarations
        self._numbers = itertools.count()
        self._allocations: list[str] = []
        self._lines: list[str] = []
        #: Whether control can reach the next instruction.
        self.reachable = True

    def body(self) -> str:
        return "\n".join(self._allocations + self._lines)

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def emit(self, type: Any, instruction: str) -> Value:
        value = Value(type, f"%v{next(self._numbers)}")
        self.do(f"{value.name} = {instruction}")
        return value

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def start(self, label: str) -> None:
        """Begin a block, into which the one before it falls."""
        self.jump(label)
        self.do(f"{label}:")
        self.reachable = True

    def leave(self, instruction: str) -> None:
        if self.reachable:
            self.do(instruction)
        self.reachable = False

    def jump(self, label: str) -> None:
        self.leave(f"br label %{label}")

    def jump_back(self, label: str, is_rolled: bool) -> None:
        if is_rolled:
            self._declarations.add(_ROLLED)
        self.leave(f"br label %{label}" + ", !llvm.loop !0" * is_rolled)

    def branch(self, test: Operand, yes: str, no: str) -> None:
        self.leave(f"br {self.convert(test, BOOL)}, label %{yes}, label %{no}")

    def allocate(self, type: Type, count: int = 1) -> str:
        name = f"%v{next(self._numbers)}"
        self._allocations.append(f"{name} = alloca {type}, i32 {count}")
        return name

    def call(self, name: str, result: Any, *arguments: Value) -> Value:
        """Call one of LLVM's intrinsics, or a function of the C library."""
        types = ", ".join(str(each.type) for each in arguments)
        pure = "" if name.startswith("llvm.") else " nounwind readnone willreturn"
        self._declarations.add(f"declare {result or 'void'} @{name}({types}){pure}")
        return self.invoke(f"@{name}", result, *arguments)

    def invoke(self, callee: str, result: Any, *arguments: Value) -> Value:
        instruction = f"call {result or 'void'} {callee}({', '.join(map(str, arguments))})"
        if result:
            return self.emit(result, instruction)
        self.do(instruction)
        return Value(None, "")

    def convert(self, operand: Operand, to: Type) -> Value:
        given = type_of(operand)
        if isinstance(operand, Value) and given == to:
            return operand
        if not isinstance(to, Number) or not isinstance(given, Number):
            raise CompileError(f"{given} cannot become {to}")
        if not isinstance(operand, Value):
            if given.kind != "f" or to.kind in "fb":
                return literal(operand, to)
            operand = literal(operand, given)
        if given.lanes != to.lanes:
            if given.lanes:
                raise CompileError(f"{given} cannot become {to}")
            return self._splat(self.convert(operand, to.times(0)), to)
        if to.kind == "b":
            return self.compare("!=", operand, 0)
        if given.kind == "f" and to.kind != "f":
            name = f"llvm.fpto{'s' if to.kind == 'i' else 'u'}i.sat.{to.suffix}.{given.suffix}"
            return self.call(name, to, operand)
        if given.kind == "f":
            opcode = "fpext" if to.bits > given.bits else "fptrunc"
        elif to.kind == "f":
            opcode = "sitofp" if given.kind == "i" else "uitofp"
        elif to.bits == given.bits:
            return Value(to, operand.name)
        else:
            opcode = "trunc" if to.bits < given.bits else "sext" if given.kind == "i" else "zext"
        return self.emit(to, f"{opcode} {operand} to {to}")

    def _splat(self, value: Value, to: Number) -> Value:
        first = self.emit(to, f"insertelement {to} undef, {value}, i32 0")
        return self.emit(
            to, f"shufflevector {first}, {to} undef, <{to.lanes} x i32> zeroinitializer"
        )

    def alike(self, *operands: Operand) -> list[Value]:
        type = common_type(*operands)
        return [self.convert(each, type) for each in operands]

    def binary(self, symbol: str, left: Operand, right: Operand) -> Value:
        if isinstance(type_of(left), Pointer) and symbol in "+-":
            return self.offset(left, right if symbol == "+" else self.binary("-", 0, right))
        type = common_type(left, right)
        if symbol == "/" and type.kind != "f":
            type = DOUBLE.times(type.lanes)
        elif type.kind == "b" and symbol not in "&|^":
            type = INT.times(type.lanes)
        a, b = self.convert(left, type), self.convert(right, type)
        if type.kind == "i" and symbol in ("//", "%"):
            return self._floor_division(symbol, a, b)
        if symbol not in _OPCODES[type.kind]:
            raise CompileError(f"{symbol} does not apply to {type}")
        return self.emit(type, f"{_OPCODES[type.kind][symbol]} {a}, {b.name}")

    def _floor_division(self, symbol: str, a: Value, b: Value) -> Value:
        if b.name.isdigit() and (divisor := int(b.name)).bit_count() == 1:
            if symbol == "%":
                return self.binary("&", a, divisor - 1)
            return self.binary(">>", a, divisor.bit_length() - 1)
        rest = self.binary("remainder", a, b)
        unlike = self.compare("<", self.binary("^", rest, b), 0)
        too_high = self.binary("&", self.compare("!=", rest, 0), unlike)
        if symbol == "%":
            return self.binary("+", rest, self.select(too_high, b, 0))
        return self.binary("-", self.binary("quotient", a, b), too_high)

    def compare(self, symbol: str, left: Operand, right: Operand) -> Value:
        a, b = self.alike(left, right)
        order = _ORDERS[symbol]
        if a.type.kind == "f":
            test = f"fcmp {'u' if symbol == '!=' else 'o'}{order}"
        else:
            sign = "" if symbol in ("==", "!=") else "s" if a.type.kind == "i" else "u"
            test = f"icmp {sign}{order}"
        return self.emit(BOOL.times(a.type.lanes), f"{test} {a}, {b.name}")

    def select(self, test: Operand, yes: Operand, no: Operand) -> Value:
        lanes = type_of(test).lanes
        type = type_of(yes)
        if isinstance(type, Number):
            type = common_type(yes, no)
            type = type.times(type.lanes or lanes)
        choices = f"{self.convert(yes, type)}, {self.convert(no, type)}"
        return self.emit(type, f"select {self.convert(test, BOOL.times(lanes))}, {choices}")

    def offset(self, array: Any, at: Operand) -> Value:
        if not isinstance(type_of(array), Pointer) or type_of(at).kind == "f":
            raise CompileError("only an array can be indexed, and only by an int")
        index = self.convert(at, INT)
        return self.emit(array.type, f"getelementptr {array.type.cell}, {array}, {index}")

    def reinterpret(self, value: Value, to: Type) -> Value:
        return self.emit(to, f"bitcast {value} to {to}")

    def read(self, array: Value, at: Operand) -> Value:
        place, cell = self.offset(array, at), array.type.cell
        value = self.emit(cell, f"load {cell}, {place}")
        is_narrow_int = cell.kind in "iu" and cell.bits < 64 and not cell.lanes
        return self.convert(value, INT) if is_narrow_int else value

    def write(self, array: Value, at: Operand, value: Operand) -> None:
        place = self.offset(array, at)
        self.do(f"store {self.convert(value, array.type.cell)}, {place}")
