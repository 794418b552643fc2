"""Gradients through DML functions.

A function on the path is inlined, so that only what the call needs is differentiated. One that
recurses, or does not fit, becomes two: a forward pass that also gives a record, and a backward
pass that reads it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import TypeAlias

from .. import ir, syntax
from ..checker import check
from ..errors import DMLError, Fault
from ..expressions import Environment, Expressions
from ..forms import forms_of
from ..modules import Definition
from ..optimiser.editing import copy_of
from ..optimiser.inlining import Depth, depth_of, inlined_body, results_required
from ..types import Kind, Type
from .builtin_calls import BuiltinCall
from .emitter import Emitter
from .flow import Flow, History, Place, paths
from .reversal import Passes, Reversal
from .tapes import BackwardBlock

# Functions that each call the next twice would otherwise grow without bound.
_MOST_STATEMENTS = 20_000

_Key: TypeAlias = tuple[Definition, tuple[int, ...], tuple[int, ...]]


class Functions:
    """`marked` gives a function that is checked, has no `Grad` left, and keeps its markers."""

    def __init__(
        self, environment: Environment, marked: Callable[[Definition], ir.Function]
    ) -> None:
        self._environment, self._marked = environment, marked
        self._passes: dict[_Key, Passes] = {}
        self._recurses: dict[Definition, bool] = {}
        #: The functions of the passes, with their markers.
        self.derived: dict[Definition, ir.Function] = {}

    def open_path(
        self,
        function: ir.Function,
        first: Collection[ir.Value],
        last: Sequence[ir.Value],
        *,
        through_steps: bool,
    ) -> None:
        """Make all that lies between these values ready to be reversed."""
        for *_, place in self.inline_path(function, first, last, through_steps=through_steps):
            self._prepare(place)

    def inline_path(
        self,
        function: ir.Function,
        first: Collection[ir.Value],
        last: Sequence[ir.Value],
        *,
        through_steps: bool,
    ) -> Sequence[Sequence[Place]]:
        """Gives the statements that then lie between these values."""
        while True:
            flow = Flow(ir.walk(function.body), through_steps=through_steps)
            active = flow.between(first, last)
            on_path = [
                path
                for path in paths(function.body)
                if not active.isdisjoint(path[-1].statement.results)
                and not active.isdisjoint(path[-1].statement.operands)
            ]
            read = set(ir.read_counts(function))
            has_room = len(read) < _MOST_STATEMENTS
            if not (has_room and sum(self._open(path, read) for path in on_path)):
                return on_path
            check(function, runs_for_sure=False)

    def _open(self, path: Sequence[Place], read: set[ir.Value]) -> bool:
        """Replace a call by what it does, if that can be done."""
        place, call = path[-1], path[-1].statement
        if isinstance(call, ir.Eval):
            statements = self._direct_call(call)
        elif isinstance(call, ir.Call) and self._fits(call, path[:-1]):
            callee = self._function(call.callee)
            statements = [*inlined_body(call, callee), *results_required(call, callee, read)]
        else:
            return False
        place.replace_with(statements or [call])
        return bool(statements)

    def _function(self, definition: Definition) -> ir.Function:
        return self.derived.get(definition) or self._marked(definition)

    def _fits(self, call: ir.Call, around: Sequence[Place]) -> bool:
        depth = Depth()
        for place in around:
            depth = depth.inside(place.statement)
        inner = depth_of(self._function(call.callee).body)
        return depth.has_room_for(inner) and not self._is_recursive(call.callee)

    def _is_recursive(self, definition: Definition) -> bool:
        if definition not in self._recurses:
            reached: dict[Definition, None] = {}
            for caller in (pending := [definition]):
                callees = ir.callees(self._function(caller))
                new = dict.fromkeys(each for each in callees if each not in reached)
                reached |= new
                pending += new
            self._recurses[definition] = definition in reached
        return self._recurses[definition]

    def _direct_call(self, call: ir.Eval) -> list[ir.Statement]:
        """The call that an `eval` is sure to make, or nothing."""
        name, arguments = call.operands[0].type.constant, call.operands[1:]
        spreads = [each.type.kind for each in arguments] == [Kind.LIST]
        if not isinstance(name, str) or spreads or call.gives_list:
            return []
        translator = Expressions(self._environment, call.module)
        try:
            found = self._environment.modules.named_at_run_time(call.module, name)
            callee = found or translator.resolve(name)
            [result] = translator.invoke(call.span, callee, arguments, call.names, 1)
        except Fault:
            return []
        is_list = isinstance(callee, Definition) and callee.node.results[0].kind == Kind.LIST
        cast = "@variable" if is_list or callee == "list" else "as.matrix"
        last = self._environment.apply(call.span, cast, [result], call.results)
        return [*translator.block.statements, last]

    def _prepare(self, place: Place) -> None:
        if isinstance(call := place.statement, ir.Apply):
            emitter = Emitter(self._environment, call.span)
            for form in forms_of(call):
                BuiltinCall(emitter, call, form).prepare()
            if emitter.block.statements:
                place.replace_with([*emitter.block.statements, call])

    def derive(self, call: ir.Call, varied: tuple[int, ...], given: tuple[int, ...]) -> Passes:
        """The callee's passes, if its parameters and results at these places have gradients."""
        key = call.callee, varied, given
        if key not in self._passes:
            self._passes[key] = passes = _declared(*key)
            try:
                self._define(copy_of(self._function(call.callee)), varied, given, passes)
            except DMLError:
                self._passes.clear()  # any of them may call the passes that were never defined
                raise
        return self._passes[key]

    def _define(
        self, forward: ir.Function, varied: Sequence[int], given: Sequence[int], passes: Passes
    ) -> None:
        first = [forward.parameters[at] for at in varied]
        last = [forward.results[at] for at in given]
        # No caller sees the steps in here, so none could tell that they were held fixed.
        self.open_path(forward, first, last, through_steps=True)
        emitter = Emitter(self._environment, forward.span)
        parameters = [ir.Value(Type(each.kind)) for each in passes.backward.node.parameters]
        record, *gradients = parameters
        history = History(forward.body.statements, first, through_steps=True)
        found = Reversal(emitter, self.derive).gradients(
            history, list(zip(last, gradients, strict=True)), first
        )
        ends = [found.get(each) or emitter.emit("@zeros_like", each) for each in first]
        backward = BackwardBlock(emitter, emitter.block, ends)
        made = backward.take_from_record(forward.body, forward.parameters, record)
        self.derived[passes.forward] = replace(
            forward, results=[made, *forward.results], definition=passes.forward
        )
        self.derived[passes.backward] = ir.Function(
            forward.name, forward.span, parameters, emitter.block, backward.ends, passes.backward
        )


def _declared(original: Definition, varied: Sequence[int], given: Sequence[int]) -> Passes:
    node = original.node
    record = syntax.Declared(node.start, node.end, "record", Kind.LIST, None)

    def gradients(declared: list[syntax.Declared], places: Sequence[int]) -> list[syntax.Declared]:
        chosen = (declared[at] for at in places)
        return [replace(each, kind=Type(each.kind).of_gradient().kind) for each in chosen]

    forward = replace(node, results=[record, *node.results])
    backward = replace(
        node,
        parameters=[record, *gradients(node.results, given)],
        results=gradients(node.parameters, varied),
    )
    return Passes(Definition(original.module, forward), Definition(original.module, backward))
