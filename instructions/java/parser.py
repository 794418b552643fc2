"""A lambda's text, read into a typed expression that can be run."""

from __future__ import annotations

import re
from collections.abc import Sequence
from operator import itemgetter
from typing import NamedTuple

from ...lang.errors import Fault, hint_among
from . import library, operators
from .values import CASTS, Expression, constant, converted, item_at

_TOKEN = re.compile(
    r"""\s*(?:
      (?P<fraction>(?:\d+\.\d*|\.\d+|\d+(?=[eEfFdD]))(?:[eE][+-]?\d+)?[fFdD]?)
    | (?P<whole>(?:0[xX][0-9a-fA-F]+|\d[\d_]*)[lL]?)
    | (?P<name>[A-Za-z_$][\w$]*)
    | (?P<string>"(?:[^"\\]|\\.)*+")
    | (?P<char>'(?:[^'\\]|\\.)*+')
    | (?P<symbol>->|>>>|<<|>>|[<>=!]=|&&|\|\||\+\+|--|::|\S)
    )""",
    re.VERBOSE | re.ASCII | re.DOTALL,
)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|[0-3]?[0-7]{1,2}|.)", re.DOTALL)
_ESCAPED = dict(zip("btnfr\"'\\", "\b\t\n\f\r\"'\\", strict=True))
_LOOSEST_FIRST = ("||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >> >>>", "+ -", "* / %")
_BINDING = {
    symbol: level for level, symbols in enumerate(_LOOSEST_FIRST) for symbol in symbols.split()
}
_WORDS = {
    "true": constant("boolean", True),
    "false": constant("boolean", False),
    "null": constant("null", None),
}
_ONLY_EXPRESSIONS = "a lambda is one Java expression, such as x -> x.trim().length()"


class _Token(NamedTuple):
    kind: str
    text: str


class Lambda(NamedTuple):
    parameter_count: int
    body: Expression


def parse_lambda(text: str, parameter_type: str) -> Lambda:
    return _Parser(text).whole_lambda(parameter_type)


class _Parser:
    def __init__(self, text: str) -> None:
        found = _TOKEN.finditer(text.rstrip())
        self._tokens = [_Token(str(token.lastgroup), token[0].lstrip()) for token in found]
        self._at = 0
        self._parameters: dict[str, Expression] = {}

    def _peek(self, ahead: int = 0) -> _Token:
        at = self._at + ahead
        return self._tokens[at] if at < len(self._tokens) else _Token("end", "")

    def _accept(self, *texts: str) -> bool:
        if any(self._peek(ahead).text != text for ahead, text in enumerate(texts)):
            return False
        self._at += len(texts)
        return True

    def _expect(self, text: str) -> None:
        if not self._accept(text):
            raise self._unexpected(f"'{text}'")

    def _unexpected(self, wanted: str) -> Fault:
        found = f"'{self._peek().text}'" if self._peek().text else "the end"
        return Fault(f"{found} stands where {wanted} is needed", _ONLY_EXPRESSIONS)

    def _name(self) -> str:
        if self._peek().kind != "name":
            raise self._unexpected("a name")
        self._at += 1
        return self._peek(-1).text

    def whole_lambda(self, parameter_type: str) -> Lambda:
        is_bracketed = self._accept("(")
        names = [self._name()]
        while self._accept(","):
            names.append(self._name())
        if is_bracketed:
            self._expect(")")
        self._expect("->")
        for place, name in enumerate(names):
            self._parameters[name] = Expression(parameter_type, itemgetter(place))
        body = self._expression()
        if self._peek().kind != "end":
            raise self._unexpected("an operator or the end")
        return Lambda(len(names), body)

    def _expression(self) -> Expression:
        test = self._binary(0)
        if not self._accept("?"):
            return test
        yes = self._expression()
        self._expect(":")
        return operators.conditional(test, yes, self._expression())

    def _binary(self, loosest: int) -> Expression:
        left = self._unary()
        while _BINDING.get(symbol := self._peek().text, -1) >= loosest:
            self._at += 1
            left = operators.binary(symbol, left, self._binary(_BINDING[symbol] + 1))
        return left

    def _unary(self) -> Expression:
        for symbol in "-+!~":
            if self._accept(symbol):
                return operators.unary(symbol, self._unary())
        for type in (*CASTS, "String"):
            if self._accept("(", type, ")"):
                return converted(self._unary(), type)
        value = self._primary()
        while True:
            if self._accept("["):
                value = _indexed(value, self._expression())
                self._expect("]")
            elif self._accept("."):
                value = self._member(value, self._name())
            else:
                return value

    def _member(self, value: Expression, name: str) -> Expression:
        if name == "length" and value.type.endswith("[]") and self._peek().text != "(":
            return value.then("int", len)
        return library.method(value, name, self._items("(", ")"))

    def _items(self, opening: str, closing: str) -> list[Expression]:
        self._expect(opening)
        items: list[Expression] = []
        while not self._accept(closing):
            if items and not self._accept(","):
                raise self._unexpected(f"',' or '{closing}'")
            items.append(self._expression())
        return items

    def _primary(self) -> Expression:
        if self._accept("("):
            value = self._expression()
            self._expect(")")
            return value
        if self._peek().kind in ("symbol", "end"):
            raise self._unexpected("a value")
        if self._peek().kind != "name":
            self._at += 1
            return _literal(self._peek(-1))
        name = self._name()
        if name == "new":
            return self._new(self._name())
        if known := self._parameters.get(name) or _WORDS.get(name):
            return known
        if name not in library.CLASSES:
            known_names = [*self._parameters, *sorted(library.CLASSES)]
            hint = hint_among(name, known_names)
            raise Fault(f"'{name}' is no parameter and no supported class", hint)
        self._expect(".")
        member = self._name()
        if self._peek().text == "(":
            return library.function(name, member, self._items("(", ")"))
        return library.field(name, member)

    def _new(self, type: str) -> Expression:
        if not self._accept("[", "]"):
            return library.function(type, "new", self._items("(", ")"))
        if type not in (*CASTS, "String"):
            raise Fault(f"arrays of {type} are not supported")
        return _array(type, self._items("{", "}"))


