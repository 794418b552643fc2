"""Files of DML, and which function a name means in each."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol

from . import syntax
from .errors import Fault, Source, Span, error_at
from .parser import parse
from .signatures import Parameter

_FUNCTION_PREFIXES = ("m_", "f_", "s_")
_MAIN_NAMESPACE, _LIBRARY_NAMESPACE = ".defaultNS::", ".builtinNS::"  # as SystemDS calls them
_LIBRARY_ALIASES = {"FDR": "fdr"}


class Found(NamedTuple):
    key: str  # the same for all paths that lead to one file
    source: Source
    parse: Callable[[Source], syntax.Script] = parse


class Finder(Protocol):
    """Where sourced files and Apache's script builtins come from."""

    def source(self, path: str, sourced_by: str) -> Found:
        """The file at `path`. Raises `Fault` if there is none."""

    def script_builtins(self) -> Collection[str]:
        """The names of Apache's script builtins; none if the library is missing."""

    def script_builtin(self, name: str) -> Found: ...

    def missing_library_help(self) -> str | None: ...


@dataclass(eq=False)
class Module:
    key: str
    source: Source
    script: syntax.Script
    functions: dict[str, Definition] = field(default_factory=dict)
    imports: dict[str, syntax.Import] = field(default_factory=dict)
    imported: dict[str, Module] = field(default_factory=dict)

    @property
    def in_library(self) -> bool:
        return self.source.in_library

    def span(self, node: syntax.Node) -> Span:
        return Span(self.source, node.start, node.end)


@dataclass(eq=False)
class Definition:
    module: Module
    node: syntax.Function

    @property
    def name(self) -> str:
        """As callers write it."""
        name = self.node.name
        return name[2:] if self.module.in_library and name[:2] in _FUNCTION_PREFIXES else name

    @cached_property
    def parameters(self) -> list[Parameter]:
        return [
            Parameter(each.name, each.kind, required=each.default is None)
            for each in self.node.parameters
        ]


class Modules:
    """The main script and all that it draws on. A library file is parsed when it is needed."""

    def __init__(self, main: Found, finder: Finder) -> None:
        self.finder = finder
        self._by_key: dict[str, Module] = {}
        self._script_builtins: dict[str, Module] = {}
        self.main = self.load(main)
        pending = [self.main]
        while pending:
            module = pending.pop()
            known = len(self._by_key)
            for prefix in module.imports:
                self._imported(module, prefix)
            pending += [each for each in list(self._by_key.values())[known:] if not each.in_library]

    def own_functions(self) -> Iterator[Definition]:
        """Those of the main script and of the user's files that it sources."""
        for module in list(self._by_key.values()):
            if module is self.main or not module.in_library:
                yield from (
                    each for each in module.functions.values() if each.node.body is not None
                )

    def local(self, module: Module, name: str) -> Definition | None:
        """A function of this file, or one with the prefix of a file that it sources."""
        prefix, _, name = name.rpartition("::")
        if prefix and prefix not in module.imports:
            return None
        return (self._imported(module, prefix) if prefix else module).functions.get(name)

    def from_library(self, module: Module, name: str) -> Definition | None:
        """A script builtin or, for a library file, any function of the loaded ones."""
        name = _LIBRARY_ALIASES.get(name, name)
        if name in self.finder.script_builtins():
            functions = self._script_builtin(name).functions
            found = (functions.get(prefix + name) for prefix in _FUNCTION_PREFIXES)
            return next(filter(None, found), None)
        if not module.in_library:
            return None
        # SystemDS loads script builtins transitively into one namespace, and some count on it.
        pending = [module, *self._script_builtins.values()]
        seen: set[str] = set()
        for each in pending:
            if name in each.functions:
                return each.functions[name]
            called = set(re.findall(r"(\w+)\s*\(", each.source.text)) - seen
            seen |= called
            pending += map(self._script_builtin, sorted(called & {*self.finder.script_builtins()}))
        return None

    def named_at_run_time(self, module: Module, name: str) -> Definition | None:
        """What `eval` finds beyond a plain call: the main script's functions, and `path::name`."""
        name = name.removeprefix(_MAIN_NAMESPACE)
        if name.startswith(_LIBRARY_NAMESPACE):
            return self.from_library(module, name.removeprefix(_LIBRARY_NAMESPACE))
        scopes = (self.main, module) if module.in_library else (module, self.main)
        for scope in scopes:
            if found := self.local(scope, name):
                return found
        path, _, name = name.rpartition("::")
        if path.endswith(".dml"):
            return self.load(self.finder.source(path, module.key)).functions.get(name)
        return None

    def visible_names(self, module: Module) -> list[str]:
        names = [*module.functions, *self.finder.script_builtins()]
        for prefix, other in module.imported.items():
            names += (f"{prefix}::{name}" for name in other.functions)
        return names

    def _script_builtin(self, name: str) -> Module:
        if name not in self._script_builtins:
            self._script_builtins[name] = self.load(self.finder.script_builtin(name))
        return self._script_builtins[name]

    def _imported(self, module: Module, prefix: str) -> Module:
        if prefix not in module.imported:
            statement = module.imports[prefix]
            try:
                found = self.finder.source(statement.path, module.key)
            except Fault as fault:
                raise fault.at(module.span(statement)) from None
            module.imported[prefix] = self.load(found)
        return module.imported[prefix]

    def load(self, found: Found) -> Module:
        if found.key not in self._by_key:
            module = Module(found.key, found.source, found.parse(found.source))
            _collect_functions(module)
            _collect_imports(module)
            self._by_key[found.key] = module
        return self._by_key[found.key]


def _collect_functions(module: Module) -> None:
    for node in module.script.functions:
        if earlier := module.functions.get(node.name):
            line = module.span(earlier.node).line
            message = f"the function '{node.name}' is already defined, on line {line}"
            raise error_at(module.span(node), message)
        names: set[str] = set()
        for parameter in node.parameters:
            if parameter.name in names:
                message = f"{node.name} has two parameters named '{parameter.name}'"
                raise error_at(module.span(parameter), message)
            names.add(parameter.name)
        module.functions[node.name] = Definition(module, node)


def _collect_imports(module: Module) -> None:
    statements = [*module.script.statements]
    for function in module.script.functions:
        statements += function.body or []
    imports = [each for each in syntax.flattened(statements) if isinstance(each, syntax.Import)]
    folder = ""
    for each in sorted(imports, key=lambda each: each.start):
        if each.prefix is None:
            folder = each.path
            continue
        path = posixpath.normpath(posixpath.join(folder, each.path))
        earlier = module.imports.setdefault(
            each.prefix, syntax.Import(each.start, each.end, path, None)
        )
        if earlier.path.removeprefix("scripts/") != path.removeprefix("scripts/"):
            message = f"the prefix '{each.prefix}' already stands for {earlier.path}"
            raise error_at(module.span(each), message)
