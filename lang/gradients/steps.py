"""Training steps: `W = W - rate * dW`, where `dW` is from a `grad` with respect to `W`.

After one, W depends on all that the loss read. Yet whoever then asks for the gradient of a second
network, or of the input, means the trained W to stay as it is. So a step is marked, and a gradient
stops there, unless the steps are the very thing that it asks about.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import Enum, auto

from .. import ir
from ..expressions import Environment
from .flow import Flow, History, Place, paths


class Tie(Enum):
    """What training steps have to do with how a loss depends on a variable."""

    NONE = auto()
    #: The loss depends on it only through steps, or a stepped variable started from it.
    THROUGH = auto()
    #: The loss depends on it directly, and steps read it too.
    BESIDE = auto()


def steps_in(statements: Iterable[ir.Statement]) -> list[ir.Statement]:
    every = ir.flattened(*statements)
    return [each for each in every if isinstance(each, ir.Apply) and each.name == "@step"]


def tie_of(variable: ir.Value, loss: ir.Value, earlier: Sequence[ir.Statement]) -> Tie:
    if not (steps := steps_in(earlier)):
        return Tie.NONE
    direct, whole = (History(earlier, [variable], through_steps=each) for each in (False, True))
    read = Flow(ir.flattened(*earlier), through_steps=True).before([loss])
    between = read & whole.ever_varied()
    crossed = [step for step in steps if step.operands[0] in between and step.results[0] in read]
    if not crossed or loss not in whole.varied:
        return Tie.NONE
    starts = {step.operands[1] for step in crossed}
    is_a_start = not starts.isdisjoint(direct.ever_varied())
    return Tie.THROUGH if is_a_start or loss not in direct.varied else Tie.BESIDE


def mark_steps(function: ir.Function, environment: Environment) -> None:
    every_path = list(paths(function.body))
    steps: dict[ir.Value, tuple[Place, ir.Value]] = {}
    for at, path in enumerate(every_path):
        if not isinstance(grad := path[-1].statement, ir.Grad):
            continue
        later = [each[-1] for each in every_path[at + 1 :]]
        branches = [place for place in path if isinstance(place.statement, ir.If)]
        flow = Flow(place.statement for place in (*branches, *later))
        place_of = {value: place for place in later for value in place.statement.results}
        for variable, gradient in zip(grad.operands[1:], grad.results, strict=False):
            for value in flow.after([variable]) & flow.after([gradient]):
                if value in place_of and value.name and value.name == variable.name:
                    steps[value] = place_of[value], variable
    for value, (place, old) in steps.items():
        statement, unmarked = place.statement, ir.Value(value.type, value.name)
        statement.results = [unmarked if each is value else each for each in statement.results]
        step = environment.apply(statement.span, "@step", [unmarked, old], [value])
        place.replace_with([statement, step])
