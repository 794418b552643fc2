"""What the names of a workspace mean, for `help` and for completion."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator

from dmlrt.instructions.registry import builtin_table
from dmlrt.instructions.spelling import scalar_text
from dmlrt.instructions.values import Value, type_of
from dmlrt.lang.errors import did_you_mean, error_at
from dmlrt.lang.modules import Definition, Modules
from dmlrt.runtime.library import script_from_text

from .workspace import Workspace

_HELP = re.compile(r"""\s*help\s*(?:\(\s*(["']?)(.*?)\1\s*\))?\s*;?\s*""")
# Comments in Apache's library show the use of SystemDS's own Python API.
_PYTHON_EXAMPLE = re.compile(r"\.\. code-block:: python\n(?:[ \t].*\n|\n)*")
_OF_THE_LANGUAGE = {
    "if": "if (condition) { ... } else { ... }",
    "while": "while (condition) { ... }",
    "for": "for (i in 1:n) { ... }, or over seq(from, to, step)",
    "parfor": "parfor (i in 1:n) { ... } runs iterations that do not depend on each other at once.",
    "function": "f = function(matrix[double] X, int k = 2) return (double y) { y = ... }",
    "source": 'source("path.dml") as p makes its functions callable as p::name(...).',
    "ifdef": "ifdef($name, default) is a command-line argument, or else the default.",
    "exists": 'exists("x") is whether the variable x is assigned.',
    "eval": "eval(name, arguments...) calls the function that a string names.",
    "evalList": "evalList(name, arguments...) does so, and gives all its results as a list.",
    "grad": "[dA, dB] = grad(loss, A, B) are the gradients of a scalar with respect to variables.",
    "help": "help(name) describes a variable, a function or a builtin.",
    "quit": "quit() leaves.",
}


def names_in(workspace: Workspace) -> Iterator[str]:
    yield from (*workspace.variables, *workspace.functions, *_OF_THE_LANGUAGE, "TRUE", "FALSE")
    yield from (name for name in builtin_table() if name[0].isalpha())
    yield from workspace.engine.files.script_builtins()
    for prefix, module in workspace.sourced.items():
        yield from (f"{prefix}::{name}" for name in module.functions)


def help_for(workspace: Workspace, text: str) -> str | None:
    """The answer, if the text is `help`, `help()` or `help(name)`."""
    if asked := _HELP.fullmatch(text):
        return _description(workspace, asked[2]) if asked[2] else _overview(workspace)
    return None


def _overview(workspace: Workspace) -> str:
    lines = [_variable(name, value) for name, value in workspace.variables.items()]
    lines += (_header(each) for each in workspace.functions.values())
    lines += (f"{prefix} is {each.source.name}" for prefix, each in workspace.sourced.items())
    return "\n".join([*lines, "Type statements, an expression to see its value, or help(name)."])


def _description(workspace: Workspace, name: str) -> str:
    """All that the name means: a variable may have that of a function."""
    parts = [_OF_THE_LANGUAGE[name]] if name in _OF_THE_LANGUAGE else []
    if name in workspace.variables:
        parts.append(_variable(name, workspace.variables[name]))
    if name in workspace.sourced:
        functions = workspace.sourced[name].functions.values()
        parts += (f"{name}::{_header(each)}" for each in functions)
    if function := _function(workspace, name):
        parts += filter(None, [_header(function), _comment_above(function)])
    elif name in builtin_table() and name[0] != "@":
        parts += _builtin(name)
    if not parts:
        hint = did_you_mean(name, names_in(workspace))
        raise error_at(None, f"nothing is called '{name}'", hint)
    return "\n".join(parts)


def _variable(name: str, value: Value) -> str:
    known = type_of(value)
    shown = "" if known.constant is None else f": {textwrap.shorten(scalar_text(value), 60)}"
    return f"{name} is {known.describe()}{shown}"


def _builtin(name: str) -> Iterator[str]:
    records = builtin_table()[name]
    for doc in dict.fromkeys(record.refusal or record.doc for record in records):
        yield from (each.declaration for each in records if (each.refusal or each.doc) == doc)
        yield textwrap.indent(textwrap.fill(" ".join(doc.split()), 76), "    ")
    if example := records[-1].example:
        yield f"For example: {example}"


def _function(workspace: Workspace, name: str) -> Definition | None:
    prefix, _, local = name.rpartition("::")
    if prefix:
        module = workspace.sourced.get(prefix)
        return module.functions.get(local) if module else None
    if name in workspace.functions or name in builtin_table():
        return workspace.functions.get(name)
    modules = Modules(script_from_text(""), workspace.engine.files)
    return modules.from_library(modules.main, name)


def _header(function: Definition) -> str:
    node, text = function.node, function.module.source.text
    ends = [(each.default or each).end for each in (*node.parameters, *node.results)]
    header = text[text.index("(", node.start) : text.find("{", max([node.start, *ends]))]
    return function.name + " ".join(re.sub(r"#.*", "", header).split())


def _comment_above(function: Definition) -> str:
    before = function.module.source.text[: function.node.start].rstrip().splitlines()
    comment: list[str] = []
    while before and before[-1].lstrip().startswith("#"):
        comment.append(re.sub(r"^\s*#+ ?", "", before.pop()))
    text = _PYTHON_EXAMPLE.sub("", "\n".join(reversed(comment)))
    return textwrap.indent(text.strip("\n"), "    ")
