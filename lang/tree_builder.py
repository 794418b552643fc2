"""The parser's actions: one method for each rule of `dml.lark` makes that rule's node."""

from __future__ import annotations

from typing import Any

from lark import Token, Transformer

from . import syntax
from .errors import hint_among
from .escapes import unescaped
from .syntax import Expression, Node, Statement
from .types import INT_MAX, Kind

_VALUE_TYPES = {
    "int": Kind.INT,
    "integer": Kind.INT,
    "double": Kind.DOUBLE,
    "boolean": Kind.BOOLEAN,
    "string": Kind.STRING,
    "unknown": Kind.ANY,
}
_DATA_TYPES = {"matrix": Kind.MATRIX, "frame": Kind.FRAME, "list": Kind.LIST, "scalar": Kind.SCALAR}
_Children = list[Any]


class Malformed(Exception):
    """Text that fits the grammar and still means nothing."""

    def __init__(self, where: Node, message: str, help: str | None = None) -> None:
        self.where, self.message, self.help = where, message, help


def _ends(first: Token | Node, last: Token | Node | None = None) -> tuple[int, int]:
    last = last or first
    start = first.start if isinstance(first, Node) else first.start_pos
    end = last.end if isinstance(last, Node) else last.end_pos
    return start or 0, end or 0


def _text(literal: Token) -> str:
    return unescaped(literal[1:-1])


def _plain(name: Token) -> str:
    if "." in name or ":" in name:
        raise Malformed(Node(*_ends(name)), f"'{name}' is no name", "use letters, digits and _")
    return str(name)


def _out_of_order(names: list[str | None]) -> bool:
    return names[0] not in (None, "from") or names[1] not in (None, "to")


