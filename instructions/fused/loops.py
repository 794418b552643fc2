"""The text of a stage that goes over cells, a vector at a time."""

from __future__ import annotations

from ...lang.fusion.groups import Constant, Node, Role
from . import folds
from .c_expressions import native_form
from .nodes import is_mean, node_at, places_read, width_of
from .stages import Stage
from .writer import Writer

#: Constants that the compiler can often make something of, as in `X ^ 2`.
_WRITTEN_OUT = frozenset(map(repr, (0.0, 0.5, 1.0, 2.0, 3.0, -1.0)))


def start_fold(state: str, fold: int, lanes: int) -> str:
    """Sums are doubles in any precision."""
    zero = "0.0" if fold in (folds.SUM, folds.EXACT_SUM) else "real(0)"
    return f"{state} = start({fold}, splat({zero}, {lanes}))"


class Loop:
    def __init__(self, out: Writer, stage: Stage) -> None:
        layout = out.layout
        self._out, self._stage = out, stage
        self._lanes = layout.lanes_in(stage)
        self._row = "0" if stage.is_flat else "i"
        self._nodes = {place: node_at(out.group, place) for place in stage.places}
        read = dict.fromkeys(each for node in self._nodes.values() for each in places_read(node))
        self._loaded = [p for p in read if p not in self._nodes and out.group.shape_of(p)]
        self._by_blocks = [p for p, node in self._nodes.items() if layout.adds_by_blocks(node)]
        self._folds = {
            place: folds.SUM if place in self._by_blocks else layout.fold(node)
            for place, node in self._nodes.items()
        }
        self._values = {place: self._value(node) for place, node in self._nodes.items()}

    def write(self) -> None:
        out, width = self._out, self._out.width(self._stage.width)
        self._start(self._by_blocks)
        if self._stage.is_flat:
            self._run(f"(count * {width})")
        else:
            by_row = [p for p, node in self._nodes.items() if node.role is Role.ROW_AGGREGATE]
            with out.under("for i in rolled(count)"):
                self._start(by_row)
                self._run(width)
                for place in by_row:
                    result = f"finish({self._folds[place]}, a{place}, b{place})"
                    divided = f" / {width}" if is_mean(self._nodes[place]) else ""
                    out.line(f"m{place}[i] = {result}{divided}")
        for place in self._by_blocks:
            state = f"total{place}, lost{place}"
            out.line(f"{state} = step({folds.EXACT_SUM}, {state}, a{place}, 0)")

    def _start(self, places: list[int]) -> None:
        for place in places:
            self._out.line(start_fold(f"a{place}, b{place}", self._folds[place], self._lanes))

    def _name(self, operand: int | Constant) -> str:
        if isinstance(operand, Constant):
            value = float(operand.value)
            return f"real({value})" if repr(value) in _WRITTEN_OUT else self._out.setting(value)
        if self._out.group.shape_of(operand) is None:
            return f"x{operand}"
        # A value may be a number in one stage and a vector in another.
        return f"v{operand}_{self._out.layout.stage_of[self._stage.places[0]]}"

    def _value(self, node: Node) -> str:
        """A cell function's result, or an aggregate's operand."""
        operands = list(map(self._name, node.operands))
        if node.role is not Role.CELL:
            return operands[0]
        function = self._out.helper(len(operands), str(native_form(node.builtin)))
        return f"splat({function}({', '.join(operands)}), {self._lanes})"

    def _run(self, length: str) -> None:
        """The loop over one row, or over a whole block as if it were one."""
        rest = f"{length} % {self._lanes}"
        with self._out.under(f"for j in rolled(0, {length} - {rest}, {self._lanes})"):
            self._vector(None)
        with self._out.under(f"if {rest}"):
            self._out.line(f"j = {length} - {rest}")
            self._vector(rest)

    def _vector(self, count: str | None) -> None:
        """The work on the vector at `j`, or on its first `count` lanes."""
        out, layout, cols = self._out, self._out.layout, self._stage.width
        limit = f", {count}" if count else ""
        for place in self._loaded:
            is_stretched = width_of(out.group, place) == 1 and (cols > 1 or not out.has_rows(place))
            row = self._cells(place)
            read = f"({row})[0]" if is_stretched else f"load({row}, j, {self._lanes}{limit})"
            out.line(f"{self._name(place)} = {read}")
        for place in self._nodes:
            out.line(self._computed(place, count))
        # Stores come last, because an output may lie over an input.
        for place in self._nodes:
            is_kept = place in layout.buffers or place in layout.stored
            if is_kept and width_of(out.group, place) == cols:
                out.line(f"store({self._cells(place)}, j, {self._name(place)}{limit})")

    def _cells(self, place: int) -> str:
        out = self._out
        return f"m{place} + {self._row} * {out.down(place)}" if out.has_rows(place) else f"x{place}"

    def _computed(self, place: int, count: str | None) -> str:
        role, fold, value = self._nodes[place].role, self._folds[place], self._values[place]
        is_column = self._stage.width == 1
        if role is Role.CELL or (role is Role.ROW_AGGREGATE and is_column):
            ones = f"splat(real(1), {self._lanes})"
            return f"{self._name(place)} = {ones if fold > folds.MAX else value}"
        if role is Role.COLUMN_AGGREGATE and not is_column:
            return f"step_columns({fold}, s{place}, size{place}, {value}, j)"
        taken = f"first_lanes({fold}, {value}, {count})" if count else value
        return f"a{place}, b{place} = step({fold}, a{place}, b{place}, {taken}, j)"
