"""The intermediate representation: single assignment, with structured control flow.

Every `Value` is made in one place. Where paths meet, a `Phi` makes one value of two: after an
`If`, of those from its arms; at the head of a loop, of the initial one and the one from the round
before. A loop's phis are also its results. Passes fill in the fields below each `# filled` line.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .errors import Span
from .modules import Definition, Module
from .signatures import Parameter, Signature
from .types import NOTHING, ConstantValue, Kind, Type


@dataclass(slots=True, eq=False)
class Value:
    type: Type = NOTHING
    #: The variable that first held it, for display.
    name: str | None = None
    #: Whether it is `type.constant`, written in the script.
    literal: bool = False
    #: Whether some path leaves it unassigned, which is None at run time.
    maybe_unset: bool = False

    @property
    def holds_memory(self) -> bool:
        return self.type.kind.overlaps(_CONTAINERS)


_CONTAINERS = Kind.MATRIX | Kind.FRAME | Kind.LIST
UNSET = Value(literal=True, maybe_unset=True)


def literal(value: ConstantValue) -> Value:
    return Value(Type.of_constant(value), literal=True)


@dataclass(slots=True, eq=False)
class Phi:
    value: Value
    inputs: list[Value]


@dataclass(slots=True, eq=False)
class Block:
    statements: list[Statement] = field(default_factory=list)
    # filled by liveness: what dies as the block begins, and what dies as it is passed on at its end
    released_first: Sequence[Value] = ()
    moved: Sequence[Value] = ()


@dataclass(slots=True, eq=False)
class Statement:
    span: Span
    operands: list[Value]
    results: list[Value]
    #: The text of each operand, for messages.
    labels: Sequence[Span | None] = field(default=(), kw_only=True)
    # filled by liveness: operands that are read here for the last time, and unread results
    released: Sequence[Value] = field(default=(), kw_only=True)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return ()


class Form(NamedTuple):
    """A form of a builtin, and the operand that goes to each of its parameters."""

    signature: Signature
    slots: tuple[int | None, ...]

    def given(self) -> list[tuple[int, Parameter]]:
        """The place of each operand, with the parameter that takes it."""
        parameter_at = self.signature.parameter_at
        return [(at, parameter_at(slot)) for slot, at in enumerate(self.slots) if at is not None]


@dataclass(slots=True, eq=False)
class Apply(Statement):
    """A call of a builtin or an operator. `forms` are those that take arguments so named."""

    name: str
    names: Sequence[str | None]
    forms: Sequence[Form]
    #: Whether it is the sum of a `+=`, or reads or writes the part that a `+=` adds to.
    accumulates: bool = False

    @property
    def is_pure(self) -> bool:
        return all(form.signature.pure for form in self.forms)

    @property
    def is_cellwise(self) -> bool:
        return any(form.signature.cellwise for form in self.forms)

    def named(self, name: str) -> Value | None:
        return self.operands[self.names.index(name)] if name in self.names else None


@dataclass(slots=True, eq=False)
class Call(Statement):
    """A call of a DML function, with an operand for each parameter."""

    callee: Definition


@dataclass(slots=True, eq=False)
class Eval(Statement):
    """A call of the function that the first operand names."""

    module: Module
    names: Sequence[str | None]
    gives_list: bool


@dataclass(slots=True, eq=False)
class Grad(Statement):
    """The gradients of the first operand with respect to the others. None outlasts the checks."""


@dataclass(slots=True, eq=False)
class RequireSet(Statement):
    """Fails unless the path taken has assigned the operand."""

    message: str


@dataclass(slots=True, eq=False)
class Fit(Statement):
    """Converts an argument or a result of an inlined function to its declared kind, or fails.
    Without a result it only checks."""

    kind: Kind
    function: str
    variable: str
    is_result: bool


@dataclass(slots=True, eq=False)
class Fail(Statement):
    """A call that cannot work. As in SystemDS, it does no harm on a path that is not taken."""

    message: str
    #: Whether it stands for a missing result, which does no harm unless it is read.
    only_if_read: bool = False


@dataclass(slots=True, eq=False)
class IsSet(Statement):
    """Whether the first operand names an assigned variable. The others are their values."""

    variables: Sequence[str]


@dataclass(slots=True, eq=False)
class Compound(Statement):
    phis: list[Phi]

    def passed_to(self, phi: Phi) -> list[Value]:
        """The inputs of a phi that the blocks pass on, which a loop's initial value is not."""
        return phi.inputs[1:] if isinstance(self, Loop) else phi.inputs


