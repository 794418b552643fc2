"""From expressions to IR. Names and calls are resolved and checked on the way."""

from __future__ import annotations

import math
import os
from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field

from . import ir, syntax
from .errors import Diagnostic, Fault, Span, did_you_mean, error_at
from .forms import find_forms, require_results
from .modules import Definition, Module, Modules
from .signatures import Builtins, WrongCount, bind
from .types import Kind, Scalar, Type

DEEPEST_EXPRESSION = 128
# A hint takes a search through all names, so a script that is full of faults gets only a few.
_MOST_HINTS = 20
CONSTANTS = {"pi": math.pi, "Inf": math.inf, "NaN": math.nan}


@dataclass
class Environment:
    """What all the functions of one program are translated against."""

    modules: Modules
    builtins: Builtins
    #: The values of `$` arguments, or None to check a script without them.
    arguments: Mapping[str, Scalar] | None
    problems: list[Diagnostic] = field(default_factory=list)
    _forms: dict[tuple[str, tuple[str | None, ...], int], list[ir.Form]] = field(
        default_factory=dict
    )

    def forms(self, name: str, names: Sequence[str | None], results: int) -> list[ir.Form]:
        key = name, tuple(names), results
        if key not in self._forms:
            self._forms[key] = find_forms(self.builtins[name], name, names, results)
        return self._forms[key]

    def apply(
        self,
        span: Span,
        name: str,
        operands: list[ir.Value],
        results: list[ir.Value],
        names: Sequence[str | None] | None = None,
        labels: Sequence[Span | None] = (),
    ) -> ir.Apply:
        blanks = (None,) * len(operands)
        names = names or blanks
        forms = self.forms(name, names, len(results))
        return ir.Apply(span, operands, results, name, names, forms, labels=labels or blanks)


def _names_variables(node: syntax.Expression) -> bool:
    if isinstance(node, syntax.Call):
        return node.name == "list" and all(map(_names_variables, node.arguments))
    return isinstance(node, syntax.Name) and node.name not in CONSTANTS


def unknown() -> ir.Value:
    """Stands in for what could not be translated, so that checking can go on."""
    return ir.Value(Type(Kind.ANY))


