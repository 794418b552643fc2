"""The owner of all that one runtime has on a GPU."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .array import BFLOAT16, DeviceArray
from .checks import require_choice
from .errors import GPUError, GPUUnavailable, NotCapturable
from .kernels import Kernel, Launcher, cached_binary
from .memory import MOVABLE_KINDS, MemoryFigures, MemoryManager
from .nvidia.cublas import Cublas
from .nvidia.cudnn import Cudnn
from .nvidia.driver import Driver, capability_text
from .nvidia.graphs import CAPTURE_LOCK
from .nvidia.library import Library, Loader
from .nvidia.nvrtc import PRELUDE, Nvrtc
from .owner import Owner
from .plans import PlanCache
from .settings import PRECISIONS, GPUSettings
from .sizes import bytes_text

if TYPE_CHECKING:
    from .nvidia.cupy_bridge import CupyBridge

_DEFAULT_SETTINGS = GPUSettings()
_NARROW_TYPES: dict[str, np.dtype[Any]] = {"bf16": BFLOAT16, "half": np.dtype("f2")}
_HOUSEKEEPING = ("Create", "Destroy", "Set", "Get")
_FIRST_WITH_BFLOAT16 = (8, 0)

L = TypeVar("L", Cublas, Cudnn)


class GPUContext(Owner):
    """One card with a stream, library handles, cached plans and a memory manager.

    It raises `GPUUnavailable` if there is no usable GPU. Threads may share it and its algorithm
    objects: their calls take turns.
    """

    def __init__(self, settings: GPUSettings = _DEFAULT_SETTINGS, precision: str = "double"):
        if not isinstance(settings, GPUSettings):
            raise TypeError(f"settings must be a GPUSettings, but is {settings!r}")
        require_choice("precision", precision, PRECISIONS)
        self.settings = settings
        self.precision = precision
        #: The type of variables, and the type that tensor cores get them in.
        self.dtype: np.dtype[Any] = np.dtype("f8" if precision == "double" else "f4")
        self.narrow_dtype = _NARROW_TYPES.get(precision, self.dtype)
        #: Whether products may round their factors further, for the tensor cores.
        self.narrows = precision not in ("double", "single")
        self._loader = Loader()
        self._lock = threading.RLock()
        self._has_failed = False
        self._launchers: dict[Hashable, Launcher] = {}
        #: For `cellwise`: launches that are laid out already, by expression and layouts.
        self.prepared_launches: dict[Hashable, Any] = {}
        #: For `fastest`: milliseconds by problem and rival. They outlive the plans.
        self.timings: dict[str, dict[str, float]] = {}
        self._libraries: list[Library] = []
        with self.acquiring() as stack:
            self.driver = Driver(self._loader, settings.index)
            stack.callback(self.driver.close)
            self.compiler = Nvrtc(self._loader)
            self.compiler_version = self.compiler.version_text
            self._require_usable_card()
            self.plans = PlanCache(lambda: self.memory.clock)
            self.memory: MemoryManager = MemoryManager(self.driver, settings, self.plans.drop_idle)
            stack.callback(self.memory.close)

    @cached_property
    def cublas(self) -> Cublas:
        return self._open(partial(Cublas, gpu=self))

    @cached_property
    def cudnn(self) -> Cudnn:
        return self._open(Cudnn)

    @property
    def arrays(self) -> CupyBridge:
        """The way to CuPy and back."""
        if self.capturing:
            raise NotCapturable("it goes through CuPy")
        return self._bridge

    @cached_property
    def _bridge(self) -> CupyBridge:
        return self._loader.array_bridge(self)

    @property
    def capturing(self) -> bool:
        """Whether work goes into a graph, and so has not run when its call returns."""
        return self.driver.capture is not None

    def touching(
        self, reads: Iterable[DeviceArray | None], writes: Iterable[DeviceArray | None]
    ) -> AbstractContextManager[None]:
        """Around a library's call: all that it uses. A graph may then run other work beside it."""
        read, written = ((a.address for a in each if a is not None) for each in (reads, writes))
        return self.driver.touching(read, written)

    def empty(
        self, shape: tuple[int, ...], dtype: DTypeLike | None = None, kind: str = "matrix"
    ) -> DeviceArray:
        """An array with any contents. `kind` is what the memory is for, and sets its policy."""
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        array = DeviceArray(self.memory, shape, dtype)
        array.block = self.memory.allocate(array, array.size * dtype.itemsize, kind)
        return array

    def allocate(self, size: int, kind: str) -> DeviceArray:
        return self.empty((size,), np.uint8, kind)

    def zeros(
        self, shape: tuple[int, ...], dtype: DTypeLike | None = None, kind: str = "matrix"
    ) -> DeviceArray:
        array = self.empty(shape, dtype, kind)
        try:
            self.zero(array)
        except BaseException:
            array.free()  # or the traceback would keep it
            raise
        return array

    def zero(self, array: DeviceArray) -> None:
        array.written()
        if array.size:
            self.driver.zero(array.address, array.nbytes)

    def upload(
        self, values: ArrayLike, dtype: DTypeLike | None = None, kind: str = "matrix"
    ) -> DeviceArray:
        """A copy of host values, by rows, in the context's type unless `dtype` names another."""
        cells = np.asarray(values, self.dtype if dtype is None else dtype, order="C")
        array = self.empty(cells.shape, cells.dtype, kind)
        self.memory.upload(array.address, cells)
        return array

    def borrow(
        self, address: int, shape: tuple[int, ...], dtype: np.dtype[Any], owner: object
    ) -> DeviceArray:
        """An array over memory that is valid for as long as `owner` lives."""
        array = DeviceArray(self.memory, shape, dtype)
        array.base = owner
        array.block = self.memory.allocate(array, array.nbytes, "foreign")
        # An empty array may have no address, but 0 is the mark of a freed block.
        array.block.address = address or dtype.itemsize
        return array

    def kernel(
        self, kernel: Kernel, dtype: np.dtype[Any] | None = None, **defines: Any
    ) -> Launcher:
        """The kernel with `T` as `dtype` and with these macros, compiled at most once."""
        dtype = self.dtype if dtype is None else dtype
        key = (kernel, dtype, *defines.items())
        launcher = self._launchers.get(key)
        if launcher is None:
            self.require_open()
            text, capability = kernel.text(dtype, defines), self.driver.capability
            binary = cached_binary(
                f"{self.compiler_version} {capability} {PRELUDE} {text}",
                lambda: self.compiler.compile(text, capability),
            )
            load = partial(Launcher, self.driver, binary, kernel.name, kernel.formats(dtype))
            launcher = self._launchers[key] = self.memory.retrying(load)
        return launcher

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Keep other threads out, and make this the calling thread's card."""
        with self._lock, self.driver.current():
            yield

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Work on this card, one thread at a time, and then free the matrices and reserves it made.

        After an error, workspaces and plans go too. That holds even for arrays to which a
        traceback still refers.
        """
        self.require_open()
        first = self.memory.serial
        with self.driver.current():
            try:
                yield
                self.synchronize()
            except BaseException:
                # A card that has failed refuses all calls, which must not hide the first error.
                try:
                    self.driver.synchronize()
                except GPUError:
                    self._has_failed = True
                with suppress(GPUError):
                    self.plans.clear()
                    self.memory.free_since(first, (*MOVABLE_KINDS, "workspace"))
                    self.memory.trim()
                raise
            self.memory.free_since(first, MOVABLE_KINDS)

    def synchronize(self) -> None:
        """Wait for all work on the stream."""
        with self._lock:
            self.require_open()
            self.driver.synchronize()

    def library_files(self) -> list[str]:
        return self._loader.files()

    def memory_figures(self) -> MemoryFigures:
        with self.turn():
            return self.memory.figures()

    def trim(self) -> None:
        """Close the cached plans, and give all memory that is not in use back to the driver."""
        with self.turn():
            self.plans.clear()
            self.memory.trim()

    def statistics_lines(self) -> list[str]:
        figures, counts = self.memory_figures(), self.memory.counts
        lines = [
            f"GPU: {self.driver.card_name}, {self.precision} precision",
            f"GPU transfers: {counts['uploads']} to the device "
            f"({bytes_text(counts['bytes uploaded'])}), {counts['downloads']} to the host "
            f"({bytes_text(counts['bytes downloaded'])})",
            f"GPU allocations: {figures.allocations} from the driver, {figures.reuses} reused",
            f"GPU frees: {figures.eager_frees} eager, {figures.lazy_frees} lazy",
            f"GPU graphs: {counts['graphs']} captured, {counts['replays']} rounds replayed",
            f"GPU evictions: {figures.evictions}",
            f"GPU peak memory: {bytes_text(figures.peak)} of {bytes_text(figures.limit)}",
        ]
        for library in self._libraries:
            work = [
                f"{name} {count}"
                for name, count in library.calls.most_common()
                if not name.removeprefix(library.name).startswith(_HOUSEKEEPING)
            ]
            lines.append(f"cu{library.name[2:].upper()} calls: {', '.join(work) or 'none'}")
        return lines

    def close(self) -> None:
        """Release everything, once the call that another thread may be making has ended."""
        with self._lock:
            if self.closed:
                return
            self._launchers.clear()
            self.prepared_launches.clear()
            for name in ("cublas", "cudnn", "_bridge"):
                vars(self).pop(name, None)
            self.require_open().callback(self.plans.clear)
            said_already = suppress(GPUError) if self._has_failed else nullcontext()
            with said_already, CAPTURE_LOCK, self.driver.current():
                super().close()

    def _require_usable_card(self) -> None:
        card, known = self.driver.capability, self.compiler.capabilities()
        has = f"the {self.driver.card_name} has compute capability {capability_text(card)}"
        if card not in known:
            span = " to ".join(map(capability_text, (min(known), max(known))))
            raise GPUUnavailable(
                f"{has}, and NVRTC {self.compiler_version} compiles for {span}",
                "upgrade nvidia-cuda-nvrtc" if card > min(known) else None,
            )
        if self.precision == "bf16" and card < _FIRST_WITH_BFLOAT16:
            raise GPUUnavailable(
                f"{has}, and bf16 needs {capability_text(_FIRST_WITH_BFLOAT16)}",
                'set precision to "half" or "single"',
            )

    def _open(self, kind: Callable[[Loader, int], L]) -> L:
        owned = self.require_open()
        with CAPTURE_LOCK, self.driver.current():
            library = self.memory.retrying(partial(kind, self._loader, self.driver.stream))
        owned.callback(library.close)
        self._libraries.append(library)
        return library
