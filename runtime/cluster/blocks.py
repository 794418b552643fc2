"""What the tasks of several operations do with their blocks, on a worker."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ...instructions.registry import Builtin, builtin_table
from ...instructions.session import Session, Site
from ...instructions.sparsity import settle
from ...instructions.values import Matrix
from ..host_kernels import Instruction, on_host
from .transfers import stacked


def record_of(declaration: str) -> Builtin:
    """A builtin travels as its declaration."""
    forms = builtin_table()[declaration.partition("(")[0]]
    return next(form for form in forms if form.declaration == declaration)


@functools.cache
def instruction_of(declaration: str) -> Instruction:
    return on_host(record_of(declaration), Site((), (True,), lambda _: False))


def run_builtin(session: Session, declaration: str, *arguments: Any) -> Any:
    return instruction_of(declaration)(session, *arguments)


def joined(session: Session, blocks: Sequence[Matrix], spans: Sequence[Sequence[int]]) -> Matrix:
    """Some rows of each block, as one block."""
    parts = [block[top:bottom] for block, (top, bottom) in zip(blocks, spans, strict=True)]
    return settle(stacked(parts))


def item(session: Session, items: Sequence[Any], place: int) -> Any:
    return items[place]


def folded(session: Session, combine: Callable[..., Any], parts: Sequence[Any]) -> Any:
    return functools.reduce(functools.partial(combine, session), parts)


class Filling:
    """Calls a function on constants, which Dask does not look into, and on a task's arguments."""

    def __init__(self, function: Callable[..., Any], constants: dict[int, Any]) -> None:
        self._function, self._constants = function, constants

    def __call__(self, session: Session, *given: Any) -> Any:
        arguments = list(given)
        for place, constant in self._constants.items():
            arguments.insert(place, constant)
        return self._function(session, *arguments)
