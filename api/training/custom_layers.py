"""Layers that are the user's own DML, and the copies of their files that a run keeps."""

from __future__ import annotations

import hashlib
import math
import os
import posixpath
import re
from collections.abc import Mapping

from ..lang import syntax
from ..lang.errors import Fault, Source, did_you_mean, hint_among
from ..lang.modules import Definition, Found, Module, Modules
from ..lang.types import Kind
from ..runtime.library import Files, shipped_scripts
from .declarations import Json, Problem
from .layers import SEED, TRAINING, Calls, Shape

FOLDER = "layers"
_HASH = re.compile(r"-[0-9a-f]{12}\Z")


class LayerFiles(Files):
    """Serves the copies in place of the disk, so the working folder cannot change a model."""

    def __init__(self, library: str | None, copies: Mapping[str, Source]) -> None:
        super().__init__(library, allow_disk=False)
        self.copies = dict(copies)
        self._on_disk = Files(library, allow_disk=True)

    def source(self, path: str, sourced_by: str) -> Found:
        if (name := posixpath.basename(path)) in self.copies:
            return Found(name, self.copies[name])
        try:
            return super().source(path, sourced_by)
        except Fault:
            hint = "a layer's file sources others at its top, outside any function"
            raise Fault(f"the run has no copy of the file {path}", hint) from None

    def copy(self, found: Found) -> str:
        """Takes in a file and those of the user's that it sources. Gives its path in the run."""
        return posixpath.join(FOLDER, self._copy(Modules(found, self._on_disk).main, ()))

    def _copy(self, module: Module, sourced_by: tuple[Module, ...]) -> str:
        if module in sourced_by:
            raise Fault(
                f"{module.source.name} sources itself, by way of {sourced_by[-1].source.name}"
            )
        text = module.source.text
        for statement in reversed(module.script.statements):
            if isinstance(statement, syntax.Import):
                path = "."  # for setwd, which the paths of the imports have taken in already
                if prefix := statement.prefix:
                    path, other = module.imports[prefix].path, module.imported[prefix]
                    if not other.in_library and not _is_shipped(other):
                        path = self._copy(other, (*sourced_by, module))
                text = f'{text[: statement.start]}"{path}"{text[statement.end :]}'
        # Named by content, a copy is never taken for another file, and copying it changes nothing.
        stem = _HASH.sub("", os.path.splitext(os.path.basename(module.key))[0])
        name = re.sub(r"[^A-Za-z0-9_-]", "_", stem)[:40] + ending_for(text)
        self.copies[name] = Source(module.source.name, text)
        return name


def ending_for(text: str) -> str:
    return f"-{hashlib.sha256(text.encode()).hexdigest()[:12]}.dml"


def _is_shipped(module: Module) -> bool:
    return module.key.startswith(os.path.realpath(shipped_scripts()) + os.sep)


def custom_calls(keys: Json, shape: Shape, files: LayerFiles) -> Calls:
    """Matches the parameters of the user's functions by name. The output's shape is left open."""
    functions = Modules(files.source(keys["file"], ""), files).main.functions
    if keys["function"] == "forward" and "init" in functions:
        keys.setdefault("init", "init")
    forward = _function(functions, keys, "function")
    init = _function(functions, keys, "init") if "init" in keys else None
    matrices = tuple(each.name for each in init.node.results) if init else ()
    takes = [each.name for each in forward.parameters]
    gives = [each.name for each in forward.node.results]
    if not takes or not gives:
        raise Problem(("function",), f"{forward.name} must take a matrix and give one")
    for key, function in (("init", init), ("function", forward)):
        if function and any(each.kind != Kind.MATRIX for each in function.node.results):
            raise Problem((key,), f"{function.name} may give only matrices")
    for name in matrices:
        if name not in takes[1:]:
            message = f"{keys['init']} gives '{name}', but {forward.name} has no such parameter"
            raise Problem(("function",), message, "weights are passed by name, after the input")
    statistics = tuple(gives[1:])
    if not {*statistics} <= {*matrices}:
        message = f"after its output, {forward.name} may only give new values of what init made"
        raise Problem(("function",), message)
    known = [*takes[1:], *(each.name for each in (init.parameters if init else ()))]
    for name, value in keys["args"].items():
        if "\\" in str(value):
            raise Problem(("args", name), "DML cannot spell a backslash in a string")
        if name not in known or name in matrices:
            raise Problem(
                ("args", name), f"it takes no argument '{name}'", did_you_mean(name, known)
            )
    offered = {"training": TRAINING, "seed": SEED, "inputs": math.prod(shape), **keys["args"]}
    return Calls(
        keys["file"],
        tuple(keys.get("shape", ())),
        _arguments(forward, offered, {takes[0], *matrices}),
        _arguments(init, offered, set()) if init else {},
        matrices,
        statistics,
        keys.get("init", "init"),
        keys["function"],
    )


def _function(functions: Mapping[str, Definition], keys: Json, key: str) -> Definition:
    if (name := keys[key]) not in functions:
        raise Problem((key,), f"its file has no function '{name}'", hint_among(name, functions))
    return functions[name]


def _arguments(function: Definition, offered: Json, passed: set[str]) -> Json:
    wanted = [each for each in function.parameters if each.name not in passed]
    for each in wanted:
        if each.required and each.name not in offered:
            message = f"{function.name} needs the argument '{each.name}'"
            raise Problem(("args",), message, f"give it as args = {{ {each.name} = ... }}")
    return {each.name: offered[each.name] for each in wanted if each.name in offered}
