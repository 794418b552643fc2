"""The folders import in one direction, and all of them are installed."""

import ast
import importlib.util
import subprocess
import sys
import tomllib

import pytest

from support.cases import ROOT

MAY_IMPORT = {
    "lang": set(),
    "gpu": set(),
    "instructions": {"lang", "gpu"},
    "runtime": {"lang", "gpu", "instructions", "scripts"},
}


def imported_folders(path):
    package = ".".join(["dmlrt", *path.relative_to(ROOT).parent.parts])
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        names = [each.name for each in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{base}.{each.name}" for each in node.names]
        yield from ([*name.split("."), ""][1] for name in names if name.split(".")[0] == "dmlrt")


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_import_directions(folder):
    found = {each for path in (ROOT / folder).rglob("*.py") for each in imported_folders(path)}
    assert folder in found
    assert found - {folder} <= MAY_IMPORT[folder]


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {
        path.parent for top in [*MAY_IMPORT, "scripts"] for path in (ROOT / top).rglob("*.py")
    }
    assert set(listed) == {
        "dmlrt",
        "dmlrt.training",
        *(".".join(["dmlrt", *each.relative_to(ROOT).parts]) for each in folders),
    }


def test_a_small_script_imports_nothing_heavy():
    code = "import dmlrt, sys; dmlrt.run('x = sum(seq(1, 3))'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "numpy" in loaded
    assert not {"scipy", "pandas", "pyarrow", "cupy", "cuda", "dmlrt.gpu.context"} & set(loaded)
