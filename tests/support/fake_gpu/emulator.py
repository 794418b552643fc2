"""Our CUDA kernels, compiled for the host and run there."""

import ctypes
import functools
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

HERE = Path(__file__).parent
HEADER = HERE / "cuda_on_host.h"
BUILT = Path(tempfile.gettempdir(), f"dmlrt-host-kernels-{os.getuid()}")
FLAGS = ["-std=c++17", "-O1", "-shared", "-fPIC", "-ffp-contract=off", "-fno-gnu-unique", "-w"]


@functools.cache
def build(source):
    compiler = shutil.which("g++")
    if compiler is None:
        pytest.skip("running kernels on the host needs g++")
    built = BUILT / hashlib.sha256(f"{FLAGS}{HEADER.read_text()}{source}".encode()).hexdigest()
    BUILT.mkdir(mode=0o700, exist_ok=True)
    assert BUILT.stat().st_uid == os.getuid(), f"{BUILT} is someone else's"
    if not built.exists():
        draft = built.with_suffix(f".{os.getpid()}")
        command = [compiler, *FLAGS, f"-I{HERE}", "-xc++", "-", "-o", draft]
        done = subprocess.run(command, input=source, text=True, capture_output=True)
        assert done.returncode == 0, done.stderr
        draft.replace(built)
    # PyDLL keeps the interpreter's lock, which guards the scheduler's globals.
    return ctypes.PyDLL(str(built))


class HostKernel:
    def __init__(self, source, name):
        self.name = name
        self._source = f'#include "{HEADER.name}"\n{source}\nENTRY({name})'
        self._has_barriers = any(word in source for word in ("__sync", "__shfl"))
        size = re.search(r"__cluster_dims__\((\w+)", source)
        self._cluster = int(re.search(rf"#define {size[1]} (\d+)", source)[1]) if size else 1

    def run(self, config, parameters):
        """`config` starts with the sizes of the grid and of a block."""
        scheduler = build((HERE / "scheduler.cpp").read_text())
        scheduler.run_grid.restype = ctypes.c_bool
        entry = build(self._source).run_thread
        ended = scheduler.run_grid(entry, config, parameters, self._has_barriers, self._cluster)
        assert ended, f"the threads of {self.name} wait for each other for ever"