class TreeBuilder(Transformer[Token, syntax.Script]):
    def start(self, children: _Children) -> syntax.Script:
        script = syntax.Script()
        for child in children:
            is_function = isinstance(child, syntax.Function)
            (script.functions if is_function else script.statements).append(child)
        return script

    def function(self, children: _Children) -> syntax.Function:
        name, parameters, results, body = children
        if name.subscripts is not None:
            raise Malformed(name, "a function cannot be assigned to an index")
        return syntax.Function(*_ends(name), name.name, parameters, results or [], body)

    def external_function(self, children: _Children) -> syntax.Function:
        return self.function([*children[:3], None])

    def parameters(self, children: list[syntax.Declared]) -> list[syntax.Declared]:
        return children

    def parameter(self, children: _Children) -> syntax.Declared:
        kind, name, default = children
        return syntax.Declared(*_ends(name), _plain(name), kind, default)

    def type(self, children: list[Token]) -> Kind:
        words = children[::2]
        tables = [_DATA_TYPES, _VALUE_TYPES] if words[1:] else [_DATA_TYPES | _VALUE_TYPES]
        for word, table in zip(words, tables, strict=True):
            if word.lower() not in table:
                raise Malformed(Node(*_ends(word)), f"'{word}' is no type", hint_among(word, table))
        kind = tables[0][words[0].lower()]
        return kind & tables[-1][words[-1].lower()] if kind == Kind.SCALAR else kind

    def assign(self, children: _Children) -> syntax.Assign:
        target, value = children
        return syntax.Assign(target.start, value.end, [target], value)

    def accumulate(self, children: _Children) -> syntax.Assign:
        target, value = children
        return syntax.Assign(target.start, value.end, [target], value, accumulates=True)

    def assign_several(self, children: _Children) -> syntax.Assign:
        *targets, _, call = children
        return syntax.Assign(targets[0].start, call.end, targets, call)

    def call_statement(self, children: list[syntax.Call]) -> syntax.Assign:
        return syntax.Assign(*_ends(children[0]), [], children[0])

    def target(self, children: _Children) -> syntax.Target:
        name, subscripts = children
        return syntax.Target(*_ends(name, subscripts), _plain(name), subscripts)

    def source(self, children: list[Token]) -> syntax.Import:
        path, prefix = children
        return syntax.Import(*_ends(path), _text(path), _plain(prefix))

    def setwd(self, children: list[Token]) -> syntax.Import:
        return syntax.Import(*_ends(children[0]), _text(children[0]), None)

    def branch(self, children: _Children) -> syntax.If:
        keyword, condition, body, otherwise = children
        arms = [(condition, body)]
        if otherwise and len(otherwise) == 1 and isinstance(otherwise[0], syntax.If):
            arms, otherwise = arms + otherwise[0].arms, otherwise[0].otherwise
        return syntax.If(*_ends(keyword), arms, otherwise or [])

    def while_loop(self, children: _Children) -> syntax.While:
        keyword, condition, body = children
        return syntax.While(*_ends(keyword), condition, body)

    def for_loop(self, children: _Children) -> syntax.For:
        keyword, variable, first, last, options, body = children
        bounds = [first, last]
        if last is None:
            is_seq = isinstance(first, syntax.Call) and first.name == "seq"
            if not is_seq or len(first.arguments) not in (2, 3) or _out_of_order(first.names):
                raise Malformed(first, f"{keyword} runs over from:to or seq(from, to, step)")
            bounds = first.arguments
        parallel = keyword == "parfor"
        return syntax.For(*_ends(keyword), _plain(variable), bounds, body, parallel, options)

    def options(self, children: _Children) -> dict[str, Expression]:
        return dict(zip(map(str, children[::2]), children[1::2], strict=True))

    def block(self, children: list[Statement]) -> list[Statement]:
        return children

    def binary(self, children: _Children) -> syntax.Chain:
        left, operator, right = children
        chain = left if isinstance(left, syntax.Chain) else syntax.Chain(*_ends(left), left, [])
        chain.end = right.end
        name = operator[0] if operator in ("&&", "||") else str(operator)
        chain.steps.append((name, right, Node(chain.start, chain.end)))
        return chain

    def unary(self, children: _Children) -> syntax.Unary:
        operator, operand = children
        return syntax.Unary(*_ends(operator, operand), str(operator), operand)

    def parentheses(self, children: _Children) -> Expression:
        opening, inner, closing = children
        inner.start, inner.end = _ends(opening, closing)
        return inner

    def index(self, children: _Children) -> syntax.Index:
        subject, subscripts = children
        return syntax.Index(subject.start, subscripts.end, subject, subscripts)

    def subscripts(self, children: _Children) -> syntax.Subscripts:
        opening, rows, cols, closing = children
        return syntax.Subscripts(*_ends(opening, closing), rows, cols)

    def range(self, children: _Children) -> syntax.Range:
        first, colon, last = children
        return syntax.Range(*_ends(first or colon, last or colon), first, last)

    def call(self, children: _Children) -> syntax.Call:
        name, *arguments, closing = children
        names = [given and str(given) for given, _ in arguments]
        return syntax.Call(*_ends(name, closing), str(name), [each[1] for each in arguments], names)

    def argument(self, children: _Children) -> _Children:
        return children

    def brackets(self, children: _Children) -> syntax.Brackets:
        return syntax.Brackets(*_ends(children[0], children[-1]), children[1:-1])

    def name(self, children: list[Token]) -> syntax.Name:
        return syntax.Name(*_ends(children[0]), str(children[0]))

    def script_argument(self, children: list[Token]) -> syntax.ScriptArgument:
        return syntax.ScriptArgument(*_ends(children[0]), children[0][1:])

    def whole(self, children: list[Token]) -> syntax.Literal:
        digits = children[0].rstrip("lL").lstrip("0") or "0"
        if len(digits) > 19 or int(digits) > INT_MAX:
            where = Node(*_ends(children[0]))
            raise Malformed(where, "this int does not fit in 64 bits", "add .0 to make it a double")
        return syntax.Literal(*_ends(children[0]), int(digits))

    def double(self, children: list[Token]) -> syntax.Literal:
        return syntax.Literal(*_ends(children[0]), float(children[0].rstrip("lL")))

    def string(self, children: list[Token]) -> syntax.Literal:
        return syntax.Literal(*_ends(children[0]), _text(children[0]))

    def boolean(self, children: list[Token]) -> syntax.Literal:
        return syntax.Literal(*_ends(children[0]), children[0] == "TRUE")
