"""Which loops may become machine code, as far as that shows before they run."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator

from ...lang import ir
from ...lang.fusion.regions import AGGREGATES, chooses_mask
from ...lang.optimiser.effects import is_cellwise, is_pure, name_of
from ...lang.ownership import Ownership
from ...lang.types import Kind
from .formulas import NAMES

SIZES = ("nrow", "ncol", "length")
#: Of a small matrix.
MOST_CELLS = 2**12
_MOST_STATEMENTS, _MOST_WITH_MATRICES = 2000, 300
_WORK_OF_CALL = 50
_ON_MATRICES = {*AGGREGATES, "%*%", "@chain", "@can_mask", "t", "as.matrix", "as.scalar"}


def is_scalar_loop(loop: ir.Loop, ownership: Ownership) -> bool:
    """Whether it only computes with numbers, and reads and writes cells in place."""
    return _qualifies(loop, ownership, _is_on_numbers, _MOST_STATEMENTS)


def is_small_matrix_loop(loop: ir.Loop, ownership: Ownership) -> bool:
    """Whether all else that it does is simple arithmetic on matrices that may be small."""

    def suits(call: ir.Apply) -> bool:
        return _is_on_numbers(call) or _is_on_small_matrices(call)

    return _qualifies(loop, ownership, suits, _MOST_WITH_MATRICES)


def is_about_text(statement: ir.Statement) -> bool:
    """Whether it builds, tests or prints a string. Machine code calls Python for that."""
    if not isinstance(statement, ir.Apply) or any(statement.names):
        return False
    kinds = [each.type.kind for each in (*statement.operands, *statement.results)]
    has_text = statement.name in ("print", "stop") or (is_pure(statement) and Kind.STRING in kinds)
    return has_text and all(kind.overlaps(Kind.SCALAR) for kind in kinds)


def origins_in(statements: Iterable[ir.Statement]) -> dict[ir.Value, list[ir.Value]]:
    """For each phi and indexed assignment, the values whose place it may take."""
    origins: dict[ir.Value, list[ir.Value]] = {}
    for statement in statements:
        if isinstance(statement, ir.Compound):
            origins.update((phi.value, phi.inputs) for phi in statement.phis)
        elif name_of(statement) == "[]=":
            origins[statement.results[0]] = statement.operands[:1]
    return origins


def reached(
    statement: ir.Statement, in_branch: bool = False
) -> Iterator[tuple[ir.Statement, bool]]:
    """It and those inside it that dense matrices can reach, and whether each is inside an `if`."""
    yield statement, in_branch
    for block in statement.blocks[chooses_mask(statement) :]:
        for inner in block.statements:
            yield from reached(inner, in_branch or isinstance(statement, ir.If))


def work_of_round(loop: ir.Loop) -> int:
    """In scalar statements, of which a call on small matrices is worth many. Inner loops count
    for themselves."""
    return 1 + sum(_work(each) for block in loop.blocks for each in block.statements)


def _work(statement: ir.Statement) -> int:
    if isinstance(statement, ir.If):
        arms = statement.blocks[chooses_mask(statement) :]
        return 1 + max(sum(map(_work, arm.statements)) for arm in arms)
    is_call = isinstance(statement, ir.Apply) and not _is_on_numbers(statement)
    return _WORK_OF_CALL if is_call and not is_about_text(statement) else 1


def _qualifies(
    loop: ir.Loop, ownership: Ownership, suits: Callable[[ir.Apply], bool], most: int
) -> bool:
    statements = []
    for statement, in_branch in reached(loop):
        statements.append(statement)
        if isinstance(statement, ir.Apply):
            copies = name_of(statement) == "[]=" and not ownership.may_write_in_place(statement)
            is_native = (in_branch and is_about_text(statement)) or (
                suits(statement) and not copies
            )
        elif isinstance(statement, ir.For):
            is_native = statement.parallel is None or statement is loop  # one run of a parfor
        else:
            is_native = isinstance(statement, ir.Compound | ir.RequireSet | ir.Fit)
        if not is_native or len(statements) > most:
            return False
    return _never_shared(statements, ownership)


def _is_on_numbers(call: ir.Apply) -> bool:
    name, operands = name_of(call), call.operands
    if name == "[]=":
        return all(each.type.kind.overlaps(Kind.NUMBER) for each in [operands[1], *operands[3:]])
    on_numbers = all(each.type.kind.overlaps(Kind.NUMBER) for each in operands)
    is_formula = (name, len(operands)) in NAMES and on_numbers and not any(call.names)
    return len(call.results) == 1 and (is_formula or name == "@cell" or name in SIZES)


def _is_on_small_matrices(call: ir.Apply) -> bool:
    name, operands = name_of(call), call.operands
    is_access = name in ("[]", "[]=")
    whole = operands[1:] if is_access else operands
    if name != "[]=":
        whole = [*whole, *call.results]
    if len(call.results) != 1 or any(math.prod(v.type.shape or ()) > MOST_CELLS for v in whole):
        return False
    if name in ("matrix", "rand"):
        return call.results[0].type.shape is not None
    return is_access or name in _ON_MATRICES or (is_cellwise(call) and not is_about_text(call))


def _never_shared(statements: list[ir.Statement], ownership: Ownership) -> bool:
    """Whether each matrix that is written stays its one owner's through every phi."""
    loop, origins = statements[0], origins_in(statements)
    assert isinstance(loop, ir.Loop)
    origins.update((phi.value, phi.inputs[1:]) for phi in loop.phis)
    made = {value for statement in statements for value in ir.made_by(statement)}
    shared: set[ir.Value] = set()
    for statement in statements:
        if isinstance(statement, ir.Compound):
            dying = [block.moved for block in statement.blocks]
            if isinstance(statement, ir.Loop):
                dying = [statement.moved, statement.body.moved]
            for side in range(statement is loop, 2):
                inputs = [phi.inputs[side] for phi in statement.phis]
                shared |= set(inputs) - ownership.handed_over(inputs, dying[side])
    written = [each.operands[0] for each in statements if name_of(each) == "[]="]
    for value in written:
        if value in shared or value not in made:
            return False
        written += origins.pop(value, ())
    return True
