import random

import numpy as np
import pytest

from dmlrt.instructions.tuned.numerals import table


def test_what_is_read_has_the_bits_that_python_gives():
    chance = random.Random(0)
    accepted = 0
    for _ in range(20_000):
        word = "".join(chance.choices("00123456789999.-eE+", k=chance.randint(1, 20)))
        if (cells := table(f"1,{word}".encode(), ",", 2)) is not None:
            assert cells[0, 1].tobytes() == np.float64(float(word)).tobytes(), word
            accepted += 1
    assert accepted > 3000


def test_lines_may_end_in_either_way():
    cells = table(b"1;-2.5\r\n.5;1.0E-4\n-0;7.", ";", 2)
    assert cells.tobytes() == np.array([[1, -2.5], [0.5, 1e-4], [-0.0, 7]]).tobytes()


@pytest.mark.parametrize(
    "text",
    [
        *(b"", b"\n", b"1,2\n\n", b"1,2\n3\n", b"1,2,3\n4\n", b"1,2,\n", b"11,\n", b"1,2\r3,4\n"),
        *(b"1, 2", b'1,"2"', b"1,NaN", b"1,2\0", b"1,-", b"1,.", b"1,2e", b"1,1e23", b"1,1e-23"),
        *(b"1,9007199254740993", b"1,18446744073709551617", b"1,1e18446744073709551617"),
    ],
)
def test_anything_else_is_left_to_the_general_readers(text):
    assert table(text, ",", 2) is None
