"""One call of `grad`: which values its variables are, and the statements that answer it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from .. import ir
from ..errors import Diagnostic, error_at
from ..expressions import Environment
from ..graphs import reachable
from ..types import Kind
from .emitter import Emitter
from .flow import Flow, History, Place, statements_before
from .functions import Functions
from .markers import is_marker
from .reversal import Gradients, Reversal
from .steps import Tie, steps_in, tie_of
from .tapes import keep_needed


class Request:
    """`path` leads to the `Grad`. Raises `DMLError` where it cannot be answered."""

    def __init__(
        self,
        environment: Environment,
        functions: Functions,
        function: ir.Function,
        path: Sequence[Place],
    ) -> None:
        self._environment, self._functions = environment, functions
        self._function, self._path = function, path
        self._grad = grad = cast(ir.Grad, path[-1].statement)
        self._loss, *self._asked = grad.operands[: 1 + len(grad.results)]
        self._emitter = Emitter(environment, grad.span)
        # One that was moved to where its loss is computed may meet a loss that is only a start.
        self._is_written = bool(grad.labels)
        self._has_warned = False
        self._makers = {
            value: statement
            for statement in ir.walk(function.body)
            for value in ir.made_by(statement)
        }

    def answer(self) -> list[ir.Statement]:
        grad, emitter = self._grad, self._emitter
        if self._is_carried_with_loss():
            return self._taken_where_computed()
        variables = [leaf for asked in self._asked for leaf in self._leaves(asked)]
        self._warn_of_doubts(variables)
        through_steps = self._open_path(variables)
        history = History(statements_before(self._path), variables, through_steps=through_steps)
        one = ir.literal(1.0)
        if not self._loss.type.kind.within(Kind.NUMBER):
            one = emitter.emit("@unit_loss", self._loss)
        reversal = Reversal(emitter, self._functions.derive)
        found = reversal.gradients(history, [(self._loss, one)], variables)
        emitter.span = grad.span
        if not found and self._is_written and not self._has_warned:
            message = "the loss does not change with any variable of this grad, so all get zeros"
            self._warn(message, "compute the loss from them, and not through detach or rounding")
        for asked, result in zip(self._asked, grad.results, strict=True):
            whole = self._assembled(asked, variables, found)
            emitter.block.statements.append(
                self._environment.apply(grad.span, "@variable", [whole], [result])
            )
        keep_needed(emitter.block, {one, *grad.results})
        return emitter.block.statements

    def _reaches_loss(self, variable: ir.Value) -> bool:
        return self._loss in History(statements_before(self._path), [variable]).varied

    def _gathered_by(self, value: ir.Value) -> ir.Apply | None:
        """The call of `list` that made the value."""
        maker = self._makers.get(value)
        while isinstance(maker, ir.Apply) and is_marker(maker):
            maker = self._makers.get(maker.operands[0])
        return maker if isinstance(maker, ir.Apply) and maker.name == "list" else None

    def _leaves(self, asked: ir.Value) -> list[ir.Value]:
        """A list that only gathers variables, and that the loss never read, stands for them."""
        gathering = self._gathered_by(asked)
        if gathering is None or self._reaches_loss(asked):
            return [asked]
        return [leaf for item in gathering.operands for leaf in self._leaves(item)]

    def _assembled(
        self, asked: ir.Value, variables: Sequence[ir.Value], found: Gradients
    ) -> ir.Value:
        emitter = self._emitter
        if asked not in variables and (gathering := self._gathered_by(asked)):
            items = [self._assembled(item, variables, found) for item in gathering.operands]
            return emitter.apply(emitter.span, "list", items, gathering.names)
        gradient = found.get(asked) or emitter.emit("@zeros_like", asked)
        may_have_holes = asked.type.kind.overlaps(Kind.LIST)
        return emitter.emit("@filled", gradient, asked) if may_have_holes else gradient

    def _open_path(self, variables: Sequence[ir.Value]) -> bool:
        """Tells whether the path leads through training steps, also those in functions on it."""
        function, loss = self._function, self._loss
        trained = {step.results[0].name for step in steps_in(function.body.statements)}
        self._functions.inline_path(function, variables, [loss], through_steps=False)
        earlier = statements_before(self._path)
        ties = {each: tie_of(each, loss, earlier) for each in variables}
        through_steps = Tie.THROUGH in ties.values()
        for variable, tie in ties.items():
            # Networks that are trained in turn are meant to hold each other fixed.
            if tie is Tie.BESIDE and not through_steps and variable.name not in trained:
                name = f"'{variable.name}'" if variable.name else "its variable"
                message = f"grad holds fixed the outcome of training steps that read {name}"
                self._warn(message, "detach that outcome to say so")
        self._functions.open_path(function, variables, [loss], through_steps=through_steps)
        return through_steps

    def _warn_of_doubts(self, variables: Sequence[ir.Value]) -> None:
        """A gradient that is zero, or in part missing, for a reason that is easily overlooked."""
        span, function = self._grad.span, self._function
        if self._loss in function.parameters and self._loss not in variables:
            role = f"an argument of {function.name}" if function.definition else "an input"
            raise error_at(
                span,
                f"the loss is {role}, so how it was computed is not known here",
                "call grad in the code that computes the loss, or in code that calls that",
            )
        sources = Flow(ir.walk(function.body)).before([self._loss], up_to=variables)
        for variable in variables:
            name, phi = variable.name, self._phi_of(variable)
            # Where paths meet, the variable's value may be one that the loss read by another name.
            read_inside = not sources.isdisjoint(self._merged_into(variable))
            read_before = phi is not None and phi.inputs[0] in sources
            if (read_inside or read_before) and not self._reaches_loss(variable):
                raise error_at(
                    span,
                    f"the loss read '{name}' before the end of a branch or a loop that assigns it",
                    "compute the loss after that, or call grad right where the loss is computed",
                )
            if read_inside:
                message = f"grad holds fixed what was computed from '{name}' before paths last met"
                self._warn(message, "compute that after the branch or round, or detach it")
            elif name and variable not in sources and name in {each.name for each in sources}:
                message = f"the loss read an earlier '{name}', so this gradient is zero"
                self._warn(message, f"call grad before '{name}' is assigned again")

    def _merged_into(self, variable: ir.Value) -> set[ir.Value]:
        """The values that may be this one, from either arm of a branch or from a loop's body."""
        compounds = (each for each in ir.walk(self._function.body) if isinstance(each, ir.Compound))
        inputs = {phi.value: each.passed_to(phi) for each in compounds for phi in each.phis}
        return reachable([variable], inputs) - {variable}

    def _warn(self, message: str, help: str) -> None:
        """Both in a check of the script and when it runs."""
        span, self._has_warned = self._grad.span, True
        self._environment.problems.append(Diagnostic(message, span, help, severity="warning"))
        self._emitter.invoke(span, "@warn", [ir.literal(f"{span}: {message}; {help}")], [None], 0)

    def _phi_of(self, value: ir.Value) -> ir.Phi | None:
        maker = self._makers.get(value)
        phis = maker.phis if isinstance(maker, ir.Compound) else []
        return next((phi for phi in phis if phi.value is value), None)

    def _is_carried_with_loss(self) -> bool:
        """Whether the loss and the variables all come out of the same meeting of paths."""
        maker = self._makers.get(self._loss)
        together = all(self._makers.get(each) is maker for each in self._asked)
        return isinstance(maker, ir.Compound) and together and self._loss not in self._asked

    def _taken_where_computed(self) -> list[ir.Statement]:
        """The gradient is taken on each path, and then carried as the loss is."""
        grad, meeting = self._grad, cast(ir.Compound, self._makers[self._loss])
        phis = {phi.value: phi for phi in meeting.phis}
        sides = []
        for side in (0, 1):
            operands = [phis[each].inputs[side] for each in (self._loss, *self._asked)]
            if ir.UNSET in operands:
                sides.append([ir.UNSET] * len(grad.results))
                continue
            sides.append([ir.Value(result.type) for result in grad.results])
            self._put_on_path(ir.Grad(grad.span, operands, sides[-1]), meeting, side)
        may_lack = self._loss.maybe_unset or any(each.maybe_unset for each in self._asked)
        carried = [ir.Value(result.type, maybe_unset=may_lack) for result in grad.results]
        meeting.phis += [
            ir.Phi(each, inputs) for each, *inputs in zip(carried, *sides, strict=True)
        ]
        return [
            self._environment.apply(grad.span, "@variable", [value], [result])
            for value, result in zip(carried, grad.results, strict=True)
        ]

    def _put_on_path(self, statement: ir.Statement, meeting: ir.Compound, side: int) -> None:
        if not isinstance(meeting, ir.Loop):
            meeting.blocks[side].statements.append(statement)
        elif side == 1:
            meeting.body.statements.append(statement)
        else:
            block = next(b for b in ir.blocks_of(self._function) if meeting in b.statements)
            Place(block, meeting).replace_with([statement, meeting])
