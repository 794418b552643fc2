"""NVRTC, which compiles CUDA text to a card's machine code. It needs no GPU."""

from __future__ import annotations

import ctypes
from ctypes import c_char_p, c_int, c_size_t, c_void_p

from ..errors import LibraryError
from .library import Library, Prototype

_VERSION = Prototype("nvrtcVersion", "int* int*")
_ARCH_COUNT = Prototype("nvrtcGetNumSupportedArchs", "int*")
_ARCHS = Prototype("nvrtcGetSupportedArchs", "int*")
_ERROR_STRING = Prototype("nvrtcGetErrorString", "int", returns="str")
_CREATE = Prototype("nvrtcCreateProgram", "ptr* str str int ptr ptr")
_DESTROY = Prototype("nvrtcDestroyProgram", "ptr*")
_COMPILE = Prototype("nvrtcCompileProgram", "ptr int str*")
_LOG = Prototype("nvrtcGetProgramLogSize", "ptr size*"), Prototype("nvrtcGetProgramLog", "ptr ptr")
_BINARY = Prototype("nvrtcGetCUBINSize", "ptr size*"), Prototype("nvrtcGetCUBIN", "ptr ptr")

# The 16-bit formats, without the toolkit's headers, which a machine with only wheels may lack.
PRELUDE = r"""
#ifdef __CUDACC_RTC__
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)
#define DYNAMIC_SHARED(type, name) extern __shared__ type name[]
__device__ inline unsigned short float_to_half(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
__device__ inline float half_to_float(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}
#endif
"""
#: As a line of a kernel's text: each product is rounded before it is added to anything.
NO_CONTRACTION = "// No contraction."


class Nvrtc(Library):
    name = "nvrtc"

    @property
    def version_text(self) -> str:
        major, minor = c_int(), c_int()
        self.call(_VERSION, major, minor)
        return f"{major.value}.{minor.value}"

    def capabilities(self) -> list[tuple[int, int]]:
        """Those of the cards that it compiles for."""
        count = c_int()
        self.call(_ARCH_COUNT, count)
        numbers = (c_int * count.value)()
        self.call(_ARCHS, numbers)
        return [divmod(number, 10) for number in numbers]

    def compile(self, source: str, capability: tuple[int, int]) -> bytes:
        options = ["--gpu-architecture=sm_{}{}".format(*capability).encode(), b"--std=c++17"]
        options += [b"--fmad=false"] if NO_CONTRACTION in source else []
        program = c_void_p()
        self.call(_CREATE, program, (PRELUDE + source).encode(), b"kernel.cu", 0, None, None)
        try:
            self.call(_COMPILE, program, len(options), (c_char_p * len(options))(*options))
            return self._read(program, *_BINARY)
        except LibraryError as failure:
            log = self._read(program, *_LOG).rstrip(b"\0").decode(errors="replace")
            detail = f"{self.describe(failure.status)}\n{log}"
            raise LibraryError(failure.function, failure.status, detail) from None
        finally:
            self.call(_DESTROY, program)

    def describe(self, status: int) -> str:
        return self.function(_ERROR_STRING)(status).decode()

    def _read(self, program: c_void_p, measure: Prototype, fetch: Prototype) -> bytes:
        size = c_size_t()
        self.call(measure, program, size)
        buffer = ctypes.create_string_buffer(size.value)
        self.call(fetch, program, buffer)
        return buffer.raw
