"""The CPU as a target of fusion."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...lang.fusion.groups import Group
from ..native.errors import Unavailable
from ..session import Session
from ..values import is_sparse
from . import costs
from .nodes import has_products, places_read, widest_fixed, width_of
from .restating import flattened, turned, with_own_factors

if TYPE_CHECKING:
    from .kernel import Kernel


class HostTarget:
    """With `reuse`, an output may be written over an operand that nothing else holds.
    Unless `at_once`, a group that is too small ever to gain from a kernel gets none."""

    most_groups = 1

    def __init__(self, *, reuse: bool = True, at_once: bool = True) -> None:
        self._reuse, self._at_once = reuse, at_once

    def accepts(self, group: Group) -> bool:
        return costs.can_fuse(group)

    def kernel(self, groups: Sequence[Group]) -> _HostKernel | None:
        (group,) = groups
        if costs.suits_builtin_better(group) or (costs.never_saves(group) and not self._at_once):
            return None
        return _HostKernel(group, self._reuse)


class _HostKernel:
    """Decides whether a call runs natively, and lays out its operands for that."""

    def __init__(self, group: Group, reuse: bool) -> None:
        self._reuse = reuse
        self._account, self._family = _accounts(flattened(group) or group)
        self._work = costs.dense_work(group)
        self._saving = costs.saving(group, self._work)
        forms = list(enumerate(group.inputs))
        self._dense = [(at, form.shape) for at, form in forms if form.shape and not form.sparse]
        self._sparse = [
            (at, form.shape, costs.work_of_non_zero(group, at)) for at, form in forms if form.sparse
        ]
        self._numbers = [at for at, form in forms if form.shape is None]
        self._group, self._factors = with_own_factors(group)
        read = {each for node in self._group.nodes for each in places_read(node)}
        self._streamed = [place for place, _ in self._dense if place in read]
        self._kernels: dict[tuple[Any, ...], Kernel] = {}

    def __call__(self, session: Session, operands: list[Any]) -> Any:
        work, saving, dtype = self._work, self._saving, session.dtype
        for place, shape, work_of_cell in self._sparse:
            S = operands[place]
            if not is_sparse(S) or (S.format, S.shape, S.dtype) != ("csr", shape, dtype):
                return NotImplemented
            work += work_of_cell * S.nnz
            saving = costs.saving(self._group, work)
        if not session.native.pays(self._account, saving, self._family):
            return NotImplemented
        if not self._are_as_planned(operands, dtype):
            return NotImplemented
        if self._factors:
            operands = operands + [
                np.ascontiguousarray(operands[place].T if transposed else operands[place])
                for place, transposed in self._factors
            ]
        try:
            if all(operands[place].flags.c_contiguous for place in self._streamed):
                outputs = self._kernel(dtype, False, False).run(session.threads, operands, work)
            else:
                outputs = self._run_on_views(session, operands, work)
        except Unavailable:
            return NotImplemented
        return NotImplemented if outputs is None else outputs

    def _are_as_planned(self, operands: list[Any], dtype: np.dtype[Any]) -> bool:
        for place, shape in self._dense:
            X = operands[place]
            if type(X) is not np.ndarray or X.shape != shape or X.dtype != dtype:
                return False
        return all(type(operands[place]) in (float, int, bool) for place in self._numbers)

    def _run_on_views(self, session: Session, operands: list[Any], work: float) -> list[Any] | None:
        """Rows may lie apart, or all matrices be stored by columns. Others are copied."""
        group, given = self._group, list(operands)
        wide = [given[place] for place in self._streamed if 1 not in given[place].shape]
        is_turned = bool(wide) and not any(map(_has_whole_rows, wide)) and bool(turned(group))
        for place in self._streamed:
            given[place] = given[place].T if is_turned else given[place]
            if not _has_whole_rows(given[place]):
                is_large = given[place].size == group.rows * group.cols
                if is_large and (len(group.nodes) == 1 or has_products(group)):
                    return None
                given[place] = np.ascontiguousarray(given[place])
        strided = not all(given[place].flags.c_contiguous for place in self._streamed)
        outputs = self._kernel(session.dtype, strided, is_turned).run(session.threads, given, work)
        if outputs is None or not is_turned:
            return outputs
        return [each if type(each) is float else each.T for each in outputs]

    def _kernel(self, dtype: np.dtype[Any], strided: bool, is_turned: bool) -> Kernel:
        key = dtype, strided, is_turned
        if key not in self._kernels:
            from .kernel import Kernel

            group = (is_turned and turned(self._group)) or self._group
            self._kernels[key] = Kernel(group, dtype, strided, self._reuse)
        return self._kernels[key]


def _has_whole_rows(X: Any) -> bool:
    if X.shape[1] == 1 or X.flags.c_contiguous:
        return bool(X.flags.c_contiguous)
    return bool(X.strides[1] == X.itemsize and X.strides[0] % X.itemsize == 0)


def _accounts(group: Group) -> tuple[str, str]:
    """What groups that share a kernel have in common, and what those of any widths do."""
    widest = widest_fixed(group) + 1
    widths = [min(width_of(group, place), widest) for place in range(len(group.inputs))]
    calls = [(node.builtin.name, places_read(node)) for node in group.nodes]
    family = repr((calls, group.outputs))
    return f"{widths} {family}", family
