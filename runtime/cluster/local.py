"""A cluster on this machine, in a process of its own that cannot outlive the driver.

Dask starts workers by importing the main module again, which a plain script does not survive, so
this module is the main one. It serves until its input closes, as that does however the driver ends.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...lang.errors import Fault

_LOOPBACK = "127.0.0.1"
_SECONDS_TO_CLOSE = 20
_DASK_CONFIG = {
    "distributed.admin.low-level-log-length": 10,  # these logs hold whole messages
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
}


class LocalCluster:
    def __init__(self, workers: int, threads: int, memory_limit: int | None) -> None:
        #: Holds what the workers spill, and goes with the cluster.
        self.folder = tempfile.mkdtemp(prefix="dmlrt-cluster-")
        self._owner = os.getpid()
        log = Path(self.folder, "log")
        words = map(str, (self.folder, workers, threads, memory_limit or "auto"))
        with log.open("wb") as errors:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *words],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,  # Ctrl-C is for the driver, which then closes this
            )
        try:
            assert self._process.stdout is not None
            with self._process.stdout as output:
                self.address = output.readline().decode().strip()
            if not self.address:
                last_words = log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise Fault(f"the local Dask cluster did not start: {last_words}")
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        assert self._process.stdin is not None
        if os.getpid() != self._owner:
            return
        with suppress(OSError), self._process.stdin as pipe:
            pipe.write(b"\n")  # a fork of the driver may hold the pipe open
        try:
            self._process.wait(_SECONDS_TO_CLOSE)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)


def _serve(folder: str, workers: str, threads: str, memory_limit: str) -> None:
    threading.Thread(target=_end_with_input, args=[folder], daemon=True).start()
    announcements = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    import dask
    import distributed

    dask.config.set({**_DASK_CONFIG, "temporary-directory": folder})
    cluster = distributed.LocalCluster(  # type: ignore[no-untyped-call]
        n_workers=int(workers),
        threads_per_worker=int(threads),
        memory_limit=memory_limit,
        host=_LOOPBACK,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"},
    )
    print(cluster.scheduler_address, file=announcements, flush=True)
    threading.Event().wait()


def _end_with_input(folder: str) -> None:
    """Nothing on the workers is worth saving, and a polite end would wait for their tasks."""
    import psutil

    try:
        os.read(sys.stdin.fileno(), 1)
        # A killed worker is started again, so look until none is left.
        while running := list(filter(_is_alive, psutil.Process().children(recursive=True))):
            for process in running:
                with suppress(psutil.Error):
                    process.kill()
        shutil.rmtree(folder, ignore_errors=True)
    finally:
        os._exit(0)


def _is_alive(process: Any) -> bool:
    import psutil

    with suppress(psutil.Error):
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    return False


if __name__ == "__main__":
    _serve(*sys.argv[1:])
