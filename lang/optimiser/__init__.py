"""The optimiser's passes in order. docs/optimiser.md lists the rewrites by name."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from .. import ir
from ..expressions import Environment
from ..modules import Definition
from ..product_rewrites import PRODUCT_REWRITES
from ..rewrites import apply_rewrite
from .editing import copy_of
from .folding import fold
from .inlining import Inliner

Pass = Callable[[ir.Function], None]


class Optimiser:
    """`checked` has every function that may be called, as it was before any optimising."""

    def __init__(self, environment: Environment, checked: Mapping[Definition, ir.Function]) -> None:
        self._environment = environment
        self._inliner = Inliner(checked)

    def optimised(self, function: ir.Function) -> ir.Function:
        """An entry point is changed in place. A DML function is kept, to be inlined later."""
        if function.definition is not None:
            function = copy_of(function)
        # An entry point without a name only passes its arguments on.
        for each in self.passes() if function.name else ():
            each(function)
        return function

    def passes(self) -> Iterator[Pass]:
        environment = self._environment
        yield self._inliner.inline_calls
        yield partial(fold, environment=environment)
        for name, rewrite in PRODUCT_REWRITES.items():
            yield partial(apply_rewrite, name, rewrite, environment=environment)
