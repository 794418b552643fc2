"""Numbers as people write them in files, and as `write` does."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ..frames.casts import quoted, word_number
from ..spelling import double_text
from ..values import Dense


def _grouped(mark: str, decimal: str) -> re.Pattern[str]:
    return re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:{mark}\d{{3}})+(?:{decimal}\d+)?", re.ASCII)


AMBIGUOUS = "is ambiguous: its mark may be for decimals or for thousands"
_OTHER_MARK = {".": ",", ",": "."}
_GROUPED = {".": _grouped(",", r"\."), ",": _grouped(r"\.", ",")}
_THIN_MARKS = "[\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}'’]"
_THINLY_GROUPED = _grouped(_THIN_MARKS, "[.,]")
_OUTLINE = b"".join(
    b"0" if byte in b"0123456789" else b" " if byte in b",; \t|" else b"x" for byte in range(256)
)


@dataclass(frozen=True)
class NumberStyle:
    """The decimal mark, and whether the other mark stands between thousands."""

    decimal: str = "."
    grouped: bool = False

    def plain(self, word: str) -> str | None:
        """The word with a decimal point and no other mark, or None if it is no number."""
        word = word.strip().replace("\N{MINUS SIGN}", "-")
        if _THINLY_GROUPED.fullmatch(word):
            word = re.sub(_THIN_MARKS, "", word)
        if _OTHER_MARK[self.decimal] in word:
            if not (self.grouped and _GROUPED[self.decimal].fullmatch(word)):
                return None
            word = word.replace(_OTHER_MARK[self.decimal], "")
        word = word.replace(",", ".")
        return None if word_number(word) is None else word

    def number(self, word: str) -> float | None:
        if self.decimal == "." and (number := word_number(word)) is not None:
            return number
        plain = self.plain(word)
        return None if plain is None else word_number(plain)

    def objection(self, word: str) -> tuple[str, str | None]:
        """Why a word is no number, and what may help."""
        if is_ambiguous(word):
            return (
                f"{quoted(word)} {AMBIGUOUS}",
                'name the decimal mark with decimal="," or decimal="."',
            )
        if is_number(word):
            return (
                f"{quoted(word)} does not fit the decimal mark, which is '{self.decimal}' here",
                "use one decimal mark throughout, and name it with the argument `decimal`",
            )
        return f"{quoted(word)} is not a number", None


PLAIN = NumberStyle()
_POINTS, _COMMAS = NumberStyle(".", True), NumberStyle(",", True)


def is_number(word: str) -> bool:
    """In any style."""
    return _POINTS.number(word) is not None or _COMMAS.number(word) is not None


def is_ambiguous(word: str) -> bool:
    as_point, as_comma = _POINTS.number(word), _COMMAS.number(word)
    return as_point is not None and as_comma is not None and abs(as_point - as_comma) > 0


def guess_style(words: Iterable[str]) -> NumberStyle:
    """The style that some words prove: `1,5` does, and `1,250` does not. Else the plain one."""
    proofs: dict[str, bool] = {}
    for word in words:
        if "," in word or "." in word:
            fitting = [style for style in (_POINTS, _COMMAS) if style.plain(word) is not None]
            if len(fitting) == 1:
                mark = fitting[0].decimal
                proofs[mark] = proofs.get(mark, False) or _OTHER_MARK[mark] in word
    return NumberStyle(*proofs.popitem()) if len(proofs) == 1 else PLAIN


def decimal_note(mark: str) -> str:
    return f"'{mark}' is taken to mark decimals"


def plain_table(lines: Sequence[str], sep: str | None) -> Dense | None:
    """Lines of equally many plain numbers, parsed at C speed, or None if they are anything else."""
    if not lines or not lines[0].strip():
        return None
    # Pixels and counts parse several times faster as integers.
    are_counts = _are_counts(lines[0]) and _are_counts(" ".join(lines))
    try:
        table = np.loadtxt(lines, int if are_counts else float, None, sep, ndmin=2)
    except ValueError:
        return None
    return table.astype(float, copy=False) if len(table) == len(lines) else None


def _are_counts(text: str) -> bool:
    """Whether it holds only separators and numbers of up to 15 digits."""
    outline = text.encode().translate(_OUTLINE)
    return b"x" not in outline and b"0" * 16 not in outline


def double_texts(values: Dense, zero: str = "0.0") -> Dense:
    """Java's spelling of each number, as an array of Python strings."""
    texts = np.full(values.shape, zero, object)
    sizes = np.abs(values, dtype=np.float64)
    like_python = (sizes >= 1e-3) & (sizes < 1e7)
    for chosen, spell in ((like_python, repr), (~like_python & (values != 0), double_text)):
        texts[chosen] = list(map(spell, values[chosen].tolist()))
    return texts
