"""Parts of matrices whose places are known only on the device, as they are in a graph.

Note [Alarms]. A graph cannot stop at a wrong index. Its kernels stay within their matrices, and the
first wrong value is left in an alarm: two doubles, the check's number from 1 and that value. The
host reads the alarm before anything that came after the check can be seen.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from .array import DeviceArray
from .kernels import THREADS, Kernel
from .scalars import DeviceScalar, Number, passed

if TYPE_CHECKING:
    from .context import GPUContext

#: Along one axis: the first position from 0, or a vector of positions from 1.
Place: TypeAlias = int | DeviceScalar | DeviceArray

_TAKE = Kernel(
    "take",
    r"""
template <class V> __device__ inline index_t position(const V* chosen, index_t k, index_t size) {
  return chosen[k] >= 1 && chosen[k] < size + 1.0 ? index_t(chosen[k]) - 1 : 0;
}

KERNEL take(T* to, const T* from, index_t from_row, index_t from_col, index_t count, index_t width,
            const ROW* rows, const index_t* top_at, index_t top, index_t all_rows,
            const COL* cols, const index_t* left_at, index_t left, index_t all_cols) {
  top = number_of(top_at, top), left = number_of(left_at, left);
  FOR_EACH(i, count) {
    index_t row = i / width, col = i - row * width;
    row = rows ? position(rows, row, all_rows) : top + row;
    col = cols ? position(cols, col, all_cols) : left + col;
    to[i] = from[row * from_row + col * from_col];
  }
}
""",
    ROW="T",
    COL="T",
)
_PUT = Kernel(
    "put",
    r"""
KERNEL put(T* to, index_t to_row, index_t to_col, index_t count, index_t width,
           const index_t* top_at, index_t top, const index_t* left_at, index_t left,
           const T* from, index_t from_row, index_t from_col, const double* fill_at, double fill) {
  to += number_of(top_at, top) * to_row + number_of(left_at, left) * to_col;
  fill = number_of(fill_at, fill);
  FOR_EACH(i, count) {
    index_t row = i / width, col = i - row * width;
    to[row * to_row + col * to_col] = from ? from[row * from_row + col * from_col] : T(fill);
  }
}
""",
)
_CHECK = Kernel(
    "check",
    r"""
KERNEL check(double* alarm, double number, const T* cells, index_t count, double end,
             const T* first, const T* second, const T* third, bool whole) {
  __shared__ index_t wrong[THREADS];
  index_t i = threadIdx.x;
  for (; i < count; i += THREADS) {
    bool skipped = (first && first[i] != first[i]) || (second && second[i] != second[i]) ||
                   (third && third[i] != third[i]);
    bool fits = cells[i] >= 1 && cells[i] < end && (!whole || cells[i] == floor((double)cells[i]));
    if (!skipped && !fits) break;
  }
  wrong[threadIdx.x] = i;
  __syncthreads();
  for (int half = THREADS / 2; half; half /= 2) {
    if (threadIdx.x < half) wrong[threadIdx.x] = min(wrong[threadIdx.x], wrong[threadIdx.x + half]);
    __syncthreads();
  }
  if (threadIdx.x == 0 && wrong[0] < count && !alarm[0])
    alarm[0] = number, alarm[1] = cells[wrong[0]];
}
""",
    THREADS=THREADS,
)


def take(
    gpu: GPUContext, matrix: DeviceArray, rows: Place, cols: Place, shape: tuple[int, int]
) -> DeviceArray:
    """A copy of part of a matrix. A vector's positions need a `check`."""
    made = gpu.empty(shape)
    axes: list[Any] = []
    types = {}
    for macro, place, size in zip(("ROW", "COL"), (rows, cols), matrix.shape, strict=True):
        if isinstance(place, DeviceArray):
            axes += place, 0, 0, size
            types.update({macro: "double"} if place.dtype != gpu.dtype else {})
        else:
            axes += None, *passed(place), size
    launcher = gpu.kernel(_TAKE, None, **types)
    launcher.over(made.size, made, matrix, *matrix.strides, made.size, shape[1], *axes)
    return made


def put(
    gpu: GPUContext,
    target: DeviceArray,
    corner: tuple[Number, Number],
    shape: tuple[int, int],
    value: DeviceArray | Number,
) -> None:
    """Write a matrix of this shape, or fill so many cells with a number, in place."""
    target.written()
    source: tuple[Any, ...]
    if isinstance(value, DeviceArray):
        source = value, *value.strides, 0, 0
    else:
        source = None, 0, 0, *passed(value)
    count, (top, left) = shape[0] * shape[1], map(passed, corner)
    gpu.kernel(_PUT).over(count, target, *target.strides, count, shape[1], *top, *left, *source)


def check(
    gpu: GPUContext,
    alarm: DeviceArray,
    number: int,
    cells: DeviceArray,
    end: float,
    unless_nan: Sequence[DeviceArray] = (),
    whole: bool = False,
) -> None:
    """Raise the alarm at a cell that is not from 1 to below `end`. See Note [Alarms].

    Places where one of up to three other matrices has NaN are passed over. With `whole`, a
    fraction is wrong too.
    """
    others = [*unless_nan, None, None, None][:3]
    gpu.kernel(_CHECK, cells.dtype)(
        1, THREADS, alarm, number, cells, cells.size, end, *others, whole
    )
