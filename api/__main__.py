"""Starts the command line. The process is ours alone here, so it may be tuned as a whole."""

import gc
import os
import sys

# After a product, OpenBLAS's threads spin for 2 ** this many cycles, on cores that ours need.
_BLAS_SPIN = "18"


def main() -> int:
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", _BLAS_SPIN)
    gc.disable()  # imports make no garbage
    from . import cli

    gc.freeze()
    gc.enable()
    try:
        return cli.main()
    finally:
        gc.freeze()  # or Python's exit searches every object once more


if __name__ == "__main__":
    sys.exit(main())
