"""Groups that go row by row: row aggregates, narrow products, and `t(X) %*% f(X %*% v)`.

A line of `lanes` threads takes a row, and a block has several lines. A value is kept in one of
three ways, by its width:

- *narrow*: every lane has all its cells, so it meets a value of any width without an exchange;
- *held*: its cells are dealt out to the lanes' registers, and memory is read once;
- *streamed*: too wide for that, it is computed afresh for each reader, from the cache.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from ....gpu.context import GPUContext
from ....gpu.kernels import THREADS
from ....gpu.sizes import pieces
from ....lang.fusion.groups import Constant, Group, Node, Role
from . import device_code, tiles
from .programs import FEW_CELLS, PLACES_OF_EXTREMES, Layout, Leading, Program

NARROW = 4
#: A warp takes several rows of up to this width at once.
SHORT_ROW = 32
#: The most cells of one value that a lane holds; the most sums of columns that it keeps.
MOST_HELD, MOST_SUMS = 16, 32
_USUALLY_HELD = 8
_THREADS_PER_PROCESSOR = 1024
# A block's partial results are as large as a row, and are written once and read once.
_ROWS_WORTH_A_JOIN = 128


def cells_per_lane(width: int, lanes: int) -> int:
    return width if width <= NARROW else pieces(width, lanes)


def sums_per_lane(group: Group, lanes: int) -> int:
    """The registers that a lane needs for the group's results that span all rows."""
    total = 0
    for node in group.nodes:
        if node.role in (Role.COLUMN_AGGREGATE, Role.CROSS_PRODUCT) and not is_sparse(group, node):
            rows, cols = node.shape or (1, 1)
            total += cells_per_lane(rows, lanes) * cells_per_lane(cols, lanes)
    return total


def is_sparse(group: Group, node: Node) -> bool:
    """Whether it is a product whose first factor is sparse."""
    first = node.operands[0]
    return isinstance(first, int) and first < len(group.inputs) and group.inputs[first].sparse


