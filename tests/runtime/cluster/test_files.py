"""Workers read and write their own rows, with the outcome of one machine."""

import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse

import dmlrt
from dmlrt.runtime.cluster.rules import files
from support.clusters import on_cluster

X = np.random.default_rng(0).normal(size=(2300, 3)).round(3)
S = scipy.sparse.random_array((2300, 1100), density=0.002, format="csr", rng=0)


def read(call, config, capsys):
    """The cells or the error, the notes, and the bytes that the driver sent."""
    with dmlrt.Runtime(config) as runtime:
        try:
            found = runtime.run(f"R = {call}", outputs=["R"])["R"]
        except dmlrt.DMLError as error:
            found = str(error)
        cluster = runtime._engine.cluster
        sent = cluster and cluster.traffic()["sent"]
    return found, sorted(capsys.readouterr().err.splitlines()), sent


def assert_read_alike(client, capsys, path, options="", by_workers=True):
    call = f'read("{path}"{options})'
    expected, notes, _ = read(call, None, capsys)
    found, told, sent = read(call, on_cluster(client), capsys)
    np.testing.assert_equal(found, expected)
    assert (sent == 0) == by_workers
    assert told == notes or isinstance(expected, str)


@pytest.mark.parametrize("matrix", [X, S], ids=["dense", "sparse"])
@pytest.mark.parametrize("name", ["m.csv", "m.npy", "m.bin", "m.parquet", "m.csv.gz", "m.mtx"])
def test_written_and_read_again(client, capsys, tmp_path, name, matrix):
    if matrix is S and name not in ("m.bin", "m.npy"):
        matrix = S[:500, :40]
    alone, together = tmp_path / "alone" / name, tmp_path / "together" / name
    script = "write(X, $path, header=TRUE)" if "csv" in name else "write(X, $path)"
    dmlrt.run(script, {"X": matrix}, args={"path": alone})
    with dmlrt.Runtime(on_cluster(client)) as runtime:
        for _ in range(2):
            runtime.run(script, {"X": matrix}, args={"path": together})
        assert runtime._engine.cluster.traffic()["fetched"] < 5000 or name == "m.mtx"
    assert sorted(os.listdir(together.parent)) == sorted(os.listdir(alone.parent))
    if name in ("m.csv", "m.npy"):
        assert together.read_bytes() == alone.read_bytes()
    for sidecar in alone.parent.glob("*.mtd"):
        assert (together.parent / sidecar.name).read_text() == sidecar.read_text()
    np.testing.assert_equal(*(read(f'read("{p}")', None, capsys)[0] for p in (together, alone)))
    assert_read_alike(client, capsys, together, by_workers=not name.endswith(("gz", "mtx")))


ROWS = "".join(f"{row},{row / 4},{-row}\n" for row in range(40))
TEXTS = {
    "titles": "\ufeffA report\n\na,b,c\n" + ROWS,
    "returns": ROWS.replace("\n", "\r\n").rstrip(),
    "european": ROWS.replace(",", ";").replace(".", ","),
    "gaps": ROWS + "1,,NA\n" + ROWS[:14],
    "margins": ROWS.replace("\n", ",\n") + ",,,\n" * 200,
    "blank lines": ROWS + "\n" * 600 + "1,2,3\n",
    "one column": "1\n\n2\n" * 20 + "\n",
    "a quoted line break": ROWS + '1,2,"3' + "\n" * 99 + '"\n' + ROWS,
    "a lone quote": 'Sizes of 5" disks\n\na,b,c\n' + ROWS,
    "a word": ROWS + "1,two,3\n",
    "ragged": ROWS + ROWS + "1,2,3,4\n",
    "only a header": "a,b,c\n",
}


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_csv_as_it_comes(client, capsys, tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    assert_read_alike(client, capsys, tmp_path / "t.csv")


def test_csv_in_parts_and_in_other_encodings(client, capsys, tmp_path):
    for part in ("part-0", "part-1"):
        (tmp_path / part).write_text("a,b,c\n" + ROWS + "1,,3\n")
    assert_read_alike(client, capsys, tmp_path, ', format="csv", header=TRUE')
    assert_read_alike(client, capsys, tmp_path, ', format="csv", header=TRUE, fill=FALSE')
    assert_read_alike(client, capsys, tmp_path, ', format="csv", rows=5, cols=3')
    (tmp_path / "wide.csv").write_text(ROWS, "utf-16")
    assert_read_alike(client, capsys, tmp_path / "wide.csv", by_workers=False)


@pytest.mark.parametrize(
    "array", [np.asfortranarray(X), X[:, 0].astype(">f4"), np.arange(60).reshape(5, 3, 4) << 55]
)
def test_arrays_of_any_layout(client, capsys, tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    found, expected = (
        read(f'read("{tmp_path}/a.npy")', config, capsys) for config in (on_cluster(client), None)
    )
    np.testing.assert_equal(found[0], expected[0])
    assert len(found[1]) == len(expected[1]) and found[2] == 0


def test_parquet_in_groups_of_any_height(client, capsys, tmp_path):
    table = pa.table({"a": X[:, 0], "b": np.arange(len(X)), "c": X[:, 1] > 0})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=700)
    assert_read_alike(client, capsys, tmp_path / "t.parquet")
    pq.write_table(pa.table({"word": ["a", "b", "c"]}), tmp_path / "t.parquet")
    script = f'print(nrow(read("{tmp_path}/t.parquet")))'
    dmlrt.run(script, config=on_cluster(client))
    assert capsys.readouterr().out == "3\n"


@pytest.mark.parametrize("name", ["m.npy", "m.bin", "m.parquet"])
def test_a_file_that_is_cut_short(client, capsys, tmp_path, name):
    dmlrt.run("write(X, $path)", {"X": X}, args={"path": tmp_path / name})
    os.truncate(tmp_path / name, 9000)
    assert_read_alike(client, capsys, tmp_path / name)


@pytest.mark.parametrize(
    ("change", "words"),
    [(os.remove, "cannot read .*m.npy: No such file"), (lambda p: np.save(p, -X), "finds another")],
)
def test_a_worker_that_sees_another_file(client, tmp_path, monkeypatch, change, words):
    path, start = tmp_path / "m.npy", files._Readers._start
    np.save(path, X)

    def after_a_change(*arguments):
        change(path)
        if path.exists():
            os.utime(path, (2**32, 2**32))
        return start(*arguments)

    monkeypatch.setattr(files._Readers, "_start", after_a_change)
    with pytest.raises(dmlrt.DMLError, match=f"the worker tcp://.* {words}") as caught:
        dmlrt.run(f'x = 1\nprint(sum(read("{path}")))', config=on_cluster(client))
    assert caught.value.line == 2


def test_a_failed_write_keeps_the_old_file(client, tmp_path, monkeypatch):
    path = tmp_path / "m.csv"
    path.write_text("1,2\n")
    monkeypatch.setattr(files, "created", lambda name: open(tmp_path / "absent" / "x", "wb"))  # noqa: SIM115
    with pytest.raises(dmlrt.DMLError, match=r"the worker .* cannot write"):
        dmlrt.run(f'write(X, "{path}")', {"X": X}, config=on_cluster(client))
    assert os.listdir(tmp_path) == ["m.csv"] and path.read_text() == "1,2\n"


@pytest.mark.parametrize("script", ['write(X, "m.csv")', 'print(sum(read("m.csv")))'])
def test_denied_files_stay_denied(client, script):
    with pytest.raises(dmlrt.DMLError, match="denied"):
        dmlrt.run(script, {"X": X}, config=on_cluster(client, allow_io=False))
