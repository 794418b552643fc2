"""Groups whose cells may go in any order, perhaps starting from those of a product.

The matrix is cut into strips of `lanes` columns, and each strip is dealt out to `chunks` blocks.
A thread keeps its column and walks down, so nothing is divided in the loop and a column's
aggregate grows in a register. Where nothing is stretched, the matrix is taken as one column.
"""

from __future__ import annotations

from collections.abc import Sequence

from ....gpu.context import GPUContext
from ....gpu.kernels import THREADS
from ....gpu.sizes import WARP, pieces
from ....lang.fusion.groups import Group, Role
from . import tiles
from .programs import Layout, Leading, Program

# What a thread asks for before it waits, so that the memory is kept busy.
_BYTES_IN_FLIGHT = 64
_MOST_ROWS_AT_ONCE = 8
_MOST_NODES_UNROLLED = 64
# Walking this many rows takes a thread no longer than joining the results of several blocks.
_ROWS_WORTH_A_JOIN = 16
# Where a matrix is stored by columns, this many cells of one fill a sector of the cache.
_FEWEST_LINES = 8


class CellProgram(Program):
    def __init__(
        self, gpu: GPUContext, group: Group, layouts: Sequence[Layout], leading: Leading | None
    ) -> None:
        super().__init__(gpu, group, layouts, leading)
        self._columns = self.with_role(Role.COLUMN_AGGREGATE)
        self._totals = self.with_role(Role.TOTAL)
        self._steps = {
            place: node
            for place, node in self.nodes.items()
            if leading is None or place != leading.place
        }
        read = {place for node in self._steps.values() for place in self.matrices_read(node)}
        self._loaded = sorted(read - self.nodes.keys())
        rows, cols = self.shape(leading.place) if leading else (group.rows, group.cols)
        whole = [x for x in self._loaded if self.shape(x) == (rows, cols)]
        self._orders = {layouts[x].by_columns for x in whole} | ({False} if leading else set())
        self.stores_by_columns = self._orders == {True}
        stretches = any(self.shape(x) not in ((1, 1), (rows, cols)) for x in self._loaded)
        self._is_flat = len(self._orders) == 1 and not (stretches or leading or self._columns)
        if self._is_flat:
            rows, cols = rows * cols, 1
        self.size("rows", rows)
        self.size("cols", cols)
        self.tile = tiles.best_tile(gpu, *leading.sizes) if leading else None
        self._write(self._cut_into_tiles(self.tile) if self.tile else self._cut(rows, cols))

    def _cut_into_tiles(self, tile: tiles.Tile) -> int:
        """Set the sizes of the walk, and give how many rows a thread takes at once."""
        self.add(f"constexpr int lanes = {tile.cols};")
        self.size("strips", pieces(self.sizes["cols"], tile.cols))
        self.size("chunks", pieces(self.sizes["rows"], tile.rows))
        self.blocks = self.sizes["strips"] * self.sizes["chunks"]
        return min(pieces(tile.rows * tile.cols, THREADS), _MOST_ROWS_AT_ONCE // 2)

    def _cut(self, rows: int, cols: int) -> int:
        """The same without a tile."""
        lanes = self._strip_width(rows, cols)
        strips = pieces(cols, lanes)
        passes = pieces(rows, THREADS // lanes)
        joins = bool(self._columns or self._totals)
        fills_card = passes * strips >= self.most_blocks()
        loads = max(1, len(self._loaded) + bool(self.leading))
        at_once = _BYTES_IN_FLIGHT // (loads * self.gpu.dtype.itemsize)
        at_once = max(1, min(at_once, _MOST_ROWS_AT_ONCE, _MOST_NODES_UNROLLED // len(self.nodes)))
        at_once = at_once if joins or fills_card else 1
        chunks = min(pieces(passes, at_once), max(1, self.most_blocks() // strips))
        if joins and passes <= _ROWS_WORTH_A_JOIN:
            chunks = 1
        self.add(f"const int lanes = {1 if self._is_flat else self.size('strip_width', lanes)};")
        self.size("strips", strips)
        self.size("chunks", chunks)
        self.blocks = min(strips * chunks, self.most_blocks())
        return at_once

    def _strip_width(self, rows: int, cols: int) -> int:
        """Such that neighbouring threads read neighbouring cells."""
        if self.stores_by_columns and not self._is_flat:
            lines = 1 << (rows // _MOST_ROWS_AT_ONCE).bit_length()
            return THREADS // min(max(lines, _FEWEST_LINES), THREADS)
        # Narrow strips leave few partial results for each column, and suit mixed layouts.
        is_narrow = self._columns or len(self._orders) > 1
        strips = pieces(cols, WARP if is_narrow else THREADS)
        return cols if strips == 1 else pieces(cols, WARP * strips) * WARP

    def _write(self, at_once: int) -> None:
        self.add("const int lines = THREADS / lanes;")
        # Joining the lines of a column needs them `lanes` apart.
        if self.stores_by_columns and not self._columns:
            self.add("const int lane = threadIdx.x / lines, line = threadIdx.x % lines;")
        else:
            self.add("const int lane = threadIdx.x % lanes, line = threadIdx.x / lanes;")
        if self.leading:
            self.declare_factors(self.leading)
        self.start_sums(self._totals)
        with self.braces("for (int piece = block; piece < strips * chunks; piece += blocks)"):
            self.add("const int strip = piece % int(strips), chunk = piece / int(strips);")
            col = "0" if self._is_flat else "index_t(strip) * lanes + lane"
            self.add(f"const index_t col = {col};")
            self.start_sums(self._columns)
            if tile := self.tile:
                self.add(f"const index_t top = chunk * {tile.rows}, step = lines;")
                self.add(f"const index_t end = min(rows, top + {tile.rows});")
                corner = "top, strip * lanes, rows, cols"
                self.add(f"{tile.text}::multiply(shared + THREADS, factors, {corner});")
            else:
                self.add("const index_t top = chunk * lines, step = chunks * lines, end = rows;")
            with self.braces(
                "if (col < cols && line < lines)",
                f"for (index_t first = top + line; first < end; first += {at_once} * step)",
            ):
                self._rows(at_once)
            if self._columns:
                self._finish_columns()
        if self._totals:
            self.finish_totals(self._totals)

    def _rows(self, at_once: int) -> None:
        """All loads come before the first store, so that they wait together."""
        sources = {place: self._source(place) for place in self._loaded}
        if self.leading and self.tile:
            cell = f"{self.tile.text}::cell(shared + THREADS, row - top, lane)"
            sources[self.leading.place] = cell
        elif self.leading:
            sources[self.leading.place] = "product[row * cols + col]"
        held = [*sources, *self.with_role(Role.CELL)]
        self.add(f"T {', '.join(f'v{place}[{at_once}]' for place in held)};")
        each_row = "#pragma unroll", f"for (int k = 0; k < {at_once}; k++)"
        with self.braces(*each_row):
            self.add("const index_t row = min(first + k * step, end - 1);")
            self.add(*(f"v{place}[k] = {source};" for place, source in sources.items()))
        with self.braces(*each_row):
            self.add("const index_t row = first + k * step;", "if (row >= end) break;")
            if self.leading:
                cell = f"v{self.leading.place}[k]"
                self.add(f"{cell} = factors.past_zeros({cell}, row, col);")
            for place, node in self._steps.items():
                operands = [self.operand(each, "k") for each in node.operands]
                if node.role is Role.CELL:
                    self.apply(node, f"v{place}[k]", operands)
                else:
                    self.add(f"sum{place} = {self.fold(place).join}(sum{place}, {operands[0]});")
            at = "col * rows + row" if self.stores_by_columns else "row * cols + col"
            at = "row" if self._is_flat else at
            self.add(*(f"out{x}[{at}] = v{x}[k];" for x in self.group.outputs if x in held))

    def _source(self, place: int) -> str:
        if self._is_flat and self.shape(place) != (1, 1):
            return f"in{place}[row]"
        return self.stored_cell(place, "row", "col", "rows", "cols")

    def _finish_columns(self) -> None:
        places, count = self._columns, len(self._columns)
        parts = self.sizes["strips"] * self.sizes["chunks"]
        lanes = self.tile.cols if self.tile else self.sizes["strip_width"]
        self.workspace("of_columns", parts * count * lanes)
        self.add(f"const index_t length = {count} * lanes;")
        self.add("double* const partials = of_columns + strip * chunks * length;")
        for slot, place in enumerate(places):
            self.leave_sum(place, "lanes", f"partials[chunk * length + {slot} * lanes + lane]")
        ends = [f"{slot + 1} * lanes" for slot in range(count)]
        arguments = "partials, length, chunk, chunks, tickets + strip * chunks"
        with self.braces(f"if ({self.combined(places, ends, arguments)} && !line && col < cols)"):
            for slot, place in enumerate(places):
                result = self.finished(place, f"partials[{slot} * lanes + lane]")
                self.add(f"out{place}[col] = {result};")
