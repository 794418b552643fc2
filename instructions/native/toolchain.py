"""A native function's machine code, from the disk if it is there and else from LLVM."""

from __future__ import annotations

import functools
import os
import sys
import threading
from pathlib import Path
from typing import Any

from ...gpu import disk_cache
from . import loading, pool
from .errors import Unavailable
from .functions import NativeFunction
from .machine import architecture, processor

_SECTION = "cpu-kernels"
# Threads that need one kernel wait for the first to compile it. A fork waits too, because the
# child would inherit LLVM's locks as they are.
_compiling = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_compiling.acquire,
        after_in_parent=_compiling.release,
        after_in_child=_compiling.release,
    )
_failures: list[str] = []


def machine_code(function: NativeFunction, dtypes: tuple[Any, ...]) -> tuple[loading.Code, str]:
    """The loaded code, and the letters of `translate`."""

    def compile() -> bytes:
        from .llvm import object_file
        from .translation import translate

        text, letters = translate(function, dtypes)
        return f"{letters}\n".encode() + object_file(text, for_llvm=not loading.LINKS_ITSELF)

    with _compiling:
        try:
            types = [getattr(each, "str", None) for each in dtypes]
            key = f"{_compiler()} {loading.LINKS_ITSELF} {types} {function.content()}"
            if (stored := disk_cache.read(_SECTION, key)) is None:
                disk_cache.write(_SECTION, key, stored := compile())
            letters, _, binary = stored.partition(b"\n")
            return loading.Code(binary), letters.decode()
        except Unavailable as error:
            _failures.append(str(error))
            raise


def why_unavailable() -> str | None:
    """What keeps native code from running here, or None. It may have to compile to find out."""
    if not _failures:
        try:
            pool.alone()
        except Unavailable as error:
            _failures.append(str(error))
    return _failures[0] if _failures else None


@functools.cache
def _compiler() -> str:
    """All that machine code depends on besides the function."""
    try:
        import llvmlite

        ours = disk_cache.key_of_files(sorted(Path(__file__).parent.glob("*.py")))
    except (ImportError, OSError) as error:
        raise Unavailable(f"the compiler cannot be loaded: {error}") from error
    system = f"{sys.platform} {architecture()} {object.__basicsize__}"
    return f"{llvmlite.__version__} {ours} {system} {processor()}"
