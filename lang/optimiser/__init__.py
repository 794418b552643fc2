"""The optimiser's passes in order. docs/optimiser.md lists the rewrites by name."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from .. import ir
from ..expressions import Environment
from ..modules import Definition
from ..rewrites import apply_rewrite
from .algebra import IDENTITIES
from .cells import unbox_cells
from .dead_code import remove_dead_code
from .editing import copy_of
from .folding import fold, infer_and_fold
from .inlining import Inliner
from .invariants import hoist_invariants
from .products import PRODUCT_REWRITES, fold_transposes
from .sharing import share_common_values

Pass = Callable[[ir.Function, Environment], None]


class Optimiser:
    """`checked` has every function that may be called, as it was before any optimising."""

    def __init__(
        self, environment: Environment, checked: Mapping[Definition, ir.Function], in_double: bool
    ) -> None:
        self._in_double = in_double
        self._environment = environment
        self._inliner = Inliner(checked)

    def optimised(self, function: ir.Function) -> ir.Function:
        """An entry point is changed in place. A DML function is kept, to be inlined later."""
        if function.definition is not None:
            function = copy_of(function)
        # An entry point without a name only passes its arguments on.
        for run in self.passes(function) if function.name else ():
            run(function, self._environment)
        return function

    def passes(self, function: ir.Function) -> Iterator[Pass]:
        """Each is run before the next is asked for, so those with nothing to do are left out."""
        yield lambda function, _: self._inliner.inline_calls(function)
        yield infer_and_fold
        called = {each.name for each in ir.walk(function.body) if isinstance(each, ir.Apply)}
        fired = len(function.rewrites)
        for name, (builtin, rewrite) in IDENTITIES.items():
            if builtin in called:
                yield partial(apply_rewrite, name, rewrite)
        if len(function.rewrites) > fired:
            yield fold
        if "[]" in called:
            yield partial(unbox_cells, in_double=self._in_double)
        if "%*%" in called:
            # These need temporaries with one reader: no dead one, and none from sharing values.
            yield partial(apply_rewrite, "fold-transposes", fold_transposes)
            yield remove_dead_code
            for name, rewrite in PRODUCT_REWRITES.items():
                yield partial(apply_rewrite, name, rewrite)
        yield _share_and_clean
        yield hoist_invariants


def _share_and_clean(function: ir.Function, environment: Environment) -> None:
    remove_dead_code(function, environment, share_common_values(function))
