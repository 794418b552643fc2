"""How a program reaches the workers: as text, which each compiles for itself.

The driver notes what its compiler asked about files, and the answers. A worker's compiler gets the
same answers, and so needs no file. Importing this does not import Dask.
"""

from __future__ import annotations

import hashlib
import threading
import uuid
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from ...lang import ir
from ...lang.errors import Fault
from ...lang.modules import Finder, Found, Module
from ...lang.types import Scalar

#: The name of a method of `Finder`, and its arguments.
Question: TypeAlias = tuple[str, ...]


class Unanswered(Exception):
    """A worker needs a file that the driver has not needed so far, as `eval` may."""


class _Answering:
    def answer(self, question: Question) -> Any:
        """The result, or the `Fault`."""
        raise NotImplementedError

    def _ask(self, *question: str) -> Any:
        if isinstance(answer := self.answer(question), Fault):
            raise Fault(answer.message, answer.help)
        return answer

    def source(self, path: str, sourced_by: str) -> Found:
        return self._ask("source", path, sourced_by)

    def script_builtins(self) -> Collection[str]:
        return self._ask("script_builtins")

    def script_builtin(self, name: str) -> Found:
        return self._ask("script_builtin", name)

    def missing_library_help(self) -> str | None:
        return self._ask("missing_library_help")


@dataclass(frozen=True, eq=False)
class Texts(_Answering):
    """All that a program is compiled from. It is the `Finder` of a worker."""

    main: Found
    arguments: Mapping[str, Scalar]
    answers: Mapping[Question, Any]
    #: The same in every copy.
    identity: str
    #: What adds the functions of a notebook's earlier pieces to the main file.
    join: Callable[[Module], None] | None = None

    def answer(self, question: Question) -> Any:
        if question not in self.answers:
            raise Unanswered(question)
        return self.answers[question]

    def file(self, key: str) -> Found | None:
        files = (self.main, *self.answers.values())
        return next((each for each in files if isinstance(each, Found) and each.key == key), None)


class Recorder(_Answering):
    """The `Finder` of the driver."""

    def __init__(self, finder: Finder, main: Found, arguments: Mapping[str, Scalar]) -> None:
        self._finder, self._lock = finder, threading.Lock()
        self.texts = Texts(main, arguments, {}, uuid.uuid4().hex)

    def answer(self, question: Question) -> Any:
        with self._lock:
            if question not in (old := self.texts).answers:
                try:
                    answer = getattr(self._finder, question[0])(*question[1:])
                except Fault as fault:
                    answer = Fault(fault.message, fault.help)
                answers = {**old.answers, question: answer}
                self.texts = replace(old, answers=answers, identity=uuid.uuid4().hex)
            return self.texts.answers[question]


def fingerprint(function: ir.Function) -> bytes:
    """Equal for two compilations whose statements take and make the same values."""
    numbers: dict[ir.Value, int] = {}

    def named(value: ir.Value) -> object:
        return [value.type.constant] if value.literal else numbers.setdefault(value, len(numbers))

    digest = hashlib.sha256(repr(list(map(named, function.parameters))).encode())
    for statement in ir.walk(function.body):
        values = list(map(named, (*ir.read_by(statement), *ir.made_by(statement))))
        what = getattr(statement, "name", type(statement).__name__)
        digest.update(repr((what, statement.span.start, values)).encode())
    return digest.digest()
