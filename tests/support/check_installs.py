"""Installs the last commit with each extra alone, from a wheel and from a git URL, and uses it.

    python tests/support/check_installs.py [EXTRA ...]

Each install has a new environment, and runs in an empty folder with nothing on its PATH. With no
extra, the same uses must fail and name the extra that they lack.
"""

import argparse
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PRELUDE = """
import sys, dmlrt, numpy as np
X = np.random.default_rng(0).normal(size=(200, 3))
y = X @ [1.0, 2.0, 3.0]
def total(script, **settings):
    return dmlrt.run(script, {"X": X, "y": y}, ["s"], config=dmlrt.Config.from_dict(settings))["s"]
"""
BARE = """
assert np.isclose(total("s = 0; for (i in 1:1e7) s = s + 1; s = s + sum(X)"), 1e7 + X.sum())
model = dmlrt.train({"model": {"layers": [{"type": "dense"}]}}, (X, y), out="run", progress=False)
assert dmlrt.load_model("run").predict(X).shape == (200,)
"""
USES = {
    "apache": "assert np.isclose(total('s = sum(lm(X=X, y=y, verbose=FALSE))'), 6)",
    "dask": """
settings = {"partition_above": "1KB", "workers": 2}
assert np.isclose(total("s = sum(X * 2)", exec="dask", dask=settings), 2 * X.sum())""",
    "examples": """
from dmlrt.cli import main
sys.exit(main(["example", "lstm_digits", "-nvargs", "epochs=1"]))""",
    # With no card, all that can be shown is that the libraries load.
    "gpu": """
try:
    assert np.isclose(total("s = sum(X * 2)", device="gpu", gpu={"force": True}), 2 * X.sum())
except dmlrt.DMLError as error:
    from importlib.util import find_spec
    if "driver" not in str(error) or not find_spec("cupy"):
        raise
    from dmlrt.gpu.nvidia.library import _TITLES, _open
    assert all(map(_open, _TITLES)) and __import__("cupy").ndarray""",
    "onnx": """
config = {"model": {"layers": [{"type": "dense"}]}}
dmlrt.train(config, (X, y), progress=False).export_onnx("model.onnx")
__import__("onnx").checker.check_model("model.onnx")""",
    "pandas": "assert total('s = as.frame(X)').iloc[0, 0] == X[0, 0]",
    "sklearn": """
from dmlrt.sklearn import DMLRegressor
assert DMLRegressor(lr=0.01, epochs=50).fit(X, y).score(X, y) > 0.9""",
}


def pip(python, *words):
    done = subprocess.run([python, "-m", "pip", *words], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)


def outcome(python, use):
    with tempfile.TemporaryDirectory() as folder:
        environment = {"PATH": "", "HOME": folder}
        command = [python, "-c", PRELUDE + use]
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def faults_of(source, extra):
    """With no extra, it is the bare install that is checked."""
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder)
        python = f"{folder}/bin/python"
        requirement = f"dmlrt[{extra}] @ {source}" if extra else f"dmlrt @ {source}"
        pip(sys.executable, "--python", python, "install", "--no-compile", requirement)
        subprocess.run([f"{folder}/bin/dmlrt", "--version"], check=True, capture_output=True)
        if (done := outcome(python, USES.get(extra, BARE))).returncode:
            yield done.stderr
        for name, use in {} if extra else USES.items():
            if not (done := outcome(python, use)).returncode or f"[{name}]" not in done.stderr:
                yield f"the missing extra {name} is not named:\n{done.stderr}"


def main():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert USES.keys() == declared["optional-dependencies"].keys() - {"dev"}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("extras", nargs="*", default=["", *USES], help="'' is the bare install")
    extras, failed = parser.parse_args().extras, False
    url = "git+" + ROOT.as_uri().replace("://", "://localhost")  # older pips want a host
    with tempfile.TemporaryDirectory() as folder:
        pip(sys.executable, "wheel", "--no-deps", "--wheel-dir", folder, url)
        sources = {"wheel": next(Path(folder).glob("*.whl")).as_uri(), "git URL": url}
        for extra in extras:
            for title, source in sources.items():
                faults = list(faults_of(source, extra))
                print(f"{extra or 'no extra'}, {title}:", *(faults or ["works"]), flush=True)
                failed |= bool(faults)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
