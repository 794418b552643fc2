"""Clusters, large shared memory and other features of recent cards: limits and instructions."""

from __future__ import annotations

import ctypes
import struct
from ctypes import c_int

from ..errors import LibraryError
from .driver import Driver
from .library import Prototype

_SET_ATTRIBUTE = Prototype("cuFuncSetAttribute", "ptr int int")
_ACTIVE_CLUSTERS = Prototype("cuOccupancyMaxActiveClusters", "int* ptr ptr")

CAPABILITY = (9, 0)
_DYNAMIC_SHARED_BYTES, _LARGE_CLUSTERS = 8, 14
_CLUSTER_SIZE = 4
_PORTABLE_BLOCKS = 8
# An invalid value, no support, and an invalid cluster size.
_REFUSALS = (1, 801, 912)

# Note [Mail]. A block sends a value into another's shared memory, and the same instruction counts
# its bytes on a barrier there. The receiver waits until all that it expects has come. Unlike the
# cluster's own barrier, this needs no fence, which would wait for every store to global memory.
HOPPER_SOURCE = r"""
typedef unsigned long long Mailbox;
#ifdef __CUDACC_RTC__
__device__ inline unsigned local(const void* shared) { return __cvta_generic_to_shared(shared); }
__device__ inline unsigned remote(const void* shared, int block) {
  unsigned address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(local(shared)), "r"(block));
  return address;
}
// Unlike __syncthreads, it may be reached from different branches.
__device__ inline void meet_block() { asm volatile("barrier.sync 0;" ::: "memory"); }
// A block announces that its mailboxes are open, and later waits until all blocks have.
__device__ inline void announce_mailboxes() {
  __syncwarp();
  asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed.aligned;"
               ::: "memory");
}
__device__ inline void await_mailboxes() {
  __syncwarp();
  asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
}
__device__ inline void open_mailbox(Mailbox* box) {
  asm volatile("mbarrier.init.shared.b64 [%0], 1;" :: "r"(local(box)) : "memory");
}
// A delivery is complete once one thread has called this, and the bytes have come.
__device__ inline void expect_mail(Mailbox* box, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
               :: "r"(local(box)), "r"(bytes) : "memory");
}
// `round` counts the deliveries to this box from 0.
__device__ inline void await_mail(Mailbox* box, int round) {
  asm volatile("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared.b64 p, [%0], %1;"
               "@!p bra AGAIN; }" :: "r"(local(box)), "r"(round & 1) : "memory");
}
__device__ inline void send(float* to, float value, Mailbox* box, int block) {
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %1, [%2];"
               :: "r"(remote(to, block)), "f"(value), "r"(remote(box, block)) : "memory");
}
__device__ inline void send(double* to, double value, Mailbox* box, int block) {
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.f64 [%0], %1, [%2];"
               :: "r"(remote(to, block)), "d"(value), "r"(remote(box, block)) : "memory");
}

// Copies from global to shared memory in the background, in batches.
__device__ inline void fetch(T* to, const T* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2;"
               :: "r"(local(to)), "l"(from), "n"(sizeof(T)) : "memory");
}
__device__ inline void fetch_or_zero(T* to, const T* from, bool exists) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
               :: "r"(local(to)), "l"(from), "n"(sizeof(T)), "r"(exists ? (int)sizeof(T) : 0)
               : "memory");
}
__device__ inline void end_fetches() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int LEFT> __device__ inline void await_fetches() {
  asm volatile("cp.async.wait_group %0;" :: "n"(LEFT) : "memory");
}

// A warp adds a 16 x 8 by 8 x 8 product to `sums`. With g = lane / 4 and t = lane % 4, a lane has
// rows g and g + 8 of the left factor and of the sums, columns 2t and 2t + 1 of the sums, and
// column g of the right factor. `first` and `second` are its two places along the inner side.
__device__ inline void tensor_product(double* sums, const double* first, const double* second,
                                      const double* right) {
  asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
      : "d"(first[0]), "d"(first[1]), "d"(second[0]), "d"(second[1]), "d"(right[0]), "d"(right[1]));
}
#endif
"""


def allow(driver: Driver, function: int, shared_bytes: int, blocks: int = 1) -> None:
    """Let a kernel have more shared memory, and more blocks in a cluster, than every card has."""
    driver.call(_SET_ATTRIBUTE, function, _DYNAMIC_SHARED_BYTES, shared_bytes)
    if blocks > _PORTABLE_BLOCKS:
        driver.call(_SET_ATTRIBUTE, function, _LARGE_CLUSTERS, 1)


def clusters_at_once(driver: Driver, function: int, blocks: int) -> int:
    """How many clusters run side by side if each block fills a processor. 0 if not even one."""
    if driver.capability < CAPABILITY:
        return 0
    shared_bytes, count = driver.most_shared_bytes, c_int()
    # A CUlaunchAttribute, and the CUlaunchConfig that points to it.
    size = ctypes.create_string_buffer(struct.pack("I4x3I52x", _CLUSTER_SIZE, blocks, 1, 1))
    shape = blocks, 1, 1, 32, 1, 1, shared_bytes
    config = struct.pack("7IPPI4x", *shape, driver.stream, ctypes.addressof(size), 1)
    try:
        allow(driver, function, shared_bytes, blocks)
        driver.call(_ACTIVE_CLUSTERS, count, function, ctypes.create_string_buffer(config))
    except LibraryError as refusal:
        if refusal.status not in _REFUSALS:
            raise
    return count.value
