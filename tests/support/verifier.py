"""Checks that the IR is well formed, for tests to run after each pass."""

import contextlib
from unittest import mock

from dmlrt.lang import compiler, ir
from dmlrt.lang.errors import Fault
from dmlrt.lang.forms import result_types
from dmlrt.lang.optimiser import Optimiser


class BadIR(AssertionError):
    pass


def verify(function, after="translation"):
    """Each value is made once and read only where it is sure to have been made; nothing is
    shared between two places; and no type contradicts what the operands give."""
    made, seen = set(), set()

    def require(condition, statement, problem):
        if not condition:
            place = statement.span if statement else function.name
            raise BadIR(f"after {after}, at {place}: {problem}")

    def make(values, visible, statement):
        for value in values:
            require(value not in made and not value.literal, statement, "a value is made twice")
            made.add(value)
            visible.add(value)

    def read(values, visible, statement):
        for value in values:
            is_constant = value is ir.UNSET or value.type.constant is not None
            require(is_constant or not value.literal, statement, "a literal has no value")
            require(value.literal or value in visible, statement, f"{value.name} is not made yet")

    def block(statements, outer, passed_on, owner):
        visible = set(outer)
        for statement in statements:
            require(statement not in seen, statement, "a statement stands in two places")
            seen.add(statement)
            read(statement.operands, visible, statement)
            if isinstance(statement, ir.Compound):
                compound(statement, visible)
            else:
                make(statement.results, visible, statement)
                require(_types_agree(statement), statement, "a type contradicts the operands")
        read(passed_on, visible, owner)

    def compound(statement, visible):
        require(all(len(phi.inputs) == 2 for phi in statement.phis), statement, "a phi is short")
        sides = [[phi.inputs[side] for phi in statement.phis] for side in (0, 1)]
        if isinstance(statement, ir.If):
            for arm, inputs in zip(statement.blocks, sides, strict=True):
                block(arm.statements, visible, inputs, statement)
            make(ir.made_by(statement), visible, statement)
        else:
            read(sides[0], visible, statement)
            make(ir.made_by(statement), visible, statement)
            inside = set(visible)
            if isinstance(statement, ir.While):
                block(statement.test.statements, visible, [statement.condition], statement)
            else:
                make([statement.variable], inside, statement)
            block(statement.body.statements, inside, sides[1], statement)

    parameters = set()
    make(function.parameters, parameters, None)
    block(function.body.statements, parameters, function.results, None)


def _types_agree(statement):
    if not isinstance(statement, ir.Apply) or len(statement.names) != len(statement.operands):
        return not isinstance(statement, ir.Apply)
    try:
        inferred = result_types(statement)
    except Fault:
        return True
    return all(
        not (held.type.kind and found.kind)
        or (
            held.type.kind.overlaps(found.kind)
            and len({held.type.shape, found.shape} - {None}) <= 1
        )
        for held, found in zip(statement.results, inferred, strict=False)
    )


@contextlib.contextmanager
def verifying(checks=True):
    """Gives the names of the rewrites that fire within, and if it `checks`, verifies each pass."""
    passes, plan_releases, fired = Optimiser.passes, compiler.plan_releases, []

    def verified_passes(optimiser, function):
        for run in passes(optimiser, function):
            yield run
            if checks:
                verify(function, getattr(run, "__name__", run))

    def verified_plan(function):
        if checks:
            verify(function, "the last pass")
        fired.extend(name for name, _ in function.rewrites)
        plan_releases(function)

    with (
        mock.patch.object(Optimiser, "passes", verified_passes),
        mock.patch.object(compiler, "plan_releases", verified_plan),
    ):
        yield fired
