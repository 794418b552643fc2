"""Made-up tables and small configs for the tests of training."""

import numpy as np
import pandas as pd
from safetensors.numpy import load_file

DENSE = [{"type": "dense", "units": 6, "activation": "relu"}, {"type": "dense"}]


def fruit(rows=90, seed=0):
    """`kind` follows from `size` and `colour`, and `price` from `size`. Some cells are gaps."""
    rng = np.random.default_rng(seed)
    size = rng.uniform(2, 12, rows).round(2)
    colour = rng.choice(["red", "green"], rows).astype(object)
    table = pd.DataFrame(
        {
            "size": size,
            "colour": colour,
            "kind": np.where(size < 5, "berry", np.where(colour == "red", "apple", "pear")),
            "age": rng.integers(1, 30, rows).astype(float),
            "price": (1000 + 50 * size).round(1),
        }
    )
    table.loc[::7, "age"] = np.nan
    table.loc[3::20, "colour"] = None
    return table


def config(layers=DENSE, data=(), runtime=(), **train):
    """On the reference path, which compiles nothing, unless `runtime` says otherwise."""
    return {
        "data": {"target": "kind", **dict(data)},
        "model": {"layers": layers},
        "train": {"epochs": 2, "batch_size": 16, "optimizer": {"type": "adam", "lr": 0.03}} | train,
        "runtime": {"optimize": False, **dict(runtime)},
    }


def matrices(folder, name="latest"):
    return load_file(folder / "checkpoints" / f"{name}.safetensors")


def same_bits(first, second):
    return first.keys() == second.keys() and all(
        first[name].tobytes() == second[name].tobytes() for name in first
    )


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}
