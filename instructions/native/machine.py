"""What is known of the processor without loading LLVM."""

from __future__ import annotations

import functools
from itertools import takewhile

_DESCRIBING = ("vendor_id", "cpu family", "model", "flags", "Features", "CPU impl", "CPU part")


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

    return " ".join(host()).replace(",", " ").replace("+", "")


@functools.cache
def register_bytes() -> int:
    features = processor().split()
    return 64 if "avx512f" in features else 32 if "avx" in features else 16


@functools.cache
def has_fma() -> bool:
    return bool({"fma", "asimd", "neon"} & set(processor().split()))


@functools.cache
def register_count() -> int:
    return 32 if {"avx512f", "asimd", "neon"} & set(processor().split()) else 16
