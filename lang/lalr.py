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

_BEFORE_AN_OPERAND = frozenset(
    ["_ASSIGN", "ACCUMULATE", "AS", "OR", "AND", "COMPARE", "NOT", "SIGN", "TIMES", "MODULUS"]
) | {"PRODUCT", "POWER"}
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
        types = ["", "", *(token.type for token in tokens), ""]
        opened: list[int] = []
        for place, token in enumerate(tokens):
            if token.type == "OPEN":
                opened.append(place)
            elif token == "<-" and types[place] in ("LPAR", "COMMA"):
                token.type = "_MISPLACED_ARROW" if types[place + 1] == "NAME" else token.type
            elif token.type == "CLOSE" and opened:
                start = opened.pop()
                indexes_a_target = (
                    types[start + 1] == "NAME" and types[start] not in _BEFORE_AN_OPERAND
                )
                if types[place + 3] == "_ASSIGN" and not indexes_a_target:
                    tokens[start].type = "_OPEN_TARGETS"
        return iter(tokens)


def _cache_file() -> str | bool:
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "dmlrt")
        folder.mkdir(parents=True, exist_ok=True)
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


def _misplaced_token(source: Source, fault: UnexpectedToken) -> DMLError:
    token = fault.token
    span = Span(source, token.start_pos or 0, token.end_pos or 0)
    tokens = list(_parser().lex(source.text))
    if token.type == "$END":
        if (opening := _never_closed(tokens)) is not None:
            span = Span(source, opening.start_pos or 0, opening.end_pos or 0)
            return error_at(span, f"syntax error: this '{opening}' is never closed")
        return error_at(span, "syntax error: the script ends in the middle of a statement")
    hint = _HINTS.get(token.type)
    if "ACCUMULATE" in fault.expected and "LPAR" in fault.expected:
        name = [each for each in tokens if (each.end_pos or 0) <= span.start][-1]
        span = Span(source, name.start_pos or 0, name.end_pos or 0)
        hint = f"DML has no {name}" if name in ("break", "continue", "next") else None
        if token.type in ("SIGN", "TIMES"):
            hint = f"of the short forms DML has only +=, so write {name} = {name} {token} ..."
        return error_at(span, f"syntax error: '{name}' starts no assignment or call", hint)
    if hint is None and source.text[span.start - 1 : span.end] in _FOREIGN_OPERATORS:
        hint = _FOREIGN_OPERATORS[source.text[span.start - 1 : span.end]]
    elif hint is None and fault.expected == {"LPAR"}:
        hint = "a '(' is missing before it"
    elif hint is None and fault.expected == {"NAME", "OPEN"}:
        hint = "a parameter or result has a type and a name, as in matrix[double] X"
    elif hint is None and "INT" in fault.expected:
        hint = "a value is missing before it"
    elif hint is None and (opening := _never_closed(tokens)) is not None:
        hint = f"the '{opening}' on line {opening.line} is never closed"
    return error_at(span, f"syntax error: unexpected '{token[:40]}'", hint)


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
