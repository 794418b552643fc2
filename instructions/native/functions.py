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
from typing import TYPE_CHECKING, Any, overload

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
        reorders: bool = False,
        inlines: bool = True,
        fixed: Mapping[str, Any] | None = None,
    ) -> None:
        self.name = name
        self.reorders = reorders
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
            self._specialised[key] = NativeFunction(
                *(self.name, self._read, self._names, self._mentioned),
                reorders=self.reorders,
                inlines=self.inlines,
                fixed={**self._fixed, **fixed},
            )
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

    def find(self, name: str) -> Any:
        for scope in (self._fixed, self._names, vars(builtins)):
            if name in scope:
                return scope[name]
        raise CompileError(f"{name} is not defined")

    def content(self) -> str:
        """All that its machine code depends on, found without parsing anything."""
        functions, lines = [self], []
        for function in functions:
            lines.append(f"{function.name} {function.reorders} {function.inlines}")
            for name in function._mentioned:
                value = function._fixed.get(name, function._names.get(name))
                if isinstance(value, NativeFunction):
                    if value not in functions:
                        functions.append(value)
                    lines.append(f"{name} is {functions.index(value)}")
                elif isinstance(value, int | float | tuple):
                    lines.append(f"{name} = {value!r}")
        return "\n".join([*lines, *dict.fromkeys(each.text for each in functions)])


@overload
def native(function: Callable[..., Any], /) -> NativeFunction: ...
@overload
def native(
    *, reorders: bool = False, inlines: bool = True
) -> Callable[[Callable[..., Any]], NativeFunction]: ...
def native(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Declare a function at the top level of a module.

    With `reorders`, its own sums and products may be regrouped and fused, so that they vectorise.
    Without `inlines`, its callers share one copy.
    """
    if function is None:
        return functools.partial(native, **options)
    code = function.__code__
    read = functools.partial(_file_text, code.co_filename)
    return NativeFunction(code.co_name, read, function.__globals__, code.co_names, **options)


def native_source(text: str, name: str, names: Mapping[str, Any] | None = None) -> NativeFunction:
    """The function `name` of generated text, which may use `math`, `language` and `names`.

    Its functions are inlined, unless they are recursive or have the decorator `@shared`.
    """
    scope = {"math": math, **vars(language), **(names or {})}
    mentioned = tuple(sorted(set(re.findall(r"[^\W\d]\w*", text))))
    for shared, each in re.findall(r"^(@shared\n)?def (\w+)", text, re.MULTILINE):
        scope[each] = NativeFunction(each, lambda: text, scope, mentioned, inlines=not shared)
    return scope[name]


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
