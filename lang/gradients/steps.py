"""Training steps: `W = W - rate * dW`, where `dW` is from a `grad` with respect to `W`.

After one, W depends on all that the loss read. Yet whoever then asks for the gradient of a second
network, or of the input, means the trained W to stay as it is. So a step is marked, and a gradient
stops there unless it has no other way to its variables.
"""

from __future__ import annotations

from .. import ir
from ..expressions import Environment
from .flow import Flow, Place, paths


def mark_steps(function: ir.Function, environment: Environment) -> None:
    every_path = list(paths(function.body))
    steps: dict[ir.Value, Place] = {}
    for at, path in enumerate(every_path):
        if not isinstance(grad := path[-1].statement, ir.Grad):
            continue
        later = [each[-1] for each in every_path[at + 1 :]]
        branches = [place for place in path if isinstance(place.statement, ir.If)]
        flow = Flow(place.statement for place in (*branches, *later))
        place_of = {value: place for place in later for value in place.statement.results}
        for variable, gradient in zip(grad.operands[1:], grad.results, strict=False):
            for value in flow.after([variable]) & flow.after([gradient]):
                if value in place_of and value.name == variable.name is not None:
                    steps[value] = place_of[value]
    for value, place in steps.items():
        statement, unmarked = place.statement, ir.Value(value.type, value.name)
        statement.results = [unmarked if each is value else each for each in statement.results]
        step = environment.apply(statement.span, "@step", [unmarked], [value])
        place.replace_with([statement, step])
