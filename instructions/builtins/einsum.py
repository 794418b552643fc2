"""Sums of products in index notation."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ...lang.errors import Fault, count_of
from ...lang.types import Kind, Shape, Type, size_text
from ..allocation import require_room
from ..registry import builtin
from ..shapes import Shaped
from ..sparse_einsum import contract
from ..sparsity import all_finite
from ..values import Dense, Matrix

_EQUATION = re.compile(r"([a-zA-Z]{1,2}(?:,[a-zA-Z]{1,2})*)->([a-zA-Z]{0,2})")
# By default no intermediate may outgrow the inputs, which can leave one loop over all indices.
_PLAN = ("greedy", 2**27)


def _parse(equation: str) -> tuple[list[str], str]:
    """The indices of each operand, and those of the result."""
    match = _EQUATION.fullmatch(equation.replace(" ", ""))
    if match is None:
        raise Fault(
            f'einsum cannot read the equation "{equation}"',
            'give each matrix one or two letters, and the result at most two: "ij,jk->ik"',
        )
    terms, result = match[1].split(","), match[2]
    if len(set(result)) < len(result) or not set(result) <= set(match[1]):
        raise Fault(f'the result of "{equation}" must have different indices that its inputs use')
    return terms, result


def _result_shape(equation: str, *operands: Shaped) -> Shape | None:
    terms, result = _parse(equation)
    if len(terms) != len(operands):
        wanted = count_of(len(terms), "input")
        raise Fault(f'the equation "{equation}" has {wanted}, but einsum is given {len(operands)}')
    lengths: dict[str, int] = {}
    for term, operand in zip(terms, operands, strict=True):
        rows, cols = operand.shape
        if len(term) == 1 and 1 not in operand.shape:
            raise Fault(
                f"einsum needs a vector for '{term}', not a {size_text((rows, cols))} matrix"
            )
        for index, length in zip(term, (rows, cols) if term[1:] else (rows * cols,), strict=True):
            if lengths.setdefault(index, length) != length:
                raise Fault(f"einsum finds the lengths {lengths[index]} and {length} for '{index}'")
    if not result:
        return None
    return lengths[result[0]], lengths[result[1]] if result[1:] else 1


def _result_type(equation: Type, *operands: Type) -> Type:
    if not isinstance(equation.constant, str):
        return Type(Kind.MATRIX | Kind.DOUBLE)
    return Type(Kind.DOUBLE if equation.constant.rstrip().endswith(">") else Kind.MATRIX)


def _gradient(arguments: Mapping[str, Type]) -> str:
    """For each operand, the einsum in which it and the result change places."""
    if not isinstance(equation := arguments["equation"].constant, str):
        raise Fault("einsum has no gradient unless its equation is known before the run")
    terms, result = _parse(equation)
    lines = []
    for place, term in enumerate(terms, 1):
        name, indices = f"operands{place}", "".join(dict.fromkeys(term))
        factors = [(each, f"operands{at}") for at, each in enumerate(terms, 1) if at != place]
        factors += [(result, "g")] if result else []
        known = "".join(each for each, _ in factors)
        # An index that only this operand has is summed over, so its gradient is the same along it.
        for index, size in zip(
            indices, ("nrow", "ncol") if term[1:] else ("length",), strict=False
        ):
            factors += [(index, f"matrix(1, {size}({name}), 1)")] * (index not in known)
        inputs, operands = zip(*factors, strict=True)
        total = f'einsum("{",".join(inputs)}->{indices}", {", ".join(operands)})'
        if not term[1:]:
            total = f"matrix({total}, nrow({name}), ncol({name}))"
        elif indices != term:
            total = f"diag({total})"
        lines.append(f"d{name} = {total}" + " * g" * (not result))
    return "\n".join(lines)


@builtin(
    "einsum(string equation, matrix... operands) -> matrix|double",
    shape=_result_shape,
    infer=_result_type,
    example='einsum("ij,kj->ik", X, Y)',
    gradient=_gradient,
)
def einsum(xp: Any, equation: str, *operands: Dense) -> Any:
    """Sums of products in index notation. One result index gives a column, none a scalar."""
    terms, result = _parse(equation)
    shape = _result_shape(equation, *operands)
    if shape is not None:
        require_room(xp, shape, operands[0].dtype)
    arrays = [X if term[1:] else X.ravel() for term, X in zip(terms, operands, strict=True)]
    cells = xp.einsum(f"{','.join(terms)}->{result}", *arrays, optimize=_PLAN)
    return cells[()] if shape is None else cells.reshape(shape)


@einsum.sparse
def _(equation: str, *operands: Matrix) -> Any:
    terms, result = _parse(equation)
    return contract(terms, operands, result) if all(map(all_finite, operands)) else NotImplemented
