import math
import random

import numpy as np
import pytest

from dmlrt.instructions.frames.assignment import assign_frame, assign_scalar
from dmlrt.instructions.frames.casts import BadCell, convert, narrowest_type
from dmlrt.instructions.frames.frame import CellType, Column
from dmlrt.instructions.frames.schema import detected_type, swap_misplaced
from support.frames import cells, column, frame_of


def test_every_version_of_an_assigned_frame_keeps_its_cells():
    chance = random.Random(3)
    model = [["a"] * 1500, [0] * 1500]
    frame, kept = frame_of(text=model[0], whole=model[1]), []
    for step in range(4000):
        row, col = chance.randrange(1500), chance.randrange(2)
        frame = assign_scalar(frame, range(row, row + 1), [col], step)
        model[col][row] = step if col else str(step)
        assert cells(frame.part(range(row, row + 1), [0, 1])) == [[each[row]] for each in model]
        if step % 700 == 0:
            kept.append((frame, [list(each) for each in model]))
    for version, expected in (*kept, (frame, model)):
        assert cells(version) == expected


def test_assigning_one_cell_copies_no_column():
    frame = frame_of(a=["x"] * 100, b=[1] * 100)
    assigned = assign_scalar(frame, range(5, 6), [0], "y")
    assert assigned._content[0] is frame.columns


def test_overwritten_words_are_let_go():
    frame = frame_of(a=["x"] * 200)
    for step in range(50):
        frame = assign_frame(frame, range(100), [0], frame_of(a=[f"p{step}", None] * 50))
    assert cells(frame) == [["p49", None] * 50 + ["x"] * 100]
    assert len(frame.columns[0].words) <= 3


@pytest.mark.parametrize(
    ("given", "target", "expected"),
    [
        (["1", " 2.0", "", None, "1e3"], "INT32", [1, 2, None, None, 1000]),
        (["9007199254740993"], "INT64", [2**53 + 1]),
        (["0.1", "true", "-Inf"], "FP32", [0.1, 1.0, -math.inf]),
        (["t", "FALSE", "1.0", "0"], "BOOLEAN", [True, False, True, False]),
        ([2.0, math.nan], "INT64", [2, None]),
        ([0.0, -0.0, 1e10, None], "STRING", ["0.0", "-0.0", "1.0E10", None]),
        ([None, None], "FP64", [None, None]),
        ([], "INT32", []),
    ],
)
def test_conversions(given, target, expected):
    assert convert(column(given), CellType(target)).cells() == expected


@pytest.mark.parametrize(
    ("given", "target"),
    [
        (["1", "1_000"], "FP64"),
        *((["1", word], "FP64") for word in ("1e", "-", ".", "1.2.3", "1-", "1\0002", "١")),
        (["1", "2.5"], "INT64"),
        (["1", "2147483648"], "INT32"),
        (["1", "9" * 5000], "INT64"),
        (["1", "2"], "BOOLEAN"),
        (["a", "ab"], "CHARACTER"),
        ([1.0, 2.5], "INT32"),
        ([1.0, 2.0**63], "INT64"),
    ],
)
def test_a_conversion_that_would_lose_something_names_the_row(given, target):
    with pytest.raises(BadCell) as caught:
        convert(column(given), CellType(target))
    assert caught.value.row == 1


@pytest.mark.parametrize("longest", [6, 15, 20])
def test_numerals_are_read_as_python_reads_them(longest):
    chance = random.Random(longest)
    words = []
    for _ in range(5000):
        digits = "".join(chance.choices("0123456789", k=chance.randint(1, longest)))
        at = chance.randint(0, len(digits))
        words.append(
            chance.choice(["", "-"]) + digits[:at] + chance.choice(["", "."]) + digits[at:]
        )
    read = convert(column(words), CellType.FP64).cells()
    assert list(map(repr, read)) == [repr(float(word)) for word in words]


def test_a_word_that_no_row_uses_is_not_converted():
    numbers = Column.of_codes(np.array([1, 1]), ["header", "7"])
    assert convert(numbers, CellType.INT32).cells() == [7, 7]


def test_the_last_number_counts_towards_the_type():
    assert narrowest_type(np.append(np.full(9000, 0.5), 0.1)) is CellType.FP32
    assert narrowest_type(np.append(np.full(9000, 0.5), 1 / 3)) is CellType.FP64
    assert narrowest_type(np.append(np.ones(9000), 2.0**31)) is CellType.INT64


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["1", "t", ""], "BOOLEAN·n"),
        (["2", "t"], "CHARACTER"),
        (["22", "true"], "STRING"),
        (["1.5", "5000000000"], "FP64"),
        (["0.12345678", "NaN"], "FP32"),
        (["99999999999999999999"], "FP64"),
        (["abcd", "1234"], "HASH32"),
        (["pear", None], "STRING"),
        ([None], "UNKNOWN·n"),
        ([3.0, None], "INT32·n"),
    ],
)
def test_every_cell_converts_to_the_detected_type(given, expected):
    assert detected_type(column(given)) == expected
    assert len(convert(column(given), CellType.named(expected))) == len(given)


def test_cells_are_swapped_only_if_both_then_fit():
    frame = frame_of(a=["7", "Tea", "8"], b=["Milk", "4.5", "1"], c=["3.5", "5", "2"])
    swapped = swap_misplaced(frame, [CellType.STRING, CellType.INT32, CellType.FP64])
    assert cells(swapped) == [["Milk", "Tea", "8"], ["7", "5", "1"], ["3.5", "4.5", "2"]]
