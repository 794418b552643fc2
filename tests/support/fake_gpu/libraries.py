"""cuBLAS, and the parts of cuDNN that every algorithm uses."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from dmlrt.gpu.array import BFLOAT16

CUDA_TYPES = {0: np.dtype("f4"), 1: np.dtype("f8"), 2: np.dtype("f2"), 14: BFLOAT16}
CUDNN_TYPES = {0: np.dtype("f4"), 1: np.dtype("f8"), 2: np.dtype("f2"), 9: BFLOAT16}


def widened(cells):
    """Cells of any floating type, as doubles."""
    if cells.dtype == BFLOAT16:
        cells = (cells.view("u2").astype("u4") << 16).view("f4")
    return cells.astype("f8")


def cublasCreate_v2(machine, out):
    machine.create("cublas", out)


def cublasDestroy_v2(machine, handle):
    machine.destroy(handle, "cublas")


def cublasSetStream_v2(machine, handle, stream):
    machine.get(handle, "cublas").stream = stream
    machine.get(handle, "cublas").workspace = None


def cublasSetWorkspace_v2(machine, handle, address, size):
    machine.get(handle, "cublas").workspace = machine.array(address, size, "u1")


def cublasGetVersion_v2(machine, handle, out):
    out.value = 130000


def cublasGetStatusString(machine, status):
    return b"an injected failure"


def cublasGemmEx_64(machine, handle, turn_a, turn_b, m, n, k, alpha, *rest):
    a, b, (beta, *c, compute, _) = rest[:3], rest[3:6], rest[6:]
    machine.get(machine.get(handle, "cublas").stream, "stream")
    assert (compute == 70) == (c[1] == 1) and len(bytes(alpha)) == CUDA_TYPES[c[1]].itemsize

    def by_columns(address, data_type, lead, rows, cols, turn=False):
        if turn:
            return by_columns(address, data_type, lead, cols, rows).T
        assert lead >= max(rows, 1)
        count = (cols - 1) * lead + rows if rows and cols else 0
        cells = machine.array(address, count, CUDA_TYPES[data_type])
        return as_strided(cells, (rows, cols), (cells.itemsize, lead * cells.itemsize))

    out = by_columns(*c, m, n)
    with np.errstate(all="ignore"):
        product = widened(by_columns(*a, m, k, turn_a)) @ widened(by_columns(*b, k, n, turn_b))
        out[:] = alpha[0] * product + (beta[0] * out if beta[0] else 0)


def cublasGemmStridedBatchedEx_64(machine, *arguments):
    head, a, b, beta, c = (
        arguments[:7],
        arguments[7:11],
        arguments[11:15],
        arguments[15],
        arguments[16:20],
    )
    for number in range(arguments[20]):
        left, right, out = (
            (address + number * apart * CUDA_TYPES[data_type].itemsize, data_type, lead)
            for address, data_type, lead, apart in (a, b, c)
        )
        cublasGemmEx_64(machine, *head, *left, *right, beta, *out, *arguments[21:])


def cudnnGetVersion(machine):
    return 91900


def cudnnGetErrorString(machine, status):
    return b"an injected failure"


def cudnnGetLastErrorString(machine, out, size):
    out.value = b""


def cudnnSetStream(machine, handle, stream):
    machine.get(handle, "cudnn").stream = stream


def cudnnSetTensorNdDescriptor(machine, descriptor, data_type, rank, shape, strides):
    assert 3 <= rank == len(shape) == len(strides)
    tensor = machine.get(descriptor, "TensorDescriptor")
    tensor.shape, tensor.dtype = tuple(shape), CUDNN_TYPES[data_type]
