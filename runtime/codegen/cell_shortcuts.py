"""Python that reads or writes one cell of a dense matrix without calling an instruction."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from ...lang import ir
from ...lang.types import WHOLE_RANGE, Kind
from ..lowering import Namespace


class Shortcut(NamedTuple):
    """Where the condition fails, the ordinary call runs, and reports what is wrong."""

    condition: str
    before: list[str]
    result: str


def cell_shortcut(
    statement: ir.Apply,
    operands: list[str],
    namespace: Namespace,
    before_write: Callable[[object], None] | None,
) -> Shortcut | None:
    if statement.name not in ("@cell", "[]="):
        return None
    texts = dict(zip(statement.operands, operands, strict=True))
    is_read, X = statement.name == "@cell", operands[0]
    indices = statement.operands[1:3] if is_read else [*map(statement.named, ("rows", "cols"))]
    axes = [_axis(index, texts, f"{X}.shape[{axis}]") for axis, index in enumerate(indices)]
    if None in axes:
        return None
    tests, positions = zip(*filter(None, axes), strict=True)
    condition = " and ".join([f"type({X}) is {namespace.refer(np.ndarray)}", *tests])
    if is_read:
        unsign = "" if statement.operands[3].type.constant else " + 0.0"
        return Shortcut(condition, [], f"{X}.item({', '.join(positions)}){unsign}")
    if not statement.operands[1].type.kind.within(Kind.NUMBER):
        return None
    owned = operands[statement.names.index("owned")]
    lines = [f"{namespace.refer(before_write)}({X})"] if before_write else []
    lines.append(f"{X}[{', '.join(positions)}] = {operands[1]}")
    return Shortcut(f"{owned} and {condition}", lines, X)


def _axis(
    index: ir.Value | None, texts: Mapping[ir.Value, str], size: str
) -> tuple[str, str] | None:
    """The test that an index names one position, and that position from 0."""
    if index is None or index.type.constant == WHOLE_RANGE:
        return f"{size} == 1", "0"
    if not index.type.kind.within(Kind.NUMBER):
        return None
    text = texts[index]
    whole = text if index.type.kind == Kind.INT else f"int({text})"
    return f"1 <= {text} <= {size}", f"{whole} - 1"
