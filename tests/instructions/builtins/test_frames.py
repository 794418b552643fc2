import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dmlrt
from support.dml import failure, printed, value_of

TYPED = """
F = frame(["a", 1, 2.5, TRUE, "b", 0, "", FALSE], rows=2, cols=4,
          schema=["STRING", "INT32", "FP64", "BOOLEAN"])
"""


def shown(statements):
    """The types and the rows of F, with `|` for a line break."""
    return "|".join(printed(f"{TYPED}{statements}\nprint(toString(F, decimal=1))").splitlines()[2:])


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ('F[1, 2] = "7"; F[2, 1] = TRUE; F = F[, 1:2]', "# STRING INT32|a 7|TRUE 0"),
        (
            "F[1, 2] = 5000000000; F[2, 4] = 2.5; F = F[, 2:4]",
            "# INT64 FP64 FP64|5000000000 2.5 1.0|0 null 2.5",
        ),
        ("F[, 2] = F[, 3]; F = F[, 2]", "# FP64|2.5|null"),
        ('F[, 2] = matrix("3 4", 2, 1); F[, 1] = "z"; F = F[, 1:2]', "# STRING INT32|z 3|z 4"),
        (
            'F = F[matrix("2 2 1", 3, 1), matrix("4 1", 1, 2)]',
            "# BOOLEAN STRING|FALSE b|FALSE b|TRUE a",
        ),
        ("F = rbind(F[, 4], F[, 2], F[, 3])", "# FP64|1.0|0.0|1.0|0.0|2.5|null"),
        ("F = rbind(F[, 4], F[, 1])", "# STRING|true|false|a|b"),
        ("F = F[, 3] != F[, 3]", "# BOOLEAN|FALSE|FALSE"),
        ("F = F[, 3] != F[, 2]", "# BOOLEAN|TRUE|TRUE"),
        ("F = F[, 3] >= F[, 2]", "# BOOLEAN|TRUE|FALSE"),
        ('F = as.frame(10) < as.frame("9")', "# BOOLEAN|TRUE"),
        (
            "F = replace(target=F[, 2:4], pattern=0, replacement=9)",
            "# INT32 FP64 BOOLEAN|1 2.5 TRUE|9 null FALSE",
        ),
        ('F = removeEmpty(target=F[, 2:4], margin="rows")', "# INT32 FP64 BOOLEAN|1 2.5 TRUE"),
        ('F = removeEmpty(target=F[2, 2:3], margin="rows")', "# INT32 FP64|0 0.0"),
        ('F = removeEmpty(target=F[2, 2:3], margin="cols")', "# STRING|null"),
        ('F = removeEmpty(target=F[2, 2:3], margin="rows", empty.return=FALSE)', "# INT32 FP64"),
        ("F = freplicate(F[, 1:2], F[2, 1:2])", "# STRING INT32|b 0|b 0"),
        ("F = typeof(F[, 2:3])", "# STRING STRING|INT32 FP64"),
        ("F = as.frame(is.na(F[, 3]))", "# BOOLEAN|FALSE|TRUE"),
    ],
)
def test_types_and_cells(statements, expected):
    assert shown(statements) == expected


@pytest.mark.parametrize(
    ("statements", "words"),
    [
        ('F[2, 2] = "x"', "'x' in row 2 of column 'C2' is not of type INT32"),
        ("F[1, ] = F[, 1]", "cannot put 2x1 cells into a 1x4 range"),
        ("print(F == F[1, ])", "cannot compare a 2x4 frame with a 1x4 frame"),
        ("print(cbind(F, F[1, ]))", "frames with the same number of rows"),
        ("print(as.scalar(F))", "needs a 1x1 frame"),
        ("print(as.frame(list(F, F)))", "a list of one item"),
        ('print(as.frame(matrix(1, 1, 2), list("a")))', "1 name for 2 columns"),
        ('print(frame(["a", "b", "c"], rows=2, cols=2))', "3 values for 2x2 cells"),
        ('print(frame(1, rows=1, cols=1, schema="INT16"))', "'INT16' is not a type"),
        ("print(frame(1, rows=2e9, cols=2e9))", "of memory"),
        ("print(applySchema(F, typeof(F[, 1])))", "the schema must be 1x4"),
        ('print(map(F, "x -> x", 3))', "the margin of map"),
    ],
)
def test_faults(statements, words):
    assert words in failure(TYPED + statements).message


