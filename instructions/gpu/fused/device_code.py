"""The CUDA functions that generated kernels call. A kernel includes only those that it needs.

Note [Sums in one launch]. Each block leaves its partial results in device memory and takes a
ticket. The last of each set of blocks to arrive joins their results and goes on to the next
level, until one block has them all. Who is last varies, but the order of the terms does not, so
results repeat bit for bit. A ticket counter wraps round to zero, ready for the next launch.
"""

from ....gpu.copying import FLOAT_TO_BFLOAT16
from ....gpu.kernels import THREADS

COMMON = rf"""
typedef T real;
constexpr int THREADS = {THREADS};

struct Add {{
  __device__ double operator()(double a, double b) const {{ return a + b; }}
}};
struct Least {{
  __device__ double operator()(double a, double b) const {{ return a != a || a < b ? a : b; }}
}};
struct Greatest {{
  __device__ double operator()(double a, double b) const {{ return a != a || a > b ? a : b; }}
}};

// A zero adds nothing to a product, even against NaN or infinity.
__device__ inline T add_product(T sum, T a, T b) {{
  return a != 0 && b != 0 ? fma(a, b, sum) : sum;
}}
"""

#: What the tensor cores would see of a factor, by precision.
NARROWED = {
    "half": r"""
__device__ inline T narrowed(T x) { return half_to_float(float_to_half(x)); }
""",
    "bf16": FLOAT_TO_BFLOAT16
    + r"""
__device__ inline T narrowed(T x) { return __uint_as_float(unsigned(float_to_bfloat16(x)) << 16); }
""",
}
NOT_NARROWED = r"""
__device__ inline T narrowed(T x) { return x; }
"""

ACROSS_LANES = r"""
// Joins the values of LANES neighbouring threads, and gives the result to all of them.
template <int LANES, class Join>
__device__ inline double across_lanes(double value, Join join, double* shared) {
#pragma unroll
  for (int gap = (LANES < 32 ? LANES : 32) / 2; gap; gap /= 2)
    value = join(value, __shfl_xor_sync(~0u, value, gap));
  if constexpr (LANES > 32) {
    __syncthreads();
    if (threadIdx.x % 32 == 0) shared[threadIdx.x / 32] = value;
    __syncthreads();
    const double* warps = shared + threadIdx.x / LANES * (LANES / 32);
    value = warps[0];
#pragma unroll
    for (int warp = 1; warp < LANES / 32; warp++) value = join(value, warps[warp]);
  }
  return value;
}
"""

COMBINE = r"""
// Joins the values of `lines` threads that are `lanes` apart, into those of the first line.
template <class Join>
__device__ inline double down_lines(double value, int lanes, int lines, Join join, double* shared) {
  if (lines == 1) return value;
  __syncthreads();
  shared[threadIdx.x] = value;
  while (lines > 1) {
    const int kept = (lines + 1) / 2;
    __syncthreads();
    if (threadIdx.x < (lines - kept) * lanes)
      shared[threadIdx.x] = value = join(value, shared[threadIdx.x + kept * lanes]);
    lines = kept;
  }
  return value;
}

// Joins `count` rows of partial results, which are `pitch` apart, into the first.
template <class Join>
__device__ inline void join_rows(double* rows, int length, index_t pitch, int count, Join join,
                                 double* shared) {
  constexpr int AT_ONCE = 4;
  const int lanes = min(length, THREADS), lines = min(count, THREADS / lanes);
  const int line = threadIdx.x / lanes;
  for (int start = 0; start < length; start += THREADS) {
    const int slot = start + threadIdx.x % lanes;
    const auto join_slot = [=](double a, double b) { return join(slot, a, b); };
    double value = 0;
    if (line < lines && slot < length) {
      value = __ldcg(rows + line * pitch + slot);
      for (int row = line + lines; row < count; row += AT_ONCE * lines) {
        double more[AT_ONCE];
#pragma unroll
        for (int k = 0; k < AT_ONCE; k++)
          more[k] = __ldcg(rows + min(row + k * lines, count - 1) * pitch + slot);
#pragma unroll
        for (int k = 0; k < AT_ONCE; k++)
          if (row + k * lines < count) value = join_slot(value, more[k]);
      }
    }
    value = down_lines(value, lanes, lines, join_slot, shared);
    if (!line && slot < length) rows[slot] = value;
  }
}

// Each block has written a row of `partials`. In one block this gives true, and there the first
// row has the results. See Note [Sums in one launch].
template <class Join>
__device__ inline bool combine(double* partials, int length, int block, int blocks,
                               unsigned* tickets, double* shared, Join join) {
  __shared__ bool is_last;
  // With short rows, many threads share the joining of each slot.
  const int fan_in = max(16, THREADS / length);
  for (int gap = 1, level = 0; gap < blocks; gap *= fan_in, level++) {
    const int first = block / gap / fan_in * fan_in * gap;
    const int members = min(fan_in, (blocks - first + gap - 1) / gap);
    if (members == 1) continue;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) {
      is_last = atomicInc(tickets + first + level, members - 1) == members - 1;
      __threadfence();
    }
    __syncthreads();
    if (!is_last) return false;
    const index_t pitch = index_t(gap) * length;
    join_rows(partials + index_t(first) * length, length, pitch, members, join, shared);
  }
  __syncthreads();
  return true;
}
"""

