"""Starts the command line. The process is ours alone here, so it may be tuned as a whole."""

import gc
import importlib
import os
import sys
from types import ModuleType

# After a product, OpenBLAS's threads spin for 2 ** this many cycles, on cores that ours need.
_BLAS_SPIN = "18"
# By glibc's numbers for them: the sizes above which a block is mapped on its own, and above which
# free memory goes back to the system. A loop's temporaries then reuse their pages.
_ALLOCATOR_OPTIONS = {-3: 32 * 2**20, -1: 128 * 2**20}
# SciPy asks NumPy for each of its parts, which makes NumPy import them. That is more than half of
# the time that a script waits for its first sparse matrix.
_UNUSED_BY_SCIPY = ("f2py", "testing", "ma", "polynomial", "fft")


class _Deferred(ModuleType):
    """Stands for a module until something is asked of it."""

    def __getattr__(self, name: str) -> object:
        return getattr(importlib.import_module(self.__name__), name)


def _defer_parts_of_numpy() -> None:
    import numpy

    for name in _UNUSED_BY_SCIPY:
        vars(numpy).setdefault(name, _Deferred(f"numpy.{name}"))


def _keep_freed_memory() -> None:
    if sys.platform == "linux" and not any(name.startswith("MALLOC_") for name in os.environ):
        import ctypes

        if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
            for option, size in _ALLOCATOR_OPTIONS.items():
                set_option(option, size)


def main() -> int:
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", _BLAS_SPIN)
    gc.disable()  # imports make no garbage
    _keep_freed_memory()
    _defer_parts_of_numpy()
    from . import cli

    gc.freeze()
    gc.enable()
    try:
        return cli.main()
    finally:
        gc.freeze()  # or Python's exit searches every object once more


if __name__ == "__main__":
    sys.exit(main())
