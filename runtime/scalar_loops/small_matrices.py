"""A loop that also computes with small matrices, such as a row and a vector of weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...instructions.fused import folds
from ...instructions.fused.c_expressions import native_form
from ...instructions.random.blocks import BLOCK
from ...instructions.session import NO_SEED
from ...instructions.shapes import broadcast
from ...lang import ir
from ...lang.chain_order import Order, cheapest_order
from ...lang.errors import Fault
from ...lang.forms import only_form
from ...lang.fusion.groups import Role
from ...lang.fusion.regions import AGGREGATES
from ...lang.optimiser.effects import name_of
from ...lang.types import WHOLE_RANGE, Kind, Shape
from .eligibility import SIZES
from .formulas import DOUBLE, INT, NAMES, as_kind
from .held_matrices import Cells, HeldMatrices, count_of
from .translation import NEXT_SEED, Number, Untranslatable, is_range


class _Range(NamedTuple):
    """The positions that an index selects, from 0, and the test that they exist."""

    start: str
    length: int
    test: str


class MatrixTranslation(HeldMatrices):
    def _statement(self, statement: ir.Statement) -> None:
        name, operands = name_of(statement), statement.operands
        on_matrices = any(each.type.kind == Kind.MATRIX for each in (*operands, *statement.results))
        if isinstance(statement, ir.Fit) and on_matrices and statement.kind.overlaps(Kind.MATRIX):
            cells = self._cells(operands[0])
            self._own.update((result, self._copy(cells)) for result in statement.results)
        elif isinstance(statement, ir.RequireSet) and on_matrices:
            self._cells(operands[0])
        elif not isinstance(statement, ir.Apply):
            super()._statement(statement)
        elif name in ("[]", "[]=", "@cell"):
            self._access(statement)
        elif on_matrices or self._lacks_formula(statement):
            self._call(statement)
        else:
            super()._statement(statement)

    def _lacks_formula(self, call: ir.Apply) -> bool:
        on_numbers = all(each.type.kind.within(Kind.NUMBER) for each in call.operands)
        has_formula = (name_of(call), len(call.operands)) in NAMES
        return on_numbers and not has_formula and any(f.signature.cellwise for f in call.forms)

    def _call(self, call: ir.Apply) -> None:
        name, form = name_of(call), only_form(call)
        if form is None or len(call.results) != 1:
            raise Untranslatable
        [result], given = call.results, [call.operands[at] for at in form.slots if at is not None]
        if name == "rand":
            self._own[result] = self._random(call, form)
        elif name in SIZES and given[0] in self.matrices:
            super()._statement(call)
        elif name in SIZES:
            rows, cols = self._cells(given[0]).shape
            self._set(result, Number(INT, str((rows, cols, rows * cols)[SIZES.index(name)])))
        elif name == "as.scalar":
            self._set(result, Number(DOUBLE, f"{self._only_cell(given[0])} + 0.0"))
        elif name in AGGREGATES and len(given) == 1:
            self._aggregate(name, self._cells(given[0]), result)
        elif result.type.kind == Kind.MATRIX:
            self._own[result] = self._matrix_of(call, given)
        elif result.type.kind in (INT, DOUBLE) and self._lacks_formula(call):
            kind = result.type.kind
            self._set(result, Number(kind, as_kind(kind, DOUBLE, self._cellwise(call, given))))
        else:
            raise Untranslatable

    def _matrix_of(self, call: ir.Apply, given: list[ir.Value]) -> Cells:
        first, constants = given[0], [each.type.constant for each in given]
        is_matrix = first.type.kind == Kind.MATRIX
        match name_of(call), constants:
            case "t", _:
                return self._copy(self._cells(first).turned())
            case "as.matrix", _:
                shape = self._cells(first).shape if is_matrix else (1, 1)
                return self._filled(self._new(shape), self._cell(first))
            case "matrix", [_, int(rows), int(cols)] if not is_matrix:
                return self._filled(self._new((int(rows), int(cols))), self._cell(first))
            case "%*%", [_, _]:
                return self._product(*map(self._cells, given))
            case "%*%", [_, _, bool(), bool()]:
                return self._chain(given[:2], constants[2:])
            case "@chain", [str(flags), *_]:
                return self._chain(given[1:], [flag == "t" for flag in flags])
        try:
            widest = broadcast(*(self._cells(v) for v in given if v.type.kind == Kind.MATRIX))
        except Fault:
            raise Untranslatable from None
        return self._filled(self._new(widest or (0, 0)), self._cellwise(call, given))

    def _random(self, call: ir.Apply, form: ir.Form) -> Cells:
        """One dense block, of which nothing but the seed may be unknown here."""
        defaults = [ir.literal(each.default) for each in form.signature.parameters]
        *settings, seed = (
            default if at is None else call.operands[at]
            for default, at in zip(defaults, form.slots, strict=True)
        )
        constants: list[Any] = [each.type.constant for each in settings]
        rows, cols, low, high, density, pdf, _ = constants
        if None in constants or density != 1 or max(rows, cols) > BLOCK:
            raise Untranslatable
        if pdf == "uniform" and 0 < (width := float(high) - float(low)) < math.inf:
            fill, bounds = "fill_uniform", f"{float(low)}, {width * 2.0**-53}, "
        elif pdf == "normal":
            fill, bounds = "fill_normal", ""
        else:
            raise Untranslatable
        made = self._new((int(rows), int(cols)))
        self._emit(f"ints[0] = {self._converted(seed, INT)}")
        with self._suite(f"if ints[0] == {NO_SEED}:"):
            self._call_back(NEXT_SEED)
        self._emit("block_seeds(ints[0], 1, ints)")
        self._emit(f"{fill}(0, 1, {int(rows)}, {int(cols)}, {bounds}ints, {made.array})")
        return made

    def _cellwise(self, call: ir.Apply, given: list[ir.Value]) -> str:
        forms = [f for f in call.forms if f.signature.cellwise and len(f.slots) == len(given)]
        if not forms or (expression := native_form(forms[0].signature)) is None:
            raise Untranslatable
        name = f"cell{len(self._helpers)}"
        self._helpers.append(f"def {name}({', '.join('abc'[: len(given)])}): return {expression}")
        return f"{name}({', '.join(map(self._cell, given))})"

    def _chain(self, values: Sequence[ir.Value], flags: Sequence[object]) -> Cells:
        factors = [self._cells(v).turned(flag) for v, flag in zip(values, flags, strict=True)]
        sizes = (factors[0].shape[0], *(each.shape[1] for each in factors))

        def compute(order: Order) -> Cells:
            return factors[order] if isinstance(order, int) else self._product(*map(compute, order))

        return compute(cheapest_order(sizes, (1.0,) * len(factors)))

    def _product(self, A: Cells, B: Cells) -> Cells:
        made, depth = self._new((A.shape[0], B.shape[1])), A.shape[1]
        if depth != B.shape[0]:
            raise Untranslatable
        with self._over("ij", made.shape):
            self._emit("dot = 0.0")
            with self._over("k", [depth]):
                self._emit(f"dot += term({A.at('i', 'k')}, {B.at('k', 'j')})")
            self._emit(f"{made.at('i', 'j')} = dot")
        return made

    def _aggregate(self, name: str, X: Cells, result: ir.Value) -> None:
        role, fold, (rows, cols) = AGGREGATES[name], folds.fold_of(name), X.shape
        count_of(X.shape)
        fold = folds.EXACT_SUM if fold == folds.SUM else fold
        shape = (rows if role is Role.ROW_AGGREGATE else 1), 1
        shape = (1, cols) if role is Role.COLUMN_AGGREGATE else shape
        made, across = self._new(shape), (rows // shape[0], cols // shape[1])
        with self._over("ij", shape):
            self._emit(f"folded, beside = start({fold}, splat(0.0, 1))")
            with self._over("ij", across):
                column = "j" if across[1] > 1 else "0"
                cell = f"splat({X.at('i', 'j')}, 1)"
                self._emit(f"folded, beside = step({fold}, folded, beside, {cell}, {column})")
            divisor = count_of(across) if "mean" in name.lower() else 1
            self._emit(f"{made.at('i', 'j')} = finish({fold}, folded, beside) / {divisor}")
        if role is Role.TOTAL:
            self._set(result, Number(DOUBLE, f"{made.at('i', 'j')} + 0.0"))
        else:
            self._own[result] = made

    def _access(self, access: ir.Apply) -> None:
        source, [result] = access.operands[0], access.results
        X, indices = self._cells(source), [access.named("rows"), access.named("cols")]
        if access.name == "@cell":
            indices = [*access.operands[1:3]]
        at = self.matrices.get(source)
        sizes = map(str, X.shape) if at is None else (f"rows{at}", f"cols{at}")
        down, across = map(self._range, indices, X.shape, sizes)
        shape = down.length, across.length
        cell = X.at(
            *(r.start + f" + {n}" * (r.length > 1) for r, n in ((down, "i"), (across, "j")))
        )
        with self._suite(f"if {down.test} and {across.test}:"):
            if access.name == "[]":
                self._own[result] = self._filled(self._new(shape), cell)
            elif access.name == "[]=":
                self._assign(access, shape, cell)
            elif shape == (1, 1):
                unsign = "" if access.operands[3].type.constant else " + 0.0"
                self._set(result, Number(DOUBLE, cell + unsign))
            else:
                raise Untranslatable
        with self._suite("else:"):
            self._in_python(access)

    def _assign(self, access: ir.Apply, shape: Shape, cell: str) -> None:
        """The target is never read again, so the result takes its cells."""
        (target, value), [result] = access.operands[:2], access.results
        if value.type.kind == Kind.MATRIX and self._cells(value).shape != shape:
            raise Untranslatable
        new = self._cell(value)
        with self._over("ij", shape):
            self._emit(f"{cell} = {new}")
        if target in self._own:
            self._own[result] = self._own[target]
        else:
            self.matrices[result] = self.matrices[target]
            self.written.add(self.matrices[target])

    def _range(self, index: ir.Value | None, size: int, exact_size: str) -> _Range:
        if index is not None and not is_range(index):
            if index.type.kind == Kind.MATRIX:
                position = as_kind(INT, DOUBLE, self._only_cell(index))
            else:
                position = self._converted(index, INT)
            return _Range(f"{position} - 1", 1, f"1 <= {position} <= {exact_size}")
        match WHOLE_RANGE if index is None else index.type.constant:
            case (None, None):
                return _Range("0", size, "True")
            case (int(first), int(last)) if 1 <= first <= last:
                return _Range(str(first - 1), last - first + 1, f"{int(last)} <= {exact_size}")
        raise Untranslatable
