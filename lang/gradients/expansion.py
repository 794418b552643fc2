"""Replacing each `Grad` with the statements that compute it."""

from __future__ import annotations

from collections.abc import Sequence

from .. import ir
from ..checker import check
from ..errors import DMLError, error_at
from ..expressions import Environment
from ..idioms import apply_idioms
from ..liveness import drop_unread
from ..modules import Definition
from ..optimiser.editing import Substitution, copy_of
from ..statements import translate_function
from .flow import Place, paths
from .functions import Functions
from .markers import is_marker
from .requests import Request
from .steps import mark_steps


class Differentiator:
    """Serves all the functions of one program."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._functions = Functions(environment, self._marked_function)
        # None while its own gradients are being worked out.
        self._marked: dict[Definition, ir.Function | None] = {}

    def expand(self, function: ir.Function) -> None:
        """Leave a checked function with no `Grad` and no marker."""
        self._replace_grads(function)
        _remove_markers(function)

    def derived(self, definition: Definition) -> ir.Function | None:
        """The function of a forward or a backward pass."""
        if (marked := self._functions.derived.get(definition)) is None:
            return None
        function = copy_of(marked)
        _remove_markers(function)
        return function

    def _marked_function(self, definition: Definition) -> ir.Function:
        if definition not in self._marked:
            self._marked[definition] = None
            function = translate_function(self._environment, definition)
            drop_unread(function)
            check(function, runs_for_sure=False)
            self._replace_grads(function)
            self._marked[definition] = function
        if (marked := self._marked[definition]) is None:
            raise error_at(
                definition.module.span(definition.node),
                f"{definition.name} calls grad on a loss that it computes by calling itself",
                "compute the loss in a function of its own",
            )
        return marked

    def _replace_grads(self, function: ir.Function) -> None:
        apply_idioms(function, self._environment)
        mark_steps(function, self._environment)
        while path := _first_grad(function):
            place, grad = path[-1], path[-1].statement
            assert isinstance(grad, ir.Grad)
            try:
                place.replace_with(
                    Request(self._environment, self._functions, function, path).answer()
                )
            except DMLError as error:
                self._environment.problems.append(error.diagnostic)
                place.replace_with([ir.Fail(grad.span, [], grad.results, error.message)])
            check(function, runs_for_sure=False)


def _first_grad(function: ir.Function) -> Sequence[Place]:
    every = paths(function.body)
    return next((path for path in every if isinstance(path[-1].statement, ir.Grad)), ())


def _remove_markers(function: ir.Function) -> None:
    substitution = Substitution()
    for marker in filter(is_marker, ir.walk(function.body)):
        for result in marker.results:
            substitution.add(result, marker.operands[0])
    for block in ir.blocks_of(function):
        block.statements = [each for each in block.statements if not is_marker(each)]
    substitution.apply(function)
    drop_unread(function)
    check(function, runs_for_sure=False)
