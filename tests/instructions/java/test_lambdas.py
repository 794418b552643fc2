"""The expected texts of the expressions are what Java 17 gives."""

import random
import re

import numpy as np
import pytest

from dmlrt.instructions.java.hashing import hash_codes
from dmlrt.instructions.java.mapping import map_frame
from dmlrt.instructions.java.stemmer import stem
from dmlrt.lang.errors import Fault
from support.frames import cells, frame_of

VALUES = {
    'x.split("l", 2)[1] + "|" + ",a,,b,,".split(",").length': "lo World 4.2|4",
    'String.join("|", x.split("(?=[A-Z0-9])"))': "Hello |World |4.|2",
    r'x.replaceAll("(\\w)\\.(\\d)", "$2-$1\\$")': "Hello World 2-4$",
    r'x.replaceAll("[^\\p{Alnum}]+", "_").replaceAll("\\p{Lu}", "U")': "Uello_Uorld_4_2",
    r'x.replaceFirst("\\Q.\\E|$", "!")': "Hello World 4!2",
    "x.charAt(0) + 1": "73",
    '"" + x.charAt(0) + 1 + (char) (x.charAt(0) + 1) + (1 + 2) + 2L + 1e10': "H1I321.0E10",
    "x.length() > 5 ? 1 : 2.5": "1.0",
    'x.length() > 99 ? "long" : x.length() > 3 ? "mid" : "short"': "mid",
    '-x.length() / 4 + " " + -x.length() % 4 + " " + x.length() / 0.0': "-3 -3 Infinity",
    '(int) 1e20 + " " + (int) -2.7 + " " + (-8 >>> 28) + " " + (1 << 33)': "2147483647 -2 15 2",
    "Integer.MAX_VALUE + x.length()": "-2147483634",
    '0.1f + 0.2f + " " + (0.1f + 0.2) + " " + 010 + " " + 0x1F': "0.3 0.30000000149011613 8 31",
    'Math.round(-2.5) + " " + Math.max(1, 2L) + Math.min(1, 2.0) + Math.sqrt(-1)': "-2 21.0NaN",
    "x != null && !x.isEmpty() || x.charAt(99) == 'c'": "true",
    "new StringBuilder(x).reverse().append(3).toString()": "2.4 dlroW olleH3",
    'Integer.valueOf("12").intValue() + Integer.parseInt("-ff", 16)': "-243",
    'String.format("%6s|%-6.2f|%03d|%,d|%%|%.1f", "a", 1.005, 7, 1234567, 0.15)': (
        "     a|1.01  |007|1,234,567|%|0.2"
    ),
    "String.format(\"%2$x|%1$c%1$s|%3$b|%4$s|%4$.1e|%5$S\", 'a', -1, null, 0.1f, x)": (
        "ffffffff|aa|false|0.1|1.0e-01|HELLO WORLD 4.2"
    ),
    r'"a\r\nb\tc".replaceAll("\\v", "v").replaceAll("[\\hc]", "h")': "avvbhh",
    r'"a\rb".replaceAll(".", "-") + "a\rb".replaceAll("(?s).", "-")': "-\r----",
    r'"\ud83d\ude00"': "😀",
    'UtilFunctions.getWordErrorRate(x, "Hello x")': "0.6666666666666666",
    'UtilFunctions.dateFormat("03/04/2020 10:11", "yyyy.MM.dd \'at\' HH")': "2020.03.04 at 10",
    'UtilFunctions.getTimestamp(new String[]{"2 Jan 1970"})[0]': "86400000",
}


def mapped(text, margin=0, **columns):
    with np.errstate(all="ignore"):
        return cells(
            map_frame(None, frame_of(**columns or {"a": ["Hello World 4.2"]}), text, margin)
        )


