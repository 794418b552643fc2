"""A region's calls as operations on values of known shapes."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import NamedTuple

from .. import ir
from ..chain_order import Order, cheapest_order
from ..errors import Fault
from ..forms import possible_forms
from ..signatures import Builtins, Signature
from ..types import FEWEST_CELLS_TO_MASK, SCALAR_KINDS, Kind, Scalar, Shape
from .groups import Form, Role
from .regions import AGGREGATES, Region, is_fusible

NUMBER = Form(None)
# The shares of non-zeros between which a chain's order must not change, if it is to be fixed.
_DENSITIES = (1e-4, 0.1)


class Operation(NamedTuple):
    """A call of a builtin. Values are numbered, and a value's number is called its slot."""

    builtin: Signature
    arguments: tuple[int, ...]
    result: int
    origin: ir.Apply
    #: None if it cannot be part of a group.
    role: Role | None


class Operations:
    """Raises `Fault` if the calls would fail, or do anything but arithmetic."""

    def __init__(self, region: Region, inputs: Sequence[Form], builtins: Builtins) -> None:
        self._builtins = builtins
        #: By slot. The region's inputs come first.
        self.forms = list(inputs)
        self.input_count = len(inputs)
        self.literals: dict[int, Scalar] = {}
        self._makers: dict[int, Operation] = {}
        self._may_be_sparse = {slot for slot, form in enumerate(inputs) if form.sparse}
        self._slots = {value: slot for slot, value in enumerate(region.inputs)}
        self._follow(region.statements)
        self.outputs = [self._slots[value] for value in region.outputs]

    def needed(self) -> list[Operation]:
        """Those that lead to an output, each after those that it reads."""
        read, kept = set(self.outputs), []
        for operation in reversed(self._makers.values()):
            if operation.result in read:
                read.update(operation.arguments)
                kept.append(operation)
        return kept[::-1]

    def _follow(self, statements: Sequence[ir.Statement]) -> None:
        for statement in statements:
            operands = list(map(self._slot, statement.operands))
            if isinstance(statement, ir.Apply) and is_fusible(statement):
                self._origin = statement
                self._slots[statement.results[0]] = self._call(statement, operands)
            elif isinstance(statement, ir.If) and self.literals.get(operands[0]) is False:
                self._follow(statement.otherwise.statements)
                for phi in statement.phis:
                    self._slots[phi.value] = self._slot(phi.inputs[1])
            else:
                raise Fault("no arithmetic")

    def _slot(self, value: ir.Value) -> int:
        return self._literal(value.type.constant) if value.literal else self._slots[value]

    def _literal(self, value: object) -> int:
        if not isinstance(value, int | float | str):
            raise Fault("no scalar")
        self.literals[len(self.forms)] = value
        self.forms.append(NUMBER)
        return len(self.forms) - 1

    def _kind(self, slot: int) -> Kind:
        if slot in self.literals:
            return SCALAR_KINDS[type(self.literals[slot])]
        return Kind.MATRIX if self.forms[slot].shape else Kind.DOUBLE

    def _call(self, call: ir.Apply, operands: list[int]) -> int:
        forms, _ = possible_forms(call.forms, list(map(self._kind, operands)))
        if not forms:
            raise Fault("no form fits")
        builtin, places = forms[0]
        arguments = [
            self._literal(builtin.parameter_at(slot).default) if at is None else operands[at]
            for slot, at in enumerate(places)
        ]
        match builtin.name:
            case "@chain":
                return self._chain(builtin, arguments)
            case "@can_mask":
                return self._can_mask(arguments[0])
            case "@sum_to":
                return self._sum_to(builtin, *arguments)
            case "@spread":
                return self._spread(builtin, *arguments)
        return self._add(builtin, arguments)

    def _named(self, name: str, *arguments: int) -> int:
        return self._add(self._builtins[name][0], list(arguments))

    def _add(self, builtin: Signature, arguments: list[int]) -> int:
        shape = self._shape(builtin, arguments)
        role, sparse = None, [self.forms[slot].sparse for slot in arguments]
        if builtin.cellwise:
            arguments, role = self._without_spreading(arguments, shape), Role.CELL
        elif builtin.name in AGGREGATES and len(arguments) == 1 and self.forms[arguments[0]].shape:
            role = AGGREGATES[builtin.name]
        elif builtin.name == "%*%":
            role = self._role_of_product(*arguments[2:])
            sparse[0] = False
        form = Form(shape, shape is not None and self._stays_sparse(builtin, arguments))
        return self._record(builtin, arguments, form, None if any(sparse) else role)

    def _record(
        self, builtin: Signature, arguments: list[int], form: Form, role: Role | None = None
    ) -> int:
        result = len(self.forms)
        self.forms.append(form)
        is_aggregate = builtin.name in AGGREGATES and len(arguments) == 1
        if not is_aggregate and not self._may_be_sparse.isdisjoint(arguments):
            self._may_be_sparse.add(result)
        self._makers[result] = Operation(builtin, tuple(arguments), result, self._origin, role)
        return result

    def _shape(self, builtin: Signature, arguments: list[int]) -> Shape | None:
        if builtin.results[0].within(Kind.SCALAR):
            return None
        if builtin.shape is None or builtin.results[0] != Kind.MATRIX:
            raise Fault("no known shape")
        known = [
            SimpleNamespace(shape=shape)
            if (shape := self.forms[slot].shape)
            else self.literals.get(slot, 1.0)
            for slot in arguments
        ]
        rows, cols = builtin.shape(*builtin.shape_arguments(known))
        return rows, cols

    def _role_of_product(self, *flags: int) -> Role | None:
        if not self.literals.keys() >= set(flags):
            raise Fault("no known shape")
        transpose_a, transpose_b = (self.literals[flag] for flag in flags)
        return Role.PRODUCT if not transpose_a else None if transpose_b else Role.CROSS_PRODUCT

    def _stays_sparse(self, builtin: Signature, arguments: list[int]) -> bool:
        """A guess. A kernel that meets another form than was planned declines to run."""
        sparse = [self.forms[slot].sparse for slot in arguments if self.forms[slot].shape]
        if builtin.name in AGGREGATES and len(arguments) == 1:
            return False
        if builtin.name in ("*", "/", "&"):
            return any(sparse)
        return all(sparse) and (builtin.name not in ("+", "-") or len(sparse) == len(arguments))

    def _chain(self, builtin: Signature, arguments: list[int]) -> int:
        shape = self._shape(builtin, arguments)
        flags, factors = str(self.literals[arguments[0]]), arguments[1:]
        forms = [self.forms[slot] for slot in factors]
        shapes = [
            (form.shape or (1, 1))[:: -1 if flag == "t" else 1]
            for form, flag in zip(forms, flags, strict=True)
        ]
        sizes = (shapes[0][0], *(cols for _, cols in shapes))
        orders = {
            cheapest_order(sizes, tuple(density if form.sparse else 1.0 for form in forms))
            for density in _DENSITIES
        }
        if len(orders) > 1:
            return self._record(builtin, arguments, Form(shape))

        def compute(order: Order) -> tuple[int, int]:
            if isinstance(order, int):
                return factors[order], self._literal(flags[order] == "t")
            (A, transpose_a), (B, transpose_b) = map(compute, order)
            return self._named("%*%", A, B, transpose_a, transpose_b), self._literal(False)

        return compute(orders.pop())[0]

    def _can_mask(self, mask: int) -> int:
        rows, cols = self.forms[mask].shape or (1, 1)
        if mask in self._may_be_sparse and cols > 1 and rows * cols >= FEWEST_CELLS_TO_MASK:
            raise Fault("the cells decide")
        return self._literal(False)

    def _sum_to(self, builtin: Signature, slot: int, like: int) -> int:
        given, wanted = self.forms[slot].shape, self.forms[like].shape
        if given is None or any(n not in (1, m) for n, m in zip(wanted or (), given, strict=False)):
            return self._record(builtin, [slot, like], Form(wanted))
        if wanted is None:
            return self._named("sum", slot)
        if wanted[1] != given[1]:
            slot = self._named("rowSums", slot)
        return self._named("colSums", slot) if wanted[0] != given[0] else slot

    def _spread(self, builtin: Signature, slot: int, like: int) -> int:
        shape = self.forms[like].shape
        if shape and shape == self.forms[slot].shape:
            return slot
        return self._record(builtin, [slot, like], Form(shape))

    def _without_spreading(self, arguments: list[int], shape: Shape | None) -> list[int]:
        """A cell-wise call stretches its operands by itself, if one has the whole shape."""
        makers = [self._makers.get(slot) for slot in arguments]
        bare = [
            maker.arguments[0] if maker and maker.builtin.name == "@spread" else slot
            for slot, maker in zip(arguments, makers, strict=True)
        ]
        return bare if any(self.forms[slot].shape == shape for slot in bare) else arguments
