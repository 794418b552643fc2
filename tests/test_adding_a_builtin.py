"""The module that docs/architecture.md shows is all that two new builtins take."""

import os
import re
import shutil
import subprocess
import sys

from support.cases import ROOT

USE = """if True:
    import runpy, sys
    import numpy as np
    import dmlrt, dmlrt.gpu.context
    from support.fake_gpu.machine import FakeMachine
    from dmlrt.instructions.fused.target import _HostKernel

    X = np.array([[-8.0, 1, 27]])
    script = "Y = cbrt(X) + cbrt(8); s = sum(Y); dX = grad(s, X)"
    dmlrt.gpu.context.Loader = FakeMachine
    compiled, kernel = [], _HostKernel._kernel
    _HostKernel._kernel = lambda self, *key: compiled.append(self) or kernel(self, *key)
    for settings in ({"optimize": False}, {}, {"device": "gpu", "gpu.force": True}):
        with dmlrt.Runtime(dmlrt.Config.from_dict(settings)) as runtime:
            if not settings:
                runtime._engine.native_mode = "at once"
            given = runtime.run(script, {"X": X}, ["Y", "dX"])
            assert np.allclose([given["Y"], given["dX"]], [[[0, 3, 5]], [[1 / 12, 1 / 3, 1 / 27]]])
    assert any(node.builtin.name == "cbrt" for each in compiled for node in each._group.nodes)
    given = dmlrt.run("s = sum(rowRange(X)); dX = grad(s, X)", {"X": X}, ["s", "dX"])
    assert (given["s"], given["dX"].tolist()) == (35, [[-1, 0, 1]])
    assert "The cube root." in runpy.run_path(sys.argv[1])["builtins_page"]()"""


def test_one_file_gives_every_form(tmp_path):
    package = shutil.copytree(ROOT / "api", tmp_path / "dmlrt")
    for folder in ("lang", "gpu", "instructions", "runtime", "scripts"):
        shutil.copytree(ROOT / folder, package / folder)
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    [module] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (package / "instructions" / "builtins" / "new.py").write_text(module)
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "tests")}
    command = [sys.executable, "-c", USE, ROOT / "docs" / "write_reference.py"]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
