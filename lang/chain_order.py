"""The cheapest order in which to compute a chain of matrix products."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple, TypeAlias

#: A factor's position, or the two parts whose product this is.
Order: TypeAlias = "int | tuple[Order, Order]"
# A multiplication in a sparse kernel, or a cell written to memory, costs about this many in BLAS.
_UNTUNED_COST = 10


class _Plan(NamedTuple):
    cost: float
    density: float
    order: Order


@functools.lru_cache(maxsize=256)
def cheapest_order(sizes: tuple[int, ...], densities: tuple[float, ...]) -> Order:
    """Factor k is `sizes[k]` by `sizes[k + 1]`. Of equal orders, left to right wins."""
    best = {(k, k + 1): _Plan(0, density, k) for k, density in enumerate(densities)}
    for length in range(2, len(sizes)):
        for start in range(len(sizes) - length):
            stop = start + length
            plans = (
                _joined(best[start, cut], best[cut, stop], sizes[start] * sizes[stop], sizes[cut])
                for cut in range(stop - 1, start, -1)
            )
            best[start, stop] = min(plans, key=lambda plan: plan.cost)
    return best[0, len(densities)].order


def _joined(left: _Plan, right: _Plan, cells: int, inner: int) -> _Plan:
    share = left.density * right.density
    density = 1.0 if max(left.density, right.density) == 1 else -math.expm1(-share * inner)
    work = cells * inner * (1 if share == 1 else share * _UNTUNED_COST)
    cost = left.cost + right.cost + work + cells * density * _UNTUNED_COST
    return _Plan(cost, density, (left.order, right.order))
