"""The text of a group's kernel.

In it, `x3` is the input or output at place 3, `m3` its block, `v3_0` its cells in stage 0, `s3` its
sums, and `a3` and `b3` the state of its fold. Sizes and constants are parameters where that costs
little, so that one kernel serves many shapes and scripts.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager

from ...lang.fusion.groups import Constant, Node, Role
from ..cell_functions import CELL_FUNCTIONS
from ..native import maths
from ..native.functions import NativeFunction, native_source
from . import folds, products
from .c_expressions import VECTORISED, native_expression
from .costs import WIDEST_UNROLLED
from .layout import Layout, is_mean
from .stages import Stage, has_products, node_at, places_read, width_of
from .tiles import product_call

_NAMES = {**vars(folds), **vars(products), **{name: getattr(maths, name) for name in VECTORISED}}
#: Constants that the compiler can often make something of, as in `X ^ 2`.
_WRITTEN_OUT = frozenset(map(repr, (0.0, 0.5, 1.0, 2.0, 3.0, -1.0)))


@functools.lru_cache(1024)
def _function(text: str) -> NativeFunction:
    return native_source(text, "kernel", _NAMES)


class Source:
    """A kernel that gives 1 if a product came out as NaN.

    It takes the threads' buffers, the parts' sums and the rows of a part; then the inputs; then the
    stored outputs; then `settings`. A sparse input is three arrays. If `strided`, each dense input
    is followed by the distance between its rows.
    """

    def __init__(self, layout: Layout, strided: bool) -> None:
        self.layout = layout
        self._group = group = layout.group
        self._strided = strided
        self._lines: list[str] = []
        self._indent = "    "
        self._definitions: dict[str, str] = {}
        self._settings: dict[str, float] = {}
        self._widths: dict[int, str] = {}
        self._body()
        parameters = ["part: int, parts: int, seat: int, buffers: Array, sums: Array, share: int"]
        for place, form in enumerate(group.inputs):
            if form.sparse:
                parameters.append(f"x{place}: Array, columns{place}: Array, values{place}: Array")
            elif form.shape:
                parameters.append(f"x{place}: Strided" + f", down{place}: int" * strided)
            else:
                parameters.append(f"x{place}: Real")
        parameters += [f"x{place}: Array" for place in layout.stored]
        for name, value in self._settings.items():
            parameters.append(f"{name}: {'int' if type(value) is int else 'Real'}")
        head = f"def kernel({', '.join(parameters)}) -> int:"
        definitions = [f"def {name}{text}" for text, name in self._definitions.items()]
        self.function = _function("\n".join([*definitions, head, *self._lines]))
        self.settings = tuple(self._settings.values())

    def setting(self, value: float) -> str:
        name = f"k{len(self._settings)}"
        self._settings[name] = value
        return name

    def width(self, cols: int) -> str:
        if cols not in self._widths:
            is_fixed = cols <= WIDEST_UNROLLED or has_products(self._group)
            self._widths[cols] = str(cols) if is_fixed else self.setting(cols)
        return self._widths[cols]

    def down(self, place: int) -> str:
        """The distance between the rows of a block."""
        cols = width_of(self._group, place)
        is_strided = self._strided and place < len(self._group.inputs) and cols > 1
        return f"down{place}" if is_strided else self.width(cols)

    def _line(self, text: str) -> None:
        self._lines.append(self._indent + text)

    @contextmanager
    def _under(self, head: str) -> Iterator[None]:
        self._line(f"{head}:")
        self._indent += "    "
        yield
        self._indent = self._indent[4:]

    def _body(self) -> None:
        group, layout, line = self._group, self.layout, self._line
        line("L = lanes_of(buffers)")
        line("aligned = buffers + -address_of(buffers) % 64 * 8 // width_of(buffers)")
        line(f"last = min((part + 1) * share, {self.setting(group.rows)})")
        line(f"own = aligned + seat * {self.setting(layout.buffer_size)}")
        for place, start in layout.buffers.items():
            line(f"m{place} = own + {self.setting(start)}")
        ends = [self._start_sums(place) for place in layout.sums]
        block = self.setting(layout.block)
        with self._under(f"for top in rolled(part * share, last, {block})"):
            line(f"count = min({block}, last - top)")
            for place in (*range(len(group.inputs)), *layout.stored):
                if layout.is_sparse(place):
                    line(f"m{place} = x{place} + top")
                elif self._has_rows(place):
                    line(f"m{place} = x{place} + top * {self.down(place)}")
            for stage in layout.stages:
                if stage.width:
                    self._loop(stage, stage.width)
                else:
                    self._product(stage.places[0])
        for end in ends:
            line(end)
        line("return 0")

    def _has_rows(self, place: int) -> bool:
        return (self._group.shape_of(place) or (0, 0))[0] == self._group.rows

    def _start_sums(self, place: int) -> str:
        """It gives the line that finishes them."""
        node, sums = node_at(self._group, place), self.layout.sums[place]
        fold, size = self.layout.fold(node), self.setting(self.layout.sums_size)
        self._line(f"s{place} = sums + part * {size} + {self.setting(sums.start)}")
        if self.layout.is_total(node):
            self._start_fold(place, fold)
            return f"s{place}[0] = finish({fold}, a{place}, b{place})"
        self._line(f"size{place} = {self.setting(sums.rows * sums.padded)}")
        self._line(f"start_columns({fold}, s{place}, size{place})")
        return f"finish_columns({fold}, s{place}, size{place})"

    def _start_fold(self, place: int, fold: int) -> None:
        zero = "0.0" if fold in (folds.SUM, folds.EXACT_SUM) else "real(0)"
        self._line(f"a{place}, b{place} = start({fold}, splat({zero}, L))")

    def _product(self, place: int) -> None:
        self._line(product_call(self.layout, place, self.down))
        if node_at(self._group, place).role is Role.PRODUCT:
            with self._under(f"if has_nan(m{place}, count * {width_of(self._group, place)})"):
                self._line("return 1")

    def _loop(self, stage: Stage, cols: int) -> None:
        group = self._group
        nodes = {place: node_at(group, place) for place in stage.places}
        read = {each: None for node in nodes.values() for each in places_read(node)}
        loaded = [each for each in read if each not in nodes and group.shape_of(each)]
        is_flat = cols == 1 or (
            not self._strided
            and all(group.shape_of(each) in ((group.rows, cols), (1, 1)) for each in loaded)
            and all(node.role in (Role.CELL, Role.TOTAL) for node in nodes.values())
        )
        values = {
            place: self._value(node, self.layout.stage_of[place]) for place, node in nodes.items()
        }
        width = self.width(cols)
        if is_flat:
            self._run(values, loaded, cols, f"(count * {width})", "0")
            return
        by_row = [place for place, node in nodes.items() if node.role is Role.ROW_AGGREGATE]
        with self._under("for i in rolled(count)"):
            for place in by_row:
                self._start_fold(place, self.layout.fold(nodes[place]))
            self._run(values, loaded, cols, width, "i")
            for place in by_row:
                result = f"finish({self.layout.fold(nodes[place])}, a{place}, b{place})"
                self._line(f"m{place}[i] = {result}" + f" / {width}" * is_mean(nodes[place]))

    def _value(self, node: Node, stage: int) -> str:
        """A cell function's result, or an aggregate's operand."""
        operands = [self._operand(each, stage) for each in node.operands]
        if node.role is not Role.CELL:
            return operands[0]
        function = CELL_FUNCTIONS[node.builtin]  # type: ignore[index]
        text = f"({', '.join('abc'[: function.arity])}): return {native_expression(function.cuda)}"
        name = self._definitions.setdefault(text, f"f{len(self._definitions)}")
        return f"splat({name}({', '.join(operands)}), L)"

    def _operand(self, operand: int | Constant, stage: int) -> str:
        if not isinstance(operand, Constant):
            return f"v{operand}_{stage}" if self._group.shape_of(operand) else f"x{operand}"
        value = float(operand.value)
        return f"real({value})" if repr(value) in _WRITTEN_OUT else self.setting(value)

    def _run(
        self, values: dict[int, str], loaded: list[int], cols: int, length: str, row: str
    ) -> None:
        """The loop over one row, or over a whole block as if it were one."""
        whole = f"{length} - {length} % L"
        with self._under(f"for j in rolled(0, {whole}, L)"):
            self._vector(values, loaded, cols, row, "L")
        with self._under(f"if {length} % L"):
            self._line(f"j = {whole}")
            self._vector(values, loaded, cols, row, f"{length} % L")

    def _vector(
        self, values: dict[int, str], loaded: list[int], cols: int, row: str, count: str
    ) -> None:
        group, layout, line = self._group, self.layout, self._line
        stage = layout.stage_of[next(iter(values))]
        # A value may be a number in one stage and a vector in another, so each has its own names.
        named = {place: f"v{place}_{stage}" for place in (*loaded, *values)}
        for place in loaded:
            cells = (
                f"m{place} + {row} * {self.down(place)}" if self._has_rows(place) else f"x{place}"
            )
            is_whole = width_of(group, place) == cols and (cols > 1 or self._has_rows(place))
            line(
                f"{named[place]} = "
                + (f"load({cells}, j, L, {count})" if is_whole else f"({cells})[0]")
            )
        for place, value in values.items():
            node = node_at(group, place)
            fold = layout.fold(node)
            if node.role is Role.CELL:
                line(f"{named[place]} = {value}")
            elif node.role is Role.ROW_AGGREGATE and cols == 1:
                line(f"{named[place]} = {'splat(real(1), L)' if fold > folds.MAX else value}")
            elif node.role is Role.COLUMN_AGGREGATE and cols > 1:
                line(f"step_columns({fold}, s{place}, size{place}, {value}, j)")
            else:
                taken = value if count == "L" else f"first_lanes({fold}, {value}, {count})"
                line(f"a{place}, b{place} = step({fold}, a{place}, b{place}, {taken}, j)")
        # Stores come last, because an output may lie over an input.
        for place in values:
            is_kept = place in layout.buffers or place in layout.stored
            if is_kept and width_of(group, place) == cols:
                line(f"store(m{place} + {row} * {self.down(place)}, j, {named[place]}, {count})")
