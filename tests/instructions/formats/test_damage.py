"""Damaged bytes give a value or a `Fault` that names the file, and never anything else."""

import contextlib
import json
import pickle
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest
import scipy.sparse

from dmlrt.instructions.frames.frame import CellType, Column, Frame, Learnt
from dmlrt.instructions.values import ListValue
from dmlrt.lang.errors import Fault
from support.files import Listener, contents, read, write

X = np.array([[1.5, 0, -3], [0, 0, 1e10], [7, 0, 9], [0, 2, 0]])
THIN = scipy.sparse.random_array((130, 130), density=0.001, format="csr", rng=0)
FRAME = Frame(
    [
        Column.of_cells(["Zoë", None, 'a,"b"']),
        Column.of_cells([1, None, 3], CellType.INT32),
        Column.of_cells([0.5, 2.0, None], CellType.FP32),
        Column.of_cells([True, False, True], CellType.BOOLEAN),
    ],
    ["name", "n", "x", "ok"],
    [Learnt(2, "Zoë"), Learnt(), Learnt(), Learnt()],
)
SAMPLES = {
    **dict.fromkeys(["x.csv", "x.csv.gz", "x.ijv", "x.mtx", "x.svm", "x.bin", "x.npy"], X),
    **dict.fromkeys(["x.npz", "x.parquet", "x.safetensors"], X),
    **dict.fromkeys(["thin.bin", "thin.npz"], THIN),
    **dict.fromkeys(["f.csv", "f.ijv", "f.bin", "f.parquet"], FRAME),
    "list.safetensors": ListValue((X, 2.5)),
    "scalar.txt": 1234.5,
}
# Text without a checksum or a count can lose its tail, or have a digit changed, unnoticed.
NOTICE_A_CUT = [
    name for name in SAMPLES if not name.endswith((".csv", ".ijv", ".mtx", ".svm", ".txt"))
]
NOTICE_A_CHANGE = ["x.csv.gz", "x.npz", "thin.npz"]
TRIALS = 50


def damaged(data, random):
    data = bytearray(data)
    for _ in range(random.integers(1, 3)):
        at, size = random.integers(len(data) + 1), random.integers(1, 9)
        data[at : at + random.choice([0, 1, size])] = [
            b"",
            random.bytes(size),
            random.bytes(1),
            b"\xff" * size,
            b"\0" * size,
            bytes(random.choice(list(b'0123456789-,.e"\n :'), size).tolist()),
        ][random.integers(6)]
    return bytes(data)


def outcome(path, **options):
    try:
        return read(path, **options)
    except Fault as fault:
        assert path.name in fault.message
        return None


@pytest.mark.parametrize("name", SAMPLES)
def test_changed_bytes(tmp_path, name):
    path, random = tmp_path / name, np.random.default_rng(5)
    write(SAMPLES[name], path, header=True, rows_in_block=100)
    whole, refused = path.read_bytes(), 0
    for trial in range(TRIALS):
        if trial == TRIALS // 2:
            path.with_name(f"{name}.mtd").unlink(missing_ok=True)
        path.write_bytes(damaged(whole, random))
        found = outcome(path, data_type="frame" if name.startswith("f.") else None)
        refused += found is None
        if found is not None and name in NOTICE_A_CHANGE:
            assert contents(found) == contents(SAMPLES[name])
    assert refused > TRIALS // 4


@pytest.mark.parametrize("name", ["x.csv", "f.csv", "x.ijv", "f.ijv", "x.svm", "x.bin", "f.bin"])
def test_a_changed_sidecar(tmp_path, name):
    path, sidecar, random = tmp_path / name, tmp_path / f"{name}.mtd", np.random.default_rng(6)
    write(SAMPLES[name], path)
    whole, refused = sidecar.read_bytes(), 0
    for _ in range(TRIALS):
        sidecar.write_bytes(damaged(whole, random))
        refused += outcome(path) is None
    assert refused > TRIALS // 4


@pytest.mark.parametrize("name", NOTICE_A_CUT)
def test_a_cut_file_is_refused_or_lost_nothing(tmp_path, name):
    path = tmp_path / name
    write(SAMPLES[name], path, rows_in_block=100)
    whole = path.read_bytes()
    for length in range(0, len(whole), 1 + len(whole) // 120):
        path.write_bytes(whole[:length])
        found = outcome(path)
        assert found is None or contents(found) == contents(SAMPLES[name])


@contextlib.contextmanager
def refused_cheaply():
    tracemalloc.start()
    try:
        with pytest.raises(Fault, match=r"too large|is said to have|promised|does not fit|misfits"):
            yield
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["x.csv", "f.csv", "x.ijv", "f.ijv", "x.svm", "x.bin", "f.bin"])
@pytest.mark.parametrize("size", [10**9, 10**15])
def test_an_absurd_sidecar(tmp_path, name, size):
    write(SAMPLES[name], tmp_path / name)
    sidecar = tmp_path / f"{name}.mtd"
    sidecar.write_text(json.dumps(json.loads(sidecar.read_text()) | {"rows": size, "cols": size}))
    with refused_cheaply():
        read(tmp_path / name)


def npy_claiming(shape):
    header = f"{{'descr': '<f8', 'fortran_order': False, 'shape': {shape}}}".encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + bytes(8)


def safetensors_claiming(shape):
    table = json.dumps({"w": {"dtype": "F64", "shape": shape, "data_offsets": [0, 8]}}).encode()
    return struct.pack("<Q", len(table)) + table + bytes(8)


@pytest.mark.parametrize(
    "content",
    [
        b"%%MatrixMarket matrix coordinate real general\n2000000000 2000000000 1\n1 1 1\n",
        b"%%MatrixMarket matrix coordinate real general\n3 3 99999999999999\n1 1 1\n",
        b"%%MatrixMarket matrix array real symmetric\n1000000 1000000\n1\n",
        npy_claiming((10**5, 10**5)),
        safetensors_claiming([10**5, 10**5]),
    ],
    ids=["mm size", "mm count", "mm array", "npy", "safetensors"],
)
def test_an_absurd_header(tmp_path, content):
    (tmp_path / "x").write_bytes(content)
    with refused_cheaply():
        read(tmp_path / "x")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_nothing_is_unpickled(tmp_path):
    objects = np.array([Trap(tmp_path / "sprung")], object)
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "b.npz", objects)
    (tmp_path / "c.npy").write_bytes(pickle.dumps(objects))
    for name in ("a.npy", "b.npz", "c.npy"):
        with pytest.raises(Fault, match="pickle"):
            read(tmp_path / name)
    assert not (tmp_path / "sprung").exists()


def test_sparse_indices_are_checked(tmp_path):
    arrays = {"data": [1.0], "indices": [10**6], "indptr": [0, 1, 1]}
    np.savez(tmp_path / "s.npz", format="csr", shape=[2, 2], **arrays)
    with pytest.raises(Fault, match="damaged"):
        read(tmp_path / "s.npz")


def test_a_workbook_is_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "book.csv", "w") as book:
        book.writestr("xl/workbook.xml", "<workbook/>")
    with pytest.raises(Fault, match="Excel"):
        read(tmp_path / "book.csv", format="csv", data_type="frame")


def test_a_list_of_cells_that_lost_lines_is_reported(tmp_path):
    write(X, tmp_path / "x.ijv")
    (tmp_path / "x.ijv").write_text("1 1 1.5\n")
    read(tmp_path / "x.ijv", session := Listener())
    assert "6 non-zeros are stated and 1 listed" in session.warnings[0]
