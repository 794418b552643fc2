"""What a statement does besides giving its results. Whatever is not known here may do anything."""

from __future__ import annotations

from enum import Enum

from .. import ir
from ..forms import only_form
from ..types import Kind

ROW_AGGREGATES = ("rowSums", "rowMeans", "rowMins", "rowMaxs", "rowVars", "rowSds", "rowProds")
COLUMN_AGGREGATES = tuple(name.replace("row", "col") for name in ROW_AGGREGATES)
#: On matrices these work whatever the shape is.
TAKE_ANY_MATRIX = frozenset([
    "t", "rev", "nrow", "ncol", "length", "sum", "mean", "min", "max", "var", "sd", "prod",
    "rowIndexMax", "rowIndexMin", "cumsum", *ROW_AGGREGATES, *COLUMN_AGGREGATES,
])  # fmt: skip
#: On matrices and numbers these work whenever their shape rule passes, as all cell-wise ones do.
NEED_ONLY_SHAPES = frozenset([
    "%*%", "[]", "[]=", "matrix", "seq", "cbind", "rbind", "diag", "trace", "as.scalar",
    "bias_add", "bias_multiply", "conv2d", "conv2d_backward_data", "conv2d_backward_filter",
    "max_pool", "max_pool_backward", "avg_pool", "avg_pool_backward", "softmax",
])  # fmt: skip
_MAY_LEAVE_THE_INTS = ("+", "-", "*", "%%", "%/%", "abs")
_TAKE_ANY_NUMBER = ("as.double", "as.integer", "as.logical", "as.matrix", ":", "@brackets")
_TAKE_ANY_SCALAR = ("+", "==", "!=")
#: Not pure, but nothing shows that they ran once the script has failed.
_LEAVE_NO_TRACE = ("rand", "sample", "time")


class Risk(Enum):
    """How a statement may end other than with its results. Lack of memory does not count."""

    NONE = "none"
    SHAPES = "its shape rule may fail"
    FAULT = "it may fail"
    EFFECT = "it may have an effect"


def is_pure(statement: ir.Statement) -> bool:
    if isinstance(statement, ir.Apply):
        return statement.is_pure
    return isinstance(statement, ir.Fit | ir.RequireSet | ir.IsSet)


def leaves_trace(statement: ir.Statement) -> bool:
    """Whether it would show if a later statement failed ahead of this one, or of any inside it."""
    return not all(
        is_pure(each) or isinstance(each, ir.Compound) or name_of(each) in _LEAVE_NO_TRACE
        for each in ir.flattened(statement)
    )


def name_of(statement: ir.Statement) -> str:
    """The builtin that the statement calls, under its main name, or ""."""
    return statement.forms[0].signature.name if isinstance(statement, ir.Apply) else ""


def is_cellwise(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.Apply) and statement.is_cellwise


def risk_of(statement: ir.Statement) -> Risk:
    if not is_pure(statement):
        return Risk.EFFECT
    if not isinstance(statement, ir.Apply) or len(statement.results) != 1:
        return Risk.FAULT
    form = only_form(statement)
    if form is None or statement.results[0].type.kind == Kind.ANY:  # as after a known fault
        return Risk.FAULT
    kinds = [operand.type.kind for operand in statement.operands]
    name = form.signature.name
    if all(kind.within(Kind.SCALAR) for kind in kinds) and name not in ("matrix", "seq"):
        return Risk.NONE if _is_safe_on_scalars(statement, kinds) else Risk.FAULT
    if not all(kind == Kind.MATRIX or kind.within(Kind.NUMBER | Kind.BRACKETS) for kind in kinds):
        return Risk.FAULT
    on_one_matrix = kinds.count(Kind.MATRIX) == 1
    if on_one_matrix and (name in TAKE_ANY_MATRIX or form.signature.cellwise):
        return Risk.NONE
    indices = statement.named("rows"), statement.named("cols")
    is_gather = name in ("[]", "[]=") and any(each and each.holds_memory for each in indices)
    if is_gather or not (name in NEED_ONLY_SHAPES or form.signature.cellwise):
        return Risk.FAULT
    # The checker gives a result its shape only by running the rule.
    matrices = [each for each in (*statement.operands, *statement.results) if each.holds_memory]
    return Risk.NONE if all(each.type.shape for each in matrices) else Risk.SHAPES


def _is_safe_on_scalars(statement: ir.Apply, kinds: list[Kind]) -> bool:
    name, gives = name_of(statement), statement.results[0].type.kind
    if name in _MAY_LEAVE_THE_INTS and gives.overlaps(Kind.INT):
        return False
    on_numbers = all(kind.within(Kind.NUMBER) for kind in kinds)
    return name in _TAKE_ANY_SCALAR or (
        on_numbers and (name in _TAKE_ANY_NUMBER or is_cellwise(statement))
    )
