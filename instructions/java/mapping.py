"""`map`: a lambda run over the cells, the rows, the columns or the pairs of cells of a frame."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ...lang.errors import Fault, count_of
from ..frames.casts import convert, map_cells, quoted
from ..frames.frame import CellType, Column, Frame
from ..host_memory import require_bytes
from ..session import Session
from .parser import Lambda, parse_lambda
from .values import Expression, as_text, fits

_WHOLE_FRAME = re.compile(r"\s*UtilFunctions\.(\w+)\((.*)\)\s*", re.DOTALL)


@contextmanager
def _explained(place: str) -> Iterator[None]:
    try:
        yield
    except Fault as fault:
        raise Fault(f"{place}: {fault.message}", fault.help) from None
    except RecursionError:
        raise Fault(f"{place}: it is nested too deeply") from None


@functools.lru_cache(256)
def _compiled(text: str, by_cell: bool) -> Lambda:
    with _explained(f"map cannot use {quoted(text)}"):
        count, body = parse_lambda(text, "String" if by_cell else "String[]")
        if count > (2 if by_cell else 1):
            raise Fault(f"it has {count} parameters")
        if not by_cell and body.type != "String[]":
            raise Fault(f"with a margin it must give a String[], not a value of type {body.type}")
        return Lambda(count, as_text(body) if by_cell and not fits(body.type, "String") else body)


def _run(body: Expression, *arguments: Any) -> Any:
    try:
        return body.run(arguments)
    except (Fault, RecursionError):
        shown = (
            each if isinstance(each, str) else ", ".join(map(str, each[:9])) for each in arguments
        )
        with _explained(f"map fails on {' and '.join(map(quoted, shown))}"):
            raise


def map_frame(session: Session, frame: Frame, text: str, margin: int) -> Frame:
    if margin not in (0, 1, 2):
        raise Fault(f"the margin of map is 0 for cells, 1 for rows or 2 for columns, not {margin}")
    if call := _WHOLE_FRAME.fullmatch(text):
        from .repairs import repaired

        return repaired(session, frame, call[1], call[2])
    count, body = _compiled(text, margin == 0)
    rows = frame.shape[0]
    texts = [convert(column, CellType.STRING) for column in frame.columns]
    if count == 2:
        return _of_pairs(body, texts)
    if margin == 0:
        run = functools.partial(_run, body)
        return Frame((map_cells(column, run, CellType.STRING) for column in texts), rows=rows)
    lines: Sequence[Sequence[Any]] = [column.cells() for column in texts]
    if margin == 2:
        return Frame((Column.of_cells(_line(body, line, "column")) for line in lines), rows=rows)
    made = [
        _line(body, ["null" if cell is None else cell for cell in line], "row")
        for line in zip(*lines, strict=True)
    ]
    return Frame(
        (Column.of_cells(row[col] for row in made) for col in range(len(texts))), rows=rows
    )


def _line(body: Expression, cells: Sequence[Any], kind: str) -> list[str | None]:
    made = _run(body, cells)
    if len(made) != len(cells):
        given = count_of(len(made), "cell")
        raise Fault(f"the lambda of map gives {given} for a {kind} of {len(cells)}")
    return made


def _of_pairs(body: Expression, texts: Sequence[Column]) -> Frame:
    """Above the diagonal the value for each pair of a column's cells, and 0.0 elsewhere."""
    if len(texts) != 1:
        raise Fault(f"a lambda of two parameters needs one column, but the frame has {len(texts)}")
    cells = texts[0].cells()
    require_bytes(8 * len(cells) ** 2, f"a frame of all pairs of {len(cells)} cells")
    run = functools.lru_cache(2**16)(functools.partial(_run, body))
    return Frame(
        Column.of_cells(
            run(first, second) if row < col and None not in (first, second) else "0.0"
            for row, first in enumerate(cells)
        )
        for col, second in enumerate(cells)
    )
