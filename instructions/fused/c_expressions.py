"""Cell functions as native functions, translated from the C++ that declares them for the GPU."""

from __future__ import annotations

import functools
import re

from ...lang.signatures import Signature
from ..cell_functions import CELL_FUNCTIONS
from ..native.language import IN_C_LIBRARY, IN_LLVM

#: These are in `native.maths`. Others of the C library are called one lane at a time.
VECTORISED = ("exp", "log", "tanh", "pow", "sin", "cos", "fmin", "fmax")
_CALLS = {
    **{name: f"math.{name}({{}})" for name in (*IN_LLVM, *IN_C_LIBRARY)},
    **{name: f"math.{name}({{}})" for name in ("isnan", "isinf", "isfinite")},
    **{name: f"{name}({{}})" for name in (*VECTORISED, "real", "unsigned")},
    "int": "int32({})",
    "double": "float({})",
    "__dmul_rn": "(float({}) * ({}))",
    "__fmul_rn": "(({}) * ({}))",
}
_NAMES = {"a": "a", "b": "b", "c": "c", "INFINITY": "math.inf", "NAN": "math.nan"}
#: From the loosest binding to the tightest.
_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* /")
_TOKEN = re.compile(r"sizeof\(real\)|[\d.]+(?:e[-+]?\d+)?|\w+|[|&<>]{2}|[=!<>]=|\S")


class _Untranslatable(Exception):
    pass


@functools.cache
def native_form(builtin: Signature) -> str | None:
    function = CELL_FUNCTIONS.get(builtin)  # type: ignore[call-overload]
    return function and native_expression(function.cuda)


def native_expression(expression: str) -> str | None:
    """The same over `a`, `b` and `c`, which may be vectors. None if it has no translation."""
    tokens = ["", *reversed(_TOKEN.findall(expression))]
    try:
        translated = _conditional(tokens)
        _expect(tokens, "")
    except (_Untranslatable, IndexError):
        return None
    return f"real({translated})"


def _expect(tokens: list[str], wanted: str) -> None:
    if tokens.pop() != wanted:
        raise _Untranslatable


def _conditional(tokens: list[str]) -> str:
    test = _binary(tokens, 0)
    if tokens[-1] != "?":
        return test
    tokens.pop()
    yes = _conditional(tokens)
    _expect(tokens, ":")
    return f"({yes} if {test} else {_conditional(tokens)})"


def _binary(tokens: list[str], level: int) -> str:
    if level == len(_LEVELS):
        return _operand(tokens)
    left = _binary(tokens, level + 1)
    while tokens[-1] in _LEVELS[level].split():
        symbol, right = tokens.pop(), _binary(tokens, level + 1)
        if symbol in ("&&", "||"):
            left, symbol, right = f"bool({left})", symbol[0], f"bool({right})"
        left = f"({left} {symbol} {right})"
    return left


def _operand(tokens: list[str]) -> str:
    token = tokens.pop()
    if token in ("-", "!"):
        return f"({'-' if token == '-' else 'not '}{_operand(tokens)})"
    if token == "(":
        inner = _conditional(tokens)
        _expect(tokens, ")")
        return inner
    if token == "sizeof(real)":
        return "(width_of(real(0)) // 8)"
    if token[:1].isdigit() or token in _NAMES:
        return _NAMES.get(token, token)
    if token not in _CALLS:
        raise _Untranslatable
    _expect(tokens, "(")
    arguments = [_conditional(tokens)]
    while tokens[-1] == ",":
        tokens.pop()
        arguments.append(_conditional(tokens))
    _expect(tokens, ")")
    template = _CALLS[token]
    return template.format(*(arguments if template.count("{}") > 1 else [", ".join(arguments)]))
