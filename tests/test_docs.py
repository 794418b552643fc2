"""The manual's examples run, and its generated and listed parts are current."""

import re
import runpy

import pytest

from dmlrt.runtime.config import SETTINGS
from support.cases import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_examples(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})


@pytest.mark.parametrize("page", ["README.md", "docs/embedding.md", "docs/training.md"])
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(page)


@pytest.mark.gpu
def test_python_examples_on_the_gpu(real_gpu):
    run_examples("docs/gpu.md")


def test_the_reference_is_that_of_the_table():
    writer = runpy.run_path(str(ROOT / "docs" / "write_builtins.py"))
    assert writer["PAGE"].read_text("utf-8") == writer["page"](), "run docs/write_builtins.py"


def test_every_setting_is_documented():
    text = (ROOT / "docs" / "command-line.md").read_text("utf-8")
    assert [key for key in SETTINGS if f"`{'.'.join(key.split('.')[:2])}`" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([\w/.-]+\.md)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).is_file()] == []
