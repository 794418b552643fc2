"""The kinds of value in a config. One declaration checks a value and gives its JSON Schema."""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeAlias

from ..lang.errors import did_you_mean
from ..runtime.toml_places import KeyPath

Json: TypeAlias = dict[str, Any]

REQUIRED: Any = object()
_LARGEST_WHOLE = 2**31 - 1


class Problem(Exception):
    """What is wrong at a key. The config adds the place in its file."""

    def __init__(self, path: KeyPath, message: str, help: str | None = None) -> None:
        super().__init__(message)
        self.path, self.message, self.help = path, message, help


def key_text(path: KeyPath) -> str:
    parts = (f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in path)
    return "".join(parts).removeprefix(".") or "the config"


def shown(value: Any) -> str:
    if isinstance(value, Mapping):
        return "a table"
    text = str(value).lower() if isinstance(value, bool) else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


@dataclass(frozen=True)
class Declaration:
    """With a `default` of None, the key may be left out and stays so."""

    _: KW_ONLY
    doc: str = ""
    default: Any = REQUIRED

    def wanted(self) -> str:
        raise NotImplementedError

    def accepted(self, value: Any, path: KeyPath, problems: list[Problem]) -> Any:
        """The value in its plain form, or None if it is not of this kind."""
        raise NotImplementedError

    def constraints(self) -> Json:
        raise NotImplementedError

    def hint(self, value: Any) -> str | None:
        return None

    def paths_to(self, key: str) -> list[str]:
        """The places within it at which a key may stand."""
        return []

    def check(self, value: Any, path: KeyPath, problems: list[Problem]) -> Any:
        """The value with its defaults filled in, which is of use only if no problem was added."""
        result = self.accepted(value, path, problems)
        if result is None:
            message = f"{key_text(path)} must be {self.wanted()}, but is {shown(value)}"
            problems.append(Problem(path, message, self.hint(value)))
        return result

    def schema(self) -> Json:
        about: Json = {"description": self.doc} if self.doc else {}
        if self.default is not REQUIRED and self.default is not None:
            about["default"] = self.default
        return about | self.constraints()


@dataclass(frozen=True)
class Flag(Declaration):
    def wanted(self) -> str:
        return "true or false"

    def accepted(self, value: Any, path: KeyPath, problems: list[Problem]) -> Any:
        return value if isinstance(value, bool) else None

    def constraints(self) -> Json:
        return {"type": "boolean"}


@dataclass(frozen=True)
class Text(Declaration):
    def wanted(self) -> str:
        return "text in quotes"

    def accepted(self, value: Any, path: KeyPath, problems: list[Problem]) -> Any:
        return os.fspath(value) if isinstance(value, str | os.PathLike) else None

    def constraints(self) -> Json:
        return {"type": "string"}


@dataclass(frozen=True)
class Number(Declaration):
    least: float | None = None
    above: float | None = None
    below: float | None = None

    def wanted(self) -> str:
        bounds = {"from": self.least, "above": self.above, "below": self.below}
        stated = (f"{word} {bound}" for word, bound in bounds.items() if bound is not None)
        return f"a number {' and '.join(stated)}".strip()

    def accepted(self, value: Any, path: KeyPath, problems: list[Problem]) -> Any:
        number: Any = value
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            return None
        lower = -1e300 if self.above is None else self.above
        upper = 1e300 if self.below is None else self.below
        if not lower < number < upper or (self.least is not None and number < self.least):
            return None
        return int(number) if isinstance(value, numbers.Integral) else float(number)

    def constraints(self) -> Json:
        names = ("minimum", "exclusiveMinimum", "exclusiveMaximum")
        bounds = zip(names, (self.least, self.above, self.below), strict=True)
        return {"type": "number"} | {name: bound for name, bound in bounds if bound is not None}

    def hint(self, value: Any) -> str | None:
        return _without_quotes(value)


@dataclass(frozen=True)
class Whole(Declaration):
    least: int = 1
    most: int = _LARGEST_WHOLE

    def wanted(self) -> str:
        return f"a whole number from {self.least}"

    def accepted(self, value: Any, path: KeyPath, problems: list[Problem]) -> Any:
        number = Number(self.least).accepted(value, path, problems)
        return (
            int(number) if number is not None and number % 1 == 0 and number <= self.most else None
        )

    def constraints(self) -> Json:
        return {"type": "integer", "minimum": self.least, "maximum": self.most}

    def hint(self, value: Any) -> str | None:
        is_large = isinstance(value, int | float) and value > self.most
        return f"it can be {self.most} at most" if is_large else _without_quotes(value)


def _without_quotes(value: Any) -> str | None:
    try:
        is_number = isinstance(value, str) and math.isfinite(float(value))
    except ValueError:
        return None
    return "write it without quotes" if is_number else None


