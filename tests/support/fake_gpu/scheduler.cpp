// Runs a grid on one host thread. Where a kernel has barriers, each CUDA thread is a fiber, and
// the blocks of a cluster take turns.
#undef _FORTIFY_SOURCE  // which refuses a jump to another stack
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>
#define SCHEDULER
#include "cuda_on_host.h"

namespace {
struct Fiber {
  jmp_buf resumes;
  Wait waits;
  bool done;
  char stack[64 * 1024];
};
const int MOST_BLOCKS = 16;
Launch launch;
alignas(16) char shared[MOST_BLOCKS][SHARED_BYTES_];
std::vector<std::unique_ptr<Fiber>> fibers;
Fiber* running;
jmp_buf home;
void (*run_thread)(Launch*, void**);
void** parameters;
unsigned threads;
bool progressed;

// `swapcontext` would make a system call at each turn.
__attribute__((noinline)) void turn(jmp_buf from, jmp_buf to) {
  if (!_setjmp(from)) _longjmp(to, 1);
}

void wait(Wait what) {
  running->waits = what;
  turn(running->resumes, home);
}

// A fiber serves one thread of one block after another.
void live() {
  for (;; running->done = true) {
    turn(running->resumes, home);
    run_thread(&launch, parameters);
  }
}

void add_fiber() {
  running = fibers.emplace_back(new Fiber).get();
  ucontext_t start;
  getcontext(&start);
  start.uc_stack = {running->stack, 0, sizeof running->stack};
  makecontext(&start, live, 0);
  if (!_setjmp(home)) setcontext(&start);
}

dim3 place(unsigned number, dim3 size) {
  return {number % size.x, number / size.x % size.y, number / size.x / size.y};
}

// The lanes take turns from one shuffle to the next, until all wait for others or are done.
void run_warp(unsigned block_start, unsigned first, unsigned end) {
  for (bool moved = true; moved;) {
    moved = false;
    for (unsigned thread = first; thread < end; thread++) {
      running = fibers[block_start + thread].get();
      if (running->done || running->waits != for_warp) continue;
      launch.thread_index = place(thread, launch.block);
      turn(home, running->resumes);
      moved = true;
      progressed |= running->done || running->waits != for_mail;
    }
  }
}

// Lets those of these fibers go on that wait for `what`; at a barrier, only if all have come.
void release(unsigned first, unsigned end, Wait what) {
  for (unsigned i = first; i < end && what != for_mail; i++)
    if (!fibers[i]->done && fibers[i]->waits != what) return;
  for (unsigned i = first; i < end; i++)
    if (fibers[i]->waits == what) fibers[i]->waits = for_warp;
}

// False if the blocks wait for each other for ever.
bool run_cluster(unsigned first_block, unsigned blocks) {
  while (fibers.size() < blocks * threads) add_fiber();
  const auto end = fibers.begin() + blocks * threads;
  std::for_each(fibers.begin(), end, [](auto& each) { each->waits = for_warp, each->done = false; });
  for (int idle_rounds = 0; idle_rounds < 4; idle_rounds = progressed ? 0 : idle_rounds + 1) {
    progressed = false;
    for (unsigned block = 0; block < blocks; block++) {
      launch.block_index = place(first_block + block, launch.grid);
      launch.shared = shared[block];
      release(block * threads, (block + 1) * threads, for_mail);
      for (unsigned first = 0; first < threads; first += 32)
        run_warp(block * threads, first, std::min(first + 32, threads));
      release(block * threads, (block + 1) * threads, for_block);
    }
    release(0, blocks * threads, for_cluster);
    if (std::all_of(fibers.begin(), end, [](auto& fiber) { return fiber->done; })) return true;
  }
  fibers.clear();
  return false;
}
}  // namespace

// `sizes` has the grid, the block and then the bytes of dynamic shared memory.
extern "C" bool run_grid(void (*entry)(Launch*, void**), dim3* sizes, void** at, int has_barriers,
                         int cluster) {
  launch.grid = sizes[0], launch.block = sizes[1], launch.wait = wait;
  launch.shared = launch.cluster_shared = shared[0];
  run_thread = entry, parameters = at;
  threads = sizes[1].x * sizes[1].y * sizes[1].z;
  for (unsigned block = 0; block < sizes[0].x * sizes[0].y * sizes[0].z; block += cluster) {
    launch.block_index = place(block, launch.grid);
    for (int each = 0; each < cluster; each++) memset(shared[each], 0xFF, sizes[2].x);  // NaN
    if (has_barriers && !run_cluster(block, cluster)) return false;
    for (unsigned thread = 0; thread < threads && !has_barriers; thread++) {
      launch.thread_index = place(thread, launch.block);
      run_thread(&launch, parameters);
    }
  }
  return true;
}
