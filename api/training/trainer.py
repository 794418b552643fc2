"""A run from start to end. Nothing on disk changes before all has been checked and compiled."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import tomli_w

from ..lang.errors import Fault, Source, count_of
from ..runtime.config import Config, Settings, settings_of
from ..runtime.library import script_from_file
from ..runtime.text_files import nearest_file
from . import folder as names
from .checkpoints import Checkpoint
from .config import TrainingConfig
from .custom_layers import LayerFiles
from .data.fitting import Dataset
from .data.reading import Rows, note, rows_of, rows_with_target
from .declarations import Json, Problem
from .epochs import Diverged, Loop
from .execution import rows_keep_apart, running, tried_width
from .folder import Record, RunFolder, name_of_run
from .model import Model, reporting_faults
from .network import Layer, about_layer, fit_network
from .progress import Progress, figures_text, progress_for
from .recipe import Recipe
from .report.page import report_page
from .resuming import require_enough_epochs, require_same_config, require_same_data
from .script import training_script


def train(
    config: Mapping[str, Any] | str | os.PathLike[str],
    data: Any = None,
    *,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = True,
) -> Model:
    """Train the model that a config describes, and give it with the weights of its best epoch.

    `config` is the path of a TOML file, or a dict with the same keys. `data` takes the place of
    the config's file: a table or an array that holds the target, a pair `(X, y)`, or a path. `out`
    is the run folder, and without it nothing is written. Every failure is a `DMLError`.
    """
    checked = TrainingConfig(config)
    return run(checked, data, out=out, resume=resume, overwrite=overwrite, progress=progress)


def run(
    config: TrainingConfig,
    data: Any,
    *,
    out: str | os.PathLike[str] | None,
    resume: bool,
    overwrite: bool,
    progress: bool,
) -> Model:
    with reporting_faults(), config.placing_problems(), ExitStack() as stack:
        if resume and (overwrite or out is None):
            raise Fault("to resume, name the run's folder, and do not ask to overwrite it")
        folder = None if out is None else RunFolder(out)
        # A folder that does not exist is made only once the config is known to be sound.
        is_locked = folder is not None and folder.holds_run()
        if folder and is_locked:
            stack.enter_context(folder.locked())
        saved = _saved_run(folder, resume=resume, overwrite=overwrite) if folder else None
        this = _Run(config, data, folder, saved, stack)
        if folder and not is_locked:
            stack.enter_context(folder.locked())
            _saved_run(folder, resume=False, overwrite=False)
        return this.train(progress_for(progress))


def _saved_run(folder: RunFolder, *, resume: bool, overwrite: bool) -> Record | None:
    if not folder.holds_run():
        folder.require_free()
        if resume:
            note(f"{folder.path} holds no run yet, so this one starts from the beginning")
    elif resume:
        return folder.record()
    elif not overwrite:
        hint = "go on with it by --resume, replace it by --overwrite, or name another folder"
        raise Fault(f"{folder.path} already holds a run", hint)
    return None


class _Run:
    def __init__(
        self,
        config: TrainingConfig,
        data: Any,
        folder: RunFolder | None,
        saved: Record | None,
        stack: ExitStack,
    ) -> None:
        self._folder, self._is_new, values = folder, saved is None, config.values
        if "library" in values["runtime"]:
            values["runtime"]["library"] = os.path.abspath(config.file("runtime", "library"))
        self._settings = settings_of(Config.from_dict(values["runtime"]))
        files = _layer_files(config, self._settings.library)
        dataset = Dataset(_rows(config, data), values)
        preparation, digest = dataset.preparation(), dataset.fingerprint()
        if saved:
            require_same_data(saved, digest)
        trial = partial(tried_width, settings=self._settings, files=files)
        layers = fit_network(values, preparation, files, trial)
        if saved:
            require_same_config(saved.config, values)
            preparation = saved.preparation  # another NumPy may round its means otherwise
        self._examples = dataset.examples(preparation)
        counts = [len(each.rows) for each in self._examples]
        name = saved.run if saved else name_of_run(values, preparation, digest)
        self._record = Record(values, preparation, counts[0], counts[1], digest, files.copies, name)
        workers = _workers(values, layers, self._settings, files)
        self._recipe = Recipe(values, preparation, layers, counts[0], workers)
        _check_training(self._recipe, self._settings.precision)

        home = folder.path if folder else Path()
        text = training_script(self._recipe, names.DATA)
        self._script = Source(str(home / names.SCRIPT), text)
        opened = running(self._script, self._settings, files, repeatably=True)
        self._functions = stack.enter_context(opened)
        self._functions.compile("train_batches")
        self._latest, self._best = self._start()

    def _start(self) -> tuple[Checkpoint, Checkpoint | None]:
        folder, record, functions = self._folder, self._record, self._functions
        if folder and not self._is_new and (latest := folder.checkpoint(names.LATEST, record)):
            best = folder.checkpoint(names.BEST, record)
            if latest.epoch and not best:
                raise Fault(f"cannot resume: {folder.path / names.BEST} is missing")
            require_enough_epochs(latest, record.config)
            return latest, best
        weights, moments = map(functions.give_matrices, functions.call("initial_state"))
        return Checkpoint(weights, moments, record.run, record.config["train"]["seed"]), None

    def train(self, progress: Progress) -> Model:
        if self._folder:
            self._write_start(self._folder)
        loop = Loop(self._recipe, self._functions, self._folder, progress, self._latest, self._best)
        if not loop.is_finished:
            progress.say(self._opening())
        elif not loop.stopped_early:
            progress.say("the run is finished already; more train.epochs would let it go on")
        try:
            loop.run(*self._examples)
        except Diverged:
            self._write_report(loop, "Diverged")
            raise
        except KeyboardInterrupt:
            if self._folder:
                note(f"saved {_place(loop.latest)}; --resume goes on from there")
            self._write_report(loop, "Interrupted")
            raise
        assert loop.best is not None
        if loop.stopped_early:
            waited = count_of(loop.latest.epoch - loop.latest.best_epoch, "epoch")
            progress.say(f"stopped early, after {waited} with no lower validation loss")
        for line in self._functions.replay_lines():
            progress.say(line)
        self._write_report(loop, "Stopped early" if loop.stopped_early else "Finished")
        progress.say(f"kept epoch {loop.best.epoch}: {figures_text(loop.best.history[-1])}")
        if self._folder:
            progress.say(f"report: {self._folder.path / names.REPORT}")
        return Model(self._record, loop.best, loop.latest.history, self._settings)

    def _opening(self) -> str:
        latest, record = self._latest, self._record
        device = self._functions.device
        if self._recipe.workers > 1:
            device = f"{self._recipe.workers} workers"
        size = sum(latest.weights[name].size for name in self._recipe.trained)
        line = (
            f"training {size:,} weights on {device}, with {record.training_rows:,} "
            f"rows and {record.validation_rows:,} more for validation"
        )
        return f"{line}; resuming {_place(latest)}" if latest.epoch or latest.batch else line

    def _write_start(self, folder: RunFolder) -> None:
        if self._is_new:
            folder.clear()
        folder.write_record(self._record)
        folder.write(names.CONFIG, tomli_w.dumps(self._record.config))
        folder.write(names.SCRIPT, self._script.text)
        if not folder.has(names.DATA):
            training, validation = self._examples
            arrays = {"X": training.X, "Y": training.Y}
            if len(validation.rows):
                arrays |= {"validation_X": validation.X, "validation_Y": validation.Y}
                arrays["validation_rows"] = validation.rows.astype(np.int64)[:, None] + 1
            folder.write(names.DATA, safetensors.numpy.save(arrays))

    def _write_report(self, loop: Loop, outcome: str) -> None:
        if self._folder is None or loop.best is None:
            return
        training, validation = self._examples
        judged = validation if len(validation.rows) else training
        outputs = self._functions.outputs(judged.X, loop.best.weights)
        title = self._folder.path.absolute().name
        page = report_page(title, outcome, self._recipe, loop.latest, loop.best, judged.Y, outputs)
        self._folder.write(names.REPORT, page)


def _place(state: Checkpoint) -> str:
    if state.batch:
        return f"after batch {state.batch} of epoch {state.epoch + 1}"
    return f"after epoch {state.epoch}" if state.epoch else "before the first batch"


def _layer_files(config: TrainingConfig, library: str | None) -> LayerFiles:
    """Copies the custom layers' files, and makes the config name the copies."""
    files = LayerFiles(library, {})
    for at, keys in enumerate(config.values["model"]["layers"]):
        if keys["type"] == "custom":
            with about_layer(at, keys):
                path = config.file("model", "layers", at, "file")
                if not os.path.isfile(path):
                    raise Problem(("file",), f"there is no file {path}", nearest_file(path))
                keys["file"] = files.copy(script_from_file(path))
    return files


