"""The backward pass of statements, branches, loops and calls.

A gradient has the form of its value: a number, a matrix of the same shape, or a list as long. One
that is not there is zero, and nothing is computed from it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple, TypeAlias

from .. import ir
from ..checker import arm_taken
from ..errors import Diagnostic, DMLError, Fault
from ..forms import forms_of
from ..modules import Definition
from ..types import Kind, Type
from .builtin_calls import BuiltinCall
from .emitter import Emitter
from .flow import History, smooth_operands
from .rules import NOT_NUMBERS, gradient_of
from .tapes import BackwardBlock, field

Gradients: TypeAlias = dict[ir.Value, ir.Value]
_Arm: TypeAlias = Callable[[Gradients], None]
# What a tape is before its loop's first round.
_NO_RECORD = 0


class Passes(NamedTuple):
    #: Gives a record, and then the function's own results.
    forward: Definition
    #: Takes the record and the gradients of results, and gives those of parameters.
    backward: Definition


#: The passes of a function, for the places of the parameters and results that have gradients.
Deriver: TypeAlias = Callable[[ir.Call, tuple[int, ...], tuple[int, ...]], Passes]


class Reversal:
    """Appends to the emitter's block, and makes the forward statements keep what that reads."""

    def __init__(self, emitter: Emitter, derive: Deriver) -> None:
        self._emitter, self._derive = emitter, derive
        self._active: Collection[ir.Value] = ()
        # Whether what is being reversed may not have run.
        self._is_conditional = False

    def gradients(
        self,
        history: History,
        given: Sequence[tuple[ir.Value, ir.Value]],
        variables: Collection[ir.Value],
    ) -> Gradients:
        """The gradients that the variables have, if any, from those that some results are given."""
        gradients: Gradients = {}
        self._active = history.varied
        for value, gradient in given:
            self._add(gradients, value, gradient)
        found: Gradients = {}
        passed = set()
        for statement, flow, varied in reversed(history.stages):
            made = [value for value in ir.made_by(statement) if value in gradients]
            found.update((value, gradients[value]) for value in made if value in variables)
            passed.update(ir.made_by(statement))
            self._active = varied & flow.before(made)
            for value in made:
                if value not in varied:
                    del gradients[value]
            self._statement(statement, gradients)
        return found | {each: gradients[each] for each in gradients if each not in passed}

    def _add(self, gradients: Gradients, value: ir.Value, gradient: ir.Value) -> None:
        if value in self._active:
            earlier = gradients.get(value)
            total = self._emitter.emit("@plus", earlier, gradient) if earlier else gradient
            gradients[value] = total

    def _so_far(self, gradients: Mapping[ir.Value, ir.Value], value: ir.Value) -> ir.Value:
        return gradients.get(value) or self._emitter.emit("@zeros_like", value)

    def _block(self, block: ir.Block, gradients: Gradients) -> None:
        for statement in reversed(block.statements):
            self._statement(statement, gradients)

    def _statement(self, statement: ir.Statement, gradients: Gradients) -> None:
        made = enumerate(ir.made_by(statement))
        given = {place: gradients.pop(value) for place, value in made if value in gradients}
        if not given:
            return
        self._emitter.span = statement.span
        match statement:
            case ir.Apply():
                self._forms(statement, _with_distinct_rules(statement), given, gradients)
            case ir.If():
                self._if(statement, given, gradients)
            case ir.Loop():
                self._loop(statement, given, gradients)
            case ir.Call():
                self._call(statement, given, gradients)
            case ir.Fit() if statement.kind != Kind.STRING:
                self._add(gradients, statement.operands[0], given[0])
            case ir.Fit():
                self._refuse(Fault("a string has no gradient", NOT_NUMBERS.reason))
            case ir.Eval():
                message = "eval has no gradient, unless its name and its arguments are written out"
                self._refuse(Fault(message, "call the function itself, and choose it with an if"))
            case ir.Grad():
                message = "the loss depends on what this grad gave in earlier rounds of its loop"
                self._refuse(Fault(message, "detach(X) holds fixed what is carried between rounds"))

    def _refuse(self, fault: Fault) -> None:
        """An error now or, on a path that may not be taken, when it is."""
        emitter = self._emitter
        if not self._is_conditional:
            raise DMLError(Diagnostic(fault.message, emitter.span, fault.help))
        message = ir.literal(": ".join(filter(None, (fault.message, fault.help))))
        emitter.invoke(emitter.span, "stop", [message], [None], 0)

    def _forms(
        self,
        call: ir.Apply,
        forms: Sequence[ir.Form],
        given: Mapping[int, ir.Value],
        gradients: Gradients,
    ) -> None:
        """Where the operands' kinds leave several forms open, the run chooses as it did before."""
        if len(forms) > 1:
            first, others = (
                partial(self._forms, call, each, given) for each in (forms[:1], forms[1:])
            )
            self._either(self._fits(call, forms[0]), first, others, gradients)
            return
        for form in forms:
            so_far = partial(self._so_far, gradients)
            try:
                shares = list(
                    BuiltinCall(self._emitter, call, form).shares(given, self._active, so_far)
                )
            except Fault as fault:
                self._refuse(fault)
                return
            for operand, gradient, is_total in shares:
                if is_total:
                    gradients.pop(operand, None)
                self._add(gradients, operand, gradient)

    def _fits(self, call: ir.Apply, form: ir.Form) -> ir.Value:
        emit = self._emitter.emit
        tests = [
            emit("@has_kind", call.operands[at], ir.literal(int(parameter.accepts)))
            for at, parameter in form.given()
            if not call.operands[at].type.kind.within(parameter.accepts)
        ]
        return reduce(partial(emit, "&"), tests)

    def _either(
        self,
        condition: ir.Value,
        then: _Arm,
        otherwise: _Arm,
        gradients: Gradients,
        forward: ir.If | None = None,
    ) -> None:
        emitter, outer = self._emitter, self._is_conditional
        blocks, outcomes = (ir.Block(), ir.Block()), (dict(gradients), dict(gradients))
        self._is_conditional = True
        for block, fill, outcome in zip(blocks, (then, otherwise), outcomes, strict=True):
            with emitter.inside(block):
                fill(outcome)
        self._is_conditional = outer
        changed = [
            value
            for value in outcomes[0] | outcomes[1]
            if outcomes[0].get(value) is not outcomes[1].get(value)
        ]
        sides = []
        for side, (block, outcome) in enumerate(zip(blocks, outcomes, strict=True)):
            with emitter.inside(block):
                arm = BackwardBlock(emitter, block, [self._so_far(outcome, v) for v in changed])
            if forward is not None:
                arm.take_from_arm(forward, side)
            sides.append(arm.ends)
        phis = [
            ir.Phi(_gradient_for(v), list(ends)) for v, *ends in zip(changed, *sides, strict=True)
        ]
        emitter.block.statements.append(ir.If(emitter.span, [condition], [], phis, *blocks))
        gradients.update(outcomes[0])
        gradients.update((value, phi.value) for value, phi in zip(changed, phis, strict=True))

    def _if(self, branch: ir.If, given: Mapping[int, ir.Value], gradients: Gradients) -> None:
        def arm(side: int, inner: Gradients) -> None:
            if arm_taken(branch) in (None, side):
                for place, gradient in given.items():
                    self._add(inner, branch.phis[place].inputs[side], gradient)
                self._block(branch.blocks[side], inner)

        self._either(branch.operands[0], partial(arm, 0), partial(arm, 1), gradients, branch)

    def _loop(self, loop: ir.Loop, given: Mapping[int, ir.Value], gradients: Gradients) -> None:
        """A loop over the tape. It carries the gradients of the forward loop's phis, and adds up
        those of what that read from outside."""
        emitter = self._emitter
        carried = [phi for phi in loop.phis if phi.value in self._active]
        inner = {each: _gradient_for(each) for each in ir.captured(loop) if each in self._active}
        heads = inner | {phi.value: _gradient_for(phi.value) for phi in carried}
        with emitter.inside(ir.Block()) as body:
            for phi in carried:
                self._add(inner, phi.inputs[1], heads[phi.value])
            self._block(loop.body, inner)
            backward = BackwardBlock(emitter, body, [self._so_far(inner, each) for each in heads])
        known = gradients | {loop.phis[place].value: each for place, each in given.items()}
        rest = ir.Value(Type(Kind.LIST | Kind.INT))
        tape = _record_rounds(loop, backward, rest)
        with emitter.inside(body):
            phis = [ir.Phi(rest, [tape, field(emitter, rest, 1, rest.type.kind)])]
        for (value, head), end in zip(heads.items(), backward.ends, strict=True):
            phis.append(ir.Phi(head, [self._so_far(known, value), end]))
        with emitter.inside(ir.Block()) as test:
            more = emitter.emit("@has_kind", rest, ir.literal(int(Kind.LIST)))
        emitter.block.statements.append(ir.While(loop.span, [], [], phis, body, test, more))
        totals = [heads.pop(phi.value) for phi in carried]
        gradients.update(heads)
        for phi, total in zip(carried, totals, strict=True):
            self._add(gradients, phi.inputs[0], total)

    def _call(self, call: ir.Call, given: Mapping[int, ir.Value], gradients: Gradients) -> None:
        smooth = smooth_operands(call)
        varied = tuple(at for at, operand in enumerate(smooth) if operand in self._active)
        passes = self._derive(call, varied, tuple(given))
        record = ir.Value(Type(Kind.LIST))
        call.callee, call.results = passes.forward, [record, *call.results]
        shares = [ir.Value(Type(each.kind)) for each in passes.backward.node.results]
        backward = ir.Call(call.span, [record, *given.values()], shares, passes.backward)
        self._emitter.block.statements.append(backward)
        for at, share in zip(varied, shares, strict=True):
            self._add(gradients, call.operands[at], share)


def _record_rounds(loop: ir.Loop, backward: BackwardBlock, record: ir.Value) -> ir.Value:
    """Make the loop write a tape, of which `backward` reads one record a round."""
    if isinstance(loop, ir.For):
        loop.parallel = None  # a tape is written in order
    tape = ir.Value(record.type)
    longer = backward.take_from_record(loop.body, ir.own_values(loop), record, tape)
    loop.phis.append(ir.Phi(tape, [ir.literal(_NO_RECORD), longer]))
    return tape


def _gradient_for(value: ir.Value) -> ir.Value:
    return ir.Value(Type(value.type.of_gradient().kind))


def _with_distinct_rules(call: ir.Apply) -> list[ir.Form]:
    """The forms that the call may take. That of a cell-wise builtin serves for numbers too."""
    forms = forms_of(call)
    shared = [gradient_of(form.signature) for form in forms if form.signature.cellwise]
    return [
        form
        for form in forms
        if form.signature.cellwise or gradient_of(form.signature) not in shared
    ]
