"""CSV files as people save them: the clean twin's value, or an error that names the place."""

import gzip

import numpy as np
import pytest

from dmlrt.instructions.formats import lines
from dmlrt.instructions.frames.frame import CellType, Column, Frame
from dmlrt.lang.errors import Fault
from support.files import Listener, contents, read, rows_of, write

NUMBERS = "1.5,20,3000.25\n4,-5.25,6\n7,8,9.75\n"
CITIES = 'city,people,area\nZürich,421878,87.9\n"Graz, Styria",291072,127.6\nOslo,709037,454.1\n'
FRAME = {"data_type": "frame", "header": True}


@pytest.fixture
def load(tmp_path):
    def load(content, **options):
        (tmp_path / "t.csv").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        session = Listener()
        return read(tmp_path / "t.csv", session, **{"format": "csv", **options}), session.warnings

    return load


def assert_told(warnings, words):
    assert len(warnings) == len(words)
    assert all(word in warning for word, warning in zip(words, warnings, strict=True))


def with_sep(table, sep):
    return table.replace(",", sep).replace(f"Graz{sep}", "Graz,")


EITHER_KIND = {
    "crlf": (lambda t: t.replace("\n", "\r\n"), []),
    "doubled returns": (lambda t: t.replace("\n", "\r\r\n"), []),
    "cr": (lambda t: t.replace("\n", "\r"), []),
    "no last line end": (str.rstrip, []),
    "blank lines": (lambda t: "\n" + t.replace("\n", "\n \n\n"), []),
    "padding": (lambda t: with_sep(t, " \t, "), []),
    "utf-8 mark": (lambda t: t.encode("utf-8-sig"), []),
    "utf-16": (lambda t: t.encode("utf-16"), []),
    "utf-16 unmarked": (lambda t: t.encode("utf-16-be"), []),
    "utf-32": (lambda t: t.encode("utf-32"), []),
    "gzip under a plain name": (lambda t: gzip.compress(t.encode("utf-16")), []),
    "tabs": (lambda t: with_sep(t, "\t"), ["a tab"]),
    "bars": (lambda t: with_sep(t, "|"), ["'|'"]),
    "sep line": (lambda t: "sep=;\n" + with_sep(t, ";"), []),
    "decimal commas": (lambda t: with_sep(t, ";").replace(".", ","), ["';'", "decimals"]),
    "title": (lambda t: "Annual report\n" + t, ["line 1: 1 line above"]),
    "padded title": (lambda t: "Annual report,,\n,,\n" + t, ["Annual report"]),
    "title and semicolons": (lambda t: "Report, final\n" + with_sep(t, ";"), ["';'", "above"]),
    "comments": (lambda t: "# rows: 3\n# by,hand\n" + t, ["2 lines above"]),
    "last separator": (lambda t: t.replace("\n", ",\n"), ["1 empty column"]),
    "empty rows below": (lambda t: t + ",,\n,,\n", ["2 empty rows"]),
}


@pytest.mark.parametrize("name", EITHER_KIND)
@pytest.mark.parametrize(
    "clean, options", [(NUMBERS, {}), (CITIES, FRAME)], ids=["matrix", "frame"]
)
def test_twins(load, name, clean, options):
    change, told = EITHER_KIND[name]
    found, warnings = load(change(clean), **options)
    assert contents(found) == contents(load(clean, **options)[0])
    assert_told(warnings, told)


@pytest.mark.parametrize(
    "content, options, told",
    [
        ("a,b,c\n" + NUMBERS, {}, ["line 1: this line is taken to be a header"]),
        ("2024 in figures\na,b,c\n" + NUMBERS, {}, ["1 line above", "line 2"]),
        (",b,c\n" + NUMBERS, {}, ["header"]),
        ("Report\n\nsize,,\na,b,c\n" + NUMBERS, {}, ["2 lines above", "line 4"]),
        ("id,2019,2020\n" + NUMBERS, {"header": True}, []),
        (",,\n" + NUMBERS, {"header": True}, []),
        ("Report\n2018,2019,2020\n" + NUMBERS, {"header": True}, ["above"]),
        ("  1.5   20 3000.25\n4  -5.25 6 \n7\t8 9.75", {}, ["white space"]),
        ('+1.5,2e1,"3,000.25"\n4.,−5.25,"6"\n7,8,.975E1', {}, ["group thousands"]),
        ("1,5;20;3.000,25\n4;-5,25;6\n7;8;9,75", {"sep": ";"}, ["group thousands"]),
        ("1,5;20;3\xa0000,25\n4;-5,25;6\n7;8;9,75", {"sep": ";"}, ["decimals"]),
        ("1,500;20;3000,250\n4;-5,250;6\n7;8;9,750", {"sep": ";", "decimal": ","}, []),
    ],
)
def test_twins_of_a_matrix(load, content, options, told):
    found, warnings = load(content, **options)
    assert contents(found) == contents(load(NUMBERS)[0])
    assert_told(warnings, told)


