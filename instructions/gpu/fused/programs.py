"""What the ways of walking a group share: parameters, cell functions, and sums over all rows.

In the text, a value is named by its place in the group: `in3` is an input as it is passed, `out7`
where an output goes, and `v7` the cells that a thread holds. Sizes are parameters, so that one
compiled kernel serves many shapes.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, cast

from ....gpu.context import GPUContext
from ....gpu.kernels import THREADS
from ....lang.fusion.groups import Constant, Group, Node, Role
from ....lang.types import Shape
from ...cell_functions import CELL_FUNCTIONS
from ...registry import Builtin
from . import device_code
from .tiles import Tile

#: A whole number of waves, however many blocks fit on a processor at once.
BLOCKS_PER_PROCESSOR = 24
#: Up to this many cells a kernel's time is mostly its launch, however it reads them.
FEW_CELLS = 2**20


class Layout(NamedTuple):
    """What a kernel's text must know of an operand, beyond the form that was planned."""

    by_columns: bool = False
    #: Of a sparse matrix: how many threads should share a row.
    lanes: int = 0


class Leading(NamedTuple):
    """A product of two inputs that is too wide to be part of a row's work, and so comes first."""

    place: int
    a: int
    b: int
    turn_a: bool
    turn_b: bool
    #: The rows, the inner dimension and the columns.
    sizes: tuple[int, int, int]


class Fold(NamedTuple):
    """An aggregate: the functor of `device_code` that joins two values, and what it starts from."""

    join: str
    neutral: str
    is_mean: bool = False


_SUM, _MEAN = Fold("Add()", "0"), Fold("Add()", "0", is_mean=True)
_MINIMUM, _MAXIMUM = Fold("Least()", "INFINITY"), Fold("Greatest()", "-INFINITY")
FOLDS = {
    **dict.fromkeys(["sum", "rowSums", "colSums", "%*%"], _SUM),
    **dict.fromkeys(["mean", "rowMeans", "colMeans"], _MEAN),
    **dict.fromkeys(["min", "rowMins", "colMins"], _MINIMUM),
    **dict.fromkeys(["max", "rowMaxs", "colMaxs"], _MAXIMUM),
}
#: The sign that makes each the place of a maximum. NaN is passed over, the last of equal cells
#: wins, and a row of NaN gives 1.
PLACES_OF_EXTREMES = {"rowIndexMax": "", "rowIndexMin": "-"}


