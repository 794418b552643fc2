"""Choosing a format, sidecars, and the files of other programs."""

import json
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import scipy.io
import scipy.sparse

from dmlrt.instructions.frames.frame import Column, Frame
from dmlrt.instructions.sparsity import dense
from dmlrt.instructions.values import ListValue
from dmlrt.lang.errors import Fault
from support.dml import failure, printed
from support.files import Listener, contents, read, rows_of, write

X = np.array([[1.5, 0, 2], [0, -3, 0]])
MM = "%%MatrixMarket matrix coordinate real general\n"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(name, content):
    with open(name, "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
    return name


@pytest.mark.parametrize(
    "name, start",
    [
        ("x", b"1 1 1.5\n"),
        ("new/folder/x.CSV", b"1.5,0,2.0\n"),
        ("x.tsv", b"1.5\t0\t2.0\n"),
        ("x.mtx", MM.encode()),
        ("x.svm", b"2.0,1:1.5\n"),
        ("x.bin", b"SEQ"),
        ("x.npy", b"\x93NUMPY"),
        ("x.parquet", b"PAR1"),
        ("x.csv.gz", b"\x1f\x8b"),
    ],
)
def test_the_extension_chooses_the_format_to_write(tmp_path, name, start):
    write(X, name)
    assert (tmp_path / name).read_bytes().startswith(start)


@pytest.mark.parametrize("format", ["csv", "mm", "libsvm", "binary", "npz", "safetensors"])
def test_the_content_tells_the_format(tmp_path, format):
    write(X, "x.data", format=format)
    (tmp_path / "x.data.mtd").unlink(missing_ok=True)
    assert contents(read("x.data")) == contents(X)


@pytest.mark.parametrize(
    "content, options",
    [
        (
            "% note\r\n2 2 -3\r\n\r\n1\t1   1.5\r\n1 3 2\r\n",
            {"rows": 2, "cols": 3, "format": "text"},
        ),
        ("1 1 1.5\n1 3 2\n2 2 -3\n1 3 2.0\n", {"rows": 2, "cols": 3}),
        (MM.upper() + "%\n\n2 3 3\n1 1 1.5\n1 3 2\n2 2 -3\n\n", {"format": "text"}),
        ("+2 1:1.5  # first\n\n0 2:-3\n", {"format": "libsvm"}),
        ("2;1=1.5\n0;2=-3\n".encode("utf-16"), {"format": "libsvm", "sep": ";", "indSep": "="}),
    ],
)
def test_ordinary_text_files(content, options):
    assert contents(read(put("x", content), **options)) == contents(X)


@pytest.mark.parametrize(
    "content, options, message",
    [
        ("1 1 5\n2 2 6\n", {}, "may be a table of three columns"),
        ("1 1 5\n", {"format": "text"}, "does not show the size"),
        ("1 1 5\n\n1 1 6\n", {"rows": 2, "cols": 2}, r"line 3: the cell \(1, 1\).*from line 1"),
        (
            "1 1 5\n1.5 1 6\n",
            {"rows": 2, "cols": 2, "format": "text"},
            "line 2: there is no row 1.5",
        ),
        ("1 1 5\n2 2\n", {"rows": 2, "cols": 2, "format": "text"}, "line 2: the line has 2 fields"),
        (MM + "2 2 1\n1 1 1\n2 2 2\n", {}, "line 2: 1 entries are promised, but 2 follow"),
        (MM.replace("real", "complex") + "1 1 1\n1 1 1 0\n", {}, "line 1: 'complex' is not"),
        (MM + "2 2 1\n1 1 1\n", {"rows": 3}, "has 2 rows, but is said to have 3"),
        (MM + "2 2 1\n1 1 1\n", {"data_type": "frame"}, "cannot hold a frame"),
        ("1 1:2\n1 0:3\n", {}, "line 2: there is no column 0"),
        ("1 1:2\n1 qid:3 1:2\n", {}, "line 2: 'qid:3' is not 'index:value'"),
        ("1 4:2\n", {"cols": 3}, "line 1: there is no column 4"),
        ("2.5\n", {"data_type": "scalar", "value_type": "int"}, "line 1: '2.5' is not of type int"),
        (b"\x93NUMPY\1\0", {"format": "csv"}, "said to be csv, but is npy"),
        ("1,2\n", {"format": "hdf5"}, "'hdf5' is not supported"),
        ("1,2\n", {"sep": ""}, "'sep' is ''"),
        ("1,2\n", {"data_type": "frame", "naStrings": "\ud800"}, "half of a UTF-16"),
        ("1,2\n", {"rows": 1.5}, "'rows' is 1.5"),
    ],
)
def test_refusals(content, options, message):
    with pytest.raises(Fault, match=f"data.*{message}"):
        read(put("data", content), **options)


def test_a_missing_file_suggests_its_neighbour():
    put("iris.csv", "1\n")
    with pytest.raises(Fault, match="does not exist") as caught:
        read("irsi.csv")
    assert "iris.csv" in caught.value.help


def test_a_sidecar_and_the_arguments():
    put("x", "1;2\n")
    put("x.mtd", json.dumps({"format": "csv", "sep": ";", "rows": -1, "heder": True}))
    assert read("x", session := Listener(), sep=";", rows=1).tolist() == [[1, 2]]
    assert "did you mean 'header'" in session.warnings[0]
    assert rows_of(read("x", data_type="frame")) == [["1", "2"]]
    with pytest.raises(Fault, match=r'sep=",", but x\.mtd says ";"'):
        read("x", sep=",")
    put("x.mtd", "{format: csv, 'cols': 2, data_type: frame,}")
    assert rows_of(read("x")) == [["1", "2"]]
    put("x.mtd", '{\n"format" "csv"}')
    with pytest.raises(Fault, match=r"x\.mtd, line 2"):
        read("x")


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric"])
@pytest.mark.parametrize("form", [np.array, scipy.sparse.coo_array])
def test_matrix_market_with_scipy(symmetry, form):
    A = np.arange(16.0).reshape(4, 4)
    A = {"general": A, "symmetric": A + A.T, "skew-symmetric": A - A.T}[symmetry]
    scipy.io.mmwrite("theirs.mtx", form(A), symmetry=symmetry)
    assert contents(read("theirs.mtx")) == contents(A)
    write(A, "ours.mtx")
    assert np.array_equal(scipy.io.mmread("ours.mtx", spmatrix=False).toarray(), A)


@pytest.mark.parametrize(
    "array, expected",
    [
        (np.asfortranarray(X.astype(">f4")), X),
        (np.array([True, False]), np.array([[1.0], [0.0]])),
        (np.arange(8, dtype=np.uint8).reshape(2, 2, 2), np.arange(8.0).reshape(2, 4)),
        (np.array(7), 7),
    ],
)
def test_arrays_from_numpy(array, expected):
    np.save("x.npy", array)
    np.savez_compressed("x.npz", anything=array)
    assert contents(read("x.npy")) == contents(read("x.npz")) == contents(expected)


def test_what_an_array_would_lose_is_said():
    np.save("big.npy", [2**53 + 1])
    read("big.npy", session := Listener())
    assert "rounded" in session.warnings[0]
    np.save("complex.npy", [1j])
    with pytest.raises(Fault, match="complex128 cannot be a matrix"):
        read("complex.npy")


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_sparse_archives_with_scipy(layout):
    S = scipy.sparse.random_array((200, 100), density=0.01, format=layout, rng=0)
    scipy.sparse.save_npz("theirs.npz", S)
    write(read("theirs.npz"), "ours.npz")
    assert np.array_equal(dense(scipy.sparse.load_npz("ours.npz")), S.toarray())


@pytest.mark.parametrize(
    "name, save, load",
    [
        ("w.npz", lambda arrays, name: np.savez(name, **arrays), np.load),
        ("w.safetensors", safetensors.numpy.save_file, safetensors.numpy.load_file),
    ],
)
def test_named_arrays_with_their_libraries(name, save, load):
    save({"W": X, "b": np.ones((1, 3), np.float16)}, name)
    assert contents(read(name)) == contents(ListValue((X, np.ones((1, 3))), ("W", "b")))
    assert contents(read(name, name="W")) == contents(X)
    with pytest.raises(Fault, match="2 arrays, not one"):
        read(name, data_type="matrix")
    write(ListValue((True, X.T), ("done", "W")), name)
    assert {key: array.tolist() for key, array in dict(load(name)).items()} == {
        "done": True,
        "W": X.T.tolist(),
    }


def test_bfloat16():
    table = json.dumps({"w": {"dtype": "BF16", "shape": [1, 2], "data_offsets": [0, 4]}}).encode()
    put("w.safetensors", struct.pack("<Q", len(table)) + table + bytes.fromhex("c03f20c0"))
    assert read("w.safetensors").tolist() == [[1.5, -2.5]]


def test_parquet_from_arrow(tmp_path):
    (tmp_path / "numbers").mkdir()
    for part in ("part-0.parquet", "part-1.parquet"):
        pq.write_table(pa.table({"a": [1, None], "b": [0.5, 2]}), tmp_path / "numbers" / part)
    assert contents(read("numbers")) == contents(np.array([[1, 0.5], [np.nan, 2]] * 2))
    pq.write_table(pa.table({"name": ["x", None], "n": [1, 2]}), "mixed.parquet")
    assert rows_of(read("mixed.parquet")) == [["x", 1], [None, 2]]
    with pytest.raises(Fault, match="'x' in row 1 of column 'name'"):
        read("mixed.parquet", data_type="matrix")


@pytest.mark.parametrize(
    "value, format, message",
    [
        (Frame([Column.of_cells(["a\nb"])]), "text", "line breaks"),
        (Frame([Column.of_cells(["a" * 70_000])]), "binary", "up to 65535 bytes"),
        (Frame([Column.of_cells(["a"])]), "mm", "cannot hold a frame"),
        (ListValue(("a",)), "npz", "cannot hold a string"),
        (ListValue((1,), ("a/../../b",)), "binary", "cannot have a file of that name"),
    ],
)
def test_what_a_format_cannot_hold_leaves_no_file(tmp_path, value, format, message):
    with pytest.raises(Fault, match=f"cannot write x: .*{message}"):
        write(value, "x", format=format)
    assert not list(tmp_path.iterdir())


def test_files_can_be_denied(tmp_path):
    put("x.csv", "1\n")
    for script in ('X = read("x.csv")', 'write(1, "y")'):
        assert "allow_io" in str(failure(script, allow_io=False))
    assert [path.name for path in tmp_path.iterdir()] == ["x.csv"]


def test_the_checker_knows_the_kind_that_is_asked_for():
    error = failure('s = read("absent", data_type="scalar", value_type="string"); t = t(s)')
    assert "string" in error.message


def test_a_guess_goes_to_standard_error(capsys):
    put("x.csv", "a;b\n1;2\n")
    assert printed('for (i in 1:2) print(sum(read("x.csv")))') == "3.0\n3.0"
    assert capsys.readouterr().err.count("the separator is taken to be ';'") == 1
