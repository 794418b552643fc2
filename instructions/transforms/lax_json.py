"""The JSON of specs, in which keys and words need no quotes.

Every scalar is kept as its text. Only its reader knows whether `007` is a number or a name.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator
from typing import TypeAlias

from ...lang.errors import Fault, hint_among

Json: TypeAlias = "str | list[Json] | dict[str, Json]"

_DEEPEST = 16
_SPACE = re.compile(r"[\s\ufeff]*")
_QUOTED = re.compile(r"""(["'])((?:(?!\1)[^\\]|\\.)*+)\1""", re.DOTALL)
_BARE = re.compile(r"""[^{}\[\],:"'\n]+""")
_ESCAPE = re.compile(r"((?:\\u[0-9a-fA-F]{4})+|\\[bfnrt])|\\(.)", re.DOTALL)


class _Reader:
    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0

    def next_letter(self) -> str:
        space = _SPACE.match(self.text, self.at)
        self.at = space.end() if space else self.at
        return self.text[self.at : self.at + 1]

    def fault(self, wanted: str) -> Fault:
        found = self.text[self.at : self.at + 20].partition("\n")[0]
        return Fault(
            f"the spec needs {wanted} at character {self.at + 1}, but "
            + (f"has '{found}'" if found else "ends there"),
            "a spec reads like {ids: true, recode: [1, 2]}",
        )

    def take(self, letter: str, wanted: str) -> None:
        if self.next_letter() != letter:
            raise self.fault(wanted)
        self.at += 1

    def entries(self, opening: str, closing: str) -> Iterator[None]:
        self.take(opening, f"'{opening}'")
        while self.next_letter() != closing:
            yield
            if self.next_letter() != closing:
                self.take(",", f"',' or '{closing}'")
        self.at += 1

    def word(self) -> str:
        is_quoted = self.next_letter() in ('"', "'")
        found = (_QUOTED if is_quoted else _BARE).match(self.text, self.at)
        if not found:
            raise self.fault("a word whose quote is closed" if is_quoted else "a word")
        self.at = found.end()
        if not is_quoted:
            return found[0].strip()
        return _ESCAPE.sub(lambda escape: escape[2] or json.loads(f'"{escape[1]}"'), found[2])

    def object(self, depth: int) -> dict[str, Json]:
        fields: dict[str, Json] = {}
        for _ in self.entries("{", "}"):
            key = self.word()
            if key in fields:
                raise Fault(f"the spec gives '{key}' twice")
            self.take(":", "':'")
            fields[key] = self.value(depth + 1)
        return fields

    def value(self, depth: int) -> Json:
        if depth > _DEEPEST:
            raise self.fault("fewer brackets inside each other")
        if self.next_letter() == "{":
            return self.object(depth)
        if self.next_letter() == "[":
            return [self.value(depth + 1) for _ in self.entries("[", "]")]
        return self.word()


def parse_object(text: str) -> dict[str, Json]:
    reader = _Reader(text)
    fields = reader.object(0)
    # SystemDS stops at the closing brace, so specs with a stray one are about.
    if text[reader.at :].strip().strip("}];, \t\r\n"):
        reader.next_letter()
        raise reader.fault("nothing more")
    return fields


def _wrong(value: Json, what: str, wanted: str) -> Fault:
    found = {list: "a list", dict: "an object"}.get(type(value)) or f"'{value}'"
    return Fault(f"in the spec, {what} must be {wanted}, but is {found}")


def as_word(value: Json, what: str) -> str:
    if not isinstance(value, str):
        raise _wrong(value, what, "a word")
    return value


def as_count(value: Json, what: str) -> int:
    found = re.fullmatch(r"([0-9]{1,10})(\.0*)?", value) if isinstance(value, str) else None
    if not found or not 1 <= int(found[1]) < 2**31:
        raise _wrong(value, what, f"a whole number from 1 to {2**31 - 1}")
    return int(found[1])


def as_list(value: Json, what: str) -> list[Json]:
    if not isinstance(value, list):
        raise _wrong(value, what, "a list in brackets")
    return value


def as_choice(value: Json, what: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value.lower() not in choices:
        raise _wrong(value, what, " or ".join(choices))
    return value.lower()


class Fields:
    """An object whose keys are all among those known."""

    def __init__(self, value: Json, what: str, known: Collection[str]) -> None:
        if not isinstance(value, dict):
            raise _wrong(value, what, "an object in braces")
        for key in value:
            if key not in known:
                raise Fault(f"{what} has no key '{key}'", hint_among(key, known))
        self._fields = value
        self._what = what

    def __contains__(self, key: str) -> bool:
        return key in self._fields

    def get(self, key: str, default: Json | None = None) -> Json:
        value = self._fields.get(key, default)
        if value is None:
            raise Fault(f"{self._what} needs the key '{key}'")
        return value

    def count(self, key: str, default: int | None = None) -> int:
        return as_count(self.get(key, None if default is None else str(default)), f"'{key}'")

    def choice(self, key: str, choices: Collection[str], default: str | None = None) -> str:
        return as_choice(self.get(key, default), f"'{key}'", choices)

    def flag(self, key: str) -> bool:
        return self.choice(key, ("true", "false"), "false") == "true"
