"""cuBLAS: the dense matrix product."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import c_double, c_float, c_int, c_void_p
from typing import TYPE_CHECKING, Any

import numpy as np

from ..array import BFLOAT16
from ..errors import GPUError, OutOfDeviceMemory
from .library import Library, Loader, Prototype

if TYPE_CHECKING:
    from ..context import GPUContext

_CREATE = Prototype("cublasCreate_v2", "ptr*")
_DESTROY = Prototype("cublasDestroy_v2", "ptr")
_SET_STREAM = Prototype("cublasSetStream_v2", "ptr ptr")
_SET_WORKSPACE = Prototype("cublasSetWorkspace_v2", "ptr ptr size")
_VERSION = Prototype("cublasGetVersion_v2", "ptr int*")
_STATUS_STRING = Prototype("cublasGetStatusString", "int", returns="str")
_GEMM = Prototype(
    "cublasGemmEx_64",
    "ptr int int int64 int64 int64 ptr ptr int int64 ptr int int64 ptr ptr int int64 int int",
)
_GEMMS = Prototype(
    "cublasGemmStridedBatchedEx_64",
    "ptr int int int64 int64 int64 ptr ptr int int64 int64 ptr int int64 int64 "
    "ptr ptr int int64 int64 int64 int int",
)

# With less than the full workspace, even 16 MiB, cuBLAS picks kernels for a long inner side that
# take up to twice the time on an H100.
_FULL_WORKSPACE, _LEAST_WORKSPACE, _LONG_INNER_SIDE = 2**25, 2**20, 256
_ALLOCATION_FAILED = 3
_DEFAULT_ALGORITHM = -1
_FLOAT, _DOUBLE = 0, 1
_DATA_TYPES = {np.dtype("f4"): _FLOAT, np.dtype("f8"): _DOUBLE, np.dtype("f2"): 2, BFLOAT16: 14}
_COMPUTE_FLOAT, _COMPUTE_DOUBLE, _COMPUTE_TF32 = 68, 70, 77


class Cublas(Library):
    """A handle that is bound to our stream."""

    name = "cublas"

    def __init__(self, loader: Loader, stream: int, gpu: GPUContext) -> None:
        super().__init__(loader)
        self._gpu = gpu
        self._floats: tuple[Any, Any] = (c_float * 1)(), (c_float * 1)()
        self._doubles: tuple[Any, Any] = (c_double * 1)(), (c_double * 1)()
        self._handle = c_void_p()
        self.call(_CREATE, self._handle)
        try:
            self.call(_SET_STREAM, self._handle, stream)
        except BaseException:
            self.close()
            raise

    @property
    def version_text(self) -> str:
        version = c_int()
        self.call(_VERSION, self._handle, version)
        return f"{version.value // 10000}.{version.value // 100 % 100}.{version.value % 100}"

    def gemm(
        self,
        sizes: tuple[int, int, int],
        a: tuple[int, bool],
        b: tuple[int, bool],
        out: int,
        dtype: np.dtype[Any],
        alpha: float,
        beta: float,
        tf32: bool,
        a_lead: int = 0,
        count: int = 1,
    ) -> None:
        """`out = alpha * a @ b + beta * out`, for an m x k and a k x n matrix.

        An operand is its address and whether it is stored by columns. `out` is stored by rows,
        in double for double operands, and else in single. `a_lead` is the cells from one stored
        line of `a` to the next, if it is a part of a wider matrix. With a `count`, each address
        has so many matrices, one after the other.
        """
        m, k, n = sizes
        operand_type = _DATA_TYPES[dtype]
        if operand_type == _DOUBLE:
            (scale, keep), out_type, compute = self._doubles, _DOUBLE, _COMPUTE_DOUBLE
        else:
            compute = _COMPUTE_TF32 if tf32 and operand_type == _FLOAT else _COMPUTE_FLOAT
            (scale, keep), out_type = self._floats, _FLOAT
        scale[0], keep[0] = alpha, beta
        prototype = _GEMM if count == 1 else _GEMMS
        apart = ((), (), ()) if count == 1 else ((k * n,), (m * k,), (m * n, count))
        self.calls[prototype.name] += 1
        # cuBLAS stores by columns, so it is asked for the transpose: out' = b' a'.
        arguments = (
            self._handle, b[1], a[1], n, m, k, scale,
            b[0], operand_type, (k or 1) if b[1] else n, *apart[0],
            a[0], operand_type, a_lead or (m if a[1] else (k or 1)), *apart[1],
            keep, out, out_type, n, *apart[2], compute, _DEFAULT_ALGORITHM,
        )  # fmt: skip
        if self._gpu.driver.capture is None:
            status = self.function(prototype)(*arguments)
        else:
            with self._in_graph([a[0], b[0]], out, k):
                status = self.function(prototype)(*arguments)
        if status:
            raise self.error(prototype.name, status)

    @contextmanager
    def _in_graph(self, reads: Sequence[int], out: int, inner: int) -> Iterator[None]:
        """Products of a graph may run side by side, so each has a workspace of its own."""
        driver, settings = self._gpu.driver, self._gpu.settings
        bounds = self._gpu.memory.limit, settings.cache_limit, settings.eager_above
        has_room = all(bound is None or bound >= 16 * _FULL_WORKSPACE for bound in bounds)
        size = _FULL_WORKSPACE if has_room and inner >= _LONG_INNER_SIDE else _LEAST_WORKSPACE
        with self._gpu.allocate(size, "workspace") as workspace:
            self.call(_SET_WORKSPACE, self._handle, workspace, size)
            try:
                with driver.touching(reads, [out, workspace.address]):
                    yield
            finally:
                self.call(_SET_STREAM, self._handle, driver.stream)  # back to cuBLAS's own

    def close(self) -> None:
        self.call(_DESTROY, self._handle)

    def error(self, function: str, status: int) -> GPUError:
        if status == _ALLOCATION_FAILED:
            return OutOfDeviceMemory(f"the GPU has no memory left for {function}")
        return super().error(function, status)

    def describe(self, status: int) -> str:
        return self.function(_STATUS_STRING)(status).decode()
