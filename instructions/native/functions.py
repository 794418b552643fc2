"""Declaring native functions, and calling them.

    @native
    def scale(part: int, parts: int, count: int, factor: Real, cells: Array) -> None:
        first, last = share(part, parts, count)
        for i in range(first, last):
            cells[i] *= factor

    if session.native.pays(scale, nanoseconds_saved):
        scale.parallel(session.threads, parts_for(nanoseconds), X.size, 2.0, X)

Nothing is read, compiled or loaded before the first call, and calls release the GIL.
"""

from __future__ import annotations

import builtins
import functools
import math
import re
import struct
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ForwardRef, TypeGuard, overload

import numpy as np

from . import language
from .errors import CompileError, Unavailable

if TYPE_CHECKING:
    from .loading import Code

ENTRY = "entry"
_PACKED_AS = str.maketrans({"A": "Q", "S": "Q", "u": "Q", "i": "q", "b": "q", "f": "d"})
_RESULTS: dict[str, Callable[[int], Any]] = {
    "-": lambda word: None,
    "b": bool,
    "i": int,
    "u": lambda word: word % 2**64,
    "f": lambda word: struct.unpack("d", struct.pack("q", word))[0],
}
# A part should outlast the cost of handing it out, and there should be enough to even out threads.
_NANOSECONDS_OF_PART = 25_000
MOST_PARTS = 64


class Variant:
    """A function's machine code for one combination of types of arrays."""

    def __init__(self, name: str, code: Code, letters: str) -> None:
        self._name = name
        self.code = code
        self.result = _RESULTS[letters[0]]
        self.pack = struct.Struct(letters[1:].translate(_PACKED_AS)).pack
        self._arrays = [(at, each == "A") for at, each in enumerate(letters[1:]) if each in "AS"]

    def run(self, threads: int, parts: int, arguments: tuple[Any, ...]) -> int:
        words = list(arguments)
        for place, must_be_contiguous in self._arrays:
            if must_be_contiguous and not words[place].flags.forc:
                raise ValueError(f"argument {place + 1} of {self._name} is not contiguous")
            words[place] = id(words[place])
        if parts == 1:
            return self.code.run(self.pack(*words), 0, 1, 0)
        return _pool().run(self.code, self.pack(*words), min(threads, parts), parts)


class NativeFunction:
    """A function in the subset of Python that `language` describes.

    Its caller passes neither `part` and `parts`, nor `seat`, which numbers the threads from 0.
    """

    def __init__(
        self,
        name: str,
        read: Callable[[], str],
        names: Mapping[str, Any],
        mentioned: tuple[str, ...],
        *,
        inlines: bool = True,
        fixed: Mapping[str, Any] | None = None,
    ) -> None:
        self.name = name
        self.inlines = inlines
        self._read = read
        self._names = names
        self._mentioned = mentioned
        self._fixed = fixed or {}
        self._variants: dict[tuple[Any, ...], Variant] = {}
        self._specialised: dict[tuple[Any, ...], NativeFunction] = {}

    def __call__(self, *arguments: Any) -> Any:
        variant = self.variant(arguments)
        return variant.result(variant.run(1, 1, arguments))

    def parallel(self, threads: int, parts: int, *arguments: Any) -> int:
        """Call it for each `part` below `parts`, in any order. It gives the sum of their ints.

        For sums that repeat bit for bit, take `parts` from the sizes alone, and let each part
        write a sum of its own.
        """
        return self.variant(arguments).run(threads, parts, arguments)

    def where(self, **fixed: Any) -> NativeFunction:
        """The function with other numbers, or native functions, for names of its module."""
        key = tuple(fixed.items())
        if key not in self._specialised:
            source = self.name, self._read, self._names, self._mentioned
            fixed = {**self._fixed, **fixed}
            self._specialised[key] = NativeFunction(*source, inlines=self.inlines, fixed=fixed)
        return self._specialised[key]

    def variant(self, arguments: tuple[Any, ...]) -> Variant:
        dtypes = tuple([each.dtype if isinstance(each, np.ndarray) else None for each in arguments])
        found = self._variants.get(dtypes)
        if found is None:
            from .toolchain import machine_code

            found = self._variants[dtypes] = Variant(self.name, *machine_code(self, dtypes))
        return found

    @property
    def text(self) -> str:
        return self._read()

    def record_type(self, annotation: str) -> type | None:
        found = self._names.get(annotation)
        return found if is_record_type(found) else None

    def find(self, name: str) -> Any:
        for scope in (self._fixed, self._names, vars(builtins)):
            if name in scope:
                return scope[name]
        raise CompileError(f"{name} is not defined")

    def content(self) -> str:
        """All that its machine code depends on, found without parsing anything."""
        functions, lines = [self], []
        for function in functions:
            lines.append(f"{function.name} {function.inlines}")
            for name in function._mentioned:
                value = function._fixed.get(name, function._names.get(name))
                if isinstance(value, NativeFunction):
                    if value not in functions:
                        functions.append(value)
                    lines.append(f"{name} is {functions.index(value)}")
                elif isinstance(value, int | float | tuple):
                    lines.append(f"{name} = {value!r}")
                elif is_record_type(value):
                    lines.append(f"{name} has {fields_of(value)}")
        return "\n".join([*lines, *dict.fromkeys(each.text for each in functions)])


