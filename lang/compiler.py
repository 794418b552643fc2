"""The passes in order, for a script and for every function that it can reach."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from . import ir, syntax
from .checker import check
from .dependencies import check_parfors
from .errors import Diagnostic, DMLError
from .expressions import Environment, Expressions
from .fusion.scheduling import gather_fusible
from .gradients.markers import concerns_gradients
from .idioms import apply_idioms
from .liveness import drop_unread, plan_releases
from .modules import Definition, Finder, Found, Module, Modules
from .optimiser import Optimiser
from .signatures import Builtins
from .statements import translate_function, translate_script
from .types import Kind, Scalar, Type

if TYPE_CHECKING:
    from .gradients.expansion import Differentiator


@dataclass
class Unit:
    """An entry point, and the functions first needed by it."""

    entry: ir.Function
    functions: list[ir.Function]
    problems: list[Diagnostic]

    def raise_first_error(self) -> None:
        for problem in self.problems:
            if problem.severity == "error":
                raise DMLError(problem)


class Compiler:
    """Compiles entry points into one script. They share its functions."""

    def __init__(
        self,
        main: Found,
        finder: Finder,
        builtins: Builtins,
        arguments: Mapping[str, Scalar] | None,
        *,
        optimize: bool = True,
        in_double: bool = True,
    ) -> None:
        self.modules = Modules(main, finder)
        #: The functions that are ready to run.
        self.functions: dict[Definition, ir.Function] = {}
        self._checked: dict[Definition, ir.Function] = {}
        self._environment = Environment(self.modules, builtins, arguments)
        self._differentiator: Differentiator | None = None
        self._optimiser = (
            Optimiser(self._environment, self._checked, in_double) if optimize else None
        )

    def script(
        self, inputs: Mapping[str, Kind], outputs: Sequence[str], *, optional: bool = False
    ) -> Unit:
        """The script's statements. The user's functions are checked, called or not."""
        self._environment.problems = []
        entry = translate_script(self._environment, inputs, outputs, optional)
        return self._unit(entry, self.modules.own_functions(), runs_for_sure=True)

    def functions_only(self) -> Unit:
        self._environment.problems = []
        main = self.modules.main
        entry = ir.Function("main", main.span(syntax.Node(0, 0)), [], ir.Block(), [])
        return self._unit(entry, self.modules.own_functions())

    def resolve(self, module: Module, name: str) -> Definition | str:
        """The function or builtin that a name computed at run time means. May raise `Fault`."""
        found = self.modules.named_at_run_time(module, name)
        return found or Expressions(self._environment, module).resolve(name)

    def call(self, callee: Definition | str, names: Sequence[str | None], count: int) -> Unit:
        """An entry point that passes on arguments so named. May raise `Fault`."""
        self._environment.problems = []
        main = self.modules.main
        span = main.span(syntax.Node(0, 0))
        if isinstance(callee, Definition):
            span = callee.module.span(callee.node)
        translator = Expressions(self._environment, main)
        parameters = [ir.Value(Type(Kind.ANY)) for _ in names]
        results = translator.invoke(span, callee, list(parameters), names, count)
        return self._unit(ir.Function("", span, parameters, translator.block, results), ())

    def _unit(
        self, entry: ir.Function, also: Iterable[Definition], *, runs_for_sure: bool = False
    ) -> Unit:
        problems = self._environment.problems
        new: dict[Definition, ir.Function] = {}
        pending = [*also, *ir.callees(entry)]
        self._check(entry, runs_for_sure)
        pending += ir.callees(entry)  # which grad may have changed
        for definition in pending:
            if definition not in self._checked and definition not in new:
                new[definition] = self._checked_function(definition, pending)
                pending += ir.callees(new[definition])
        needed = []
        if not any(problem.severity == "error" for problem in problems):
            self._checked.update(new)
            needed = self._finish(entry)
        main = self.modules.main.source
        problems.sort(
            key=lambda each: (
                (each.span.source is not main, each.span.source.name, each.span.start)
                if each.span
                else (False, "", 0)
            )
        )
        return Unit(entry, needed, list(dict.fromkeys(problems)))

    def _checked_function(self, definition: Definition, pending: list[Definition]) -> ir.Function:
        """Adds to `pending` those that it calls as written, since grad may inline them."""
        if self._differentiator and (derived := self._differentiator.derived(definition)):
            return derived
        function = translate_function(self._environment, definition)
        pending += ir.callees(function)
        self._check(function, False)
        return function

    def _differentiating(self) -> Differentiator:
        from .gradients.expansion import Differentiator

        self._differentiator = self._differentiator or Differentiator(self._environment)
        return self._differentiator

    def _check(self, function: ir.Function, runs_for_sure: bool) -> None:
        """Settle what the function means, which is the same with and without the optimiser."""
        drop_unread(function)
        self._environment.problems += check(function, runs_for_sure=runs_for_sure)
        if any(map(concerns_gradients, ir.walk(function.body))):
            self._differentiating().expand(function)
        self._environment.problems += check_parfors(function)
        apply_idioms(function, self._environment)

    def _finish(self, entry: ir.Function) -> list[ir.Function]:
        """Make the entry ready to run, and give the other functions that this takes."""
        new: dict[Definition, ir.Function] = {}
        pending = ir.callees(self._ready(entry))
        for definition in pending:
            if definition not in self.functions and definition not in new:
                new[definition] = self._ready(self._checked[definition])
                pending += ir.callees(new[definition])
        self.functions.update(new)
        return list(new.values())

    def _ready(self, function: ir.Function) -> ir.Function:
        if self._optimiser is not None:
            function = self._optimiser.optimised(function)
            gather_fusible(function)
        plan_releases(function)
        return function
