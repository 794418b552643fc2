"""Whether memory stays flat in a server, and its results right.

    python benchmarks/embedding_load.py [--device gpu] [--calls 100000] [--runtimes 1000]

Eight threads share the calls of one prepared script, and then runtimes are opened, used and closed.
Each is done in ten equal parts, and memory is read after each; the first is the warm-up.
"""

import argparse
import gc
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import dmlrt

THREADS, PARTS = 8, 10
SCRIPT = """
H = max(X %*% W + k, 0)
H[1, 1] = k
print("call " + k)
s = sum(H / (1 + rowSums(H)))
"""
X, W = map(np.random.default_rng(0).normal, (0, 0), (1, 1), [(4, 30), (30, 8)])


def call(script, k):
    lines = []
    with dmlrt.Control(time_limit=600, on_print=lines.append):
        given = script(X=X, W=W, k=k)["s"]
    H = np.maximum(X @ W + k, 0)
    H[0, 0] = k
    wanted = (H / (1 + H.sum(axis=1, keepdims=True))).sum()
    assert abs(given - wanted) < 1e-12 and lines == [f"call {k}"], (k, given, wanted, lines)


def prepared(runtime):
    return runtime.prepare(SCRIPT, ["X", "W", "k"], ["s"])


def watch(title, part, on_gpu):
    if on_gpu:
        import cupy
    started, host, device = time.perf_counter(), [], []
    for _ in range(PARTS):
        part()
        gc.collect()
        if on_gpu:
            free, total = cupy.cuda.runtime.memGetInfo()
            device.append((total - free) / 2**20)
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        host.append(pages * resource.getpagesize() / 2**20)
    print(f"{title}, in {time.perf_counter() - started:.1f} s")
    for place, figures in (("host", host), ("device", device))[: 1 + on_gpu]:
        print(f"  {place} MiB:", *(f"{each:.1f}" for each in figures), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--runtimes", type=int, default=1000)
    options = parser.parse_args()
    on_gpu = options.device == "gpu"
    config = dmlrt.Config.from_dict({"device": options.device, "gpu.force": on_gpu})

    with dmlrt.Runtime(config) as runtime, ThreadPoolExecutor(THREADS) as pool:
        script = partial(call, prepared(runtime))

        def serve(thread):
            for k in range(thread, options.calls // PARTS, THREADS):
                script(k)

        title = f"{options.calls:,} calls on {THREADS} threads"
        watch(title, lambda: list(pool.map(serve, range(THREADS))), on_gpu)

    def open_and_close():
        for k in range(options.runtimes // PARTS):
            with dmlrt.Runtime(config) as runtime:
                call(prepared(runtime), k)

    watch(f"{options.runtimes:,} runtimes opened and closed", open_and_close, on_gpu)


if __name__ == "__main__":
    main()
