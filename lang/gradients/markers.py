"""The statements that mean something only to `grad`."""

from __future__ import annotations

from .. import ir

#: Builtins that give their operand. A `@variable` tells a variable from the one that it was
#: copied from, and a `@step` is an update by its own gradient.
MARKERS = ("detach", "@variable", "@step")


def concerns_gradients(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.Grad) or is_marker(statement)


def is_marker(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.Apply) and statement.name in MARKERS
