"""What the planner and the runtime need of a device that runs fused groups."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from .groups import Group


class FusedKernel(Protocol):
    def __call__(self, session: Any, operands: list[Any]) -> Any:
        """The outputs of all its groups in order, from the inputs of all its groups in order.

        Numbers may be ints or booleans, and a matrix may have any layout, or another form than
        was planned. The kernel may give `NotImplemented`, with `operands` as they were, and then
        the calls run one by one. Of a matrix that nothing reads later, the run holds no reference
        but those in `operands`.
        """


class Target(Protocol):
    #: How many groups that do not depend on each other one kernel may take.
    most_groups: int

    def accepts(self, group: Group) -> bool:
        """Whether one pass is possible, and no slower than separate ones. It is asked as a group
        grows, so it must be cheap; `outputs` is still empty then."""

    def kernel(self, groups: Sequence[Group]) -> FusedKernel | None:
        """One kernel for accepted groups, or None to run their calls one by one. A group may be
        a single call. It is asked once for each set of shapes, and should compile late."""
