"""SystemDS reads what dmlrt writes, and the reverse, in every format that they share.

These need the command that runs SystemDS when `-f script.dml` is added, in SYSTEMDS_COMMAND.
"""

import os
import shlex
import subprocess

import numpy as np
import pytest
import scipy.sparse

from dmlrt.instructions.frames.frame import CellType, Column, Frame
from dmlrt.instructions.sparsity import dense
from dmlrt.instructions.values import ListValue
from support.dml import printed
from support.files import contents, read, rows_of, write

COMMAND = shlex.split(os.environ.get("SYSTEMDS_COMMAND", ""))
pytestmark = pytest.mark.skipif(not COMMAND, reason="SYSTEMDS_COMMAND does not name SystemDS")


def thin(shape, density):
    return scipy.sparse.random_array(shape, density=density, format="csr", rng=3)


MATRICES = {
    "special": np.array([[0.1, 0, -1e-300, np.nan], [np.inf, -np.inf, 1e22, 1 / 3]]),
    "zeros": np.zeros((2, 3)),
    "tall": np.random.default_rng(4).normal(size=(2100, 12)),
    "thin": thin((1200, 1100), 0.01),
    "scattered": thin((2100, 1001), 1e-5),
    "column": thin((1500, 1), 0.02).toarray(),
}
MATRIX_FORMATS = ["csv", "text", "mm", "libsvm", "binary"]
FRAME = Frame(
    [
        Column.of_cells(["Zoë", None, "😀"] * 400),
        Column.of_cells([1, -2, 2**31 - 1] * 400, CellType.INT32),
        Column.of_cells([9_000_000_001, 0, -1] * 400, CellType.INT64),
        Column.of_cells([0.1, 2.25, -1.0] * 400, CellType.FP32),
        Column.of_cells([1 / 3, 1e10, -1e-7] * 400, CellType.FP64),
        Column.of_cells([True, False, True] * 400, CellType.BOOLEAN),
        Column.of_cells("xyz" * 400, CellType.CHARACTER),
    ],
    ["name", "small", "large", "single", "double", "truth", "letter"],
)
GAPS = Frame(
    [
        Column.of_cells([1, None], CellType.INT64),
        Column.of_cells([None, 2.5], CellType.FP64),
        Column.of_cells(["c0ffee", None], CellType.HASH32),
        Column.of_cells(["fedcba9876543210", "ab12"], CellType.HASH64),
    ]
)
FRAME_FORMATS = ["csv", "text", "binary"]
SCALARS = {"int": -(2**62), "double": 1 / 3, "boolean": True, "string": "two words"}
ORDERS = "item,size,weight,price\ntea,small,1,2.5\ncoffee,large,4,\ncocoa,small,10,7.5\n"
TRANSFORM = """
F = read("orders.csv", data_type="frame", format="csv", header=TRUE)
spec = "{ids: true, recode: [1, 2], bin: [{id: 3, method: equi-width, numbins: 3}], "
spec = spec + "impute: [{id: 4, method: global_mean}]}"
"""
ENCODED = np.array([[1, 1, 1, 2.5], [2, 2, 1, 5], [3, 1, 3, 7.5]])


def learn(owner):
    writes = (f'write(M, "{owner}.meta.{f}", format="{f}")' for f in FRAME_FORMATS)
    return "\n".join(["[X, M] = transformencode(target=F, spec=spec)", *writes, ""])


def apply(owner):
    return "".join(
        f'Y{f} = transformapply(target=F, spec=spec, meta=read("{owner}.meta.{f}"))\n'
        f'write(Y{f}, "{owner}.applied.{f}", format="binary")\n'
        for f in FRAME_FORMATS
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """dmlrt writes each NAME. SystemDS copies it to NAME.seen in binary, and to NAME.theirs."""
    folder, script = (
        tmp_path_factory.mktemp("exchange"),
        [TRANSFORM, learn("theirs"), apply("ours")],
    )

    def exchange(value, name, format, **options):
        write(value, folder / name, format=format, **options)
        variable = f"V{len(script)}"
        script.append(f'{variable} = read("{name}")')
        script.append(f'write({variable}, "{name}.seen", format="binary")')
        script.append(f'write({variable}, "{name}.theirs", format="{format}")')

    for format in MATRIX_FORMATS:
        for name, X in MATRICES.items():
            if (name, format) != ("column", "libsvm"):  # SystemDS needs a feature
                exchange(X, f"{name}.{format}", format)
    for format in FRAME_FORMATS:
        exchange(FRAME, f"frame.{format}", format, header=format == "csv")
    for name, value in SCALARS.items():
        exchange(value, name, "text")
    exchange(MATRICES["special"], "options.csv", "csv", header=True, sep=";", sparse=True)
    exchange(MATRICES["tall"], "packed.csv.gz", "csv")
    exchange(GAPS, "gaps", "binary")
    exchange(ListValue((MATRICES["special"], 7), ("W", "n")), "list", "binary")
    (folder / "orders.csv").write_text(ORDERS)
    (folder / "script.dml").write_text("\n".join(script))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        printed(TRANSFORM + learn("ours"))
        subprocess.run([*COMMAND, "-f", "script.dml"], check=True)
        printed(TRANSFORM + apply("theirs"))
    return folder


def assert_equal(found, expected):
    np.testing.assert_array_equal(dense(found), dense(expected), strict=True)


@pytest.mark.parametrize("format", MATRIX_FORMATS)
def test_matrices(folder, format):
    for name, X in MATRICES.items():
        if (name, format) != ("column", "libsvm"):
            assert_equal(read(folder / f"{name}.{format}.seen"), X)
            features = {"cols": X.shape[1] - 1} if format == "libsvm" else {}
            assert_equal(read(folder / f"{name}.{format}.theirs", **features), X)


def test_csv_options_and_gzip(folder):
    assert_equal(read(folder / "options.csv.seen"), MATRICES["special"])
    assert_equal(read(folder / "packed.csv.gz.seen"), MATRICES["tall"])


@pytest.mark.parametrize("copy", ["seen", "theirs"])
@pytest.mark.parametrize("format", FRAME_FORMATS)
def test_frames(folder, format, copy):
    found = read(folder / f"frame.{format}.{copy}")
    assert (found.types, rows_of(found)) == (FRAME.types, rows_of(FRAME))
    if format == "binary" or (format, copy) == ("csv", "seen"):
        assert found.names == FRAME.names


def test_gaps_among_numbers(folder):
    assert rows_of(read(folder / "gaps.seen")) == rows_of(GAPS)


def test_scalars_and_lists(folder):
    for name in [*SCALARS, "list"]:
        assert contents(read(folder / f"{name}.seen")) == contents(read(folder / name))


@pytest.mark.parametrize("owner", ["ours", "theirs"])
@pytest.mark.parametrize("format", FRAME_FORMATS)
def test_transform_metadata_is_applied_by_the_other(folder, owner, format):
    assert_equal(read(folder / f"{owner}.applied.{format}"), ENCODED)