@pytest.mark.parametrize("repeats", [1, 100])
def test_text_compares_alike_in_short_and_long_columns(repeats):
    table = pd.DataFrame({"a": ["b", "B", "", None] * repeats, "b": ["b", "a", "a", "a"] * repeats})
    made = value_of("as.matrix(cbind(F[, 1] < F[, 2], F[, 1] == F[, 2]))", F=table)
    assert_array_equal(made, [[0, 1], [1, 0], [1, 0], [0, 0]] * repeats)


@pytest.mark.parametrize("optimize", [True, False])
def test_a_whole_cell_prints_as_an_int_and_computes_as_a_double(optimize):
    script = 'n = as.scalar(F[1, 2]); if (n > 0) print(n + " " + (n + 1) + " " + -n * 2)'
    assert printed(TYPED + script, optimize=optimize) == "1 2.0 -2.0"


@pytest.mark.parametrize("decimal", [-1, 3, 20])
def test_doubles_print_as_in_a_matrix(decimal):
    inputs = {"X": np.array([1e30, 1.123456789, 2])}
    framed = value_of(f"toString(as.frame(X), decimal={decimal})", **inputs)
    assert framed.endswith("FP64\n" + value_of(f"toString(X, decimal={decimal})", **inputs))


def test_a_frame_does_not_follow_the_matrix_that_it_came_from():
    script = """
    X = seq(1, 3) / 7
    F = as.frame(X)
    Y = as.matrix(F)
    for (i in 1:3) { X[i, 1] = 0; Y[i, 1] = 0 }
    print(sum(X) + sum(Y) + sum(as.matrix(F)) * 7)
    """
    assert float(printed(script)) == pytest.approx(6)


def test_names_that_would_repeat_become_the_default_ones():
    table = pd.DataFrame({"a": [1], "b": [2]})
    assert list(value_of("cbind(F[, 2], F[, 1])", F=table)) == ["b", "a"]
    assert list(value_of("cbind(F, F[, 1])", F=table)) == ["C1", "C2", "C3"]


def test_dropping_whole_numbers_from_a_fraction_column_is_said(capsys):
    kept = value_of('dropInvalidType(F, as.frame("FP64"))', F=pd.Series(["2.5", "2", "1", "x"]))
    assert kept.iloc[:, 0].isna().tolist() == [False, True, False, True]
    assert "drops the whole numbers" in capsys.readouterr().err


def test_an_arrow_table_is_encoded_and_comes_back_as_one():
    table = pa.table({"city": ["Oslo", None, "Rome"], "size": [1.5, 2.0, 3.0]})
    script = """
    spec = "{dummycode: [city]}"
    [X, M] = transformencode(target=F, spec=spec)
    G = transformdecode(target=X, spec=spec, meta=M)
    mask = getCategoricalMask(M, spec)
    """
    made = dmlrt.run(script, {"F": table}, ["G", "mask"])
    assert made["G"].equals(table)
    assert_array_equal(made["mask"], [[1, 1, 0]])


@pytest.mark.parametrize(
    "options", ['format="binary"', 'format="csv", header=TRUE', 'format="csv"']
)
def test_saved_metadata_encodes_alike(tmp_path, options):
    table = pd.DataFrame({"a": ['x, "y"', None, " z", " z"], "b": [1.0, 4.0, None, 7.0]})
    spec = (
        "{dummycode: [a], impute: [{name: a, method: global_mode}, {name: b, method: global_mean}]}"
    )
    script = f"""
    [X, M] = transformencode(target=F, spec=spec)
    write(M, path, {options})
    Y = transformapply(target=F, spec=spec, meta=read(path, data_type="frame"))
    """
    made = dmlrt.run(script, {"F": table, "spec": spec, "path": str(tmp_path / "m")}, ["X", "Y"])
    assert_array_equal(made["X"], [[1, 0, 1], [0, 1, 4], [0, 1, 4], [0, 1, 7]])
    assert_array_equal(made["Y"], made["X"])


