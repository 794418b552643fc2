"""Feeds damaged input to a parser, which must answer in time, with a result or a clear error.

    python tests/support/fuzz_parsers.py PARSER [--seconds 600] [--first SEED] [--count N]

The time is CPU time, and memory is capped. Each seed that finds a fault is printed with its input.
"""

import argparse
import contextlib
import io
import itertools
import os
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

MEMORY_CAP = 3 * 2**30
SECONDS_OF_A_HANG = 20


class Hang(BaseException):
    pass


def hang(*_):
    raise Hang


def fault_of(parser, data):
    """What is wrong with the parser's answer to the input, or else "accepted" or "refused"."""
    import dmlrt

    signal.setitimer(signal.ITIMER_PROF, SECONDS_OF_A_HANG)
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            parser.feed(data)
    except dmlrt.DMLError as error:
        is_clear = "internal error" not in str(error) and "out of memory" not in error.message
        return "refused" if is_clear else "".join(traceback.format_exception(error, limit=-4))
    except (Exception, Hang) as error:
        return "".join(traceback.format_exception(error, limit=-4))
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return "accepted"


def main():
    from support.parsers import PARSERS, damaged

    arguments = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    arguments.add_argument("parser", choices=PARSERS)
    arguments.add_argument("--seconds", type=float, default=600)
    arguments.add_argument("--first", type=int, default=0)
    arguments.add_argument("--count", type=int)
    options = arguments.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    signal.signal(signal.SIGPROF, hang)
    parser, counts = PARSERS[options.parser](), {"accepted": 0, "refused": 0, "faults": 0}
    end = time.process_time() + options.seconds
    for seed in itertools.islice(itertools.count(options.first), options.count):
        if time.process_time() > end:
            break
        data = damaged(random.Random(seed), parser)
        outcome = fault_of(parser, data)
        if outcome not in counts:
            print(f"seed {seed}: {data[:2000]!r}\n{outcome}", flush=True)
        counts[outcome if outcome in counts else "faults"] += 1
    print(*(f"{count} {name}" for name, count in counts.items()), sep=", ")
    return int(counts["faults"] > 0)


if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        sys.exit(main())
