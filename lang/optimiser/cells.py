"""Single cells as numbers, so that reading them and computing with them makes no 1x1 matrices."""

from __future__ import annotations

from collections import Counter

from .. import ir
from ..expressions import Environment
from ..forms import result_types
from ..types import WHOLE_RANGE, Kind, Type
from .editing import Substitution
from .effects import name_of

# With this many doubles, these give what they give in a cell. `-x` differs in the sign of zero.
_TWINS = {
    **dict.fromkeys(["sqrt", "abs", "floor", "ceil", "round", "!"], 1),
    **dict.fromkeys(["+", "-", "*", "/", "min", "max", "&", "|"], 2),
    **dict.fromkeys(["==", "!=", "<", "<=", ">", ">="], 2),
}


def unbox_cells(function: ir.Function, environment: Environment, *, in_double: bool) -> None:
    """as.scalar(X[i, j] * 2)  ->  @cell(X, i, j) * 2

    Cells of single precision round at every step, so with those only the reading is done so.
    """
    reads, substitution = ir.read_counts(function), Substitution()
    for block in ir.blocks_of(function):
        if any(name_of(statement) == "[]" for statement in block.statements):
            _Unboxing(function, environment, substitution).block(block, reads, in_double)
    substitution.apply(function)


def _is_number(value: ir.Value | None) -> bool:
    return value is not None and value.type.kind.within(Kind.NUMBER) and not value.maybe_unset


def _may_be_number(value: ir.Value | None) -> bool:
    return value is not None and value.type.kind.overlaps(Kind.NUMBER)


def _names_one_cell(access: ir.Apply) -> bool:
    target = access.operands[0].type
    rows, cols = access.named("rows"), access.named("cols")
    is_column = cols is None and target.shape is not None and target.shape[1] == 1
    return target.kind == Kind.MATRIX and _is_number(rows) and (_is_number(cols) or is_column)


def _takes_number(statement: ir.Apply) -> ir.Value | None:
    """The operand in whose place its one cell would do as well."""
    if name_of(statement) == "as.scalar":
        return statement.operands[0]
    return statement.operands[1] if statement.name == "[]=" and _names_one_cell(statement) else None


class _Unboxing:
    def __init__(
        self, function: ir.Function, environment: Environment, substitution: Substitution
    ) -> None:
        self._function, self._environment, self._substitution = function, environment, substitution
        self._numbers: dict[ir.Value, ir.Value] = {}
        self._only_cast: set[ir.Value] = set()
        self._read_as_scalar: set[ir.Value] = set()
        self._statements: list[ir.Statement] = []

    def block(self, block: ir.Block, reads: Counter[ir.Value], in_double: bool) -> None:
        calls = [each for each in block.statements if isinstance(each, ir.Apply)]
        calls = [each for each in calls if len(each.results) == 1]
        cast = (each.operands[0] for each in calls if name_of(each) == "as.scalar")
        self._only_cast = {value for value in cast if reads[value] == 1}
        unboxed = _unboxable(calls, reads, self._only_cast, in_double)
        for statement in block.statements:
            if not isinstance(statement, ir.Apply):
                self._statements.append(statement)
            elif statement in unboxed:
                self._numbers[statement.results[0]] = self._as_number(statement)
            elif (taken := _takes_number(statement)) and taken in self._numbers:
                self._take(statement, self._numbers[taken])
            else:
                self._statements.append(statement)
        block.statements = self._statements

    def _call(self, like: ir.Apply, name: str, *operands: ir.Value) -> ir.Value:
        labels = like.labels if name in ("@cell", like.name) else ()
        call = self._environment.apply(like.span, name, [*operands], [ir.Value()], None, labels)
        call.results[0].type = result_types(call)[0]
        self._statements.append(call)
        return call.results[0]

    def _as_number(self, statement: ir.Apply) -> ir.Value:
        if statement.name == "[]":
            whole = ir.literal(WHOLE_RANGE)
            indices = [statement.named(name) or whole for name in ("rows", "cols")]
            source, signed = statement.operands[0], statement.results[0] not in self._only_cast
            cell = self._call(statement, "@cell", source, *indices, ir.literal(signed))
            if source.type.kind == Kind.MATRIX:
                cell.type = Type(Kind.DOUBLE)
            if not signed:
                self._read_as_scalar.add(cell)
            return cell
        operands = [
            self._double(statement, self._numbers.get(each, each)) for each in statement.operands
        ]
        return self._call(statement, statement.name, *operands)

    def _double(self, like: ir.Apply, number: ir.Value) -> ir.Value:
        if number.type.kind == Kind.DOUBLE:
            return number
        if number.literal and isinstance(number.type.constant, int):
            return ir.literal(float(number.type.constant))
        return self._call(like, "as.double", number)

    def _take(self, statement: ir.Apply, number: ir.Value) -> None:
        self._function.rewrites.append(("unbox-cells", statement.span))
        if statement.name == "[]=":
            statement.operands[1] = self._double(statement, number)
            self._statements.append(statement)
            return
        if number not in self._read_as_scalar:
            # Like `as.scalar`, this makes a double, and 0.0 of -0.0.
            number = self._call(statement, "+", self._double(statement, number), ir.literal(0.0))
        self._substitution.add(statement.results[0], number)


def _unboxable(
    calls: list[ir.Apply], reads: Counter[ir.Value], only_cast: set[ir.Value], in_double: bool
) -> set[ir.Apply]:
    """The calls that make a 1x1 matrix of which nothing wants more than the cell."""
    readers: dict[ir.Value, list[ir.Apply]] = {}
    for call in calls:
        for operand in call.operands:
            readers.setdefault(operand, []).append(call)
    makers: dict[ir.Value, ir.Apply] = {}
    for call in calls:
        if call.name == "[]":
            # Whatever is indexed, and however, `as.scalar` fails unless it gets one cell.
            is_cast = call.results[0] in only_cast
            is_cell = _names_one_cell(call) or (is_cast and _is_read_by_position(call))
        else:
            cells = [each for each in call.operands if not _is_number(each)]
            is_cell = in_double and _has_twin(call) and bool(cells) and makers.keys() >= {*cells}
        if is_cell:
            makers[call.results[0]] = call

    # Boxing one call boxes those that it reads, and those that read it.
    pending = list(makers)
    while pending:
        value = pending.pop()
        if value not in makers:
            continue
        call = makers[value]
        wanted = readers.get(value, [])
        as_numbers = all(_wants_number(each, value, makers) for each in wanted)
        from_numbers = call.name == "[]" or all(_is_number(v) or v in makers for v in call.operands)
        if not (as_numbers and from_numbers and 0 < len(wanted) == reads[value]):
            del makers[value]
            pending += [*call.operands, *(each.results[0] for each in wanted)]
    return set(makers.values())


def _is_read_by_position(read: ir.Apply) -> bool:
    kind, rows, cols = read.operands[0].type.kind, read.named("rows"), read.named("cols")
    return (
        kind.overlaps(Kind.MATRIX)
        and _may_be_number(rows)
        and (cols is None or _may_be_number(cols))
    )


def _has_twin(call: ir.Apply) -> bool:
    return _TWINS.get(name_of(call)) == len(call.operands) and not any(call.names)


def _wants_number(reader: ir.Apply, value: ir.Value, makers: dict[ir.Value, ir.Apply]) -> bool:
    if reader.name != "[]" and reader.results[0] in makers:
        return True
    return _takes_number(reader) is value and reader.operands.count(value) == 1
