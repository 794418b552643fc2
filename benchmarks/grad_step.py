"""A training step that uses `grad`, beside the same step with a hand-written backward pass.

    python benchmarks/grad_step.py [--device cpu|gpu] [--rounds N] [MODEL ...]

The models are those of the workloads `mlp_train` and `lstm_train`, on random images. The ways take
turns, and a figure is the quickest lap of any turn. It exits with status 1 if they do not reach the
same loss after their first lap.
"""

import argparse
import math
import sys
from pathlib import Path

import numpy as np

import dmlrt

MODELS = ("mlp", "lstm")
WAYS = ("by hand", "grad", "grad, dmlrt's loss")
STEPS_PER_LAP = {"cpu": 20, "gpu": 200}
LAPS = {"cpu": 8, "gpu": 4}
LOSS_TOLERANCE = 1e-4


def images():
    random = np.random.default_rng(0)
    X = random.random((4000, 784)) * (random.random((4000, 784)) < 0.2)
    return {"X": X, "Y": np.eye(10)[random.integers(10, size=len(X))]}


def compare(model, device, rounds, inputs):
    script = Path(__file__).with_name("grad_steps") / f"{model}.dml"
    steps, quickest, losses = STEPS_PER_LAP[device], dict.fromkeys(WAYS, math.inf), {}
    with dmlrt.Runtime(dmlrt.Config.from_dict({"device": device})) as runtime:
        for way in WAYS * rounds:
            args = {"way": way, "laps": LAPS[device], "steps": steps}
            found = runtime.run_file(script, inputs, ["seconds", "first_loss"], args=args)
            quickest[way] = min(quickest[way], min(found["seconds"]) / steps)
            losses[way] = found["first_loss"]
    for way in WAYS:
        ratio = quickest[way] / quickest[WAYS[0]]
        print(
            f"{model:5} {device}  {way:19} {quickest[way] * 1e6:8.1f} us a step  {ratio:5.2f}x"
            f"  loss {losses[way]:.8f}",
            flush=True,
        )
    return all(math.isclose(losses[way], losses[WAYS[0]], rel_tol=LOSS_TOLERANCE) for way in WAYS)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", metavar="MODEL", help=" or ".join(MODELS))
    parser.add_argument("--device", choices=list(LAPS), default="cpu")
    parser.add_argument("--rounds", type=int, default=2, help="how many turns each way takes")
    options = parser.parse_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"there is no model {', '.join(sorted(unknown))}")
    inputs = images()
    agree = [compare(m, options.device, options.rounds, inputs) for m in options.models or MODELS]
    if not all(agree):
        sys.exit("the losses differ")


if __name__ == "__main__":
    main()
