"""Where each key stands in a TOML file, which `tomllib` does not tell. The text is valid TOML."""

from __future__ import annotations

import re
import tomllib
from collections import Counter, deque
from typing import TypeAlias

from ..lang.errors import Source, Span

#: The keys that lead to a value, with a list's items counted from 0.
KeyPath: TypeAlias = tuple[str | int, ...]

_TOKEN = re.compile(
    r'''\#.*|"""(?:\\[\s\S]|[^\\])*?"{3,5}|\'\'\'[\s\S]*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*\''''
    r"""|[][{}=,\n]|[^][{}=,\s#"']+"""
)


def key_places(source: Source) -> dict[KeyPath, Span]:
    return _Scanner(source).places


class _Scanner:
    def __init__(self, source: Source) -> None:
        found = _TOKEN.finditer(source.text + "\n")
        self._tokens = deque(Span(source, *each.span()) for each in found if each[0][0] != "#")
        self._lengths: Counter[KeyPath] = Counter()
        self.places: dict[KeyPath, Span] = {}
        table: KeyPath = ()
        while self._skip("\n", ""):
            if self._tokens[0].text == "[":
                table = self._header()
            else:
                self._value(self._key(table, "="))

    def _skip(self, *texts: str) -> bool:
        while self._tokens and self._tokens[0].text in texts:
            self._tokens.popleft()
        return bool(self._tokens)

    def _header(self) -> KeyPath:
        adds_item = self._tokens[1].text == "["
        self._skip("[")
        path = self._key((), "]")
        self._skip("]")
        if adds_item:
            self._lengths[path] += 1
            path = (*path, self._lengths[path] - 1)
            self.places[path] = self.places[path[:-1]]
        return path

    def _key(self, path: KeyPath, end: str) -> KeyPath:
        span = self._tokens.popleft()
        while (token := self._tokens.popleft()).text != end:
            span = span.through(token)
        nested = tomllib.loads(f"{span.text} = 0")
        while isinstance(nested, dict):
            if path in self._lengths:
                path = (*path, self._lengths[path] - 1)
            ((name, nested),) = nested.items()
            self.places.setdefault(path := (*path, name), span)
        self.places[path] = span
        return path

    def _value(self, path: KeyPath) -> Span:
        first = last = self._tokens.popleft()
        if first.text not in ("[", "{"):
            while self._tokens[0].text not in (",", "]", "}", "\n", ""):
                last = self._tokens.popleft()
            return first.through(last)
        count = 0
        while self._skip(",", "\n") and self._tokens[0].text not in ("]", "}"):
            if first.text == "{":
                self._value(self._key(path, "="))
            else:
                self.places[*path, count] = self._value((*path, count))
                count += 1
        return first.through(self._tokens.popleft())
