"""The commands `train`, `predict` and `export`."""

from __future__ import annotations

import os
import signal
from argparse import Namespace
from typing import Any

from ..instructions.formats.catalog import format_by_extension
from ..instructions.formats.options import Options
from ..instructions.formats.writing import write_value
from ..lang.errors import Fault
from ..option_values import flags_of
from ..runtime.config import Config
from ..runtime.config_files import parse_assignment
from .config import TrainingConfig
from .data.reading import READ_OPTIONS, file_session, frame_of_columns
from .declarations import Json, Problem, Table
from .folder import RunFolder
from .keys import DATA_KEYS
from .model import load_model, predicted_columns, reporting_faults
from .trainer import run


def train(options: Namespace) -> int:
    config = TrainingConfig(options.config, _settings(options))
    # A scheduler that ends a job gets the same checkpoint as Ctrl-C.
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        wishes = {"resume": options.resume, "overwrite": options.overwrite}
        run(config, None, out=options.out, progress=True, **wishes)
    finally:
        signal.signal(signal.SIGTERM, earlier)
    return 0


def predict(options: Namespace) -> int:
    with reporting_faults():
        _require_spare(options.out, options.folder, options.data)
        settings = dict(_settings(options))
        of_data = [key for key in settings if key.startswith("data.")]
        layout = _layout({key.removeprefix("data."): settings.pop(key) for key in of_data})
        model = load_model(options.folder, Config.from_dict(settings))
        frame = frame_of_columns(predicted_columns(model, options.data, layout))
        format = None if format_by_extension(options.out) else "csv"
        written = Options(format=format, header=True, escape_formulas=True)
        with file_session() as session:
            write_value(frame, options.out, written, session, with_sidecar=False)
    return 0


def export(options: Namespace) -> int:
    with reporting_faults():
        _require_spare(options.onnx, options.folder)
        load_model(options.folder).export_onnx(options.onnx)
    return 0


def _settings(options: Namespace) -> list[tuple[str, Any]]:
    assigned = (pair for each in options.set for pair in parse_assignment(each).items())
    return [*flags_of(options).items(), *assigned]


def _layout(keys: Json) -> Json:
    """The keys of [data] that say how to read a file."""
    problems: list[Problem] = []
    Table({key: DATA_KEYS[key] for key in READ_OPTIONS}).check(keys, ("data",), problems)
    if problems:
        raise Fault(problems[0].message, problems[0].help)
    return keys


def _require_spare(out: str, folder: str, data: str | None = None) -> None:
    if (run := RunFolder(folder)).owns(out):
        raise Fault(f"{out} is part of the run, and is not replaced", "name another file")
    trained_on = run.record().config["data"].get("path")
    for each in filter(None, (data, trained_on)):
        if os.path.isfile(out) and os.path.exists(each) and os.path.samefile(out, each):
            raise Fault(f"{out} is the data, and is not replaced", "name another file")
