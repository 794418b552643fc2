"""Running groups: their programs side by side in one kernel, each on its own range of blocks."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from ....gpu.array import DeviceArray
from ....gpu.context import GPUContext
from ....gpu.kernels import THREADS, Kernel
from ....gpu.nvidia.nvrtc import NO_CONTRACTION
from ....gpu.products import matmul
from ....gpu.scalars import number_in, passed
from ....gpu.sparse import DeviceSparse
from ....gpu.sparse_products import lanes_for
from ....lang.fusion.groups import Form, Group
from . import device_code
from .programs import Layout, Leading, Program

Writer: TypeAlias = Callable[[Sequence[Layout]], Program]

_BY_ROWS, _BY_COLUMNS = Layout(), Layout(by_columns=True)
# In a graph, launches that share their tickets cannot overlap.
_TICKET_SETS = itertools.cycle(range(4))
# Few sizes, because each takes the place of a cached plan.
_TICKET_COUNTS = [8**power for power in range(3, 9)]
# The card would wait for the one line of threads that has a very long row of a sparse matrix.
_MOST_CELLS_FOR_A_LANE = 512


class FusedLaunches:
    """Some groups that do not depend on each other. Text is written when operands first come."""

    def __init__(self, gpu: GPUContext, groups: Sequence[Group], writers: Sequence[Writer]) -> None:
        self._gpu, self._writers = gpu, writers
        self._groups, self._forms = groups, [form for group in groups for form in group.inputs]
        self._launches: dict[tuple[Layout, ...], _Launch | None] = {}

    def __call__(self, session: Any, operands: list[Any]) -> Any:
        """The matrices must be on the device."""
        found = [layout for layout in map(_layout, self._forms, operands) if layout is not None]
        if len(found) < len(operands):
            return NotImplemented
        if (layouts := tuple(found)) not in self._launches:
            self._launches[layouts] = self._prepare(iter(layouts))
        launch = self._launches[layouts]
        return NotImplemented if launch is None else launch.run(operands)

    def _prepare(self, layouts: Iterator[Layout]) -> _Launch | None:
        programs = [
            write([next(layouts) for _ in group.inputs])
            for write, group in zip(self._writers, self._groups, strict=True)
        ]
        return _Launch(self._gpu, programs) if all(each.pays for each in programs) else None


def _layout(form: Form, operand: Any) -> Layout | None:
    """None if the operand is not as was planned."""
    if type(operand) is DeviceArray:
        fits = operand.shape == form.shape and not form.sparse
        return (_BY_COLUMNS if operand.transposed else _BY_ROWS) if fits else None
    if type(operand) is not DeviceSparse:
        return None if form.shape else _BY_ROWS
    lanes = lanes_for(operand.nnz / operand.shape[0])
    is_even = operand.pattern.longest_row <= lanes * _MOST_CELLS_FOR_A_LANE
    return Layout(lanes=lanes) if form == (operand.shape, True) and is_even else None


class _Tickets:
    """Counters that are zero between launches. See Note [Sums in one launch]."""

    def __init__(self, gpu: GPUContext, count: int) -> None:
        self.counters = gpu.zeros((count,), np.uint32, "workspace")

    def close(self) -> None:
        self.counters.free()


class _Launch:
    def __init__(self, gpu: GPUContext, programs: Sequence[Program]) -> None:
        self._gpu, self._programs = gpu, programs
        self._ends = list(itertools.accumulate(program.blocks for program in programs))
        self._launcher = gpu.kernel(_kernel(kernel_text(programs, gpu.precision)))
        self._tickets = None
        if any(program.doubles_of_workspace and program.blocks > 1 for program in programs):
            count = next(count for count in _TICKET_COUNTS if count >= 2 * self._ends[-1])
            self._tickets = _Tickets, count, next(_TICKET_SETS)

    def run(self, operands: Sequence[Any]) -> list[Any]:
        gpu, given = self._gpu, iter(operands)
        arguments: list[Any] = [None, *self._ends]
        outputs: list[DeviceArray] = []
        totals: list[int] = []
        if key := self._tickets:
            arguments[0] = gpu.plans.get(key, lambda: _Tickets(gpu, key[1])).counters
        for program in self._programs:
            group = program.group
            inputs = list(itertools.islice(given, len(group.inputs)))
            arguments += _arguments(inputs)
            if program.leading and program.multiplies_ahead:
                arguments.append(_product(gpu, program.leading, inputs))
            for place in group.outputs:
                if group.shape_of(place) is None:
                    totals.append(len(outputs))
                outputs.append(self._output(program, place))
                arguments.append(outputs[-1])
            doubles = program.doubles_of_workspace
            arguments.append(gpu.empty((doubles,), np.float64, "workspace") if doubles else None)
            arguments += program.sizes.values()
        self._launcher(self._ends[-1], THREADS, *arguments)
        results: list[Any] = [*outputs]
        for at in totals:
            results[at] = number_in(gpu, outputs[at])
        return results

    def _output(self, program: Program, place: int) -> DeviceArray:
        shape = program.group.shape_of(place)
        if shape is None:
            return self._gpu.empty((1, 1), np.float64)
        made = self._gpu.zeros(shape) if place in program.zeroed else self._gpu.empty(shape)
        made.transposed = program.stores_by_columns and 1 not in shape
        return made


def _product(gpu: GPUContext, leading: Leading, inputs: Sequence[Any]) -> DeviceArray:
    a, b = inputs[leading.a], inputs[leading.b]
    return matmul(gpu, a.T if leading.turn_a else a, b.T if leading.turn_b else b)


def _arguments(inputs: Sequence[Any]) -> Iterator[Any]:
    for operand in inputs:
        if type(operand) is DeviceArray:
            yield operand
        elif type(operand) is DeviceSparse:
            yield from (operand.pattern.starts, operand.pattern.columns, operand.values)
        else:
            yield from passed(operand)


@lru_cache(maxsize=1024)
def _kernel(text: str) -> Kernel:
    """Equal texts give one object, and so share their machine code."""
    return Kernel("fused", text)


def kernel_text(programs: Sequence[Program], precision: str) -> str:
    functions: dict[str, str] = {}
    parameters = ["unsigned* tickets", *(f"int end{n}" for n in range(len(programs)))]
    calls = []
    for number, program in enumerate(programs):
        own = list(program.parameters())
        declared = "".join(f",\n    {kind} {name}" for kind, name in own)
        text = f"(int block, int blocks, double* shared, unsigned* tickets{declared}) {{\n"
        function = functions.setdefault(f"{text}{program.body}\n}}\n", f"group{number}")
        parameters += [f"{kind} {name}_{number}" for kind, name in own]
        first = f"end{number - 1}" if number else "0"
        arguments = [
            f"block - {first}",
            f"end{number} - {first}",
            "shared",
            f"tickets + 2 * {first}",
        ]
        arguments += [f"{name}_{number}" for _, name in own]
        calls.append(f"if (block < end{number}) {function}({', '.join(arguments)});")
    return "\n".join(
        [
            NO_CONTRACTION,
            device_code.COMMON,
            device_code.NARROWED.get(precision, device_code.NOT_NARROWED),
            *(text for text in device_code.OPTIONAL if any(text in p.helpers for p in programs)),
            *(f"__device__ __forceinline__ void {name}{text}" for text, name in functions.items()),
            f"KERNEL __launch_bounds__(THREADS) fused({', '.join(parameters)}) {{",
            f"  __shared__ double shared[{max(program.doubles_shared for program in programs)}];",
            "  const int block = blockIdx.x;",
            "  " + "\n  else ".join(calls),
            "}",
        ]
    )
