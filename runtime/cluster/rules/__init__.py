"""How builtins run on partitioned matrices. One that has no rule collects its operands.

A rule takes the `Work`, the builtin's record and its arguments, which have passed the shape rule.
It may give `NotImplemented`, and then the builtin runs on the driver.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from ....instructions.registry import Builtin

R = TypeVar("R", bound=Callable[..., Any])

#: Stands for the declaration of any cell-wise builtin.
CELLWISE = "cell-wise"


class Rule(NamedTuple):
    run: Callable[..., Any]
    #: Whether it is asked even if no operand is partitioned, because its result may be large.
    makes: bool


_RULES: dict[str, Rule] = {}


def rule(*starts: str, makes: bool = False) -> Callable[[R], R]:
    """Declare the rule of the forms whose declarations start so."""

    def register(run: R) -> R:
        _RULES.update(dict.fromkeys(starts, Rule(run, makes)))
        return run

    return register


def rule_of(record: Builtin) -> Rule | None:
    declaration = CELLWISE if record.cellwise else record.declaration
    return next((each for start, each in _RULES.items() if declaration.startswith(start)), None)
