"""A strict stand-in for NVIDIA's libraries, at the level of their C functions.

Device memory is host memory, and everything really runs. Each module in this folder may define
functions under the C names, which take the machine and then the C arguments, and give None for
success or else the result. An argument that C writes to arrives as its ctypes object.
"""

import bisect
import ctypes
import functools
import importlib
import itertools
import pkgutil
from collections import Counter
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import scipy.linalg

FAILURES = {"cuda": 999, "nvrtc": 11, "cublas": 14, "cudnn": 4000}
# These release, or explain a failure. They are never made to fail.
RELIABLE = (
    "Destroy",
    "EndCapture",
    "MemFree",
    "Unload",
    "String",
    "cudnnGetVersion",
    "ProgramLog",
    "Current",
)


@functools.cache
def _functions():
    found = {}
    for module in pkgutil.iter_modules(importlib.import_module(__package__).__path__):
        found |= vars(importlib.import_module(f"{__package__}.{module.name}"))
    return found


class FakeMachine:
    """What `Loader` is in the product. It counts resources, and can fail the n-th call."""

    def __init__(self, capacity=2**36):
        self.capacity = capacity
        self.used = self.peak = 0
        self.calls = Counter()
        self.launches = Counter()
        self.current_context = None
        self.capture = None
        self.objects = {}
        self._memory = {}
        self._starts = []
        self._lent = 0
        self._handles = itertools.count(0x1000, 16)
        self._countdown = None
        self.failed = None

    def fail_call(self, number, status=None):
        """Make the `number`-th call from now fail, once. `failed` then names it."""
        self._countdown, self._status, self.failed = number, status, None

    def alive(self):
        """How many of each resource there are."""
        kinds = Counter(made.kind for made in self.objects.values())
        return +(kinds + Counter(memory=len(self._memory) - self._lent))

    def create(self, kind, out, **fields):
        out.value = next(self._handles)
        self.objects[out.value] = SimpleNamespace(kind=kind, **fields)

    def get(self, handle, kind):
        """The live object behind a handle, on which any attribute may be set."""
        made = self.objects.get(getattr(handle, "value", handle))
        assert made is not None, f"the {kind} {handle} does not exist, or was destroyed"
        assert made.kind == kind, f"a {made.kind} is used as a {kind}"
        return made

    def destroy(self, handle, kind):
        self.get(handle, kind)
        del self.objects[getattr(handle, "value", handle)]

    def allocate(self, size):
        cells = np.full(size, 0xFF, np.uint8)  # NaN, in every type that has it
        self._memory[cells.ctypes.data] = cells
        bisect.insort(self._starts, cells.ctypes.data)
        self.used += size
        self.peak = max(self.peak, self.used)
        return cells.ctypes.data

    def lend(self, values):
        """A copy in device memory that belongs to another library, and so is no leak."""
        self._lent += 1
        cells = self.array(self.allocate(values.nbytes), values.shape, values.dtype)
        cells[...] = values
        return cells

    def free(self, address):
        assert address in self._memory, "freeing what is not allocated"
        cells = self._memory.pop(address)
        cells.fill(0xFF)
        self._starts.remove(address)
        self.used -= cells.size

    def allocation_at(self, address):
        """The bytes of the live allocation that an address lies in, or None."""
        place = bisect.bisect_right(self._starts, address)
        cells = self._memory[self._starts[place - 1]] if place else None
        return cells if place and address < self._starts[place - 1] + cells.size else None

    def array(self, address, shape, dtype):
        """Device memory as a NumPy array. It must lie within one live allocation."""
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        if not size:
            return np.empty(shape, dtype)
        start = self._starts[bisect.bisect_right(self._starts, address) - 1]
        cells = self._memory[start]
        assert start <= address <= start + cells.size - size, "access outside device memory"
        return cells[address - start : address - start + size].view(dtype).reshape(shape)

    def function(self, library, prototype):
        name = prototype.name
        body = _functions().get(name) or _life_cycle(name)

        def call(*arguments):
            for argtype, argument in zip(prototype.argtypes, arguments, strict=True):
                argtype.from_param(argument)
            self.calls[name] += 1
            if self._countdown is not None and not any(word in name for word in RELIABLE):
                self._countdown -= 1
                if self._countdown == 0:
                    self._countdown, self.failed = None, name
                    return self._status or FAILURES[library]
            if self.capture is not None:
                return self.capture.take(name, body, arguments) or 0
            return body(self, *arguments) or 0

        return call

    def files(self):
        return []

    def array_bridge(self, context):
        return NumpyBridge(self, context)


def _life_cycle(name):
    if name.startswith("cudnnCreate"):
        return lambda machine, out: machine.create(name.removeprefix("cudnnCreate") or "cudnn", out)
    assert name.startswith("cudnnDestroy"), f"the fake has no {name}"
    return lambda machine, made: machine.destroy(made, name.removeprefix("cudnnDestroy") or "cudnn")


def host_bytes(address, size):
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))


class NumpyBridge:
    """NumPy in the place of CuPy."""

    module = np
    lu = staticmethod(scipy.linalg.lu)

    def __init__(self, machine, context):
        self._machine = machine
        self._context = context

    def scope(self):
        return nullcontext(np)

    def view(self, array):
        cells = self._machine.array(array.address, array.size, array.dtype)
        order = "F" if array.transposed else "C"
        return np.asarray(_Lent(cells.reshape(array.shape, order=order), array))

    def adopt(self, made, dtype=None):
        return self._context.upload(made, dtype)


class _Lent:
    def __init__(self, cells, owner):
        self.__array_interface__ = cells.__array_interface__
        self._owner = owner
