"""The format `mm`: Matrix Market."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any, BinaryIO

import numpy as np

from ...lang.types import Shape, size_text
from ..frames.casts import quoted
from ..values import Dense, Matrix
from .assembly import count_non_zeros, require_plausible, scattered
from .entries import Entries, read_entries, write_entries
from .lines import Block, all_blocks, write_lines
from .options import Options
from .source import Source

_BANNER = (
    ("%%matrixmarket",),
    ("matrix",),
    ("coordinate", "array"),
    ("real", "double", "integer", "pattern"),
    ("general", "symmetric", "skew-symmetric"),
)
# What a cell above the diagonal is, times its mirror image.
_MIRRORS = {"general": 0, "symmetric": 1, "skew-symmetric": -1}


def read(source: Source) -> Matrix:
    blocks = all_blocks(source)
    layout, field, symmetry = _banner(source, first := next(blocks, None))
    assert first
    is_array, mirror = layout == "array", _MIRRORS[symmetry]
    rest, sizes = _size_line(source, chain([first], blocks), 2 if is_array else 3)
    shape = sizes[0], sizes[1]
    require_plausible(source, shape, 0, 0)
    if mirror and shape[0] != shape[1]:
        raise rest.fault(rest.line - 1, f"a {symmetry} matrix cannot be {size_text(shape)}")
    names = ["row", "column"] * (not is_array) + ["value"] * (is_array or field != "pattern")
    entries = read_entries(source, chain([rest], blocks), names)
    promised = sizes[2] if not is_array else _array_size(shape, mirror)
    if len(entries.table) != promised:
        cause = ": the file is cut short" * (len(entries.table) < promised)
        what = f"{promised} entries are promised, but {len(entries.table)} follow{cause}"
        raise rest.fault(rest.line - 1, what)
    if is_array and not mirror:
        return np.ascontiguousarray(entries.table.reshape(shape[::-1]).T, source.session.dtype)
    if is_array:
        cols, rows = np.triu_indices(shape[0], int(mirror < 0))
        values = entries.table[:, 0]
    else:
        rows, cols, values = _coordinates(source, entries, shape, mirror)
    if mirror:
        off = rows != cols
        rows, cols = np.concatenate([rows, cols[off]]), np.concatenate([cols, rows[off]])
        values = np.concatenate([values, mirror * values[off]])
    return scattered(source, shape, rows, cols, values)


def _banner(source: Source, top: Block | None) -> list[str]:
    lines = [(n, text) for n, text in enumerate(top.lines(), 1) if text.strip()] if top else []
    if not top or not lines:
        raise source.fault("the file is empty")
    line, words = lines[0][0], lines[0][1].lower().split()
    if len(words) != len(_BANNER) or words[0] not in _BANNER[0]:
        raise top.fault(
            line, "this is not a banner like '%%MatrixMarket matrix array real general'"
        )
    for word, allowed in zip(words, _BANNER, strict=True):
        if word not in allowed:
            raise top.fault(line, f"{quoted(word)} is not supported, only {', '.join(allowed)}")
    return words[2:]


def _size_line(source: Source, blocks: Iterator[Block], count: int) -> tuple[Block, list[int]]:
    """What follows the size line in its block, and the line's numbers."""
    for block in blocks:
        for line, text in enumerate(block.lines(), block.line):
            if text.lstrip()[:1] not in ("", "%"):
                words = text.split()
                if len(words) != count or not all(re.fullmatch("[0-9]{1,30}", w) for w in words):
                    raise block.fault(
                        line, f"{quoted(text)} is not a size of {count} whole numbers"
                    )
                return block.since(line + 1), list(map(int, words))
    raise source.fault("the file is cut short: it has no size line")


def _array_size(shape: Shape, mirror: int) -> int:
    return shape[0] * (shape[0] + mirror) // 2 if mirror else shape[0] * shape[1]


def _coordinates(
    source: Source, entries: Entries, shape: Shape, mirror: int
) -> tuple[Dense, Dense, Dense]:
    rows, cols = entries.places(shape)
    values = entries.table[:, 2] if entries.table.shape[1] > 2 else np.ones(len(rows))
    if mirror:
        values = np.where(rows < cols, mirror * values, values)
        rows, cols = np.maximum(rows, cols), np.minimum(rows, cols)
    kept = entries.first_mentions(source, rows, cols, values)
    return rows[kept], cols[kept], values[kept]


def write(X: Matrix, stream: BinaryIO, options: Options) -> dict[str, Any]:
    count = count_non_zeros(X)
    size = f"{X.shape[0]} {X.shape[1]} {count}"
    write_lines(stream, ["%%MatrixMarket matrix coordinate real general", size])
    write_entries(X, stream)
    return {}