def _array(type: str, items: Sequence[Expression]) -> Expression:
    runs = [converted(item, type).run for item in items]
    return Expression(f"{type}[]", lambda arguments: [run(arguments) for run in runs])


def _indexed(array: Expression, index: Expression) -> Expression:
    if not array.type.endswith("[]"):
        hint = "for a letter use charAt; for a row or a column give map a margin"
        raise Fault(f"a value of type {array.type} cannot be indexed", hint)
    items, at = array.run, converted(index, "int").run
    return Expression(array.type[:-2], lambda arguments: item_at(items(arguments), at(arguments)))


def _literal(token: _Token) -> Expression:
    kind, text = token
    if kind == "fraction":
        type = "float" if text[-1] in "fF" else "double"
        return constant(type, CASTS[type](float(text.rstrip("fFdD"))))
    if kind == "whole":
        return _whole_number(text)
    letters = _ESCAPE.sub(_unescaped, text[1:-1])
    if kind == "string":
        # Two escapes may be the halves of one character.
        units = letters.encode("utf-16", "surrogatepass")
        return constant("String", units.decode("utf-16", "surrogatepass"))
    if len(letters) != 1:
        raise Fault(f"{text} is not one character", "a string stands in double quotes")
    return constant("char", ord(letters))


def _whole_number(text: str) -> Expression:
    type, bits = ("long", 64) if text[-1] in "lL" else ("int", 32)
    digits = text.rstrip("lL").replace("_", "")
    base = 16 if digits[:2] in ("0x", "0X") else 8 if digits[0] == "0" else 10
    try:
        value = int(digits, base)
    except ValueError:
        value = None
    if value is None or value > (2 ** (bits - 1) if base == 10 else 2**bits - 1):
        raise Fault(f"{text} is not a valid {type}")
    return constant(type, CASTS[type](value))


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1]
    if len(code) == 5:
        return chr(int(code[1:], 16))
    if code[0] in "01234567":
        return chr(int(code, 8))
    # Java refuses any other escape. Here `\d` stays as it is, for a regular expression to read.
    return _ESCAPED.get(code, escape[0])