@dataclass(slots=True, eq=False)
class If(Compound):
    then: Block
    otherwise: Block

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.then, self.otherwise


@dataclass(slots=True, eq=False)
class Loop(Compound):
    body: Block
    # filled by liveness: initial values that die as the loop takes them
    moved: Sequence[Value] = field(default=(), kw_only=True)


@dataclass(slots=True, eq=False)
class While(Loop):
    test: Block
    condition: Value

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.test, self.body


@dataclass(slots=True, eq=False)
class For(Loop):
    """The operands are the first value, the last and perhaps the step."""

    variable: Value
    parallel: Parallel | None

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)

    def counts_in(self, phi: Phi) -> bool:
        """Whether the phi only carries the loop's own variable out of it."""
        return phi.inputs[1] is self.variable and phi.value.name == self.variable.name


@dataclass(slots=True, eq=False)
class Parallel:
    checked: bool
    most_workers: int | None
    # filled by the dependency check
    accumulators: set[Value] = field(default_factory=set)
    in_order: bool = False


@dataclass(slots=True, eq=False)
class Function:
    """A DML function, or the statements of a script with its inputs and outputs."""

    name: str
    span: Span
    parameters: list[Value]
    body: Block
    results: list[Value]
    definition: Definition | None = None
    #: The rewrites that fired, by name.
    rewrites: list[tuple[str, Span]] = field(default_factory=list)


def walk(block: Block) -> Iterator[Statement]:
    """Every statement of a block and of the blocks inside it, each before those inside it."""
    return flattened(*block.statements)


def flattened(*statements: Statement) -> Iterator[Statement]:
    """These statements and all inside them, in the order of `walk`."""
    pending = list(reversed(statements))
    while pending:
        statement = pending.pop()
        yield statement
        for inner in reversed(statement.blocks):
            pending += inner.statements[::-1]


def blocks_of(function: Function) -> list[Block]:
    """Every block of a function, each before those inside it."""
    blocks = [function.body]
    for block in blocks:
        for statement in block.statements:
            blocks += statement.blocks
    return blocks


def callees(function: Function) -> list[Definition]:
    return [each.callee for each in walk(function.body) if isinstance(each, Call)]


def made_by(statement: Statement) -> list[Value]:
    """The values that a statement makes for those after it."""
    if isinstance(statement, Compound):
        return [phi.value for phi in statement.phis]
    return statement.results


def own_values(statement: Statement) -> list[Value]:
    """The same, with the variable of a `for`, which only its body sees."""
    made = made_by(statement)
    return [*made, statement.variable] if isinstance(statement, For) else made


def read_by(statement: Statement) -> list[Value]:
    """The values that a statement itself reads, without those that its blocks read."""
    if not isinstance(statement, Compound):
        return statement.operands
    passed = [value for phi in statement.phis for value in phi.inputs]
    tested = [statement.condition] if isinstance(statement, While) else []
    return [*statement.operands, *passed, *tested]


def read_counts(function: Function) -> Counter[Value]:
    """How often each value is read, passed on or given as a result."""
    read = [value for statement in walk(function.body) for value in read_by(statement)]
    return Counter([*read, *function.results])


def phi_inputs(statements: Iterable[Statement]) -> dict[Value, list[Value]]:
    """For each phi of these statements, the values that it may be."""
    compounds = (each for each in statements if isinstance(each, Compound))
    return {phi.value: phi.inputs for compound in compounds for phi in compound.phis}


def captured(statement: Compound) -> list[Value]:
    """The values from outside that the statement's blocks read or pass on."""
    inside = set(own_values(statement))
    read = [value for phi in statement.phis for value in statement.passed_to(phi)]
    if isinstance(statement, While):
        read.append(statement.condition)
    for block in statement.blocks:
        for inner in walk(block):
            read += read_by(inner)
            inside.update(own_values(inner))
    return [value for value in dict.fromkeys(read) if value not in inside and not value.literal]
