"""Translating the expressions of a native function."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from .builder import Builder
from .errors import CompileError
from .functions import NativeFunction, is_record_type
from .intrinsics import INTRINSICS, lane
from .values import BOOL, Number, Type, Value, common_type, is_record, type_of

_OPERATORS: dict[type, tuple[str, Callable[[Any, Any], Any]]] = {
    ast.Add: ("+", operator.add),
    ast.Sub: ("-", operator.sub),
    ast.Mult: ("*", operator.mul),
    ast.Div: ("/", operator.truediv),
    ast.FloorDiv: ("//", operator.floordiv),
    ast.Mod: ("%", operator.mod),
    ast.Pow: ("**", operator.pow),
    ast.LShift: ("<<", operator.lshift),
    ast.RShift: (">>", operator.rshift),
    ast.BitAnd: ("&", operator.and_),
    ast.BitOr: ("|", operator.or_),
    ast.BitXor: ("^", operator.xor),
    ast.Eq: ("==", operator.eq),
    ast.NotEq: ("!=", operator.ne),
    ast.Lt: ("<", operator.lt),
    ast.LtE: ("<=", operator.le),
    ast.Gt: (">", operator.gt),
    ast.GtE: (">=", operator.ge),
}


class Variable(NamedTuple):
    type: Type
    slot: str


class Expressions:
    """An expression gives a `Value`, a list of them for a tuple, or an object of Python's."""

    def __init__(self, code: Builder, find: Callable[[str], Any], call: Callable[..., Any]) -> None:
        self.code = code
        #: Variables, and what is known while compiling.
        self.locals: dict[str, Any] = {}
        self._find = find
        self._call = call

    def __call__(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                found = self.locals[name] if name in self.locals else self._find(name)
                return self.read(found) if isinstance(found, Variable) else found
            case ast.Attribute(owner, name):
                return self._attribute(self(owner), name)
            case ast.Tuple(items):
                return [self(each) for each in items]
            case ast.BinOp(left, op, right):
                return self.apply(op, self(left), self(right))
            case ast.UnaryOp(op, operand):
                return self._unary(op, self(operand))
            case ast.Compare():
                return self._compare(node)
            case ast.BoolOp(op, operands):
                return self._short_circuit(isinstance(op, ast.And), operands)
            case ast.IfExp(test, yes, no):
                return self._choose(self(test), lambda: self(yes), lambda: self(no))
            case ast.Subscript(owner, index):
                return self._item(self(owner), self(index))
            case ast.Call(callee, arguments, []):
                return self._called(self(callee), [self(each) for each in arguments])
        raise CompileError(f"{ast.unparse(node)} is outside the language")

    def read(self, variable: Variable) -> Value:
        type, slot = variable
        return self.code.emit(type, f"load {type}, {type}* {slot}")

    def write(self, variable: Variable, value: Any) -> None:
        type, slot = variable
        self.code.do(f"store {self.code.convert(value, type)}, {type}* {slot}")

    def variable(self, type: Type) -> Variable:
        return Variable(type, self.code.allocate(type))

    def apply(self, op: ast.operator | ast.cmpop, left: Any, right: Any) -> Any:
        if type(op) not in _OPERATORS:
            raise CompileError(f"the operator {type(op).__name__} is outside the language")
        symbol, fold = _OPERATORS[type(op)]
        known = not isinstance(left, Value) and not isinstance(right, Value)
        if known and not (symbol in ("/", "//", "%") and right == 0):
            return fold(left, right)
        emit = self.code.compare if isinstance(op, ast.cmpop) else self.code.binary
        return emit(symbol, left, right)

    def _unary(self, op: ast.unaryop, operand: Any) -> Any:
        if isinstance(op, ast.Not):
            return self.apply(ast.Eq(), operand, False)
        if isinstance(op, ast.Invert):
            return self.apply(ast.BitXor(), operand, True if type_of(operand).kind == "b" else -1)
        if isinstance(op, ast.UAdd):
            return operand
        if not isinstance(operand, Value):
            return -operand
        if operand.type.kind == "f":
            return self.code.emit(operand.type, f"fneg {operand}")
        return self.code.binary("-", 0, operand)

    def _compare(self, node: ast.Compare) -> Any:
        operands = [self(each) for each in (node.left, *node.comparators)]
        result, *others = map(self.apply, node.ops, operands, operands[1:])
        for other in others:
            result = self.apply(ast.BitAnd(), result, other)
        return result

    def _short_circuit(self, is_and: bool, operands: list[ast.expr]) -> Any:
        first = self(operands[0])
        first = self.code.convert(first, BOOL) if isinstance(first, Value) else bool(first)
        if len(operands) == 1:
            return first
        sides = [lambda: self._short_circuit(is_and, operands[1:]), lambda: not is_and]
        return self._choose(first, *(sides if is_and else sides[::-1]))

    def _choose(self, test: Any, *sides: Callable[[], Any]) -> Any:
        if not isinstance(test, Value):
            return sides[not test]()
        code = self.code
        if test.type.lanes:
            return code.select(test, *(side() for side in sides))
        starts, ends, after = (
            [code.label(), code.label()],
            [code.label(), code.label()],
            code.label(),
        )
        code.branch(test, *starts)
        values = []
        for side, start, end in zip(sides, starts, ends, strict=True):
            code.start(start)
            values.append(side())
            code.jump(end)
        # The result's type is known only after both sides.
        type = type_of(values[0])
        result = self.variable(common_type(*values) if isinstance(type, Number) else type)
        for value, end in zip(values, ends, strict=True):
            code.start(end)
            self.write(result, value)
            code.jump(after)
        code.start(after)
        return self.read(result)

    def _attribute(self, owner: Any, name: str) -> Any:
        # The cache's key would miss what another module's attribute stands for.
        if owner is not math and not (is_record(owner) and name in owner._fields):
            raise CompileError(f"{name} is neither a field of a record nor part of math")
        return getattr(owner, name)

    def _item(self, owner: Any, index: Any) -> Any:
        if not isinstance(owner, Value):
            if isinstance(index, Value):
                raise CompileError("the index of a tuple must be known while compiling")
            return owner[index]
        if isinstance(owner.type, Number) and owner.type.lanes:
            return lane(self.code, owner, index)
        return self.code.read(owner, index)

    def _called(self, callee: Any, arguments: list[Any]) -> Any:
        if isinstance(callee, NativeFunction):
            return self._call(self.code, callee, arguments)
        if is_record_type(callee):
            return callee(*arguments)
        if callee not in INTRINSICS:
            raise CompileError(f"{callee!r} cannot be called from native code")
        return INTRINSICS[callee](self.code, *arguments)
