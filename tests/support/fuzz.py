"""Compares the optimised path with `optimize = false` on the random programs of a range of seeds.

    python tests/support/fuzz.py 0 20000 [--native-every N] [--device gpu|fake-gpu] [--dask]

Prints each program that differs, shrunk, and then in how many programs each rewrite fired.
"""

import argparse
import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

MOST_REPORTS = 5


def main(stack):
    from support.fuzzing.comparison import difference, on_a_cluster, report, way_of
    from support.fuzzing.programs import random_program

    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("stop", type=int, help="the seed after the last")
    parser.add_argument(
        "--native-every", type=int, default=100, metavar="N",
        help="compile every Nth program to native code, which is slow (default 100; 0 for none)",
    )  # fmt: skip
    parser.add_argument("--device", choices=["cpu", "gpu", "fake-gpu"], default="cpu")
    parser.add_argument("--dask", action="store_true", help="partition matrices on a cluster")
    options = parser.parse_args()
    if options.dask:
        from support.clusters import small_cluster

        client = stack.enter_context(small_cluster())
    if options.device == "fake-gpu":
        import dmlrt.gpu.context
        from support.fake_gpu.machine import FakeMachine

        dmlrt.gpu.context.Loader = FakeMachine
    seeds, counts, differing = range(options.first, options.stop), Counter(), []
    start = time.process_time()
    for seed in seeds:
        program = random_program(seed)
        way = way_of(seed, options.native_every, options.device.removeprefix("fake-"))
        way = on_a_cluster(way, seed, client) if options.dask else way
        if difference(program, way, counts):
            differing.append(seed)
            if len(differing) <= MOST_REPORTS:
                print(report(seed, program, way), flush=True)
    for name, count in counts.most_common():
        print(f"{count:>7}  {name}")
    each = (time.process_time() - start) / max(1, len(seeds)) * 1000
    print(f"{len(differing)} of {len(seeds)} programs differ ({each:.0f} ms each)", *differing)
    return 1 if differing else 0


if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"], ExitStack() as stack:
        sys.exit(main(stack))
