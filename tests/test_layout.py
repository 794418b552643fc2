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
    "runtime": {"lang", "gpu", "instructions"},
}


def imported_folders(text, path):
    """What follows `dmlrt.` in each import of the file at `path`, wherever that stands in it."""
    package = ".".join(["dmlrt", *path.relative_to(ROOT).parent.parts])
    for node in ast.walk(ast.parse(text)):
        names = [each.name for each in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{base}.{each.name}" for each in node.names]
        yield from ([*name.split("."), ""][1] for name in names if name.split(".")[0] == "dmlrt")


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_import_directions(folder):
    found = [
        (each, str(path.relative_to(ROOT)))
        for path in (ROOT / folder).rglob("*.py")
        for each in imported_folders(path.read_text("utf-8"), path)
    ]
    assert found
    assert not [(each, path) for each, path in found if each not in {folder, *MAY_IMPORT[folder]}]


@pytest.mark.parametrize(
    "text",
    [
        "from ..runtime.config import Config",
        "from .. import runtime",
        "import os, dmlrt.runtime.config",
        "def late():\n from dmlrt import runtime",
        "if TYPE_CHECKING:\n from ..runtime import config",
    ],
)
def test_every_way_of_importing_is_seen(text):
    assert list(imported_folders(text, ROOT / "lang" / "module.py")) == ["runtime"]


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    tops = [*MAY_IMPORT, "scripts", "api"]
    folders = {path.parent.relative_to(ROOT) for top in tops for path in (ROOT / top).rglob("*.py")}
    assert set(listed) == {
        ".".join(["dmlrt", *each.parts]).replace("dmlrt.api", "dmlrt") for each in folders
    }


def test_a_small_script_imports_nothing_heavy():
    code = "import dmlrt, sys; dmlrt.run('x = sum(seq(1, 3))'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "numpy" in loaded
    assert not {"scipy", "pandas", "pyarrow", "cupy", "cuda", "dmlrt.gpu.context"} & set(loaded)
