"""Rewrites of matrix products. Apache's library counts on these to stay within memory."""

from __future__ import annotations

from typing import NamedTuple

from .. import ir
from ..errors import Span
from ..rewrites import Replacement, Rewrite, Scope
from ..types import FEWEST_CELLS_TO_MASK, Kind

_LONGEST_CHAIN = 24
_LARGEST_MASKED_TREE = 32
_MOST_MASKS = 4
_AGGREGATES = ("sum", "rowSums", "colSums", "trace", "diag")


class _Factor(NamedTuple):
    value: ir.Value
    transposed: bool
    label: Span | None


def _is_product(statement: ir.Apply | None) -> bool:
    return (
        statement is not None
        and statement.name == "%*%"
        and all(map(_may_be_matrix, statement.operands[:2]))
    )


def _may_be_matrix(value: ir.Value) -> bool:
    """What `read` gives, and all that follows from it, is known to be a matrix only in the run."""
    return value.type.kind.overlaps(Kind.MATRIX)


def _is_small(value: ir.Value) -> bool:
    shape = value.type.shape
    return shape is not None and shape[0] * shape[1] < FEWEST_CELLS_TO_MASK


def _factors(product: ir.Apply) -> list[_Factor]:
    flags = [bool(flag.type.constant) for flag in product.operands[2:]] or [False, False]
    return list(map(_Factor, product.operands[:2], flags, product.labels))


def _product_operands(factors: list[_Factor]) -> list[ir.Value]:
    return [*(each.value for each in factors), *(ir.literal(each.transposed) for each in factors)]


def _product(scope: Scope, like: ir.Apply, factors: list[_Factor], result: ir.Value) -> ir.Apply:
    labels = [factor.label for factor in factors]
    return scope.apply(like.span, "%*%", _product_operands(factors), result, labels=labels)


def fold_transposes(scope: Scope, statement: ir.Apply) -> Replacement | None:
    """t(A) %*% B  ->  one product that reads A transposed, wherever t(A) was made"""
    if not _is_product(statement):
        return None
    factors, absorbed = _factors(statement), []
    for place, factor in enumerate(factors):
        inner = scope.maker(factor.value, "t")
        if inner and _may_be_matrix(inner.operands[0]):
            absorbed += [inner] if scope.temporary(factor.value) else []
            factors[place] = _Factor(inner.operands[0], not factor.transposed, inner.labels[0])
    if factors == _factors(statement):
        return None
    return Replacement([_product(scope, statement, factors, statement.results[0])], absorbed)


def negate_product(scope: Scope, statement: ir.Apply) -> Replacement | None:
    """-t(A) %*% B  ->  -(t(A) %*% B), for the sign binds tighter and would copy all of A"""
    if not _is_product(statement):
        return None
    left, right = _factors(statement)
    sign = scope.temporary(left.value)
    if sign is None or sign.name != "-" or len(sign.operands) != 1:
        return None
    inner = scope.maker(sign.operands[0], "t")
    if inner is None or not _may_be_matrix(inner.operands[0]):
        return None
    left = _Factor(inner.operands[0], not left.transposed, inner.labels[0])
    product = _product(scope, statement, [left, right], ir.Value(statement.results[0].type))
    negated = scope.apply(statement.span, "-", [*product.results], statement.results[0])
    return Replacement([product, negated], [sign])


def order_chain(scope: Scope, statement: ir.Apply) -> Replacement | None:
    """A %*% B %*% C  ->  one chain, which picks its order from the shapes that it meets"""
    if not _is_product(statement):
        return None
    factors: list[_Factor] = []
    absorbed: list[ir.Apply] = []
    pending = _factors(statement)[::-1]
    while pending:
        factor = pending.pop()
        inner = scope.temporary(factor.value)
        if inner is None or not _is_product(inner) or len(absorbed) + 2 >= _LONGEST_CHAIN:
            factors.append(factor)
            continue
        absorbed.append(inner)
        parts = _factors(inner)
        if factor.transposed:  # t(A %*% B) is t(B) %*% t(A)
            parts = [part._replace(transposed=not part.transposed) for part in parts[::-1]]
        pending += parts[::-1]
    if not absorbed:
        return None
    flags = ir.literal("".join("t" if factor.transposed else "n" for factor in factors))
    operands = [flags, *(factor.value for factor in factors)]
    labels = [None, *(factor.label for factor in factors)]
    chain = scope.apply(statement.span, "@chain", operands, statement.results[0], labels=labels)
    return Replacement([chain], absorbed)


