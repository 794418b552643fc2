"""Our own kernels: their text, the cache of their machine code, and their launches."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from . import disk_cache
from .errors import GPUError

if TYPE_CHECKING:
    from .nvidia.driver import Driver

THREADS = 256
C_TYPES = {np.dtype("f8"): "double", np.dtype("f4"): "float"}
_BLOCKS_PER_PROCESSOR = 32
_STRUCT_CODES = {
    "double": "d",
    "float": "f",
    "bool": "?",
    "int": "i",
    "unsigned": "I",
    "index_t": "q",
    "long long": "q",
    "unsigned long long": "Q",
}
_PRELUDE = r"""
typedef long long index_t;
#define KERNEL extern "C" __global__ void
#define FOR_EACH(i, count) \
  for (index_t i = blockIdx.x * (index_t)blockDim.x + threadIdx.x; i < (count); \
       i += gridDim.x * (index_t)blockDim.x)
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)
template <class V> __device__ inline V number_of(const V* at, V given) { return at ? *at : given; }
"""


class Kernel:
    """CUDA text that defines `KERNEL name(...)`, whose parameters are numbers and pointers.

    The text may use `T`, the type of the cells; `index_t`, of 64 bits; `FOR_EACH(i, count)`, a
    loop that the grid shares; `UNROLLED(i, count)`; and `DYNAMIC_SHARED(type, name)`. `defines`
    are the defaults of its macros. A graph orders kernels by their pointer parameters: a kernel
    reaches no other memory, and only reads through a `const` one.
    """

    def __init__(self, name: str, source: str, **defines: object) -> None:
        self.name = name
        self.source = source
        self.defines = defines

    def text(self, dtype: np.dtype[Any], defines: Mapping[str, object]) -> str:
        macros = "".join(
            f"#define {name} {int(value) if isinstance(value, bool) else value}\n"
            for name, value in {**self.defines, **defines}.items()
        )
        return f"{_PRELUDE}typedef {C_TYPES[dtype]} T;\n{macros}{self.source}"

    def formats(self, dtype: np.dtype[Any]) -> str:
        """A `struct` code for each parameter, but R for a pointer that is only read."""
        found = re.search(rf"(?:KERNEL|__global__)[^;{{]*?\b{self.name}\(([^)]*)\)", self.source)
        if found is None:
            raise GPUError(f"the text of the kernel {self.name} does not define it")
        codes = {**_STRUCT_CODES, "T": _STRUCT_CODES[C_TYPES[dtype]]}
        return "".join(
            ("R" if parameter.split()[0] == "const" else "P")
            if "*" in parameter
            else codes[" ".join(parameter.replace("const ", "").split()[:-1])]
            for parameter in found[1].split(",")
        )


class Launcher:
    """A compiled kernel. A pointer argument is an array, an address or None."""

    def __init__(self, driver: Driver, binary: bytes, name: str, formats: str) -> None:
        #: The driver's handle.
        self.function = driver.load(binary, name)
        self._prepare = functools.partial(driver.prepare_launch, self.function, formats)
        self._launch = self._prepare()
        self._stream = driver.stream
        self._most_blocks = driver.processors * _BLOCKS_PER_PROCESSOR

    def __call__(
        self,
        grid: int | tuple[int, ...],
        block: int | tuple[int, ...],
        *arguments: Any,
        shared: int = 0,
    ) -> None:
        if 0 not in (blocks := _three(grid)):
            self._launch(*blocks, *_three(block), shared, self._stream, *_plain(arguments))

    def over(self, count: int, *arguments: Any) -> None:
        """Launch a kernel that has a `FOR_EACH` over `count` items."""
        self.over_plain(count, *_plain(arguments))

    def over_plain(self, count: int, *numbers: float) -> None:
        """As `over`, where pointers are addresses already."""
        if count:
            self._launch(*self._spread(count), *numbers)

    def bound(self, count: int, *numbers: float) -> Callable[..., None]:
        """`over_plain` with its first arguments laid out once, for the quickest launches."""
        return self._prepare((*self._spread(count), *numbers)) if count else lambda *_: None

    def _spread(self, count: int) -> tuple[int, ...]:
        blocks = min((count + THREADS - 1) // THREADS, self._most_blocks)
        return blocks, 1, 1, THREADS, 1, 1, 0, self._stream


def _three(sizes: int | tuple[int, ...]) -> tuple[int, ...]:
    return (*sizes, 1, 1)[:3] if isinstance(sizes, tuple) else (sizes, 1, 1)


def _plain(arguments: tuple[Any, ...]) -> list[Any]:
    return [0 if value is None else getattr(value, "address", value) for value in arguments]


def cached_binary(key: str, compile: Callable[[], bytes]) -> bytes:
    """Machine code from the disk, or else compiled and stored."""
    binary = disk_cache.read("kernels", key)
    if binary is None:
        binary = compile()
        disk_cache.write("kernels", key, binary)
    return binary
