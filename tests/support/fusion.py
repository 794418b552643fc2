"""A fusion target that checks what the planner promises, and computes groups call by call."""

import contextlib

import dmlrt
from dmlrt.lang.fusion.groups import Constant, Role


def check_promises(group):
    first = len(group.inputs)
    for place, node in enumerate(group.nodes, first):
        places = [each for each in node.operands if not isinstance(each, Constant)]
        assert all(each < place for each in places)
        read = [group.nodes[each - first].role for each in places if each >= first]
        assert not any(role.spans_rows for role in read)
        rows, cols = node.shape if node.role is Role.CELL else group.shape_of(node.operands[0])
        assert rows == group.rows and 0 < cols <= group.cols
        is_product = node.role.is_product
        assert node.role is not Role.PRODUCT or node.operands[1] < first
        for side, each in enumerate(node.operands):
            if each in range(first) and group.inputs[each].sparse:
                assert is_product and side == 0
        if not group.by_rows:
            assert cols == group.cols and not is_product and Role.ROW_AGGREGATE not in read


class RecordingTarget:
    def __init__(self, accepts=lambda group: True, most_groups=1, declines=False):
        self.accepts, self.most_groups, self._declines = accepts, most_groups, declines
        #: For each kernel, its groups as the names of their calls.
        self.kernels = []
        self.stored = []

    def kernel(self, groups):
        for group in groups:
            check_promises(group)
            assert group.outputs and self.accepts(group)
            self.stored.append(len(group.outputs))
        names = [" ".join(node.builtin.name for node in group.nodes) for group in groups]
        self.kernels.append(" | ".join(names))
        return lambda *given: NotImplemented if self._declines else _compute(groups, *given)


def _compute(groups, session, operands):
    given, outputs = iter(operands), []
    for group in groups:
        values = [next(given) for _ in group.inputs]
        assert [getattr(each, "shape", None) for each in values] == [f.shape for f in group.inputs]
        for node in group.nodes:
            read = [o.value if isinstance(o, Constant) else values[o] for o in node.operands]
            if node.role.is_product:
                read += [node.role is Role.CROSS_PRODUCT, node.transposed]
            values.append(session.call(node.builtin.name, *read))
            assert getattr(values[-1], "shape", None) == node.shape
        outputs += [values[place] for place in group.outputs]
    return outputs


@contextlib.contextmanager
def runtime_on(target):
    """A runtime that plans every region at once, for this target."""
    with dmlrt.Runtime() as runtime:
        engine = runtime._engine
        engine.native_mode, engine.fusion_target = "at once", lambda operands: target
        yield runtime
