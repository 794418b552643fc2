"""How a file is laid out, as the arguments of `read` and `write` and its sidecar say."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import Any

from ...lang.errors import Fault, did_you_mean
from ...lang.types import Kind
from ..allocation import LONGEST_SIDE
from ..frames.frame import CellType
from ..spelling import parse_double, scalar_text
from ..transforms.lax_json import parse_object

SIDECAR_SUFFIX = ".mtd"
DATA_KINDS = {"matrix": Kind.MATRIX, "frame": Kind.FRAME, "scalar": Kind.SCALAR, "list": Kind.LIST}
_REMARKS = ("author", "created", "privacy")
_VALUE_TYPES = {
    "fp64": "double",
    "fp32": "double",
    "integer": "int",
    "int32": "int",
    "int64": "int",
    "unknown": None,
}


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("a string")
    if any("\ud800" <= letter <= "\udfff" for letter in value):
        raise ValueError("text without half of a UTF-16 surrogate pair")
    return value


def _truth(value: Any) -> bool:
    word = str(value).lower()
    if word not in ("true", "false"):
        raise ValueError("true or false")
    return word == "true"


def _number(value: Any) -> float:
    number = parse_double(scalar_text(value))
    if number is None:
        raise ValueError("a number")
    return number


def _count(value: Any) -> int | None:
    number = _number(value)
    if not number.is_integer() or number < -1:
        raise ValueError("a whole number, or -1 for unknown")
    return None if number == -1 else int(number)


def _size(value: Any) -> int | None:
    size = _count(value)
    if size is not None and size > LONGEST_SIDE:
        raise ValueError(f"at most {LONGEST_SIDE}; anything more is too large to be real")
    return size


def _block_size(value: Any) -> int | None:
    return _size(value) or None


def _one_of(*words: str) -> Callable[[Any], str]:
    def choose(value: Any) -> str:
        if _text(value).lower() not in words:
            raise ValueError(" or ".join(map(repr, words)))
        return value.lower()

    return choose


def _value_type(value: Any) -> str | None:
    word = _text(value).lower()
    if word in _VALUE_TYPES:
        return _VALUE_TYPES[word]
    return _one_of("double", "int", "boolean", "string")(word)


def _separator(value: Any) -> str:
    if not _text(value) or any(letter.isalnum() or letter in '"\r\n.+-' for letter in value):
        raise ValueError("text with no letter, digit, sign, point, quote or line break")
    return value


def _schema(value: Any) -> tuple[CellType, ...] | None:
    names = _text(value).strip().removesuffix(",")
    return None if names in ("", "*") else tuple(map(CellType.named, names.split(",")))


def schema_text(types: Iterable[CellType]) -> str:
    return "".join(f"{type}," for type in types)


def _words(value: Any) -> frozenset[str]:
    items = value if isinstance(value, list | tuple) else [value]
    return frozenset(_text(scalar_text(item)).strip() for item in items)


def _encoding(value: Any) -> str:
    try:
        "a".encode(_text(value))
    except (LookupError, ValueError):
        raise ValueError("the name of a text encoding, such as 'cp1251'") from None
    return value


def _option(parse: Callable[[Any], Any], key: str | None = None) -> Any:
    return field(default=None, metadata={"parse": parse, "key": key})


@dataclass(frozen=True)
class Options:
    """Each is None where nothing was said, which leaves a reader free to guess."""

    data_type: str | None = _option(_one_of(*DATA_KINDS))
    format: str | None = _option(lambda value: _text(value).lower())
    value_type: str | None = _option(_value_type)
    rows: int | None = _option(_size)
    cols: int | None = _option(_size)
    nnz: int | None = _option(_count)
    rows_in_block: int | None = _option(_block_size)
    cols_in_block: int | None = _option(_block_size)
    schema: tuple[CellType, ...] | None = _option(_schema)
    header: bool | None = _option(_truth)
    sep: str | None = _option(_separator)
    index_sep: str | None = _option(_separator, "indSep")
    fill: bool | None = _option(_truth)
    default: float | None = _option(_number)
    missing: frozenset[str] | None = _option(_words, "naStrings")
    decimal: str | None = _option(_one_of(".", ","))
    encoding: str | None = _option(_encoding)
    keep_quotes: bool | None = _option(_truth)
    name: str | None = _option(_text)
    sparse: bool | None = _option(_truth)
    escape_formulas: bool | None = _option(_truth)
    description: str | None = _option(str)

    @staticmethod
    def of(given: Mapping[str, Any], origin: str) -> Options:
        """From values under the names that scripts and sidecars use."""
        parsed = {}
        for key, value in given.items():
            if key in _FIELDS and value is not None:
                try:
                    parsed[_FIELDS[key].name] = _FIELDS[key].metadata["parse"](value)
                except ValueError as wanted:
                    raise Fault(f"{origin}: '{key}' is {value!r}, but must be {wanted}") from None
                except Fault as fault:
                    raise Fault(f"{origin}: {fault.message}", fault.help) from None
        return Options(**parsed)

    @property
    def width(self) -> int | None:
        """The number of columns, if `cols` or the schema shows it."""
        types = len(self.schema or ())
        return self.cols or (types if types > 1 else None)

    def types(self, cols: int) -> tuple[CellType, ...]:
        """The schema, in which a single type stands for every column."""
        schema = self.schema or ()
        return schema * cols if len(schema) == 1 else schema

    def beside(self, sidecar: Options, origin: str) -> Options:
        """These arguments with what a sidecar adds to them."""
        # Text may be looked at as another kind, and the count of non-zeros is only a hint.
        free = {"data_type", "value_type", "nnz", "description"}
        if sidecar.data_type == "scalar":
            free.add("format")
        if sidecar.format == "libsvm":
            free.add("cols")  # SystemDS counts the label on writing, but not on reading
        merged = {}
        for key, option in _FIELDS.items():
            mine, theirs = getattr(self, option.name), getattr(sidecar, option.name)
            if None not in (mine, theirs) and key not in free and not _agree(mine, theirs):
                raise Fault(
                    f"read is given {key}={_shown(mine)}, but {origin} says {_shown(theirs)}",
                    "leave the argument out, or correct or remove the sidecar",
                )
            merged[option.name] = theirs if mine is None else mine
        return Options(**merged)


_FIELDS = {option.metadata["key"] or option.name: option for option in fields(Options)}


def _agree(mine: Any, theirs: Any) -> bool:
    return mine == theirs or (mine != mine and theirs != theirs)


def _shown(value: Any) -> str:
    if isinstance(value, tuple | frozenset):
        return json.dumps(",".join(value) if isinstance(value, tuple) else sorted(value))
    return json.dumps(value) if isinstance(value, str) else scalar_text(value)


def _json(content: bytes, path: str) -> Any:
    try:
        return json.loads(content, strict=False)
    except json.JSONDecodeError as error:
        with suppress(Fault):
            return parse_object(error.doc)  # SystemDS takes bare words and a last comma
        raise Fault(f"{path}, line {error.lineno}: the sidecar is not JSON: {error.msg}") from None
    except (ValueError, RecursionError):
        raise Fault(f"{path}: the sidecar is not JSON") from None


def parse_sidecar(content: bytes, path: str, warn: Callable[[str], None]) -> Options:
    given = _json(content, path)
    if not isinstance(given, dict):
        raise Fault(f"{path}: the sidecar must be one JSON object")
    for key in given:
        if key not in _FIELDS and key not in _REMARKS:
            hint = did_you_mean(key, _FIELDS)
            warn(f"{path}: the key '{key}' is unknown and ignored" + f"; {hint}" * bool(hint))
    return Options.of(given, path)