class Program:
    """The text of one group for one set of layouts, with all that its launch needs.

    Its parameters are the inputs, the leading product if cuBLAS makes that, the outputs, a
    workspace, and `sizes`. The body may use `block`, `blocks`, `shared`, and two `tickets` for
    each block.
    """

    blocks: int
    #: False if, with these layouts, the calls are quicker one by one.
    pays = True

    def __init__(
        self, gpu: GPUContext, group: Group, layouts: Sequence[Layout], leading: Leading | None
    ) -> None:
        self.gpu, self.group, self.layouts, self.leading = gpu, group, layouts, leading
        self.nodes = dict(enumerate(group.nodes, len(group.inputs)))
        self.tile: Tile | None = None
        self.helpers: set[str] = set()
        self.sizes: dict[str, int] = {}
        self.doubles_of_workspace = 0
        self.stores_by_columns = False
        #: The outputs that must start as zeros, because blocks add to them.
        self.zeroed: list[int] = []
        self._lines: list[str] = []
        self._depth = 1
        for place, form in enumerate(group.inputs):
            if form.shape is None:
                self.add(f"const T v{place} = number_of(at{place}, in{place});")

    @property
    def multiplies_ahead(self) -> bool:
        return self.leading is not None and self.tile is None

    @property
    def doubles_shared(self) -> int:
        return THREADS + (self.tile.doubles_shared if self.tile else 0)

    @property
    def body(self) -> str:
        return "\n".join(self._lines)

    def parameters(self) -> Iterator[tuple[str, str]]:
        """The type and the name of each."""
        for place, form in enumerate(self.group.inputs):
            if form.sparse:
                yield "const index_t*", f"starts{place}"
                yield "const int*", f"columns{place}"
            if form.shape:
                yield "const T*", f"in{place}"
            else:
                yield "const double*", f"at{place}"
                yield "double", f"in{place}"
        if self.multiplies_ahead:
            yield "const T*", "product"
        for place in self.group.outputs:
            yield "T*" if self.group.shape_of(place) else "double*", f"out{place}"
        yield "double*", "workspace"
        yield from (("index_t", name) for name in self.sizes)

    def add(self, *lines: str) -> None:
        self._lines += ["  " * self._depth + line for line in lines]

    @contextmanager
    def braces(self, *head: str) -> Iterator[None]:
        self.add(*head[:-1], f"{head[-1]} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.add("}")

    def size(self, name: str, value: int) -> str:
        self.sizes[name] = value
        return name

    def shape(self, operand: int | Constant) -> Shape:
        return self.group.shape_of(operand) or (1, 1)

    def with_role(self, *roles: Role) -> list[int]:
        return [place for place, node in self.nodes.items() if node.role in roles]

    def fold(self, place: int) -> Fold:
        return FOLDS[self.nodes[place].builtin.name]

    def matrices_read(self, node: Node) -> list[int]:
        return [x for x in node.operands if isinstance(x, int) and self.group.shape_of(x)]

    def operand(self, operand: int | Constant, index: str) -> str:
        """A number, or the cell with this index among those that the thread holds."""
        if isinstance(operand, Constant):
            return f"T({_literal(operand.value)})"
        return f"v{operand}[{index}]" if self.group.shape_of(operand) else f"v{operand}"

    def apply(self, node: Node, target: str, operands: Sequence[str]) -> None:
        named = ", ".join(f"{name} = {text}" for name, text in zip("abc", operands, strict=False))
        expression = CELL_FUNCTIONS[cast(Builtin, node.builtin)].cuda
        self.add(f"{{ const T {named}; {target} = {expression}; }}")

    def stored_cell(self, place: int, row: str, col: str, rows: str, cols: str) -> str:
        """A cell of a dense input. A row or a column is stretched."""
        height, width = self.shape(place)
        if height == 1 or width == 1:
            return f"in{place}[{col if width > 1 else row if height > 1 else 0}]"
        by_columns = self.layouts[place].by_columns
        down_first, across_first = f"{col} * {rows} + {row}", f"{row} * {cols} + {col}"
        return f"in{place}[{down_first if by_columns else across_first}]"

    def declare_factors(self, leading: Leading) -> None:
        self.helpers |= {
            device_code.FACTORS,
            *([device_code.MULTIPLY, device_code.TILE] if self.tile else []),
        }
        values = *self.strides(leading.a, leading.turn_a), *self.strides(leading.b, leading.turn_b)
        names = "a_down", "a_across", "b_down", "b_across", "inner"
        sizes = ", ".join(map(self.size, names, (*values, leading.sizes[1])))
        self.add(f"const Factors factors = {{in{leading.a}, in{leading.b}, {sizes}}};")

    def strides(self, place: int, turned: bool) -> tuple[int, int]:
        rows, cols = self.shape(place)
        down, across = (1, rows) if self.layouts[place].by_columns else (cols, 1)
        return (across, down) if turned else (down, across)

    def workspace(self, name: str, doubles: int) -> None:
        start = self.size(f"{name}_start", self.doubles_of_workspace)
        self.add(f"double* const {name} = workspace + {start};")
        self.doubles_of_workspace += doubles

    def combined(self, places: Sequence[int], ends: Sequence[str], arguments: str) -> str:
        """The call that joins the blocks' partial results. Those of each place end at a slot."""
        self.helpers.add(device_code.COMBINE)
        *earlier, last = (f"{self.fold(place).join}(a, b)" for place in places)
        choices = [f"slot < {end} ? {join} : " for end, join in zip(ends, earlier, strict=False)]
        join = "".join(choices) + last if set(earlier) - {last} else last
        by_slot = f"[=](int slot, double a, double b) {{ return {join}; }}"
        return f"combine({arguments}, shared, {by_slot})"

    def down_lines(self, place: int, value: str, lanes: object) -> str:
        """The call that joins a block's values of an aggregate, which are `lanes` threads apart."""
        return f"down_lines({value}, {lanes}, THREADS / {lanes}, {self.fold(place).join}, shared)"

    def finished(self, place: int, joined: str) -> str:
        """The result of an aggregate of all rows, from its joined value."""
        rows, cols = self.shape(self.nodes[place].operands[0])
        if self.fold(place).is_mean:
            count = rows * cols if self.nodes[place].role is Role.TOTAL else rows
            joined = f"{joined} / {self.size(f'count{place}', count)}"
        # Adding zero turns -0 into 0, as the host does for a total.
        return f"T({joined}){' + 0.0' * (self.nodes[place].role is Role.TOTAL)}"

    def start_sums(self, places: Sequence[int]) -> None:
        self.add(*(f"double sum{place} = {self.fold(place).neutral};" for place in places))

    def leave_sum(self, place: int, lanes: str, target: str) -> None:
        """Join a block's values of an aggregate, and store them among the partial results."""
        self.add(f"sum{place} = {self.down_lines(place, f'sum{place}', lanes)};")
        self.add(f"if (threadIdx.x < {lanes}) {target} = sum{place};")

    def finish_totals(self, places: Sequence[int]) -> None:
        count = len(places)
        self.workspace("of_totals", self.blocks * count)
        for slot, place in enumerate(places):
            self.leave_sum(place, "1", f"of_totals[block * {count} + {slot}]")
        ends = [str(slot + 1) for slot in range(count)]
        arguments = f"of_totals, {count}, block, blocks, tickets + blocks"
        with self.braces(f"if ({self.combined(places, ends, arguments)} && !threadIdx.x)"):
            for slot, place in enumerate(places):
                self.add(f"*out{place} = {self.finished(place, f'of_totals[{slot}]')};")

    def most_blocks(self) -> int:
        return self.gpu.driver.processors * BLOCKS_PER_PROCESSOR


def _literal(value: float) -> str:
    if math.isfinite(value):
        return value.hex()
    return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
