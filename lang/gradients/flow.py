"""Which values change with which, and what has run when a statement is reached."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from .. import ir
from ..forms import forms_of
from ..graphs import inverted, reachable
from ..types import Kind
from .rules import DISCRETE, flat_parameters


def smooth_operands(statement: ir.Statement, *, through_steps: bool = False) -> list[ir.Value]:
    """The operands whose small changes may show in the results."""
    operands = statement.operands
    match statement:
        case ir.Apply(name="@step") if not through_steps:
            return []
        case ir.Apply():
            return [
                operands[at]
                for form in forms_of(statement)
                for at, parameter in form.given()
                if parameter.name not in flat_parameters(form.signature)
            ]
        case ir.Fit():
            is_cut = statement.kind.within(DISCRETE) and operands[0].type.kind != statement.kind
            return [] if is_cut else operands
        case ir.Grad():
            return operands[:1]
        case ir.Call() | ir.Eval():
            return operands
    return []


class Flow:
    """The dependencies among the values of some statements, without those in their blocks."""

    def __init__(self, statements: Iterable[ir.Statement], *, through_steps: bool = False) -> None:
        self._sources: dict[ir.Value, Sequence[ir.Value]] = {}
        for statement in statements:
            if isinstance(statement, ir.Compound):
                self._sources.update((phi.value, phi.inputs) for phi in statement.phis)
            else:
                operands = smooth_operands(statement, through_steps=through_steps)
                smooth = (each for each in statement.results if each.type.kind != Kind.BOOLEAN)
                self._sources.update(dict.fromkeys(smooth, operands))
        self._readers = inverted(self._sources)

    def after(self, values: Collection[ir.Value]) -> set[ir.Value]:
        """All that change with these values, and those of them that are read here."""
        return reachable([each for each in self._readers if each in values], self._readers)

    def before(self, values: Iterable[ir.Value], up_to: Collection[ir.Value] = ()) -> set[ir.Value]:
        """These values and all that they change with."""
        return reachable(values, self._sources, up_to)

    def between(self, first: Collection[ir.Value], last: Iterable[ir.Value]) -> set[ir.Value]:
        return self.after(first) & self.before(last)


class Place(NamedTuple):
    block: ir.Block
    statement: ir.Statement

    def replace_with(self, statements: Sequence[ir.Statement]) -> None:
        at = self.block.statements.index(self.statement)
        self.block.statements[at : at + 1] = statements


def paths(block: ir.Block, outer: tuple[Place, ...] = ()) -> Iterator[tuple[Place, ...]]:
    """For each statement in order, the places of those around it and then its own."""
    for statement in block.statements:
        path = (*outer, Place(block, statement))
        yield path
        for inner in statement.blocks:
            yield from paths(inner, path)


def statements_before(path: Sequence[Place]) -> list[ir.Statement]:
    """What has run when the end of the path is reached. A loop around it stands for its finished
    rounds, whose results are its phis."""
    earlier: list[ir.Statement] = []
    for block, statement in path:
        at = block.statements.index(statement)
        earlier += block.statements[: at + 1 if isinstance(statement, ir.Loop) else at]
    return earlier


class Stage(NamedTuple):
    statement: ir.Statement
    flow: Flow
    #: Those of the values in it, or read by it, that change with the variables.
    varied: set[ir.Value]


class History:
    """How the present values of some variables spread through statements that ran in order.

    A variable varies only from the statement that made it. So in a loop's earlier rounds, neither
    its phis nor the values of its body are the variables, though they have their names in the IR.
    """

    def __init__(
        self,
        statements: Sequence[ir.Statement],
        variables: Collection[ir.Value],
        *,
        through_steps: bool = False,
    ) -> None:
        wanted = set(variables)
        self.varied = wanted.difference(*map(ir.made_by, statements))
        self.stages: list[Stage] = []
        for statement in statements:
            made = ir.made_by(statement)
            if self.varied or not wanted.isdisjoint(made):
                flow = Flow(ir.flattened(statement), through_steps=through_steps)
                stage = Stage(statement, flow, flow.after(self.varied))
                self.stages.append(stage)
                self.varied.update(each for each in made if each in stage.varied or each in wanted)

    def ever_varied(self) -> set[ir.Value]:
        """All that changed with the variables, inside branches and loops too."""
        return {value for stage in self.stages for value in stage.varied}
