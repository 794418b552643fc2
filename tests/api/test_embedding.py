import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse

import dmlrt
from dmlrt import Config, DMLError, Runtime
from support.dml import failure, value_of

X = np.arange(6.0).reshape(2, 3)


def test_scalars_keep_their_types():
    inputs = {"i": np.int32(2), "d": np.float32(0.5), "b": np.True_, "s": "x", "z": np.array(3.0)}
    out = dmlrt.run(
        "t = s + i + d + b + z + $k + $1", inputs, [*inputs, "t"], args={"k": 1.0, 1: "!"}
    )
    assert out == {"i": 2, "d": 0.5, "b": True, "s": "x", "z": 3.0, "t": "x20.5TRUE3.01.0!"}
    assert [type(out[name]) for name in inputs] == [int, float, bool, str, float]


@pytest.mark.parametrize("array", [X, np.asfortranarray(X), X[:, ::-2]])
def test_arrays_go_in_without_a_copy_and_cannot_be_changed(array):
    before = array.copy()
    out = dmlrt.run("same = X; T = t(X); X[1, 1] = -1", {"X": array}, ["same", "T", "X"])
    assert np.shares_memory(out["same"], array) and np.shares_memory(out["T"], array)
    assert not out["same"].flags.writeable
    assert out["X"][0, 0] == -1 and out["X"].flags.writeable
    assert np.array_equal(array, before) and array.flags.writeable


def test_results_share_no_memory_with_each_other_or_the_next_call():
    call = Runtime().prepare("A = seq(1, 4); B = A; C = t(A)", outputs=["A", "B", "C"])
    out = call()
    out["A"][:] = 0
    assert out["B"].sum() == out["C"].sum() == call()["A"].sum() == 10


def test_other_arrays_are_converted():
    assert value_of("v", v=np.array([1, 2], ">i2")).tolist() == [[1.0], [2.0]]
    assert value_of("sum(M)", M=X > 2) == 3.0
    assert value_of("sum(is.na(M))", M=np.ma.masked_greater(X, 3)) == 2.0
    assert np.isnan(value_of("m", m=np.ma.masked_greater(X, 3)[1, 2]))


def test_lists_and_dicts():
    given = {"rate": 0.1, "layers": [X, ("a", True)]}
    back = value_of("append(model, list(n=length(model)))", model=given)
    assert list(back) == ["rate", "layers", "n"]
    assert back["layers"][1] == ["a", True] and np.array_equal(back["layers"][0], X)


@pytest.mark.parametrize("size", [4, 400])
def test_sparse_comes_back_only_to_who_passes_it(size):
    S = scipy.sparse.eye_array(size, format="coo")
    assert (value_of("S * 2", S=S) != 2 * S).nnz == 0
    assert isinstance(value_of("S + 1", S=S), np.ndarray)
    assert isinstance(value_of(f"diag(matrix(1, {size}, 1))"), np.ndarray)


def test_a_callers_sparse_matrix_is_not_tidied():
    S = scipy.sparse.csr_array(([1.0, 0.0, 2.0], [2, 0, 2], [0, 3]), (1, 3))
    assert value_of("sum(S)", S=S) == 3.0
    assert S.indices.tolist() == [2, 0, 2]


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (np.zeros((2, 2, 2)), "two dimensions"),
        (X * 1j, "real numbers"),
        (np.array(["a"]), "table"),
        (None, "NoneType"),
        (np.timedelta64(3, "ns"), "timedelta64"),
        (np.array(1j), "real numbers"),
        (2**70, "64 bits"),
        ({1: 2}, "strings"),
    ],
    ids=repr,
)
def test_what_dml_cannot_hold_is_refused_by_name(value, words):
    report = str(failure("y = odd", {"odd": value}))
    assert "'odd'" in report and words in report