FACTORS = r"""
struct Factors {
  const T *a, *b;
  index_t a_down, a_across, b_down, b_across, inner;

  // A cell of the product that came out as NaN is summed again, without the terms with a zero.
  __device__ T past_zeros(T cell, index_t row, index_t col) const {
    if (cell == cell) return cell;
    T sum = 0;
#pragma unroll 1
    for (index_t k = 0; k < inner && sum == sum; k++)
      sum = add_product(sum, a[row * a_down + k * a_across], b[k * b_down + col * b_across]);
    return sum;
  }
};
"""

MULTIPLY = r"""
#ifdef __CUDACC_RTC__
// A warp adds the product of a 16x4 and a 4x8 matrix, on the tensor cores.
__device__ inline void multiply_16x4x8(double (&sums)[4], double upper, double lower, double b) {
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
      "{%0,%1,%2,%3};"
      : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
      : "d"(upper), "d"(lower), "d"(b));
}
#endif
"""

TILE = r"""
// A block's part of a product, in shared memory. DOWN by ACROSS warps each take ROWS by COLS
// cells, and further sets of warps take other stretches of the inner dimension. No two warps of
// a column of sets read the same cell, so factors go from the cache straight to registers.
template <int ROWS, int COLS, int DOWN, int ACROSS, int DEPTH> struct Tile {
  static constexpr int HEIGHT = ROWS * DOWN, PITCH = COLS * ACROSS + 1;
  static constexpr int SETS = THREADS / 32 / (DOWN * ACROSS);

  __device__ static void multiply(double* shared, const Factors& factors, int top, int left,
                                  int rows, int cols) {
    const int warp = threadIdx.x / 32, group = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
    const int set = warp / (DOWN * ACROSS);
    const int y = warp / ACROSS % DOWN * ROWS + group, x = warp % ACROSS * COLS;
    const int inner = factors.inner, a_step = factors.a_across, b_step = factors.b_down;
    // Cells beyond the edges repeat the last row or column, and nothing reads their sums.
    int a_line[ROWS / 8], b_line[COLS / 8];
#pragma unroll
    for (int i = 0; i < ROWS / 8; i++) a_line[i] = min(top + y + 8 * i, rows - 1) * factors.a_down;
#pragma unroll
    for (int j = 0; j < COLS / 8; j++)
      b_line[j] = min(left + x + 8 * j + group, cols - 1) * factors.b_across;

    double sums[ROWS / 16][COLS / 8][4] = {};
    const int stretch = (inner + 4 * SETS - 1) / (4 * SETS) * 4;
    const int end = min(inner, (set + 1) * stretch);
    for (int start = set * stretch; start < end; start += 4 * DEPTH) {
      T a[DEPTH][ROWS / 8], b[DEPTH][COLS / 8];
#pragma unroll
      for (int step = 0; step < DEPTH; step++) {
        const int k = start + 4 * step + member;
#pragma unroll
        for (int i = 0; i < ROWS / 8; i++)
          a[step][i] = k < end ? __ldg(factors.a + (a_line[i] + k * a_step)) : 0;
#pragma unroll
        for (int j = 0; j < COLS / 8; j++)
          b[step][j] = k < end ? __ldg(factors.b + (b_line[j] + k * b_step)) : 0;
      }
#pragma unroll
      for (int step = 0; step < DEPTH; step++) {
        if (step && start + 4 * step >= end) break;
#pragma unroll
        for (int i = 0; i < ROWS / 16; i++)
#pragma unroll
          for (int j = 0; j < COLS / 8; j++)
            multiply_16x4x8(sums[i][j], narrowed(a[step][2 * i]), narrowed(a[step][2 * i + 1]),
                            narrowed(b[step][j]));
      }
    }

    double* corner = shared + (set * HEIGHT + y) * PITCH + x + 2 * member;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < ROWS / 8; i++)
#pragma unroll
      for (int j = 0; j < COLS / 8; j++) {
        corner[8 * i * PITCH + 8 * j] = sums[i / 2][j][i % 2 * 2];
        corner[8 * i * PITCH + 8 * j + 1] = sums[i / 2][j][i % 2 * 2 + 1];
      }
    __syncthreads();
  }

  __device__ static T cell(const double* shared, int row, int col) {
    double sum = shared[row * PITCH + col];
#pragma unroll
    for (int set = 1; set < SETS; set++) sum += shared[(set * HEIGHT + row) * PITCH + col];
    return sum;
  }
};
"""

