import numpy as np
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from dmlrt.instructions.frames.frame import Column, Frame, Learnt
from dmlrt.instructions.sparsity import dense
from dmlrt.instructions.transforms.encoding import decode, encode, metadata
from dmlrt.instructions.transforms.saved import saved_names, saved_transform
from dmlrt.instructions.transforms.spec import Plan, Spec
from dmlrt.instructions.transforms.tokens import tokenize
from dmlrt.instructions.values import is_sparse
from dmlrt.lang.errors import Fault
from support.frames import cells, frame_of


def spec_for(frame, text):
    return Spec(text, frame.names, pytest.fail)


def learn(frame, text):
    X, transforms = encode(frame, spec_for(frame, text), pytest.fail)
    return X, metadata(transforms)


def apply(frame, text, meta, embedding=None):
    return encode(frame, spec_for(frame, text), pytest.fail, meta, embedding)[0]


def test_codes_follow_the_rows_although_words_repeat_or_go_unused():
    words = Column.of_codes(np.array([3, 1, -1, 0, 4]), ["b", "a", "unused", "b", ""])
    X, meta = learn(Frame([words]), "{recode: [C1]}")
    assert_array_equal(X[:, 0], [1, 2, nan, 1, nan])
    assert cells(meta) == [["a·2", "b·1"]]


def test_a_wide_result_is_sparse_and_decodes():
    frame = frame_of(id=[f"k·{row % 300}" for row in range(599)] + [None], x=[0.0, 2.5] * 300)
    X, meta = learn(frame, "{dummycode: [id]}")
    assert is_sparse(X) and X.nnz == 599 + 300
    assert_array_equal(dense(X)[:599, :300], np.eye(300)[np.arange(599) % 300])
    assert cells(decode(X, spec_for(meta, "{dummycode: [id]}"), meta)) == cells(frame)


def test_gaps_are_filled_before_any_other_step():
    frame = frame_of(a=[None, "x", "y", "y"], b=[10.0, nan, 20.0, 60.0], c=["u", None, "u", "v"])
    text = """{dummycode: [a], recode: [c], bin: [{name: b, method: equi-width, numbins: 5}],
        impute: [{name: a, method: global_mode}, {name: b, method: global_mean},
                 {name: c, method: constant, value: other}]}"""
    X, meta = learn(frame, text)
    assert_array_equal(X, [[0, 1, 1, 1], [1, 0, 2, 3], [0, 1, 1, 1], [0, 1, 5, 2]])
    assert meta.learnt == (Learnt(2, "y"), Learnt(5, "30.0"), Learnt(3, "other"))
    assert_array_equal(apply(frame, text, meta), X)


def test_gaps_do_not_stretch_the_bins():
    text = "{bin: [{name: a, method: equi-width, numbins: 2}]}"
    X, meta = learn(frame_of(a=["10", None, "20", ""]), text)
    assert_array_equal(X[:, 0], [1, nan, 2, nan])
    assert cells(meta) == [["10.0·15.0", "15.0·20.0"]]
    assert cells(decode(X, spec_for(meta, text), meta)) == [["12.5", "NaN", "17.5", "NaN"]]


def test_a_constant_column_keeps_its_width_when_applied():
    text = "{bin: [{name: a, method: equi-width, numbins: 3}], dummycode: [a]}"
    X, meta = learn(frame_of(a=[4, 4]), text)
    assert_array_equal(X, [[1], [1]])
    assert_array_equal(apply(frame_of(a=[3, 5]), text, meta), X)


def test_a_number_finds_its_code_in_a_column_of_another_type():
    _, meta = learn(frame_of(a=[2, 1, 0]), "{recode: [a]}")
    assert_array_equal(apply(frame_of(a=[True, False]), "{recode: [a]}", meta), [[2], [3]])
    assert_array_equal(apply(frame_of(a=[2.0, 2.5]), "{recode: [a]}", meta), [[1], [nan]])


def test_names_find_their_metadata_in_any_order():
    _, meta = learn(frame_of(a=["x", "y"], b=["y", "x"]), "{recode: [a, b]}")
    swapped, told = frame_of(b=["x"], a=["x"]), []
    spec = Spec("{recode: [a, b]}", swapped.names, told.append)
    assert_array_equal(encode(swapped, spec, pytest.fail, meta)[0], [[2, 1]])
    assert "in another order" in told[0]
    with pytest.raises(Fault, match="nothing for column 1, 'c'"):
        apply(frame_of(c=["x"]), "{recode: [c]}", meta)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{recode: [a]}", "recode needs a category"),
        ("{hash: [a], K: 3}", "hash needs the spec's K"),
        ("{impute: [{name: a, method: global_mean}]}", "no imputed value"),
    ],
)
def test_metadata_of_another_spec_is_refused(text, words):
    frame = frame_of(a=[1.0, 2.0])
    _, meta = learn(frame, "{bin: [{name: a, method: equi-width, numbins: 2}]}")
    with pytest.raises(Fault, match=words):
        apply(frame, text, meta)


