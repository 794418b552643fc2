"""Algorithm objects that are kept between calls, by shape."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol, TypeVar

MOST_PLANS = 64


class Closable(Protocol):
    def close(self) -> None: ...


P = TypeVar("P", bound=Closable)


class PlanCache:
    """Closes the plan that has been idle longest when it is full, or when memory is short.

    A plan that was asked for in the current operation, as `clock` tells it, is not closed to
    make room. So ask again in each operation, and keep no plan elsewhere.
    """

    def __init__(self, clock: Callable[[], int]) -> None:
        self._clock = clock
        self._is_bounded = True
        self._plans: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._plans)

    def get(self, key: Hashable, build: Callable[[], P]) -> P:
        plan = self._plans[key][0] if key in self._plans else build()
        self._plans[key] = plan, self._clock()
        self._plans.move_to_end(key)
        while len(self._plans) > MOST_PLANS and self._is_bounded:
            self._close_oldest()
        return plan

    @contextmanager
    def unbounded(self) -> Iterator[None]:
        """For an operation that needs all its plans at once, as a graph does."""
        try:
            self._is_bounded = False
            yield
        finally:
            self._is_bounded = True

    def drop_idle(self) -> bool:
        """Close one plan that is not in use, and say whether there was one."""
        if not self._plans or next(iter(self._plans.values()))[1] == self._clock():
            return False
        self._close_oldest()
        return True

    def clear(self) -> None:
        with ExitStack() as stack:
            while self._plans:
                stack.callback(self._plans.popitem(last=False)[1][0].close)

    def clear_but(self, spared: object) -> None:
        for key in [key for key, (plan, _) in self._plans.items() if plan is not spared]:
            self._plans.pop(key)[0].close()

    def _close_oldest(self) -> None:
        self._plans.popitem(last=False)[1][0].close()
