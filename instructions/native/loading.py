"""Making an object file callable.

Loading LLVM takes longer than most kernels save, so on x86-64 Linux we link object files
ourselves, and a run whose kernels are all cached never loads it. Elsewhere LLVM links them.
"""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import struct
import sys
from typing import NamedTuple

from .errors import Unavailable
from .functions import ENTRY
from .machine import architecture

LINKS_ITSELF = sys.platform == "linux" and architecture() == "x86_64" and sys.maxsize > 2**32

_WORD = ctypes.c_int64
_PROTOTYPE = ctypes.CFUNCTYPE(_WORD, ctypes.c_char_p, _WORD, _WORD, _WORD)
# The numbers are those of the System V ABI for x86-64.
_SYMBOL_TABLE, _RELOCATIONS, _ZEROS = 2, 4, 8
_ALLOCATED = 2
_ABSOLUTE, _RELATIVE, _CALL, _THROUGH_TABLE = 1, 2, 4, (9, 41, 42)
#: `jmp [rip + 2]`, then padding up to the address that it reads.
_JUMP = b"\xff\x25\x02\x00\x00\x00\xcc\xcc"


class Code:
    """An entry point, which stays in memory for as long as this object does."""

    def __init__(self, binary: bytes) -> None:
        if LINKS_ITSELF:
            self.address, self._memory = _link(binary)
        else:
            from . import llvm

            self.address, self._memory = llvm.load(binary)
        self.run = _PROTOTYPE(self.address)


class _Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


@functools.cache
def _process() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def address_in_process(name: str) -> int:
    """Where a function of Python's or of the C library is."""
    try:
        library = ctypes.pythonapi if name.startswith("Py") else _process()
        return ctypes.cast(library[name], ctypes.c_void_p).value or 0
    except (AttributeError, OSError, TypeError) as error:
        raise Unavailable(f"the C function {name} is not found") from error


def _link(binary: bytes) -> tuple[int, object]:
    (table,), (count,) = struct.unpack_from("Q", binary, 40), struct.unpack_from("H", binary, 60)
    headers = struct.iter_unpack("IIQQQQIIQQ", binary[table : table + 64 * count])
    sections = [_Section(*each) for each in headers]

    def content(section: _Section) -> bytes:
        if section.type == _ZEROS:
            return bytes(section.size)
        return binary[section.offset : section.offset + section.size]

    image, starts = bytearray(), {}
    for number, section in enumerate(sections):
        if section.flags & _ALLOCATED:
            image += bytes(-len(image) % max(section.alignment, 1))
            starts[number] = len(image)
            image += content(section)

    symbols = next(each for each in sections if each.type == _SYMBOL_TABLE)
    names, places, entry = content(sections[symbols.link]), [], 0
    for name_at, _, _, home, value, _ in struct.iter_unpack("IBBHQQ", content(symbols)):
        name = names[name_at : names.index(0, name_at)].decode()
        places.append(starts.get(home, 0) + value if home else len(image))
        if name == ENTRY:
            entry = places[-1]
        elif name and not home:  # The C library may be out of a call's reach, so calls jump twice.
            image += _JUMP + struct.pack("Q", address_in_process(name))

    try:
        memory = mmap.mmap(-1, len(image), flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise Unavailable(f"there is no memory for machine code: {error}") from error
    base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for section in sections:
        if section.type == _RELOCATIONS and section.info in starts:
            for offset, kind, symbol, addend in struct.iter_unpack("QIIq", content(section)):
                at, target = starts[section.info] + offset, places[symbol] + addend
                if kind == _ABSOLUTE:
                    struct.pack_into("Q", image, at, base + target)
                elif kind in (_RELATIVE, _CALL):
                    struct.pack_into("i", image, at, target - at)
                elif kind in _THROUGH_TABLE and image.startswith(_JUMP, places[symbol]):
                    struct.pack_into("i", image, at, target + len(_JUMP) - at)
                else:
                    raise Unavailable(f"machine code has a relocation of the unknown kind {kind}")
    memory[:] = image
    span = ctypes.c_void_p(base), ctypes.c_size_t(len(image))
    if _process().mprotect(*span, mmap.PROT_READ | mmap.PROT_EXEC):
        raise Unavailable(f"executable memory is refused: {os.strerror(ctypes.get_errno())}")
    return base + entry, memory
