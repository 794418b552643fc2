"""Places in source text, and the errors that point at them."""

from __future__ import annotations

import difflib
from bisect import bisect_right
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

_WIDEST_EXCERPT = 120
_MOST_CHOICES_SHOWN = 30


@dataclass(frozen=True, eq=False)
class Source:
    """One script's text, under the name that messages use for it."""

    name: str
    text: str
    #: Whether it is a file of Apache's library.
    in_library: bool = False

    @cached_property
    def _line_starts(self) -> list[int]:
        starts = [0]
        for line in self.text.split("\n")[:-1]:
            starts.append(starts[-1] + len(line) + 1)
        return starts

    def locate(self, offset: int) -> tuple[int, int]:
        """The line and column of an offset, both from 1."""
        line = bisect_right(self._line_starts, offset)
        return line, offset - self._line_starts[line - 1] + 1

    def line_text(self, line: int) -> str:
        start = self._line_starts[line - 1]
        end = self.text.find("\n", start)
        return self.text[start : end if end >= 0 else None].rstrip("\r")


class Caller(NamedTuple):
    """A call of a function, which has left no frame if the function was inlined."""

    function: str
    span: Span


class Span(NamedTuple):
    source: Source
    start: int
    end: int
    #: The call that this copy of a function's text was inlined for.
    inlined: Caller | None = None

    def callers(self) -> list[Caller]:
        """The inlined calls that lead here, from the innermost."""
        return [self.inlined, *self.inlined.span.callers()] if self.inlined else []

    @property
    def line(self) -> int:
        return self.source.locate(self.start)[0]

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    def through(self, last: Span) -> Span:
        return Span(self.source, self.start, last.end)

    def __str__(self) -> str:
        line, column = self.source.locate(self.start)
        return f"{self.source.name}:{line}:{column}"


class Fault(Exception):
    """What is wrong, said by code that does not know where. Its caller adds the place."""

    def __init__(self, message: str, help: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.help = help

    def at(self, span: Span | None) -> DMLError:
        return error_at(span, self.message, self.help)


@dataclass(frozen=True)
class Diagnostic:
    message: str
    span: Span | None = None
    help: str | None = None
    notes: tuple[str, ...] = ()
    severity: str = "error"

    def render(self) -> str:
        lines = [f"{self.severity}: {self.message}"]
        margin = " "
        if self.span is not None:
            margin = " " * len(str(self.span.line))
            lines += [f"{margin}--> {self.span}", *_excerpt(self.span, margin)]
        lines += [f"{margin} = {note}" for note in self.notes]
        if self.help:
            lines.append(f"{margin} = help: {self.help}")
        return "\n".join(lines)

    def as_json(self) -> dict[str, object]:
        line, column = self.span.source.locate(self.span.start) if self.span else (None, None)
        return {
            "severity": self.severity,
            "message": self.message,
            "file": self.span.source.name if self.span else None,
            "line": line,
            "column": column,
            "notes": list(self.notes),
            "help": self.help,
        }


def _excerpt(span: Span, margin: str) -> list[str]:
    line, column = span.source.locate(span.start)
    text = span.source.line_text(line)
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    start = column - 1
    if len(text) > _WIDEST_EXCERPT:
        left = max(0, start - _WIDEST_EXCERPT // 3)
        right = left + _WIDEST_EXCERPT
        before, after = "..." * (left > 0), "..." * (right < len(text))
        text, start = before + text[left:right] + after, start - left + len(before)
    width = max(1, min(span.end - span.start, len(text) - start))
    return [f"{line} | {text}", f"{margin} | {' ' * start}{'^' * width}"]


class DMLError(Exception):
    """Any failure of a script or of its settings. `str(error)` is the full report.

    `file`, `line` and `column` say where, and are None if the fault has no place in a file.
    """

    def __init__(self, problem: Diagnostic | str) -> None:
        self.diagnostic = Diagnostic(problem) if isinstance(problem, str) else problem
        super().__init__(self.diagnostic)
        span = self.diagnostic.span
        self.message: str = self.diagnostic.message
        self.file: str | None = span.source.name if span else None
        self.line: int | None = span.line if span else None
        self.column: int | None = span.source.locate(span.start)[1] if span else None

    def __str__(self) -> str:
        return self.diagnostic.render()


def error_at(span: Span | None, message: str, help: str | None = None) -> DMLError:
    return DMLError(Diagnostic(message, span, help))


def did_you_mean(word: str, known: Iterable[str]) -> str | None:
    """A hint that names the known word nearest to a misspelt one, if any is near."""
    by_lower = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.7)
    return f"did you mean '{by_lower[nearest[0]]}'?" if nearest else None


def hint_among(word: str, choices: Collection[str]) -> str:
    """A hint for a word that is none of the choices: the nearest of them, or else the first few."""
    listed = ", ".join(islice(choices, _MOST_CHOICES_SHOWN))
    more = ", ..." * (len(choices) > _MOST_CHOICES_SHOWN)
    all_told = f"use one of {listed}{more}" if choices else "there is none"
    return did_you_mean(word, choices) or all_told


def count_of(number: int, noun: str) -> str:
    return f"{number} {noun}" + "s" * (number != 1)
