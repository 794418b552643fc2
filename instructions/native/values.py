"""The types and values of native code while it is compiled."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .errors import CompileError
from .functions import is_record_type


class Number(NamedTuple):
    #: As in NumPy: "b", "i", "u" or "f".
    kind: str
    bits: int
    #: 0 for a number that is no vector.
    lanes: int = 0

    def __str__(self) -> str:
        cell = f"i{self.bits}" if self.kind != "f" else "double" if self.bits == 64 else "float"
        return f"<{self.lanes} x {cell}>" if self.lanes else cell

    @property
    def suffix(self) -> str:
        """How LLVM's intrinsics spell it in their names."""
        cell = f"{'f' if self.kind == 'f' else 'i'}{self.bits}"
        return f"v{self.lanes}{cell}" if self.lanes else cell

    def times(self, lanes: int) -> Number:
        return self._replace(lanes=lanes)


class Pointer(NamedTuple):
    cell: Number

    def __str__(self) -> str:
        # LLVM 15 needs the cell's type here, and later versions overlook it.
        return f"{self.cell}*"


Type: TypeAlias = Number | Pointer
BOOL, INT, UNSIGNED, DOUBLE = Number("b", 1), Number("i", 64), Number("u", 64), Number("f", 64)
INT32, BYTE = Number("i", 32), Number("u", 8)


class Value(NamedTuple):
    """What is known only at run time. Numbers that are known while compiling stay Python's."""

    type: Any
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


Operand: TypeAlias = Value | float


def is_record(value: object) -> bool:
    return is_record_type(type(value)) and not isinstance(value, Value)


def cell_type(dtype: np.dtype[Any]) -> Number:
    if dtype.kind == "b":
        return BYTE
    if not dtype.isnative or not (dtype.kind in "iu" or dtype.char in "fd"):
        raise TypeError(f"a native function cannot take an array of {dtype}")
    return Number(dtype.kind, 8 * dtype.itemsize)


def type_of(operand: Operand) -> Any:
    if isinstance(operand, Value):
        return operand.type
    if isinstance(operand, bool):
        return BOOL
    if isinstance(operand, int):
        return INT if operand < 2**63 else UNSIGNED
    if isinstance(operand, float):
        return DOUBLE
    raise CompileError(f"{operand!r} is no number")


def common_type(*operands: Operand) -> Number:
    """Floats win over ints and wide over narrow. A known number yields to a value of its kind."""

    def rank(operand: Operand) -> tuple[int, bool, int, bool]:
        kind, bits, _ = type_of(operand)
        return "bif".index(kind.replace("u", "i")), isinstance(operand, Value), bits, kind == "u"

    if any(isinstance(type_of(each), Pointer) for each in operands):
        raise CompileError("an array stands where a number is needed")
    lanes = max(type_of(each).lanes for each in operands)
    return type_of(max(operands, key=rank)).times(lanes)


def literal(number: float, type: Number) -> Value:
    if type.lanes:
        return vector_literal([number] * type.lanes, type)
    if type.kind == "f":
        with np.errstate(over="ignore"):
            rounded = float(np.float32(number) if type.bits == 32 else number)
        return Value(type, f"0x{struct.pack('>d', rounded).hex()}")
    if type.kind == "b":
        return Value(type, "true" if number else "false")
    half = 2 ** (type.bits - 1)
    return Value(type, str((int(number) + half) % (2 * half) - half))


def vector_literal(numbers: Any, type: Number) -> Value:
    return Value(type, f"<{', '.join(str(literal(each, type.times(0))) for each in numbers)}>")