def _rows(config: TrainingConfig, data: Any) -> Rows:
    keys = config.values["data"]
    if data is None:
        if "path" not in keys:
            raise Problem(("data",), "data needs the key 'path'", "or pass `data` to dmlrt.train")
        data = config.file("data", "path")
        if not os.path.exists(data) and "://" not in data:
            hint = nearest_file(data) or "a relative path starts from the config's folder"
            raise Problem(("data", "path"), f"there is no file {data}", hint)
    keys.pop("path", None)
    if isinstance(data, tuple) and len(data) == 2:
        rows = rows_with_target(*data, keys)
        keys["target"] = rows.frame.shape[1]
    else:
        columns = [keys.get("target"), *keys["drop"], *keys["categorical"]]
        rows = rows_of(data, keys, [each for each in columns if isinstance(each, str)])
    if rows.is_file:
        keys["path"] = os.path.abspath(rows.origin)
    if rows.shape:
        rows.require_order_of_axes(keys.setdefault("shape", list(rows.shape)))
    return rows


def _workers(values: Json, layers: Sequence[Layer], settings: Settings, files: LayerFiles) -> int:
    """As many as are asked for, unless sharing a batch would change the result."""
    workers = values["train"].get("workers", 1)
    for layer in layers if workers > 1 else ():
        is_custom = layer.keys["type"] == "custom"
        if layer.calls.statistics or (is_custom and not rows_keep_apart(layer, settings, files)):
            note(f"{layer.name} needs the whole batch, so one worker trains, and not {workers}")
            return 1
    return workers


def _check_training(recipe: Recipe, precision: str) -> None:
    keys = recipe.config["train"]
    if "early_stopping" in keys and not recipe.config["data"]["validation"]:
        message = "early stopping goes by the validation loss, but data.validation is 0"
        raise Problem(("train", "early_stopping"), message)
    for layer in recipe.layers:
        is_alone = min(keys["batch_size"], recipe.training_rows) == 1
        if layer.keys["type"] == "batch_norm" and is_alone:
            raise Problem(("train", "batch_size"), "batch_norm needs batches of two rows or more")
    # Rows are shuffled by their numbers, which a matrix must hold exactly.
    if precision != "double" and recipe.training_rows > 2**24:
        raise Problem(("runtime", "precision"), f"more than {2**24} rows need double precision")
