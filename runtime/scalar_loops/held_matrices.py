"""Where machine code holds the matrices of a loop, and how it passes them on.

An input that is only read, or written in place, stays where it is. Any other matrix has a shape
that is known here, and cells of its own on the stack: nothing is a view, so nothing is shared.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from ...lang import ir
from ...lang.types import Kind, Shape
from .eligibility import MOST_CELLS, origins_in, reached
from .formulas import DOUBLE
from .translation import Translation, Untranslatable

_MOST_CELLS_ON_STACK = 2**14
# With more than this to a call on average, NumPy's vectors outweigh the cost of calling it.
_MOST_WORK_OF_CALL = 2**10


class Cells(NamedTuple):
    """A size above `MOST_CELLS` stands for any such size."""

    array: str
    shape: Shape
    strides: tuple[str, str]

    def at(self, *place: str) -> str:
        """A row or a column stretches."""
        steps = zip(place, self.strides, self.shape, strict=True)
        return f"{self.array}[{' + '.join(f'({at}) * {by}' for at, by, n in steps if n > 1) or 0}]"

    def turned(self, whether: object = True) -> Cells:
        return Cells(self.array, self.shape[::-1], self.strides[::-1]) if whether else self


class HeldMatrices(Translation):
    """`shapes` has those of the inputs that are matrices, by their places. They hold doubles."""

    def __init__(
        self, loop: ir.Loop, inputs: Sequence[ir.Value], shapes: Mapping[int, Shape]
    ) -> None:
        self._shapes, self._origins = shapes, origins_in(ir.walk(ir.Block([loop])))
        self._own: dict[ir.Value, Cells] = {}
        self._on_stack, self._work, self._repeats = 0, 0, 1
        super().__init__(loop, inputs)
        calls = sum(isinstance(statement, ir.Apply) for statement, _ in reached(loop))
        if self._work > calls * _MOST_WORK_OF_CALL:
            raise Untranslatable

    # Cells

    def _cells(self, value: ir.Value) -> Cells:
        if value in self._own:
            return self._own[value]
        at = self._matrix(value)
        return Cells(f"m{at}", self._shapes[at], (f"down{at}", f"across{at}"))

    def _new(self, shape: Shape) -> Cells:
        array, count = f"own{self._on_stack}", count_of(shape)
        self._on_stack += count
        if self._on_stack > _MOST_CELLS_ON_STACK:
            raise Untranslatable
        self._declarations.append(f"{array} = scratch({count}, 0.0)")
        return Cells(array, shape, (str(shape[1]), "1"))

    @contextmanager
    def _over(self, counters: str, sizes: Sequence[int]) -> Iterator[None]:
        outer = self._repeats
        self._repeats *= count_of(sizes)
        self._work += self._repeats
        with ExitStack() as loops:
            for counter, size in zip(counters, sizes, strict=True):
                if size > 1:
                    loops.enter_context(self._suite(f"for {counter} in range({size}):"))
            yield
        self._repeats = outer

    def _filled(self, cells: Cells, cell: str) -> Cells:
        """`cell` is the text of the one in row `i` and column `j`."""
        with self._over("ij", cells.shape):
            self._emit(f"{cells.at('i', 'j')} = {cell}")
        return cells

    def _copy(self, cells: Cells) -> Cells:
        return self._filled(self._new(cells.shape), cells.at("i", "j"))

    def _cell(self, value: ir.Value) -> str:
        if value.type.kind == Kind.MATRIX:
            return self._cells(value).at("i", "j")
        return self._converted(value, DOUBLE)

    def _only_cell(self, value: ir.Value) -> str:
        if self._cells(value).shape != (1, 1):
            raise Untranslatable
        return self._cell(value)

    # Passing matrices on

    def _pass_matrices(self, phis: list[ir.Phi], side: int) -> None:
        replaced = [phi for phi in phis if not self._stays_in_place(phi.value)]
        super()._pass_matrices([phi for phi in phis if phi not in replaced], side)
        moves = []
        for phi in replaced:
            source = self._cells(phi.inputs[side])
            target = self._own[phi.value] = self._own.get(phi.value) or self._new(source.shape)
            if source.shape != target.shape:
                raise Untranslatable
            if source != target:
                moves.append((target, source))
        targets = [target for target, _ in moves]
        for target, source in [(to, self._copy(of) if of in targets else of) for to, of in moves]:
            self._filled(target, source.at("i", "j"))

    def _stays_in_place(self, value: ir.Value) -> bool:
        """Whether it is the same input on every path."""
        found = [value]
        for each in found:
            found += [origin for origin in self._origins.get(each, ()) if origin not in found]
        first, *others = (each for each in found if each not in self._origins)
        return not others and first in self.matrices

    def _hand_back(self, value: ir.Value, place: int) -> None:
        if (cells := self._own.get(value)) is None:
            super()._hand_back(value, place)
            return
        self.replaced[place] = cells.shape
        self._parameters.append(f"out{place}: Array")
        self._filled(cells._replace(array=f"out{place}"), cells.at("i", "j"))

    def _give(self, value: ir.Value, place: int) -> None:
        if value in self._own:
            self.stand_ins[value] = self._own[value].shape
            self._emit(f"doubles[{place}] = {self._own[value].array}[0]")
        super()._give(value, place)


def count_of(sizes: Sequence[int]) -> int:
    if min(sizes) < 1 or math.prod(sizes) > MOST_CELLS:
        raise Untranslatable
    return math.prod(sizes)