SWEEP = r"""
// Panels of THREADS rows by COLS columns of a product, one after another, in registers. A warp has
// 32 rows. The factors pass through shared memory in stages of DEPTH, while the stage after the
// next is on its way. A factor is ALONG if the inner dimension is contiguous in it.
template <bool A_ALONG, bool B_ALONG> struct Sweep {
  static constexpr int COLS = 64, DEPTH = 8, LINES = THREADS + COLS;
  // A stage has two halves, each with four cells of every row of A and then of every column of B.
  static constexpr int HALF = 4 * LINES + 8;
  const Factors& factors;
  const index_t rows, step;
  const int cols;
  double* const shared;
  // Where the next load begins, and which stage is being multiplied.
  index_t next_top;
  int next_left = 0, next_start = 0, side = 0;
  T a[DEPTH], b[DEPTH * COLS / THREADS];
  double sums[2][COLS / 8][4];

  __device__ Sweep(const Factors& factors, index_t rows, int cols, int block, int blocks,
                   double* shared)
      : factors(factors), rows(rows), step(blocks * THREADS), cols(cols), shared(shared),
        next_top(block * THREADS) {
    load();
    store(shared);
    load();
    __syncthreads();
  }

  // The place in the panel of the thread's row `i` and column `j`, and the cell there.
  __device__ static int row(int i) { return threadIdx.x / 32 * 32 + threadIdx.x % 32 / 4 + 8 * i; }
  __device__ static int col(int j) { return j / 2 * 8 + threadIdx.x % 4 * 2 + j % 2; }
  __device__ double& cell(int i, int j) { return sums[i / 2][j / 2][i % 2 * 2 + j % 2]; }

  // The line, and the place in it, of the thread's cell number `n` of a factor's stage.
  template <bool ALONG, int COUNT> __device__ static int line_of(int n) {
    return ALONG ? threadIdx.x / DEPTH + n * (THREADS / DEPTH) : threadIdx.x % COUNT;
  }
  template <bool ALONG, int COUNT> __device__ static int depth_of(int n) {
    return ALONG ? threadIdx.x % DEPTH : threadIdx.x / COUNT + n * (THREADS / COUNT);
  }

  template <bool ALONG, int COUNT, int CELLS>
  __device__ void load(T (&cells)[CELLS], const T* factor, index_t first, index_t lines) {
    const int last = min(lines - 1 - first, index_t(COUNT)), inner = factors.inner;
    const T* const corner = factor + (ALONG ? first * inner : first);
#pragma unroll
    for (int n = 0; n < CELLS; n++) {
      const int line = min(line_of<ALONG, COUNT>(n), last);
      const int k = next_start + depth_of<ALONG, COUNT>(n);
      cells[n] = k < inner ? __ldg(corner + (ALONG ? line * inner + k : k * lines + line)) : 0;
    }
  }

  __device__ void load() {
    load<A_ALONG, THREADS>(a, factors.a, min(next_top, rows - 1), rows);
    load<B_ALONG, COLS>(b, factors.b, next_left, cols);
    if ((next_start += DEPTH) < factors.inner) return;
    next_start = 0;
    if ((next_left += COLS) >= cols) next_left = 0, next_top += step;
  }

  template <bool ALONG, int COUNT, int CELLS>
  __device__ static void store(const T (&cells)[CELLS], double* lines) {
#pragma unroll
    for (int n = 0; n < CELLS; n++) {
      const int k = depth_of<ALONG, COUNT>(n);
      lines[k / 4 * HALF + 4 * line_of<ALONG, COUNT>(n) + k % 4] = cells[n];
    }
  }

  __device__ void store(double* stage) {
    store<A_ALONG, THREADS>(a, stage);
    store<B_ALONG, COLS>(b, stage + 4 * THREADS);
  }

  __device__ void add(const double* half) {
    const double* const left = half + threadIdx.x / 32 * 128 + threadIdx.x % 32;
    const double* const right = half + 4 * THREADS + threadIdx.x % 32;
#pragma unroll
    for (int j = 0; j < COLS / 8; j++)
#pragma unroll
      for (int i = 0; i < 2; i++)
        multiply_16x4x8(sums[i][j], left[64 * i], left[64 * i + 32], right[32 * j]);
  }

  template <class Visit> __device__ void each_cell(Visit visit) {
#pragma unroll
    for (int i = 0; i < 4; i++)
#pragma unroll
      for (int j = 0; j < COLS / 4; j++) visit(cell(i, j), i, j);
  }

  // Make the next panel, whose corner is at `top` and `left`.
  __device__ void multiply(index_t top, int left) {
    each_cell([](double& sum, int, int) { sum = 0; });
    for (int start = 0; start < int(factors.inner); start += DEPTH, side ^= 1) {
      add(shared + 2 * side * HALF);
      store(shared + 2 * (side ^ 1) * HALF);
      load();
      add(shared + (2 * side + 1) * HALF);
      __syncthreads();
    }
    bool has_nan = false;
    each_cell([&](double& sum, int, int) { has_nan |= sum != sum; });
    if (has_nan)
      each_cell([&](double& sum, int i, int j) {
        sum = factors.past_zeros(sum, min(top + row(i), rows - 1), min(left + col(j), cols - 1));
      });
  }
};
"""

#: In the order of their dependencies.
OPTIONAL = ACROSS_LANES, COMBINE, FACTORS, MULTIPLY, TILE, SWEEP
