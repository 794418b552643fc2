"""Convolution as one matrix product on the tensor cores for doubles, with operands gathered.

A cell of either operand is found by adding two `Place`s, one for its line of the result and one
for its depth in the sum. The directions differ only in these:

    direction         row       column            depth
    forward           filter    output pixel      channel and tap
    backward-data     channel   input pixel       filter and tap
    backward-filter   filter    channel and tap   output pixel

Four warps gather the next stages into shared memory while eight others multiply. Singles are
widened on their way, since these cores match the rate of plain singles and leave the processor
free to gather. All sums have a fixed order. CHANNELS and FILTERS count one group's.
"""

from __future__ import annotations

from ..kernels import Kernel
from ..nvidia.hopper import HOPPER_SOURCE
from .cuda_text import AXES_SOURCE, SAMPLE_AXES

_PLACES = r"""
enum Direction { FORWARD, BACKWARD_DATA, BACKWARD_FILTER };
constexpr int AREA = Down::taps * Across::taps;
constexpr int INPUTS = Down::size * Across::size, OUTPUTS = Down::steps * Across::steps;
constexpr bool TO_DATA = DIRECTION == BACKWARD_DATA, TO_FILTER = DIRECTION == BACKWARD_FILTER;
// The planes that the taps read: those of x, or for backward-data those of dy.
constexpr int HEIGHT = TO_DATA ? Down::steps : Down::size;
constexpr int WIDTH = TO_DATA ? Across::steps : Across::size;
constexpr int PLANES = TO_DATA ? FILTERS : CHANNELS, MADE = TO_DATA ? CHANNELS : FILTERS;
constexpr int PIXELS = TO_DATA ? INPUTS : OUTPUTS, TAPS = PLANES * AREA;

// `y` and `x` lie within the plane if the cell exists. Offsets may wrap on their way to a sum.
struct Place { unsigned offset, y, x; };
constexpr unsigned NOWHERE = 1 << 30;
__device__ inline Place line(unsigned offset, bool exists) {
  return {offset, exists ? 0 : NOWHERE, 0};
}

__device__ inline Place pixel(unsigned number, unsigned count) {
  const bool exists = number < count;
  unsigned x = take<TO_DATA ? Across::size : Across::steps>(number);
  unsigned y = take<TO_DATA ? Down::size : Down::steps>(number);
  x = TO_DATA ? x + Across::padding : x * Across::stride - Across::padding;
  y = TO_DATA ? y + Down::padding : y * Down::stride - Down::padding;
  return {(number * GROUPS * PLANES * HEIGHT + y) * WIDTH + x, exists ? y : NOWHERE, x};
}
__device__ inline Place tap(unsigned number) {
  const bool exists = number < TAPS;
  unsigned which = take<AREA>(number);
  if (FLIP) which = AREA - 1 - which;
  const unsigned x = take<Across::taps>(which) * (TO_DATA ? -Across::dilation : Across::dilation);
  const unsigned y = which * (TO_DATA ? -Down::dilation : Down::dilation);
  return {(number * HEIGHT + y) * WIDTH + x, exists ? y : NOWHERE, x};
}
// Where a pixel lies in the first plane of its image, in a batch with MADE planes to a group.
__device__ inline unsigned made_at(unsigned number) {
  return number / PIXELS * (GROUPS * MADE * PIXELS) + number % PIXELS;
}

__device__ inline Place left_row(unsigned row) {
  return line(row * (TO_FILTER ? PIXELS : TO_DATA ? AREA : TAPS), row < MADE);
}
__device__ inline Place left_depth(unsigned k, unsigned pixels) {
  if (TO_FILTER) return line(made_at(k), k < pixels);
  return line(TO_DATA ? k / AREA * CHANNELS * AREA + k % AREA : k, k < TAPS);
}
"""
_PRODUCT = r"""
constexpr int DEPTH = 32, STAGES = 3, MULTIPLIERS = 256, GATHERERS = 4;
constexpr int ROWS = 16 * ROW_TILES * ROW_WARPS, COLUMNS = 8 * COLUMN_TILES * 2;
// Two warps lie side by side. Those that the rows leave over share out a stage's depth.
constexpr int SLICES = 4 / ROW_WARPS;
// Lanes gather along the pixels. The paddings keep a tile's cells in different banks.
constexpr int LINE = DEPTH + 4, RIGHT_LINE = TO_FILTER ? LINE : COLUMNS + 32 / sizeof(T);
struct Stage { T left[ROWS][LINE], right[TO_FILTER ? COLUMNS : DEPTH][RIGHT_LINE]; };
union Shared {
  Stage stages[STAGES];
  double sums[SLICES][ROWS][COLUMNS + 8];
};
static_assert(sizeof(Shared) <= SHARED_BYTES, "the launch gives too little shared memory");

struct Tile { unsigned row, column, start, stages, pixels; };

__device__ inline void gather(Shared& shared, const T* left, const T* right, const Tile tile) {
  const int lane = threadIdx.x % 32, warp = (threadIdx.x - MULTIPLIERS) / 32;
  constexpr int OWN_COLUMNS = TO_FILTER ? COLUMNS / GATHERERS : pieces(COLUMNS, 32);
  Place rows[ROWS / GATHERERS], columns[OWN_COLUMNS];
  UNROLLED(i, ROWS / GATHERERS) rows[i] = left_row(tile.row + i * GATHERERS + warp);
  UNROLLED(i, OWN_COLUMNS)
    columns[i] = TO_FILTER ? tap(tile.column + i * GATHERERS + warp)
                           : pixel(tile.column + i * 32 + lane, tile.pixels);
  const auto fetch_right = [&](T* to, Place a, Place b) {
    fetch_or_zero(to, right + (a.offset + b.offset), a.y + b.y < HEIGHT && a.x + b.x < WIDTH);
  };

  for (unsigned number = 0; number < tile.stages + STAGES - 2; ++number) {
    if (number < tile.stages) {
      Stage& stage = shared.stages[number % STAGES];
      const unsigned start = tile.start + number * DEPTH;
      const Place k = left_depth(start + lane, tile.pixels);
      UNROLLED(i, ROWS / GATHERERS)
        fetch_or_zero(&stage.left[i * GATHERERS + warp][lane], left + (rows[i].offset + k.offset),
                      !rows[i].y && !k.y);
      if constexpr (TO_FILTER) {
        const Place at = pixel(start + lane, tile.pixels);
        UNROLLED(i, OWN_COLUMNS)
          fetch_right(&stage.right[i * GATHERERS + warp][lane], columns[i], at);
      } else UNROLLED(j, DEPTH / GATHERERS) {
        const Place at = tap(start + j * GATHERERS + warp);
        UNROLLED(i, OWN_COLUMNS) if (COLUMNS % 32 == 0 || i * 32 + lane < COLUMNS)
          fetch_right(&stage.right[j * GATHERERS + warp][i * 32 + lane], columns[i], at);
      }
    }
    end_fetches();
    await_fetches<STAGES - 2>();
    if (number >= STAGES - 2) meet_block();
  }
  meet_block();
}

__device__ inline void multiply(Shared& shared, const Tile tile) {
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4, warp = threadIdx.x / 32;
  const int left = warp % 2 * 8 * COLUMN_TILES, top = warp / 2 % ROW_WARPS * 16 * ROW_TILES;
  const int slice = warp / 2 / ROW_WARPS;
  double sums[ROW_TILES][COLUMN_TILES][4] = {};
  for (unsigned number = 0; number < tile.stages; ++number) {
    meet_block();
    const Stage& stage = shared.stages[number % STAGES];
    UNROLLED(step, DEPTH / SLICES / 8) {
      const int k = slice * DEPTH / SLICES + step * 8 + t;
      double a[ROW_TILES][2][2];
      UNROLLED(m, ROW_TILES) UNROLLED(half, 2) UNROLLED(lower, 2)
        a[m][half][lower] = stage.left[top + 16 * m + 8 * lower + g][k + 4 * half];
      UNROLLED(n, COLUMN_TILES) {
        const int column = left + 8 * n + g;
        double b[2];
        UNROLLED(i, 2)
          b[i] = TO_FILTER ? stage.right[column][k + 4 * i] : stage.right[k + 4 * i][column];
        UNROLLED(m, ROW_TILES) tensor_product(sums[m][n], a[m][0], a[m][1], b);
      }
    }
  }
  meet_block();
  UNROLLED(m, ROW_TILES) UNROLLED(n, COLUMN_TILES) UNROLLED(i, 4)
    shared.sums[slice][top + 16 * m + i / 2 * 8 + g][left + 8 * n + 2 * t + i % 2] = sums[m][n][i];
}

// A block sums `span` stages. Each such part of the depth has a whole result of its own in `out`.
KERNEL __launch_bounds__(MULTIPLIERS + 32 * GATHERERS, 1) tensor_convolve(
    T* out, const T* left, const T* right, unsigned images, unsigned span, unsigned parts,
    index_t part_cells) {
  DYNAMIC_SHARED(Shared, shared);
  const unsigned pixels = images * PIXELS, columns = TO_FILTER ? TAPS : pixels;
  unsigned block = blockIdx.x;
  const unsigned row = take<pieces(MADE, ROWS)>(block) * ROWS, group = take<GROUPS>(block);
  const unsigned part = block % parts, stages = pieces(TO_FILTER ? pixels : TAPS, DEPTH);
  const Tile tile{row, block / parts * COLUMNS, part * span * DEPTH,
                  min(span, stages - part * span), pixels};
  left += group * FILTERS * (TO_FILTER ? PIXELS : CHANNELS * AREA);
  if (threadIdx.x < MULTIPLIERS) multiply(*shared, tile);
  else gather(*shared, left, right + group * PLANES * HEIGHT * WIDTH, tile);
  __syncthreads();

  out += part * part_cells + (group * MADE + row) * (TO_FILTER ? TAPS : PIXELS);
  _Pragma("unroll 4")
  for (unsigned i = threadIdx.x; i < ROWS * COLUMNS; i += MULTIPLIERS + 32 * GATHERERS) {
    const unsigned m = i / COLUMNS, n = i % COLUMNS, column = tile.column + n;
    double sum = shared->sums[0][m][n];
    UNROLLED(k, SLICES - 1) sum += shared->sums[k + 1][m][n];
    if (row + m < MADE && column < columns)
      out[TO_FILTER ? m * TAPS + column : m * PIXELS + made_at(column)] = sum;
  }
}
"""
TENSOR_CONVOLVE = Kernel(
    "tensor_convolve",
    HOPPER_SOURCE + AXES_SOURCE + _PLACES + _PRODUCT,
    **SAMPLE_AXES,
    DIRECTION="FORWARD",
    GROUPS=2,
    CHANNELS=3,
    FILTERS=5,
    FLIP=False,
    ROW_TILES=1,
    ROW_WARPS=1,
    COLUMN_TILES=2,
    SHARED_BYTES=48 * 1024,
)
SUM_PARTS = Kernel(
    "sum_convolution_parts",
    r"""
KERNEL sum_convolution_parts(T* __restrict__ out, const T* __restrict__ parts, int part_count,
                             index_t count) {
  FOR_EACH(i, count) {
    double sum = 0;
    _Pragma("unroll 16")
    for (int part = 0; part < part_count; ++part) sum += parts[part * count + i];
    out[i] = sum;
  }
}
""",
)
