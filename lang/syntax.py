"""The syntax tree. `start` and `end` are offsets into the script's text."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

from .types import Kind, Scalar


@dataclass(slots=True, eq=False)
class Node:
    start: int
    end: int


@dataclass(slots=True, eq=False)
class Literal(Node):
    value: Scalar


@dataclass(slots=True, eq=False)
class Name(Node):
    name: str


@dataclass(slots=True, eq=False)
class ScriptArgument(Node):
    name: str


@dataclass(slots=True, eq=False)
class Unary(Node):
    operator: str
    operand: Expression


@dataclass(slots=True, eq=False)
class Chain(Node):
    """Binary operators applied from left to right. It is flat, so a long sum is not deep."""

    first: Expression
    steps: list[tuple[str, Expression, Node]]  # the operator, its right side, the text so far


@dataclass(slots=True, eq=False)
class Range(Node):
    first: Expression | None
    last: Expression | None


@dataclass(slots=True, eq=False)
class Brackets(Node):
    items: list[Expression]


@dataclass(slots=True, eq=False)
class Subscripts(Node):
    rows: Expression | None
    cols: Expression | None


@dataclass(slots=True, eq=False)
class Index(Node):
    subject: Expression
    subscripts: Subscripts


@dataclass(slots=True, eq=False)
class Call(Node):
    name: str
    arguments: list[Expression]
    names: list[str | None]


Expression: TypeAlias = (
    Literal | Name | ScriptArgument | Unary | Chain | Range | Brackets | Index | Call
)


@dataclass(slots=True, eq=False)
class Target(Node):
    name: str
    subscripts: Subscripts | None


@dataclass(slots=True, eq=False)
class Assign(Node):
    """No target for a bare call, several for `[a, b] = f()`. With `accumulates`, it is `+=`."""

    targets: list[Target]
    value: Expression
    accumulates: bool = False


@dataclass(slots=True, eq=False)
class If(Node):
    """`else if` adds an arm, so a long chain is not deep."""

    arms: list[tuple[Expression, list[Statement]]]
    otherwise: list[Statement]


@dataclass(slots=True, eq=False)
class While(Node):
    condition: Expression
    body: list[Statement]


@dataclass(slots=True, eq=False)
class For(Node):
    variable: str
    bounds: list[Expression]  # first, last and perhaps the step
    body: list[Statement]
    parallel: bool
    options: dict[str, Expression]


@dataclass(slots=True, eq=False)
class Import(Node):
    """`source(path) as prefix`, or `setwd(path)` if there is no prefix."""

    path: str
    prefix: str | None


Statement: TypeAlias = Assign | If | While | For | Import


@dataclass(slots=True, eq=False)
class Declared(Node):
    """A parameter or a result of a function."""

    name: str
    kind: Kind
    default: Expression | None


@dataclass(slots=True, eq=False)
class Function(Node):
    """Its place is that of its name."""

    name: str
    parameters: list[Declared]
    results: list[Declared]
    body: list[Statement] | None  # None for one that is implemented in Java


@dataclass(slots=True, eq=False)
class Script:
    statements: list[Statement] = field(default_factory=list)
    functions: list[Function] = field(default_factory=list)


def bodies(statement: Statement) -> list[list[Statement]]:
    if isinstance(statement, If):
        return [*(body for _, body in statement.arms), statement.otherwise]
    return [statement.body] if isinstance(statement, While | For) else []


def flattened(statements: list[Statement]) -> list[Statement]:
    """These statements and all inside them, in the order of the text."""
    found: list[Statement] = []
    pending = statements[::-1]
    while pending:
        found.append(pending.pop())
        for body in reversed(bodies(found[-1])):
            pending += body[::-1]
    return found