@dataclass(frozen=True)
class Choice(Declaration):
    words: tuple[str, ...]
    #: What to tell someone who writes a word that other libraries have.
    advice: Mapping[str, str] = field(default_factory=dict)

    def wanted(self) -> str:
        return f"one of {', '.join(self.words)}"

    def accepted(self, value: Any, path: KeyPath, problems: list[Problem]) -> Any:
        return value if isinstance(value, str) and value in self.words else None

    def constraints(self) -> Json:
        return {"enum": list(self.words)}

    def hint(self, value: Any) -> str | None:
        return self.advice.get(str(value).lower()) or did_you_mean(str(value), self.words)


@dataclass(frozen=True)
class Either(Declaration):
    options: tuple[Declaration, ...]
    description: str

    def wanted(self) -> str:
        return self.description

    def accepted(self, value: Any, path: KeyPath, problems: list[Problem]) -> Any:
        results = (option.accepted(value, path, problems) for option in self.options)
        return next((result for result in results if result is not None), None)

    def constraints(self) -> Json:
        return {"anyOf": [option.schema() for option in self.options]}


@dataclass(frozen=True)
class ListOf(Declaration):
    item: Declaration
    description: str
    fewest: int = 0
    most: int | None = None

    def wanted(self) -> str:
        return f"a list of {self.description}"

    def accepted(self, value: Any, path: KeyPath, problems: list[Problem]) -> Any:
        if not isinstance(value, list | tuple):
            return None
        if not self.fewest <= len(value) <= (self.most or len(value)):
            return None
        return [self.item.check(each, (*path, at), problems) for at, each in enumerate(value)]

    def constraints(self) -> Json:
        bounds = {"minItems": self.fewest, "maxItems": self.most}
        stated = {name: bound for name, bound in bounds.items() if bound}
        return {"type": "array", "items": self.item.schema(), **stated}

    def hint(self, value: Any) -> str | None:
        return None if isinstance(value, list | tuple) else "a list is written in [brackets]"


@dataclass(frozen=True)
class Table(Declaration):
    keys: Mapping[str, Declaration]
    #: What any further key holds. Without it there may be none.
    others: Declaration | None = None

    def wanted(self) -> str:
        return "a table"

    def accepted(self, value: Any, path: KeyPath, problems: list[Problem]) -> Any:
        if not isinstance(value, Mapping):
            return None
        given = {str(key): each for key, each in value.items() if each is not None}
        result, meant = {}, []
        for key in given:
            if key in self.keys:
                continue
            if self.others:
                result[key] = self.others.check(given[key], (*path, key), problems)
                continue
            meant.append(hint := did_you_mean(key, self.keys))
            message = f"{key_text(path)} has no key {shown(key)}"
            problems.append(Problem((*path, key), message, hint or self._where_it_belongs(key)))
        for key, declared in self.keys.items():
            each = given.get(key, declared.default)
            if each is not REQUIRED and each is not None:
                result[key] = declared.check(each, (*path, key), problems)
            elif each is REQUIRED and did_you_mean(key, [key]) not in meant:
                message = f"{key_text(path)} needs the key '{key}'"
                problems.append(Problem(path, message, f"it is {declared.wanted()}"))
        return result

    def _where_it_belongs(self, key: str) -> str:
        paths = self.paths_to(key)
        return f"did you mean '{paths[0]}'?" if paths else f"its keys are {', '.join(self.keys)}"

    def paths_to(self, key: str) -> list[str]:
        if key in self.keys:
            return [key]
        return [f"{name}.{path}" for name, each in self.keys.items() for path in each.paths_to(key)]

    def constraints(self) -> Json:
        required = [key for key, each in self.keys.items() if each.default is REQUIRED]
        return {
            "type": "object",
            "properties": {key: each.schema() for key, each in self.keys.items()},
            **({"required": required} if required else {}),
            "additionalProperties": self.others.schema() if self.others else False,
        }

    def hint(self, value: Any) -> str | None:
        return f"as in {{ {next(iter(self.keys), 'name')} = ... }}"


@dataclass(frozen=True)
class Typed(Declaration):
    """A table whose key `type` says what its other keys are. A bare word is a type."""

    types: Mapping[str, Table]
    advice: Mapping[str, str] = field(default_factory=dict)

    def wanted(self) -> str:
        return f'a table such as {{ type = "{next(iter(self.types))}" }}'

    def paths_to(self, key: str) -> list[str]:
        return [path for each in self.types.values() for path in each.paths_to(key)]

    def _table(self, name: str) -> Table:
        declared = self.types[name]
        return Table({"type": Choice((name,)), **declared.keys}, doc=declared.doc)

    def accepted(self, value: Any, path: KeyPath, problems: list[Problem]) -> Any:
        given = {"type": value} if isinstance(value, str) else value
        if not isinstance(given, Mapping):
            return None
        only_type = Table({"type": Choice(tuple(self.types), self.advice)})
        name = only_type.check({"type": given.get("type")}, path, problems).get("type")
        return self._table(name).check(given, path, problems) if name else {}

    def constraints(self) -> Json:
        bare = [name for name in self.types if "required" not in self.types[name].constraints()]
        return {"anyOf": [{"enum": bare}, *(self._table(name).schema() for name in self.types)]}
