"""Moving cells: copies between layouts and types, windows, and fills."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .array import BFLOAT16, DeviceArray
from .errors import GPUError
from .kernels import Kernel
from .sizes import pieces

if TYPE_CHECKING:
    from .context import GPUContext

#: Where a matrix lies: an address, the strides of its rows and columns, and its type.
Cells: TypeAlias = tuple[int, int, int, np.dtype[Any]]

# For each type: how C stores it, how a stored `x` is read, and how a value `x` is stored.
_STORAGE: dict[np.dtype[Any], tuple[str, str, str]] = {
    np.dtype("f2"): ("unsigned short", "half_to_float(x)", "float_to_half(x)"),
    BFLOAT16: ("unsigned short", "__uint_as_float((unsigned)x << 16)", "float_to_bfloat16(x)"),
    **{
        np.dtype(code): (name, "x", "x")
        for code, name in {
            "f8": "double", "f4": "float", "?": "bool", "i1": "signed char", "i2": "short",
            "i4": "int", "i8": "long long", "u1": "unsigned char", "u2": "unsigned short",
            "u4": "unsigned", "u8": "unsigned long long",
        }.items()
    },
}  # fmt: skip

FLOAT_TO_BFLOAT16 = r"""
__device__ inline unsigned short float_to_bfloat16(float x) {
  unsigned bits = __float_as_uint(x);
  return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
"""
#: For a kernel that is compiled with `conversion`: `write(read(x))` converts a cell.
CONVERTING = (
    FLOAT_TO_BFLOAT16
    + r"""
__device__ inline auto read(SOURCE x) { return READ; }
template <typename V> __device__ inline TARGET write(V x) { return WRITE; }
"""
)
#: The macros of `CONVERTING` that leave a cell as it is.
UNCONVERTED = {"SOURCE": "T", "READ": "x", "TARGET": "T", "WRITE": "x"}
_TILE = 32
_COPY_CELLS = Kernel(
    "copy_cells",
    CONVERTING
    + r"""
KERNEL copy_cells(TARGET* to, index_t to_row, index_t to_col,
                  const SOURCE* from, index_t from_row, index_t from_col,
                  index_t count, index_t cols) {
  FOR_EACH(i, count) {
    index_t row = i / cols, col = i - row * cols;
    to[row * to_row + col * to_col] = write(read(from[row * from_row + col * from_col]));
  }
}
""",
    **UNCONVERTED,
)
_COPY_TURNED = Kernel(
    "copy_turned",
    CONVERTING
    + r"""
// From columns to rows by way of a tile, so that neighbouring threads read and write neighbours.
KERNEL copy_turned(TARGET* to, index_t to_row, const SOURCE* from, index_t from_col,
                   index_t rows, index_t cols) {
  __shared__ SOURCE tile[TILE][TILE + 1];
  index_t across = (cols + TILE - 1) / TILE, x = threadIdx.x;
  index_t top = blockIdx.x / across * TILE, left = blockIdx.x % across * TILE;
  for (int y = threadIdx.y; y < TILE; y += blockDim.y)
    if (top + x < rows && left + y < cols) tile[y][x] = from[(left + y) * from_col + top + x];
  __syncthreads();
  for (int y = threadIdx.y; y < TILE; y += blockDim.y)
    if (top + y < rows && left + x < cols)
      to[(top + y) * to_row + left + x] = write(read(tile[x][y]));
}
""",
    TILE=_TILE,
    **UNCONVERTED,
)
_FILL = Kernel(
    "fill",
    r"""
KERNEL fill(T* to, index_t to_row, index_t to_col, double value, index_t count, index_t cols) {
  FOR_EACH(i, count) {
    index_t row = i / cols;
    to[row * to_row + (i - row * cols) * to_col] = value;
  }
}
""",
)


_GATHER = Kernel(
    "gather",
    r"""
KERNEL gather(T* to, const T* from, index_t from_row, index_t from_col,
              const index_t* rows, const index_t* cols, index_t count, index_t width) {
  FOR_EACH(i, count) {
    index_t row = i / width, col = i - row * width;
    to[i] = from[(rows ? rows[row] : row) * from_row + (cols ? cols[col] : col) * from_col];
  }
}
""",
)


def conversion(source: np.dtype[Any], target: np.dtype[Any]) -> dict[str, str]:
    """The macros of `CONVERTING`."""
    (stored, _, write), (given, read, _) = _STORAGE[target], _STORAGE[source]
    return {"SOURCE": given, "READ": read, "TARGET": stored, "WRITE": write}


def copy_cells(gpu: GPUContext, shape: tuple[int, ...], target: Cells, source: Cells) -> None:
    if source[3] not in _STORAGE:
        raise GPUError(f"an array must hold real numbers, but this one holds {source[3]}")
    macros = {} if target[3] == source[3] == gpu.dtype else conversion(source[3], target[3])
    rows, cols = shape
    (to, to_row, to_col, _), (start, from_row, from_col, _) = target, source
    if to_row < to_col:  # threads follow the target's layout
        rows, cols, to_row, to_col = cols, rows, to_col, to_row
        from_row, from_col = from_col, from_row
    if to_col == from_row == 1 and min(rows, cols) >= _TILE // 4:
        tiles = pieces(rows, _TILE) * pieces(cols, _TILE)
        launcher = gpu.kernel(_COPY_TURNED, None, **macros)
        launcher(tiles, (_TILE, 4), to, to_row, start, from_col, rows, cols)
    else:
        sides = to, to_row, to_col, start, from_row, from_col
        gpu.kernel(_COPY_CELLS, None, **macros).over_plain(rows * cols, *sides, rows * cols, cols)


def copy(
    gpu: GPUContext, array: DeviceArray, dtype: np.dtype[Any] | None = None, kind: str = "matrix"
) -> DeviceArray:
    """A new array with the same values, stored by rows, in another type if one is named."""
    made = gpu.empty(array.shape, array.dtype if dtype is None else dtype, kind)
    if array.transposed:
        paste(gpu, made, 0, 0, array)
    elif made.dtype != array.dtype:
        target, source = (made.address, 1, 0, made.dtype), (array.address, 1, 0, array.dtype)
        copy_cells(gpu, (array.size, 1), target, source)
    elif made.size:
        gpu.driver.copy(made.address, array.address, made.nbytes)
    return made


def by_rows(gpu: GPUContext, array: DeviceArray) -> DeviceArray:
    return copy(gpu, array) if array.transposed else array


def converted(gpu: GPUContext, array: DeviceArray, dtype: np.dtype[Any]) -> DeviceArray:
    """The array in this type and in its own layout: itself, if it has the type."""
    if array.dtype == dtype:
        return array
    return copy(gpu, array.T, dtype).T if array.transposed else copy(gpu, array, dtype)


def window(
    gpu: GPUContext, matrix: DeviceArray, top: int, left: int, shape: tuple[int, int]
) -> DeviceArray:
    """A copy of part of a matrix. A view would keep all of the matrix on the device."""
    made = gpu.empty(shape, matrix.dtype)
    copy_cells(gpu, shape, _corner(made, 0, 0, shape), _corner(matrix, top, left, shape))
    return made


def gather(
    gpu: GPUContext, matrix: DeviceArray, rows: DeviceArray | None, cols: DeviceArray | None
) -> DeviceArray:
    """The rows and columns with these numbers, which are int64 and in range. None is for all."""
    height = matrix.shape[0] if rows is None else rows.size
    width = matrix.shape[1] if cols is None else cols.size
    made, count = gpu.empty((height, width), matrix.dtype), height * width
    launcher = gpu.kernel(_GATHER, matrix.dtype)
    launcher.over(count, made, matrix, *matrix.strides, rows, cols, count, width)
    return made


def paste(gpu: GPUContext, target: DeviceArray, top: int, left: int, part: DeviceArray) -> None:
    shape = part.shape
    target.written()
    copy_cells(gpu, shape, _corner(target, top, left, shape), _corner(part, 0, 0, shape))


def fill(
    gpu: GPUContext, target: DeviceArray, top: int, left: int, shape: tuple[int, int], value: float
) -> None:
    count = shape[0] * shape[1]
    target.written()
    corner = _corner(target, top, left, shape)[:3]
    gpu.kernel(_FILL, target.dtype).over_plain(count, *corner, value, count, shape[1])


def full(gpu: GPUContext, shape: tuple[int, int], value: float) -> DeviceArray:
    made = gpu.empty(shape)
    fill(gpu, made, 0, 0, shape, value)
    return made


def _corner(matrix: DeviceArray, top: int, left: int, shape: tuple[int, ...]) -> Cells:
    rows, cols = matrix.shape
    if not (0 <= top <= rows - shape[0] and 0 <= left <= cols - shape[1]):
        raise GPUError(f"a window of {shape} at {top, left} does not fit in {matrix.shape}")
    down, across = matrix.strides
    start = (top * down + left * across) * matrix.dtype.itemsize
    return matrix.address + start, down, across, matrix.dtype
