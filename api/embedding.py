"""Running DML from Python."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from dmlrt.instructions.values import kind_of
from dmlrt.lang.errors import DMLError, Fault, did_you_mean, error_at, hint_among
from dmlrt.lang.modules import Definition, Found
from dmlrt.lang.types import Kind, Scalar
from dmlrt.runtime.config import Config, settings_of
from dmlrt.runtime.engine import Engine
from dmlrt.runtime.library import script_from_file, script_from_text
from dmlrt.runtime.program import Entry, Program

from .exchange import Exchange, scalar_from

if TYPE_CHECKING:
    from dmlrt.gpu import MemoryFigures

Arguments: TypeAlias = Mapping[Any, Any]
FilePath: TypeAlias = str | os.PathLike[str]

# What is prepared or loaded is compiled as if for this many calls.
_MANY_CALLS = 100


class Runtime:
    """Settings, and the GPU if they ask for one. Close it, or use it in a `with`.

    `inputs` become variables of the script, `outputs` names the variables to return, and `args`
    fills `$name` and `$1`. An input is never changed. Every failure is a `DMLError`.
    """

    def __init__(self, config: Config | None = None) -> None:
        if not isinstance(config, Config | None):
            raise TypeError("Runtime takes a Config; make one with Config.from_dict or from_file")
        self._engine = Engine(settings_of(config or Config()))

    def run(
        self,
        script: str,
        inputs: Mapping[str, Any] | None = None,
        outputs: Iterable[str] = (),
        *,
        args: Arguments | None = None,
    ) -> dict[str, Any]:
        """Run DML text once."""
        return self._run(script_from_text(script), inputs, outputs, args)

    def run_file(
        self,
        path: FilePath,
        inputs: Mapping[str, Any] | None = None,
        outputs: Iterable[str] = (),
        *,
        args: Arguments | None = None,
    ) -> dict[str, Any]:
        """Run a DML file once."""
        return self._run(script_from_file(path), inputs, outputs, args)

    def prepare(
        self,
        script: str,
        inputs: Iterable[str] = (),
        outputs: Iterable[str] = (),
        *,
        args: Arguments | None = None,
    ) -> PreparedScript:
        """Check and compile DML text now, to call it many times with these inputs by name."""
        prepared = PreparedScript(self._program(script_from_text(script), args), inputs, outputs)
        prepared._check()
        return prepared

    def load(self, path: FilePath, *, args: Arguments | None = None) -> LoadedScript:
        """The functions of a DML file as Python callables. Its other statements do not run."""
        return LoadedScript(self._program(script_from_file(path), args))

    def memory(self) -> MemoryFigures | None:
        """The GPU memory in use and kept, or None on the CPU."""
        return self._engine.memory_figures()

    def trim(self) -> None:
        """Give the GPU memory that is kept for reuse back to the driver."""
        with self._engine.running():
            if self._engine.gpu is not None:
                self._engine.gpu.trim()

    def close(self) -> None:
        """Release the GPU. Results stay valid, and a second call does nothing."""
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _run(
        self,
        main: Found,
        inputs: Mapping[str, Any] | None,
        outputs: Iterable[str],
        args: Arguments | None,
    ) -> dict[str, Any]:
        inputs = _mapping("inputs", inputs)
        return PreparedScript(self._program(main, args), inputs, outputs)(**inputs)

    def _program(self, main: Found, args: Arguments | None) -> Program:
        given = _mapping("args", args).items()
        scalars = {str(key).removeprefix("$"): _argument(key, value) for key, value in given}
        return Program(self._engine, main, scalars)


def _mapping(role: str, given: Mapping[Any, Any] | None) -> Mapping[Any, Any]:
    if not isinstance(given, Mapping | None):
        raise TypeError(f"{role} is a dict of values by name, not {type(given).__name__}")
    return given or {}


def _argument(key: object, value: object) -> Scalar:
    with suppress(Fault):
        if (scalar := scalar_from(value)) is not None:
            return scalar
    raise error_at(None, f"the argument ${key} must be a DML scalar", "pass other values as inputs")


def _names(names: Iterable[str]) -> tuple[str, ...]:
    listed = [names] if isinstance(names, str) else list(names)
    if not all(isinstance(name, str) for name in listed):
        raise TypeError("the names of inputs and outputs are strings")
    return tuple(dict.fromkeys(listed))


class PreparedScript:
    """What `Runtime.prepare` gives. Call it with the inputs as keyword arguments."""

    def __init__(self, program: Program, inputs: Iterable[str], outputs: Iterable[str]) -> None:
        self._program, self._inputs, self._outputs = program, _names(inputs), _names(outputs)
        self._input_set = frozenset(self._inputs)
        self._entries: dict[tuple[type, ...], Entry] = {}

    def _check(self) -> None:
        self._program.expected_runs = _MANY_CALLS
        self._program.script(dict.fromkeys(self._inputs, Kind.ANY), self._outputs)

    def __call__(self, /, **inputs: Any) -> dict[str, Any]:
        if inputs.keys() != self._input_set:
            raise self._wrong_inputs(inputs)
        program = self._program
        with program.engine.running():
            exchange = Exchange(program.engine)
            values = [exchange.take(name, inputs[name]) for name in self._inputs]
            types = tuple(map(type, values))
            if (entry := self._entries.get(types)) is None:
                kinds = dict(zip(self._inputs, map(kind_of, values), strict=True))
                entry = self._entries[types] = program.script(kinds, self._outputs)
            results = program.run(entry, values)
            return {name: exchange.give(name, results[at]) for at, name in enumerate(self._outputs)}

    def _wrong_inputs(self, given: Iterable[str]) -> DMLError:
        for name in given:
            if name not in self._inputs:
                message = f"the script was not prepared with the input '{name}'"
                return error_at(None, message, did_you_mean(name, self._inputs))
        missing = next(name for name in self._inputs if name not in given)
        return DMLError(f"the input '{missing}' is not given")


class LoadedScript:
    """What `Runtime.load` gives. A function gives None, its one result, or a tuple of them."""

    def __init__(self, program: Program) -> None:
        program.expected_runs = _MANY_CALLS
        program.check_functions()
        main = program.compiler.modules.main
        self._file = main.source.name
        vars(self).update((name, _callable(program, each)) for name, each in main.functions.items())

    def __getattr__(self, name: str) -> Callable[..., Any]:
        known = [each for each in vars(self) if not each.startswith("_")]
        hint = hint_among(name, known)
        raise AttributeError(f"{vars(self).get('_file')} has no function '{name}'; {hint}")


def _callable(program: Program, function: Definition) -> Callable[..., Any]:
    outputs = [each.name for each in function.node.results]

    def call(*positional: Any, **named: Any) -> Any:
        names = [*[None] * len(positional), *named]
        try:
            entry = program.call(function, names, len(outputs))
        except Fault as fault:
            raise fault.at(function.module.span(function.node)) from None
        with program.engine.running():
            exchange = Exchange(program.engine)
            given = enumerate(zip(names, [*positional, *named.values()], strict=True), 1)
            values = [exchange.take(name or f"argument {at}", value) for at, (name, value) in given]
            results = tuple(map(exchange.give, outputs, program.run(entry, values)))
        return results[0] if len(results) == 1 else results or None

    call.__name__ = call.__qualname__ = function.name
    return call


def run(
    script: str,
    inputs: Mapping[str, Any] | None = None,
    outputs: Iterable[str] = (),
    *,
    args: Arguments | None = None,
    config: Config | None = None,
) -> dict[str, Any]:
    """Run DML text in a runtime of its own, and give the variables that `outputs` names."""
    with Runtime(config) as runtime:
        return runtime.run(script, inputs, outputs, args=args)


def run_file(
    path: FilePath,
    inputs: Mapping[str, Any] | None = None,
    outputs: Iterable[str] = (),
    *,
    args: Arguments | None = None,
    config: Config | None = None,
) -> dict[str, Any]:
    """As `run`, for a file."""
    with Runtime(config) as runtime:
        return runtime.run_file(path, inputs, outputs, args=args)
