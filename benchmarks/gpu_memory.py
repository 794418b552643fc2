"""What each free policy and each eviction policy costs, in plain DML on a GPU.

    python benchmarks/gpu_memory.py

Times are medians of three runs after a first one. It exits with status 1 if a run under a memory
limit passes the limit, or gives another result than the run without one.
"""

import statistics
import sys
import time

import dmlrt

MIB = 2**20
CHAIN = """
X = matrix(0.5, rows=$rows, cols=512)
for (i in 1:$rounds) X = tanh(X * X) + 0.25
result = sum(X)
"""
FREE_SETTINGS = {
    "lazy": {},
    "lazy, no graphs": {"graphs": False},
    "eager": {"free": "eager"},
    "eager_above 16MiB": {"eager_above": "16MiB"},
}
# 48 matrices of 8 MiB under a limit of 128 MiB, read in turn or with four favourites.
VISITS = """
parts = list()
for (i in 1:48) parts = append(parts, rand(rows=2048, cols=512, seed=i))
result = 0
for (i in 1:144) {
  chosen = ifelse($skewed & i %% 8 != 0, i %% 4 + 1, (i %/% ifelse($skewed, 8, 1)) %% 48 + 1)
  result = result + sum(as.matrix(parts[chosen]) * i)
}
"""
LIMIT = 128 * MIB


def measure(script, args, **gpu):
    """The seconds of a run, its result, the evictions in it, and the peak of all runs."""
    config = dmlrt.Config.from_dict({"device": "gpu", "gpu": {"force": True, **gpu}})
    with dmlrt.Runtime(config) as runtime:
        run = runtime.prepare(script, outputs=["result"], args=args)
        result, seconds = run()["result"], []
        evictions = runtime.memory().evictions
        for _ in range(3):
            start = time.perf_counter()
            run()
            seconds.append(time.perf_counter() - start)
        return statistics.median(seconds), result, evictions, runtime.memory().peak


def compare_free_policies():
    print("| matrix |", " | ".join(f"{name}, µs a round" for name in FREE_SETTINGS), "|")
    for title, rows, rounds in ("4 KiB", 1, 1000), ("4 MiB", 1024, 1000), ("256 MiB", 65536, 100):
        cells = []
        for settings in FREE_SETTINGS.values():
            seconds = measure(CHAIN, {"rows": rows, "rounds": rounds}, **settings)[0]
            cells.append(f"{seconds / rounds * 1e6:.1f}")
        print(f"| {title} | {' | '.join(cells)} |")


def compare_eviction_policies():
    print("| reads | policy | evictions | seconds | peak, MiB |")
    sound = True
    for title, skewed in ("in turn", False), ("favourites", True):
        seconds, expected, _, peak = measure(VISITS, {"skewed": skewed})
        print(f"| {title} | no limit | 0 | {seconds:.3f} | {peak // MIB} |")
        for policy in "lru", "mru", "lfu", "min_evict":
            limited = measure(VISITS, {"skewed": skewed}, memory_limit=LIMIT, eviction=policy)
            seconds, result, evictions, peak = limited
            print(f"| {title} | {policy} | {evictions} | {seconds:.3f} | {peak // MIB} |")
            sound &= result == expected and peak <= LIMIT
    return sound


if __name__ == "__main__":
    compare_free_policies()
    sys.exit(0 if compare_eviction_policies() else 1)
