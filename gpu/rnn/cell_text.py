"""CUDA text for one hidden unit of one sequence, which the persistent and stepwise kernels share.

Note [Records]. `gates` comes with the inputs' share of each gate. A forward pass for training
overwrites it with the activated gates, and fills `before` with the h that each step started from
and `inner` with the c that it started from, or with the recurrent share of a GRU's candidate. So
a step's record is all that its gradient needs. The backward pass overwrites `gates`, and a GRU's
`inner`, with their gradients. All three are directions x batch x steps x width.

Past its length a sequence keeps its state, and its outputs and gradients are zero. The reverse
direction meets those steps first.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ..array import DeviceArray
from .spec import RnnSpec


class LayerArguments(NamedTuple):
    """What each kernel of a layer is given. A null state is zero if read, and is not written."""

    gates: DeviceArray
    inner: DeviceArray | None
    before: DeviceArray | None
    #: batch x steps x directions x hidden.
    y: DeviceArray | None
    dy: DeviceArray | None
    #: Of the first direction. Those of the second lie `weight_gap` cells further on.
    recurrent_matrix: DeviceArray
    input_bias: DeviceArray
    recurrent_bias: DeviceArray | None
    #: directions x batch x (gates + 1) x hidden: each sequence's share of the biases' gradient.
    bias_shares: DeviceArray | None
    #: The states that the pass starts from and ends with, in rows of `state_width` cells.
    h_in: DeviceArray | None
    c_in: DeviceArray | None
    h_out: DeviceArray | None
    c_out: DeviceArray | None
    lengths: DeviceArray | None
    weight_gap: int
    state_width: int
    before_width: int
    batch: int
    steps: int


PARAMETERS = """T* gates, T* inner, T* before, T* y, const T* dy, const T* recurrent_matrix,
    const T* input_bias, const T* recurrent_bias, T* bias_shares, const T* h_in, const T* c_in,
    T* h_out, T* c_out, const int* lengths, index_t weight_gap, index_t state_width,
    index_t before_width, int batch, int steps"""


def cell_defines(spec: RnnSpec, stacked: bool, backward: bool) -> dict[str, Any]:
    sizes = {"HIDDEN": spec.hidden, "DIRECTIONS": spec.directions}
    return {"MODE": spec.mode.upper(), **sizes, "STACKED": stacked, "BACKWARD": backward}


_ACTIVATIONS = r"""
__device__ inline float sigmoid(float z) { return __fdividef(1.f, 1.f + __expf(-z)); }
__device__ inline float squash(float z) { return tanhf(z); }

// CUDA's exp, tanh and division branch in double, and so a unit's gates would wait for each
// other. These do not, and are good to a few units in the last place.
__device__ inline double reciprocal(double x) {
  double y;
#ifdef __CUDACC_RTC__
  asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(y) : "d"(x));
#else
  y = (1 + 1e-6) / x;
#endif
  const double miss = fma(-x, y, 1.0);
  return fma(y, fma(miss, miss, miss), y);
}
// exp(z) + shift, which for a shift of -1 keeps its digits near z = 0.
__device__ inline double exp_plus(double z, double shift) {
  constexpr double ROUNDER = 0x1.8p52;
  z = z > 700 ? 700 : z < -700 ? -700 : z;
  const double rounded = fma(z, 0x1.71547652b82fep0, ROUNDER), n = rounded - ROUNDER;
  const double r = fma(n, -0x1.ef35793c76730p-45, fma(n, -0x1.62e42fefa3800p-1, z));
  const double power = __longlong_as_double((__double_as_longlong(rounded) + 1023 & 2047) << 52);
  // Taylor's series up to r^13, as two chains that run side by side.
  const double square = r * r;
  double even = 1 / 479001600.0, odd = 1 / 6227020800.0;
  even = fma(even, square, 1 / 3628800.0), odd = fma(odd, square, 1 / 39916800.0);
  even = fma(even, square, 1 / 40320.0), odd = fma(odd, square, 1 / 362880.0);
  even = fma(even, square, 1 / 720.0), odd = fma(odd, square, 1 / 5040.0);
  even = fma(even, square, 1 / 24.0), odd = fma(odd, square, 1 / 120.0);
  even = fma(even, square, 1 / 2.0), odd = fma(odd, square, 1 / 6.0);
  return fma(fma(fma(odd, r, even), square, r), power, power + shift);
}
__device__ inline double sigmoid(double z) { return reciprocal(exp_plus(-z, 1)); }
__device__ inline double squash(double z) {
  const double less_one = exp_plus(2 * z, -1);
  return less_one * reciprocal(less_one + 2);
}
"""
_UNITS = r"""
enum Mode { RNN_RELU, RNN_TANH, LSTM, GRU };
constexpr int GATES = MODE == LSTM ? 4 : MODE == GRU ? 3 : 1;
// The places of an LSTM's gates, and of a GRU's. Other modes never use them.
constexpr int INPUT = 0, FORGET = 1 % GATES;
constexpr int OUTPUT = (STACKED ? 2 : 3) % GATES, CANDIDATE = (STACKED ? 3 : 2) % GATES;
constexpr int RESET = 0, UPDATE = 1 % GATES;
// A step reads its gates; backward also `inner`, `before` and the gradient of its output.
constexpr int READ = BACKWARD ? GATES + 3 : GATES;