def test_a_prepared_script_is_checked_at_once_and_takes_any_kind():
    with Runtime() as runtime:
        with pytest.raises(DMLError, match="did you mean 'total'"):
            runtime.prepare("total = 1", outputs=["totl"])
        double = runtime.prepare("y = x + x", inputs=["x"], outputs=["y"])
        assert [double(x=value)["y"] for value in (1, "a", 0.5)] == [2, "aa", 1.0]
        assert np.array_equal(double(x=X)["y"], 2 * X)
        with pytest.raises(DMLError, match="'x' is not given"):
            double()
        with pytest.raises(DMLError, match="not prepared with the input 'z'"):
            double(x=1, z=1)
    with pytest.raises(DMLError, match="closed"):
        double(x=1)


def test_a_prepared_script_serves_several_threads():
    fill = Runtime().prepare("for (i in 1:3) X[1, i] = k; s = sum(X)", ["X", "k"], ["s"])
    with ThreadPoolExecutor(4) as pool:
        sums = list(pool.map(lambda k: fill(X=X, k=k)["s"], range(200)))
    assert sums == [12.0 + 3 * k for k in range(200)]


def test_the_functions_of_a_file(tmp_path):
    (tmp_path / "model.dml").write_text("""stop("statements do not run")
    predict = function(matrix[double] X, double scale = ncol(X)) return (matrix[double] Y) {
      Y = X %*% matrix(scale, 3, 1)
    }
    size = function(matrix[double] X) return (int rows, int cols) { rows = nrow(X); cols = ncol(X) }
    nothing = function() {}""")
    model = Runtime().load(tmp_path / "model.dml")
    assert model.predict(X).tolist() == [[9], [36]]
    assert model.predict(X, scale=1).tolist() == [[3], [12]]
    assert (model.size(X=X), model.nothing()) == ((2, 3), None)
    with pytest.raises(DMLError, match="2x2 matrix by a 3x1") as caught:
        model.predict(np.ones((2, 2)))
    assert (caught.value.file, caught.value.line) == (str(tmp_path / "model.dml"), 3)
    with pytest.raises(DMLError, match="needs a matrix as 'X'"):
        model.size("text")
    with pytest.raises(DMLError, match="did you mean 'scale'"):
        model.predict(X, scal=2)
    with pytest.raises(AttributeError, match="did you mean 'predict'"):
        model.predct(X)


def test_two_runtimes_share_no_settings():
    single, double = Runtime(Config.from_dict({"precision": "single", "seed": 1})), Runtime()
    script = "R = rand(rows=2, cols=2) %*% X + 1"
    kinds = [each.run(script, {"X": X}, ["R"])["R"].dtype for each in (single, double, single)]
    assert kinds == [np.float32, np.float64, np.float32]


def test_a_seed_repeats_the_series_of_calls():
    def series():
        draw = Runtime(Config.from_dict({"seed": 3})).prepare(
            "r = sum(rand(rows=2, cols=2))", [], ["r"]
        )
        return [draw()["r"] for _ in range(3)]

    assert series() == series()
    assert len(set(series())) == 3


def test_an_error_has_its_place_and_survives_pickling():
    error = pickle.loads(pickle.dumps(failure("x = 1\ny = X[9, 1]", {"X": X})))
    assert (error.file, error.line, error.column) == ("<script>", 2, 5)
    assert "X is a 2x3 matrix" in str(error)


def test_a_scripts_text_never_becomes_python():
    nasty = '"); __import__("os")._exit(3) #\n{0}{call}\\'
    script = "s = 1; r = 2; lambda = s + r; None = 'a{0}\\'' + lambda + $text"
    assert dmlrt.run(script, outputs=["None"], args={"text": nasty}) == {"None": "a{0}'3" + nasty}


@pytest.mark.parametrize(
    "wrong", [{"inputs": ["y"]}, {"inputs": np.ones(2)}, {"outputs": [1]}, {"args": [3]}]
)
def test_misplaced_arguments_are_named(wrong):
    with pytest.raises(TypeError, match=next(iter(wrong))):
        dmlrt.run("y = 1", **wrong)


def test_a_list_too_deep_to_return_is_a_dml_error():
    with pytest.raises(dmlrt.DMLError, match="nests too deeply"):
        dmlrt.run("l = list(); for (i in 1:5000) l = list(l, i)", outputs=["l"])
