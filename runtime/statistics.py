"""What `-stats` counts and prints: time by instruction, and time and memory by line."""

from __future__ import annotations

import sys
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..gpu.sizes import bytes_text
from ..lang.errors import Source, Span
from .host_kernels import Instruction

if TYPE_CHECKING:
    from ..gpu.context import GPUContext
    from .cluster.connection import Cluster
    from .trace_file import TraceFile

_WIDEST_TEXT = 48


@dataclass(eq=False)
class Line:
    place: str
    text: str
    seconds: float = 0
    #: The bytes of all the matrices that it made, and of the largest.
    made: int = 0
    largest: int = 0


class _Position(threading.local):
    line: Line | None = None
    since = 0.0


class Statistics:
    def __init__(self, gpu: GPUContext | None, cluster: Cluster | None) -> None:
        self._gpu, self._cluster = gpu, cluster
        self._calls: Counter[tuple[str, str]] = Counter()
        self._seconds: dict[tuple[str, str], float] = defaultdict(float)
        self._lines: dict[tuple[Source, int], Line] = {}
        self._position = _Position()
        self._lock = threading.Lock()
        self.trace: TraceFile | None = None

    def line_of(self, span: Span) -> Line:
        source, number = span.source, span.line
        if (source, number) not in self._lines:
            text = "".join(each if each.isprintable() else " " for each in source.line_text(number))
            self._lines[source, number] = Line(f"{source.name}:{number}", text.strip())
        return self._lines[source, number]

    def move_to(self, line: Line | None) -> None:
        """From now on, this thread's time and matrices count for the line."""
        position, now = self._position, time.perf_counter()
        if line is position.line:
            return
        if (left := position.line) is not None:
            with self._lock:
                left.seconds += now - position.since
                if self.trace is not None:
                    self.trace.add(left.place, "line", position.since, now, left.text[:200])
        position.line, position.since = line, now

    def on_line(self, span: Span, instruction: Instruction) -> Instruction:
        line = self.line_of(span)

        def run(session: Any, *arguments: Any) -> Any:
            self.move_to(line)
            return instruction(session, *arguments)

        return run

    def timed(self, name: str, instruction: Instruction) -> Instruction:
        def run(session: Any, *arguments: Any) -> Any:
            session.last_device = "cpu"
            start, line = time.perf_counter(), self._position.line
            result = instruction(session, *arguments)
            if result is NotImplemented:
                return result
            if self._gpu is not None and session.last_device == "gpu":
                self._gpu.synchronize()  # or its time would go to whatever waits for it
            end = time.perf_counter()
            made = result if type(result) in (tuple, list) else [result]
            sizes = [_new_bytes(each, arguments) for each in made]
            with self._lock:
                self._calls[name, session.last_device] += 1
                self._seconds[name, session.last_device] += end - start
                if line is not None:
                    line.made, line.largest = line.made + sum(sizes), max([line.largest, *sizes])
                if self.trace is not None and line is self._position.line:
                    self.trace.add(
                        name, session.last_device, start, end, line.place if line else ""
                    )
            return result

        return run

    def report(self, heaviest: int, compiling: float, running: float) -> str:
        by_device: Counter[str] = Counter()
        for (_, device), calls in self._calls.items():
            by_device[device] += calls
        counts = ", ".join(
            f"{calls} on the {device if device == 'cluster' else device.upper()}"
            for device, calls in by_device.items()
        )
        lines = [
            "Statistics",
            f"  compile time: {compiling:.3f} s",
            f"  run time: {running:.3f} s",
            f"  instructions: {counts or 'none'}",
            *_peak_host_memory(),
            *(f"  {line}" for line in (self._gpu.statistics_lines() if self._gpu else ())),
            *(f"  {line}" for line in (self._cluster.statistics_lines() if self._cluster else ())),
            "Heaviest instructions",
            f"  {'instruction':<26}{'device':<8}{'calls':>9}{'seconds':>11}",
        ]
        for key in sorted(self._seconds, key=self._seconds.__getitem__, reverse=True)[:heaviest]:
            lines.append(
                f"  {key[0]:<25} {key[1]:<8}{self._calls[key]:>9}{self._seconds[key]:>11.3f}"
            )
        return "\n".join([*lines, *self._heaviest_lines(heaviest)])

    def _heaviest_lines(self, count: int) -> list[str]:
        """Those that took longest, and the one that made the largest matrix."""
        ran = [line for line in self._lines.values() if line.seconds]
        shown = sorted(ran, key=lambda line: -line.seconds)[:count]
        if shown and (largest := max(ran, key=lambda line: line.largest)).largest:
            shown += [largest] * (largest not in shown)
        width = max([4, *(len(line.place) for line in shown)])
        rows = ["Heaviest lines", f"  {'line':<{width}}{'seconds':>10}{'made':>12}{'largest':>12}"]
        for line in shown:
            text = line.text[: _WIDEST_TEXT - 3] + "..." if line.text[_WIDEST_TEXT:] else line.text
            sizes = f"{bytes_text(line.made):>12}{bytes_text(line.largest):>12}"
            rows.append(f"  {line.place:<{width}}{line.seconds:>10.3f}{sizes}  {text}")
        return rows


def _new_bytes(value: Any, arguments: tuple[Any, ...]) -> int:
    """The size of a matrix, unless it is an argument or a view of one."""
    base = getattr(value, "base", None)
    for each in arguments:
        if value is each or (
            base is not None and (base is each or base is getattr(each, "base", 0))
        ):
            return 0
    if (non_zeros := getattr(value, "nnz", None)) is not None:
        return 12 * int(non_zeros)  # a double and its column
    return int(getattr(value, "nbytes", 0))


def _peak_host_memory() -> list[str]:
    if sys.platform == "win32":
        return []
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return [f"  peak host memory: {bytes_text(peak * (1 if sys.platform == 'darwin' else 1024))}"]
