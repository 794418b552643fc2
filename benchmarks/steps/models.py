"""The models whose training steps are timed: their sizes, their data and their first weights."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

CLASSES, RATE = 10, 1e-4
#: Each lap is timed. The first warms up, and its mean loss is what the two sides compare.
LAPS = 4


class Model(NamedTuple):
    #: The script of this name, and the PyTorch module.
    family: str
    batch: int
    #: The batches in the data, and the steps of a lap.
    batches: int
    steps: int
    #: Of an LSTM: the length of a sequence, the inputs and the hidden units.
    sizes: tuple[int, ...] = ()


MODELS = {
    "mlp": Model("mlp", 128, 64, 400),
    "lenet": Model("lenet", 64, 64, 100),
    "lstm_small": Model("lstm", 64, 64, 200, (28, 28, 128)),
    "lstm_medium": Model("lstm", 128, 8, 40, (100, 128, 256)),
    "lstm_long": Model("lstm", 64, 8, 40, (512, 64, 64)),
    "lstm_large": Model("lstm", 256, 2, 3, (128, 512, 1024)),
}


class Timing(NamedTuple):
    seconds_a_step: float
    first_loss: float
    peak_bytes: int


def inputs_of(model):
    """The data and the weights by their names in the script, exact in single precision."""
    rng = np.random.default_rng(0)

    def uniform(rows, cols, inputs):
        return (2 * rng.random((rows, cols), np.float32) - 1) * np.float32(inputs**-0.5)

    def dense(*widths):
        layers = {}
        for k, (inputs, outputs) in enumerate(pairwise(widths), 1):
            layers[f"W{k}"] = uniform(inputs, outputs, inputs)
            layers[f"b{k}"] = uniform(1, outputs, inputs)
        return layers

    features = 784
    if model.family == "mlp":
        weights = dense(features, 512, 256, CLASSES)
    elif model.family == "lenet":
        weights = {"F1": uniform(32, 25, 25), "c1": uniform(32, 1, 25)}
        weights |= {"F2": uniform(64, 800, 800), "c2": uniform(64, 1, 800)}
        weights |= dense(64 * 7 * 7, 512, CLASSES)
    else:
        length, inputs, hidden = model.sizes
        features = length * inputs
        weights = {
            "W": uniform(inputs + hidden, 4 * hidden, hidden),
            "b": uniform(1, 4 * hidden, hidden),
            "U": uniform(hidden, CLASSES, hidden),
            "a": uniform(1, CLASSES, hidden),
        }
    rows = model.batches * model.batch
    labels = np.eye(CLASSES, dtype=np.float32)[rng.integers(CLASSES, size=rows)]
    return {"X": uniform(rows, features, 1), "Y": labels, **weights}
