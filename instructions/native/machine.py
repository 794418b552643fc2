"""What is known of the processor, where possible without loading LLVM."""

from __future__ import annotations

import functools
import platform
from itertools import takewhile

from .errors import Unavailable

_DESCRIBING = ("vendor_id", "cpu family", "model", "flags", "Features", "CPU impl", "CPU part")


def architecture() -> str:
    """That of this process. Under an emulator, `/proc/cpuinfo` may tell of another."""
    name = platform.machine().lower()
    return {"amd64": "x86_64", "aarch64": "arm64"}.get(name, name)


@functools.cache
def processor() -> str:
    """Text that differs between any two processors that need different machine code."""
    try:
        with open("/proc/cpuinfo", encoding="ascii", errors="replace") as lines:
            found = [line for line in takewhile(str.strip, lines) if line.startswith(_DESCRIBING)]
    except OSError:
        found = []
    if any(line.startswith(("flags", "Features")) for line in found):
        return "".join(found)
    from .llvm import host

    try:
        return " ".join(host()).replace(",", " ").replace("+", "")
    except Unavailable:  # Sizes are asked for before anyone knows whether a kernel will run.
        return ""


def _x86_features() -> list[str]:
    return processor().split() if architecture() == "x86_64" else []


@functools.cache
def register_bytes() -> int:
    features = _x86_features()
    return 64 if "avx512f" in features else 32 if "avx" in features else 16


@functools.cache
def has_fma() -> bool:
    return architecture() == "arm64" or "fma" in _x86_features()
