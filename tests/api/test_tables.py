import datetime
import decimal
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dmlrt.instructions.frames.frame import CellType, Column, Frame
from dmlrt.lang.errors import Fault
from dmlrt.tables import frame_from_table, is_table, table_from_frame
from support.frames import cells, frame_of


def pandas_table():
    return pd.DataFrame(
        {
            "text": ["é", None, ""],
            "flag": [True, False, True],
            "maybe": pd.array([True, None, False]),
            "small": np.array([1, 2, 3], np.int32),
            "whole": pd.array([2**62 + 1, None, 0]),
            "narrow": np.array([0.1, 1, 2], np.float32),
            "wide": [0.1, np.nan, -np.inf],
        }
    )


def test_a_pandas_table_comes_back_equal_and_apart():
    table = pandas_table()
    frame = frame_from_table(table)
    assert frame.types == ("STRING", "BOOLEAN", "BOOLEAN", "INT32", "INT64", "FP32", "FP64")
    back = table_from_frame(frame)
    pd.testing.assert_frame_equal(back, table)
    before = cells(frame)
    back.iloc[0] = table.iloc[0] = table.iloc[2]
    assert cells(frame) == before


def test_an_arrow_table_comes_back_equal():
    table = pa.table(
        {
            "text": pa.chunked_array([["é", None], ["é"]]),
            "flag": [True, None, False],
            "small": pa.array([1, None, 3], pa.int32()),
            "narrow": pa.array([0.1, 1, None], pa.float32()),
        }
    )
    for given in (table, table.slice(1), table.slice(0, 0)):
        assert table_from_frame(frame_from_table(given), like=given).equals(given)


@pytest.mark.parametrize(
    ("series", "expected"),
    [
        (pd.Series(["b", None, "a"], dtype="category"), ["b", None, "a"]),
        (pd.Series([5, None], dtype="category"), [5, None]),
        (pd.Series([1, None], dtype=object), [1, None]),
        (pd.Series([True, None], dtype=object), [True, None]),
        (pd.Series([1, True, "x", 1.0, pd.NA], dtype=object), ["1", "True", "x", "1.0", None]),
        (pd.Series(pd.to_datetime(["2020-01-02", None])), ["2020-01-02", None]),
        (pd.Series([1, None], dtype="int8[pyarrow]"), [1, None]),
        (pd.Series(pd.arrays.SparseArray([0, 2])), [0, 2]),
        (pd.Series([], dtype=object), []),
    ],
)
def test_other_pandas_columns(series, expected):
    assert is_table(series)
    frame = frame_from_table(series)
    assert (frame.names, cells(frame)) == (("C1",), [expected])


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (pa.DictionaryArray.from_arrays([1, None, 0], [None, "a"]), ["a", None, None]),
        (pa.array([7, 7]).dictionary_encode(), [7, 7]),
        (pa.array([datetime.date(2020, 1, 2)]), ["2020-01-02"]),
        (pa.array([decimal.Decimal("1.10")]), ["1.10"]),
        (pa.nulls(2), [None, None]),
    ],
)
def test_other_arrow_columns(array, expected):
    assert cells(frame_from_table(pa.record_batch({"a": array}))) == [expected]


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"odd": [[1], [2]]}),
        pd.DataFrame({"odd": [1j]}),
        pd.DataFrame({"odd": [2**63]}),
        pd.DataFrame({"odd": [2**70]}),
        pa.table({"odd": [[1]]}),
        pa.table({"odd": pa.array([2**63], pa.uint64())}),
    ],
)
def test_a_column_that_no_frame_holds_is_named(table):
    with pytest.raises(Fault, match="'odd'"):
        frame_from_table(table)


def test_a_narrow_type_is_widened_rather_than_rounded():
    frame = Frame([Column.of_cells([0.1], CellType.FP32)])
    assert table_from_frame(frame)["C1"].tolist() == [0.1]


def test_without_pandas_the_fault_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(Fault) as caught:
        table_from_frame(frame_of(a=[1]))
    assert "dmlrt[pandas]" in caught.value.help


def test_arrow_tables_need_no_pandas(tmp_path):
    (tmp_path / "pandas.py").write_text("raise ImportError")
    code = """
import pyarrow as pa, dmlrt.tables as t
table = pa.table({"a": ["x", None], "b": [1, None], "c": [0.5, None], "d": [True, None]})
assert t.is_table(table) and t.table_from_frame(t.frame_from_table(table), table) == table
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path)


def test_asking_imports_neither_library():
    code = "import sys, dmlrt.tables as t\n"
    code += "print(t.is_table([]), {'pandas', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False set()\n"
