"""A large product that is only wanted for aggregates, as the distances of k-means are.

Where the inner dimension is short, storing the product and reading it back takes as long as
multiplying. Here a block sweeps its rows from left to right, a panel at a time, and each thread
folds the cells that the tensor cores leave in its registers. The product is never stored.
"""

from __future__ import annotations

from collections.abc import Sequence

from ....gpu.context import GPUContext
from ....gpu.kernels import THREADS
from ....lang.fusion.groups import Group, Role
from . import device_code, tiles
from .programs import PLACES_OF_EXTREMES, Layout, Leading, Program

_PANEL_WIDTH = 64
# With a longer inner dimension cuBLAS's lead in multiplying outweighs the passes that are saved.
_LONGEST_INNER = {"double": 128, "single": 64}
# For each processor, or too many would wait for the last.
_FEWEST_PANELS_DOWN = 3
# A thread's rows of a panel, and the doubles of both stages in shared memory.
_ROWS_PER_THREAD = 4
_DOUBLES_STAGED = 2 * 2 * (4 * (THREADS + _PANEL_WIDTH) + 8)


def can_sweep(gpu: GPUContext, group: Group, leading: Leading) -> bool:
    rows, inner, cols = leading.sizes
    first = len(group.inputs)
    read = {each for node in group.nodes for each in node.operands}
    aggregates = {
        place
        for place, node in enumerate(group.nodes, first)
        if node.role in (Role.ROW_AGGREGATE, Role.TOTAL)
        and group.shape_of(node.operands[0]) == (rows, cols)
    }
    others = [node for place, node in enumerate(group.nodes, first) if place not in aggregates]
    return (
        tiles.has_fast_doubles(gpu)
        and rows >= _FEWEST_PANELS_DOWN * THREADS * gpu.driver.processors
        and inner <= _LONGEST_INNER.get(gpu.precision, 0)
        and 2 * cols >= _PANEL_WIDTH
        and aggregates == set(group.outputs)
        and aggregates.isdisjoint(read)
        and all(node.shape == (rows, cols) for node in others)
    )


class SweepProgram(Program):
    multiplies_ahead = False
    doubles_shared = THREADS + _DOUBLES_STAGED

    def __init__(
        self, gpu: GPUContext, group: Group, layouts: Sequence[Layout], leading: Leading
    ) -> None:
        super().__init__(gpu, group, layouts, leading)
        self.helpers |= {device_code.MULTIPLY, device_code.SWEEP, device_code.ACROSS_LANES}
        self.blocks = gpu.driver.processors
        of_rows, totals = self.with_role(Role.ROW_AGGREGATE), self.with_role(Role.TOTAL)
        self.size("rows", leading.sizes[0])
        self.size("cols", leading.sizes[2])
        self.declare_factors(leading)
        along = ", ".join(str(self.sizes[name] == 1).lower() for name in ("a_across", "b_down"))
        self.add(f"Sweep<{along}> sweep(factors, rows, cols, block, blocks, shared + THREADS);")
        self.start_sums(totals)
        each_row = "#pragma unroll", f"for (int i = 0; i < {_ROWS_PER_THREAD}; i++)"
        with self.braces(
            "for (index_t top = block * THREADS; top < rows; top += blocks * THREADS)"
        ):
            for place in of_rows:
                self._start_row(place)
            with self.braces(f"for (int left = 0; left < cols; left += {_PANEL_WIDTH})"):
                self.add("sweep.multiply(top, left);")
                each_col = "#pragma unroll", f"for (int j = 0; j < {_PANEL_WIDTH // 4}; j++)"
                with self.braces(*each_col), self.braces(*each_row):
                    self._fold_cell(leading)
            with self.braces(*each_row):
                self.add("const index_t row = top + sweep.row(i);")
                for place in of_rows:
                    self._finish_row(place)
        if totals:
            self.finish_totals(totals)

    def _finds_place(self, place: int) -> bool:
        return self.nodes[place].builtin.name in PLACES_OF_EXTREMES

    def _start_row(self, place: int) -> None:
        def each(value: str) -> str:
            return ", ".join([value] * _ROWS_PER_THREAD)

        if self._finds_place(place):
            self.add(f"T best{place}[] = {{{each('-INFINITY')}}};")
            self.add(f"int place{place}[] = {{{each('1')}}};")
        else:
            self.add(f"double sum{place}[] = {{{each(self.fold(place).neutral)}}};")

    def _fold_cell(self, leading: Leading) -> None:
        """Cells beyond the edges repeat the last row or column, so that nothing branches."""
        self.add("const bool live = top + sweep.row(i) < rows && left + sweep.col(j) < cols;")
        self.add("const index_t row = min(top + sweep.row(i), rows - 1);")
        self.add("const int col = min(left + sweep.col(j), int(cols) - 1);")
        steps = {place: node for place, node in self.nodes.items() if place != leading.place}
        read = {place for node in steps.values() for place in self.matrices_read(node)}
        for place in sorted(read - self.nodes.keys()):
            cell = self.stored_cell(place, "row", "col", "rows", "cols")
            self.add(f"const T v{place}[] = {{{cell}}};")
        self.add(f"const T v{leading.place}[] = {{T(sweep.cell(i, j))}};")
        for place, node in steps.items():
            operands = [self.operand(each, "0") for each in node.operands]
            if node.role is Role.CELL:
                self.add(f"T v{place}[1];")
                self.apply(node, f"v{place}[0]", operands)
            elif self._finds_place(place):
                cell = PLACES_OF_EXTREMES[node.builtin.name] + operands[0]
                found = f"best{place}[i] = {cell}, place{place}[i] = col + 1"
                self.add(f"if (live && {cell} >= best{place}[i]) {found};")
            else:
                total = f"sum{place}" if node.role is Role.TOTAL else f"sum{place}[i]"
                self.add(f"if (live) {total} = {self.fold(place).join}({total}, {operands[0]});")

    def _finish_row(self, place: int) -> None:
        """Four neighbouring threads have shared the row."""

        def across(value: str, join: str) -> str:
            return f"across_lanes<4>({value}, {join}, shared)"

        if self._finds_place(place):
            has_best = f"best{place}[i] == {across(f'best{place}[i]', 'Greatest()')}"
            result = across(f"{has_best} ? place{place}[i] : 1", "Greatest()")
        else:
            join, _, is_mean = self.fold(place)
            result = across(f"sum{place}[i]", join) + " / cols" * is_mean
        self.add(f"const T result{place} = {result};")
        self.add(f"if (row < rows && threadIdx.x % 4 == 0) out{place}[row] = result{place};")
