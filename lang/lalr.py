"""Parsing with lark, and its errors in words that help."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from lark import Lark, Token
from lark.exceptions import UnexpectedCharacters, UnexpectedToken
from lark.lark import PostLex

from . import syntax
from .errors import DMLError, Source, Span, error_at
from .tree_builder import Malformed, TreeBuilder

_OPERATORS = {"OR", "AND", "COMPARE", "NOT", "SIGN", "TIMES", "MODULUS", "PRODUCT", "POWER"}
_BEFORE_AN_OPERAND = {"_ASSIGN", "ACCUMULATE", "AS", *_OPERATORS}
_CLOSING = {"LPAR": "RPAR", "OPEN": "CLOSE", "LBRACE": "RBRACE"}
_HINTS = {
    "RETURN": "a function gives the values that its result variables have at its end",
    "FUNCTION": "functions are defined at the top level of a file, as name = function(...) {...}",
    "COLON": "from:to stands only in an index or a for header; elsewhere use seq(from, to)",
    "_ASSIGN": "to compare use ==; x<-1 assigns, so write x < -1",
    "_MISPLACED_ARROW": "x<-1 assigns, so write x < -1 to compare, or x=1 to name an argument",
    "ELSE": "else must follow the body of an if",
}
_FOREIGN_OPERATORS = {"**": "the power is ^", "//": "%/% divides to a whole number; # comments"}


class _LookAround(PostLex):
    """Marks the `[` of `[a, b] = f()`, which would else index the end of the line before, and the
    `<-` of `f(x<-1)`, which would else name an argument."""

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        tokens = list(stream)
        types = [*(token.type for token in tokens), "", ""]  # blank before the start and after
        opened: list[int] = []
        for at, token in enumerate(tokens):
            if token.type == "OPEN":
                opened.append(at)
            elif token == "<-" and types[at - 1] == "NAME" and types[at - 2] in ("LPAR", "COMMA"):
                token.type = "_MISPLACED_ARROW"
            elif token.type == "CLOSE" and opened:
                start = opened.pop()
                indexes_a_target = (
                    types[start - 1] == "NAME" and types[start - 2] not in _BEFORE_AN_OPERAND
                )
                if types[at + 1] == "_ASSIGN" and not indexes_a_target:
                    tokens[start].type = "_OPEN_TARGETS"
        return iter(tokens)


def _cache_file() -> str | bool:
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "dmlrt")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return False
    return str(folder / f"parser-{sys.implementation.cache_tag}")


@functools.cache
def _parser() -> Lark:
    # lark keys the cache by the grammar's content, and builds again if the file is damaged.
    return Lark(
        Path(__file__).with_name("dml.lark").read_text(encoding="utf-8"),
        parser="lalr",
        lexer="basic",
        postlex=_LookAround(),
        transformer=TreeBuilder(),
        cache=_cache_file(),
    )


def parse(source: Source) -> syntax.Script:
    try:
        script: syntax.Script = _parser().parse(source.text)  # type: ignore[assignment]
    except Malformed as fault:
        span = Span(source, fault.where.start, fault.where.end)
        raise error_at(span, fault.message, fault.help) from None
    except UnexpectedCharacters as fault:
        raise _stray_character(source, fault.pos_in_stream or 0) from None
    except UnexpectedToken as fault:
        raise _misplaced_token(source, fault) from None
    return script


def _stray_character(source: Source, offset: int) -> DMLError:
    span = Span(source, offset, offset + 1)
    letter = span.text
    if letter in "\"'":
        return error_at(span, "syntax error: this string is never closed")
    if letter == "/":
        return error_at(span, "syntax error: this comment is never closed")
    shown = f"'{letter}'" if letter.isprintable() else f"U+{ord(letter):04X}"
    hint = "the remainder is %%, and the matrix product %*%" if letter in "%@" else None
    return error_at(span, f"syntax error: unexpected character {shown}", hint)


def _span(source: Source, token: Token) -> Span:
    return Span(source, token.start_pos or 0, token.end_pos or 0)


def _misplaced_token(source: Source, fault: UnexpectedToken) -> DMLError:
    token, span = fault.token, _span(source, fault.token)
    tokens = list(_parser().lex(source.text))
    if token.type == "$END":
        if (opening := _never_closed(tokens)) is not None:
            message = f"syntax error: this '{opening}' is never closed"
            return error_at(_span(source, opening), message)
        return error_at(span, "syntax error: the script ends in the middle of a statement")
    if "ACCUMULATE" in fault.expected and "LPAR" in fault.expected:
        name = [each for each in tokens if (each.end_pos or 0) <= span.start][-1]
        hint = f"DML has no {name}" if name in ("break", "continue", "next") else None
        if token.type in ("SIGN", "TIMES"):
            hint = f"of the short forms DML has only +=, so write {name} = {name} {token} ..."
        message = f"syntax error: '{name}' starts no assignment or call"
        return error_at(_span(source, name), message, hint)
    hint = (
        _HINTS.get(token.type)
        or _FOREIGN_OPERATORS.get(source.text[span.start - 1 : span.end])
        or _what_is_missing(fault.expected, tokens)
    )
    return error_at(span, f"syntax error: unexpected '{token[:40]}'", hint)


def _what_is_missing(expected: set[str], tokens: list[Token]) -> str | None:
    if expected == {"LPAR"}:
        return "a '(' is missing before it"
    if expected == {"NAME", "OPEN"}:
        return "a parameter or result has a type and a name, as in matrix[double] X"
    if "INT" in expected:
        return "a value is missing before it"
    opening = _never_closed(tokens)
    return opening and f"the '{opening}' on line {opening.line} is never closed"


def _never_closed(tokens: list[Token]) -> Token | None:
    opened: list[Token] = []
    for token in tokens:
        if token.type in _CLOSING:
            opened.append(token)
        elif token.type in _CLOSING.values() and opened:
            if _CLOSING[opened[-1].type] != token.type:
                break
            opened.pop()
    return opened[-1] if opened else None
