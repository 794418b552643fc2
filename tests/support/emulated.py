"""The command line on the fake GPU: `python tests/support/emulated.py -gpu force script.dml`."""

import sys
from pathlib import Path

import dmlrt.gpu.context
import dmlrt.runtime.replay.watching
from dmlrt.cli import main

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])
    from support.fake_gpu.machine import FakeMachine

    dmlrt.gpu.context.Loader = FakeMachine
    dmlrt.runtime.replay.watching.BUSY_SECONDS = float("inf")  # the fake is slow
    sys.exit(main())
