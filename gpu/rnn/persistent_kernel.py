"""The kernel that takes some sequences through all their steps, with the weights on the chip.

Note [Clusters]. BLOCKS blocks share a layer's units, UNITS each, and take ROWS * GROUPS sequences.
Clusters never wait for each other, and the card starts a cluster's blocks together, so there is
no deadlock however many there are. A block holds the weights of its own units' gates. Forward it
needs all of h, so each unit sends its value to every block. Backward it needs only its own gates'
gradient, and sends each block a partial sum for that one's units. Sums have a fixed order.

Note [Roles]. Some warps multiply, and the threads of the others each own a unit of a sequence.
They hand each other the product's operand and its partial sums. An owner's loads and stores wait
until it has handed on its result. With several GROUPS of sequences, one group's units and mail are
dealt with while the next group is multiplied.

Two buffers suffice for all that is passed on: no block can send for step s + 2 before it has heard
from all in step s + 1, and all have then read what came in step s.
"""

from __future__ import annotations

from ..kernels import Kernel
from ..nvidia.hopper import HOPPER_SOURCE
from .cell_text import CELL_SOURCE, PARAMETERS, cell_defines
from .persistent_plans import LaunchPlan, Tiles
from .spec import RnnSpec

_PRODUCT = r"""
constexpr int VECTOR = 16 / sizeof(T), CHUNK = SPREAD * VECTOR, CHUNKS = DEPTH / SLICES / CHUNK;
constexpr int MULTIPLIERS = COLUMNS * SLICES;
struct alignas(16) Vector { T of[VECTOR]; };

// A row or column of the recurrent matrix, by its number among COUNT, some of which may be padding:
// that of a unit whose h is multiplied, or that of one of a block's gates.
struct Line { int offset; bool exists; };
template <int COUNT> __device__ Line source(int number) {
  return {number * (STACKED ? GATES * HIDDEN : 1), COUNT == HIDDEN || number < HIDDEN};
}
template <int COUNT> __device__ Line gate(unsigned number, int block) {
  const int which = number / UNITS, unit = block * UNITS + number % UNITS;
  return {(which * HIDDEN + unit) * (STACKED ? 1 : HIDDEN),
          (COUNT == GATES * UNITS || which < GATES) && (BLOCKS * UNITS == HIDDEN || unit < HIDDEN)};
}

// A ROWS x DEPTH operand times the block's DEPTH x COLUMNS weights. A warp has 32 columns of one
// slice of the depth, and a thread SPREAD columns, so that each value it loads serves SPREAD sums.
// The first HELD chunks of its weights are in registers, and any others in shared memory.
struct Product {
  Vector* const stored;
  Vector held[HELD][SPREAD];
  int lane, first_column, slice, first_k;

  __device__ int column(int j) const {
    return first_column + (TENSOR ? lane / 4 + 8 * j : lane ^ j * (32 / SPREAD));
  }
  __device__ void load(const T* __restrict__ matrix, int block) {
    lane = threadIdx.x % 32, slice = threadIdx.x / COLUMNS;
    first_column = threadIdx.x % COLUMNS - lane;
    first_k = slice * CHUNKS * CHUNK + (TENSOR ? lane % 4 : lane / (32 / SPREAD)) * VECTOR;
    // Where the depth runs along the stored rows, lanes lie far apart, and so each load counts.
    constexpr bool RUNS = STACKED == BACKWARD && HIDDEN % VECTOR == 0 && UNITS % VECTOR == 0;
    if (RUNS && (index_t)matrix % sizeof(Vector) == 0) load_in<RUNS>(matrix, block);
    else load_in<false>(matrix, block);
  }
  template <bool VECTORS> __device__ void load_in(const T* __restrict__ matrix, int block) {
    UNROLLED(j, SPREAD) {
      const Line across = BACKWARD ? source<COLUMNS>(column(j)) : gate<COLUMNS>(column(j), block);
      const T* line = matrix + across.offset;
      UNROLLED(chunk, CHUNKS) {
        Vector weights = {};
        UNROLLED(v, VECTORS ? 1 : VECTOR) {
          const int k = first_k + chunk * CHUNK + v;
          const Line down = BACKWARD ? gate<DEPTH>(k, block) : source<DEPTH>(k);
          if (!across.exists || !down.exists) continue;
          if (VECTORS) weights = *(const Vector*)&line[down.offset];
          else weights.of[v] = line[down.offset];
        }
        if (chunk < HELD) held[chunk % HELD][j] = weights;
        else stored[((chunk - HELD) * SPREAD + j) * MULTIPLIERS] = weights;
      }
    }
  }
  __device__ void recall(int chunk, T (*w)[SPREAD]) const {
    UNROLLED(j, SPREAD) {
      const Vector weights = chunk < HELD ? held[chunk % HELD][j]
                                          : stored[((chunk - HELD) * SPREAD + j) * MULTIPLIERS];
      UNROLLED(v, VECTOR) w[v][j] = weights.of[v];
    }
  }

  // Calls `give(row, column, sum)` for this thread's part of its slice's sums.
  template <class F> __device__ void times(const T (*operand)[OPERAND_WIDTH], F give) const {
    T sums[TENSOR ? ROWS / 8 : ROWS][TENSOR ? 8 : SPREAD] = {};
    UNROLLED(chunk, CHUNKS) {
      T w[VECTOR][SPREAD];
      recall(chunk, w);
      const int k = first_k + chunk * CHUNK;
#if TENSOR
      UNROLLED(tile, ROWS / 8) {
        const Vector x = *(const Vector*)&operand[tile * 8 + lane / 4][k];
        UNROLLED(j, 2) tensor_product(sums[tile] + 4 * j, w[0] + 2 * j, w[1] + 2 * j, x.of);
      }
#else
      UNROLLED(row, ROWS) {
        const Vector x = *(const Vector*)&operand[row][k];
        UNROLLED(v, VECTOR) UNROLLED(j, SPREAD) sums[row][j] += w[v][j] * x.of[v];
      }
#endif
    }
#if TENSOR
    UNROLLED(tile, ROWS / 8) UNROLLED(j, 4) UNROLLED(i, 2)
      give(tile * 8 + lane % 4 * 2 + i, column(j), sums[tile][2 * j + i]);
#else
    // A lane's column j + half is its partner's column j, so halving leaves each lane its own.
    _Pragma("unroll") for (int half = SPREAD / 2; half; half /= 2)
      UNROLLED(row, ROWS) UNROLLED(j, SPREAD / 2)
        if (j < half) sums[row][j] += __shfl_xor_sync(~0u, sums[row][j + half], half * 32 / SPREAD);
    UNROLLED(row, ROWS) give(row, column(0), sums[row][0]);
#endif
  }
};
"""
_PASSES = r"""
constexpr int CELLS = ROWS * UNITS, OWNERS = THREADS - MULTIPLIERS;
constexpr int SOURCES = BACKWARD ? BLOCKS * SLICES : SLICES;
// The columns of the operand that are no padding.
constexpr int OPERANDS = BACKWARD ? GATES * UNITS : BLOCKS * UNITS;

// The way from one role to the other: a barrier, or if it crosses between blocks, mail of BYTES
// bytes for each step of a group.
template <bool CROSSES, int BYTES> struct Channel {
  Mailbox boxes[2][GROUPS];

  __device__ void open() {
    if constexpr (CROSSES) UNROLLED(i, 2) UNROLLED(group, GROUPS) {
      open_mailbox(&boxes[i][group]);
      expect_mail(&boxes[i][group], BYTES);
    }
  }
  __device__ void put(T* to, T value, int step, int group, int block) {
    if constexpr (CROSSES) send(to, value, &boxes[step & 1][group], block);
    else *to = value;
  }
  __device__ void flush() {
    if (!CROSSES) meet_block();
  }
  __device__ void await(int step, int group, bool leads) {
    if constexpr (CROSSES) {
      await_mail(&boxes[step & 1][group], step >> 1);
      if (leads) expect_mail(&boxes[step & 1][group], BYTES);
    } else {
      meet_block();
    }
  }
};
static_assert(BLOCKS > 1 || GROUPS == 1, "with barriers both ways, groups cannot overlap");

// Mail that straddles lines of 128 bytes is slower.
struct Shared {
  alignas(128) T operand[2][GROUPS][ROWS][OPERAND_WIDTH];
  alignas(128) T partial[2][GROUPS][SOURCES][ROWS][PARTIAL_WIDTH];
  // What the next steps read from global memory. Each owner has cells of its own.
  alignas(128) T fetched[AHEAD][GROUPS][READ][OWNERS];
  Vector stored[CHUNKS > HELD ? (CHUNKS - HELD) * SPREAD * MULTIPLIERS : 1];
  Channel<(BLOCKS > 1 && !BACKWARD), BLOCKS * CELLS * sizeof(T)> operands;
  Channel<(BLOCKS > 1 && BACKWARD), SOURCES * CELLS * sizeof(T)> partials;
};
static_assert(sizeof(Shared) <= SHARED_BYTES, "the launch gives too little shared memory");

// Unrolling makes the places of a step's buffers constants, and keeps a group's unit in registers.
template <int UNROLL, int GROUP_UNROLL, class F>
__device__ inline void each_step(int steps, F take) {
  for (int round = 0;; ++round) UNROLLED(i, UNROLL) {
    if (round * UNROLL + i >= steps) return;
    _Pragma("unroll GROUP_UNROLL")
    for (int group = 0; group < GROUPS; ++group) take(round * UNROLL + i, group);
  }
}

__device__ inline void start_together() {
  if constexpr (BLOCKS > 1) await_mailboxes();
  meet_block();
}

__device__ inline void multiply(const Layer& layer, Shared& shared, int block, int direction) {
  Product product{shared.stored + threadIdx.x};
  product.load(layer.recurrent_matrix + direction * layer.weight_gap, block);
  start_together();
  each_step<GROUPS == 1 ? 2 : 1, 1>(layer.steps, [&](int step, int group) {
    const auto partial = shared.partial[step & 1][group][BACKWARD * block * SLICES + product.slice];
    shared.operands.await(step, group, threadIdx.x == 0);
    product.times(shared.operand[step & 1][group], [&](int row, unsigned column, T sum) {
      if (!BACKWARD) partial[row][column] = sum;
      else if (COLUMNS == BLOCKS * UNITS || column < BLOCKS * UNITS)
        shared.partials.put(&partial[row][column % UNITS], sum, step, group, column / UNITS);
    });
    shared.partials.flush();
  });
}

struct Owner {
  const Layer& layer;
  Shared& shared;
  const int block, direction;
  const unsigned cell = threadIdx.x - MULTIPLIERS;
  // The last warp may have threads to spare, which keep in step and give nothing.
  const bool owns = CELLS == OWNERS || cell < CELLS;
  const unsigned row = owns ? cell / UNITS : 0, unit = cell % UNITS;
  Unit units[GROUPS];

  __device__ void begin() {
    const index_t first_row = blockIdx.x / BLOCKS * (index_t)(GROUPS * ROWS) + row;
    UNROLLED(group, GROUPS) {
      const index_t own_row = owns ? first_row + group * ROWS : layer.batch;
      units[group].place(layer, direction, own_row, block * UNITS + unit, 0);
      units[group].begin(layer);
    }
    UNROLLED(step, AHEAD - 1) UNROLLED(group, GROUPS) fetch_step(step, group, step);
  }
  __device__ void fetch_step(unsigned step, int group, int ahead) {
    const auto slot = shared.fetched[step % AHEAD][group];
    units[group].reads(ahead, [&](int i, const T* from) { fetch(&slot[i][cell], from); });
    end_fetches();
  }
  __device__ void read_step(unsigned step, int group, T* read) {
    await_fetches<(AHEAD - 1) * GROUPS - 1>();
    UNROLLED(i, READ) read[i] = shared.fetched[step % AHEAD][group][i][cell];
    fetch_step(step + AHEAD - 1, group, AHEAD - 1);
  }
  __device__ T total(int step, int group, int column) const {
    T sums[SOURCES];
    UNROLLED(i, SOURCES) sums[i] = shared.partial[step & 1][group][i][row][column];
    _Pragma("unroll") for (int gap = 1; gap < SOURCES; gap *= 2)
      UNROLLED(i, SOURCES) if (i % (2 * gap) == 0 && i + gap < SOURCES) sums[i] += sums[i + gap];
    return sums[0];
  }

  __device__ void publish(int step, int group) {
    T* place = &shared.operand[step & 1][group][row][block * UNITS + unit];
    if (owns) UNROLLED(to, BLOCKS)
      shared.operands.put(place, units[group].h, step, group, to ^ block);
    shared.operands.flush();
  }
  __device__ void forward() {
    const Biases biases(layer, direction, block * UNITS + unit);
    start_together();
    UNROLLED(group, GROUPS) publish(0, group);
    each_step<GROUPS == 1 ? AHEAD : 1, GROUPS>(layer.steps, [&](int step, int group) {
      T read[READ], sums[GATES];
      read_step(step, group, read);
      ForwardStep now;
      now.prepare(units[group], read, biases);
      shared.partials.await(step, group, false);
      UNROLLED(g, GATES) sums[g] = total(step, group, g * UNITS + unit);
      now.take(units[group], sums);
      if (step + 1 < layer.steps) publish(step + 1, group);
      now.store(units[group]);
      units[group].move_on();
    });
    UNROLLED(group, GROUPS) units[group].finish(layer);
  }

  __device__ T gathered(int step, int group) {
    shared.partials.await(step, group, cell == 0);
    return total(step, group, unit);
  }
  __device__ void backward() {
    T shares[GROUPS][BIAS_SHARES] = {};
    start_together();
    each_step<GROUPS == 1 ? AHEAD : 1, GROUPS>(layer.steps, [&](int step, int group) {
      T read[READ];
      read_step(step, group, read);
      BackwardStep now;
      now.prepare(units[group], read);
      now.take(units[group], step ? gathered(step - 1, group) : T(0));
      T* operand = shared.operand[step & 1][group][row];
      if (owns) UNROLLED(g, GATES) operand[g * UNITS + unit] = now.recurrent(g);
      shared.operands.flush();
      now.store(units[group]);
      units[group].move_on();
      UNROLLED(g, BIAS_SHARES) shares[group][g] += now.d[g];
    });
    UNROLLED(group, GROUPS) {
      Unit& last = units[group];
      last.h += gathered(layer.steps - 1, group);
      last.finish(layer);
      if (last.exists && layer.bias_shares)
        UNROLLED(g, BIAS_SHARES) layer.bias_shares[last.share_at + g * HIDDEN] = shares[group][g];
    }
  }
};

#if BLOCKS > 1
#define IN_CLUSTERS __cluster_dims__(BLOCKS, 1, 1)
#else
#define IN_CLUSTERS
#endif
// A block awaits all that is sent to it, so it never ends while mail is on its way there.
KERNEL IN_CLUSTERS __launch_bounds__(THREADS, 1) persistent_rnn(PARAMETERS) {
  DYNAMIC_SHARED(Shared, shared);
  const Layer layer THE_LAYER;
  if (threadIdx.x == 0) shared->operands.open(), shared->partials.open();
  if constexpr (BLOCKS > 1) announce_mailboxes();
  // The operand's padding meets weights of zero, and so must not be NaN.
  if (OPERANDS < DEPTH)
    for (int line = threadIdx.x / 32; line < 2 * GROUPS * ROWS; line += THREADS / 32)
      for (int k = OPERANDS + threadIdx.x % 32; k < DEPTH; k += 32)
        ((T*)shared->operand)[line * OPERAND_WIDTH + k] = 0;

  const int block = blockIdx.x % BLOCKS, direction = DIRECTIONS > 1 ? blockIdx.y : 0;
  if (threadIdx.x < MULTIPLIERS) return multiply(layer, *shared, block, direction);
  Owner owner{layer, *shared, block, direction};
  owner.begin();
  if (BACKWARD) owner.backward();
  else owner.forward();
}
""".replace("PARAMETERS", PARAMETERS)

_SAMPLE = LaunchPlan(blocks=2, rows=2, groups=2, warps=4, spread=4, tensor=False)
PERSISTENT = Kernel(
    "persistent_rnn",
    HOPPER_SOURCE + CELL_SOURCE + _PRODUCT + _PASSES,
    **cell_defines(RnnSpec("lstm", 1, 20), stacked=False, backward=False),
    **Tiles(_SAMPLE, gates=4, hidden=20, itemsize=8, backward=False).defines,
)
