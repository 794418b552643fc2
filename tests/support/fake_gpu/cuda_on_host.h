// Enough of CUDA C++ to compile our kernels for the host. It includes nothing, to compile fast.
struct dim3 { unsigned x, y, z; };
enum Wait { for_warp, for_block, for_cluster, for_mail };
const int SHARED_BYTES_ = 228 * 1024;
struct Launch {
  dim3 grid, block, block_index, thread_index;
  void (*wait)(Wait);
  unsigned long long lanes[1024];
  // The running block's dynamic shared memory. Those of a cluster's blocks lie one after another.
  char *shared, *cluster_shared;
};
#ifndef SCHEDULER
static Launch* launch_;
#define gridDim (launch_->grid)
#define blockDim (launch_->block)
#define blockIdx (launch_->block_index)
#define threadIdx (launch_->thread_index)
#define __global__
#define __device__
#define __host__
#define __constant__ const
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __align__(n) alignas(n)
#define DYNAMIC_SHARED(type, name) type* name = (type*)launch_->shared
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
static const int warpSize = 32;

#define ONE(name) \
  static inline double name(double a) { return __builtin_##name(a); } \
  static inline float name(float a) { return __builtin_##name##f(a); } \
  static inline float name##f(float a) { return __builtin_##name##f(a); }
#define TWO(name) \
  static inline double name(double a, double b) { return __builtin_##name(a, b); } \
  static inline float name(float a, float b) { return __builtin_##name##f(a, b); } \
  static inline float name##f(float a, float b) { return __builtin_##name##f(a, b); }
ONE(sqrt) ONE(exp) ONE(expm1) ONE(log) ONE(log1p) ONE(log2) ONE(fabs) ONE(floor) ONE(ceil)
ONE(trunc) ONE(rint) ONE(round) ONE(sin) ONE(cos) ONE(tan) ONE(asin) ONE(acos) ONE(atan)
ONE(sinh) ONE(cosh) ONE(tanh) ONE(erf)
ONE(cbrt) ONE(exp2) ONE(log10) ONE(asinh) ONE(acosh) ONE(atanh) ONE(erfc)
ONE(lgamma) ONE(tgamma) TWO(hypot)
TWO(pow) TWO(fmod) TWO(fmin) TWO(fmax) TWO(copysign) TWO(atan2)
template <class V> V fma(V a, V b, V c) { return a * b + c; }
template <class V> V rsqrt(V a) { return 1 / sqrt(a); }
template <class V> V abs(V a) { return a < 0 ? -a : a; }
template <class V> V min(V a, V b) { return b < a || a != a ? b : a; }
template <class V> V max(V a, V b) { return b > a || a != a ? b : a; }
template <class V> bool isnan(V a) { return a != a; }
template <class V> bool isinf(V a) { return __builtin_isinf(a); }
template <class V> bool isfinite(V a) { return __builtin_isfinite(a); }
template <class V> bool signbit(V a) { return __builtin_signbit(a); }
template <class V> V __ldg(const V* at) { return *at; }
template <class V> V atomicAdd(V* at, V more) { V old = *at; *at += more; return old; }
template <class V> V __ldcg(const V* at) { return *at; }
inline unsigned atomicInc(unsigned* at, unsigned most) {
  unsigned old = *at;
  *at = old >= most ? 0 : old + 1;
  return old;
}
inline void __threadfence() {}
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline double __dmul_rn(double a, double b) { return a * b; }
inline double __dadd_rn(double a, double b) { return a + b; }
inline float __fdividef(float a, float b) { return a / b; }
inline float __expf(float a) { return expf(a); }
inline long long __double_as_longlong(double a) { return __builtin_bit_cast(long long, a); }
inline double __longlong_as_double(long long a) { return __builtin_bit_cast(double, a); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline unsigned __float_as_uint(float a) { return __builtin_bit_cast(unsigned, a); }
inline float __uint_as_float(unsigned a) { return __builtin_bit_cast(float, a); }
inline unsigned short float_to_half(float a) { return __builtin_bit_cast(short, (_Float16)a); }
inline float half_to_float(unsigned short a) { return __builtin_bit_cast(_Float16, a); }

inline void __syncthreads() { launch_->wait(for_block); }
inline void __syncwarp(unsigned = ~0u) { launch_->wait(for_warp); }
inline int thread_() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }
template <class V> V exchange_(V value, int from) {
  __builtin_memcpy(&launch_->lanes[thread_()], &value, sizeof value);
  __syncwarp();
  __builtin_memcpy(&value, &launch_->lanes[from], sizeof value);
  __syncwarp();
  return value;
}
template <class V> V __shfl_sync(unsigned, V value, int lane, int width = 32) {
  return exchange_(value, thread_() / width * width + lane % width);
}
template <class V> V __shfl_xor_sync(unsigned, V value, int mask, int = 32) {
  return exchange_(value, thread_() ^ mask);
}
template <class V> V __shfl_down_sync(unsigned, V value, int by, int width = 32) {
  return exchange_(value, thread_() + (thread_() % width + by < width ? by : 0));
}
inline unsigned __match_any_sync(unsigned, int value) {
  const unsigned long long* warp = &launch_->lanes[thread_() / 32 * 32];
  launch_->lanes[thread_()] = value;
  __syncwarp();
  unsigned alike = 0;
  for (int lane = 0; lane < 32; lane++) alike |= unsigned(int(warp[lane]) == value) << lane;
  __syncwarp();
  return alike;
}
// mma.m16n8k4 in double precision, with the cells dealt out to the lanes as the card has them.
inline void multiply_16x4x8(double (&sums)[4], double upper, double lower, double b) {
  static double given[32][32][3];
  const int lane = thread_() % 32;
  double(&warp)[32][3] = given[thread_() / 32];
  warp[lane][0] = upper, warp[lane][1] = lower, warp[lane][2] = b;
  __syncwarp();
  for (int cell = 0; cell < 4; cell++)
    for (int k = 0; k < 4; k++)
      sums[cell] += warp[lane / 4 * 4 + k][cell / 2] * warp[(lane % 4 * 2 + cell % 2) * 4 + k][2];
  __syncwarp();
}

// The instructions of gpu/nvidia/hopper.py. Mail comes at once, and so does what is fetched.
struct Mailbox_ { int missing_bytes; bool is_expected, round; };
inline void meet_block() { launch_->wait(for_block); }
inline void announce_mailboxes() {}
inline void await_mailboxes() { launch_->wait(for_cluster); }
inline void open_mailbox(void* box) { *(Mailbox_*)box = {}; }
inline void settle_(Mailbox_* box, int bytes) {
  box->missing_bytes += bytes;
  if (box->is_expected && !box->missing_bytes) box->is_expected = false, box->round ^= 1;
}
inline void expect_mail(void* box, int bytes) {
  ((Mailbox_*)box)->is_expected = true;
  settle_((Mailbox_*)box, bytes);
}
inline void await_mail(void* box, int round) {
  do launch_->wait(for_mail);  // at least once, so that a warp's lanes go on together
  while (((Mailbox_*)box)->round == (round & 1));
}
template <class V> void send(V* to, V value, void* box, int block) {
  const long away = launch_->cluster_shared + block * SHARED_BYTES_ - launch_->shared;
  *(V*)((char*)to + away) = value;
  settle_((Mailbox_*)((char*)box + away), -(int)sizeof value);
}
template <class V> void fetch(V* to, const V* from) { *to = *from; }
template <class V> void fetch_or_zero(V* to, const V* from, bool exists) {
  *to = exists ? *from : 0;
}
inline void end_fetches() {}
template <int> void await_fetches() {}
inline void tensor_product(double* sums, const double* a, const double* b, const double* right) {
  multiply_16x4x8(*(double(*)[4])sums, a[0], a[1], right[0]);
  multiply_16x4x8(*(double(*)[4])sums, b[0], b[1], right[1]);
}

inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}

template <unsigned long... places> struct Places {
  template <class... P> static void call(void (*kernel)(P...), void** at) {
    kernel(*(P*)at[places]...);
  }
};
template <unsigned long count, unsigned long... places>
struct Count : Count<count - 1, count - 1, places...> {};
template <unsigned long... places> struct Count<0, places...> : Places<places...> {};
template <class... P> void call_(void (*kernel)(P...), void** at) {
  Count<sizeof...(P)>::call(kernel, at);
}
#define ENTRY(kernel) \
  extern "C" void run_thread(Launch* launch, void** at) { launch_ = launch; call_(kernel, at); }
#endif
