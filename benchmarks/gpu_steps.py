"""Training steps on a GPU: plain DML beside PyTorch, eager, captured by hand and compiled.

    python benchmarks/gpu_steps.py [MODEL ...] [--precisions P ...] [--peers PEER ...] [--set K=V]

A step takes a new batch forward and backward, and updates with Adam (PyTorch's fused one). Both
sides start from the same weights and data, and must reach the same mean loss over the first lap.
A figure is the median over the later laps. Kernels are compiled in processes side by side; then
each run has the card to itself. It exits with status 1 if a run fails or the losses differ.
"""

import argparse
import functools
import gc
import math
import multiprocessing
import os
import shutil
import statistics
import sys
import tempfile
import tomllib
import traceback
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path

from steps.models import MODELS, Timing, inputs_of

LOSS_TOLERANCES = {"double": 1e-10, "single": 1e-4, "tf32": 3e-4, "bf16": 1e-3}
FULL_PRECISIONS = ("double", "single")
PEERS = ("eager", "captured", "compiled")
given_to = functools.lru_cache(maxsize=1)(lambda name: inputs_of(MODELS[name]))
prepared = []


def in_dml(name, precision, settings, most_steps=None):
    from steps.in_dml import train

    model = MODELS[name]
    model = model._replace(steps=min(model.steps, most_steps or model.steps))
    return train(model, given_to(name), precision, settings)


def prepare_in_torch(name, precision, peer):
    from steps.in_torch import Training

    if not prepared:
        prepared.append(Training(MODELS[name], given_to(name), precision, peer))


def in_torch(*case):
    prepare_in_torch(*case)
    timing = prepared.pop().timed()
    gc.collect()
    sys.modules["torch"].cuda.empty_cache()
    return timing


def start_torch():
    import torch

    torch.zeros(1, device="cuda")
    return f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"


def or_failure(run, *arguments):
    """One run that fails does not hide the others."""
    try:
        return run(*arguments)
    except Exception:
        traceback.print_exc()
        return Timing(math.nan, math.nan, math.nan)


def in_process(process, *call):
    return process.submit(*call).result()


def shut_down(pools):
    with ThreadPoolExecutor(len(pools) or 1) as threads:  # each takes seconds to end
        threads.map(ProcessPoolExecutor.shutdown, pools)


@contextmanager
def measured(cases, peers, settings):
    """Gives each case with its timings by side, as they are taken."""
    with ExitStack() as stack:
        pools = []

        def processes(count):
            pools.append(ProcessPoolExecutor(count, multiprocessing.get_context("spawn")))
            return pools[-1]

        def timings_of(case):
            or_failure(in_dml, *case, settings, 1)  # chooses algorithms, which takes memory
            timings = {"dmlrt": or_failure(in_dml, *case, settings)}
            for peer in peers:
                if process := compilers.get(case) if peer == "compiled" else torch:
                    timings[peer] = or_failure(in_process, process, in_torch, *case, peer)
            return timings

        # Choices that are timed on a busy card must not be remembered, so the cache is our own.
        cache = os.environ["XDG_CACHE_HOME"] = stack.enter_context(tempfile.TemporaryDirectory())
        stack.callback(shut_down, pools)
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # the processes use all cores already
        torch, title = processes(1), None
        compilers = {
            c: processes(1) for c in cases if "compiled" in peers and c[1] in FULL_PRECISIONS
        }
        jobs = [each.submit(prepare_in_torch, *c, "compiled") for c, each in compilers.items()]
        if peers:
            title = torch.submit(start_torch)
        ours = processes(min(len(cases), os.cpu_count() or 1))
        jobs += [ours.submit(in_dml, *case, settings, 20) for case in cases]
        wait(jobs)  # what has failed will fail again, in its turn
        ours.shutdown()
        shutil.rmtree(Path(cache, "dmlrt", "timings"), ignore_errors=True)
        print(title.result() if title else "no peers", flush=True)
        yield ((case, timings_of(case)) for case in cases)


def report(results):
    passed, gains = True, {peer: [] for peer in PEERS}
    for number, ((name, precision), timings) in enumerate(results):
        if number == 0:
            print("ms a step, with dmlrt's speed-up; peak MiB of dmlrt and of eager PyTorch")
            print(f"{'':20}{'dmlrt':>7}{''.join(f'{p:>16}' for p in PEERS)}  loss gap   peak MiB")
        ours = timings["dmlrt"]
        line = f"{name:12} {precision:6} {1e3 * ours.seconds_a_step:7.3f}"
        for peer in PEERS:
            seconds = timings[peer].seconds_a_step if peer in timings else math.nan
            line += f"{1e3 * seconds:8.3f} {seconds / ours.seconds_a_step:6.2f}x"
            if peer in timings and precision in FULL_PRECISIONS:
                gains[peer].append(seconds / ours.seconds_a_step)
        passed &= all(timing.seconds_a_step > 0 for timing in timings.values())
        gap = math.nan
        if "captured" in timings:
            gap = abs(ours.first_loss / timings["captured"].first_loss - 1)
            passed &= gap < LOSS_TOLERANCES[precision]
        theirs = timings["eager"].peak_bytes if "eager" in timings else math.nan
        line += f"{gap:10.0e} {ours.peak_bytes / 2**20:5.0f} {theirs / 2**20:5.0f}"
        print(line.replace("nanx", "    ").replace("nan", "   "), flush=True)
    for peer, each in gains.items():
        if each and not math.isnan(sum(each)):
            mean = statistics.geometric_mean(each)
            print(f"double and single against {peer}: {mean:.2f}x on geometric average, ", end="")
            print(f"{min(each):.2f}x at least", flush=True)
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(MODELS)}")
    precisions = list(LOSS_TOLERANCES)
    parser.add_argument("--precisions", nargs="+", choices=precisions, default=precisions)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--set", action="append", default=[], help="a setting of dmlrt, in TOML")
    options = parser.parse_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"there is no model {', '.join(sorted(unknown))}")
    cases = list(product(options.models or MODELS, options.precisions))
    settings = tomllib.loads("\n".join(options.set))
    with measured(cases, options.peers, settings) as results:
        return 0 if report(results) else 1


if __name__ == "__main__":
    sys.exit(main())
