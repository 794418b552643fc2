"""A piece of DML as it is typed at a prompt or in a cell: whether it is whole, and its value.

DML has no statement that is an expression, so an expression is parsed as an assignment to `ans`.
"""

from __future__ import annotations

import re
from enum import Enum, auto
from typing import Any

from dmlrt.lang import syntax
from dmlrt.lang.errors import DMLError, Source
from dmlrt.lang.parser import parse

_ANSWER = "ans"
_ASSIGNING = f"{_ANSWER}="


class State(Enum):
    #: No later line can belong to it. It may be faulty.
    ENDED = auto()
    UNFINISHED = auto()
    #: It is whole, unless the next line is an `else`.
    MAY_GO_ON = auto()


def state_of(text: str) -> State:
    if parsed_or_none(text):
        return State.MAY_GO_ON if parsed_or_none(f"{text}\nelse {{}}") else State.ENDED
    is_unfinished = _runs_out(text) or _runs_out(_ASSIGNING + text)
    return State.UNFINISHED if is_unfinished and not with_answer(text) else State.ENDED


def parsed_or_none(text: str) -> syntax.Script | None:
    try:
        return parse(Source("", text))
    except DMLError:
        return None


def with_answer(text: str) -> syntax.Script | None:
    """If the text ends in an expression, the script that also keeps its value and prints it."""
    for start in _where_it_may_start(text):
        last = parsed_or_none(_ASSIGNING + text[start:])
        if not last or len(last.statements) != 1 or last.functions:
            continue
        if before := parsed_or_none(text[:start]):
            [kept] = last.statements
            _shift(kept, start - len(_ASSIGNING), start)
            place = kept.start, kept.end
            shown = syntax.Call(*place, "print", [syntax.Name(*place, _ANSWER)], [None])
            statements = [*before.statements, kept, syntax.Assign(*place, [], shown)]
            return syntax.Script(statements, before.functions)
    return None


def _where_it_may_start(text: str) -> list[int]:
    """Text that is good DML keeps its meaning, so there only a call at the end can give a value."""
    script = parsed_or_none(text)
    if script is None:
        return [0, *(found.end() for found in re.finditer(r"\n(?=\S)", text))]
    match script.statements:
        case [*_, syntax.Assign(targets=[], value=syntax.Call() as call) as last]:
            return [] if call.name == "eval" else [last.start]  # its function may give nothing
    return []


def _runs_out(text: str) -> bool:
    try:
        parse(Source("", text))
    except DMLError as error:
        return "never closed" in error.message or "ends in the middle" in error.message
    return False


def _shift(tree: syntax.Node, by: int, lowest: int) -> None:
    pending: list[Any] = [tree]
    seen = set()
    for each in pending:
        if isinstance(each, list | tuple):
            pending += each
        elif isinstance(each, syntax.Node) and each not in seen:
            seen.add(each)
            each.start, each.end = max(lowest, each.start + by), max(lowest, each.end + by)
            pending += (getattr(each, name) for name in each.__dataclass_fields__)
