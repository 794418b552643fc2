"""Showing how a run goes: a bar on a terminal, and plain lines elsewhere."""

from __future__ import annotations

import sys
import time

from .declarations import Json

_SECONDS_BETWEEN_LINES = 30
_LABELS = {
    "loss": "loss",
    "validation_loss": "validation loss",
    "validation_accuracy": "accuracy",
    "validation_rmse": "rmse",
}


def figures_text(figures: Json) -> str:
    known = ((label, figures[name]) for name, label in _LABELS.items() if name in figures)
    return ", ".join(f"{label} {figure_text(label, value)}" for label, value in known)


def figure_text(name: str, value: float) -> str:
    if name.endswith("accuracy"):
        return f"{value:.1%}"
    return f"{value:.4f}" if 1e-3 <= abs(value) < 1e5 else f"{value:.4g}"


class Progress:
    """By itself it shows nothing."""

    def say(self, line: str) -> None:
        pass

    def begin(self, done: int, steps: int) -> None:
        pass

    def advance(self, done: int, epoch: str, loss: float, rows_a_second: float) -> None:
        pass

    def close(self) -> None:
        pass


class Lines(Progress):
    def say(self, line: str) -> None:
        print(line, flush=True)
        self._spoke = time.monotonic()

    def begin(self, done: int, steps: int) -> None:
        self._steps, self._spoke = steps, time.monotonic()

    def advance(self, done: int, epoch: str, loss: float, rows_a_second: float) -> None:
        if time.monotonic() - self._spoke > _SECONDS_BETWEEN_LINES:
            self.say(f"{epoch}: step {done} of {self._steps}, {_pace(loss, rows_a_second)}")


class Bar(Progress):
    def __init__(self) -> None:
        from rich import progress

        self._bar = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(bar_width=None),
            progress.TextColumn("{task.fields[pace]},"),
            progress.TimeRemainingColumn(compact=True),
            progress.TextColumn("left"),
            transient=True,
            refresh_per_second=4,
        )

    def say(self, line: str) -> None:
        self._bar.console.print(line, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def begin(self, done: int, steps: int) -> None:
        self._task = self._bar.add_task("starting", completed=done, total=steps, pace="compiling")
        self._bar.start()

    def advance(self, done: int, epoch: str, loss: float, rows_a_second: float) -> None:
        pace = _pace(loss, rows_a_second)
        self._bar.update(self._task, completed=done, description=epoch, pace=pace)

    def close(self) -> None:
        self._bar.stop()


def _pace(loss: float, rows_a_second: float) -> str:
    return f"loss {figure_text('loss', loss)}, {rows_a_second:,.0f} rows/s"


def progress_for(wanted: bool) -> Progress:
    if not wanted or sys.stdout is None:
        return Progress()
    return Bar() if sys.stdout.isatty() else Lines()
