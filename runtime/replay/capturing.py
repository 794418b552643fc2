"""Makes the graph of a trace's steps for one set of addresses."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any, NamedTuple

from ...gpu.array import DeviceArray
from ...gpu.context import GPUContext
from ...gpu.errors import NotCapturable
from ...gpu.graphs import CapturedGraph, GraphMemory
from ...gpu.scalars import DeviceScalar
from ...instructions.gpu.calling import Deferred
from ..session import RunSession
from .traces import Slot, Step, StepSession, Trace, clone, lent

# A trace that may be abandoned copies a carried matrix before it assigns to a part of it.
_MOST_BYTES_COPIED = 2**22


class Ends(NamedTuple):
    """Where a graph reads and writes."""

    #: By slot: arrays, sparse matrices and numbers on the device.
    given: Mapping[int, Any]
    #: By leaf: where it is carried in, and what gives the place for it to be carried out.
    carried: Mapping[int, DeviceArray]
    other_home: Callable[[int], DeviceArray]


def capture(
    gpu: GPUContext, memory: GraphMemory, session: RunSession, trace: Trace, ends: Ends
) -> tuple[CapturedGraph, int]:
    """The graph, and as bits the leaves that it moves to their other homes."""
    if trace.moves is None:
        trace.moves = memory.survey(lambda: _Pass(gpu, session, trace, ends).moves())
    homes = {leaf: ends.other_home(leaf) for leaf in trace.moves}
    placed = {n: homes[leaf].address for leaf, n in trace.moves.items() if n is not None}
    arrays = [getattr(each, "cell", each) for each in ends.given.values()]
    inputs = [each.address for each in arrays if type(each) is DeviceArray]
    graph = memory.capture(lambda: _Pass(gpu, session, trace, ends).move(homes), placed, inputs)
    return graph, sum(1 << leaf for leaf in homes)


class _Pass:
    """Goes through the steps once, under capture."""

    def __init__(self, gpu: GPUContext, session: RunSession, trace: Trace, ends: Ends) -> None:
        self._gpu, self._trace, self._ends = gpu, trace, ends
        self._values: dict[int, Any] = {
            slot: lent(gpu, each) if type(each) is DeviceArray else each
            for slot, each in ends.given.items()
        }
        last_read = {
            each.number: place
            for place, step in enumerate(trace.steps)
            for each in (*step.results, *step.operands)
            if type(each) is Slot
        }
        dying: list[list[int]] = [[] for _ in trace.steps]
        for slot in last_read.keys() - trace.outputs.values():
            dying[last_read[slot]].append(slot)
        with closing(StepSession(session)) as steps_session:
            for step, slots in zip(trace.steps, dying, strict=True):
                try:
                    self._run(steps_session, step, slots)
                except NotCapturable as refusal:
                    raise NotCapturable(f"{step.title}: {refusal.message}") from None

    def moves(self) -> dict[int, int | None]:
        """See `Trace.moves`. An allocation can be in one home only, and must fill that."""
        lender, moves = self._gpu.memory.lender, dict[int, int | None]()
        assert lender is not None
        for leaf, array in self._outputs().items():
            before, number = self._ends.carried.get(leaf), lender.numbers.get(array.block.serial)
            if before is None or not _is_same(array, before):
                is_whole = array.nbytes == array.block.length and number not in moves.values()
                moves[leaf] = number if is_whole else None
        return moves

    def move(self, homes: Mapping[int, DeviceArray]) -> None:
        """Copy the outputs that were not made in their next homes."""
        moves = self._trace.moves or {}
        for leaf, array in self._outputs().items():
            if leaf in moves and moves[leaf] is None:
                clone(self._gpu, array, homes[leaf])
            elif array.address != (homes.get(leaf) or self._ends.carried[leaf]).address:
                raise NotCapturable("its kernels allocate differently from time to time")

    def _outputs(self) -> dict[int, DeviceArray]:
        outputs = {}
        for leaf, slot in self._trace.outputs.items():
            value, expected = self._values[slot], self._trace.layout.leaves[leaf]
            if type(value) is DeviceScalar:
                outputs[leaf] = value.cell
            elif type(value) is DeviceArray and value.transposed == expected.transposed:
                outputs[leaf] = value
            else:
                raise NotCapturable("its results come in another form from time to time")
        self._values.clear()
        return outputs

    def _run(self, session: StepSession, step: Step, dying: list[int]) -> None:
        values = self._values
        operands = [values[each.number] if type(each) is Slot else each for each in step.operands]
        for slot in dying:
            values.pop(slot, None)
        if step.overwrites and not self._may_overwrite(operands):
            operands[0] = clone(self._gpu, operands[0])
        made = step.work(session, operands)
        if made is NotImplemented:
            raise NotCapturable("it runs on the CPU")
        for expected, result in zip(step.results, made, strict=True):
            if type(expected) is not Slot:
                if result != expected:
                    raise NotCapturable("its result changes")
            elif expected.number not in dying:
                values[expected.number] = result

    def _may_overwrite(self, operands: list[Any]) -> bool:
        target = operands[0]
        for other in (*operands[1:], *self._values.values()):
            arrays = other.reads if type(other) is Deferred else [getattr(other, "cell", other)]
            if any(getattr(array, "block", None) is target.block for array in arrays):
                return False
        if target.block.kind != "foreign":
            return True
        if not any(_is_same(target, home) for home in self._ends.carried.values()):
            return False
        if self._trace.waits and target.nbytes > _MOST_BYTES_COPIED:
            raise NotCapturable("it assigns to a large matrix in a round that waits for the GPU")
        return not self._trace.waits


def _is_same(a: DeviceArray, b: DeviceArray) -> bool:
    return (a.address, a.shape, a.transposed) == (b.address, b.shape, b.transposed)