struct Layer {
  T *gates, *inner, *before, *y;
  const T *dy, *recurrent_matrix, *input_bias, *recurrent_bias;
  T* bias_shares;
  const T *h_in, *c_in;
  T *h_out, *c_out;
  const int* lengths;
  index_t weight_gap, state_width, before_width;
  int batch, steps;
};
#define THE_LAYER {gates, inner, before, y, dy, recurrent_matrix, input_bias, recurrent_bias, \
  bias_shares, h_in, c_in, h_out, c_out, lengths, weight_gap, state_width, before_width, \
  batch, steps}

// A unit at one of the steps of a pass, which are counted in the order in which it takes them.
// One outside the batch or the layer only pads a tile: it stays zero, and touches no memory.
struct Unit {
  bool exists, has_records, has_output;
  int time, hop, length;
  T *gates, *inner, *before, *output;
  index_t before_hop, state_at, share_at;
  // The state, or its gradient.
  T h, c;

  __device__ void place(const Layer& layer, int direction, index_t row, int unit, int step) {
    exists = row < layer.batch && unit < HIDDEN;
    length = !exists ? 0 : layer.lengths ? layer.lengths[row] : layer.steps;
    hop = direction == BACKWARD ? 1 : -1;
    time = hop > 0 ? step : layer.steps - 1 - step;
    const index_t sequence = direction * (index_t)layer.batch + row;
    const index_t line = sequence * layer.steps + time;
    gates = layer.gates + line * GATES * HIDDEN + unit;
    inner = layer.inner + line * HIDDEN + unit;
    before = layer.before + line * layer.before_width + unit, before_hop = hop * layer.before_width;
    output = BACKWARD ? (T*)layer.dy : layer.y;
    has_records = exists && layer.before, has_output = exists && output;
    output += ((row * layer.steps + time) * DIRECTIONS + direction) * HIDDEN + unit;
    state_at = row * layer.state_width + direction * HIDDEN + unit;
    share_at = sequence * (GATES + 1) * HIDDEN + unit;
  }
  __device__ void move_on() {
    time += hop, gates += hop * GATES * HIDDEN, inner += hop * HIDDEN, before += before_hop;
    output += hop * DIRECTIONS * HIDDEN;
  }
  __device__ void begin(const Layer& layer) {
    h = exists && layer.h_in ? layer.h_in[state_at] : T(0);
    c = MODE == LSTM && exists && layer.c_in ? layer.c_in[state_at] : T(0);
  }
  __device__ void finish(const Layer& layer) const {
    if (exists && layer.h_out) layer.h_out[state_at] = h;
    if (MODE == LSTM && exists && layer.c_out) layer.c_out[state_at] = c;
  }
  // Calls `read(number, address)` for those of its READ values that a later step has.
  template <class F> __device__ void reads(int ahead, F read) const {
    const int hops = ahead * hop;
    if ((unsigned)(time + hops) >= (unsigned)length) return;
    UNROLLED(g, GATES) read(g, gates + (hops * GATES + g) * HIDDEN);
    if (BACKWARD && GATES > 1) read(GATES, inner + hops * HIDDEN);
    if (BACKWARD && MODE == GRU) read(GATES + 1, before + ahead * before_hop);
    if (BACKWARD && has_output) read(GATES + 2, output + hops * DIRECTIONS * HIDDEN);
  }
};

struct Biases {
  T of[GATES], share;
  __device__ Biases(const Layer& layer, int direction, int unit) {
    UNROLLED(g, GATES) {
      const index_t at = direction * layer.weight_gap + g * HIDDEN + min(unit, HIDDEN - 1);
      share = STACKED ? T(0) : layer.recurrent_bias[at];
      of[g] = layer.input_bias[at] + (MODE == GRU && g == CANDIDATE ? T(0) : share);
    }
  }
};

