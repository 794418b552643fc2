"""From statements and functions to IR in single assignment."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import partial

from . import ir, syntax
from .errors import Span, did_you_mean, error_at
from .expressions import CONSTANTS, Environment, Expressions
from .modules import Definition, Module
from .types import Kind, Type

# Python, which runs the generated code, allows 100 levels of indentation and 20 of loops.
DEEPEST_BLOCK = 80
DEEPEST_LOOP = 20
# An `else if` chain is cut into runs of this many arms, so that its length adds no depth.
_ARMS_NESTED = 4
_PARFOR_OPTIONS = [
    "check",
    "par",
    "mode",
    "opt",
    "log",
    "profile",
    "taskpartitioner",
    "tasksize",
    "datapartitioner",
    "resultmerge",
]
_Arms = Sequence[tuple[syntax.Expression, list[syntax.Statement]]]


def translate_script(
    environment: Environment, inputs: Mapping[str, Kind], outputs: Sequence[str], optional: bool
) -> ir.Function:
    """With `optional`, an output that the path taken does not assign is None."""
    module = environment.modules.main
    parameters = [ir.Value(Type(kind), name) for name, kind in inputs.items()]
    translator = _translated(environment, parameters, None)
    span = module.span(syntax.Node(len(module.source.text.rstrip()), len(module.source.text)))
    results = [
        translator.variables.get(name, ir.UNSET) if optional else translator.output(name, span)
        for name in outputs
    ]
    return ir.Function("main", span, parameters, translator.block, results)


def translate_function(environment: Environment, definition: Definition) -> ir.Function:
    node, module = definition.node, definition.module
    parameters = [ir.Value(Type(each.kind), each.name) for each in node.parameters]
    translator = _translated(environment, parameters, definition)
    for each in node.results:
        if each.name not in translator.variables:
            message = f"{definition.name} never assigns its result '{each.name}'"
            translator.complain(
                module.span(each), message, did_you_mean(each.name, translator.variables)
            )
    results = [translator.variables.get(each.name, ir.UNSET) for each in node.results]
    span = module.span(node)
    return ir.Function(definition.name, span, parameters, translator.block, results, definition)


def _translated(
    environment: Environment, parameters: list[ir.Value], function: Definition | None
) -> Statements:
    """After `B = A` the two are one value. But they have different gradients, so code that turns
    out to call `grad` is translated again, with each variable as a value of its own."""
    module = function.module if function else environment.modules.main
    nodes = (function.node.body or []) if function else module.script.statements
    known_problems = len(environment.problems)
    for marks_variables in (False, True):
        del environment.problems[known_problems:]
        translator = Statements(environment, module, parameters, marks_variables=marks_variables)
        translator.in_function = function is not None
        translator.statements(nodes)
        if not translator.calls_grad:
            break
    return translator


def _changed_by(loop: syntax.While | syntax.For, defined: Container[str]) -> dict[str, None]:
    """The variables that outlive a round. What a parfor makes is private to each iteration."""
    names: dict[str, None] = {}
    pending: list[tuple[syntax.Statement, bool]] = [(loop, False)]
    for statement, in_parfor in pending:
        assigned = []
        if isinstance(statement, syntax.Assign):
            assigned = [target.name for target in statement.targets]
        elif isinstance(statement, syntax.For):
            assigned = [statement.variable]
        names.update((name, None) for name in assigned if not in_parfor or name in defined)
        in_parfor |= isinstance(statement, syntax.For) and statement.parallel
        pending += ((inner, in_parfor) for body in syntax.bodies(statement) for inner in body)
    return names


class Statements(Expressions):
    def __init__(
        self,
        environment: Environment,
        module: Module,
        parameters: list[ir.Value],
        *,
        marks_variables: bool = False,
    ) -> None:
        super().__init__(environment, module)
        self.variables = {str(value.name): value for value in parameters}
        # For each open block, what the variables that it has assigned were before it.
        self._before: list[dict[str, ir.Value]] = [{}]
        self._loops = 0
        self._marks_variables = marks_variables

    def statements(self, nodes: list[syntax.Statement]) -> None:
        for node in nodes:
            try:
                match node:
                    case syntax.Assign():
                        self._assign(node)
                    case syntax.If():
                        self._if(node)
                    case syntax.While() | syntax.For():
                        self._loop(node)
            except RecursionError:  # within each limit, but called from deep in Python's stack
                raise error_at(self.module.span(node), "this is nested too deeply") from None

    def output(self, name: str, span: Span) -> ir.Value:
        value = self.variables.get(name)
        if value is None:
            message = f"the script never assigns the output '{name}'"
            return self.complain(span, message, did_you_mean(name, self.variables))
        if value.maybe_unset:
            self.require_set(value, span, f"the output '{name}' is not assigned on the path taken")
        return value

    def _set(self, name: str, value: ir.Value) -> None:
        self._before[-1].setdefault(name, self.variables.get(name, ir.UNSET))
        self._restore(name, value)
        if value.name is None and not value.literal:
            value.name = name

    def _restore(self, name: str, value: ir.Value) -> None:
        if value is ir.UNSET:
            self.variables.pop(name, None)
        else:
            self.variables[name] = value

    def _nested(
        self, node: syntax.Node, fill: Callable[[], object]
    ) -> tuple[ir.Block, dict[str, ir.Value]]:
        """A new block and what it assigns. Outside it, the variables are left as they were."""
        if len(self._before) > DEEPEST_BLOCK:
            message = f"blocks are nested deeper than the limit of {DEEPEST_BLOCK}"
            raise error_at(self.module.span(node), message, "move the inner part to a function")
        outer, block = self.block, ir.Block()
        self.block = block
        self._before.append({})
        fill()
        before = self._before.pop()
        assigned = {name: self.variables.get(name, ir.UNSET) for name in before}
        for name, value in before.items():
            self._restore(name, value)
        self.block = outer
        return block, assigned

    def _assign(self, node: syntax.Assign) -> None:
        if isinstance(node.value, syntax.Call):
            values = self.call(node.value, len(node.targets))
        else:
            values = [self.value(node.value)]
        for target, value in zip(node.targets, values, strict=True):
            if target.name in CONSTANTS:
                message = f"'{target.name}' is a constant, and cannot be assigned"
                self.complain(self.module.span(target), message)
            self._set(target.name, self._assigned(node, target, value))

    def _assigned(self, node: syntax.Assign, target: syntax.Target, value: ir.Value) -> ir.Value:
        """What the target's variable is to hold, once `value` has gone into it."""
        span, left, right = map(self.module.span, (node, target, node.value))
        if target.subscripts is not None:
            variable = left._replace(end=left.start + len(target.name))
            whole = self.read(target.name, variable)
            indices, names = self.indices(target.subscripts)
            if node.accumulates:
                part = self.apply(left, "[]", [whole, *indices], [None, *names], [variable])
                self._mark_accumulating()
                value = self.apply(span, "+", [part, value], labels=[left, right])
            operands = [whole, value, ir.literal(False), *indices]
            value = self.apply(
                span, "[]=", operands, [None, None, "owned", *names], [variable, right]
            )
        elif node.accumulates:
            operands = [self.read(target.name, left), value]
            value = self.apply(span, "+", operands, labels=[left, right])
        elif self._marks_variables and (value.literal or value.name is not None):
            shared, value = value, self.apply(span, "@variable", [value])
            value.type = shared.type
        if node.accumulates:
            self._mark_accumulating()
        return value

    def _mark_accumulating(self) -> None:
        last = self.block.statements[-1]
        assert isinstance(last, ir.Apply)
        last.accumulates = True

    def _if(self, node: syntax.If) -> None:
        if len(node.arms) <= _ARMS_NESTED:
            self._arms(node, node.arms, lambda: self.statements(node.otherwise))
            return
        undecided = f" undecided {len(self._before)}"  # no DML name has a space

        def run(start: int) -> None:
            self._set(undecided, ir.literal(False))
            arms = node.arms[start : start + _ARMS_NESTED]
            if start + _ARMS_NESTED < len(node.arms):
                self._arms(node, arms, lambda: self._set(undecided, ir.literal(True)))
            else:
                self._arms(node, arms, lambda: self.statements(node.otherwise))

        run(0)
        for start in range(_ARMS_NESTED, len(node.arms), _ARMS_NESTED):
            self.branch(node, self.variables[undecided], partial(run, start), lambda: None)
        self._set(undecided, ir.UNSET)

    def _arms(self, node: syntax.If, arms: _Arms, otherwise: Callable[[], object]) -> None:
        (test, body), *rest = arms
        later = partial(self._arms, node, rest, otherwise) if rest else otherwise
        self.branch(test, self.value(test), partial(self.statements, body), later)

    def branch(
        self,
        node: syntax.Node,
        condition: ir.Value,
        then: Callable[[], object],
        otherwise: Callable[[], object],
    ) -> None:
        (yes, in_yes), (no, in_no) = self._nested(node, then), self._nested(node, otherwise)
        phis = []
        for name in in_yes | in_no:
            before = self.variables.get(name, ir.UNSET)
            inputs = [in_yes.get(name, before), in_no.get(name, before)]
            merged = inputs[0]
            if inputs[1] is not merged:
                merged = ir.Value(maybe_unset=any(each.maybe_unset for each in inputs))
                phis.append(ir.Phi(merged, inputs))
            self._set(name, merged)
        span = self.module.span(node)
        self.block.statements.append(ir.If(span, [condition], [], phis, yes, no, labels=[span]))

    def _loop(self, node: syntax.While | syntax.For) -> None:
        if self._loops >= DEEPEST_LOOP:
            message = f"loops are nested deeper than the limit of {DEEPEST_LOOP}"
            raise error_at(self.module.span(node), message, "move the inner loops to a function")
        self._loops += 1
        loop = self._while(node) if isinstance(node, syntax.While) else self._for(node)
        self._loops -= 1
        self.block.statements.append(loop)

    def _carry(self, names: Iterable[str]) -> dict[str, ir.Phi]:
        phis = {}
        for name in names:
            initial = self.variables.get(name, ir.UNSET)
            phis[name] = ir.Phi(ir.Value(maybe_unset=initial.maybe_unset), [initial])
            self._set(name, phis[name].value)
        return phis

    def _body(
        self, node: syntax.Node, phis: dict[str, ir.Phi], fill: Callable[[], object]
    ) -> ir.Block:
        body, assigned = self._nested(node, fill)
        for name, phi in phis.items():
            phi.inputs.append(assigned.get(name, phi.value))
        return body

    def _while(self, node: syntax.While) -> ir.While:
        phis = self._carry(_changed_by(node, self.variables))
        tested: list[ir.Value] = []
        test, _ = self._nested(node, lambda: tested.append(self.value(node.condition)))
        body = self._body(node, phis, partial(self.statements, node.body))
        span = self.module.span(node.condition)
        return ir.While(span, [], [], list(phis.values()), body, test, tested[0])

    def _for(self, node: syntax.For) -> ir.For:
        bounds = [self.value(bound) for bound in node.bounds]
        labels = [self.module.span(bound) for bound in node.bounds]
        parallel = self._parallel(node) if node.parallel else None
        phis = self._carry(_changed_by(node, self.variables))
        variable = ir.Value(Type(Kind.INT))

        def fill() -> None:
            self._set(node.variable, variable)
            self.statements(node.body)

        body = self._body(node, phis, fill)
        span = self.module.span(syntax.Node(node.start, node.bounds[-1].end))
        return ir.For(
            span, bounds, [], list(phis.values()), body, variable, parallel, labels=labels
        )

    def _parallel(self, node: syntax.For) -> ir.Parallel:
        numbers = {}
        for name, option in node.options.items():
            if name not in _PARFOR_OPTIONS:
                hint = did_you_mean(name, _PARFOR_OPTIONS)
                self.complain(self.module.span(option), f"parfor has no option '{name}'", hint)
            elif name in ("check", "par"):
                numbers[name] = self.value(option).type.constant
        workers = numbers.get("par")
        return ir.Parallel(
            checked=numbers.get("check") not in (0, "0"),
            most_workers=workers if type(workers) is int and workers > 0 else None,
        )
