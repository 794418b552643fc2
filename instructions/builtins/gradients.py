"""`grad`, and what the gradients of the other builtins are made of."""

from __future__ import annotations

from ..registry import builtin
from ..values import Value


@builtin("detach(any X) -> any", reads_cells=False, infer=lambda X: X, example="detach(X)")
def detach(X: Value) -> Value:
    """`X` itself, as a constant to `grad`."""
    return X
