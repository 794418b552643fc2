"""Choosing among the convolution algorithms.

Note [Transforms]. FFT and Winograd spread rounding errors, and any NaN, over whole images. A
blank background then comes out as noise around 0, which moves what a ReLU or a pooling passes on.
They compete only in the precisions that already trade digits for speed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from ..array import DeviceArray
from ..blocks import rounded
from ..errors import GPUError, NotSupported, OutOfDeviceMemory
from ..fastest import ranked
from ..nvidia.cudnn_legacy import METHODS
from .convolution import ConvolutionAlgorithm, CudnnConvolution, ImplicitConvolution
from .specs import ConvolutionSpec
from .tensor_convolution import TensorConvolution

if TYPE_CHECKING:
    from ..context import GPUContext

_OURS = {"implicit": ImplicitConvolution, "tensor": TensorConvolution}


class FastestConvolution(ConvolutionAlgorithm):
    """The fastest algorithm whose workspace fits, of those that the settings allow.

    The first run times them on its operands, and the times are remembered on disk. Under
    `deterministic` a fixed order decides instead, as a timing may differ from run to run.
    """

    def __init__(self, gpu: GPUContext, spec: ConvolutionSpec, direction: str = "forward") -> None:
        super().__init__(gpu, spec, direction)
        self.name = gpu.settings.convolution
        self._chosen: ConvolutionAlgorithm | None = None
        with self.acquiring() as stack:
            stack.callback(self._choose_again)

    @property
    def workspace_bytes(self) -> int:
        self.require_open()
        return self._chosen.workspace_bytes if self._chosen else 0

    def _launch(self, first: DeviceArray, second: DeviceArray, result: DeviceArray) -> None:
        if self._chosen is not None:
            try:
                return self._chosen._launch(first, second, result)
            except OutOfDeviceMemory:
                self._choose_again()
        for operand in (first, second, result):
            operand.address  # noqa: B018 - brought back and pinned before the room is judged
        shortage = None
        for chosen in self._ranked(first, second, result):
            self._chosen = chosen
            try:
                if chosen.is_available():
                    chosen._launch(first, second, result)
                    self.name, self.deterministic = chosen.name, chosen.deterministic
                    return None
            except OutOfDeviceMemory as failure:
                shortage = failure
            except NotSupported:
                pass
            self._choose_again()
        raise shortage or GPUError(
            f"cuDNN has no algorithm for the {self.direction} of {self.spec}",
            'set gpu.convolution to "auto" or "implicit"',
        )

    def _choose_again(self) -> None:
        chosen, self._chosen = self._chosen, None
        if chosen is not None:
            chosen.close()

    def _make(self, rival: str) -> ConvolutionAlgorithm:
        problem = self._gpu, self.spec, self.direction
        return _OURS[rival](*problem) if rival in _OURS else CudnnConvolution(*problem, rival)

    def _allowed(self) -> list[str]:
        """Ours by their names, and cuDNN's by their methods."""
        gpu, settings = self._gpu, self._gpu.settings
        theirs = [
            name
            for name, method in METHODS[self.direction].items()
            if (method.deterministic or not settings.deterministic)
            and (gpu.narrows or not method.transforms)  # See Note [Transforms].
        ]
        if settings.convolution != "auto":
            return theirs if settings.convolution == "cudnn" else ["implicit"]
        ours = ["implicit"]
        if TensorConvolution.suits(gpu, self.spec, self.direction):
            ours.insert(not TensorConvolution.should_win(self.spec, self.direction), "tensor")
        # Only cuDNN reaches the tensor cores for narrow types.
        return theirs + ours if gpu.narrows else ours + theirs

    def _ranked(self, *arrays: DeviceArray) -> Iterator[ConvolutionAlgorithm]:
        """Best first. Those that would have to evict something come last."""

        @contextmanager
        def trial(rival: str) -> Iterator[Callable[[], None] | None]:
            with self._make(rival) as algorithm:
                if algorithm.is_available() and not self._has_room(algorithm):
                    raise OutOfDeviceMemory(f"{algorithm.name} has no room for its workspace")
                yield partial(algorithm._launch, *arrays) if algorithm.is_available() else None

        gpu, cramped = self._gpu, []
        problem = f"{self.direction} {self.spec}"
        for rival in ranked(gpu, problem, self.spec.multiplications, self._allowed(), trial):
            algorithm = self._make(rival)
            if gpu.settings.deterministic or self._has_room(algorithm):
                yield algorithm
            else:
                algorithm.close()
                cramped.append(rival)
        yield from map(self._make, cramped)

    def _has_room(self, algorithm: ConvolutionAlgorithm) -> bool:
        size = algorithm.workspace_bytes
        return not size or rounded(size) <= self._gpu.memory.obtainable()
