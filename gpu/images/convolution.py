"""The algorithms that compete for a convolution."""

from __future__ import annotations

import dataclasses
import math
from abc import ABC, abstractmethod
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

from ..array import DeviceArray
from ..checks import require_choice
from ..copying import copy, copy_cells
from ..errors import GPUError, NotSupported
from ..nvidia.cudnn import MOST_ELEMENTS
from ..nvidia.cudnn_legacy import ARITHMETIC, METHODS, ConvolutionCall
from .algorithm import ArrayAlgorithm
from .cuda_text import axes_defines
from .implicit_kernels import FILTER_GRADIENT, GATHER
from .implicit_tiles import filter_tiling, gather_tiling
from .specs import DIRECTIONS, ConvolutionSpec

if TYPE_CHECKING:
    from ..context import GPUContext


class ConvolutionAlgorithm(ArrayAlgorithm, ABC):
    """One way to compute one direction of a convolution.

    `run(x, w)` gives y for "forward", `run(w, dy)` gives dx for "backward_data", and
    `run(x, dy)` gives dw for "backward_filter".
    """

    #: Tells it from its competitors.
    name: str
    #: Whether it gives the same bits on every run.
    deterministic = True

    def __init__(self, gpu: GPUContext, spec: ConvolutionSpec, direction: str = "forward") -> None:
        require_choice("direction", direction, DIRECTIONS)
        super().__init__(gpu)
        self.spec = spec
        self.direction = direction

    def is_available(self) -> bool:
        """Whether it can compute this problem, given the memory."""
        self.require_open()
        return True

    @property
    def workspace_bytes(self) -> int:
        """What `run` takes from the memory manager, and gives back, beside its result."""
        self.require_open()
        return 0

    def run(self, first: Any, second: Any, out: Any = None) -> Any:
        if not self.is_available():
            raise GPUError(f"{self.name} cannot compute the {self.direction} of {self.spec}")
        spec = self.spec
        shapes = {"x": spec.input_shape, "w": spec.filter_shape, "y": spec.output_shape}
        *roles, result = DIRECTIONS[self.direction]
        operands = {
            "dy" if role == "y" else role: (array, shapes[role])
            for role, array in zip(roles, (first, second), strict=True)
        }
        work = self._launch if spec.input_shape[0] else lambda a, b, total: self._gpu.zero(total)
        return self._apply(work, operands, shapes[result], out)

    @abstractmethod
    def _launch(self, first: DeviceArray, second: DeviceArray, result: DeviceArray) -> None:
        """Put the work on the stream, for a batch that is not empty."""


class ImplicitConvolution(ConvolutionAlgorithm):
    """Our own tiled kernels. They take any problem, and need no workspace and no im2col copy."""

    name = "implicit"

    def __init__(self, gpu: GPUContext, spec: ConvolutionSpec, direction: str = "forward") -> None:
        super().__init__(gpu, spec, direction)
        card = gpu.dtype.itemsize, gpu.driver.processors
        with self.acquiring():
            if direction == "backward_filter":
                kernel, self._tiling = FILTER_GRADIENT, filter_tiling(spec, *card)
            else:
                kernel, self._tiling = GATHER, gather_tiling(spec, direction != "forward", *card)
            self._kernel = gpu.kernel(
                kernel,
                GROUPS=spec.groups,
                FILTERS=spec.filter_shape[0] // spec.groups,
                CHANNELS=spec.filter_shape[1],
                FLIP=bool(spec.flip),
                **axes_defines(*spec.axes),
                **self._tiling.defines,
            )

    def _launch(self, first: DeviceArray, second: DeviceArray, result: DeviceArray) -> None:
        if self.direction == "backward_data":  # the kernel takes the filters second
            first, second = second, first
        _, blocks, threads = self._tiling
        self._kernel(blocks, threads, result, first, second, self.spec.input_shape[0])


