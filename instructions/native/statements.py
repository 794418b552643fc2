"""Translating the statements of a native function."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable
from typing import Any

from .builder import Builder
from .errors import CompileError
from .expressions import Expressions, Variable
from .language import rolled, unrolled
from .values import BOOL, DOUBLE, INT, UNSIGNED, Number, Type, Value, is_record, type_of


def name_of(annotation: ast.expr | None) -> str:
    return annotation.id if isinstance(annotation, ast.Name) else ""


def annotated_type(annotation: str, real: Number) -> Number | None:
    types = {"int": INT, "float": DOUBLE, "bool": BOOL, "Unsigned": UNSIGNED, "Real": real}
    return types.get(annotation)


def require_lossless(value: Any, type: Type) -> None:
    given = type_of(value)
    if not isinstance(given, Number) or not isinstance(type, Number):
        return
    if (given.kind == "f" and type.kind != "f") or (given.kind != "b" and type.kind == "b"):
        raise CompileError(f"{given} does not fit {type}: convert it, or annotate the variable")


class Statements:
    """The body of one function, for one combination of its arguments' types."""

    def __init__(
        self,
        code: Builder,
        definition: ast.FunctionDef,
        find: Callable[[str], Any],
        call: Callable[..., Any],
    ) -> None:
        self._code = code
        self._value = Expressions(code, find, call)
        self._assignments = Counter(
            node.arg if isinstance(node, ast.arg) else node.id
            for node in ast.walk(definition)
            if isinstance(node, ast.arg)
            or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
        )
        #: Where `continue` and `break` lead.
        self._loops: list[tuple[str, str]] = []
        #: A type, a list of types for a tuple, or None.
        self.result: Any = annotated_type(name_of(definition.returns), code.real)

    @property
    def result_type(self) -> Any:
        if isinstance(self.result, list):
            return f"{{{', '.join(map(str, self.result))}}}"
        return self.result

    def bind(self, name: str, value: Any, type: Type | None = None) -> None:
        known = self._value.locals
        if not isinstance(known.get(name), Variable):
            if type is None and not isinstance(value, Value) and self._assignments[name] == 1:
                known[name] = value
                return
            known[name] = self._value.variable(type or type_of(value))
        require_lossless(value, known[name].type)
        self._value.write(known[name], value)

    def block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            if not self._code.reachable:
                return
            try:
                self._statement(statement)
            except CompileError as error:
                if isinstance(statement, ast.If | ast.For | ast.While):
                    raise
                line = f"line {statement.lineno}: {ast.unparse(statement)}"
                raise CompileError(f"{error}\n  {line}") from None

    def _statement(self, statement: ast.stmt) -> None:
        value = self._value
        match statement:
            case ast.Pass():
                pass
            case ast.Expr(expression):
                value(expression)
            case ast.Assign(targets, expression):
                given = value(expression)
                for target in targets:
                    self._assign(target, given)
            case ast.AnnAssign(ast.Name(name), annotation, expression):
                given = False if expression is None else value(expression)
                self.bind(name, given, annotated_type(name_of(annotation), self._code.real))
            case ast.AugAssign(ast.Subscript(owner, index), op, expression):
                place = self._code.offset(value(owner), value(index))
                before = self._code.read(place, 0)
                self._code.write(place, 0, value.apply(op, before, value(expression)))
            case ast.AugAssign(target, op, expression):
                self._assign(target, value.apply(op, value(target), value(expression)))
            case ast.If(test, yes, no):
                self._if(value(test), yes, no)
            case ast.While(test, body, []):
                self._loop(lambda: value(test), lambda: self.block(body), lambda: None)
            case ast.For(ast.Name(name), ast.Call(over, bounds, []), body, []):
                self._for(name, value(over), [value(each) for each in bounds], body)
            case ast.Break() | ast.Continue():
                self._code.jump(self._loops[-1][isinstance(statement, ast.Break)])
            case ast.Return(expression):
                self._return(None if expression is None else value(expression))
            case _:
                raise CompileError(f"{type(statement).__name__} is outside the language")

    def _assign(self, target: ast.expr, given: Any) -> None:
        match target:
            case ast.Name(name):
                self.bind(name, given)
            case ast.Subscript(owner, index):
                self._code.write(self._value(owner), self._value(index), given)
            case ast.Tuple(targets) if isinstance(given, list) and len(given) == len(targets):
                for each, item in zip(targets, given, strict=True):
                    self._assign(each, item)
            case _:
                raise CompileError(f"{ast.unparse(target)} cannot be assigned this")

    def _if(self, test: Any, yes: list[ast.stmt], no: list[ast.stmt]) -> None:
        if not isinstance(test, Value):
            self.block(yes if test else no)
            return
        code = self._code
        starts, after = (code.label(), code.label()), code.label()
        code.branch(test, *starts)
        goes_on = False
        for start, body in zip(starts, (yes, no), strict=True):
            code.start(start)
            self.block(body)
            goes_on |= code.reachable
            code.jump(after)
        if goes_on:
            code.start(after)

    def _loop(
        self,
        test: Callable[[], Any],
        body: Callable[[], None],
        step: Callable[[], None],
        is_rolled: bool = False,
    ) -> None:
        code = self._code
        head, inside, onward, after = (code.label() for _ in range(4))
        code.start(head)
        code.branch(test(), inside, after)
        code.start(inside)
        self._loops.append((onward, after))
        body()
        self._loops.pop()
        code.start(onward)
        step()
        code.jump_back(head, is_rolled)
        code.start(after)

    def _for(self, name: str, over: Any, bounds: list[Any], body: list[ast.stmt]) -> None:
        if over == unrolled:
            self._unrolled(name, bounds, body)
            return
        if over not in (range, rolled) or any(type_of(each).kind == "f" for each in bounds):
            raise CompileError("a for loop goes over range, rolled or unrolled, of ints")
        code, value = self._code, self._value
        first, stop, stride = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        counter = value.variable(INT)
        value.write(counter, first)

        def test() -> Value:
            rises = code.compare(">", stride, 0)
            at = value.read(counter)
            return code.select(rises, code.compare("<", at, stop), code.compare(">", at, stop))

        def inside() -> None:
            self.bind(name, value.read(counter))
            self.block(body)

        def step() -> None:
            added = f"add nsw {value.read(counter)}, {code.convert(stride, INT).name}"
            value.write(counter, code.emit(INT, added))

        self._loop(test, inside, step, over == rolled)

    def _unrolled(self, name: str, bounds: list[Any], body: list[ast.stmt]) -> None:
        if not all(isinstance(each, int) for each in bounds):
            raise CompileError("the bounds of unrolled must be known while compiling")
        code, known = self._code, self._value.locals
        before, after = known.pop(name, None), code.label()
        for known[name] in range(*bounds):
            self._loops.append((code.label(), after))
            self.block(body)
            code.start(self._loops.pop()[0])
        code.start(after)
        known.pop(name, None)
        if before is not None:
            known[name] = before

    def _return(self, given: Any) -> None:
        code = self._code
        if given is None:
            code.leave("ret void")
        elif isinstance(given, list) or is_record(given):
            self.result = self.result or [type_of(each) for each in given]
            packed = Value(self.result_type, "undef")
            for place, (item, type) in enumerate(zip(given, self.result, strict=True)):
                require_lossless(item, type)
                inserted = f"insertvalue {packed}, {code.convert(item, type)}, {place}"
                packed = code.emit(packed.type, inserted)
            code.leave(f"ret {packed}")
        else:
            self.result = self.result or type_of(given)
            require_lossless(given, self.result)
            code.leave(f"ret {code.convert(given, self.result)}")
