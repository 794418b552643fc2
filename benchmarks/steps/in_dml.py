"""A model's training in DML."""

import statistics
from pathlib import Path

import dmlrt

from .models import LAPS, RATE, Timing


def train(model, given, precision, settings):
    config = dmlrt.Config.from_dict({"device": "gpu", "precision": precision, **settings})
    schedule = {"batch": model.batch, "laps": LAPS, "steps": model.steps, "rate": RATE}
    with dmlrt.Runtime(config) as runtime:
        script = Path(__file__).with_name(f"{model.family}.dml")
        found = runtime.run_file(script, {**given, **schedule}, ["seconds", "losses"])
        step = statistics.median(found["seconds"][1:]) / model.steps
        return Timing(step, found["losses"][0], runtime.memory().peak)