def aggregate_product(scope: Scope, statement: ir.Apply) -> Replacement | None:
    """sum(A %*% B), and its row sums, column sums and diagonal  ->  the same from A and B alone"""
    if statement.name not in _AGGREGATES or len(statement.operands) != 1:
        return None
    product = scope.temporary(statement.operands[0])
    if product is None or not _is_product(product) or _is_small(product.results[0]):
        return None
    operands = [ir.literal(statement.name), *_product_operands(_factors(product))]
    result, labels = statement.results[0], [None, *product.labels]
    made = scope.apply(product.span, "@aggregate_product", operands, result, labels=labels)
    return Replacement([made], [product])


def _is_cellwise(statement: ir.Apply) -> bool:
    plain = all(each.type.kind.overlaps(Kind.MATRIX | Kind.NUMBER) for each in statement.operands)
    return plain and statement.is_cellwise


def _path_to_product(scope: Scope, value: ir.Value) -> list[ir.Apply] | None:
    """A product, and the cell-wise calls that lead from it to the value, in that order."""
    paths = [[made] for made in [scope.temporary(value)] if made]
    for tried, path in enumerate(paths):
        if _is_product(path[0]):
            return path
        if _is_cellwise(path[0]) and tried < _LARGEST_MASKED_TREE:
            paths += [[made, *path] for made in map(scope.temporary, path[0].operands) if made]
    return None


def _mask_of(step: ir.Apply, masked: ir.Value) -> ir.Value | None:
    """The operand whose zeros the step keeps, whatever the cells of the other one are."""
    if step.name not in ("*", "/") or _is_small(step.results[0]):
        return None
    left, right = step.operands
    mask = left if right is masked else right if step.name == "*" else None
    return mask if mask and _may_be_matrix(mask) else None


def mask_product(scope: Scope, statement: ir.Apply) -> Replacement | None:
    """W * f(A %*% B), W / f(A %*% B)  ->  if W is sparse, all of it at the non-zeros of W"""
    for operand in statement.operands[::-1]:
        if _mask_of(statement, operand) and (path := _path_to_product(scope, operand)):
            return Replacement(_with_masks(scope, [*path, statement], _MOST_MASKS), path)
    return None


def _with_masks(scope: Scope, path: list[ir.Apply], most: int) -> list[ir.Statement]:
    """The path under its last mask or, should that turn out to be dense, under the one before."""
    for end in range(len(path), 1, -1) if most else ():
        if mask := _mask_of(path[end - 1], path[end - 2].results[0]):
            return [*_masked(scope, mask, path[:end], most - 1), *path[end:]]
    return [*path]


def _masked(scope: Scope, mask: ir.Value, path: list[ir.Apply], more: int) -> list[ir.Statement]:
    product, *steps = path
    span, result = steps[-1].span, steps[-1].results[0]
    factors = _product_operands(_factors(product))
    sparse = [scope.apply(product.span, "@masked_product", [mask, *factors])]
    cells = {product.results[0]: sparse[0].results[0]}
    others = []
    for step in steps:
        for operand in step.operands:
            if operand not in cells:
                others.append(operand)
                cells[operand] = operand
                if _may_be_matrix(operand):
                    sparse.append(scope.apply(step.span, "@masked_cells", [mask, operand]))
                    cells[operand] = sparse[-1].results[0]
        operands = [cells[operand] for operand in step.operands]
        sparse.append(scope.apply(step.span, step.name, operands, names=step.names))
        cells[step.results[0]] = sparse[-1].results[0]
    sparse.append(scope.apply(span, "@unmask", [mask, cells[result]]))
    guard = scope.apply(
        span, "@can_mask", [mask, *factors, *(each for each in others if each is not mask)]
    )
    steps[-1].results = [ir.Value(result.type)]
    merged = ir.Phi(result, [sparse[-1].results[0], steps[-1].results[0]])
    otherwise = ir.Block([*_with_masks(scope, path[:-1], more), path[-1]])
    return [guard, ir.If(span, guard.results, [], [merged], ir.Block([*sparse]), otherwise)]


#: In the order in which they are applied, once transposes are folded.
PRODUCT_REWRITES: dict[str, Rewrite] = {
    "mask-product": mask_product,
    "order-chain": order_chain,
    "aggregate-product": aggregate_product,
    "negate-product": negate_product,
}
