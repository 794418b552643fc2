"""A loop as the source of a native function, for inputs of known kinds.

A number has a variable for each kind that it may have and, if there are several, a tag that says
which one holds. Numbers go to and from Python through the arrays `tags`, `ints` and `doubles`.
Whatever is rare, or fails, is left to Python: the code stores a statement's operands, calls
back with the statement's number, and takes the result or stops. The function gives
the work that it did, or -1 if it stopped.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ...lang import ir
from ...lang.optimiser.effects import name_of
from ...lang.types import WHOLE_RANGE, Kind, Shape
from .eligibility import SIZES, is_about_text, work_of_round
from .formulas import BOOLEAN, DOUBLE, HELPERS, INT, NAMES, Formula, as_kind, formula

#: What the code calls back with when it only lets Python attend to signals.
NO_STATEMENT = -1
#: And when it wants the run's next seed in `ints[0]`.
NEXT_SEED = -2
_WORK_BETWEEN_SIGNALS = 2**23
# Python's parser takes no more than a hundred levels.
_DEEPEST = 95
_LETTERS = {INT: "i", DOUBLE: "d", BOOLEAN: "b"}
_ZEROS = {INT: "0", DOUBLE: "0.0", BOOLEAN: "False"}


class Untranslatable(Exception):
    """The loop meets values of kinds or shapes that its code cannot hold."""


class Number(NamedTuple):
    kind: Kind
    text: str


class Translation:
    """`inputs` are the loop's typed operands, initial values and captured values, in any order."""

    def __init__(self, loop: ir.Loop, inputs: Sequence[ir.Value]) -> None:
        #: The statements that the code may call back with.
        self.statements: list[ir.Statement] = []
        #: For each value that is a matrix, its place among the inputs.
        self.matrices = {v: place for place, v in enumerate(inputs) if v.type.kind == Kind.MATRIX}
        self.written: set[int] = set()
        #: The carried matrices that come back in new arrays, which follow the other arguments.
        self.replaced: dict[int, Shape] = {}
        #: Operands of failing calls that only the code holds. Python is given their first cell.
        self.stand_ins: dict[ir.Value, Shape] = {}
        self._helpers = [HELPERS]
        self._names: dict[ir.Value, str] = {}
        self._declarations = ["work = 0", f"signal_at = {_WORK_BETWEEN_SIGNALS}"]
        self._lines: list[str] = []
        self._indent = 0
        self._parameters = [
            f"m{at}: Strided, rows{at}: int, cols{at}: int, down{at}: int, across{at}: int"
            for at in self.matrices.values()
        ]
        for place, value in enumerate(inputs):
            self._take(value, place)
        self._statement(loop)
        for place, phi in enumerate(loop.phis):
            self._hand_back(phi.value, place)
        head = "def loop(tags: Array, ints: Array, doubles: Array, python: int, {}) -> int:"
        body = [*self._declarations, *self._lines, "return work"]
        self.source = "\n".join(
            [*self._helpers, head.format(", ".join(self._parameters)), *(f" {s}" for s in body)]
        )

    def _emit(self, text: str) -> None:
        self._lines.append(" " * self._indent + text)

    @contextmanager
    def _suite(self, header: str) -> Iterator[None]:
        if self._indent == _DEEPEST:
            raise Untranslatable
        self._emit(header)
        self._indent += 1
        yield
        self._emit("pass")
        self._indent -= 1

    # Numbers

    def _kinds(self, value: ir.Value) -> list[Kind]:
        if not value.type.kind.within(Kind.NUMBER):
            raise Untranslatable
        return [kind for kind in _LETTERS if kind.within(value.type.kind)]

    def _name(self, value: ir.Value) -> str:
        if value not in self._names:
            self._names[value] = name = f"v{len(self._names)}"
            self._declarations += [f"{name}{_LETTERS[k]} = {_ZEROS[k]}" for k in self._kinds(value)]
            self._declarations.append(f"{name}tag = 0")
        return self._names[value]

    def _cases(self, values: Sequence[ir.Value], write: Callable[..., None]) -> None:
        """Write code for each combination of kinds that the values may have."""
        if not values:
            write()
            return
        value, kinds = values[0], self._kinds(values[0])
        for kind in kinds:
            text = _spelled(value) if value.literal else self._name(value) + _LETTERS[kind]
            is_sure = len(kinds) == 1 and not value.maybe_unset
            with self._suite(f"if {is_sure or f'{self._name(value)}tag == {int(kind)}'}:"):
                number = Number(kind, text)
                self._cases(values[1:], lambda *rest, first=number: write(first, *rest))

    def _set(self, value: ir.Value, number: Number) -> None:
        if not number.kind.within(value.type.kind):
            raise Untranslatable
        self._emit(f"{self._name(value)}{_LETTERS[number.kind]} = {number.text}")
        self._emit(f"{self._name(value)}tag = {int(number.kind)}")

    def _move(self, target: ir.Value, source: ir.Value) -> None:
        self._emit(f"{self._name(target)}tag = 0")
        self._cases([source], lambda number: self._set(target, number))

    def _take(self, value: ir.Value, place: int) -> None:
        for kind in self._kinds(value) if _travels(value) else ():
            stored = Number(DOUBLE, "doubles") if kind == DOUBLE else Number(INT, "ints")
            with self._suite(f"if tags[{place}] == {int(kind)}:"):
                text = as_kind(kind, stored.kind, f"{stored.text}[{place}]")
                self._set(value, Number(kind, text))

    def _give(self, value: ir.Value, place: int) -> None:
        def store(number: Number) -> None:
            self._emit(f"tags[{place}] = {int(number.kind)}")
            is_double = number.kind == DOUBLE
            text = number.text if is_double else as_kind(INT, *number)
            self._emit(f"{'doubles' if is_double else 'ints'}[{place}] = {text}")

        self._emit(f"tags[{place}] = 0")
        if _travels(value):
            self._cases([value], store)

    def _hand_back(self, value: ir.Value, place: int) -> None:
        self._give(value, place)

    def _call_back(self, asked: int) -> None:
        with self._suite(f"if call_at(python, {asked}) != 0:"):
            self._emit("return -1")

    def _in_python(self, statement: ir.Statement) -> None:
        for place, operand in enumerate(statement.operands):
            self._give(operand, place)
        if statement not in self.statements:
            self.statements.append(statement)
        self._call_back(self.statements.index(statement))
        for result in statement.results:
            self._take(result, 0)

    def _compute(self, statement: ir.Statement, rule: Callable[[list[Kind]], Formula]) -> None:
        exceptions = []

        def write(*numbers: Number) -> None:
            kind, text, unless = rule([each.kind for each in numbers])
            texts = [each.text for each in numbers]
            exceptions.append(unless)
            self._emit(f"is_rare = {unless.format(*texts) or False}")
            with self._suite("if not is_rare:"):
                for result in statement.results:
                    self._set(result, Number(kind, text.format(*texts)))

        self._emit("is_rare = False")
        self._cases(statement.operands, write)
        if any(exceptions):
            with self._suite("if is_rare:"):
                self._in_python(statement)

    # Statements

    def _statement(self, statement: ir.Statement) -> None:
        name, operands = name_of(statement), statement.operands
        match statement:
            case ir.If():
                with self._suite(f"if {self._truth(operands[0])}:"):
                    self._block(statement.then, statement, 0)
                with self._suite("else:"):
                    self._block(statement.otherwise, statement, 1)
            case ir.While():
                self._pass(statement, 0)
                with self._suite("while True:"):
                    for each in statement.test.statements:
                        self._statement(each)
                    with self._suite(f"if not {self._truth(statement.condition)}:"):
                        self._emit("break")
                    self._round(statement)
            case ir.For():
                self._for(statement)
            case ir.RequireSet():
                with self._suite(f"if {self._name(operands[0])}tag == 0:"):
                    self._in_python(statement)
            case ir.Fit():
                self._fit(statement)
            case ir.Apply() if name in ("@cell", "[]="):
                self._access(statement)
            case _ if is_about_text(statement):
                if not all(
                    v.type.kind.within(Kind.SCALAR) for v in (*operands, *statement.results)
                ):
                    raise Untranslatable
                self._in_python(statement)
            case _ if name in SIZES:
                at = self._matrix(operands[0])
                sizes = {"nrow": f"rows{at}", "ncol": f"cols{at}", "length": f"rows{at} * cols{at}"}
                self._set(statement.results[0], Number(INT, sizes[name]))
            case ir.Apply(name="ifelse") if not any(statement.names):
                for header, chosen in ((f"if {self._truth(operands[0])}:", 1), ("else:", 2)):
                    with self._suite(header):
                        self._move(statement.results[0], operands[chosen])
            case ir.Apply() if (name, len(operands)) in NAMES and not any(statement.names):
                self._compute(statement, lambda kinds: formula(name, kinds))
            case _:
                raise Untranslatable

    def _truth(self, value: ir.Value) -> str:
        return self._converted(value, BOOLEAN)

    def _converted(self, value: ir.Value, kind: Kind) -> str:
        converted = ir.Value(value.type._replace(kind=kind))
        self._cases([value], lambda n: self._set(converted, Number(kind, as_kind(kind, *n))))
        return self._name(converted) + _LETTERS[kind]

    def _fit(self, fit: ir.Fit) -> None:
        if fit.operands[0] in self.matrices and fit.kind.overlaps(Kind.MATRIX) and not fit.results:
            return
        if fit.kind not in _LETTERS:
            raise Untranslatable

        def rule(kinds: list[Kind]) -> Formula:
            cuts = fit.is_result and (fit.kind, kinds[0]) == (INT, DOUBLE)
            unless = "{0} - math.floor({0}) != 0.0" * cuts
            return Formula(fit.kind, as_kind(fit.kind, kinds[0], "{0}"), unless)

        for result in fit.results:
            self._emit(f"{self._name(result)}tag = 0")
        self._compute(fit, rule)

    def _block(self, block: ir.Block, owner: ir.Compound, side: int) -> None:
        for statement in block.statements:
            self._statement(statement)
        self._pass(owner, side)

    def _pass(self, owner: ir.Compound, side: int) -> None:
        moves = []
        for phi in owner.phis:
            source = phi.inputs[side]
            if phi.value.type.kind != Kind.MATRIX:
                moves.append(
                    (phi.value, ir.Value(source.type, maybe_unset=source.maybe_unset), source)
                )
        self._pass_matrices([phi for phi in owner.phis if phi.value.type.kind == Kind.MATRIX], side)
        for _, held, source in moves:
            self._move(held, source)
        for target, held, _ in moves:
            self._move(target, held)

    def _pass_matrices(self, phis: list[ir.Phi], side: int) -> None:
        for phi in phis:
            place = self._matrix(phi.inputs[side])
            if self.matrices.setdefault(phi.value, place) != place:
                raise Untranslatable

    def _round(self, loop: ir.Loop) -> None:
        self._block(loop.body, loop, 1)
        self._emit(f"work += {work_of_round(loop)}")
        with self._suite("if work > signal_at:"):
            self._emit(f"signal_at += {_WORK_BETWEEN_SIGNALS}")
            self._call_back(NO_STATEMENT)

    def _for(self, loop: ir.For) -> None:
        name = self._name(loop.variable)
        first, last, *step = (self._converted(each, INT) for each in loop.operands)
        stride = step[0] if step else f"(1 if {first} <= {last} else -1)"
        self._emit(f"is_rare = {stride} == 0 or are_far_apart({first}, {last})")

        def test(bound: Number) -> None:
            if bound.kind == DOUBLE:
                self._emit(f"is_rare = is_rare or not math.fabs({bound.text}) < {2.0**63}")

        for bound in loop.operands:
            self._cases([bound], test)
        with self._suite("if is_rare:"):
            self._in_python(loop)
        self._pass(loop, 0)
        self._emit(f"{name}count = ({last} - {first}) // {stride} + 1")
        with self._suite(f"for {name}round in range({name}count):"):
            self._set(loop.variable, Number(INT, f"{first} + {name}round * {stride}"))
            self._round(loop)

    def _matrix(self, value: ir.Value) -> int:
        if value not in self.matrices:
            raise Untranslatable
        return self.matrices[value]

    def _access(self, access: ir.Apply) -> None:
        at, is_read = self._matrix(access.operands[0]), access.name == "@cell"
        indices = access.operands[1:3] if is_read else map(access.named, ("rows", "cols"))
        tests, offsets = [], []
        for index, size, stride in zip(indices, ("rows", "cols"), ("down", "across"), strict=True):
            if index is None or is_range(index):
                if index is not None and index.type.constant != WHOLE_RANGE:
                    raise Untranslatable
                tests.append(f"{size}{at} == 1")
            else:
                position = self._converted(index, INT)
                tests.append(f"1 <= {position} <= {size}{at}")
                offsets.append(f"({position} - 1) * {stride}{at}")
        cell = f"m{at}[{' + '.join(offsets) or 0}]"
        if not is_read:
            self.matrices[access.results[0]] = at
            self.written.add(at)
        with self._suite(f"if {' and '.join(tests)}:"):
            if is_read:
                unsign = "" if access.operands[3].type.constant else " + 0.0"
                self._set(access.results[0], Number(DOUBLE, f"float({cell}){unsign}"))
            else:
                self._emit(f"{cell} = cast({self._converted(access.operands[1], DOUBLE)}, m{at})")
        with self._suite("else:"):
            self._in_python(access)


def _travels(value: ir.Value) -> bool:
    """Whether it goes through the arrays. Python knows the matrices, and keeps the strings."""
    return value.type.kind not in (Kind.MATRIX, Kind.STRING) and not is_range(value)


def is_range(value: ir.Value) -> bool:
    return value.literal and value.type.kind == Kind.BRACKETS


def _spelled(literal: ir.Value) -> str:
    value = literal.type.constant
    if isinstance(value, float) and not math.isfinite(value):
        return f"({0.0 if value != value else math.copysign(1, value)} / 0.0)"
    return (
        "(-9223372036854775807 - 1)" if value == -(2**63) and type(value) is int else f"({value!r})"
    )
