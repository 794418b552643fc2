"""A trained model."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..gpu.extras import install_advice
from ..instructions.values import Dense
from ..lang.errors import Fault, Source, error_at
from ..runtime.config import Config, Settings, settings_of
from ..tables import is_table
from .checkpoints import Checkpoint
from .custom_layers import LayerFiles
from .data.reading import note, rows_of
from .declarations import Json
from .execution import Predictor
from .folder import BEST, LATEST, Record, RunFolder, write_file
from .network import fit_network
from .recipe import Recipe
from .script import prediction_script

PREDICTION = "prediction"


@contextmanager
def reporting_faults() -> Iterator[None]:
    try:
        yield
    except Fault as fault:
        raise error_at(None, fault.message, fault.help) from None
    except OSError as error:
        if isinstance(error, BrokenPipeError):
            raise
        raise error_at(None, str(error)) from None


def load_model(folder: str | os.PathLike[str], config: Config | None = None) -> Model:
    """The model of a run folder, with the weights of its best epoch.

    It predicts on the CPU, wherever it was trained, unless `config` says otherwise.
    """
    if not isinstance(config, Config | None):
        raise TypeError("config is a Config; make one with Config.from_dict or from_file")
    with reporting_faults():
        run = RunFolder(folder)
        record = run.record()
        best = run.checkpoint(BEST, record)
        if best is None:
            message = f"the run in {run.path} has not finished an epoch, so there is no {BEST}"
            raise Fault(message, "go on with it by dmlrt train --resume")
        try:
            history = (run.checkpoint(LATEST, record) or best).history
        except Fault as fault:
            note(fault.message)
            history = best.history
        # After a crash the best checkpoint can be the later one.
        history = max(history, best.history, key=len)
        return Model(record, best, history, settings_of(config or Config()))


class Model:
    """What `train` and `load_model` give. It holds no file and no device between calls."""

    def __init__(
        self, record: Record, best: Checkpoint, history: Sequence[Json], settings: Settings
    ) -> None:
        self._record, self._history = record, history
        self._weights, self._best_epoch = best.weights, best.epoch
        files = LayerFiles(settings.library, record.copies)
        layers = fit_network(record.config, record.preparation, files)
        self._recipe = Recipe(record.config, record.preparation, layers, record.training_rows)
        script = Source("<the model>", prediction_script(self._recipe))
        self._predictor = Predictor(script, settings, record.copies)

    @property
    def classes(self) -> list[Any] | None:
        """The labels, in the order of their probabilities. None if it predicts an amount."""
        classes = self._record.preparation.target.classes
        return None if classes is None else list(classes)

    @property
    def history(self) -> list[dict[str, float]]:
        """For each epoch, the figures of `metrics.csv`."""
        return [dict(each) for each in self._history]

    @property
    def best_epoch(self) -> int:
        """The epoch, from 1, whose weights it has."""
        return self._best_epoch

    def predict(self, data: Any) -> Any:
        """The column `prediction`, then a column `probability_LABEL` for each class.

        For a pandas or an Arrow table that is a table of the same kind. For an array or the path of
        a file it is a structured NumPy array. The data may hold the target or not.
        """
        columns = predicted_columns(self, data, {})
        if is_table(data) and hasattr(data, "index"):
            import pandas

            return pandas.DataFrame(columns, index=data.index)
        if is_table(data):
            import pyarrow

            return pyarrow.table(columns)
        fields = [(name, values.dtype) for name, values in columns.items()]
        return np.rec.fromarrays(list(columns.values()), fields).view(np.ndarray)

    def export_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write the model, with its preparation of the data, as ONNX."""
        with reporting_faults():
            try:
                from .onnx.model import onnx_bytes
            except ModuleNotFoundError as error:
                if error.name != "onnx":
                    raise
                raise Fault("exporting needs the package onnx", install_advice("onnx")) from None
            write_file(Path(path), onnx_bytes(self._recipe, self._weights))

    def __repr__(self) -> str:
        preparation = self._record.preparation
        layers = ", ".join(layer.keys["type"] for layer in self._recipe.layers)
        return f"<dmlrt.Model of {preparation.name(preparation.target.column)!r}: {layers}>"


def predicted_columns(model: Model, data: Any, layout: Json) -> dict[str, Dense]:
    """`layout` has those keys of [data] that say how to read a file."""
    preparation = model._record.preparation
    # Another file may be laid out otherwise, but its words mean the same.
    keys = model._record.config["data"]
    options = {key: keys[key] for key in ("missing", "encoding", "decimal") if key in keys}
    with reporting_faults():
        rows = rows_of(data, options | layout, [*filter(None, preparation.names or ())])
        rows.require_order_of_axes(keys.get("shape", ()))
        X = preparation.encode(rows, preparation.places_in(rows), tell_unknown=True)
        outputs = np.zeros((0, math.prod(model._recipe.layers[-1].calls.output)))
        if len(X):
            outputs = model._predictor.outputs(X, model._weights)
        if not (finite := np.isfinite(outputs).all(axis=1)).all():
            message = f"{rows.origin}: the model gives no number for row {finite.argmin() + 1}"
            raise Fault(message, "its cells may be far beyond those that it was trained on")
    if (classes := preparation.target.classes) is None:
        return {PREDICTION: preparation.in_units(outputs)}
    shares = preparation.probabilities(outputs)
    labels = np.array(classes, object if isinstance(classes[0], str) else None)
    by_class = zip(classes, shares.T, strict=True)
    return {PREDICTION: labels[shares.argmax(axis=1)]} | {
        f"probability_{label}": share for label, share in by_class
    }