class RowProgram(Program):
    def __init__(
        self, gpu: GPUContext, group: Group, layouts: Sequence[Layout], leading: Leading | None
    ) -> None:
        super().__init__(gpu, group, layouts, leading)
        self._loaded = sorted(
            {x for place in self.nodes for x in self._rows_read(place) if x not in self.nodes}
        )
        self._spanning = [
            place
            for place, node in self.nodes.items()
            if node.role.spans_rows and not is_sparse(group, node)
        ]
        made = [place for place, node in self.nodes.items() if not node.role.spans_rows]
        widest = max(self._width(place) for place in (*self._loaded, *made))
        self.tile = tiles.best_tile(gpu, *leading.sizes, whole_rows=True) if leading else None
        self._lanes = THREADS // self.tile.rows if self.tile else self._best_lanes(widest)
        self._most_held = MOST_SUMS if sums_per_lane(group, self._lanes) else MOST_HELD
        passes = pieces(group.rows, THREADS // self._lanes)
        self.blocks = min(passes, self.most_blocks())
        if self._spanning and not self.tile:
            waves = max(1, group.rows // (_ROWS_WORTH_A_JOIN * gpu.driver.processors))
            self.blocks = min(self.blocks, waves * gpu.driver.processors)
        strides = any(layouts[x].by_columns and self._width(x) > SHORT_ROW for x in self._loaded)
        self.pays = not strides or group.rows * widest <= FEW_CELLS
        self._width_names: dict[int, str] = {}
        self._write()

    def _best_lanes(self, widest: int) -> int:
        """Few lanes need few exchanges. More keep registers few, and a card with few rows busy."""
        lanes = max([1, *(layout.lanes for layout in self.layouts)])
        threads = self.gpu.driver.processors * _THREADS_PER_PROCESSOR
        while lanes < THREADS and (
            cells_per_lane(widest, lanes) > _USUALLY_HELD
            or sums_per_lane(self.group, lanes) > MOST_SUMS
            or (max(lanes, NARROW) < widest and self.group.rows * lanes < threads)
        ):
            lanes *= 2
        return lanes

    def _rows_read(self, place: int) -> list[int]:
        """The dense matrices of which a node reads the present row."""
        node = self.nodes[place]
        if self.leading and place == self.leading.place:
            return []
        read = self.matrices_read(node)[: 1 if node.role is Role.PRODUCT else None]
        return read[is_sparse(self.group, node) :]

    def _width(self, operand: int | Constant) -> int:
        return self.shape(operand)[1]

    def _named(self, width: int) -> str:
        if width <= NARROW:
            return str(width)
        name = self._width_names.setdefault(width, f"width{len(self._width_names)}")
        return self.size(name, width)

    def _is_streamed(self, width: int) -> bool:
        return cells_per_lane(width, self._lanes) > self._most_held

    def _cell(self, operand: int | Constant, index: str = "k") -> str:
        return self.operand(operand, index if self._width(operand) > 1 else "0")

    @contextmanager
    def _each(self, width: int, reading: Iterable[int] = ()) -> Iterator[None]:
        """A loop over the lane's cells of a row: number `k` of them is in the column `col`."""
        lanes, count, name = self._lanes, cells_per_lane(width, self._lanes), self._named(width)
        if self._is_streamed(width):
            head = f"for (index_t col = lane; col < {name}; col += {lanes})"
            with self.braces("#pragma unroll 4", head):
                self.add("constexpr int k = 0;")
                for place in self._streamed_behind(reading):
                    self.add(f"T v{place}[1];")
                    self._define(place)
                yield
            return
        with self.braces("#pragma unroll", f"for (int k = 0; k < {count}; k++)"):
            if width <= NARROW:
                self.add("const int col = k;")
            else:
                self.add(f"const int col = lane + k * {lanes};")
                self.add(f"if (k == {count - 1} && col >= {name}) break;")
            yield

    def _streamed_behind(self, places: Iterable[int]) -> list[int]:
        found, pending = set[int](), list(places)
        for place in pending:
            if place not in found and self._is_streamed(self._width(place)):
                found.add(place)
                pending += self._rows_read(place) if place in self.nodes else []
        return sorted(found)

    def _write(self) -> None:
        lines = THREADS // self._lanes
        self.size("rows", self.group.rows)
        self.add(f"const int lane = threadIdx.x % {self._lanes};")
        self.add(f"const int line = threadIdx.x / {self._lanes};")
        if self.leading:
            self.declare_factors(self.leading)
        for place in self._spanning:
            count = self._sums(place)
            kind = "T" if self.nodes[place].role is Role.CROSS_PRODUCT else "double"
            self.add(f"{kind} sum{place}[{count}];")
            with self.braces("#pragma unroll", f"for (int k = 0; k < {count}; k++)"):
                self.add(f"sum{place}[k] = {self.fold(place).neutral};")
        head = f"for (index_t top = block * {lines}; top < rows; top += blocks * {lines})"
        with self.braces(head):
            # Lines past the last row repeat it, so that all threads reach each barrier.
            self.add("const bool live = top + line < rows;")
            self.add("const index_t row = live ? top + line : rows - 1;")
            if self.leading and self.tile:
                corner = f"top, 0, rows, {self._named(self.leading.sizes[2])}"
                self.add(f"{self.tile.text}::multiply(shared + THREADS, factors, {corner});")
            for place in (*self._loaded, *self.nodes):
                self._compute(place)
            for place in self.group.outputs:
                if not self.nodes[place].role.spans_rows:
                    self._store(place)
        if self._spanning:
            self._finish()

    def _compute(self, place: int) -> None:
        node, width = self.nodes.get(place), self._width(place)
        if node and node.role.spans_rows:
            with self.braces("if (live)"):
                self._add_row(place, node)
        elif not self._is_streamed(width):
            self.add(f"T v{place}[{cells_per_lane(width, self._lanes)}];")
            if node and node.role is Role.ROW_AGGREGATE:
                with self.braces(""):
                    self._aggregate(place, node)
            elif node and self._is_dot_product(node):
                with self.braces(""):
                    self._dot_products(place, node)
            else:
                with self._each(width):
                    self._define(place)

    def _is_dot_product(self, node: Node) -> bool:
        is_narrow = node.shape is not None and node.shape[1] <= NARROW
        return node.role is Role.PRODUCT and is_narrow

    def _define(self, place: int) -> None:
        """One cell of a value that needs no exchange between lanes."""
        node, target = self.nodes.get(place), f"v{place}[k]"
        width = self._named(self._width(place))
        if node is None:
            self.add(f"{target} = {self.stored_cell(place, 'row', 'col', 'rows', width)};")
        elif node.role is Role.CELL:
            self.apply(node, target, [self._cell(each) for each in node.operands])
        elif self.leading and place == self.leading.place:
            cell = f"product[row * {width} + col]"
            if self.tile:
                cell = f"{self.tile.text}::cell(shared + THREADS, line, col)"
            self.add(f"{target} = factors.past_zeros({cell}, row, col);")
        else:
            self.add(f"{target} = 0;")
            for inner in range(self._width(node.operands[0])):
                left = self._cell(node.operands[0], str(inner))
                self._add_product(node, target, left, self._factor(node, str(inner), "col"))

    def _factor(self, node: Node, inner: str, col: str) -> str:
        """A cell of a product's second factor."""
        place = self.matrices_read(node)[1]
        rows, cols = map(self._named, self.shape(place))
        down, across = (col, inner) if node.transposed else (inner, col)
        return self.stored_cell(place, down, across, rows, cols)

    def _add_product(self, node: Node, total: str, left: str, right: str) -> None:
        # As in the unfused call, a sparse factor or a vector keeps a product off the tensor cores.
        if 1 not in (node.shape or ()) and not is_sparse(self.group, node):
            left, right = f"narrowed({left})", f"narrowed({right})"
        self.add(f"{total} = add_product({total}, {left}, {right});")

    def _across(self, width: int, value: str, join: str) -> str:
        if width <= NARROW or self._lanes == 1:
            return value
        self.helpers.add(device_code.ACROSS_LANES)
        return f"across_lanes<{self._lanes}>({value}, {join}, shared)"

    def _aggregate(self, place: int, node: Node) -> None:
        (source,) = self.matrices_read(node)
        width, cell = self._width(source), self._cell(source)

        def fold(name: str, neutral: str, join: str, term: str) -> None:
            self.add(f"double {name} = {neutral};")
            with self._each(width, [source]):
                self.add(f"{name} = {join}({name}, {term});")
            self.add(f"{name} = {self._across(width, name, join)};")

        if node.builtin.name in PLACES_OF_EXTREMES:
            cell = PLACES_OF_EXTREMES[node.builtin.name] + cell
            fold("best", "-INFINITY", "Greatest()", f"{cell} == {cell} ? {cell} : -INFINITY")
            fold("result", "1", "Greatest()", f"{cell} == best ? col + 1 : 1")
            self.add(f"v{place}[0] = result;")
        else:
            join, neutral, is_mean = self.fold(place)
            fold("result", neutral, join, cell)
            self.add(f"v{place}[0] = result{f' / {self._named(width)}' if is_mean else ''};")

    def _each_stored(self, place: int) -> str:
        return (
            f"for (index_t at = starts{place}[row] + lane, end = starts{place}[row + 1]; "
            f"at < end; at += {self._lanes})"
        )

    def _dot_products(self, place: int, node: Node) -> None:
        source, count = self.matrices_read(node)[0], self._width(place)
        self.add(f"T dots[{count}] = {{}};")
        if is_sparse(self.group, node):
            loop = self.braces("#pragma unroll 4", self._each_stored(source))
            width, left, inner = THREADS, f"in{source}[at]", f"index_t(columns{source}[at])"
        else:
            width, left, inner = self._width(source), self._cell(source), "col"
            loop = self._each(width, [source])
        with loop:
            for j in range(count):
                self._add_product(node, f"dots[{j}]", left, self._factor(node, inner, str(j)))
        for j in range(count):
            self.add(f"v{place}[{j}] = {self._across(width, f'dots[{j}]', 'Add()')};")

    def _store(self, place: int) -> None:
        width = self._width(place)
        owner = "live && !lane" if width <= NARROW else "live"
        with self.braces(f"if ({owner})"), self._each(width, [place]):
            self.add(f"out{place}[row * {self._named(width)} + col] = v{place}[k];")

    def _sides(self, place: int) -> tuple[int, int]:
        """The widths of a result that spans the rows: first the one that lanes share out."""
        return max(self.shape(place)), min(self.shape(place))

    def _sums(self, place: int) -> int:
        wide, narrow = self._sides(place)
        return cells_per_lane(wide, self._lanes) * narrow

    def _add_row(self, place: int, node: Node) -> None:
        read = self.matrices_read(node)
        if is_sparse(self.group, node):
            self._scatter_row(place, *read)
        elif node.role is Role.CROSS_PRODUCT:
            wide, narrow = sorted(read, key=self._width, reverse=True)
            with self._each(self._width(wide)):
                for j in range(count := self._width(narrow)):
                    total = f"sum{place}[k * {count} + {j}]"
                    self._add_product(node, total, self._cell(wide), self._cell(narrow, str(j)))
        else:
            width, is_total = self._width(read[0]), node.role is Role.TOTAL
            total = f"sum{place}[{0 if is_total else 'k'}]"
            once = "if (!lane) " if is_total and width <= NARROW else ""
            with self._each(width, read):
                self.add(
                    f"{once}{total} = {self.fold(place).join}({total}, {self._cell(read[0])});"
                )

    def _scatter_row(self, place: int, sparse: int, dense: int) -> None:
        self.zeroed.append(place)
        with self.braces("#pragma unroll 4", self._each_stored(sparse)):
            for j in range(count := self._width(dense)):
                term = f"add_product(0, in{sparse}[at], {self._cell(dense, str(j))})"
                target = f"out{place} + index_t(columns{sparse}[at]) * {count} + {j}"
                self.add(f"if (const T term = {term}; term != 0) atomicAdd({target}, term);")

    def _finish(self) -> None:
        """Join the lines of each block, and then the blocks."""
        length, starts, ends = 0, [], []
        for place in self._spanning:
            starts.append(self.size(f"start{place}", length))
            length += self.shape(place)[0] * self.shape(place)[1]
            ends.append(self.size(f"end{place}", length))
        self.workspace("partials", self.blocks * length)
        self.add(f"double* const own = partials + block * {ends[-1]};")
        for place, start in zip(self._spanning, starts, strict=True):
            self._leave_partials(place, start)
        arguments = f"partials, {ends[-1]}, block, blocks, tickets"
        with self.braces(f"if ({self.combined(self._spanning, ends, arguments)})"):
            for place, start, end in zip(self._spanning, starts, ends, strict=True):
                self.add(f"for (int slot = {start} + threadIdx.x; slot < {end}; slot += THREADS)")
                result = self.finished(place, "partials[slot]")
                self.add(f"  out{place}[slot - {start}] = {result};")

    def _leave_partials(self, place: int, start: str) -> None:
        wide, narrow = self._sides(place)
        lanes = 1 if self.nodes[place].role is Role.TOTAL else self._lanes
        width, count = self._named(wide), self._sums(place)
        col = f"k / {narrow}" if wide <= NARROW else f"lane + k / {narrow} * {lanes}"
        is_tall = self.shape(place)[0] >= self.shape(place)[1]
        slot = f"col * {narrow} + k % {narrow}" if is_tall else f"k % {narrow} * {width} + col"
        writers = 1 if wide <= NARROW else lanes
        with self.braces("#pragma unroll", f"for (int k = 0; k < {count}; k++)"):
            joined = self.down_lines(place, f"sum{place}[k]", lanes)
            self.add(f"const double joined = {joined};", f"const int col = {col};")
            self.add(
                f"if (threadIdx.x < {writers} && col < {width}) own[{start} + {slot}] = joined;"
            )
