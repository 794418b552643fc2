"""The training loop.

The script trains on a stretch of batches at a time. Between two stretches the whole state is on the
host and is never written, so whatever cuts a stretch short leaves a sound state to save. Where the
stretches end changes no bit of the result.
"""

from __future__ import annotations

import math
import time
from dataclasses import replace

import numpy as np

from ..instructions.values import Value
from ..lang.errors import Fault
from .checkpoints import Checkpoint
from .data.fitting import Examples
from .declarations import Json
from .execution import Functions, Matrices
from .folder import BEST, LATEST, RunFolder
from .progress import Progress, figures_text
from .recipe import Recipe

_STRETCH_SECONDS = 0.25
_MOST_GROWTH = 8
#: Within an epoch. Its end is saved too, unless saving would take over a tenth of the time.
_SECONDS_BETWEEN_SAVES = 30.0
#: Training goes on for so many times as long as it took to fetch its state, or to save it.
_WORK_PER_PAUSE = 10.0


class Diverged(Fault):
    pass


class Loop:
    def __init__(
        self,
        recipe: Recipe,
        functions: Functions,
        folder: RunFolder | None,
        progress: Progress,
        latest: Checkpoint,
        best: Checkpoint | None,
    ) -> None:
        self._recipe, self._functions, self._folder = recipe, functions, folder
        self._progress, self._keys = progress, recipe.config["train"]
        self.latest, self.best = latest, best
        self._saved: dict[str, Checkpoint | None] = {BEST: best, LATEST: None}
        self._saved_at, self._saving_took = time.monotonic(), 0.0
        self._stretch = 1

    @property
    def stopped_early(self) -> bool:
        patience = self._keys.get("early_stopping", {}).get("patience", math.inf)
        return self.latest.epoch - self.latest.best_epoch >= patience

    @property
    def is_finished(self) -> bool:
        return self.latest.epoch >= self._keys["epochs"] or self.stopped_early

    def run(self, training: Examples, validation: Examples) -> None:
        """However it ends, the last sound state is saved."""
        take, batches = self._functions.take, self._recipe.batches
        rows = take(training.X), take(training.Y)
        held_out = (take(validation.X), take(validation.Y)) if len(validation.X) else None
        self._progress.begin(self._step(self.latest), self._keys["epochs"] * batches)
        try:
            while not self.is_finished:
                start = self.latest
                try:
                    self._train_epoch(*self._for_epoch(rows, start.epoch + 1))
                    self._finish_epoch(held_out)
                except Diverged:
                    self.latest = start  # the weights since then may be finite, but are no good
                    raise
        finally:
            self._progress.close()
            self._save()

    def _for_epoch(self, rows: tuple[Value, ...], epoch: int) -> tuple[Value, ...]:
        """Workers pick the rows of each batch for themselves."""
        return rows if self._recipe.workers > 1 else self._functions.call("shuffled", *rows, epoch)

    def _step(self, state: Checkpoint) -> int:
        return state.epoch * self._recipe.batches + state.batch

    def _epoch_text(self, epoch: int) -> str:
        return f"epoch {epoch}/{self._keys['epochs']}"

    def _train_epoch(self, X: Value, Y: Value) -> None:
        functions, batches = self._functions, self._recipe.batches
        while (before := self.latest).batch < batches:
            stretch = batches if functions.must_not_be_timed else self._stretch
            last = min(before.batch + stretch, batches)
            started = time.perf_counter()
            state = functions.take(before.weights), functions.take(before.moments), before.total
            place = before.epoch + 1, before.batch + 1, last
            weights, moments, total = functions.call("train_batches", X, Y, *state, *place)
            total, trained = functions.give(total), time.perf_counter()
            weights, moments = map(functions.give_matrices, (weights, moments))
            self._require_finite("the loss", total, last)
            for name, matrix in {**weights, **moments}.items():
                self._require_finite(f"a cell of {name}", np.abs(matrix).max(initial=0), last)
            now = time.perf_counter()
            seconds = before.seconds + now - started
            self.latest = replace(
                before, weights=weights, moments=moments, batch=last, total=total, seconds=seconds
            )
            wanted = max(_STRETCH_SECONDS, _WORK_PER_PAUSE * (now - trained))
            fitting = round((last - before.batch) * wanted / (now - started))
            self._stretch = min(max(fitting, 1), _MOST_GROWTH * self._stretch, batches)
            rows = self._recipe.rows_in(last)
            epoch = self._epoch_text(before.epoch + 1)
            self._progress.advance(self._step(self.latest), epoch, total / rows, rows / seconds)
            self._save_after(_SECONDS_BETWEEN_SAVES)

    def _finish_epoch(self, held_out: tuple[Value, Value] | None) -> None:
        state, recipe = self.latest, self._recipe
        rows, epoch = recipe.rows_in(recipe.batches), state.epoch + 1
        figures: Json = {"epoch": epoch, "loss": state.total / rows}
        chosen = state.weights
        if held_out:
            loss, metric = self._evaluate(held_out, chosen)
            self._require_finite("the validation loss", loss + metric, recipe.batches)
            if self._keys["average"]:
                state = replace(state, average=self._averaged(state))
                if (rival := self._evaluate(held_out, state.average))[0] < loss:
                    (loss, metric), chosen = rival, state.average
            figures |= {"validation_loss": loss, f"validation_{recipe.metric}": metric}
        figures["seconds"] = round(state.seconds, 4)
        state = replace(state, history=(*state.history, figures), batch=0, total=0.0, seconds=0.0)
        self.best = (
            replace(state, weights=chosen, average={}) if state.best_epoch == epoch else self.best
        )
        self.latest = state
        self._save_after(0)
        self._progress.say(f"{self._epoch_text(epoch)}: {figures_text(figures)}")

    def _evaluate(self, rows: tuple[Value, Value], weights: Matrices) -> tuple[float, float]:
        functions = self._functions
        loss, metric = functions.call("evaluate", *rows, functions.take(weights))
        return functions.give(loss), functions.give(metric)

    def _averaged(self, state: Checkpoint) -> Matrices:
        functions = self._functions
        both = map(functions.take, (state.average or state.weights, state.weights))
        return functions.give_matrices(*functions.call("averaged", *both))

    def _require_finite(self, what: str, value: float, batch: int) -> None:
        if not math.isfinite(value):
            became = "NaN" if math.isnan(value) else "infinite"
            where = f"epoch {self.latest.epoch + 1}, by batch {batch} of {self._recipe.batches}"
            hint = "lower the optimizer's lr, or set train.clip = { norm = 1 }"
            if self._folder:
                hint += f"; the last good checkpoint is kept in {self._folder.path}"
            raise Diverged(f"{what} became {became} in {where}", hint)

    def _save_after(self, seconds: float) -> None:
        if time.monotonic() - self._saved_at >= max(seconds, _WORK_PER_PAUSE * self._saving_took):
            self._save()

    def _save(self) -> None:
        if self._folder is None:
            return
        started = time.monotonic()
        # The best goes first: after a crash between the two, its epoch is trained again.
        for name, checkpoint in ((BEST, self.best), (LATEST, self.latest)):
            if checkpoint is not None and checkpoint is not self._saved[name]:
                self._folder.write(name, checkpoint.to_bytes())
                self._saved[name] = checkpoint
        self._folder.write_metrics(self.latest.history)
        self._saved_at = time.monotonic()
        self._saving_took = self._saved_at - started
