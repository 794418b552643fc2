"""What `--trace` writes: lines and instructions in the JSON trace format, which Perfetto opens."""

from __future__ import annotations

import json
import os
import sys
import threading
import time
from collections.abc import Mapping

from ..lang.errors import DMLError, error_at

# About 150 MB, which a browser still opens.
_MOST_EVENTS = 10**6
_OPENING = '[{"name": "process_name", "ph": "M", "pid": 1, "args": {"name": "dmlrt"}}'


class TraceFile:
    """Events are written as they come, so a run that fails leaves those up to its failure."""

    def __init__(self, path: str) -> None:
        if os.path.isfile(path) and not _may_be_replaced(path):
            raise error_at(None, f"{path} is no trace, so it is not replaced", "name another file")
        try:
            self._file = open(path, "w", encoding="utf-8")  # noqa: SIM115
        except OSError as error:
            raise DMLError(f"cannot write the trace {path}: {error.strerror}") from None
        self._start, self._count = time.perf_counter(), 0
        self._threads: dict[int, int] = {}
        self._file.write(_OPENING)

    def add(self, name: str, category: str, start: float, end: float, detail: str) -> None:
        """One thread at a time may call this."""
        self._count += 1
        if self._count > _MOST_EVENTS or self._file.closed:
            return
        first, last = (round((each - self._start) * 1e9) for each in (start, end))
        event = {"name": name, "cat": category, "ph": "X", "pid": 1, "tid": self._thread()}
        times = {"ts": first / 1e3, "dur": (last - first) / 1e3}
        self._write(event | times | {"args": {"line": detail}})

    def _thread(self) -> int:
        """The number of the present thread, which is named in the trace at its first event."""
        identity = threading.get_ident()
        if identity not in self._threads:
            number = self._threads[identity] = len(self._threads) + 1
            named = {"name": threading.current_thread().name}
            self._write({"name": "thread_name", "ph": "M", "pid": 1, "tid": number, "args": named})
        return self._threads[identity]

    def _write(self, event: Mapping[str, object]) -> None:
        self._file.write(f",\n{json.dumps(event)}")

    def close(self) -> None:
        with self._file:
            self._file.write("\n]\n")
        if self._count > _MOST_EVENTS:
            print(f"note: the trace has only the first {_MOST_EVENTS:,} events", file=sys.stderr)


def _may_be_replaced(path: str) -> bool:
    """`dmlrt --trace script.dml` must not cost anyone their script."""
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read(len(_OPENING)) in ("", _OPENING)