@pytest.mark.parametrize(
    "content, options, told",
    [
        (CITIES.encode("cp1252"), FRAME, ["Windows-1252"]),
        (CITIES.encode("mac_roman"), {**FRAME, "encoding": "mac_roman"}, []),
        (CITIES, {"data_type": "frame", "rows": 3}, ["as the stated size shows"]),
        ("2024-05-01\n" + CITIES, FRAME, ["above"]),
        ("Place,Size,\n" + CITIES, FRAME, ["above"]),
        (CITIES, {"data_type": "frame", "format": None}, ["taken to be a header"]),
    ],
)
def test_twins_of_a_frame(load, content, options, told):
    found, warnings = load(content, **options)
    assert contents(found) == contents(load(CITIES, **FRAME)[0])
    assert_told(warnings, told)


@pytest.mark.parametrize(
    "content, options, expected, told",
    [
        ("1\n\n3\n\n", {}, [[1], [0], [3]], ["line 2: empty cells"]),
        ("1\r\r\n3\r\r\n", {}, [[1], [3]], []),
        ("1,2\n,\n3,4\n", {}, [[1, 2], [0, 0], [3, 4]], ["line 2: empty cells"]),
        ("1,\n,\n", {"default": 7.0}, [[1, 7], [7, 7]], []),
        ("1,\n,\n", {"rows": 2, "cols": 2, "nnz": 1}, [[1, 0], [0, 0]], []),
        ("1,2,\n3,4,\n", {"fill": False}, [[1, 2], [3, 4]], ["1 empty column"]),
        ("-9,-9.0\n?,inf\n", {"naStrings": ("-9",)}, [[np.nan, -9], [np.nan, np.inf]], ["NaN"]),
        ("1.250;2\n", {"sep": ";"}, [[1.25, 2]], []),
        ("lost,lost\n1,2\n", {"naStrings": ("lost",)}, [[np.nan, np.nan], [1, 2]], []),
        ("TRUE,false\n", {}, [[1, 0]], []),
    ],
)
def test_cells_of_a_matrix(load, content, options, expected, told):
    found, warnings = load(content, **options)
    np.testing.assert_array_equal(found, np.array(expected, float), strict=True)
    assert_told(warnings, told)


@pytest.mark.parametrize(
    "content, options, expected, told",
    [
        ('"a\r\nb"," c "\r\n"""",""\r\n', {}, [["a\nb", " c "], ['"', None]], []),
        ('"a,b","c""d"\n', {"keep_quotes": True}, [['"a,b"', '"c""d"']], []),
        (
            '5" disk,1\n"open,2\n"x",3',
            {},
            [['5" disk', "1"], ['"open', "2"], ["x", "3"]],
            ["line 2"],
        ),
        ("a,b\nc\n", {}, [["a", "b"], ["c", None]], ["line 2: the row has 1 of 2"]),
        ("NA,null\n", {}, [["NA", "null"]], []),
        ("NA,null\n", {"naStrings": ("NA",)}, [[None, "null"]], []),
        ("n\n1\n2\n", {}, [["n"], ["1"], ["2"]], ["looks like names"]),
        ("tags\na;b\nc;d\n", {"header": True}, [["a;b"], ["c;d"]], []),
        ('x,"1,2"\n', {}, [["x", "1,2"]], []),
        ("x;1,5\n", {"sep": ";", "schema": "STRING,STRING"}, [["x", "1,5"]], []),
        ("1,5;2.000\n", {"sep": ";"}, [["1.5", "2.000"]], ["decimals", "column 2 is left"]),
        ("n;x\nNA;1,5\n", {"schema": "INT32,FP64"}, [[None, 1.5]], ["';'", "header", "','", "NA"]),
        ('"1,5",1.125\n', {"schema": "STRING,FP64"}, [["1,5", 1.125]], []),
        ("1,2\n", {"schema": "INT32"}, [[1, 2]], []),
        (
            "#fff,\n#000,black\n#f00,red\n",
            {},
            [["#fff", None], ["#000", "black"], ["#f00", "red"]],
            [],
        ),
        ("a;1\nb;2\n", {"sep": ","}, [["a;1"], ["b;2"]], ["seem parted by ';'"]),
        ("a,1\nTotal,1\n", {}, [["a", "1"], ["Total", "1"]], ["looks like a total"]),
        ("a,b\nx,b\na,b\n", {"header": True}, [["x", "b"], ["a", "b"]], ["row 2 repeats"]),
        ("x;1,250\n", {"sep": ";"}, [["x", "1,250"]], ["'1,250' is ambiguous"]),
        ("e\u0301\n", {}, [["e\u0301"]], ["accents"]),
        ("a,b\n", {"header": True}, [], ["no rows"]),
    ],
)
def test_cells_of_a_frame(load, content, options, expected, told):
    found, warnings = load(content, data_type="frame", **options)
    assert rows_of(found) == expected
    assert_told(warnings, told)


