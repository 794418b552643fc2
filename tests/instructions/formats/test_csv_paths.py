"""The result never depends on the parser that ran, on threads, or on where the blocks end."""

import subprocess
import sys

import numpy as np
import pytest

from dmlrt.instructions.formats import lines
from dmlrt.instructions.formats.csv import arrow, frame, matrix, table
from dmlrt.instructions.native.policy import Policy
from dmlrt.lang.errors import Fault
from support.files import Listener, contents, read

NUMBERS = ["1", "-2.5", "1e3", ".5", "7.", "0", "0.1234567890123456789", "1e999", "4.9e-324"]
ODD_NUMBERS = [
    *["", " ", " 3 ", "\t4", "+5", "+-5", '"6"', '" 7"', '""', "NA", " NA", '"NA"', "-9", " -9"],
    *["nan", "-NaN", "nan(1)", "inf", "+Inf", "infinity", "1_0", "0x10", "1d", "1e", "true", "."],
    *["١", "\ufeff1", "1\0", "1\x0c", "\xa01", "1,5", "1 2", '"1\n"', "1\n", "1\r", "\n \n", "#1"],
]
WORDS = ["a", "b c", "é😀", "1", "", "NA", '"x,y"', '"x;y"', '"say ""hi"""', '"two\nlines"']
ODD_WORDS = [
    *[
        " a ",
        "\ta",
        '" a"',
        '"a "',
        ' "a"',
        '"a" ',
        '"a"b',
        'a"b',
        '"',
        '""',
        '""""',
        '"\r\n"',
        " ",
    ],
    *[
        '"a\rb"',
        "a\0",
        "\ufeffa",
        "a\n",
        "a\r",
        "\n \n",
        ",",
        "\xa0a",
        "a\x0c",
        "w" * 70,
        "é" * 32,
        '"' + 'w""' * 30 + '"',
        "\\",
        "'",
    ],
]


def random_table(random, usual, odd):
    sep, end = ",,;\t"[random.integers(4)], ["\n", "\n", "\r\n", "\r"][random.integers(4)]
    width = random.integers(1, 4)
    cells = [usual[i] for i in random.integers(len(usual), size=12 * width)]
    for at in random.integers(len(cells), size=random.integers(3)):
        cells[at] = odd[random.integers(len(odd))]
    top = [sep.join(["1,5" if sep == ";" and random.random() < 0.5 else "1"] * width)] * 40
    if "1,5" in top[0]:
        cells = [cell.replace(".", ",") for cell in cells]
    rows = [sep.join(cells[at : at + width]) for at in range(0, len(cells), width)]
    return (end.join(top + rows) + end * random.integers(2)).encode(), sep


def outcome(path, threads=1, native="never", **options):
    session = Listener(threads=threads, native=Policy(native))
    try:
        return contents(read(path, session, format="csv", **options)), sorted(session.warnings)
    except Fault as fault:
        return fault.message


@pytest.mark.parametrize(
    "usual, odd, options",
    [
        (NUMBERS, ODD_NUMBERS, {}),
        (NUMBERS, ODD_NUMBERS, {"naStrings": ("-9", "NA"), "default": 8.0}),
        (["0", "255", "007"], ["-0", "9" * 15, "9" * 25, "1 2", "1|2", " 3", "", "1.5"], {}),
        (WORDS, ODD_WORDS, {"data_type": "frame"}),
        (WORDS, ODD_WORDS, {"data_type": "frame", "keep_quotes": True, "naStrings": ("NA",)}),
    ],
    ids=["matrix", "matrix with options", "counts", "frame", "frame with options"],
)
def test_every_path_agrees(tmp_path, monkeypatch, usual, odd, options):
    path, random, quick = tmp_path / "t.csv", np.random.default_rng(7), []
    module, name = (frame, "texts") if "data_type" in options else (arrow, "_parse")
    parse = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *a: quick.append(made := parse(*a)) or made)
    for _ in range(50):
        content, sep = random_table(random, usual, odd)
        path.write_bytes(content)
        with monkeypatch.context() as patch:
            patch.setattr(matrix._Parser, "quickly", lambda *_: None)
            patch.setattr(frame, "_quickly", lambda *_: None)
            expected = outcome(path, sep=sep, **options)
        with monkeypatch.context() as patch:
            patch.setattr(lines, "BLOCK_BYTES", int(random.integers(20, 90)))
            assert outcome(path, sep=sep, **options) == expected, content
            assert outcome(path, native="at once", sep=sep, **options) == expected, content
            patch.setattr(table, "ARROW_FROM", 0)
            patch.setattr(table, "BLOCK_BYTES", lines.BLOCK_BYTES)
            assert outcome(path, threads=2, sep=sep, **options) == expected, content
    assert sum(batch is not None for batch in quick) > 50


def test_a_cell_longer_than_many_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 16)
    essay = "line, with a comma\n" * 200 + "end"
    (tmp_path / "t.csv").write_text(f'1,"{essay}"\n2,b\n3,c,d\n')
    with pytest.raises(Fault, match="line 203: the row has 3 cells"):
        read(tmp_path / "t.csv", data_type="frame", format="csv")


def test_without_pyarrow(tmp_path):
    (tmp_path / "x.csv").write_text("1,2\n" * 100)
    (tmp_path / "x.parquet").write_bytes(b"PAR1\x15")
    script = """
import sys, numpy, types
from dmlrt.instructions.formats.csv import table
from dmlrt.instructions.formats.options import Options
from dmlrt.instructions.formats.reading import read_value
from dmlrt.instructions.native.policy import Policy
session = types.SimpleNamespace(dtype=numpy.dtype(float), threads=2, require_io=len)
session.native = Policy()
print(read_value("x.csv", Options(), session).sum(), {"pyarrow", "scipy"} & set(sys.modules))
sys.modules["pyarrow"] = None
table.ARROW_FROM = 0
print(read_value("x.csv", Options(), session).sum())
try:
    read_value("x.parquet", Options(), session)
except Exception as fault:
    print(fault.help)
"""
    command = [sys.executable, "-c", script]
    output = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    assert output.splitlines() == ["300.0 set()", "300.0", "pip install pyarrow"]
