"""Calling a group's kernel: its parts, its arguments and its outputs."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...lang.fusion.groups import Group
from ..host_memory import require_matrix
from ..native.functions import MOST_PARTS, Variant, parts_for
from ..reductions import MOST_CELLS_ADDED_WIDE
from ..tuned.compressed import arrays_of
from ..tuned.tiles import round_up
from ..values import Dense
from .layout import PADDING, Layout
from .merging import merger
from .nodes import has_products
from .restating import flattened
from .reuse import is_spare
from .source import kernel_of

# Clearing and merging a part's sums must stay small beside its work.
_NANOSECONDS_FOR_EACH_SUM = 12
# Fused work takes about this share of the time of separate calls.
_FUSED_SHARE = 0.5
_NO_SUMS = np.empty(0)


class Kernel:
    """A group on matrices whose rows are contiguous. If `strided`, there may be gaps between."""

    def __init__(self, group: Group, dtype: np.dtype[Any], strided: bool, reuse: bool) -> None:
        self._group, self._dtype, self._strided = group, dtype, strided
        flat = None if strided else flattened(group)
        self._layout = layout = Layout(flat or group, dtype.itemsize, strided)
        self._function, self._settings = kernel_of(layout)
        self._spreads = strided or any(form.sparse for form in group.inputs)
        self._no_buffers = np.empty(0, dtype)
        # A kernel with a product may give up halfway, and must then have left its operands alone.
        places = range(len(group.inputs) if reuse and not has_products(group) else 0)
        #: Each stored output's shape, and the operands that it may be written over.
        self._stored = [
            (group.shape_of(output), [at for at in places if layout.may_overwrite(at, output)])
            for output in layout.stored
        ]
        self._merges = [
            (position, merger(layout, place, dtype))
            for position, place in enumerate(group.outputs)
            if place in layout.sums
        ]
        self._variant: Variant | None = None
        self._cut_for: tuple[float, int, int] = (-1.0, 0, 0)

    def run(self, threads: int, operands: list[Any], work: float) -> list[Any] | None:
        """None if a product has NaN, which may come from a zero that should have added nothing."""
        layout = self._layout
        cut = self._cut_for
        if cut[0] != work:
            cut = self._cut_for = (work, *self._cut(work))
        _, parts, share = cut
        outputs = [self._output(operands, *each) for each in self._stored]
        buffers, sums = self._no_buffers, _NO_SUMS
        if layout.buffer_size:
            buffers = np.empty(min(threads, parts) * layout.buffer_size + PADDING, self._dtype)
        if layout.sums_size:
            sums = np.empty((parts, layout.sums_size))
        inputs = self._spread(operands) if self._spreads else operands
        arguments = buffers, sums, share, *inputs, *outputs, *self._settings
        # Only a sparse matrix has arrays whose types may change between calls.
        if (variant := self._variant) is None or self._spreads:
            variant = self._variant = self._function.variant(arguments)
        if variant.run(threads, parts, arguments):
            return None
        for position, merge in self._merges:
            if (merged := merge(sums)) is None:
                return None
            outputs.insert(position, merged)
        return outputs

    def _cut(self, work: float) -> tuple[int, int]:
        """How many parts there are, and the rows of each. Threads have no say, so sums repeat."""
        layout, rows = self._layout, self._layout.group.rows
        if layout.sums and rows * layout.group.cols <= MOST_CELLS_ADDED_WIDE:
            return 1, rows  # Merging parts would round more than once.
        work *= _FUSED_SHARE
        most = work / (_NANOSECONDS_FOR_EACH_SUM * layout.sums_size + 1)
        share = math.ceil(rows / parts_for(work, max(1, min(int(most), MOST_PARTS))))
        multiple = layout.block if layout.block < share else PADDING if share > 8 * PADDING else 1
        share = round_up(share, multiple)
        return math.ceil(rows / share), share

    def _output(self, operands: list[Any], shape: Any, candidates: list[int]) -> Dense:
        # Once taken, an operand has one more reference and is no longer spare.
        for place in candidates:
            if is_spare(operands, place):
                return operands[place]
        require_matrix(*shape, itemsize=self._dtype.itemsize)
        return np.empty(shape, self._dtype)

    def _spread(self, operands: list[Any]) -> list[Any]:
        spread: list[Any] = []
        for form, operand in zip(self._group.inputs, operands, strict=True):
            if form.sparse:
                spread += arrays_of(operand)
            elif form.shape and self._strided:
                spread += operand, operand.strides[0] // operand.itemsize
            else:
                spread.append(operand)
        return spread