def test_cells_of_an_unusual_shape_are_marked():
    table = pd.DataFrame({"a": ["Graz", "Bad Ischl", "?", "Wien"], "b": ["1.5", "22", "4", "n/a"]})
    marked = value_of('map(F, "UtilFunctions.syntacticalPatternDiscovery(0.7,NA)")', F=table)
    assert marked.to_dict("list") == {
        "a": ["Graz", "Bad Ischl", "NA", "Wien"],
        "b": ["1.5", "22", "4", "NA"],
    }


def smoothed(series, arguments):
    call = f"UtilFunctions.exponentialMovingAverageImputation({arguments})"
    return value_of(f'as.matrix(map(as.frame(x), "{call}"))', x=np.c_[series])[:, 0]


def test_smoothing_carries_a_level_a_trend_and_a_season_over_gaps():
    assert_allclose(smoothed([1, 3, np.nan, 4], "1;single;0;0.5;NaN;NaN"), [1, 2, 2, 3])
    assert_allclose(smoothed([1, 3, np.nan, 7], "9;double;0;NaN;NaN;NaN"), [1, 3, 5, 7])
    for season in ([5.0, 9, 1], [5.0, 9, 1, 2]):
        series = np.tile(season, 4)
        gapped = np.append(series[:-2], [np.nan] * 2)
        assert_allclose(smoothed(gapped, f"1;triple;{len(season)};0.5;0.3;0.2"), series)


MARKED = pd.DataFrame({"kind": ["NA", "b", "NA", "c"], "x": ["1", "NA", "n/a", "5"]})


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("as.matrix(F[, 2])", [1, np.nan, np.nan, 5]),
        ('is.na(applySchema(F, frame(["STRING", "INT32"], rows=1, cols=2)))', [0, 1, 1, 0]),
        ("encoded(F, '')", [1, np.nan, np.nan, 5]),
        ("encoded(F, 'omit: [kind, x]')", [1, 5]),
        ("encoded(F, 'impute: [{name: x, method: global_mean}]')", [1, 3, 3, 5]),
        ("encoded(F, 'bin: [{name: x, method: equi-width, numbins: 2}]')", [1, np.nan, np.nan, 2]),
    ],
)
def test_words_for_missing_are_gaps_among_numbers(expression, expected, capsys):
    script = f"""
    encoded = function(frame[unknown] F, string more) return (matrix[double] X) {{
      [X, M] = transformencode(target=F, spec="{{recode: [kind], " + more + "}}")
    }}
    X = {expression}
    """
    assert_array_equal(dmlrt.run(script, {"F": MARKED}, ["X"])["X"][:, -1], expected)
    assert capsys.readouterr().err.count("taken for missing numbers") == 1


def test_words_for_missing_stay_categories_and_hide_no_other_text():
    script = '[X, M] = transformencode(target=F[, 1], spec="{recode: [kind]}")'
    assert_array_equal(dmlrt.run(script, {"F": MARKED}, ["X"])["X"][:, 0], [1, 2, 1, 3])
    assert "'b' in row 2" in failure("print(as.matrix(F))", {"F": MARKED}).message


UDF = """
shares = function(matrix[double] X) return (matrix[double] Y, double total) {
  total = sum(X)
  Y = X / total
}
F = frame(["a", 1, 7, "b", 3, 8], rows=2, cols=3)
spec = "{ids: true, dummycode: [1], udf: {name: NAME, ids: [1, 2]}}"
[X, M] = transformencode(target=F, spec=spec)
Y = transformapply(target=F[2, ], spec=spec, meta=M)
"""


def test_a_udf_is_given_each_encoded_column():
    results = dmlrt.run(UDF.replace("NAME", "shares"), outputs=["X", "Y"])
    assert_array_equal(results["X"], [[0.5, 0, 0.25, 7], [0, 0.5, 0.75, 8]])
    assert_array_equal(results["Y"], [[0, 1, 1, 8]])


@pytest.mark.parametrize(
    ("name", "message"),
    [("colSums", "must give a 2x2 matrix"), ("sum", "must give"), ("nowhere", "is not defined")],
)
def test_a_udf_that_does_not_fit(name, message):
    assert message in failure(UDF.replace("NAME", name)).message
