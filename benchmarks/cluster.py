"""Ridge regression by conjugate gradient on a local cluster of two single-threaded workers.

    python benchmarks/cluster.py [speed] [bytes] [recovery] [memory]

speed     an iteration beside the same one in `dask.array`, on one cluster and with the same blocks
bytes     what an iteration moves, at two numbers of rows
recovery  the result with and without a worker killed halfway
memory    a 6 GB matrix on two workers of 1.5 GB, which spill about 12 GB to the temporary folder
"""

import argparse
import resource
import statistics
import time

import dask
import dask.array
import distributed
import numpy as np
import psutil

import dmlrt

COLS, REG = 250, 0.01
LINREG_CG = f"""
spread = t(seq(1, {COLS})) / {COLS} * 0.9 + 0.1
X = rand(rows=$rows, cols={COLS}, min=-1, max=1, seed=11) * spread
truth = rand(rows={COLS}, cols=1, min=-1, max=1, seed=12)
y = X %*% truth + rand(rows=$rows, cols=1, min=-0.5, max=0.5, seed=13)
w = matrix(0, rows={COLS}, cols=1)
residual = t(X) %*% y
direction = residual
size = sum(residual ^ 2)
for (i in 1:$iterations) {{
  curved = t(X) %*% (X %*% direction) + {REG} * direction
  step = size / sum(direction * curved)
  w = w + step * direction
  residual = residual - step * curved
  previous = size
  size = sum(residual ^ 2)
  direction = residual + size / previous * direction
  print(i)
}}
rmse = sqrt(sum((y - X %*% w) ^ 2) / $rows)
"""


def in_dml(runtime, rows, iterations, after_each=lambda line: None):
    with dmlrt.Control(on_print=after_each):
        sizes = {"rows": rows, "iterations": iterations}
        return runtime.run(LINREG_CG, outputs=["rmse", "w"], args=sizes)


def in_dask_array(height, rows, iterations, after_each):
    draw = dask.array.random.default_rng(11).uniform
    X = draw(-1, 1, (rows, COLS), chunks=(height, COLS)) * np.linspace(0.1, 1, COLS)
    y = X @ np.random.default_rng(12).uniform(-1, 1, COLS) + draw(-0.5, 0.5, rows, chunks=height)
    X, y = dask.persist(X, y)
    w, residual = np.zeros(COLS), (X.T @ y).compute()
    direction, size = residual, residual @ residual
    for iteration in range(iterations):
        curved = (X.T @ (X @ direction)).compute() + REG * direction
        step = size / (direction @ curved)
        w, residual = w + step * direction, residual - step * curved
        previous, size = size, residual @ residual
        direction = residual + size / previous * direction
        after_each(iteration)
    return np.sqrt(((y - X @ w) ** 2).mean().compute())


def runtime_with(**settings):
    settings = {"partition_above": "16MB", **settings}
    return dmlrt.Runtime(dmlrt.Config.from_dict({"exec": "dask", "threads": 2, "dask": settings}))


def timed(run):
    """The seconds of the whole, and of the median iteration."""
    start, ends = time.perf_counter(), []
    run(lambda _: ends.append(time.perf_counter()))
    return time.perf_counter() - start, statistics.median(np.diff(ends))


def speed(rows=200_000, iterations=20):
    with runtime_with(workers=2) as runtime:
        engine = runtime._engine
        height = engine.distribution._transfers.layout_for(rows, 8 * rows * COLS).heights[0]
        with distributed.Client(engine.cluster.client.scheduler.address):
            ways = {
                "dmlrt": lambda count, note: in_dml(runtime, rows, count, note),
                "dask.array": lambda count, note: in_dask_array(height, rows, count, note),
            }
            for run in ways.values():
                run(1, lambda _: None)  # imports and compiles
            found = {
                name: timed(lambda note, run=run: run(iterations, note))
                for name, run in ways.items()
            }
    for name, (whole, each) in found.items():
        print(f"{name:<11}{iterations} iterations: {whole:.2f} s, {each * 1e3:.0f} ms each")
    ratios = np.divide(*found.values())
    print(f"dmlrt takes {ratios[0]:.2f} times as long in all, and {ratios[1]:.2f} for an iteration")


def bytes_moved():
    with runtime_with(workers=2) as runtime:
        for rows in (50_000, 400_000):
            seen, traffic = [], runtime._engine.cluster.traffic
            in_dml(runtime, rows, 6, lambda _, seen=seen, traffic=traffic: seen.append(traffic()))
            each = {what: (seen[-1][what] - seen[0][what]) / 5 for what in seen[-1]}
            print(
                f"{rows} rows, each iteration: {each['tasks']:.0f} tasks, {each['sent']:.0f} B to "
                f"the workers, {each['fetched']:.0f} B from them, {each['between']:.0f} B between"
            )


def recovery(rows=200_000):
    def kill_a_worker(line):
        if line == "5":
            started = psutil.Process().children(recursive=True)
            next(each for each in started if "spawn_main" in " ".join(each.cmdline())).kill()

    with runtime_with(workers=2) as runtime:
        whole, wounded = in_dml(runtime, rows, 10), in_dml(runtime, rows, 10, kill_a_worker)
    print(f"rmse {whole['rmse']!r}, and with a worker killed {wounded['rmse']!r}")
    print(f"the weights differ by {np.abs(whole['w'] - wounded['w']).max()}")


def memory(rows=3_000_000):
    with runtime_with(workers=2, memory_limit="1.5GB", partition_above="500MB") as runtime:
        found, workers = {}, set(runtime._engine.cluster.client.nthreads())
        whole, each = timed(lambda note: found.update(in_dml(runtime, rows, 5, note)))
        lost = len(workers - set(runtime._engine.cluster.client.nthreads()))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"{8 * rows * COLS / 1e9:.0f} GB, 5 iterations: {whole:.0f} s, {each:.1f} s each")
    print(f"rmse {found['rmse']!r}; {lost} workers lost; the driver peaked at {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    parts = {"memory": memory, "speed": speed, "bytes": bytes_moved, "recovery": recovery}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help="which to run; by default all")
    chosen = parser.parse_args().parts or parts
    if unknown := set(chosen) - parts.keys():
        parser.error(f"there is no part {', '.join(unknown)}")
    for name in filter(chosen.__contains__, parts):
        parts[name]()