class Expressions:
    """Appends to `block` the statements that compute expressions of `module`."""

    def __init__(self, environment: Environment, module: Module) -> None:
        self.environment = environment
        self.module = module
        self.block = ir.Block()
        self.variables: MutableMapping[str, ir.Value] = {}
        self.in_function = False
        self.calls_grad = False
        self._depth = 0

    def complain(self, span: Span, message: str, help: str | None = None) -> ir.Value:
        self.environment.problems.append(Diagnostic(message, span, help))
        return unknown()

    def apply(
        self,
        span: Span,
        name: str,
        operands: list[ir.Value],
        names: Sequence[str | None] | None = None,
        labels: Sequence[Span | None] = (),
    ) -> ir.Value:
        result = ir.Value()
        statement = self.environment.apply(span, name, operands, [result], names, labels)
        self.block.statements.append(statement)
        return result

    def value(self, node: syntax.Expression) -> ir.Value:
        span = self.module.span(node)
        if self._depth >= DEEPEST_EXPRESSION:
            message = f"this expression is nested deeper than the limit of {DEEPEST_EXPRESSION}"
            raise error_at(span, message, "assign a part of it to a variable")
        self._depth += 1
        match node:
            case syntax.Literal():
                result = ir.literal(node.value)
            case syntax.Name():
                result = self.read(node.name, span)
            case syntax.ScriptArgument():
                result = self._script_argument(node)
            case syntax.Chain():
                result = self._chain(node)
            case syntax.Call():
                result = self.call(node, 1)[0]
            case syntax.Unary():
                result = self.value(node.operand)
                if node.operator != "+":
                    labels = [self.module.span(node.operand)]
                    result = self.apply(span, node.operator, [result], labels=labels)
            case syntax.Index():
                subject = self.value(node.subject)
                indices, names = self.indices(node.subscripts)
                labels = [self.module.span(node.subject)]
                result = self.apply(span, "[]", [subject, *indices], [None, *names], labels)
            case syntax.Range():
                result = self.apply(span, ":", *self._named(first=node.first, last=node.last))
            case syntax.Brackets():
                result = self.apply(span, "@brackets", [self.value(item) for item in node.items])
        self._depth -= 1
        return result

    def indices(self, subscripts: syntax.Subscripts) -> tuple[list[ir.Value], list[str]]:
        return self._named(rows=subscripts.rows, cols=subscripts.cols)

    def _named(self, **nodes: syntax.Expression | None) -> tuple[list[ir.Value], list[str]]:
        given = {name: node for name, node in nodes.items() if node is not None}
        return [self.value(node) for node in given.values()], list(given)

    def read(self, name: str, span: Span) -> ir.Value:
        value = self.variables.get(name, ir.UNSET)
        if value is ir.UNSET:
            if name in CONSTANTS:
                return ir.literal(CONSTANTS[name])
            hint = self._variable_hint(name) if self._gives_hints else None
            return self.complain(span, f"the variable '{name}' is not defined", hint)
        if value.maybe_unset:
            self.require_set(value, span, f"the variable '{name}' is not assigned on this path")
        return value

    @property
    def _gives_hints(self) -> bool:
        return len(self.environment.problems) < _MOST_HINTS

    def _variable_hint(self, name: str) -> str | None:
        outside = self.module.script.statements if self.in_function else []
        assignments = (each for each in outside if isinstance(each, syntax.Assign))
        if any(target.name == name for each in assignments for target in each.targets):
            return "a function sees only its parameters, so pass it as one"
        return did_you_mean(name, [*self.variables, *CONSTANTS, "TRUE", "FALSE"])

    def require_set(self, value: ir.Value, span: Span, message: str) -> None:
        self.block.statements.append(ir.RequireSet(span, [value], [], message))

    def _script_argument(self, node: syntax.ScriptArgument) -> ir.Value:
        given = self.environment.arguments
        if given is None:
            return ir.Value(Type(Kind.SCALAR))
        if node.name in given:
            return ir.literal(given[node.name])
        if node.name == "script_folder" and os.path.isabs(self.module.key):  # a file on disk
            return ir.literal(os.path.dirname(self.module.key))
        flag = "-args" if node.name.isdigit() else f"-nvargs {node.name}=VALUE"
        hint = f"pass it with {flag}, or give it a default with ifdef(${node.name}, DEFAULT)"
        message = f"the script argument ${node.name} is not given"
        return self.complain(
            self.module.span(node), message, did_you_mean(node.name, given) or hint
        )

    def _chain(self, node: syntax.Chain) -> ir.Value:
        result, left = self.value(node.first), self.module.span(node.first)
        for operator, right, so_far in node.steps:
            labels = left, self.module.span(right)
            left = self.module.span(so_far)
            result = self.apply(left, operator, [result, self.value(right)], labels=labels)
        return result

    def call(self, node: syntax.Call, count: int) -> list[ir.Value]:
        """The first `count` results of a call."""
        span = self.module.span(node)
        try:
            local = self.environment.modules.local(self.module, node.name)
            if local is None and node.name in ("ifdef", "exists"):
                require_results(node.name, 1, count)
                return [self._ifdef(node) if node.name == "ifdef" else self._exists(node)][:count]
            if local is None and node.name == "grad":
                return self._grad(node, count)
            operands = [self.value(argument) for argument in node.arguments]
            labels = [self.module.span(argument) for argument in node.arguments]
            callee = local or self.resolve(node.name)
            if count == 1 and self._gives_nothing(callee):  # SystemDS lets `x = f()` pass
                self.invoke(span, callee, operands, node.names, 0, labels)
                missing = ir.Fail(span, [], [unknown()], f"{node.name} gives no result", True)
                self.block.statements.append(missing)
                return missing.results
            return self.invoke(span, callee, operands, node.names, count, labels)
        except WrongCount as fault:
            results = [unknown() for _ in range(count)]
            self.block.statements.append(ir.Fail(span, [], results, fault.message))
            return results
        except Fault as fault:
            return [self.complain(span, fault.message, fault.help)] * count

    def _gives_nothing(self, callee: Definition | str) -> bool:
        if isinstance(callee, Definition):
            return not callee.node.results
        forms = self.environment.builtins.get(callee, ())
        return bool(forms) and not any(form.results for form in forms)

    def resolve(self, name: str) -> Definition | str:
        """The builtin or library function for a name that the file does not define."""
        builtins, modules = self.environment.builtins, self.environment.modules
        if name in builtins or name in ("eval", "evalList"):
            return name
        if found := modules.from_library(self.module, name):
            return found
        known = [*builtins, *modules.visible_names(self.module)] if self._gives_hints else []
        hint = did_you_mean(name, known)
        prefix = name.rpartition("::")[0]
        if prefix.isidentifier() and prefix not in self.module.imports:
            hint = hint or f"no file is sourced as '{prefix}'"
        elif not prefix and (missing := modules.finder.missing_library_help()):
            hint = f"{hint} {missing}" if hint else missing
        raise Fault(f"the function '{name}' is not defined", hint)

    def invoke(
        self,
        span: Span,
        callee: Definition | str,
        operands: list[ir.Value],
        names: Sequence[str | None],
        count: int,
        labels: Sequence[Span | None] = (),
    ) -> list[ir.Value]:
        results = [ir.Value() for _ in range(count)]
        statement: ir.Statement
        if isinstance(callee, Definition):
            require_results(callee.name, len(callee.node.results), count)
            if callee.node.body is None:
                raise Fault(f"{callee.name} is implemented in Java, which dmlrt does not run")
            slots = bind(callee.name, callee.parameters, names)
            labels = [None if slot is None or not labels else labels[slot] for slot in slots]
            arguments = self._with_defaults(
                callee, [None if s is None else operands[s] for s in slots]
            )
            statement = ir.Call(span, arguments, results, callee, labels=labels)
        elif callee in ("eval", "evalList"):
            require_results(callee, 1, count)
            if not operands:
                raise Fault(f"{callee} needs the name of a function")
            statement = ir.Eval(span, operands, results, self.module, names[1:], callee != "eval")
        else:
            statement = self.environment.apply(span, callee, operands, results, names, labels)
        self.block.statements.append(statement)
        return results

    def _with_defaults(self, callee: Definition, given: list[ir.Value | None]) -> list[ir.Value]:
        """A default sees the other parameters, and behind them the caller's variables."""
        parameters = callee.node.parameters
        bound = {each.name: value for each, value in zip(parameters, given, strict=True) if value}
        if len(bound) < len(parameters):
            caller = self.module, self.variables
            self.module, self.variables = callee.module, ChainMap(bound, self.variables)
            for each in parameters:
                if each.name not in bound and each.default is not None:
                    bound[each.name] = self.value(each.default)
            self.module, self.variables = caller
        return [bound[each.name] for each in parameters]

    def _ifdef(self, node: syntax.Call) -> ir.Value:
        match node.arguments:
            case [syntax.ScriptArgument() as argument, default]:
                given = self.environment.arguments
                if given is None and isinstance(default, syntax.Call):
                    return self.value(argument)  # such a default may hold only for some arguments
                return self.value(argument if argument.name in (given or ()) else default)
        raise Fault("ifdef takes a script argument and a default, as in ifdef($rate, 0.1)")

    def _grad(self, node: syntax.Call, count: int) -> list[ir.Value]:
        variables = node.arguments[1:]
        if not variables or any(node.names):
            raise Fault("grad takes a loss and then variables, as in grad(loss, W, b)")
        require_results("grad", len(variables), count)
        for each in variables:
            if not _names_variables(each):
                raise Fault(
                    f"grad needs variables after the loss, not {self.module.span(each).text[:60]}",
                    "assign this to a variable, and compute the loss from that",
                )
        self.calls_grad = True
        operands = [self.value(argument) for argument in node.arguments]
        results = [ir.Value() for _ in range(count)]
        labels = [self.module.span(argument) for argument in node.arguments]
        self.block.statements.append(
            ir.Grad(self.module.span(node), operands, results, labels=labels)
        )
        return results

    def _exists(self, node: syntax.Call) -> ir.Value:
        match node.arguments:
            case [syntax.Name(name=name) | syntax.Literal(value=str(name))]:
                names, asked = [name], ir.literal(name)
            case [computed]:
                names, asked = list(self.variables), self.value(computed)
            case _:
                raise Fault("exists takes one variable, or its name")
        values = [self.variables.get(name, ir.UNSET) for name in names]
        result = ir.Value()
        self.block.statements.append(
            ir.IsSet(self.module.span(node), [asked, *values], [result], names)
        )
        return result