@pytest.mark.parametrize(
    "content, options, message",
    [
        ("1,2\n3,4,5\n6,7,8\n", {}, "line 1: the row has 2 cells"),
        ("1,x\n3,4\n", {}, "line 1: in column 2, 'x' is not a number"),
        ("30d,5f\n3,4\n", {}, "line 1: in column 1, '30d'"),
        ("a,b\nkg,m\n1,2\n", {}, "line 2: in column 1, 'kg'"),
        ("a,b\n1,2\n", {"header": False}, "line 1: in column 1, 'a'"),
        ("a,b,c\n1,2\n3,4\n", {}, "line 1: the header has 3 cells"),
        ("1,2\r\n\r\n3,1_0\r\n", {}, "line 3: in column 2, '1_0'"),
        ("1,5;2\n2.5;3\n", {"sep": ";"}, "line 1: in column 1, '1,5' does not fit"),
        ("1,5;2\n2.500;3\n", {"sep": ";"}, "line 2: in column 1, '2.500' is ambiguous"),
        ('1.5,"45,000"\n', {}, "'45,000' is ambiguous"),
        ("1,2\n3,\n", {"fill": False}, "line 2: the cell in column 2 is empty"),
        ("hello\n", {}, "no numbers"),
        (" \n\n", {}, "is empty"),
        ("```csv\n1,2\n```\n", {}, "line 1: this is a Markdown code fence"),
        ("a,b\nx,y,z\nu,v,w\n", FRAME, "line 2: the row has 3 cells"),
        ('a,b\n"x\ny",1\nz,2.5\n', {**FRAME, "schema": "STRING,INT32"}, "line 4: .*'2.5'"),
        ("a,b\n1,2\n", {**FRAME, "schema": "INT32,INT32,FP64"}, "3 types, but the file has 2"),
        ("a,1\nb,2\n\0\0\0", FRAME, "line 3: a zero byte"),
        ("a,1\nb,2\n", {"data_type": "frame", "rows": 1}, "has 2 rows, but is said to have 1"),
        ("é,1\n".encode() + b"\xe9,2\n", FRAME, "line 2: the byte 0xe9"),
        ("a,b\n1,2\n".encode("utf-16")[:-1], FRAME, "line 2: the text is not valid utf-16"),
    ],
)
def test_refusals(load, content, options, message):
    with pytest.raises(Fault, match=rf"t\.csv.*{message}"):
        load(content, **options)


def test_a_guess_is_told_once(load, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 16)
    assert_told(load("1,2\n" + "NA,\n" * 50)[1], ["NaN", "line 2: empty cells"])


@pytest.mark.parametrize("zeros_first", [True, False])
def test_rows_that_turn_dense_or_sparse(load, monkeypatch, zeros_first):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 64)
    X = np.vstack([np.eye(20), np.ones((20, 20))][:: 1 if zeros_first else -1])
    assert np.array_equal(load("\n".join(",".join(map(str, row)) for row in X))[0], X)


@pytest.mark.parametrize("odd", ["w", "é", "w\0", "w" * 40])
def test_words_that_recur_in_many_blocks(load, monkeypatch, odd):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 4096)
    words = [odd, "w"] + [f"customer {row % 500}" for row in range(20_000)]
    column = load("\n".join(words), data_type="frame", rows=len(words))[0].columns[0]
    assert column.cells() == words
    assert odd != "w" or len(column.words) == 501


def test_parts_that_repeat_the_header(tmp_path):
    for name, content in {"part-0": "", "part-1": "a,b\n1,2", "part-2": "a,b\n3,x\n"}.items():
        (tmp_path / name).write_text(content)
    assert rows_of(read(tmp_path, format="csv", **FRAME)) == [["1", "2"], ["3", "x"]]
    with pytest.raises(Fault, match="part-2, line 2"):
        read(tmp_path, format="csv", header=True)


def test_formulas_are_escaped_only_on_request(tmp_path):
    cells = ["=1+1", "@SUM(A1)", "-cmd", "+x,y", "\t=1", "-2.5", "a=b"]
    frame = Frame([Column.of_cells(cells), Column.of_cells([-1] * 7, CellType.INT32)], ["=a", "b"])
    write(frame, tmp_path / "f.csv", header=True)
    assert contents(read(tmp_path / "f.csv")) == contents(frame)
    write(frame, tmp_path / "f.csv", header=True, escape_formulas=True)
    found = read(tmp_path / "f.csv")
    assert found.names == ("'=a", "b")
    assert found.columns[0].cells() == [f"'{cell}" for cell in cells[:5]] + cells[5:]
    assert found.columns[1].cells() == [-1] * 7


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_replacement_character_is_text_like_any_other(load, encoding):
    frame, _ = load("a\nx\ufffd\n".encode(encoding), **FRAME, encoding=encoding)
    assert rows_of(frame) == [["x\ufffd"]]