// A step in three parts, of which only `take` lies between one recurrent product and the next.
struct ForwardStep {
  bool runs;
  T gates[GATES], inner, before;

  __device__ void prepare(const Unit& unit, const T* read, const Biases& biases) {
    runs = unit.time < unit.length;
    UNROLLED(g, GATES) gates[g] = read[g] + biases.of[g];
    inner = MODE == GRU ? biases.share : unit.c;
    before = runs ? unit.h : T(0);
  }
  __device__ void take(Unit& unit, const T* product) {
    T h, c = 0;
    if (MODE == LSTM) {
      UNROLLED(g, GATES) {
        const T z = gates[g] + product[g];
        gates[g] = g == CANDIDATE ? squash(z) : sigmoid(z);
      }
      c = gates[FORGET] * unit.c + gates[INPUT] * gates[CANDIDATE];
      h = gates[OUTPUT] * squash(c);
    } else if (MODE == GRU) {
      UNROLLED(g, CANDIDATE) gates[g] = sigmoid(gates[g] + product[g]);
      inner += product[CANDIDATE];
      gates[CANDIDATE] = squash(gates[CANDIDATE] + gates[RESET] * inner);
      h = gates[CANDIDATE] + gates[UPDATE] * (unit.h - gates[CANDIDATE]);
    } else {
      const T z = gates[0] + product[0];
      h = gates[0] = MODE == RNN_TANH ? squash(z) : z < 0 ? T(0) : z;
    }
    unit.h = runs ? h : unit.h, unit.c = runs ? c : unit.c;
  }
  __device__ void store(const Unit& unit) const {
    if (unit.has_output) *unit.output = runs ? unit.h : T(0);
    if (!unit.has_records) return;
    UNROLLED(g, GATES) unit.gates[g * HIDDEN] = gates[g];
    if (GATES > 1) *unit.inner = inner;
    *unit.before = before;
  }
};

// `unit.h` has only the part of the gradient that does not come through the recurrent product.
struct BackwardStep {
  bool runs;
  // First slopes, then gradients. The last is the recurrent share's in a GRU, and c's in an LSTM.
  T d[GATES + 1], kept, arriving;

  __device__ void prepare(const Unit& unit, const T* read) {
    runs = unit.time < unit.length;
    arriving = unit.h + (runs && unit.has_output ? read[GATES + 2] : T(0));
    if (MODE == LSTM) {
      const T i = read[INPUT], f = read[FORGET], o = read[OUTPUT], g = read[CANDIDATE];
      const T squashed = squash(f * read[GATES] + i * g);
      d[INPUT] = g * i * (1 - i), d[FORGET] = read[GATES] * f * (1 - f);
      d[OUTPUT] = squashed * o * (1 - o), d[CANDIDATE] = i * (1 - g * g);
      d[GATES] = o * (1 - squashed * squashed), kept = f;
    } else if (MODE == GRU) {
      const T r = read[RESET], z = read[UPDATE], n = read[CANDIDATE];
      d[CANDIDATE] = (1 - z) * (1 - n * n), d[UPDATE] = (1 - z) * z * (read[GATES + 1] - n);
      d[GATES] = d[CANDIDATE] * r, d[RESET] = d[GATES] * (1 - r) * read[GATES], kept = z;
    } else {
      d[0] = MODE == RNN_TANH ? 1 - read[0] * read[0] : read[0] > 0 ? T(1) : read[0];
      d[GATES] = kept = 0;
    }
  }
  __device__ void take(Unit& unit, T product) {
    const T dh = arriving + product, dc = MODE == LSTM ? unit.c + dh * d[GATES] : dh;
    UNROLLED(g, GATES + 1) d[g] = runs ? d[g] * (MODE == LSTM && g == OUTPUT ? dh : dc) : T(0);
    unit.h = !runs ? dh : MODE == GRU ? dh * kept : T(0);
    if (MODE == LSTM) unit.c = runs ? dc * kept : unit.c;
  }
  // The gradient of what the recurrent product gave to a gate.
  __device__ T recurrent(int gate) const {
    return d[MODE == GRU && gate == CANDIDATE ? GATES : gate];
  }
  __device__ void store(const Unit& unit) const {
    if (!unit.exists) return;
    UNROLLED(g, GATES) unit.gates[g * HIDDEN] = d[g];
    if (MODE == GRU) *unit.inner = d[GATES];
  }
};
constexpr int BIAS_SHARES = MODE == GRU ? GATES + 1 : GATES;
"""
CELL_SOURCE = _ACTIVATIONS + _UNITS
