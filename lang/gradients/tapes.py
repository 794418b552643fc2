"""Bringing values of the forward pass to where the backward pass reads them.

Those of a branch leave it through new phis. Those of a loop's round, or of a call, go into a
record. A round's record also holds that of the round before, and this chain is the loop's tape.
Records are lists with gradients of their own, so a backward pass can be reversed in its turn.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from .. import ir
from ..optimiser.editing import Substitution
from ..types import Kind
from .emitter import Emitter

_NEVER_VARIED = Kind.BOOLEAN | Kind.STRING | Kind.BRACKETS
# Of their last operand, these read only the shape.
_READ_LAST_SHAPE = ("nrow", "ncol", "length", "@sum_to", "@spread", "@zeros_like", "@element")


def keep_needed(block: ir.Block, needed: set[ir.Value]) -> None:
    """Drop what leads neither to the needed values nor to a message. Adds what is still read."""
    kept = []
    for statement in reversed(block.statements):
        if isinstance(statement, ir.If):
            statement.phis = [phi for phi in statement.phis if phi.value in needed]
            needed.update(value for phi in statement.phis for value in phi.inputs)
            for arm in statement.blocks:
                keep_needed(arm, needed)
            is_needed = bool(statement.phis) or any(arm.statements for arm in statement.blocks)
        else:
            is_needed = _reports(statement) or not needed.isdisjoint(ir.made_by(statement))
        if is_needed:
            kept.append(statement)
            needed.update(*map(ir.read_by, ir.flattened(statement)))
    block.statements = kept[::-1]


def _reports(statement: ir.Statement) -> bool:
    calls = (each for each in ir.flattened(statement) if isinstance(each, ir.Apply))
    return any(call.name in ("stop", "@warn") for call in calls)


def _made_in(block: ir.Block) -> set[ir.Value]:
    return set().union(*map(ir.made_by, block.statements))


class BackwardBlock:
    """A block of the backward pass, and the values that it ends with."""

    def __init__(self, emitter: Emitter, block: ir.Block, ends: Sequence[ir.Value]) -> None:
        keep_needed(block, set(ends))
        self._emitter = emitter
        self._function = ir.Function("", emitter.span, [], block, list(ends))

    @property
    def ends(self) -> list[ir.Value]:
        return self._function.results

    def take_from_arm(self, branch: ir.If, side: int) -> None:
        """Read the values of a forward arm from phis of its branch."""
        stand_ins = {}
        for value in self._reads_of(_made_in(branch.blocks[side])):
            stand_ins[value] = ir.Value(value.type, value.name, maybe_unset=True)
            inputs = [ir.UNSET, value] if side else [value, ir.UNSET]
            branch.phis.append(ir.Phi(stand_ins[value], inputs))
        self._substitute(stand_ins)

    def take_from_record(
        self, forward: ir.Block, own: Collection[ir.Value], record: ir.Value, *first: ir.Value
    ) -> ir.Value:
        """Read the values of a forward block, and its `own`, from a record. Gives the record that
        the forward block now ends by making, which begins with the fields `first`."""
        emitter, block = self._emitter, self._function.body
        values = self._reads_of({*own, *_made_in(forward)})
        cells_read = {*self.ends}.union(*map(_cells_read_by, ir.walk(block)))
        with emitter.inside(forward):
            kept = [
                emitter.emit("@outline", value)
                if value.type.kind == Kind.MATRIX and value not in cells_read
                else value
                for value in values
            ]
            made = emitter.emit("@record", *first, *kept)
        with emitter.inside(ir.Block()) as opening:
            stand_ins = {
                value: field(emitter, record, position, value.type.kind)
                for position, value in enumerate(values, len(first) + 1)
            }
        for value, stand_in in stand_ins.items():
            stand_in.maybe_unset = value.maybe_unset
        self._substitute(stand_ins)
        block.statements[:0] = opening.statements
        return made

    def _reads_of(self, values: Collection[ir.Value]) -> list[ir.Value]:
        """Those of the values that must be brought here. The others become literals."""
        read = [value for each in ir.walk(self._function.body) for value in ir.read_by(each)]
        read = [value for value in dict.fromkeys([*read, *self.ends]) if value in values]
        known = {value: ir.Value(value.type, literal=True) for value in filter(_is_fixed, read)}
        self._substitute(known)
        return [value for value in read if value not in known]

    def _substitute(self, stand_ins: Mapping[ir.Value, ir.Value]) -> None:
        substitution = Substitution()
        for value, stand_in in stand_ins.items():
            substitution.add(value, stand_in)
        substitution.apply(self._function)


def _cells_read_by(statement: ir.Statement) -> list[ir.Value]:
    """What the statement reads, but for the matrices of which it needs only the shape."""
    if isinstance(statement, ir.Apply) and statement.name in _READ_LAST_SHAPE:
        return statement.operands[:-1]
    return ir.read_by(statement)


def _is_fixed(value: ir.Value) -> bool:
    type = value.type
    return type.constant is not None and type.kind.within(_NEVER_VARIED) and not value.maybe_unset


def field(emitter: Emitter, record: ir.Value, position: int, kind: Kind) -> ir.Value:
    return emitter.emit("@field", record, ir.literal(position), ir.literal(int(kind or Kind.ANY)))
