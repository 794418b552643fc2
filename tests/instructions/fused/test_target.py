"""What the CPU agrees to fuse, when it declines, and whose memory it reuses."""

import math
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse

from dmlrt.instructions.fused.c_expressions import native_expression
from dmlrt.instructions.fused.target import HostTarget
from dmlrt.instructions.native.functions import native_source
from dmlrt.instructions.native.policy import Policy
from dmlrt.instructions.registry import builtin_table
from dmlrt.lang.fusion.groups import Constant, Form, Group, Node, Role

SHAPE = (40, 6)
SESSION = SimpleNamespace(dtype=np.dtype(float), threads=2, native=Policy("at once"))


def node(role, name, operands, shape):
    forms = [each for each in builtin_table()[name] if each.cellwise == (role is Role.CELL)]
    return Node(role, forms[0], operands, shape)


def doubling(**options):
    nodes = (node(Role.CELL, "*", (0, Constant(2.0)), SHAPE),)
    return HostTarget(**options).kernel([Group(*SHAPE, False, (Form(SHAPE),), nodes, (1,))])


def test_an_operand_that_nothing_else_holds_is_reused():
    operands = [np.ones(SHAPE)]
    assert doubling(reuse=False)(SESSION, operands)[0] is not operands[0]
    assert doubling()(SESSION, operands)[0] is operands[0]
    assert (operands[0] == 2).all()


def read_only(X):
    X.flags.writeable = False


@pytest.mark.parametrize("hold", [lambda X: X, lambda X: X[1:], memoryview, weakref.ref, read_only])
def test_an_operand_that_may_be_seen_is_left_alone(hold):
    operands = [np.ones(SHAPE)]
    _held = hold(operands[0])
    assert (doubling()(SESSION, operands)[0] == 2).all()
    assert (operands[0] == 1).all()


def test_a_view_is_left_alone():
    lent = np.ones((80, 6))
    assert (doubling()(SESSION, [lent[:40]])[0] == 2).all()
    assert (lent == 1).all()


def test_an_operand_that_a_later_stage_reads_is_left_alone():
    nodes = (
        node(Role.CELL, "*", (0, Constant(2.0)), SHAPE),
        node(Role.ROW_AGGREGATE, "rowSums", (1,), (40, 1)),
        node(Role.CELL, "+", (0, 2), SHAPE),
    )
    kernel = HostTarget().kernel([Group(*SHAPE, True, (Form(SHAPE),), nodes, (1, 3))])
    doubled, shifted = kernel(SESSION, [np.ones(SHAPE)])
    assert (doubled == 2).all() and (shifted == 13).all()


@pytest.mark.parametrize(
    "operand",
    [np.ones((6, 40)), np.ones(SHAPE, np.float32), scipy.sparse.csr_array(np.ones(SHAPE)), 1.0],
)
def test_another_form_than_was_planned_is_declined(operand):
    assert doubling()(SESSION, [operand]) is NotImplemented


@pytest.mark.parametrize(
    ("depth", "cols", "accepted"), [(50, 32, True), (5000, 1, True), (784, 256, False)]
)
def test_wide_products_are_left_to_blas(depth, cols, accepted):
    inputs = Form((1000, depth)), Form((depth, cols))
    nodes = (node(Role.PRODUCT, "%*%", (0, 1), (1000, cols)),)
    assert HostTarget().accepts(Group(1000, depth, True, inputs, nodes, ())) == accepted


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("a < b == 1 ? a - b - 1 : 0", -2),
        ("a > b ? 1 : !(a && b) || -a * 2 + b > 0 ? 2 : 1e-2", 0.01),
        ("log1p(a) + atan2(a, b)", math.log1p(2) + math.atan2(2, 3)),
    ],
)
def test_c_expressions_keep_their_meaning(expression, value):
    text = f"def f(a: float, b: float): return {native_expression(expression)}"
    assert native_source(text, "f")(2, 3) == value


@pytest.mark.parametrize(
    "expression", ["rsqrt(a)", "gamma(a)", "a +", "a % b", "(a", "a b", "0.5f * a"]
)
def test_what_has_no_translation_is_not_fused(expression):
    assert native_expression(expression) is None
