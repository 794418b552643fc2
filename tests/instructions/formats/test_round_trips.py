"""What is written reads back the same, with no argument and no warning."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from dmlrt.instructions.frames.frame import CellType, Column, Frame, Learnt
from dmlrt.instructions.values import ListValue, is_sparse
from support.files import Listener, contents, read, write

MATRIX_FORMATS = ["csv", "text", "mm", "libsvm", "binary", "npy", "npz", "parquet", "safetensors"]
seeded = settings(
    max_examples=15,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)

matrices = arrays(
    np.float64,
    st.tuples(st.integers(0, 5), st.integers(1, 5)),
    elements=st.floats(),
    fill=st.just(0.0),
)
awkward = ["#", "NA", "1,5", "1.250", "sep=;", "```", "#Meta·MV", "Total", "\ufeff", "\r\n", '""']
texts = st.lists(
    st.sampled_from([*awkward, *'a1 ,;\t|"\n\r\0é😀']) | st.text(max_size=3), min_size=1, max_size=3
).map(lambda pieces: "".join(pieces) or "x")
words = st.text('ab1,;"é#', min_size=1, max_size=3)


@st.composite
def frames(draw, text):
    cells = {
        CellType.STRING: text,
        CellType.BOOLEAN: st.booleans(),
        CellType.INT32: st.integers(-(2**31), 2**31 - 1),
        CellType.INT64: st.integers(-(2**63), 2**63 - 1),
        CellType.FP32: st.sampled_from([0.1, -2.5, 1e-10, np.inf]),
        CellType.FP64: st.floats(),
        CellType.CHARACTER: st.sampled_from("a,é"),
        CellType.HASH32: st.just("c0ffee"),
        CellType.HASH64: st.just("fedcba9876543210"),
    }
    any_type = st.just(CellType.STRING) | st.sampled_from(list(cells))
    types, rows = draw(st.lists(any_type, min_size=1, max_size=4)), draw(st.integers(0, 5))
    columns = [
        Column.of_cells([draw(cells[type] | st.none()) for _ in range(rows)], type)
        for type in types
    ]
    learnt = [Learnt(draw(st.integers(-1, 9)), draw(st.none() | text)) for _ in types]
    return Frame(
        columns, [draw(text | st.just("")) for _ in types], draw(st.sampled_from([None, learnt]))
    )


def back(value, path, **options):
    write(value, path, **options)
    session = Listener()
    found = read(path, session)
    assert not session.warnings
    return found


@pytest.mark.parametrize("format", MATRIX_FORMATS)
@seeded
@given(X=matrices, name=st.sampled_from(["x", "x.gz"]))
def test_matrices(tmp_path, format, X, name):
    name = "x" if format == "npz" else name
    assert contents(back(X, tmp_path / name, format=format)) == contents(X)


@seeded
@given(
    X=matrices, header=st.booleans(), sparse=st.booleans(), sep=st.sampled_from([*",;\t ", "::"])
)
def test_matrices_with_csv_options(tmp_path, X, header, sparse, sep):
    found = back(X, tmp_path / "x.csv", header=header, sparse=sparse, sep=sep)
    assert contents(found) == contents(X)


@pytest.mark.parametrize("format", ["binary", "parquet"])
@seeded
@given(frame=frames(texts))
def test_frames(tmp_path, format, frame):
    assert contents(back(frame, tmp_path / "f", format=format)) == contents(frame)


@settings(seeded, max_examples=60)
@given(frame=frames(texts), header=st.booleans(), sep=st.sampled_from([None, *";\t ", "::"]))
def test_frames_in_csv(tmp_path, frame, header, sep):
    expected = frame if header else Frame(frame.columns, None, frame.learnt)
    assert contents(back(frame, tmp_path / "f.csv", header=header, sep=sep)) == contents(expected)


@pytest.mark.parametrize("name", ["f.csv", "f.tsv"])
def test_cells_that_hold_another_separator(tmp_path, name):
    frame = Frame([Column.of_cells(["1;2", "3;4"]), Column.of_cells(["x", "y"])])
    assert contents(back(frame, tmp_path / name, format="csv")) == contents(frame)


@seeded
@given(frame=frames(words))
def test_frames_as_lists_of_cells(tmp_path, frame):
    def with_nan_at_gaps(column):
        return Column.of_numbers(column.type, np.where(column.gaps, np.nan, column.values))

    columns = [with_nan_at_gaps(c) if c.type.dtype is np.float64 else c for c in frame.columns]
    expected = Frame(columns, None, frame.learnt)
    assert contents(back(frame, tmp_path / "f", format="text")) == contents(expected)


@seeded
@given(
    value=st.floats()
    | st.integers(-(2**63), 2**63 - 1)
    | st.booleans()
    | st.text(st.sampled_from('a é\n"'))
)
def test_scalars(tmp_path, value):
    assert contents(back(value, tmp_path / "s")) == contents(value)


@pytest.mark.parametrize("format", ["csv", "text", "mm", "binary", "npz", "safetensors"])
@pytest.mark.parametrize("names", [None, ("weights", "bias", "steps", "done")])
def test_lists(tmp_path, format, names):
    value = ListValue((np.arange(6.0).reshape(2, 3), np.ones((1, 3)), 7, True), names)
    assert contents(back(value, tmp_path / "model", format=format)) == contents(value)


@pytest.mark.parametrize("format", ["binary", "npz", "safetensors"])
@pytest.mark.parametrize("items", [(), (np.eye(2),)])
def test_short_lists_stay_lists(tmp_path, format, items):
    value = ListValue(items)
    assert contents(back(value, tmp_path / "model", format=format)) == contents(value)


@pytest.mark.parametrize("format", ["csv", "text", "mm", "libsvm", "binary", "npz", "parquet"])
def test_sparse_stays_sparse(tmp_path, format):
    S = scipy.sparse.random_array((1100, 60), density=0.01, format="csr", rng=1)
    found = back(S, tmp_path / "s", format=format)
    assert is_sparse(found)
    assert (found != S).nnz == 0


@pytest.mark.parametrize("format", ["text", "mm", "binary", "npz"])
def test_a_vast_sparse_matrix_never_goes_dense(tmp_path, format):
    S = scipy.sparse.csr_array(([1.5, 2.5], ([0, 399_999], [2**31 - 2, 0])), (400_000, 2**31 - 1))
    assert (back(S, tmp_path / "s", format=format) != S).nnz == 0


@pytest.mark.parametrize("density", [0.001, 0.2, 1])
def test_binary_blocks_of_every_kind(tmp_path, density):
    X = scipy.sparse.random_array((301, 201), density=density, rng=2).toarray()
    assert contents(back(X, tmp_path / "x.bin", rows_in_block=100)) == contents(X)


def test_a_binary_frame_of_several_blocks(tmp_path):
    labels = Column.of_cells(None if row % 7 == 0 else f"w{row % 50}" for row in range(2500))
    frame = Frame([labels, Column.of_numbers(CellType.INT64, np.arange(2500))], ["label", "n"])
    assert contents(back(frame, tmp_path / "f.bin")) == contents(frame)


def test_a_column_is_widened_rather_than_rounded(tmp_path):
    frame = Frame([Column.of_cells([1 / 3], CellType.FP32)])
    found = back(frame, tmp_path / "f.bin")
    assert (found.types, found.cell(0, 0)) == ((CellType.FP64,), 1 / 3)


@pytest.mark.parametrize("format", MATRIX_FORMATS)
def test_single_precision(tmp_path, format):
    X = np.array([[0.1, 0], [3, 1e-30]], np.float32)
    write(X, tmp_path / "x", format=format)
    found = read(tmp_path / "x", Listener(np.dtype(np.float32)))
    assert found.dtype == np.float32
    assert found.flags.writeable
    assert np.array_equal(found, X)