class CudnnConvolution(ConvolutionAlgorithm):
    """One of cuDNN's `methods(direction)`, by default the first. A large batch goes in pieces."""

    def __init__(
        self,
        gpu: GPUContext,
        spec: ConvolutionSpec,
        direction: str = "forward",
        method: str | None = None,
    ) -> None:
        super().__init__(gpu, spec, direction)
        method = self.methods(direction)[0] if method is None else method
        require_choice("method", method, METHODS[direction])
        self.name = f"cudnn {method}"
        self.deterministic = METHODS[direction][method].deterministic
        self._dtype = ARITHMETIC[gpu.precision][0]
        self._cells = {
            "x": math.prod(spec.input_shape[1:]),
            "y": math.prod(spec.output_shape[1:]),
            "w": math.prod(spec.filter_shape),
        }
        self._piece = MOST_ELEMENTS // max(self._cells["x"], self._cells["y"])
        #: By the number of images; None if cuDNN refuses.
        self._calls: dict[int, ConvolutionCall] | None = None
        with self.acquiring() as stack, suppress(NotSupported):
            if self._piece and self._cells["w"] <= MOST_ELEMENTS:
                counts = {count for _, count in self._pieces()}
                self._calls = {n: stack.enter_context(self._describe(n, method)) for n in counts}

    @staticmethod
    def methods(direction: str) -> tuple[str, ...]:
        require_choice("direction", direction, DIRECTIONS)
        return tuple(METHODS[direction])

    def is_available(self) -> bool:
        return super().is_available() and self._calls is not None

    @property
    def workspace_bytes(self) -> int:
        self.require_open()
        copied = (self._cells["x"] + self._cells["y"]) * self.spec.input_shape[0] + self._cells["w"]
        narrows = self._dtype != self._gpu.dtype
        return self._scratch_bytes() + narrows * copied * self._dtype.itemsize

    def _scratch_bytes(self) -> int:
        return max((call.workspace_bytes for call in (self._calls or {}).values()), default=0)

    def _pieces(self) -> list[tuple[int, int]]:
        """The first image of each piece, and how many it has."""
        images = self.spec.input_shape[0]
        return [(at, min(self._piece, images - at)) for at in range(0, images, self._piece)]

    def _describe(self, images: int, method: str) -> ConvolutionCall:
        gpu, direction = self._gpu, self.direction
        spec = dataclasses.replace(self.spec, input_shape=(images, *self.spec.input_shape[1:]))
        return ConvolutionCall(
            gpu.cudnn, spec, direction, METHODS[direction][method], gpu.precision
        )

    def _launch(self, first: DeviceArray, second: DeviceArray, result: DeviceArray) -> None:
        gpu = self._gpu
        if self._dtype == gpu.dtype:
            self._launch_pieces(first, second, result)
            return
        with (
            copy(gpu, first, self._dtype, "workspace") as first,
            copy(gpu, second, self._dtype, "workspace") as second,
            gpu.empty(result.shape, self._dtype, "workspace") as narrow,
        ):
            self._launch_pieces(first, second, narrow)
            target, source = ((array.address, 1, 0, array.dtype) for array in (result, narrow))
            copy_cells(gpu, (result.size, 1), target, source)

    def _launch_pieces(self, *arrays: DeviceArray) -> None:
        assert self._calls is not None
        roles, cells, size = DIRECTIONS[self.direction], self._cells, self._scratch_bytes()
        with ExitStack() as stack:
            scratch = stack.enter_context(self._gpu.allocate(size, "workspace")) if size else None
            for start, count in self._pieces():
                first, second, result = (
                    array if role == "w" else array.view((count, cells[role]), start * cells[role])
                    for role, array in zip(roles, arrays, strict=True)
                )
                adds = start > 0 and roles[-1] == "w"
                with self._gpu.touching([first, second], [result, scratch]):
                    self._calls[count].run(first, second, result, scratch, adds)
