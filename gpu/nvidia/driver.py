"""The CUDA driver: one card, one stream on it, memory and launches."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from ctypes import c_char_p, c_float, c_int, c_size_t, c_void_p

from ..errors import GPUError, GPUUnavailable, LibraryError, NotCapturable, OutOfDeviceMemory
from .graphs import Capture
from .library import Library, Loader, Prototype

_INIT = Prototype("cuInit", "uint")
_VERSION = Prototype("cuDriverGetVersion", "int*")
_ERROR_STRING = Prototype("cuGetErrorString", "int str*")
_DEVICE_COUNT = Prototype("cuDeviceGetCount", "int*")
_DEVICE = Prototype("cuDeviceGet", "int* int")
_DEVICE_NAME = Prototype("cuDeviceGetName", "ptr int int")
_ATTRIBUTE = Prototype("cuDeviceGetAttribute", "int* int int")
_RETAIN = Prototype("cuDevicePrimaryCtxRetain", "ptr* int")
_GET_CURRENT = Prototype("cuCtxGetCurrent", "ptr*")
_SET_CURRENT = Prototype("cuCtxSetCurrent", "ptr")
_STREAM_CREATE = Prototype("cuStreamCreate", "ptr* uint")
_STREAM_DESTROY = Prototype("cuStreamDestroy_v2", "ptr")
_STREAM_SYNCHRONIZE = Prototype("cuStreamSynchronize", "ptr")
_EVENT_CREATE = Prototype("cuEventCreate", "ptr* uint")
_EVENT_DESTROY = Prototype("cuEventDestroy_v2", "ptr")
_EVENT_RECORD = Prototype("cuEventRecord", "ptr ptr")
_EVENT_ELAPSED = Prototype("cuEventElapsedTime", "float* ptr ptr")
_MEMORY_INFO = Prototype("cuMemGetInfo_v2", "size* size*")
_ALLOCATE = Prototype("cuMemAlloc_v2", "ptr* size")
_FREE = Prototype("cuMemFree_v2", "ptr")
_UPLOAD = Prototype("cuMemcpyHtoDAsync_v2", "ptr ptr size ptr")
_DOWNLOAD = Prototype("cuMemcpyDtoHAsync_v2", "ptr ptr size ptr")
_COPY = Prototype("cuMemcpyDtoDAsync_v2", "ptr ptr size ptr")
_SET_BYTES = Prototype("cuMemsetD8Async", "ptr uint size ptr")
_MODULE_LOAD = Prototype("cuModuleLoadData", "ptr* str")
_MODULE_UNLOAD = Prototype("cuModuleUnload", "ptr")
_MODULE_FUNCTION = Prototype("cuModuleGetFunction", "ptr* ptr str")
_LAUNCH = Prototype("cuLaunchKernelEx", "ptr ptr ptr ptr")

_OLDEST_VERSION = 13000
_OUT_OF_MEMORY = 2
_NON_BLOCKING = 1
_PROCESSOR_COUNT, _CAPABILITY_MAJOR, _CAPABILITY_MINOR, _MOST_SHARED_BYTES = 16, 75, 76, 97
# CUlaunchConfig: grid, block, shared bytes, stream, and no attributes.
_LAUNCH_CONFIG = ("I", "I", "I", "I", "I", "I", "I4x", "P16x")
_IN_STREAM_ORDER = nullcontext()


def capability_text(capability: tuple[int, int]) -> str:
    return "{}.{}".format(*capability)


class Driver(Library):
    """One card's primary context, which other CUDA libraries share, and our stream on it."""

    name = "cuda"
    #: DLPack's numbers for plain and managed memory on such a card.
    dlpack_devices = (2, 13)

    def __init__(self, loader: Loader, index: int) -> None:
        super().__init__(loader)
        self.index = index
        #: Set while the stream's work goes into a graph.
        self.capture: Capture | None = None
        self._device = self._find_device()
        self.capability = (self._attribute(_CAPABILITY_MAJOR), self._attribute(_CAPABILITY_MINOR))
        self.processors = self._attribute(_PROCESSOR_COUNT)
        #: What one block can have, once `hopper.allow` has been called.
        self.most_shared_bytes = self._attribute(_MOST_SHARED_BYTES)
        self._modules: list[int] = []
        # Never released: the card's context costs a third of a second to make again, and
        # arrays that were handed out live in it.
        self._context = self._create(_RETAIN, self._device)
        if not self._current_context():
            self.call(_SET_CURRENT, self._context)
        with self.current():
            self.stream = self._create(_STREAM_CREATE, _NON_BLOCKING)

    def _find_device(self) -> int:
        try:
            self.call(_INIT, 0)
        except LibraryError as failure:
            raise GPUUnavailable(
                f"the NVIDIA driver finds no usable GPU: {self.describe(failure.status)}",
                "check nvidia-smi and CUDA_VISIBLE_DEVICES",
            ) from None
        self.version = self._read_int(_VERSION)
        if self.version < _OLDEST_VERSION:
            raise GPUUnavailable(
                f"the NVIDIA driver supports CUDA {self.version_text}, and 13.0 is needed",
                "install driver 580 or later",
            )
        count = self._read_int(_DEVICE_COUNT)
        if self.index >= count:
            raise GPUUnavailable(
                f"there is no GPU {self.index}: the driver finds {count}, counted from 0"
            )
        return self._read_int(_DEVICE, self.index)

    @property
    def version_text(self) -> str:
        return f"{self.version // 1000}.{self.version % 1000 // 10}"

    @property
    def card_name(self) -> str:
        text = ctypes.create_string_buffer(256)
        self.call(_DEVICE_NAME, text, len(text), self._device)
        return text.value.decode()

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make this the calling thread's card, then put back the one that it had."""
        before = self._current_context()
        if before != self._context:
            self.call(_SET_CURRENT, self._context)
        try:
            yield
        finally:
            if before and before != self._context:
                self.call(_SET_CURRENT, before)

    def memory_info(self) -> tuple[int, int]:
        """The card's free and total bytes."""
        free, total = c_size_t(), c_size_t()
        with self.current():
            self.call(_MEMORY_INFO, free, total)
        return free.value, total.value

    def allocate(self, size: int) -> int:
        return self._create(_ALLOCATE, size)

    def free(self, address: int) -> None:
        """Give memory back, once the card has finished all work that may use it."""
        self.call(_FREE, address)

    def touching(self, reads: Iterable[int], writes: Iterable[int]) -> AbstractContextManager[None]:
        """Says by addresses all that the work inside uses. See Note [Order in a graph]."""
        return self.capture.touching(reads, writes) if self.capture else _IN_STREAM_ORDER

    def upload(self, target: int, host: int, size: int) -> None:
        self._refuse_in_capture("it sends cells from the host")
        self.call(_UPLOAD, target, host, size, self.stream)

    def download(self, host: int, source: int, size: int) -> None:
        self._refuse_in_capture("it needs cells on the host")
        self.call(_DOWNLOAD, host, source, size, self.stream)
        self.synchronize()

    def copy(self, target: int, source: int, size: int) -> None:
        with self.touching([source], [target]):
            self.call(_COPY, target, source, size, self.stream)

    def zero(self, target: int, size: int) -> None:
        with self.touching([], [target]):
            self.call(_SET_BYTES, target, 0, size, self.stream)

    def synchronize(self) -> None:
        self._refuse_in_capture("it waits for the GPU")
        self.call(_STREAM_SYNCHRONIZE, self.stream)

    def milliseconds(self, work: Callable[[], object]) -> float:
        """How long the card takes over what `work` puts on the stream."""
        self._refuse_in_capture("it times the GPU")
        with ExitStack() as stack:
            start, end = self._event(stack), self._event(stack)
            self.call(_EVENT_RECORD, start, self.stream)
            work()
            self.call(_EVENT_RECORD, end, self.stream)
            self.synchronize()
            elapsed = c_float()
            self.call(_EVENT_ELAPSED, elapsed, start, end)
        return elapsed.value

    def load(self, binary: bytes, name: str) -> int:
        """The kernel of this name in some machine code."""
        self._modules.append(self._create(_MODULE_LOAD, binary))
        return self._create(_MODULE_FUNCTION, self._modules[-1], name.encode())

    def prepare_launch(
        self, kernel: int, formats: str, fixed: Sequence[float] = ()
    ) -> Callable[..., None]:
        """A function of `*grid, *block, shared_bytes, stream, *parameters`, less those `fixed`.

        `formats` has a code of `Kernel.formats` for each parameter. All that the driver reads lies
        in one buffer, in which a launch rewrites only what varies.
        """
        packed = formats.replace("R", "P")
        codes = [*_LAUNCH_CONFIG, *(f"{code}{8 - struct.calcsize(code)}x" for code in packed)]
        head, tail = "".join(codes[: len(fixed)]), struct.Struct("".join(codes[len(fixed) :]))
        start, end = struct.calcsize(head), struct.calcsize("".join(codes))
        buffer = (ctypes.c_uint64 * (end // 8 + len(formats)))()
        config = ctypes.addressof(buffer)
        pointers = config + end
        struct.pack_into(head, buffer, 0, *fixed)
        buffer[end // 8 :] = list(range(pointers - 8 * len(formats), pointers, 8))
        pack, native = tail.pack_into, self.function(_LAUNCH)

        def launch(*values: float) -> None:
            pack(buffer, start, *values)
            if self.capture is None:
                status = native(config, kernel, pointers, None)
            else:
                given = list(zip(formats, buffer[end // 8 - len(formats) : end // 8], strict=True))
                with self.touching(*([at for f, at in given if f == use] for use in "RP")):
                    status = native(config, kernel, pointers, None)
            if status:
                raise self.error(_LAUNCH.name, status)

        return launch

    def close(self) -> None:
        with ExitStack() as stack:
            stack.callback(self.call, _STREAM_DESTROY, self.stream)
            for module in self._modules:
                stack.callback(self.call, _MODULE_UNLOAD, module)
            self.synchronize()

    def error(self, function: str, status: int) -> GPUError:
        if status == _OUT_OF_MEMORY:
            return OutOfDeviceMemory(f"the GPU has no memory left for {function}")
        return super().error(function, status)

    def describe(self, status: int) -> str:
        text = c_char_p()
        self.function(_ERROR_STRING)(status, text)
        return (text.value or b"unknown error").decode()

    def _refuse_in_capture(self, reason: str) -> None:
        if self.capture is not None:
            raise NotCapturable(reason)

    def _event(self, stack: ExitStack) -> int:
        event = self._create(_EVENT_CREATE, 0)
        stack.callback(self.call, _EVENT_DESTROY, event)
        return event

    def _current_context(self) -> int:
        return self._create(_GET_CURRENT)

    def _attribute(self, attribute: int) -> int:
        return self._read_int(_ATTRIBUTE, attribute, self._device)

    def _read_int(self, prototype: Prototype, *arguments: object) -> int:
        value = c_int()
        self.call(prototype, value, *arguments)
        return value.value

    def _create(self, prototype: Prototype, *arguments: object) -> int:
        made = c_void_p()
        self.call(prototype, made, *arguments)
        return made.value or 0
