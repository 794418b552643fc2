"""What the algorithm objects for images share: checked operands, ours or another library's."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from ..algorithm import Algorithm
from ..array import DeviceArray
from ..copying import by_rows
from ..exchange import hand_out, take

Sizes: TypeAlias = tuple[int, ...]


class ArrayAlgorithm(Algorithm):
    """Its methods take arrays of any library that speaks DLPack, in the context's type.

    A batch may have its four dimensions or be a matrix with one image a row; a new result has
    the form of the first operand, and is a CuPy array. `out` takes the result instead.
    """

    #: Whether `out` may be the very memory of an operand.
    _works_in_place = False

    def _apply(
        self,
        work: Callable[..., None],
        operands: Mapping[str, tuple[Any, Sizes]],
        result_shape: Sizes,
        out: Any,
    ) -> Any:
        """Call `work(*operands, result)` on device arrays. An empty result needs no work."""
        gpu = self._gpu
        if all(isinstance(array, DeviceArray) for array, _ in operands.values()) and out is None:
            self.require_open()
            return self._compute(work, operands, result_shape, None)
        with gpu.turn():
            self.require_open()
            gpu.memory.next_operation()
            try:
                result = self._compute(work, operands, result_shape, out)
            finally:
                gpu.synchronize()  # the caller's arrays are the caller's again from here on
            return hand_out(gpu, result) if out is None else out

    def _compute(
        self,
        work: Callable[..., None],
        operands: Mapping[str, tuple[Any, Sizes]],
        shape: Sizes,
        out: Any,
    ) -> DeviceArray:
        gpu = self._gpu
        arrays = [by_rows(gpu, self._checked(name, *given)) for name, given in operands.items()]
        if out is None:
            result = gpu.empty(_as_matrix(shape) if len(arrays[0].shape) == 2 else shape)
        else:
            result = self._checked("out", out, shape)
            self._require_writable(result, out, arrays)
            result.written()
        if result.size:
            work(*arrays, result)
        return result

    def _checked(self, name: str, given: Any, shape: Sizes) -> DeviceArray:
        array = take(self._gpu, given)
        if array.dtype != self._gpu.dtype:
            raise ValueError(f"{name} must hold {self._gpu.dtype}, but holds {array.dtype}")
        if array.shape != shape and not (len(shape) == 4 and array.shape == _as_matrix(shape)):
            raise ValueError(f"{name} must have the shape {shape}, but has {array.shape}")
        return array

    def _require_writable(self, result: DeviceArray, out: Any, arrays: list[DeviceArray]) -> None:
        if result.transposed or (result is not out and result.block.kind != "foreign"):
            raise ValueError("out must be contiguous, by rows")
        for array in arrays:
            gap = array.address - result.address
            if -array.nbytes < gap < result.nbytes and (gap or not self._works_in_place):
                raise ValueError("out must not overlap an operand")


def _as_matrix(shape: Sizes) -> Sizes:
    return shape[0], math.prod(shape[1:])
