"""What nothing reads is not computed, yet a script fails wherever it would have failed.

An unread call that cannot fail goes. One that can fail only by its shape rule, such as the product
for an unused gradient, becomes `@shape`, which runs the rule alone. Any other one stays.
"""

from __future__ import annotations

import json
from collections.abc import Container

from .. import ir
from ..expressions import Environment
from ..forms import only_form
from ..types import Kind, Type
from .effects import Risk, risk_of

_SIZES = Type(Kind.BRACKETS)


def remove_dead_code(
    function: ir.Function, environment: Environment, repeats: Container[ir.Statement] = ()
) -> None:
    """`repeats` cannot fail, because the same call has already succeeded."""
    needs = _Needs(function, repeats)
    for block in ir.blocks_of(function):
        kept = []
        for statement in block.statements:
            if statement in needs.whole:
                kept.append(statement)
                if isinstance(statement, ir.Compound):
                    statement.phis = [phi for phi in statement.phis if phi.value in needs.values]
                continue
            if isinstance(statement, ir.Apply) and statement in needs.outlined:
                kept.append(_shape_check(statement, environment))
            if statement not in repeats:
                function.rewrites.append(("dead-code", statement.span))
        block.statements = kept
    for statement in needs.outlined - needs.whole:
        statement.results[0].type = _SIZES


class _Needs:
    """The statements that must run whole, and those whose shape rule must."""

    def __init__(self, function: ir.Function, repeats: Container[ir.Statement]) -> None:
        self.values: set[ir.Value] = set()
        self.whole: set[ir.Statement] = set()
        self.outlined: set[ir.Statement] = set()
        self._makers: dict[ir.Value, ir.Statement] = {}
        self._parents: dict[ir.Statement, ir.Statement] = {}
        self._pending = list(function.results)
        statements = list(ir.walk(function.body))
        self._inputs = ir.phi_inputs(statements)
        for statement in statements:
            self._makers.update(dict.fromkeys(ir.made_by(statement), statement))
            for block in statement.blocks:
                self._parents.update(dict.fromkeys(block.statements, statement))
        # Backwards, most statements are needed before there is any call to weigh their risk.
        for statement in reversed(statements):
            self._follow()
            if statement not in self.whole and statement not in repeats:
                self._weigh(statement)
        self._follow()

    def _weigh(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.If) and statement.operands[0].type.kind.within(Kind.NUMBER):
            return
        risk = risk_of(statement)
        if risk is Risk.SHAPES:
            self._outline(statement)
        elif risk is not Risk.NONE:
            self._need(statement)

    def _need(self, statement: ir.Statement | None) -> None:
        while statement is not None and statement not in self.whole:
            self.whole.add(statement)
            self._pending += statement.operands
            if isinstance(statement, ir.While):
                self._pending.append(statement.condition)
            statement = self._parents.get(statement)

    def _outline(self, first: ir.Statement) -> None:
        pending = [first]
        for statement in pending:
            if statement in self.outlined or not isinstance(statement, ir.Apply):
                continue
            self.outlined.add(statement)
            self._need(self._parents.get(statement))
            for operand in _read_by_rule(statement).values():
                maker = self._makers.get(operand)
                if operand.type.shape is not None:
                    continue
                if operand.holds_memory and maker is not None and _has_outline(maker):
                    pending.append(maker)
                else:
                    self._pending.append(operand)

    def _follow(self) -> None:
        while self._pending:
            value = self._pending.pop()
            if value not in self.values:
                self.values.add(value)
                self._pending += self._inputs.get(value, ())
                self._need(self._makers.get(value))


def _has_outline(statement: ir.Statement) -> bool:
    form = only_form(statement) if isinstance(statement, ir.Apply) else None
    has_rule = form is not None and form.signature.shape is not None
    return has_rule and risk_of(statement) in (Risk.NONE, Risk.SHAPES)


def _read_by_rule(statement: ir.Apply) -> dict[int, ir.Value]:
    """The operands that the shape rule reads, by slot."""
    form = only_form(statement)
    assert form is not None
    signature, read = form.signature, {}
    for slot in signature.shape_arguments(range(len(form.slots))):
        if (place := form.slots[slot]) is not None:
            operand = statement.operands[place]
            if operand.holds_memory or not signature.parameter_at(slot).takes_cells:
                read[slot] = operand
    return read


def _shape_check(statement: ir.Apply, environment: Environment) -> ir.Apply:
    form, read = only_form(statement), _read_by_rule(statement)
    assert form is not None
    roles = ["default" if place is None else "unread" for place in form.slots]
    label_of = dict(zip(statement.operands, statement.labels, strict=False))
    operands, labels = [], []
    for slot, operand in sorted(read.items()):
        roles[slot] = "matrix" if operand.holds_memory else "value"
        known = operand.type.shape
        operands.append(ir.literal(known) if known else operand)
        labels.append(label_of.get(operand))
    recipe = ir.literal(json.dumps([form.signature.declaration, roles]))
    return environment.apply(
        statement.span, "@shape", [recipe, *operands], statement.results, labels=[None, *labels]
    )
