"""From a native function, and all that it calls, to one module of LLVM's text."""

from __future__ import annotations

import ast
import functools
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from .builder import Builder
from .errors import CompileError
from .functions import ENTRY, NativeFunction, fields_of
from .intrinsics import array_at
from .statements import Statements, annotated_type, name_of, require_lossless
from .values import DOUBLE, INT, Number, Pointer, Value, cell_type, is_record, literal, type_of

#: Parameters that the thread pool fills in.
_FROM_POOL = ("part", "parts", "seat")
_STAY_KNOWN = ("Constant", "MaybeConstant")
# NumPy's C interface fixes that the address of an array's cells follows the object's header.
_CELLS_OF_ARRAY = object.__basicsize__
_ATTRIBUTES = 'nounwind "prefer-vector-width"="512" "min-legal-vector-width"="512"'


def translate(function: NativeFunction, dtypes: Sequence[np.dtype[Any] | None]) -> tuple[str, str]:
    """The module, and a letter for the result and for each parameter that the caller passes.

    Its entry takes the address of the arguments, of 8 bytes each, then `part`, `parts` and `seat`.
    It gives 64 bits.
    """
    cells = [None if each is None else cell_type(each) for each in dtypes]
    module = _Module(next((each for each in cells if each and each.kind == "f"), DOUBLE))
    code = Builder(module.declarations, module.real)
    parameters = _parameters(function)
    passed = [each for each in parameters if each.name not in _FROM_POOL]
    if len(passed) != len(cells):
        raise TypeError(f"{function.name} takes {len(passed)} arguments, not {len(cells)}")
    values = {name: Value(INT, f"%{name}") for name in _FROM_POOL}
    letters = ""
    for place, (parameter, cell) in enumerate(zip(passed, cells, strict=True)):
        word = code.read(Value(Pointer(INT), "%arguments"), place)
        type = annotated_type(parameter.annotation, module.real)
        if (type is None) == (cell is None):
            wanted = "a number" if type else "an array"
            raise TypeError(f"{function.name} takes {wanted} as {parameter.name}")
        if cell:
            field = array_at(code, code.binary("+", word, _CELLS_OF_ARRAY), 0)
            word = array_at(code, code.read(field, 0), literal(0, cell))
            letters += "S" if parameter.annotation == "Strided" else "A"
        elif type:
            word = code.reinterpret(word, DOUBLE) if type.kind == "f" else word
            word = code.convert(word, type)
            letters += type.kind
        values[parameter.name] = word
    result = module.call(code, function, [values[each.name] for each in parameters])
    kind = "-" if result is None else result.type.kind
    word = code.convert(result or 0, DOUBLE if kind == "f" else INT)
    code.leave(f"ret {code.reinterpret(word, INT)}")
    head = f"define i64 @{ENTRY}(i64* %arguments, i64 %part, i64 %parts, i64 %seat) {_ATTRIBUTES}"
    parts = [*sorted(module.declarations), *module.definitions, f"{head} {{\n{code.body()}\n}}"]
    return "\n".join(parts), kind + letters


class _Parameter(NamedTuple):
    name: str
    annotation: str


def _declared(function: NativeFunction) -> list[_Parameter]:
    declared = _definition(function).args.args
    return [_Parameter(each.arg, name_of(each.annotation)) for each in declared]


def _parameters(function: NativeFunction) -> list[_Parameter]:
    """With its fields in the place of each record."""
    parameters = []
    for name, annotation in _declared(function):
        if record := function.record_type(annotation):
            fields = fields_of(record).items()
            parameters += [_Parameter(f"{name}.{field}", hint) for field, hint in fields]
        else:
            parameters.append(_Parameter(name, annotation))
    return parameters


def _definition(function: NativeFunction) -> ast.FunctionDef:
    return _definitions(function.text)[function.name]


@functools.lru_cache(16)
def _definitions(text: str) -> dict[str, ast.FunctionDef]:
    return {each.name: each for each in ast.parse(text).body if isinstance(each, ast.FunctionDef)}


class _Module:
    def __init__(self, real: Number) -> None:
        self.real = real
        self.declarations: set[str] = set()
        self.definitions: list[str] = []
        self._instances: dict[tuple[Any, ...], tuple[str, Statements]] = {}
        self._unfinished: set[str] = set()
        self._recursive: set[str] = set()

    def call(self, code: Builder, function: NativeFunction, arguments: list[Any]) -> Any:
        parameters = _parameters(function)
        arguments = [item for each in arguments for item in (each if is_record(each) else [each])]
        if len(parameters) != len(arguments):
            raise CompileError(f"{function.name} takes {len(parameters)} arguments")
        passed = [self._passed(code, *each) for each in zip(parameters, arguments, strict=True)]
        key = (function, *(repr(each.type if isinstance(each, Value) else each) for each in passed))
        if key not in self._instances:
            self._define(key, function, passed)
        name, body = self._instances[key]
        if name in self._unfinished:
            self._recursive.add(name)
        values = [each for each in passed if isinstance(each, Value)]
        result = code.invoke(name, body.result_type, *values)
        if not isinstance(body.result, list):
            return result if body.result else None
        types = enumerate(body.result)
        items = [code.emit(type, f"extractvalue {result}, {place}") for place, type in types]
        record = function.record_type(name_of(_definition(function).returns))
        return record(*items) if record else items

    def _passed(self, code: Builder, parameter: _Parameter, argument: Any) -> Any:
        if isinstance(argument, Value):
            if parameter.annotation == "Constant":
                raise CompileError(f"{parameter.name} must be known while compiling")
        elif parameter.annotation in _STAY_KNOWN or isinstance(argument, NativeFunction | tuple):
            return argument
        type = annotated_type(parameter.annotation, self.real) or type_of(argument)
        require_lossless(argument, type)
        return code.convert(argument, type)

    def _define(self, key: tuple[Any, ...], function: NativeFunction, passed: list[Any]) -> None:
        definition = _definition(function)
        code = Builder(self.declarations, self.real)
        body = Statements(code, definition, function.find, self.call)
        name = f'@"{function.name}.{len(self._instances)}"'
        self._instances[key] = name, body
        received = [
            each._replace(name=f"%p{place}") if isinstance(each, Value) else each
            for place, each in enumerate(passed)
        ]
        parameters = [str(each) for each in received if isinstance(each, Value)]
        unbound = iter(received)
        for parameter, annotation in _declared(function):
            if record := function.record_type(annotation):
                body.bind(parameter, record(*islice(unbound, len(fields_of(record)))))
            else:
                body.bind(parameter, next(unbound))
        self._unfinished.add(name)
        try:
            body.block(definition.body)
        except CompileError as error:
            raise CompileError(f"{error}\n  in {function.name}") from None
        self._unfinished.remove(name)
        code.leave("unreachable" if body.result else "ret void")
        inlining = "alwaysinline" if function.inlines else "noinline"
        inlining = "" if name in self._recursive else inlining
        head = f"define internal {body.result_type or 'void'} {name}({', '.join(parameters)})"
        self.definitions.append(f"{head} {inlining} {_ATTRIBUTES} {{\n{code.body()}\n}}")
