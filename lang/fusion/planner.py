"""Partitions a region's operations into steps: kernels of fused groups, and ordinary calls."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from heapq import heapify, heappop, heappush
from itertools import pairwise
from typing import NamedTuple

from ..types import Shape
from .groups import Constant, Group, Node, Role
from .operations import Operation, Operations
from .targets import Target

#: Operations that are to share a pass, by the slots of their results.
_Members = frozenset[int]


class Step(NamedTuple):
    operations: list[Operation]
    #: What a kernel is to compute. Without any, the operations are ordinary calls.
    groups: list[Group]
    #: The slots of the groups' inputs and outputs, in order.
    inputs: list[int]
    outputs: list[int]


def plan(operations: Operations, target: Target) -> list[Step]:
    return _Planner(operations, target).steps()


def _operands(operation: Operation) -> tuple[int, ...]:
    is_product = operation.role is not None and operation.role.is_product
    return operation.arguments[:2] if is_product else operation.arguments


class _Planner:
    def __init__(self, operations: Operations, target: Target) -> None:
        self._target = target
        self._forms, self._literals = operations.forms, operations.literals
        self._outputs = set(operations.outputs)
        self._makers = {each.result: each for each in operations.needed()}
        self._readers: dict[int, list[int]] = defaultdict(list)
        for result, operation in self._makers.items():
            for slot in dict.fromkeys(operation.arguments):
                self._readers[slot].append(result)
        self._members_with = {slot: _Members([slot]) for slot in self._makers}
        self._refused: set[_Members] = set()

    def steps(self) -> list[Step]:
        # First what saves storing a value, then what saves reading it back, then reading twice.
        for pairs in (self._temporaries, self._dependencies, self._siblings):
            while sum(self._merge(first, second) for first, second in pairs()):
                pass
        return self._batched([self._step(members) for members in self._in_order()])

    def _temporaries(self) -> Iterator[tuple[int, int]]:
        for slot in reversed(self._makers):
            readers = self._readers[slot]
            if slot not in self._outputs and len({self._members_with[r] for r in readers}) == 1:
                yield slot, readers[0]

    def _dependencies(self) -> Iterator[tuple[int, int]]:
        return ((slot, reader) for slot in self._makers for reader in self._readers[slot])

    def _siblings(self) -> Iterator[tuple[int, int]]:
        for slot, readers in list(self._readers.items()):
            yield from pairwise(each for each in readers if self._streams(self._makers[each], slot))

    def _streams(self, operation: Operation, slot: int) -> bool:
        """Whether the operation's pass is one over all the cells of this matrix."""
        shape = self._forms[slot].shape
        if operation.role is Role.CELL:
            return shape == self._forms[operation.result].shape
        return operation.role is not None and slot == operation.arguments[0]

    def _merge(self, first: int, second: int) -> bool:
        if second in self._members_with[first]:
            return False
        members = self._members_with[first] | self._members_with[second]
        if members in self._refused:
            return False
        if not self._accepted(members) or self._waits_for_itself(members):
            self._refused.add(members)
            return False
        self._members_with.update(dict.fromkeys(members, members))
        return True

    def _accepted(self, members: _Members) -> tuple[Group, list[int]] | None:
        """The group without its outputs, and the slots of its inputs."""
        operations = [self._makers[slot] for slot in sorted(members)]
        if not all(self._may_join(each, members) for each in operations):
            return None
        read = dict.fromkeys(slot for each in operations for slot in _operands(each))
        inputs = [slot for slot in read if slot not in members and slot not in self._literals]
        place_of = {slot: place for place, slot in enumerate([*inputs, *sorted(members)])}
        nodes = tuple(self._node(each, place_of) for each in operations)
        sizes = {size for each in operations for size in self._sizes_walked(each)}
        if len({rows for rows, _ in sizes}) > 1 or any(0 in size for size in sizes):
            return None
        inner = (self._makers[slot].role for slot in read if slot in members)
        has_products = any(node.role.is_product for node in nodes)
        by_rows = has_products or len(sizes) > 1 or Role.ROW_AGGREGATE in inner
        group = Group(*max(sizes), by_rows, tuple(self._forms[slot] for slot in inputs), nodes, ())
        return (group, inputs) if self._target.accepts(group) else None

    def _may_join(self, operation: Operation, members: _Members) -> bool:
        """Whether what it reads of the others is at hand while one row is."""
        role, operands = operation.role, _operands(operation)
        inner = (self._makers[slot].role for slot in operands if slot in members)
        if role is None or any(each is None or each.spans_rows for each in inner):
            return False
        return role is not Role.PRODUCT or operands[1] not in members

    def _node(self, operation: Operation, place_of: dict[int, int]) -> Node:
        assert operation.role is not None
        places = tuple(
            place_of[slot] if slot in place_of else Constant(float(self._literals[slot]))
            for slot in _operands(operation)
        )
        transposed = operation.role is Role.PRODUCT and bool(self._literals[operation.arguments[3]])
        shape = self._forms[operation.result].shape
        return Node(operation.role, operation.builtin, places, shape, transposed)

    def _sizes_walked(self, operation: Operation) -> list[Shape]:
        role, result = operation.role, self._forms[operation.result].shape or (0, 0)
        if role is Role.CELL:
            return [result]
        first = self._forms[operation.arguments[0]].shape or (0, 0)
        return [first, (first[0], result[1])] if role and role.is_product else [first]

    def _read_by(self, members: _Members) -> set[int]:
        """The results of other operations that these read."""
        read = {slot for each in members for slot in self._makers[each].arguments}
        return (read & self._makers.keys()) - members

    def _waits_for_itself(self, members: _Members) -> bool:
        pending = list({self._members_with[slot] for slot in self._read_by(members)})
        seen = set(pending)
        for earlier in pending:
            read = self._read_by(earlier)
            if not read.isdisjoint(members):
                return True
            more = {self._members_with[slot] for slot in read} - seen
            seen |= more
            pending += more
        return False

    def _in_order(self) -> Iterator[_Members]:
        """As near to the script's order as the dependencies allow, which keeps its peak memory."""
        by_last = {max(members): members for members in set(self._members_with.values())}
        waits = {last: self._read_by(members) for last, members in by_last.items()}
        ready = [last for last, slots in waits.items() if not slots]
        heapify(ready)
        while ready:
            members = by_last[heappop(ready)]
            yield members
            for last in self._steps_that_read(members):
                waits[last] -= members
                if not waits[last]:
                    heappush(ready, last)

    def _steps_that_read(self, slots: Iterable[int]) -> set[int]:
        readers = {reader for slot in slots for reader in self._readers[slot]}.difference(slots)
        return {max(self._members_with[reader]) for reader in readers}

    def _step(self, members: _Members) -> Step:
        slots = sorted(members)
        operations = [self._makers[slot] for slot in slots]
        if not (accepted := self._accepted(members)):
            return Step(operations, [], [], [])
        group, inputs = accepted
        stored = [
            s for s in slots if s in self._outputs or not members.issuperset(self._readers[s])
        ]
        outputs = tuple(len(inputs) + slots.index(slot) for slot in stored)
        return Step(operations, [group._replace(outputs=outputs)], inputs, stored)

    def _batched(self, steps: list[Step]) -> list[Step]:
        """Cell-wise groups that no step waits for, such as an optimiser's updates, go together."""
        most = self._target.most_groups
        kept, last = list[Step](), list[Step]()
        for step in steps:
            is_flat = most > 1 and step.groups and not step.groups[0].by_rows
            is_last = is_flat and not self._steps_that_read([op.result for op in step.operations])
            (last if is_last else kept).append(step)
        for start in range(0, len(last), most):
            kept.append(Step([], [], [], []))
            for step in last[start : start + most]:
                kept[-1].operations.extend(step.operations)
                kept[-1].groups.extend(step.groups)
                kept[-1].inputs.extend(step.inputs)
                kept[-1].outputs.extend(step.outputs)
        return kept
