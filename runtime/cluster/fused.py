"""The cluster as a target of fusion: one task for each block, which runs the host's kernel."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable, Sequence
from typing import Any, cast

from ...instructions.fused.nodes import is_sparse_at, node_at, places_read
from ...instructions.fused.target import HostTarget
from ...instructions.registry import builtin_table
from ...instructions.session import Session
from ...instructions.values import is_sparse
from ...lang.fusion.groups import Constant, Form, Group, Node, Role
from ...lang.fusion.targets import FusedKernel, Target
from ...lang.types import Shape
from .blocks import instruction_of, record_of
from .matrices import ON_CLUSTER, Turned
from .rules.aggregates import SPLITS, Split, plus
from .rules.arithmetic import layout_to_make
from .work import Rows, Work, largest_partitioned

_SUM_OF_PRODUCTS = Split("col", plus)

#: Runs `function(work)` as an operation of this name on a matrix of this shape.
Performer = Callable[[Any, str, Shape, Callable[[Work], Any]], Any]


class ClusterTarget:
    """It groups calls as the driver's own target does, and leaves those on local matrices to it."""

    most_groups = 1

    def __init__(self, perform: Performer, local: Target) -> None:
        self._perform, self._local = perform, local
        self.accepts = local.accepts

    def kernel(self, groups: Sequence[Group]) -> FusedKernel | None:
        (group,) = groups
        cut, whole = _inputs_by_use(group)
        # If a matrix is needed both ways, the calls run one by one.
        cut = set() if cut & whole else cut
        return _ClusterKernel(group, cut, self._perform, self._local.kernel(groups))


def _inputs_by_use(group: Group) -> tuple[set[int], set[int]]:
    """The places of the matrices of which a task needs its own rows, and of those it needs all."""
    cut, whole = set[int](), set[int]()
    for node in group.nodes:
        for position, place in enumerate(places_read(node)):
            if place < len(group.inputs) and (shape := group.shape_of(place)):
                is_factor = node.role is Role.PRODUCT and position == 1
                (whole if is_factor or shape[0] != group.rows else cut).add(place)
    return cut, whole


class _ClusterKernel:
    def __init__(
        self, group: Group, cut: set[int], perform: Performer, on_driver: FusedKernel | None
    ) -> None:
        self._group, self._cut, self._perform, self._on_driver = group, cut, perform, on_driver
        names = list(dict.fromkeys(node.builtin.name for node in group.nodes))
        self._name = names[0] if len(group.nodes) == 1 else f"fused {' '.join(names)}"
        self._outputs = [node_at(group, place) for place in group.outputs]
        self._splits = [_split(node) for node in self._outputs if node.role.spans_rows]
        nodes = tuple(node._replace(builtin=_partial(node)) for node in group.nodes)
        self._recipe = pickle.dumps((group._replace(nodes=nodes), cut))

    def __call__(self, session: Any, operands: list[Any]) -> Any:
        if ON_CLUSTER.isdisjoint(map(type, operands)):
            return NotImplemented if self._on_driver is None else self._on_driver(session, operands)
        tall = [operands[place] for place in sorted(self._cut)]
        lead = largest_partitioned(tall)
        if lead is None or Turned in map(type, tall):
            return NotImplemented
        run = functools.partial(self._on_blocks, operands, lead)
        return self._perform(session, self._name, lead.shape, run)

    def _on_blocks(self, operands: list[Any], lead: Any, work: Work) -> list[Any]:
        tall = [cast(Shape, node.shape) for node in self._outputs if not node.role.spans_rows]
        layout = layout_to_make(work, lead, sum(cols for _, cols in tall))
        given = [Rows(X) if place in self._cut else X for place, X in enumerate(operands)]
        columns = [work.each(_run_group, layout, self._recipe, *given)]
        if (count := len(tall) + bool(self._splits)) > 1:
            columns = [work.items(layout, columns[0], place) for place in range(count)]
        combine = functools.partial(_combined, [split.combine for split in self._splits])
        sums = work.fold(combine, layout, columns.pop()) if self._splits else ()
        totals, blocks, outputs = iter(zip(self._splits, sums, strict=True)), iter(columns), []
        for node in self._outputs:
            if node.role.spans_rows:
                split, total = next(totals)
                of = cast(Shape, self._group.shape_of(node.operands[0]))
                outputs.append(split.finished(work.session, total, of))
            else:
                outputs.append(work.matrix(layout, cast(Shape, node.shape)[1], next(blocks)))
        return outputs


def _split(node: Node) -> Split:
    return _SUM_OF_PRODUCTS if node.role is Role.CROSS_PRODUCT else SPLITS[node.builtin.name]


def _partial(node: Node) -> Any:
    """The declaration of what a block computes for the node."""
    if node.role.spans_rows and (split := _split(node)).is_mean:
        return builtin_table()[split.partial][0].declaration
    return node.builtin.declaration


def _combined(
    combines: list[Callable[..., Any]], session: Session, a: Sequence[Any], b: Sequence[Any]
) -> tuple[Any, ...]:
    return tuple(combine(session, x, y) for combine, x, y in zip(combines, a, b, strict=True))


def _run_group(session: Session, recipe: bytes, *operands: Any) -> Any:
    """Each output that has rows, then a tuple of the others if there are any. One goes bare."""
    forms = tuple(Form(getattr(X, "shape", None), is_sparse(X)) for X in operands)
    group, kernel = _for_block(recipe, forms)
    made = NotImplemented if kernel is None else kernel(session, list(operands))
    if made is NotImplemented:
        made = _call_by_call(session, group, list(operands))
    spans = [node_at(group, place).role.spans_rows for place in group.outputs]
    results = [value for value, is_sum in zip(made, spans, strict=True) if not is_sum]
    if any(spans):
        results.append(tuple(value for value, is_sum in zip(made, spans, strict=True) if is_sum))
    return results[0] if len(results) == 1 else tuple(results)


@functools.lru_cache(maxsize=512)
def _for_block(recipe: bytes, forms: tuple[Form, ...]) -> tuple[Group, FusedKernel | None]:
    whole, cut = pickle.loads(recipe)
    rows = cast(Shape, forms[min(cut)].shape)[0]
    nodes = tuple(
        node._replace(
            builtin=record_of(node.builtin),
            shape=node.shape if node.role.spans_rows else (rows, node.shape[1]),
        )
        for node in whole.nodes
    )
    group = whole._replace(rows=rows, inputs=forms, nodes=nodes)
    # A block may be sparse where the plan is not, and a kernel takes that only as a product's A.
    must_be_dense = (at for node in nodes for at in places_read(node)[node.role.is_product :])
    reads_sparse = any(is_sparse_at(group, place) for place in must_be_dense)
    target = HostTarget(reuse=False)  # the operands are Dask's
    return group, target.kernel([group]) if not reads_sparse and target.accepts(group) else None


def _call_by_call(session: Session, group: Group, values: list[Any]) -> list[Any]:
    values = [X if hasattr(X, "shape") else float(X) for X in values]
    last_reader = {place: node for node in group.nodes for place in places_read(node)}
    for node in group.nodes:
        arguments = [at.value if isinstance(at, Constant) else values[at] for at in node.operands]
        if node.role.is_product:
            arguments += [node.role is Role.CROSS_PRODUCT, node.transposed]
        values.append(instruction_of(node.builtin.declaration)(session, *arguments))
        for at in places_read(node):
            if last_reader[at] is node and at not in group.outputs:
                values[at] = None
    return [values[place] for place in group.outputs]
