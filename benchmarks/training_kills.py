"""A run that is killed and resumed again and again must end as one that was left alone.

    python benchmarks/training_kills.py [--kills 20] [--seed 0] [--config FILE [--set KEY=VALUE]]

Each SIGKILL comes at a random time in a random epoch, or while the process starts. Every other one
then waits until a checkpoint is being written.

Without a config it trains on made-up images, with every kind of state: dropout, running statistics,
a schedule, clipping and a short last batch.
"""

import argparse
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

CONFIG = """
[data]
path = "images.csv"
target = 65
shape = [1, 8, 8]

[model]
layers = [
  { type = "conv2d", filters = 4, size = 3, padding = 1 },
  { type = "batch_norm", activation = "relu" },
  { type = "max_pool", size = 2 },
  { type = "dropout", rate = 0.2 },
  { type = "gru", steps = 4, hidden = 12 },
  { type = "dense", units = 3 },
]

[train]
optimizer = { type = "adamw", lr = 0.003 }
schedule = { type = "cosine", warmup = 20 }
clip = { norm = 1 }
batch_size = 50
epochs = 300
"""


def made_up_config(folder: Path) -> Path:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1030, 64))
    labels = (X @ rng.normal(size=(64, 3))).argmax(axis=1)
    np.savetxt(folder / "images.csv", np.column_stack([X, labels]), "%.4g", ",")
    (folder / "images.toml").write_text(CONFIG)
    return folder / "images.toml"


def half_written(run: Path) -> dict[Path, int]:
    """The hidden folders in which new checkpoints are made, and when they last changed."""
    try:
        return {each: each.stat().st_mtime_ns for each in (run / "checkpoints").glob(".dmlrt-*")}
    except OSError:
        return {}


def kill_once(command: list[str], run: Path, epoch: int, delay: float, *, in_a_write: bool) -> bool:
    """So long after an epoch, or for 0 after the start. Tells if a checkpoint is half written."""
    before = half_written(run)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        for line in child.stdout if epoch else ():
            if (found := re.match(rb"epoch (\d+)", line)) and int(found[1]) >= epoch:
                break
        time.sleep(delay)
        while in_a_write and child.poll() is None and half_written(run).items() <= before.items():
            time.sleep(0.0001)
        child.kill()
        said = child.stderr.read().decode()
    if child.returncode != -signal.SIGKILL:
        sys.exit(f"the run ended by itself, with status {child.returncode}\n{said}")
    return not half_written(run).items() <= before.items()


def main(options: argparse.Namespace, folder: Path) -> int:
    config, rng = options.config or made_up_config(folder), random.Random(options.seed)
    train = [sys.executable, "-m", "dmlrt", "train", str(config)]
    train += [f"--set={each}" for each in options.set]
    alone, killed = folder / "alone", folder / "killed"
    with subprocess.Popen([*train, "--out", alone], stdout=subprocess.PIPE) as child:
        times = [time.perf_counter(), *(time.perf_counter() for _ in child.stdout)]
    if child.returncode:
        return 1
    epochs = len((alone / "metrics.csv").read_text().splitlines()) - 1
    starting, an_epoch = times[2] - times[0], (times[-1] - times[2]) / epochs
    resume, in_writes = [*train, "--out", str(killed), "--resume"], 0
    # The last epochs are spared, so that the wait for a checkpoint does not outlast the run.
    moments = sorted(rng.randint(1, max(epochs * 2 // 3, 1)) for _ in range(options.kills))
    for kill, epoch in enumerate(moments):
        epoch, longest = (0, starting / 2) if kill % 6 == 0 else (epoch, an_epoch)
        delay = rng.uniform(0, longest)
        in_writes += kill_once(resume, killed, epoch, delay, in_a_write=kill % 2 == 1)
    last = subprocess.run(resume, check=True, capture_output=True, text=True)
    print(f"{options.kills} kills, of which {in_writes} left a checkpoint half written")
    print(f"the last start: {last.stdout.splitlines()[0]}")
    differing = 0
    for name in ("best", "latest"):
        a, b = (load_file(run / "checkpoints" / f"{name}.safetensors") for run in (alone, killed))
        same = sum(a[key].tobytes() == b[key].tobytes() for key in a)
        print(f"{name}: {same} of {len(a)} matrices are the same, bit for bit")
        differing += len(a) - same
    return int(differing > 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--config")
    parser.add_argument("--set", action="append", default=[])
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(parser.parse_args(), Path(scratch)))
