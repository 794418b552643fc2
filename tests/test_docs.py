"""The manual's examples run, and its generated and listed parts are current."""

import io
import re
import runpy
import shlex
from pathlib import Path

import pandas as pd
import pytest

import dmlrt
from dmlrt.cli import main
from dmlrt.options import parse_options
from support.cases import ROOT
from support.clusters import small_cluster
from support.dml import printed

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The files that examples speak of.
FILES = {
    "measurements.csv": "1,2\n3,4\n",
    "orders.csv": "item,size,price\n Nail,S,7\nbolt,M,\n",
    "fit.dml": "w = colSums(matrix(1, 9, 2))",
    "titanic.csv": "PassengerId,Name,Ticket,Cabin,Age,Survived\n"
    + "".join(f"{row},n,t,c,{row},{row % 2}\n" for row in range(40)),
}


@pytest.fixture(autouse=True)
def among_the_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)


def blocks(language, page="*"):
    found = [
        block
        for each in PAGES
        if each.match(page)
        for block in re.findall(rf"```(?:{language})\n(.*?)```", each.read_text("utf-8"), re.DOTALL)
    ]
    assert found
    return found


# The Python of the others needs more, and that of architecture.md is in test_adding_a_builtin.py.
PYTHON_PAGES = [
    page.name
    for page in PAGES
    if "```python" in page.read_text("utf-8")
    and page.name not in ("gpu.md", "clusters.md", "architecture.md")
]


@pytest.mark.parametrize("page", PYTHON_PAGES)
def test_python_examples(page):
    given = {"dmlrt": dmlrt, "table": pd.DataFrame({"city": ["Graz", "Linz"]})}
    exec("\n".join(blocks("python", page)), given if page == "frames.md" else {})


@pytest.mark.gpu
def test_python_examples_on_the_gpu(real_gpu):
    exec("\n".join(blocks("python", "gpu.md")), {})


def test_python_examples_on_a_cluster():
    import distributed

    names = {"dmlrt": dmlrt, "distributed": distributed}
    with small_cluster() as client:
        code = "\n".join(blocks("python", "clusters.md"))
        exec(re.sub(r"tcp://[\w.:]+", client.scheduler.address, code), names)
        names["client"].close()
    assert names["w"].tolist() == [[9, 9]]


def test_dml_examples():
    for block in blocks("dml|r"):
        shown, promised = printed(block).splitlines(), re.findall(r"# prints (.*)", block)
        assert shown == promised or not promised


def test_the_commands_take_their_words(capsys):
    for line in re.findall(r"(?m)^dmlrt (.*)", "".join(blocks("sh"))):
        words = shlex.split(line, comments=True)
        parse_options(words)
        if promised := re.findall(r"# prints (.*)", line):
            assert (main(words), capsys.readouterr().out.splitlines()) == (0, promised)


def test_toml_examples():
    for block in blocks("toml"):
        Path("example.toml").write_text(block)
        if "[model]" in block:
            assert main(["train", "example.toml", "--out", "run", "--set", "train.epochs=1"]) == 0
        else:
            assert dmlrt.Config.from_file("example.toml") != dmlrt.Config()


def test_the_error_in_the_readme(capsys):
    Path("model.dml").write_text(
        "predict = function(matrix[double] H, matrix[double] w) return (matrix[double] score) {\n"
        "  score = H %*% w\n}"
    )
    Path("train.dml").write_text(
        'source("model.dml") as m\nH = matrix(1, 128, 10)\ny = m::predict(H, matrix(1, 64, 1))'
    )
    assert main(["train.dml"]) == 1
    assert capsys.readouterr().err in blocks("text", "README.md")


def test_the_session_of_the_repl(monkeypatch, capsys):
    [lines] = [each.splitlines() for each in blocks("text") if each.startswith("dml> ")]
    typed = [line.removeprefix("dml> ") for line in lines if line.startswith("dml> ")]
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(typed)))
    assert main(["repl"]) == 0
    assert capsys.readouterr().out.splitlines() == [x for x in lines if not x.startswith("dml> ")]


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
