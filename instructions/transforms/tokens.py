"""`tokenize`: texts cut into tokens, which are then listed, counted or hashed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from ...lang.errors import Fault, count_of
from ..frames.casts import convert
from ..frames.frame import Cell, CellType, Column, Frame
from ..host_memory import require_bytes
from ..java.hashing import hash_codes, hash_table_order
from ..java.patterns import java_pattern
from .lax_json import Fields, Json, as_count, as_list, as_word, parse_object

#: Where it starts in its text, from 1, and its letters.
Token: TypeAlias = tuple[int, str]
Pair: TypeAlias = tuple[Cell, Cell]

_KEYS = (
    *("algo", "algo_params", "out", "out_params"),
    *("id_cols", "tokenize_col", "format_wide", "apply_padding"),
)
_TEXT, _WHOLE = CellType.STRING, CellType.INT64
# For each kind of output, the types of its two columns and what pads them.
_OUTPUTS: dict[str, tuple[tuple[CellType, CellType], Pair]] = {
    "position": ((_WHOLE, _TEXT), (-1, "")),
    "count": ((_TEXT, _WHOLE), ("", -1)),
    "hash": ((_WHOLE, _WHOLE), (0, 0)),
}
# What one cell of the result costs while it is gathered.
_CELL_BYTES = 40


class _Tokenizer:
    def __init__(self, spec: Fields) -> None:
        known = ("regex", "min_gram", "max_gram", "ngram_type")
        cutting = Fields(spec.get("algo_params", {}), "'algo_params'", known)
        output = Fields(spec.get("out_params", {}), "'out_params'", ("sort_alpha", "num_features"))
        self.out = spec.choice("out", _OUTPUTS)
        self._separator = java_pattern(as_word(cutting.get("regex", r"\s+"), "'regex'"))
        self._sizes, self._of_letters = range(1, 2), False
        if spec.choice("algo", ("split", "ngram")) == "ngram":
            self._sizes = range(cutting.count("min_gram", 1), cutting.count("max_gram", 2) + 1)
            if not self._sizes:
                raise Fault(f"'min_gram' is {self._sizes.start}, which is more than 'max_gram'")
            self._of_letters = (
                cutting.choice("ngram_type", ("document", "token"), "document") == "token"
            )
        self._is_sorted = output.flag("sort_alpha")
        self._buckets = output.count("num_features", 2**20)

    def _words(self, text: str) -> Iterator[Token]:
        start = 0
        for left, right in (
            *(cut.span() for cut in self._separator.finditer(text)),
            (len(text), 0),
        ):
            if left > start:
                yield start + 1, text[start:left]
            start = right

    def _tokens(self, text: str) -> Iterator[Token]:
        words = list(self._words(text))
        if self._of_letters:
            for start, word in words:
                for size in self._sizes[: len(word)]:
                    for at in range(len(word) - size + 1):
                        yield start + at, word[at : at + size]
            return
        for size in self._sizes[: len(words)]:
            for at in range(len(words) - size + 1):
                joined = "', '".join(word for _, word in words[at : at + size])
                yield words[at][0], joined if size == 1 else f"\"('{joined}')\""

    def pairs(self, text: str) -> list[Pair]:
        """The two cells of each row that a text gives in the long format."""
        if self.out == "position":
            return list(self._tokens(text))
        words = [word for _, word in self._tokens(text)]
        if self.out == "hash":
            return sorted(Counter((hash_codes(words) % self._buckets + 1).tolist()).items())
        counts = Counter(words)
        ordered = sorted(counts) if self._is_sorted else hash_table_order(list(counts))
        return [(word, counts[word]) for word in ordered]


def _column(frame: Frame, number: Json, key: str) -> Column:
    col = as_count(number, f"a column in '{key}'")
    if col > frame.shape[1]:
        has = count_of(frame.shape[1], "column")
        raise Fault(f"the spec has column {col} in '{key}', but the frame has {has}")
    return convert(frame.columns[col - 1], _TEXT)


def tokenize(frame: Frame, spec_text: str, most: int | None) -> Frame:
    spec = Fields(parse_object(spec_text), "the spec", _KEYS)
    tokenizer = _Tokenizer(spec)
    ids = [
        _column(frame, number, "id_cols") for number in as_list(spec.get("id_cols"), "'id_cols'")
    ]
    texts = _column(frame, spec.get("tokenize_col"), "tokenize_col").cells()
    is_wide, is_padded = spec.flag("format_wide"), spec.flag("apply_padding")
    if most is not None and most < 1:
        raise Fault(f"max_tokens must be at least 1, but is {most}")
    pairs_of = {text: tokenizer.pairs(text or "") for text in set(texts)}
    documents = [pairs_of[text] for text in texts]
    if is_wide or is_padded:
        if most is None:
            raise Fault("format_wide and apply_padding need the argument 'max_tokens'")
        require_bytes((len(texts) + 16) * most * _CELL_BYTES, f"{most} tokens for each text")
        if is_wide:
            return Frame([*ids, *_wide(documents, tokenizer.out, most, is_padded)])
    types, padding = _OUTPUTS[tokenizer.out]
    fill = [padding] * (most or 0) * is_padded
    documents = [(pairs + fill)[:most] for pairs in documents]
    rows = np.repeat(np.arange(len(texts)), np.fromiter(map(len, documents), np.intp))
    made = [
        Column.of_cells((pair[side] for pairs in documents for pair in pairs), types[side])
        for side in (0, 1)
    ]
    return Frame([*(column.take(rows) for column in ids), *made])


def _wide(documents: list[list[Pair]], out: str, width: int, is_padded: bool) -> Iterator[Column]:
    if out == "count":
        raise Fault("counts have no wide format", "use out: hash, or leave out format_wide")
    if out == "hash":
        counts = [dict(pairs) for pairs in documents]
        for bucket in range(1, width + 1):
            yield Column.of_cells((row.get(bucket, 0) for row in counts), _WHOLE)
        return
    padding = "" if is_padded else None
    for at in range(width):
        yield Column.of_cells(pairs[at][1] if at < len(pairs) else padding for pairs in documents)
