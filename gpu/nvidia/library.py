"""Finding NVIDIA's libraries, and calling their C functions with every status checked."""

from __future__ import annotations

import ctypes
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

from ..errors import GPUError, GPUUnavailable, LibraryError
from ..extras import install_advice

if TYPE_CHECKING:
    from ..context import GPUContext
    from .cupy_bridge import CupyBridge

INSTALL_HELP = install_advice("gpu")
_TITLES = {"nvrtc": "NVRTC", "cublas": "cuBLAS", "cudnn": "cuDNN"}
_C_TYPES: dict[str, Any] = {
    "ptr": ctypes.c_void_p,
    "str": ctypes.c_char_p,
    "int": ctypes.c_int,
    "uint": ctypes.c_uint,
    "size": ctypes.c_size_t,
    "int64": ctypes.c_int64,
    "uint64": ctypes.c_uint64,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
}


class Prototype:
    """A C function's name and types, as in `Prototype("cuMemAlloc_v2", "ptr* size")`.

    A starred type takes a ctypes value or array of that type. `ptr` takes None, an address, a
    ctypes array, or anything with an `address`. The result is a status unless `returns` is given.
    """

    def __init__(self, name: str, parameters: str, returns: str = "int") -> None:
        self.name = name
        self.argtypes = [
            ctypes.POINTER(_C_TYPES[word[:-1]]) if word.endswith("*") else _C_TYPES[word]
            for word in parameters.split()
        ]
        self.restype = None if returns == "void" else _C_TYPES[returns]


class Loader:
    """Opens each library at its first use."""

    def __init__(self) -> None:
        self._opened: dict[str, ctypes.CDLL] = {}

    def function(self, library: str, prototype: Prototype) -> Callable[..., Any]:
        if library not in self._opened:
            self._opened[library] = _open(library)
        signature = ctypes.CFUNCTYPE(prototype.restype, *prototype.argtypes)
        try:
            return signature((prototype.name, self._opened[library]))
        except AttributeError:
            title = _TITLES.get(library, "the NVIDIA driver")
            raise GPUUnavailable(f"{title} is too old: it has no {prototype.name}") from None

    def files(self) -> list[str]:
        """Where the libraries that are open so far were found. The driver's has no path."""
        return [opened._name for name, opened in self._opened.items() if name != "cuda"]

    def array_bridge(self, context: GPUContext) -> CupyBridge:
        from .cupy_bridge import CupyBridge

        return CupyBridge(context)


def _open(library: str) -> ctypes.CDLL:
    if library == "cuda":
        try:
            return ctypes.CDLL("libcuda.so.1")
        except OSError:
            raise GPUUnavailable(
                "no NVIDIA driver was found (libcuda.so.1)",
                f"on Linux with an NVIDIA card and driver 580 or later, {INSTALL_HELP}",
            ) from None
    missing = GPUUnavailable(f"{_TITLES[library]} was not found", INSTALL_HELP)
    try:
        from cuda import pathfinder
    except ImportError:
        raise missing from None
    try:
        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib(library).abs_path)
    except (RuntimeError, OSError) as failure:
        raise missing from failure


class Library:
    """One library's functions. `calls` counts those that went through `call`, by name."""

    name: ClassVar[str]

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._functions: dict[Prototype, Callable[..., Any]] = {}
        self.calls: Counter[str] = Counter()

    def function(self, prototype: Prototype) -> Callable[..., Any]:
        """The bare function, whose result the caller checks."""
        function = self._functions.get(prototype)
        if function is None:
            function = self._functions[prototype] = self._loader.function(self.name, prototype)
        return function

    def call(self, prototype: Prototype, *arguments: Any) -> None:
        self.calls[prototype.name] += 1
        status = self.function(prototype)(*[getattr(a, "address", a) for a in arguments])
        if status:
            raise self.error(prototype.name, status)

    def error(self, function: str, status: int) -> GPUError:
        return LibraryError(function, status, self.describe(status))

    def describe(self, status: int) -> str:
        raise NotImplementedError