@overload
def native(function: Callable[..., Any], /) -> NativeFunction: ...
@overload
def native(*, inlines: bool) -> Callable[[Callable[..., Any]], NativeFunction]: ...
def native(function: Callable[..., Any] | None = None, /, *, inlines: bool = True) -> Any:
    """Declare a function at the top level of a module. Without `inlines`, it has one copy."""
    if function is None:
        return functools.partial(native, inlines=inlines)
    code = function.__code__
    read = functools.partial(_file_text, code.co_filename)
    mentioned = *code.co_names, *map(_name_of, function.__annotations__.values())
    return NativeFunction(code.co_name, read, function.__globals__, mentioned, inlines=inlines)


def native_source(text: str, name: str, names: Mapping[str, Any] | None = None) -> NativeFunction:
    """The function `name` of generated text, which may use `math`, `language` and `names`.

    Its functions are inlined, unless they are recursive.
    """
    scope = {"math": math, **vars(language), **(names or {})}
    mentioned = tuple(sorted(set(re.findall(r"[^\W\d]\w*", text))))
    for each in re.findall(r"^def (\w+)", text, re.MULTILINE):
        scope[each] = NativeFunction(each, lambda: text, scope, mentioned)
    return scope[name]


def is_record_type(value: object) -> TypeGuard[type]:
    return isinstance(value, type) and issubclass(value, tuple) and hasattr(value, "_fields")


def fields_of(record: type) -> dict[str, str]:
    """Each field of a record, with the name that annotates it."""
    return {field: _name_of(hint) for field, hint in record.__annotations__.items()}


def _name_of(hint: Any) -> str:
    if isinstance(hint, ForwardRef):
        return hint.__forward_arg__
    return getattr(hint, "__name__", str(hint))


@functools.cache
def _file_text(path: str) -> str:
    try:
        return Path(path).read_text("utf-8")
    except OSError as error:
        raise Unavailable(f"the source of a kernel cannot be read: {error}") from error


@functools.cache
def _pool() -> Any:
    from . import pool

    return pool


def parts_for(nanoseconds: float, most: int = MOST_PARTS) -> int:
    """How many parts to make of work that would take one thread about this long."""
    parts = max(1, min(int(nanoseconds / _NANOSECONDS_OF_PART), most))
    return 1 << parts.bit_length() - 1


@native
def share(part: int, parts: int, count: int) -> tuple[int, int]:
    """Where a part's share of `count` items starts and stops."""
    return count * part // parts, count * (part + 1) // parts
