"""The format `libsvm`: lines of `label index:value ...`. The label is the matrix's last column."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, BinaryIO

import numpy as np

from ...lang.errors import Fault
from ..allocation import LONGEST_SIDE
from ..frames.casts import quoted
from ..sparsity import csr, dense
from ..values import Dense, Matrix
from .assembly import scattered
from .entries import Entries, read_number
from .lines import Block, all_blocks, row_ranges, write_lines
from .numerals import double_texts, plain_table
from .options import Options
from .source import Source


def read(source: Source) -> Matrix:
    options = source.options
    pieces, labels, count = [], [np.empty(0)], 0
    for block in all_blocks(source):
        lines, sizes, numbers = _parse(source, block)
        starts = np.cumsum(2 * sizes + 1) - (2 * sizes + 1)
        labels.append(numbers[starts])
        rows = np.repeat(np.arange(count + 1, count + len(lines) + 1), sizes)
        table = np.column_stack([rows, np.delete(numbers, starts).reshape(-1, 2)])
        pieces.append((block.part, table, np.repeat(lines, sizes)))
        count += len(lines)
    if not count:
        raise source.fault("the file is empty")
    entries = Entries.joined(pieces, 3)
    width = options.cols
    if width is None:
        width = int(min(entries.table[:, 1].max(initial=0), LONGEST_SIDE - 1))
    rows, cols = entries.places((count, width))
    values = entries.table[:, 2]
    kept = entries.first_mentions(source, rows, cols, values)
    return scattered(
        source,
        (count, width + 1),
        np.concatenate([rows[kept], np.arange(count)]),
        np.concatenate([cols[kept], np.full(count, width)]),
        np.concatenate([values[kept], *labels]),
    )


def _parse(source: Source, block: Block) -> tuple[Dense, Dense, Dense]:
    """For each row its line and its number of features, and all the numbers in their order."""
    sep, colon = source.options.sep or ",", source.options.index_sep or ":"
    feature = re.compile(rf"[0-9]+{re.escape(colon)}[^\s{re.escape(colon)}]+")
    lines, sizes, words = [], [], []
    for line, text in enumerate(block.lines(), block.line):
        if fields := text.partition("#")[0].replace(sep, " ").split():
            if not all(map(feature.fullmatch, fields[1:])):
                bad = next(field for field in fields[1:] if not feature.fullmatch(field))
                raise block.fault(line, f"{quoted(bad)} is not 'index{colon}value'")
            lines.append(line)
            sizes.append(len(fields) - 1)
            words.append([fields[0], *" ".join(fields[1:]).replace(colon, " ").split()])
    numbers = None if b"\0" in block.data else plain_table([w for row in words for w in row], None)
    if numbers is None:
        rows = zip(lines, words, strict=True)
        numbers = np.array([read_number(source, block, line, w) for line, row in rows for w in row])
    return np.array(lines, np.int64), np.array(sizes, np.int64), numbers.ravel()


def write(X: Matrix, stream: BinaryIO, options: Options) -> dict[str, Any]:
    if not X.shape[1]:
        raise Fault("the format libsvm needs a last column for the labels")
    sep, colon = options.sep or ",", options.index_sep or ":"
    if "#" in sep + colon or set(colon) & set(sep + " \t"):
        raise Fault("sep and indSep must differ, and indSep cannot be blank, nor either hold '#'")
    S = csr(X)
    for run in row_ranges(S.shape[0], 1 + S.nnz // max(S.shape[0], 1)):
        write_lines(stream, _lines(S[run], sep, colon))
    return {"cols": X.shape[1] - 1, "sep": options.sep, "indSep": options.index_sep}


def _lines(S: Matrix, sep: str, colon: str) -> Iterator[str]:
    labels = double_texts(dense(S[:, -1:])[:, 0])
    S = S[:, :-1]
    features = [
        f"{index}{colon}{text}"
        for index, text in zip((S.indices + 1).tolist(), double_texts(S.data), strict=True)
    ]
    for label, (start, end) in zip(labels, pairwise(S.indptr.tolist()), strict=True):
        yield sep.join([label, *features[start:end]])
