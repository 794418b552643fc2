"""A region's steps in executable form."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...lang import ir
from ...lang.errors import Fault
from ...lang.fusion.operations import Operation, Operations
from ...lang.fusion.planner import Step
from ...lang.fusion.targets import FusedKernel
from ..calls import FailedAt
from ..host_kernels import Instruction


class _Call(NamedTuple):
    instruction: Instruction
    arguments: tuple[int, ...]
    result: int
    dying: list[int]
    origin: ir.Apply


class _Stage(NamedTuple):
    kernel: FusedKernel | None
    inputs: list[int]
    outputs: list[int]
    dying: list[int]
    #: What runs if there is no kernel, or if it declines.
    calls: list[_Call]


class Plan:
    def __init__(
        self,
        operations: Operations,
        steps: Sequence[tuple[Step, FusedKernel | None]],
        instruction: Callable[[Operation], Instruction],
    ) -> None:
        self._outputs = operations.outputs
        slots = range(operations.input_count, len(operations.forms))
        self._other_slots = list(map(operations.literals.get, slots))
        self._stages: list[_Stage] = []
        read_later = {*operations.outputs, *operations.literals}
        for step, kernel in reversed(steps):
            dying = [slot for slot in step.inputs if slot not in read_later]
            calls = []
            for each in reversed(step.operations):
                last_read = [slot for slot in each.arguments if slot not in read_later]
                read_later.update(each.arguments)
                calls.append(
                    _Call(instruction(each), each.arguments, each.result, last_read, each.origin)
                )
            self._stages.append(_Stage(kernel, step.inputs, step.outputs, dying, calls[::-1]))
        self._stages.reverse()

    def run(self, session: Any, values: list[Any]) -> list[Any]:
        """The region's outputs. It takes over the list of inputs, to let each go when it can."""
        values += self._other_slots
        value_at = values.__getitem__
        try:
            for kernel, inputs, outputs, dying, calls in self._stages:
                call = calls[-1]
                if kernel is not None:
                    operands = list(map(value_at, inputs))
                    for slot in dying:
                        values[slot] = None
                    made = kernel(session, operands)
                    fused = made is not NotImplemented
                    _store(values, outputs if fused else inputs, made if fused else operands)
                    del made, operands
                    if fused:
                        continue
                for call in calls:
                    values[call.result] = call.instruction(session, *map(value_at, call.arguments))
                    for slot in call.dying:
                        values[slot] = None
        except (Fault, MemoryError) as error:
            raise FailedAt(call.origin) from error
        results = list(map(value_at, self._outputs))
        values.clear()
        return results


def _store(values: list[Any], slots: list[int], given: Sequence[Any]) -> None:
    for slot, value in zip(slots, given, strict=True):
        values[slot] = value
