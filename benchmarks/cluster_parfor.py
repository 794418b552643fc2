"""What a cluster's workers gain on a `parfor`, and what they cost.

    python benchmarks/cluster_parfor.py [--numbers N] [--repeats N]

Each worker is a process with one thread. Each figure is the best of the repeats, after a short run
that lets the workers compile. Starting the cluster is not counted.
"""

import argparse
import time

import numpy as np

import dmlrt

# The longest Collatz chain that starts in each of 32 classes of numbers.
SCALAR = """
R = matrix(0, rows=32, cols=1)
parfor (i in 1:32) {
  longest = 0
  for (start in seq(i, numbers, 32)) {
    n = start
    steps = 0
    while (n > 1) {
      if (n %% 2 == 0) n = n %/% 2 else n = 3 * n + 1
      steps = steps + 1
    }
    longest = max(longest, steps)
  }
  R[i, 1] = longest
}
"""
TRIVIAL = """
R = matrix(0, rows=32, cols=1)
for (again in 1:numbers) parfor (i in 1:32) R[i, 1] = i + again
"""
LOOPS = 1000


def best(script, numbers, repeats):
    script(numbers=numbers // 10 + 1)
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = script(numbers=numbers)["R"]
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--numbers", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    setups = {
        "no cluster, 2 threads": {"threads": 2},
        "1 worker": {"exec": "dask", "dask.workers": 1, "threads": 1},
        "2 workers": {"exec": "dask", "dask.workers": 2, "threads": 2},
    }
    times, results = {}, []
    for name, settings in setups.items():
        with dmlrt.Runtime(dmlrt.Config.from_dict(settings)) as runtime:
            scalar, trivial = (runtime.prepare(s, ["numbers"], ["R"]) for s in (SCALAR, TRIVIAL))
            times[name], result = best(scalar, options.numbers, options.repeats)
            once, _ = best(trivial, 1, 5)
            often, _ = best(trivial, LOOPS, 1)
        results.append(result)
        print(
            f"{name}: scalar iterations {times[name]:.2f} s; a trivial parfor {once * 1e3:.1f} ms "
            f"once, and {often / LOOPS * 1e3:.2f} ms each for {LOOPS} in a loop",
            flush=True,
        )
    assert all(np.array_equal(result, results[0]) for result in results)
    print(f"2 workers are {times['1 worker'] / times['2 workers']:.2f} times as fast as 1")


if __name__ == "__main__":
    main()
