"""Stable sorting, made of NumPy's unstable sorts, which are several times quicker."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .values import Dense

_FEWEST = 1024
_POSITION_BITS = 31


def stable_order(keys: Sequence[Dense] | Dense) -> Dense:
    """The positions in the order of their keys, the most important key first. NaN goes last."""
    if not _FEWEST <= len(keys[0]) <= 2**_POSITION_BITS:
        return np.lexsort(keys[::-1])
    order = _by_one(keys[-1])
    for key in keys[-2::-1]:
        if not (key == key[0]).all():
            order = order[_by_one(key[order])]
    return order


def _by_one(key: Dense) -> Dense:
    order = np.argsort(key)
    ascending = key[order]
    rises = (ascending[:-1] != ascending[1:]) & (ascending[:-1] == ascending[:-1])
    if rises.all():
        return order
    # With its rank above it in one word, no position ties with another.
    ranked = order.astype(np.int64, copy=False)
    ranked[1:] |= np.cumsum(rises, dtype=np.int64) << _POSITION_BITS
    ranked.sort()
    return ranked & (2**_POSITION_BITS - 1)
