"""Lines of Python, the statements that they come from, and the names of values in them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from ...lang import ir
from ...lang.fusion.regions import Region
from ...lang.modules import Definition
from ...lang.ownership import Ownership
from ..engine import Engine
from ..fusion.specialising import Specialiser
from ..lowering import Lowering, Namespace
from ..parfor import Parfor
from ..replay.watching import HotLoop
from ..scalar_loops.heat import Nest

CHECK = "if s.check: s.check()"


class Linker(Protocol):
    """What the code of one function needs from the rest of its program."""

    engine: Engine
    namespace: Namespace
    lowering: Lowering
    parfors: dict[ir.For, Parfor]

    def python_name(self, function: ir.Function) -> str: ...
    def function_of(self, callee: Definition) -> ir.Function: ...
    def is_deep(self, function: ir.Function) -> bool: ...
    def specialiser(self, region: Region, repeats: bool) -> Specialiser | None: ...
    def hot_loop(self, function: ir.Function, loop: ir.Loop) -> HotLoop | None: ...
    def follows(self, function: ir.Function, statement: ir.Statement, builtin: str) -> bool: ...
    def may_send(self, call: ir.Call | ir.Eval) -> bool: ...
    def evaluate(self, session: Any, statement: ir.Eval, name: Any, *operands: Any) -> Any: ...


def listed(texts: Iterable[str]) -> str:
    return "".join(f"{text}, " for text in texts)


class LineWriter:
    def __init__(self, function: ir.Function, linker: Linker) -> None:
        self._function, self._linker = function, linker
        self._refer = linker.namespace.refer
        self._ownership = Ownership(function)
        self._deep = linker.is_deep(function)
        self._read = ir.read_counts(function)
        self.locals: dict[ir.Value, str] = {}
        self.finished: list[list[tuple[str, ir.Statement | None]]] = []
        self._lines: list[tuple[str, ir.Statement | None]] = []
        self._indent = 0
        # Code that runs once is not worth the time and memory that Python takes to compile more.
        self._repeats = function.definition is not None
        self._origin: ir.Statement | None = None
        self._nest: Nest | None = None
        #: The texts of the nests that count the work of the loops around this line.
        self._counting: list[str] = []
        self._line: object = None

    def _text(self, value: ir.Value) -> str:
        if value.literal:
            return self._refer(value.type.constant)
        return self.locals.setdefault(value, f"v{len(self.locals)}")

    def _texts(self, values: Iterable[ir.Value]) -> list[str]:
        return [self._text(value) for value in values]

    def _flag(self, value: ir.Value) -> str:
        return f"{self._text(value)}_owned"

    def _tracked(self, values: Iterable[ir.Value]) -> list[ir.Value]:
        return [value for value in values if value in self._ownership.tracked]

    def _emit(self, text: str) -> None:
        self._lines.append((" " * self._indent + text, self._origin))

    def _set_all(self, names: Sequence[str], value: str) -> None:
        if names:
            self._emit(" = ".join([*names, value]))

    def _disown(self, values: Iterable[ir.Value]) -> None:
        self._set_all([self._flag(value) for value in self._tracked(values)], "False")

    def _release(self, values: Iterable[ir.Value]) -> None:
        self._set_all(self._texts(values), "None")

    @contextmanager
    def _suite(self, header: str) -> Iterator[None]:
        self._emit(header)
        self._indent += 1
        length, self._line = len(self._lines), None
        yield
        self._line = None
        if len(self._lines) == length and header == "else:":
            self._lines.pop()
        elif len(self._lines) == length:
            self._emit("pass")
        self._indent -= 1

    @contextmanager
    def _definition(self, name: str, parameters: Iterable[str]) -> Iterator[None]:
        outer = self._lines, self._indent
        self._lines, self._indent = [], 0
        with self._suite(f"def {name}(s, {listed(parameters)}):"):
            yield
            if self._deep:
                self._emit("yield")  # never reached, but makes it a generator
        self.finished.append(self._lines)
        self._lines, self._indent = outer

    def _begin(self, statement: ir.Statement) -> None:
        """Between lines, the run may be stopped, and `-stats` learns where it is."""
        self._origin, statistics = statement, self._linker.engine.statistics
        may_be_slow = any(each.holds_memory for each in (*statement.operands, *statement.results))
        if self._nest is not None or not (may_be_slow or statistics):
            return
        if self._line != (line := (statement.span.source, statement.span.line)):
            self._emit(CHECK)
            self._move_to(statement)
        self._line = None if isinstance(statement, ir.Call | ir.Eval) else line

    def _move_to(self, statement: ir.Statement | None) -> None:
        if statistics := self._linker.engine.statistics:
            line = statement and statistics.line_of(statement.span)
            self._emit(f"{self._refer(statistics.move_to)}({self._refer(line)})")
