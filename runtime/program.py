"""A script in executable form: its functions as Python functions, linked by one namespace."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import numpy as np

from ..instructions.registry import builtin_table
from ..instructions.values import ListValue, Value, kind_of
from ..lang import ir
from ..lang.compiler import Compiler, Unit
from ..lang.errors import Fault
from ..lang.fusion.regions import Region
from ..lang.modules import Definition, Finder, Found, Module
from ..lang.types import Kind, Scalar
from .call_graph import CallGraph
from .calls import DeepCall, drive
from .codegen.functions import Generated, generate
from .control import RaisedByCaller
from .engine import Engine
from .failures import FailedElsewhere, explain_failure, explain_for_driver
from .fusion.specialising import Specialiser, is_small
from .lowering import Namespace
from .parfor import Parfor
from .replay.watching import HotLoop, Watcher
from .session import RunSession

if TYPE_CHECKING:
    from .cluster.texts import Recorder

T = TypeVar("T")


class Entry(NamedTuple):
    """Where a run can start."""

    unit: Unit
    python: Callable[..., Any]
    deep: bool
    hot: HotLoop | None

    def run(self, session: RunSession, inputs: Sequence[Value]) -> tuple[Value, ...]:
        outcome = self.python(session, *inputs)
        return self.as_tuple(drive(outcome) if self.deep else outcome)

    def as_tuple(self, outcome: Any) -> tuple[Value, ...]:
        return (outcome,) if len(self.unit.entry.results) == 1 else outcome or ()


class Program:
    """Entry points are compiled when first asked for. Any thread may ask, and run them."""

    def __init__(
        self,
        engine: Engine,
        main: Found,
        arguments: Mapping[str, Scalar],
        finder: Finder | None = None,
    ) -> None:
        self.engine = engine
        #: How many runs are taken to share the cost of compiling a kernel.
        self.expected_runs = 1
        self.lowering = engine.lowering
        self.namespace = Namespace()
        finder = finder or engine.files
        #: With a cluster, what notes the texts that the workers need.
        self.recorder: Recorder | None = None
        if engine.cluster is not None:
            from .cluster import texts

            finder = self.recorder = texts.Recorder(finder, main, arguments)
        self.compiler = Compiler(
            main,
            finder,
            builtin_table(),
            arguments,
            optimize=engine.settings.optimize,
            in_double=engine.dtype == np.float64,
        )
        self.graph = CallGraph(self.compiler.functions)
        self.parfors: dict[ir.For, Parfor] = {}
        self._entries: list[tuple[Entry, tuple[Any, ...]]] = []
        self._python_names: dict[ir.Function, str] = {}
        self._generated: dict[str, Generated] = {}
        self._known: dict[Any, Any] = {}
        self._lock = threading.RLock()
        self.watcher = Watcher(self, engine.gpu) if engine.gpu and not engine.cluster else None

    def once(self, key: Any, make: Callable[[], T]) -> T:
        if key not in self._known:
            with self._lock:
                if key not in self._known:
                    self._known[key] = make()
        return self._known[key]

    def script(
        self, inputs: Mapping[str, Kind], outputs: Sequence[str], optional: bool = False
    ) -> Entry:
        key = "script", optional, *inputs.items(), *outputs
        origin = "script", dict(inputs), tuple(outputs), optional
        compiled = partial(self.compiler.script, inputs, outputs, optional=optional)
        return self.once(key, lambda: self._link(compiled(), origin))

    def check_functions(self) -> None:
        self.once("functions", lambda: self._link(self.compiler.functions_only(), ()))

    def call(self, callee: Definition | str, names: Sequence[str | None], count: int) -> Entry:
        key = "call", callee, tuple(names), count
        return self.once(key, lambda: self._link(self.compiler.call(callee, names, count), key))

    def entries(self) -> list[tuple[Entry, tuple[Any, ...]]]:
        """Those that scripts run from, each with the method and the arguments that made it."""
        return [each for each in self._entries if each[1]]

    def _link(self, unit: Unit, origin: tuple[Any, ...]) -> Entry:
        unit.raise_first_error()
        self.graph.add(unit)
        for function in (unit.entry, *unit.functions):
            code = generate(function, self)
            file_name = f"<dml {self.python_name(function)}>"
            self._generated[file_name] = code
            exec(compile(code.source, file_name, "exec"), self.namespace.globals)
        python = self.namespace.globals[self.python_name(unit.entry)]
        entry = Entry(unit, python, self.is_deep(unit.entry), self.hot_loop(unit.entry, None))
        self._entries.append((entry, origin))
        return entry

    def run(
        self, entry: Entry, inputs: Sequence[Value], shared: RunSession | None = None
    ) -> tuple[Value, ...]:
        """Runs that share a session keep its graphs between them. Their caller closes it."""
        session = shared or RunSession(self)
        try:
            return _run_quietly(entry, session, inputs)
        except BrokenPipeError:
            raise
        except RaisedByCaller as carrier:
            failure = cast(Exception, carrier.__cause__)
        except Exception as error:
            failure = explain_failure(error, self._generated)
        finally:
            if shared is None:
                session.close()
        raise failure  # out here, it does not keep the frames of the run as its context

    def failure_for_driver(self, error: Exception) -> FailedElsewhere:
        return explain_for_driver(error, self._generated)

    # What generated code is linked against

    def python_name(self, function: ir.Function) -> str:
        return self._python_names.setdefault(function, f"f{len(self._python_names)}")

    def function_of(self, callee: Definition) -> ir.Function:
        return self.compiler.functions[callee]

    def is_deep(self, function: ir.Function) -> bool:
        return self.graph.is_deep(function)

    def specialiser(self, region: Region, repeats: bool) -> Specialiser | None:
        pays = repeats or self.engine.plans_at_once or not is_small(region)
        is_wanted = pays and self.engine.settings.optimize
        return Specialiser(region, self.engine, repeats) if is_wanted else None

    def hot_loop(self, function: ir.Function, loop: ir.Loop | None) -> HotLoop | None:
        return self.watcher.site(function, loop) if self.watcher else None

    def follows(self, function: ir.Function, statement: ir.Statement, builtin: str) -> bool:
        key = statement, builtin, len(self._generated)
        return self.once(key, lambda: self.graph.may_follow(function, statement, builtin))

    def may_send(self, call: ir.Call | ir.Eval) -> bool:
        """Whether the workers of a cluster may keep copies of the call's operands."""
        if self.engine.cluster is None or isinstance(call, ir.Eval):
            return self.engine.cluster is not None
        return self.once(("sends", call.callee), lambda: self.graph.may_run_parfor(call))

    def evaluate(
        self, session: RunSession, site: ir.Eval, name: Value, *operands: Value
    ) -> DeepCall:
        if type(name) is not str:
            raise Fault(
                f"eval needs the name of a function, but is given {kind_of(name).describe()}"
            )
        callee = self._resolve(site.module, name)
        names = site.names
        match operands:
            case [ListValue() as arguments] if not _takes_one_list(callee):
                names, operands = arguments.names or (None,) * len(arguments.items), arguments.items
        declared = ["result"]
        if isinstance(callee, Definition):
            declared = [each.name for each in callee.node.results]
        count = len(declared) if site.gives_list else len(site.results)
        entry = self.call(callee, names, count)
        outcome = entry.python(session, *operands)
        results = entry.as_tuple((yield outcome) if entry.deep else outcome)
        if site.gives_list:
            return ListValue(results, tuple(declared) or None)
        if not results or isinstance(results[0], ListValue):
            return results and results[0]
        return session.call("as.matrix", results[0])

    def evaluate_for_kernel(self, session: RunSession, name: str, argument: Value) -> Value:
        entry = self.call(self._resolve(self.compiler.modules.main, name), (None,), 1)
        return session.on_host(entry.run(session, [argument])[0])

    def call_for_kernel(
        self, session: RunSession, name: str, offered: Mapping[str, Value]
    ) -> tuple[Value, ...]:
        callee = self._resolve(self.compiler.modules.main, name)
        if not isinstance(callee, Definition):
            raise Fault(f"{name} is a builtin, but a function of the script is needed here")
        for each in callee.parameters:
            if each.required and each.name not in offered:
                hint = f"it is given, by name: {', '.join(offered)}"
                raise Fault(f"nothing is passed for the parameter '{each.name}' of {name}", hint)
        names = [each.name for each in callee.parameters if each.name in offered]
        entry = self.call(callee, names, len(callee.node.results))
        return entry.run(session, [offered[each] for each in names])

    def _resolve(self, module: Module, name: str) -> Definition | str:
        return self.once((module, name), lambda: self.compiler.resolve(module, name))


@np.errstate(all="ignore")
def _run_quietly(entry: Entry, session: RunSession, inputs: Sequence[Value]) -> tuple[Value, ...]:
    if entry.hot is not None:
        return entry.hot.call(session, inputs, entry.run)
    return entry.run(session, inputs)


def _takes_one_list(callee: Definition | str) -> bool:
    parameters = callee.parameters if isinstance(callee, Definition) else []
    return [each.accepts for each in parameters] == [Kind.LIST]