def test_text_that_would_pass_through_is_refused_with_its_place():
    with pytest.raises(Fault, match="'ten' in row 2 of column 'a'"):
        learn(frame_of(a=["1", "ten"]), "{}")


def test_a_matrix_that_ends_inside_a_dummy_code_is_refused():
    X, meta = learn(frame_of(a=["x", "y", "z"]), "{dummycode: [a]}")
    with pytest.raises(Fault, match=r"has 2 columns, but .* encode to 3"):
        decode(X[:, :2], spec_for(meta, "{dummycode: [a]}"), meta)


def test_numbers_are_hashed_as_java_hashes_their_type():
    frame = frame_of(a=[True, False], b=[-5000000000, None], c=[-0.1, 0.1])
    X, _ = learn(frame, "{hash: [a, b, c], K: 1000}")
    assert_array_equal(X, [[2, 703, 364], [1, nan, 286]])


def test_a_bag_of_words_counts_runs_of_letters():
    frame = frame_of(n=[7, 8, 9], text=["The cat, the DOG.", None, "cat-2"])
    X, _ = learn(frame, "{bag_of_words: [text]}")
    assert_array_equal(X, [[7, 2, 1, 1], [8, 0, 0, 0], [9, 0, 1, 0]])


def test_an_embedding_gives_zeros_for_an_unknown_word():
    _, meta = learn(frame_of(w=["a", "b"]), "{recode: [w]}")
    made = apply(
        frame_of(w=["b", "c"]), "{word_embedding: [w]}", meta, np.array([[1.0, 2], [3, 4]])
    )
    assert_array_equal(made, [[3, 4], [0, 0]])


def test_a_folder_of_metadata_is_read(tmp_path):
    for name, text in {
        "column.names": "a;b\n",
        "Recode/a.map": '"x",1,3\n"y, z",2,1\n',
        "Bin/b.bin": "2,1.0,5.0,2.0,2",
        "Impute/b.impute": "2,3.5",
        "Bin/a.bin": "1,2",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert saved_names(tmp_path, ";") == ["a", "b"]
    meta = metadata(
        [saved_transform(tmp_path, plan) for plan in (Plan("a", "recode"), Plan("b", "bin"))]
    )
    assert cells(meta) == [["x·1", "y, z·2"], ["1.0·3.0", "3.0·5.0"]]
    assert meta.learnt[1] == Learnt(2, "3.5")
    with pytest.raises(Fault, match=r"a\.bin is damaged"):
        saved_transform(tmp_path, Plan("a", "bin"))


@pytest.mark.parametrize(
    ("options", "most", "expected"),
    [
        ("algo: split, out: position", 2, [["1", "1", "2"], [1, 3, 1], ["b", "a", "hi"]]),
        ("algo: split, out: count", None, [["1", "1", "2"], ["a", "b", "hi"], [1, 2, 1]]),
        (
            "algo: split, out: hash, out_params: {num_features: 8}, apply_padding: true",
            2,
            [["1", "1", "2", "2"], [2, 3, 2, 0], [1, 2, 1, 0]],
        ),
        (
            "algo: split, out: position, format_wide: true",
            2,
            [["1", "2"], ["b", "hi"], ["a", None]],
        ),
        (
            "algo: ngram, out: position, algo_params: {min_gram: 3, max_gram: 4}",
            9,
            [["1"], [1], ["\"('b', 'a', 'b')\""]],
        ),
        (
            "algo: ngram, out: position, algo_params: {min_gram: 2, ngram_type: token}",
            9,
            [["2"], [1], ["hi"]],
        ),
    ],
)
def test_tokens(options, most, expected):
    frame = frame_of(id=[1, 2], text=["b a  b", "hi"])
    assert cells(tokenize(frame, f"{{id_cols: [1], tokenize_col: 2, {options}}}", most)) == expected


def test_sizes_of_grams_that_allow_none_are_refused():
    spec = "{id_cols: [1], tokenize_col: 2, algo: ngram, out: count, algo_params: {min_gram: 3}}"
    with pytest.raises(Fault, match="more than 'max_gram'"):
        tokenize(frame_of(id=[1], text=["a b c"]), spec, 9)
