"""The subset of Python means in machine code what `language` says."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np
import pytest

from dmlrt.instructions.native.errors import CompileError
from dmlrt.instructions.native.functions import native, native_source
from dmlrt.instructions.native.language import (
    Array,
    Real,
    Strided,
    lanes_of,
    load,
    registers,
    store,
    sum_of,
)

LARGEST = 2**63 - 1
FACTOR = 2


def compiled(body, head="a: int, b: int"):
    return native_source(f"def f({head}):\n    " + body.replace("\n", "\n    "), "f")


@pytest.mark.parametrize(
    "expression",
    [
        "a // b * 100 + a % b + a // 4 * 10000 + a % 8 * 1000000",
        "a / b - 0.5 * a",
        "(a ^ b) + (a & ~b) + (a << 3 | b >> 1)",
        "-5 < a <= b or not (a and b > 2)",
        "abs(a) + min(a, b, 2) if a > b else max(a, b) + (a == b) + 0.5",
        "int(a / 2) + math.atan2(a, b)",
    ],
)
def test_expressions_mean_what_they_do_in_python(expression):
    function = compiled(f"return {expression}")
    for a, b in itertools.product([-7, -4, 0, 3, 9], [-4, -1, 3, 7]):
        assert function(a, b) == eval(expression, {"math": math, "a": a, "b": b})


def test_statements_mean_what_they_do_in_python():
    text = """
def halves(n: int):
    return n // 2, n - n // 2

def fibonacci(n: int) -> int:
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

def f(n: int, step: int) -> int:
    total = 0
    for i in range(n, -n, step):
        if i % 3 == 0:
            continue
        low, high = halves(abs(i))
        while True:
            low, high = high - 1, low
            if low < 2:
                break
            total += fibonacci(low)
        if total > 5000:
            return -total
        i += 5
    return total
"""
    exec(text, scope := {})
    function = native_source(text, "f")
    for arguments in [(0, 1), (9, -1), (-14, 4), (40, -2), (5, 1)]:
        assert function(*arguments) == scope["f"](*arguments)


def test_ints_wrap_and_say_when_they_would():
    assert compiled("return a * b")(LARGEST, 2) == -2
    assert compiled("return unsigned(a) >> b")(-1, 0) == 2**64 - 1
    flags = "add_overflows(a, b) + 2 * subtract_overflows(a, b) + 4 * multiply_overflows(a, b)"
    function = compiled(f"return {flags}")
    assert [function(LARGEST, b) for b in (0, 1, -1, 2)] == [0, 1, 2, 5]


def test_floats_become_ints_without_a_trap():
    function = compiled("return int(x) + int(math.nan)", "x: float")
    assert list(map(function, [-2.7, math.inf, math.nan])) == [-2, LARGEST, 0]


def test_floats_are_neither_fused_nor_assumed_finite():
    function = compiled("return a * b - c + (a - a)", "a: float, b: float, c: float")
    assert function(0.1, 10, 1) == 0
    assert math.isnan(function(math.inf, 1, 1))


@native
def scale(count: int, by: Real, cells: Array) -> float:
    lanes = lanes_of(cells)
    sums = registers(2, cells)
    for at in range(0, count, lanes):
        scaled = load(cells, at, lanes, count - at) * by * FACTOR
        store(cells, at, scaled, count - at)
        sums[0] += scaled
    return sum_of(sums[0] + sums[1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_vectors_leave_the_cells_beyond_their_count(dtype):
    cells = np.ones(40, dtype)
    assert scale(19, 0.25, cells) == 9.5
    assert scale.where(FACTOR=8)(1, 0.1, cells) == dtype(0.4)
    np.testing.assert_array_equal(cells[1:], [0.5] * 18 + [1] * 21)


@pytest.mark.parametrize(("dtype", "cell"), [(np.int8, -3), (np.uint8, 250), (np.int32, -(2**31))])
def test_narrow_cells_are_widened(dtype, cell):
    assert compiled("return x[0] * 4", "x: Array")(np.array([cell], dtype)) == 4 * cell


class Line(NamedTuple):
    cells: Strided
    step: int
    factor: Real


@native
def onward(line: Line, by: int) -> Line:
    return Line(line.cells + by * line.step, line.step, 2 * line.factor)


@native
def second_and_third(offset: float, line: Line) -> float:
    moved = onward(line, 1)
    return offset + moved.factor * (moved.cells[0] + onward(moved, 1).cells[0])


def test_a_record_stands_for_its_fields():
    assert second_and_third(0.5, *Line(np.arange(9.0)[::3], 3, 10)) == 0.5 + 20 * (3 + 6)
    with pytest.raises(TypeError, match=r"takes a number as line\.step"):
        second_and_third(0.5, np.ones(3), np.ones(3), 1)


def test_wrong_arguments_are_refused():
    with pytest.raises(ValueError, match="argument 3 of scale is not contiguous"):
        scale(2, 1.0, np.ones(8)[::2])
    with pytest.raises(TypeError, match="takes an array as cells"):
        scale(2, 1.0, 3)
    with pytest.raises(TypeError, match="takes 3 arguments, not 1"):
        scale(2)
    with pytest.raises(TypeError, match="cannot take an array of >f8"):
        scale(2, 1.0, np.ones(2, ">f8"))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("total = 0\ntotal += 0.5", "double does not fit i64.*\n  line 3: total \\+= 0.5\n  in f"),
        ("return nothing", "nothing is not defined"),
        ("return [a]", "outside the language"),
        ("return a.real", "neither a field of a record nor part of math"),
        ("print(a)", "cannot be called"),
        ("for k in unrolled(a):\n    pass", "known while compiling"),
        ("scratch(100000, 0.0)", "must be small"),
    ],
)
def test_what_is_outside_the_language_is_refused(body, message):
    with pytest.raises(CompileError, match=message):
        compiled(body)(1, 2)
