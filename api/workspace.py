"""Variables and functions that last from one piece of DML to the next, as in a notebook."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from dmlrt.instructions.values import Value, kind_of
from dmlrt.lang import syntax
from dmlrt.lang.errors import DMLError, Source, did_you_mean, error_at
from dmlrt.lang.modules import Definition, Found, Module
from dmlrt.lang.parser import parse
from dmlrt.lang.types import Scalar
from dmlrt.runtime.engine import Engine
from dmlrt.runtime.program import Entry, Program

from .exchange import Exchange
from .pieces import parsed_or_none, with_answer


class Workspace:
    """A piece that fails changes no variable and no function."""

    def __init__(self, engine: Engine, arguments: Mapping[str, Scalar] | None = None) -> None:
        self.engine, self._arguments = engine, arguments or {}
        self.variables: dict[str, Value] = {}
        self.functions: dict[str, Definition] = {}
        #: The files that were sourced, by their prefixes.
        self.sourced: dict[str, Module] = {}
        #: The pieces whose functions are still in use.
        self._modules: list[Module] = []
        #: The latest `setwd`, if there was one, with which each later piece begins.
        self._setwd: list[syntax.Statement] = []

    def run(
        self,
        source: Source,
        inputs: Mapping[str, Any] | None = None,
        outputs: Iterable[str] = (),
    ) -> dict[str, Any]:
        """Run a piece, and give the outputs. If it ends in an expression, that is printed."""
        engine, earlier = self.engine, (self.functions, self.sourced)
        with engine.running():
            exchange = Exchange(engine)
            given = {
                name: exchange.take(name, _unshared(value))
                for name, value in (inputs or {}).items()
            }
            known = self.variables | given
            words = set(re.findall(r"\w+", source.text))
            read = {name: value for name, value in known.items() if name in words}
            try:
                program, entry, assigned = self._compiled(source, read)
                results = dict(zip(assigned, program.run(entry, [*read.values()]), strict=True))
                known |= {name: value for name, value in results.items() if value is not None}
                handed = {name: exchange.give(name, _output(known, name)) for name in outputs}
                if engine.placement is not None:
                    for name in {*given, *results} & {*known}:
                        known[name] = engine.placement.to_host(known[name])
            except BaseException:
                self.functions, self.sourced = earlier
                _share(self._modules, *earlier)
                raise
        self.variables = known
        for each in program.compiler.modules.main.script.statements:
            if isinstance(each, syntax.Import) and each.prefix is None:
                self._setwd = [syntax.Import(0, 0, each.path, None)]
        self._modules = list({each.module: None for each in self.functions.values()})
        return {name: _unshared(value) for name, value in handed.items()}

    def _compiled(
        self, source: Source, read: Mapping[str, Value]
    ) -> tuple[Program, Entry, list[str]]:
        if (script := with_answer(source.text)) is not None:
            try:
                return self._compiled_as(source, script, read)
            except DMLError:
                if not parsed_or_none(source.text):  # or it may end in a call that gives nothing
                    raise
        return self._compiled_as(source, parse(source), read)

    def _compiled_as(
        self, source: Source, script: syntax.Script, read: Mapping[str, Value]
    ) -> tuple[Program, Entry, list[str]]:
        script = syntax.Script([*self._setwd, *script.statements], script.functions)
        found = Found(source.name, source, partial(_already_parsed, script))
        program = Program(self.engine, found, self._arguments)
        main = program.compiler.modules.main
        join = partial(_join, [*self._modules], self.functions, self.sourced)
        if program.recorder is not None:
            program.recorder.texts = replace(program.recorder.texts, join=join)
        join(main)
        self._modules.append(main)
        self.functions, self.sourced = main.functions, main.imported
        assigned = list(_assigned(script.statements))
        kinds = {name: kind_of(value) for name, value in read.items()}
        return program, program.script(kinds, assigned, optional=True), assigned


def _already_parsed(script: syntax.Script, source: Source) -> syntax.Script:
    return script


def _join(
    earlier: list[Module], functions: dict[str, Definition], sourced: dict[str, Module], new: Module
) -> None:
    _share([*earlier, new], functions | new.functions, sourced | new.imported)


def _share(
    modules: list[Module], functions: dict[str, Definition], sourced: dict[str, Module]
) -> None:
    """All pieces see the latest functions, so a new definition reaches its earlier callers."""
    imports = {prefix: syntax.Import(0, 0, each.key, prefix) for prefix, each in sourced.items()}
    for module in modules:
        module.functions, module.imported, module.imports = functions, sourced, imports


def _output(variables: Mapping[str, Value], name: str) -> Value:
    if name not in variables:
        raise error_at(None, f"there is no variable '{name}'", did_you_mean(name, variables))
    return variables[name]


def _unshared(value: Any) -> Any:
    """What Python may write to must not be what the workspace keeps."""
    if isinstance(value, Mapping):
        return {key: _unshared(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_unshared, value))
    if hasattr(value, "clone"):  # a tensor of PyTorch
        return value.clone()
    return value.copy() if hasattr(value, "flags") else value


def _assigned(statements: list[syntax.Statement]) -> dict[str, None]:
    names: dict[str, None] = {}
    for statement in syntax.flattened(statements):
        if isinstance(statement, syntax.Assign):
            names.update((target.name, None) for target in statement.targets)
        elif isinstance(statement, syntax.For):
            names[statement.variable] = None
    return names
