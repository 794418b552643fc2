"""From the sums of a kernel's parts, a row for each, to a value that spans all rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...lang.fusion.groups import Role
from ..values import Dense
from . import folds
from .layout import Layout
from .nodes import is_mean, loop_width, node_at

_MERGES = {folds.MIN: np.minimum, folds.MAX: np.maximum}


def merger(layout: Layout, place: int, dtype: np.dtype[Any]) -> Callable[[Dense], Any]:
    """It gives None for a cross product that has NaN."""
    group, node = layout.group, node_at(layout.group, place)
    start, rows, cols, padded, transposed = layout.sums[place]
    merge = _MERGES.get(layout.fold(node), np.add).reduce
    cells_of_result = group.rows * (loop_width(group, node) if node.role is Role.TOTAL else 1)
    divisor = cells_of_result if is_mean(node) else 1

    def total(sums: Dense) -> float:
        merged = sums.item(start) if len(sums) == 1 else merge(sums[:, start])
        return float(dtype.type(merged / divisor)) + 0.0  # never -0.0, as when unfused

    def by_column(sums: Dense) -> Dense:
        merged = merge(sums[:, start : start + cols], keepdims=True)
        return (merged if divisor == 1 else merged / divisor).astype(dtype, copy=False)

    def cross_product(sums: Dense) -> Dense | None:
        cells = sums[:, start : start + rows * padded]
        cells = (cells if len(sums) == 1 else merge(cells)).reshape(rows, padded)[:, :cols]
        result = (cells.T if transposed else cells).astype(dtype, order="C")
        return None if math.isnan(np.maximum.reduce(result, None)) else result

    return {Role.TOTAL: total, Role.COLUMN_AGGREGATE: by_column}.get(node.role, cross_product)
