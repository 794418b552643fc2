"""The manual's examples run, and its generated and listed parts are current."""

import re
import runpy

import pytest

from support.cases import ROOT
from support.dml import printed

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_examples(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})


@pytest.mark.parametrize("page", ["README.md", "docs/embedding.md", "docs/training.md"])
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(page)


def test_dml_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "measurements.csv").write_text("1,2\n3,4\n")
    (tmp_path / "orders.csv").write_text("item,count\nnail,7\n")
    blocks = [
        b
        for page in PAGES
        for b in re.findall(r"```dml\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    ]
    assert len(blocks) > 5
    for block in blocks:
        shown, promised = printed(block).splitlines(), re.findall(r"# prints (.*)", block)
        assert shown == promised or not promised


@pytest.mark.gpu
def test_python_examples_on_the_gpu(real_gpu):
    run_examples("docs/gpu.md")


def test_the_reference_is_that_of_the_records():
    for name, page in runpy.run_path(str(ROOT / "docs" / "write_reference.py"))["PAGES"].items():
        assert (ROOT / "docs" / name).read_text("utf-8") == page(), "run docs/write_reference.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([\w/.-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        text = (page.parent / (file or page.name)).read_text("utf-8")
        headings = re.findall(r"(?m)^#+ (.*)", text.lower())
        assert anchor in [
            "",
            *(re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings),
        ]
