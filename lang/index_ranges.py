"""Whether two iterations of a loop can index the same cells.

An inner loop is taken to count up unless it is known to count down. Otherwise the usual loop over
a block, `for (j in ((i - 1) * k + 1):(i * k))`, would keep its `parfor` from running in parallel.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import permutations, product
from typing import NamedTuple

from . import ir
from .polynomials import Polynomial
from .types import Kind, cut_to_int

_ITERATIONS_TRIED = 64
_MOST_TERMS = 16
# Where a loop's start is unknown, only what holds anywhere counts as found.
_FAR_FROM_LITERALS = 2**40


class _Line(NamedTuple):
    """`slope * i + offset`, for the loop's variable i."""

    slope: Polynomial
    offset: Polynomial


def _whole(value: ir.Value) -> int | None:
    constant = value.type.constant
    return cut_to_int(constant) if isinstance(constant, int | float) else None


def _known_iterations(loop: ir.For) -> range:
    """The first few, or none unless the header is constant."""
    first, last, *step = map(_whole, loop.operands)
    if first is None or last is None or not all(step):
        return range(0)
    stride = (step and step[0]) or (1 if first <= last else -1)
    return range(first, last + (1 if stride > 0 else -1), stride)[:_ITERATIONS_TRIED]


class Indices:
    """The scalars of one `for` loop as polynomials in its variable, where they are such."""

    def __init__(self, loop: ir.For) -> None:
        self._loop = loop
        self._varying = set(ir.own_values(loop))
        self._made_by: dict[ir.Value, ir.Apply] = {}
        self._known_apart: dict[tuple[ir.Value, ir.Value], bool] = {}
        self._inner: dict[Hashable, ir.For] = {}
        self._exact: dict[ir.Value, Polynomial | None] = {loop.variable: Polynomial.of_symbol(loop)}
        for statement in ir.walk(loop.body):
            if isinstance(statement, ir.For):
                self._inner[statement] = statement
                self._exact[statement.variable] = Polynomial.of_symbol(statement)
            elif isinstance(statement, ir.Apply) and len(statement.results) == 1:
                result = statement.results[0]
                self._made_by[result] = statement
                self._exact[result] = self._derive(statement)
                if statement.is_pure and self._varying.isdisjoint(statement.operands):
                    continue
            self._varying.update(ir.own_values(statement))

    def _polynomial(self, value: ir.Value) -> Polynomial | None:
        constant = value.type.constant
        if isinstance(constant, int | float):
            return Polynomial.of_number(constant) if constant % 1 == 0 else None
        if exact := self._exact.get(value):
            return exact
        if value in self._varying or not value.type.kind.within(Kind.NUMBER):
            return None
        return Polynomial.of_symbol(self._symbol(value))

    def _symbol(self, value: ir.Value) -> Hashable:
        """The same for two places that ask the size of the same matrix."""
        statement = self._made_by.get(value)
        if statement is not None and statement.name in ("nrow", "ncol", "length"):
            return statement.name, statement.operands[0]
        return value

    def _derive(self, statement: ir.Apply) -> Polynomial | None:
        if statement.name not in ("+", "-", "*", "as.integer", "as.double"):
            return None
        match statement.name, [self._polynomial(operand) for operand in statement.operands]:
            case "+", [Polynomial() as a, Polynomial() as b]:
                result = a + b
            case "-", [Polynomial() as a, Polynomial() as b]:
                result = a - b
            case "*", [Polynomial() as a, Polynomial() as b]:
                result = a * b
            case name, [Polynomial() as a]:
                result = -a if name == "-" else a
            case _:
                return None
        return result if len(result.terms) <= _MOST_TERMS else None

    def _ends(self, index: ir.Value) -> list[ir.Value | None]:
        statement = self._made_by.get(index)
        if statement is not None and statement.name == ":":
            return [statement.named("first"), statement.named("last")]
        return [index, index]

    def _bounds(self, value: ir.Value | None, side: int) -> Iterator[_Line]:
        """Lines that the value is never below (side 0) or never above (side 1)."""
        if value is None:
            return
        statement = self._made_by.get(value)
        candidates = [value]
        if statement is not None and statement.name == ("max", "min")[side]:
            candidates += statement.operands
        for candidate in candidates:
            if line := self._line(self._polynomial(candidate), side):
                yield line

    def _line(
        self, polynomial: Polynomial | None, side: int | None, *, later: bool = False
    ) -> _Line | None:
        """With each inner loop's variable at its lowest (side 0), highest (1) or first (None).

        `later` takes its second value for the first, where it surely has one.
        """
        for symbol, loop in reversed(self._inner.items()):
            if polynomial is None or symbol not in polynomial.symbols:
                continue
            split = polynomial.linear_in(symbol)
            if split is None or (side is not None and split[0].number is None):
                return None
            rising = (split[0].number or 0) > 0
            if side is not None and self._counts_down(loop):
                rising = not rising
            end = self._polynomial(loop.operands[0 if side is None else side == rising])
            if later and len(known := _known_iterations(loop)) > 1:
                end = Polynomial.of_number(known[1])
            polynomial = end and split[0] * end + split[1]
        split = polynomial.linear_in(self._loop) if polynomial else None
        return _Line(*split) if split else None

    def _counts_down(self, loop: ir.For) -> bool:
        first, last, *step = (self._polynomial(bound) for bound in loop.operands)
        direction = step[0] if step else last and first and last - first
        return bool(direction and (direction.number or 0) < 0)

    def never_meet(self, a: ir.Value | None, b: ir.Value | None) -> bool:
        """Whether these indices of one axis are sure to differ between any two iterations."""
        if a is None or b is None:
            return False
        if (a, b) not in self._known_apart:
            ends = (*enumerate(self._ends(a)), *enumerate(self._ends(b)))
            lines = [self._bounds(end, side) for side, end in ends]
            self._known_apart[a, b] = any(self._apart(*choice) for choice in product(*lines))
        return self._known_apart[a, b]

    def _apart(self, a_low: _Line, a_high: _Line, b_low: _Line, b_high: _Line) -> bool:
        def at_least_one(gap: Polynomial) -> bool:
            return (gap.number or 0) >= 1

        for low, high in ((a_low, b_high), (b_low, a_high)):
            if not (low.slope.terms or high.slope.terms) and at_least_one(low.offset - high.offset):
                return True
        step = self._polynomial(self._loop.operands[2]) if self._loop.operands[2:] else None
        stride = a_low.slope * step if step else a_low.slope
        if any(line.slope != a_low.slope for line in (a_high, b_low, b_high)) or not stride.terms:
            return False
        if all(factor < 0 for _, factor in stride.terms):
            stride = -stride
        widths = [a_high.offset - b_low.offset, b_high.offset - a_low.offset]
        return all(at_least_one(stride - width) for width in widths)

    def surely_meet(self, a: Sequence[ir.Value | None], b: Sequence[ir.Value | None]) -> bool:
        """Whether two of the first iterations are found to share a cell, on all axes."""
        for later in ((False, False), (False, True), (True, False)):
            tests = [self._overlap(*pair, later) for pair in zip(a, b, strict=True)]
            pairs = permutations(self._first_iterations(), 2)
            if all(tests) and any(all(t and t(i, j) for t in tests) for i, j in pairs):
                return True
        return False

    def follow_inner_loops_only(self, indices: Sequence[ir.Value | None]) -> bool:
        ends = filter(None, (end for index in indices if index for end in self._ends(index)))
        polynomials = filter(None, map(self._polynomial, ends))
        symbols = {symbol for each in polynomials for symbol in each.symbols}
        return self._loop not in symbols and not symbols.isdisjoint(self._inner)

    def _first_iterations(self) -> range:
        first, last, *step = map(_whole, self._loop.operands)
        if step or None not in (first, last):
            return _known_iterations(self._loop)
        start = _FAR_FROM_LITERALS if first is None else first
        return range(start, start + _ITERATIONS_TRIED)

    def _overlap(
        self, a: ir.Value | None, b: ir.Value | None, later: tuple[bool, bool]
    ) -> Callable[[int, int], bool] | None:
        if a is None or b is None:
            return lambda i, j: True
        lines = [
            line
            for index, is_later in zip((a, b), later, strict=True)
            for end in self._ends(index)
            if end and (line := self._line(self._polynomial(end), None, later=is_later))
        ]
        if len(lines) < 4:
            return None
        slopes = [line.slope.number for line in lines]
        offsets = [(line.offset - lines[0].offset).number for line in lines]
        if None in slopes or None in offsets:
            same_range = lines[:2] == lines[2:] and slopes[:2] == [0, 0]
            return (lambda i, j: True) if same_range else None

        def overlap(i: int, j: int) -> bool:
            a_low, a_high, b_low, b_high = (
                (slope or 0) * at + (offset or 0)
                for slope, offset, at in zip(slopes, offsets, (i, i, j, j), strict=True)
            )
            return a_low <= b_high and b_low <= a_high

        return overlap
