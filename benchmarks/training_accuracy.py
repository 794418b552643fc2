"""How well the configs in configs/ do on rows that training never sees, and whether ONNX agrees.

    python benchmarks/training_accuracy.py DATA_FOLDER [NAME ...] [--splits 3] [--set device=gpu]

For each split a random fifth of the rows is put aside. The config runs as it is on the others, of
which it keeps its own share for validation. onnxruntime then predicts the same fifth from the
exported model, and the largest difference in a probability or an amount is shown.
"""

import argparse
import json
import tempfile
import time
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd

import dmlrt

CONFIGS = Path(__file__).with_name("configs")


def onnx_difference(model: dmlrt.Model, rows: pd.DataFrame, ours: pd.DataFrame) -> float:
    import onnxruntime

    with tempfile.TemporaryDirectory() as folder:
        model.export_onnx(path := f"{folder}/model.onnx")
        session = onnxruntime.InferenceSession(path)
    metadata = session.get_modelmeta().custom_metadata_map
    named = rows.rename(columns=lambda name: name if type(name) is str else f"column {name + 1}")
    inputs = {}
    for name in (each.name for each in session.get_inputs()):
        cells = named[json.loads(metadata[name])]
        inputs[name] = (
            cells.fillna("").to_numpy(object) if name == "text" else cells.to_numpy(float)
        )
    prediction, *probabilities = session.run(None, inputs)
    if not probabilities:
        return np.abs(prediction - ours["prediction"]).max()
    assert (prediction == ours["prediction"]).all()
    return np.abs(probabilities[0] - ours.iloc[:, 1:].to_numpy()).max()


def measure(name: str, options: argparse.Namespace) -> None:
    config = tomllib.loads((CONFIGS / f"{name}.toml").read_text())
    config["runtime"] = config.get("runtime", {}) | dict(each.split("=") for each in options.set)
    target = config["data"]["target"]
    path = Path(options.data, Path(config["data"]["path"]).name)
    table = pd.read_csv(path, header=0 if isinstance(target, str) else None)
    truth = table[target if isinstance(target, str) else target - 1]
    for split in range(options.first, options.first + options.splits):
        aside = np.random.RandomState(split).permutation(len(table)) < len(table) // 5
        started = time.perf_counter()
        model = dmlrt.train(config, table[~aside], progress=False)
        seconds = time.perf_counter() - started
        ours = model.predict(table[aside])
        if model.classes:
            score = f"accuracy {(ours['prediction'] == truth[aside]).mean():.1%}"
        else:
            score = f"rmse {np.sqrt(((ours['prediction'] - truth[aside]) ** 2).mean()):.3f}"
        onnx = "" if options.no_onnx else f", onnx {onnx_difference(model, table[aside], ours):.1e}"
        print(f"{name} split {split}: {score}{onnx}, {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="the folder with the data sets")
    parser.add_argument("names", nargs="*", default=sorted(each.stem for each in CONFIGS.iterdir()))
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first split")
    parser.add_argument(
        "--set", action="append", default=[], help="a setting whose value is a word"
    )
    parser.add_argument("--no-onnx", action="store_true")
    arguments = parser.parse_args()
    for each in arguments.names:
        measure(each, arguments)