@pytest.mark.parametrize("expression", VALUES)
def test_an_expression_has_its_value_in_java(expression):
    assert mapped(f"x -> {expression}") == [[VALUES[expression]]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x -> x.getClass()", "String.getClass is not supported"),
        ("x -> Runtime.getRuntime()", "'Runtime' is no parameter and no supported class"),
        ("x -> x.__class__", "'(' is needed"),
        ('x -> x == "a"', "does not compare the letters"),
        ("x -> x * 2", "no * for String and int"),
        ("x -> x.substring(1.5)", "String.substring(double) is not supported"),
        ("x -> { return x; }", "'{' stands where a value is needed"),
        ("x -> x.charAt(-1)", "map fails on 'Hello World 4.2': index -1 is out of bounds"),
        ("x -> Integer.parseInt(x)", "is not a whole number"),
        ('x -> Integer.parseInt("0x1f", 16)', "is not a whole number"),
        ('x -> String.format("%d", 1.5)', "no %d for a value of type double"),
        (r'x -> UtilFunctions.dateFormat("2020-01-02", "yy\ud800")', "half of a UTF-16"),
        ("x -> 1 / (x.length() - 15)", "divided by zero"),
        ('x -> x.split("[a-z&&[^e]]")[0]', "a class inside a class"),
        ('x -> x.replaceAll("l", "$1")', "is no group"),
        ("x -> " + "(" * 5000 + "x" + ")" * 5000, "nested too deeply"),
        ("x -> 0" + " + 1" * 5000, "nested too deeply"),
    ],
    ids=lambda value: value[:40],
)
def test_a_fault_names_its_cause(text, words):
    with pytest.raises(Fault, match=re.escape(words)):
        mapped(text)


def test_gaps_stay_and_numbers_arrive_as_java_spells_them():
    made = mapped('x -> x + "!"', a=["a", None], b=[1e10, 2.0], c=[True, None])
    assert made == [["a!", None], ["1.0E10!", "2.0!"], ["true!", None]]


def test_a_margin_hands_over_rows_or_columns():
    total = "Arrays.stream(UtilFunctions.convertStringToDoubleArray(x)).sum()"
    text = f"x -> UtilFunctions.copyAsStringToArray(x, {total})"
    assert mapped(text, 1, a=[1, 2], b=[10, 20]) == [["11.0", "22.0"]] * 2
    assert mapped(text, 2, a=[1, 2], b=[10, 20]) == [["3.0"] * 2, ["30.0"] * 2]
    with pytest.raises(Fault, match="gives 1 cell for a row of 2"):
        mapped("x -> new String[]{x[0]}", 1, a=[1], b=[2])


def test_two_parameters_fill_the_upper_triangle():
    made = mapped("(x, y) -> UtilFunctions.jaccardSim(x, y)", a=["ab", "abcd", None])
    assert made == [["0.0"] * 3, ["0.5", "0.0", "0.0"], ["0.0"] * 3]


def test_hashes_are_those_of_java():
    words = ["", "hello", "polygenelubricants", "😀", "a"]
    assert hash_codes(words).tolist() == [0, 99162322, -(2**31), 1772899, 97]


def test_stems_are_porters():
    words = "caresses ponies agreed hopping filing generalization adoption sky controlling"
    assert " ".join(map(stem, words.split())) == "caress poni agre hop file gener adopt sky control"


def test_a_damaged_lambda_gives_text_or_a_fault():
    chance = random.Random(5)
    sources = [re.findall(r"\w+|.", expression) for expression in VALUES]
    pieces = [piece for source in sources for piece in source] + ["null", "99999999999", "\\", "é"]
    succeeded = 0
    for _ in range(4000):
        damaged = list(chance.choice(sources))
        for _ in range(chance.randint(1, 2)):
            at = chance.randrange(len(damaged))
            damaged[at : at + chance.randint(0, 2)] = chance.sample(pieces, chance.randint(0, 1))
        try:
            [[cell]] = mapped("x -> " + "".join(damaged))
        except Fault:
            continue
        assert cell is None or isinstance(cell, str)
        succeeded += 1
    assert succeeded > 200
